"""Usage: FOLDER, with a range of seeds as input. Writes TFLite Micro's operators on the types that only LiteRT takes."""

import numpy as np
from tflite_litert import write_all

FAMILIES = []


def family(*kinds):
    return lambda build: FAMILIES.extend((build, kind, 1) for kind in kinds)


def scaled(m, kind, shape, reach=4):
    if kind == "u1":
        return m.tensor(kind, shape, reach * m.random.uniform(0.5, 2) / 128, m.between(90, 160))
    return m.quantized(kind, shape, reach)


@family("u1")
def unsigned_bytes(m, kind):
    every = np.arange(256)
    x = m.given(scaled(m, kind, [16, 16]), every)
    for operator in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "HARD_SWISH", "GELU"):
        m.result(operator, [x], [scaled(m, kind, x.shape)])
    m.result("LEAKY_RELU", [x], [scaled(m, kind, x.shape)], "LeakyRelu", alpha=0.3)
    m.result("LOGISTIC", [x], [m.tensor(kind, x.shape, 1 / 256)])
    m.result("TANH", [x], [m.tensor(kind, x.shape, 1 / 128, 128)])
    rows = m.input(m.like(x, [30, 10]))
    m.result("SOFTMAX", [rows], [m.tensor(kind, rows.shape, 1 / 256)], "Softmax", beta=1.0)
    m.result("LOG_SOFTMAX", [rows], [m.tensor(kind, rows.shape, 1 / 16, 255)])
    m.result("L2_NORMALIZATION", [rows], [m.tensor(kind, rows.shape, 1 / 128, 128)], "L2Norm")
    for operator in ("MEAN", "SUM"):
        m.result(operator, [rows, m.constant([1])], [scaled(m, kind, [30], 10)], "Reducer")
    a, b = m.given(scaled(m, kind, [64, 1]), every[::4]), m.given(scaled(m, kind, [1, 256]), every)
    for name in ("Add", "Sub", "Mul"):
        m.result(name.upper(), [a, b], [scaled(m, kind, [64, 256], 8)], name)
    m.result("PRELU", [x, m.input(scaled(m, kind, [16], 1))], [scaled(m, kind, x.shape)])


@family("u1")
def unsigned_weights(m, kind):
    """The inputs walk each sum across a tie, where another way to round gives another step."""
    filters = 16
    x = m.given(m.tensor(kind, [1, 32, 1, 1], m.random.uniform(0.01, 0.1), 128), np.arange(112, 144))
    window = dict(strideW=1, strideH=1)
    layers = [
        ("FULLY_CONNECTED", "FullyConnected", [filters, 1], dict(keepNumDims=True)),
        ("CONV_2D", "Conv2D", [filters, 1, 1, 1], window),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", [1, 1, 1, filters], window | {"depthMultiplier": filters}),
        ("TRANSPOSE_CONV", "TransposeConv", [filters, 1, 1, 1], window),
    ]
    for operator, table, shape, options in layers * 3:
        y = m.tensor(kind, [1, 32, 1, filters], m.random.uniform(0.01, 0.1), 128)
        scale = np.float32(m.random.uniform(1, 2) * 1e-6 * y.scale / x.scale)
        unit = np.float32(x.scale) * scale
        sums = np.round((m.values("i4", [filters], -120, 120) + 0.5) * np.float32(y.scale) / np.float64(unit))
        weights = m.constant(np.full(shape, 121), kind, scale=scale, zero=120)
        operands = [m.constant(y.shape), weights, x] if operator == "TRANSPOSE_CONV" else [x, weights]
        m.result(operator, [*operands, m.constant(sums, scale=unit)], [y], table, **options)


@family("i1", "i2")
def quantized(m, kind):
    x = m.input(scaled(m, kind, [20, 2, 3], 1.5))
    m.result("NEG", [x], [m.like(x)])
    m.result("SQRT", [m.input(m.like(x, [300]), x.zero)], [scaled(m, kind, [300], 2)])
    for axes, shape in [([1], [20, 3]), ([1, 2], [20])]:
        m.result("REDUCE_PROD", [x, m.constant(axes)], [scaled(m, kind, shape, 2)], "Reducer")
    if kind == "i2":
        fractions = [m.input(m.tensor(kind, [200], 2**-15)) for _ in range(2)]
        for result, zero in [("i1", 0), ("u1", 128)]:
            m.result("MUL", fractions, [m.tensor(result, [200], 2**-7, zero)], "Mul")
        dividend, divisor = (m.input(scaled(m, kind, [200]), 9000) for _ in range(2))
        m.result("DIV", [dividend, divisor], [scaled(m, kind, [200])], "Div")


@family("i1", "i2")
def unscaled(m, kind):
    x, divisor = (
        m.input(m.tensor(kind, [1, 4, 4, 3]), -99, 99),
        m.input(m.tensor(kind, [3]), *m.choice((1, 9), (-9, -1))),
    )
    m.result("NEG", [x], [m.like(x)])
    for operator in ("FLOOR_DIV", "FLOOR_MOD"):
        m.result(operator, [x, divisor], [m.like(x)])
    for name in ("Add", "Mul") * (kind == "i2"):
        m.result(name.upper(), [x, divisor], [m.like(x)], name)
    m.result("REDUCE_PROD", [x, m.constant([3])], [m.like(x, [1, 4, 4])], "Reducer")
    for operator in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        m.result(operator, [x], [m.like(x)], "Pool2D", strideW=1, strideH=1, filterWidth=3, filterHeight=2)


write_all(FAMILIES)

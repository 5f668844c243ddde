"""Usage: FOLDER, with a range of seeds as input. Writes models whose inputs meet every rounding, or aim at the ties.

Scales that are combined in single precision move a result by about 1e-7 of its size, which shows only at a tie."""

import sys
from pathlib import Path

import numpy as np
from tflite_model import Model

FAMILIES = []


def family(*kinds):
    return lambda build: FAMILIES.extend((build, kind) for kind in kinds)


def every(kind):
    return np.arange(np.iinfo(kind).min, np.iinfo(kind).max + 1)


def scale_at_tie(m, total, unit):
    """An output's scale under which a sum of so many units is as near as can be to where its step changes."""
    steps = m.between(60, 120) + 0.5
    # The first of the two roundings moves that place down by half of its own last bit.
    _, exponent = np.frexp(steps / total)
    return total * unit / (steps - 2.0 ** (exponent - 1))


@family("i1", "i2")
def unary(m, kind):
    steps = -np.iinfo(kind).min
    is_byte = kind == "i1"
    for reach in (0.5, 4, 20, 200) if is_byte else (m.choice(1, 4, 20),):
        x = m.given(m.quantized(kind, [2 * steps], reach), every(kind))
        logistic = (
            m.tensor(kind, x.shape, 0.5 / steps, -128) if is_byte else m.tensor(kind, x.shape, 1 / steps)
        )
        m.result("LOGISTIC", [x], [logistic])
        m.result("TANH", [x], [m.tensor(kind, x.shape, 1 / steps)])
        m.result("RELU6", [x], [m.like(x)])
        m.result("DEQUANTIZE", [x], [m.tensor("f4", x.shape)])
        for other in ("i1", "i2"):
            m.result("QUANTIZE", [x], [m.quantized(other, x.shape, reach)])
        for alpha in (0.2, 1.3, -0.7):
            m.result("LEAKY_RELU", [x], [m.quantized(kind, x.shape, reach)], "LeakyRelu", alpha=alpha)
        for operator in ["ABS", "RELU"] * 3 + ["ELU", "HARD_SWISH"] * is_byte:
            m.result(operator, [x], [m.quantized(kind, x.shape, reach)])
        positive = m.given(m.like(x), np.maximum(every(kind), x.zero))
        m.result("RSQRT", [positive], [m.quantized(kind, x.shape, 4 / reach**0.5)])


@family("i1")
def binary(m, kind):
    a = m.given(m.quantized(kind, [256, 1]), every(kind))
    b = m.given(m.quantized(kind, [1, 256]), every(kind))
    for name in ["Add", "Sub", "Mul"]:
        m.result(name.upper(), [a, b], [m.quantized(kind, [256, 256], 8)], name)
    m.result("SQUARED_DIFFERENCE", [a, b], [m.quantized(kind, [256, 256], 60)])
    m.result("GREATER", [a, b], [m.tensor("?", [256, 256])])


def biases_at_ties(m, factors, kind):
    """For each filter, a sum that its factor takes to half a step."""
    most = 120 if kind == "i1" else 30000
    return np.round((m.values("i4", factors.shape, -most, most) + 0.5) / factors)


@family("i1", "i2")
def weighted(m, kind):
    """The weights are ones, so the inputs walk each sum across its tie."""
    filters = 16
    walk = np.arange(-16, 16)
    x = m.given(m.quantized(kind, [1, len(walk), 1, 1], zero=0), walk)
    window = dict(strideW=1, strideH=1)
    layers = [
        ("FULLY_CONNECTED", "FullyConnected", [filters, 1], 0, {}),
        ("CONV_2D", "Conv2D", [filters, 1, 1, 1], 0, window),
        (
            "DEPTHWISE_CONV_2D",
            "DepthwiseConv2D",
            [1, 1, 1, filters],
            3,
            window | {"depthMultiplier": filters},
        ),
        ("TRANSPOSE_CONV", "TransposeConv", [filters, 1, 1, 1], 0, window),
    ]
    for operator, table, shape, axis, options in layers:
        for scales in (1, 1, filters):
            y = m.quantized(kind, [1, len(walk), 1, filters], zero=0)
            factors = m.random.uniform(1, 2, scales) * (1e-6 if kind == "i1" else 1e-4)
            scale = np.float32(factors * y.scale / x.scale)
            factors = np.float64(np.float32(x.scale)) * scale / np.float32(y.scale)
            is_long = kind == "i2" and (operator not in ("FULLY_CONNECTED", "CONV_2D") or m.choice(0, 1))
            sums = biases_at_ties(m, np.resize(factors, filters), kind)
            bias = m.constant(sums, "i8" if is_long else "i4", scale=np.float32(x.scale) * scale)
            weights = m.constant(np.ones(shape), "i1", scale=scale, axis=axis)
            operands = [m.constant(y.shape), weights, x] if operator == "TRANSPOSE_CONV" else [x, weights]
            m.result(operator, [*operands, bias], [y], table, **options)


@family("i2")
def sums_without_a_bias(m, kind):
    """The option decides between sums of 32 and of 64 bits, which are rounded differently."""
    x = m.input(m.quantized(kind, [1, 5, 5, 4]))
    for bias_type in (0, 2, 4):
        for operator, table in [("CONV_2D", "Conv2D"), ("TRANSPOSE_CONV", "TransposeConv")]:
            weights = m.constant(
                m.values("i1", [6, 3, 3, 4], -127), "i1", scale=m.random.uniform(0.002, 0.01, 6)
            )
            y = m.quantized(kind, [1, 5, 5, 6], 20)
            operands = [m.constant(y.shape), weights, x] if operator == "TRANSPOSE_CONV" else [x, weights]
            m.result(operator, operands, [y], table, strideW=1, strideH=1, quantizedBiasType=bias_type)
        weights = m.constant(m.values("i1", [6, 4], -127), "i1", scale=0.007)
        y = m.quantized(kind, [25, 6], 8)
        m.result("FULLY_CONNECTED", [x, weights, None], [y], "FullyConnected", quantizedBiasType=bias_type)


@family("i1")
def batched(m, kind):
    depth = 200
    a = m.given(m.quantized(kind, [1, depth], zero=0), [127] * depth)
    for _ in range(12):
        b = m.quantized(kind, [depth, 1], zero=0, data=m.values(kind, [depth, 1], 100, 100))
        unit = np.float64(np.float32(a.scale)) * np.float32(b.scale)
        y = m.tensor(kind, [1, 1], scale_at_tie(m, 127 * 100 * depth, unit))
        m.result("BATCH_MATMUL", [a, b], [y], "BatchMatMul")


@family("i1")
def svdf(m, kind):
    units = 16
    x = m.given(m.tensor(kind, [32, 1], 0.5), np.arange(-16, 16))
    for _ in range(3):
        kept = np.float32(m.random.uniform(0.01, 0.02))
        step = np.float32(m.random.uniform(1e-4, 2e-4))
        features = m.constant(np.ones([units, 1]), kind, scale=2 * kept)
        over_time = m.constant(np.ones([units, 1]), "i2", scale=step)
        state = m.tensor("i2", [32, units], kept, variable=True)
        y = m.tensor(kind, [32, units], m.random.uniform(1, 2))
        factor = np.float64(kept) * step / np.float32(y.scale)
        bias = m.constant(biases_at_ties(m, np.full(units, factor), kind), scale=kept * step)
        m.result(
            "SVDF", [x, features, over_time, bias, state], [y], "SVDF", rank=1, fusedActivationFunction=1
        )


for seed in range(*map(int, input().split())):
    for number, (build, kind) in enumerate(FAMILIES):
        model = Model([seed, number])
        build(model, kind)
        model.save_with_data(Path(sys.argv[1], f"{build.__name__}_{kind}_{seed}"), 1)

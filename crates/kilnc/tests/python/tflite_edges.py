"""Usage: FOLDER. Writes models that random ones miss: hybrid layers, computed sizes, extreme values, and the cases
that TFLite Micro gets wrong."""

import json
import sys
from pathlib import Path

import numpy as np
from tflite_model import Model, litert, micro

WINDOW = dict(strideW=1, strideH=1)


def case(reference, calls=2, atol=None):
    def save(build):
        model = Model(0)
        folder = Path(sys.argv[1], build.__name__)
        build(model)
        model.save_with_data(folder, calls, reference)
        if atol:
            (folder / "data.json").write_text(json.dumps({"atol": atol}))

    return save


def weights(m, kind, shape, scales=1, axis=0):
    most = 7 if kind == "int4" else 127
    values = m.values("i1", shape, -most, most)
    scale = m.random.uniform(0.2, 1, scales) / most
    return m.constant(values.view("u1") if kind == "u1" else values, kind, scale=scale, axis=axis)


def floats(m, shape):
    return m.constant(m.values("f4", shape), "f4")


@case(litert, atol=1e-5)
def hybrid_products(m):
    x = m.input(m.tensor("f4", [2, 3, 12]))
    for is_asymmetric in (False, True):
        options = dict(asymmetricQuantizeInputs=is_asymmetric)
        for kind, scales in [("i1", 1), ("i1", 5), ("u1", 1), ("int4", 5)]:
            operands = [x, weights(m, kind, [5, 12], scales), floats(m, [5])]
            m.result("FULLY_CONNECTED", operands, [m.like(x, [6, 5])], "FullyConnected", **options)
        operands = [x, weights(m, "i1", [12, 5])]
        m.result("BATCH_MATMUL", operands, [m.like(x, [2, 3, 5])], "BatchMatMul", **options)
    variable = m.input(m.tensor("i1", [5, 12], 0.01), -127)
    m.result("FULLY_CONNECTED", [x, variable, None], [m.like(x, [6, 5])], "FullyConnected")
    rows = m.input(m.tensor("i4", [3]), 0, 4)
    for kind, scales in [("u1", 1), ("i1", 5)]:
        m.result("EMBEDDING_LOOKUP", [rows, weights(m, kind, [5, 4], scales)], [m.like(x, [3, 4])])


@case(litert, calls=3, atol=1e-5)
def hybrid_ties(m):
    x = m.given(m.tensor("f4", [1, 4]), [127, 0.5, 2.5, -4.5], [-127.5, 127.5, 3, 9], [0, 0, 0, 0])
    for is_asymmetric in (False, True):
        operands = [x, m.constant(np.eye(4), "i1", scale=1.0), None]
        m.result(
            "FULLY_CONNECTED", operands, [m.like(x)], "FullyConnected", asymmetricQuantizeInputs=is_asymmetric
        )


@case(litert, atol=1e-5)
def hybrid_convolutions(m):
    x = m.input(m.tensor("f4", [2, 4, 5, 4]), -1)
    same_scales = m.constant(m.values("i1", [4, 3, 3, 4], -127), "i1", scale=[0.01] * 4)
    grouped = weights(m, "i1", [4, 3, 3, 2], 4)
    kinds = [("i1", 1), ("i1", 4), ("u1", 1), ("int4", 4)]
    for filters in [
        same_scales,
        grouped,
        *[weights(m, kind, [4, 3, 3, 4], scales) for kind, scales in kinds],
    ]:
        m.result("CONV_2D", [x, filters, floats(m, [4])], [m.like(x)], "Conv2D", **WINDOW)
    operands = [x, weights(m, "i1", [1, 3, 3, 4], 4, axis=3), floats(m, [4])]
    m.result("DEPTHWISE_CONV_2D", operands, [m.like(x)], "DepthwiseConv2D", depthMultiplier=1, **WINDOW)
    y = m.like(x, [2, 8, 10, 3])
    operands = [m.constant(y.shape), weights(m, "i1", [3, 3, 3, 4], 3), x, floats(m, [3])]
    m.result("TRANSPOSE_CONV", operands, [y], "TransposeConv", strideW=2, strideH=2)


@case(litert, calls=3, atol=1e-5)
def hybrid_lstm(m):
    x = m.input(m.tensor("f4", [1, 3, 6]))
    state = [m.tensor("f4", [1, 4], variable=True) for _ in range(2)]
    matrices = [weights(m, "i1", [4, width]) for width in [6] * 4 + [4] * 4]
    biases = [floats(m, [4]) for _ in range(4)]
    operands = [x, *matrices, *[None] * 3, *biases, None, None, *state, *[None] * 4]
    y = m.like(x, [1, 3, 4])
    m.result(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "UnidirectionalSequenceLSTM", fusedActivationFunction=4
    )


@case(litert, calls=3, atol=1e-5)
def hybrid_svdf(m):
    x = m.input(m.tensor("f4", [2, 6]))
    for kind, is_asymmetric in [("i1", True), ("u1", False)]:
        state = m.tensor("f4", [2, 12], variable=True)
        operands = [x, weights(m, kind, [4, 6]), weights(m, kind, [4, 3]), floats(m, [2]), state]
        m.result(
            "SVDF", operands, [m.like(x, [2, 2])], "SVDF", rank=2, asymmetricQuantizeInputs=is_asymmetric
        )


@case(litert, calls=3, atol=1e-5)
def sliced_rows(m):
    x = m.input(m.tensor("f4", [9, 4]))
    count = m.given(m.tensor("i4", [1]), 5, 9, 1)
    size = m.node("CONCATENATION", [count, m.constant([-1])], [m.tensor("i4", [2])], "Concatenation")

    def rows(kind="f4", **quantization):
        return m.tensor(kind, [1, 4], open_axes=[0], **quantization)

    part = m.node("SLICE", [x, m.constant([0, 0]), size], [rows()])
    scaled = m.node("MUL", [m.node("TANH", [part], [rows()]), part], [rows()], "Mul")
    for operator in ["SUM", "MEAN", "REDUCE_MAX"]:
        m.result(operator, [scaled, m.constant([0])], [m.like(x, [4])], "Reducer")
    flat = m.node("RESHAPE", [part, m.constant([-1])], [m.tensor("f4", [1], open_axes=[0])])
    m.result("SHAPE", [flat], [m.tensor("i4", [1])], "Shape", outType=2)
    m.result("SUM", [flat, m.constant([0])], [m.like(x, [1])], "Reducer", keepDims=True)
    steps = m.node("QUANTIZE", [part], [rows("i1", scale=0.25, zero=5)])
    m.result("SUM", [steps, m.constant([0])], [m.tensor("i1", [4], 0.25, -3)], "Reducer")


@case(litert)
def shapes_as_inputs(m):
    x = m.input(m.tensor("f4", [1, 2, 3, 2]))
    m.result("RESHAPE", [x, m.given(m.tensor("i4", [2]), [3, 4], [-1, 4])], [m.like(x, [3, 4])])
    operands = [m.given(m.tensor("i4", [4]), [1, 2, 3, 1]), floats(m, [1, 1, 1, 2]), x]
    m.result("TRANSPOSE_CONV", operands, [m.like(x, [1, 2, 3, 1])], "TransposeConv", **WINDOW)


@case(litert)
def rows_written_in_a_loop(m):
    """This is how Keras collects the outputs of a recurrent layer."""
    main = m.graph

    def carried():
        return [m.tensor("i4", [1]), m.tensor("f4", [3, 2])]

    def corner(row, column):
        return m.node("CONCATENATION", [row, m.constant([column])], [m.tensor("i4", [2])], "Concatenation")

    test = m.begin_subgraph()
    step, _ = map(m.input, carried())
    m.result("LESS", [step, m.constant([3])], [m.tensor("?", [1])])
    body = m.begin_subgraph()
    step, table = map(m.input, carried())
    following = m.result("ADD", [step, m.constant([1])], [m.like(step)], "Add")
    before, after = (m.tensor("f4", [1, 1], open_axes=[0, 1]) for _ in range(2))
    m.node("SLICE", [table, m.constant([0, 0]), corner(step, -1)], [before])
    m.node("SLICE", [table, corner(following, 0), m.constant([-1, -1])], [after])
    row = m.node("SUM", [table, m.constant([0])], [m.like(table, [1, 2])], "Reducer", keepDims=True)
    m.result("CONCATENATION", [before, row, after], [m.like(table)], "Concatenation")
    m.graph = main
    operands = [m.constant([0]), m.input(m.tensor("f4", [3, 2]))]
    m.result("WHILE", operands, carried(), "While", condSubgraphIndex=test, bodySubgraphIndex=body)


@case(micro, calls=3)
def loop_assigns_what_a_variable_holds(m):
    main = m.graph
    x = m.input(m.tensor("f4", [3]))
    trips = m.given(m.tensor("i4", [1]), 3, 0, 1)

    def handle():
        return m.node(
            "VAR_HANDLE", [], [m.tensor("handle", [])], "VarHandle", container="", sharedName="last"
        )

    test = m.begin_subgraph()
    m.input(m.like(x))
    m.result("GREATER", [m.input(m.like(trips)), m.constant([0])], [m.tensor("?", [1])])
    body = m.begin_subgraph()
    value = m.input(m.like(x))
    m.node("ASSIGN_VARIABLE", [handle(), value], [])
    m.result("ADD", [value, value], [m.like(x)], "Add")
    m.result("ADD", [m.input(m.like(trips)), m.constant([-1])], [m.like(trips)], "Add")
    m.graph = main
    m.node("ASSIGN_VARIABLE", [handle(), x], [])
    m.result(
        "WHILE",
        [x, trips],
        [m.like(x), m.like(trips)],
        "While",
        condSubgraphIndex=test,
        bodySubgraphIndex=body,
    )
    m.result("READ_VARIABLE", [handle()], [m.like(x)])


@case(micro, calls=1)
def infinities(m):
    """A layer ends in a clamp to the greatest floats, so zero times its result is zero."""
    x = m.given(m.tensor("f4", [1, 2, 2, 1]), [np.inf, -np.inf, 3e38, 1])
    twos = m.constant([[[[2]]]], "f4")
    bias = floats(m, [1])
    pool = dict(filterWidth=1, filterHeight=1, **WINDOW)
    layers = [(name.upper(), [x, twos], name, {}) for name in ["Add", "Sub", "Mul", "Div"]]
    layers += [
        ("MUL", [x, twos], "Mul", dict(fusedActivationFunction=1)),
        ("FULLY_CONNECTED", [x, m.constant([[2]], "f4"), bias], "FullyConnected", {}),
        ("CONV_2D", [x, twos, bias], "Conv2D", WINDOW),
        ("DEPTHWISE_CONV_2D", [x, twos, bias], "DepthwiseConv2D", dict(depthMultiplier=1, **WINDOW)),
        ("TRANSPOSE_CONV", [m.constant(x.shape), twos, x, bias], "TransposeConv", WINDOW),
        ("AVERAGE_POOL_2D", [x], "Pool2D", pool),
        ("MAX_POOL_2D", [x], "Pool2D", pool),
        ("RELU", [x], None, {}),
    ]
    for operator, operands, table, options in layers:
        m.result(operator, operands, [m.like(x)], table, **options)


@case(micro, calls=1)
def nearly_whole_quotients(m):
    tenths = np.arange(1, 21, dtype="f4") / np.float32(10)
    a = m.given(m.tensor("f4", [41, 1]), np.arange(-20, 21))
    b = m.given(m.tensor("f4", [40]), [*tenths, *-tenths])
    for operator in ["FLOOR_DIV", "FLOOR_MOD"]:
        m.result(operator, [a, b], [m.like(a, [41, 40])])


@case(litert, calls=1)
def integer_quotients(m):
    a = m.given(m.tensor("i4", [6, 1]), [-(2**31), 2**31 - 1, -7, 7, 0, 6])
    b = m.given(m.tensor("i4", [4]), [3, -3, 2**31 - 1, -(2**31)])
    for operator in ["FLOOR_DIV", "FLOOR_MOD"]:
        m.result(operator, [a, b], [m.like(a, [6, 4])])


@case(micro, calls=6)
def clipped_and_silent_samples(m):
    calls = [[7, 3, -32768], [-32768, 3, 7], [9, -32768, -5], [0, 0, 0], [-32767, 1, 0], [0, -1, 0]]
    x = m.given(m.tensor("i2", [3]), *calls)
    m.result("SignalFftAutoScale", [x], [m.like(x), m.tensor("i4", [])])


RELATIONS = {"EQUAL": np.equal, "GREATER": np.greater, "LESS_EQUAL": np.less_equal}


def real_comparisons(path, graph):
    """TFLite has no kernel that tells these values apart."""

    def run(inputs):
        reals = [
            x * np.float64(graph.tensors[n].quantization.scale[0])
            for n, x in zip(graph.inputs, inputs, strict=True)
        ]
        pairs = zip(reals[::2], reals[1::2], strict=True)
        return [relation(a, b) for a, b in pairs for relation in RELATIONS.values()]

    return run


@case(real_comparisons, calls=1)
def comparisons(m):
    for kind, scales in [("i2", [2**-15, 2**-15]), ("i2", [2**-15, 2**-14]), ("i1", [1e5, 3e5])]:
        a = m.given(m.tensor(kind, [9, 1], scales[0]), range(-4, 5))
        b = m.given(m.tensor(kind, [9], scales[1]), range(-4, 5))
        for operator in RELATIONS:
            m.result(operator, [a, b], [m.tensor("?", [9, 9])])


@case(litert, calls=1)
def coarse_scales(m):
    for scale in (4.0, 9.0, 16.0, 1e6):
        x = m.given(m.tensor("i1", [256], scale, 3), range(-128, 128))
        m.result("LOGISTIC", [x], [m.tensor("i1", [256], 1 / 256, -128)])
        m.result("TANH", [x], [m.tensor("i1", [256], 1 / 128)])
    x = m.given(m.tensor("i1", [256], 0.02), range(-128, 128))
    m.result("TANH", [x], [m.tensor("i1", [256], 0.01, 9)])


@case(litert, calls=1)
def relu6(m):
    x = m.given(m.tensor("i1", [256], 0.11, -9), range(-128, 128))
    for scale, zero in [(6 / 255, -128), (0.2, 30)]:
        m.result("RELU6", [x], [m.tensor("i1", [256], scale, zero)])


@case(litert)
def dilated_convolution(m):
    x = m.input(m.tensor("i1", [1, 10, 3], 0.05, 17))
    block = m.constant([2])
    spread = m.result("SPACE_TO_BATCH_ND", [x, block, m.constant([[2, 2]])], [m.like(x, [2, 7, 3])])
    image = m.node("RESHAPE", [spread, m.constant([2, 1, 7, 3])], [m.like(x, [2, 1, 7, 3])])
    operands = [image, m.constant(np.ones([2, 1, 3, 3]), "i1", scale=1.0), m.constant([0, 0], scale=0.05)]
    y = m.node("CONV_2D", operands, [m.like(x, [2, 1, 5, 2])], "Conv2D", padding=1, **WINDOW)
    y = m.node("RESHAPE", [y, m.constant([2, 5, 2])], [m.like(x, [2, 5, 2])])
    m.result("BATCH_TO_SPACE_ND", [y, block, m.constant([[0, 0]])], [m.like(x, [1, 10, 2])])


@case(litert)
def channel_scales(m):
    x = m.input(m.tensor("i1", [4, 3], [0.1, 0.2, 0.3, 0.4]))
    m.result("DEQUANTIZE", [x], [m.tensor("f4", x.shape)])


def doubled_and_kept(path, graph):
    """TFLite refuses to join signed bytes of two scales."""
    return lambda inputs: [np.concatenate([inputs[0] * 2 + 5, inputs[1]])]


@case(doubled_and_kept)
def joined_scales(m):
    coarse = m.input(m.tensor("i1", [9], 0.5), -60, 60)
    fine = m.input(m.tensor("i1", [3], 0.25, 5))
    m.result("CONCATENATION", [coarse, fine], [m.like(fine, [12])], "Concatenation")


def without_data(build):
    """For `verify`, which finds a reference itself."""
    model = Model(0)
    build(model)
    model.save(Path(sys.argv[1], build.__name__))


@without_data
def short_biases(m):
    x = m.input(m.quantized("i2", [1, 3, 3, 2]))
    bias = m.constant([90000, -70000])
    operands = [m.constant(x.shape), weights(m, "i1", [2, 3, 3, 2], 2), x, bias]
    m.result("TRANSPOSE_CONV", operands, [m.quantized("i2", x.shape, 20)], "TransposeConv", **WINDOW)
    operands = [x, weights(m, "i1", [1, 3, 3, 2], 2, axis=3), bias]
    m.result("DEPTHWISE_CONV_2D", operands, [m.like(x)], "DepthwiseConv2D", depthMultiplier=1, **WINDOW)


@without_data
def close_values(m):
    a = m.input(m.tensor("i2", [900, 1], 2**-15))
    b = m.input(m.like(a, [9]))
    m.result("GREATER", [a, b], [m.tensor("?", [900, 9])])

"""Usage: FOLDER, with a range of seeds as input. For each, writes a random model of each family in each of its types."""

import json
import sys
from pathlib import Path

import numpy as np
from tflite_model import Model

FAMILIES = []


def family(*kinds, calls=2):
    return lambda build: FAMILIES.extend((build, kind, calls) for kind in kinds)


def weights(m, x, shape, axis, narrow=False, long_bias=True):
    """Gives the weights, the bias and the reach of the sums."""
    filters, terms = shape[axis], np.prod(shape) / shape[axis]
    if x.kind == "f4":
        return m.constant(m.values("f4", shape), "f4"), m.constant(m.values("f4", [filters]), "f4"), None
    most = 7 if narrow else 127
    scale = np.float32(m.random.uniform(0.2, 1, m.choice(1, filters, filters)) / most)
    values = m.values("i1", shape, -most, most)
    values.swapaxes(0, axis)[0] *= m.choice(0, 1, 1)
    bias = m.values("i4", [filters], -most * 99, most * 99)
    bias = m.constant(bias, "i8" if x.kind == "i2" and long_bias else "i4", scale=np.float32(x.scale) * scale)
    return m.constant(values, "int4" if narrow else "i1", scale=scale, axis=axis), bias, 2 * terms**0.5


def window(m, x, kernel, dilations=(1, 1)):
    strides, valid = [m.between(1, 3), m.between(1, 2)], m.between(0, 1)
    axes = zip(x.shape[1:], kernel, strides, dilations, strict=False)
    sides = [(size - valid * (taps - 1) * gap - 1) // stride + 1 for size, taps, stride, gap in axes]
    activation = m.choice(0, 0, 1, 1, 2, 3)
    return sides, dict(
        padding=valid, strideH=strides[0], strideW=strides[1], fusedActivationFunction=activation
    )


@family("f4", "i1", "i2")
def convolutions(m, kind):
    x = m.input(
        m.quantized(kind, [m.between(1, 2), m.between(7, 9), m.between(7, 12), m.choice(1, 3, 8, 20)])
    )
    depth = x.shape[3]
    for is_depthwise in (0, 1):
        kernel, gaps = [m.between(1, 3), m.between(1, 4)], [m.choice(1, 1, 2), m.choice(1, 1, 2)]
        sides, options = window(m, x, kernel, gaps)
        options |= dict(dilationHFactor=gaps[0], dilationWFactor=gaps[1])
        filters = depth * m.choice(1, 1, 2) if is_depthwise else m.between(1, 19)
        shape = [1, *kernel, filters] if is_depthwise else [filters, *kernel, depth]
        narrow, long_bias = kind == "i1" and m.choice(0, 0, 1), is_depthwise or m.choice(0, 1)
        *operands, reach = weights(m, x, shape, 3 * is_depthwise, narrow, long_bias)
        y = m.quantized(kind, [x.shape[0], *sides, filters], reach)
        if is_depthwise:
            options["depthMultiplier"] = filters // depth
            m.result("DEPTHWISE_CONV_2D", [x, *operands], [y], "DepthwiseConv2D", **options)
        else:
            m.result("CONV_2D", [x, *operands], [y], "Conv2D", **options)


@family("f4", "i1", "i2")
def transposed(m, kind):
    kernel = [m.between(1, 4), m.between(2, 3)]
    y = m.quantized(kind, [1, m.between(5, 9), m.between(5, 9), m.between(1, 6)], 8)
    sides, options = window(m, y, kernel)
    x = m.input(m.quantized(kind, [1, *sides, m.between(1, 9)]))
    filters, bias, _ = weights(m, x, [y.shape[3], *kernel, x.shape[3]], 0)
    m.result("TRANSPOSE_CONV", [m.constant(y.shape), filters, x, bias], [y], "TransposeConv", **options)


@family("f4", "i1", "i2")
def products(m, kind):
    rows, depth, filters = m.between(1, 5), m.between(1, 70), m.between(1, 21)
    x = m.input(m.quantized(kind, [2, rows, depth]))
    for has_bias in (0, 1):
        narrow = kind == "i1" and m.choice(0, 0, 1)
        matrix, bias, reach = weights(m, x, [filters, depth], 0, narrow, m.choice(0, 1))
        if narrow:
            m.graph.tensors[matrix.number].quantization = None
            matrix, bias, has_bias = (
                m.constant(m.values("i1", matrix.shape, -7, 7), "int4", scale=0.1),
                None,
                0,
            )
        y = m.quantized(kind, [2 * rows, filters], reach)
        operands = [x, matrix, bias if has_bias else None]
        m.result("FULLY_CONNECTED", operands, [y], "FullyConnected", fusedActivationFunction=m.between(0, 3))
    swapped = m.choice(False, True)
    other = m.input(m.quantized(kind, [filters, depth] if swapped else [depth, filters]))
    m.result(
        "BATCH_MATMUL", [x, other], [m.quantized(kind, [2, rows, filters], 200)], "BatchMatMul", adjY=swapped
    )


@family("f4", "i1", "i2")
def pools(m, kind):
    x = m.input(m.quantized(kind, [2, m.between(4, 9), m.between(4, 9), m.between(1, 9)]))
    for operator in ["AVERAGE_POOL_2D", "MAX_POOL_2D"] + ["L2_POOL_2D"] * (kind == "f4"):
        kernel = [m.between(1, 4), m.between(1, 4)]
        sides, options = window(m, x, kernel)
        y = m.like(x, [2, *sides, x.shape[3]])
        m.result(operator, [x], [y], "Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **options)
    for operator in ["MEAN", "SUM"] + ["REDUCE_MAX", "REDUCE_MIN"] * (kind != "i2"):
        axes, keeps = m.choice([1, 2], [-1], [0, 2]), m.choice(False, True)
        shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keeps).shape
        y = (
            m.like(x, shape)
            if "REDUCE" in operator
            else m.quantized(kind, shape, 4 if operator == "MEAN" else 40)
        )
        m.result(operator, [x, m.constant(axes)], [y], "Reducer", keepDims=keeps)
    sides = [m.between(1, 14), x.shape[2] * m.between(1, 2)]
    for name in ["NearestNeighbor"] + ["Bilinear"] * (kind != "i2"):
        options = m.choice({}, {"alignCorners": True}, {"halfPixelCenters": True})
        operator = "RESIZE_BILINEAR" if name == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        y = m.like(x, [2, *sides, x.shape[3]])
        m.result(operator, [x, m.constant(sides)], [y], "Resize" + name, **options)


@family("f4", "i1", "i2")
def activations(m, kind):
    x = m.input(m.quantized(kind, [9, 70], m.choice(1, 4, 20)))
    steps = {"i1": 128, "i2": 32768}.get(kind)

    def implied(scale, zero):
        return m.tensor(kind, x.shape, steps and scale / steps, zero * (kind == "i1"))

    m.result("LOGISTIC", [x], [implied(0.5 if kind == "i1" else 1, -128)])
    m.result("TANH", [x], [implied(1, 0)])
    m.result("SOFTMAX", [x], [implied(0.5 if kind == "i1" else 1, -128)], "Softmax", beta=m.choice(1.0, 0.6))
    m.result("LEAKY_RELU", [x], [m.quantized(kind, x.shape)], "LeakyRelu", alpha=m.choice(0.2, 1.5))
    m.result("RELU6", [x], [m.like(x)])
    for operator in ["ABS", "RELU"] + ["ELU", "HARD_SWISH"] * (kind != "i2"):
        m.result(operator, [x], [m.quantized(kind, x.shape)])
    positive = m.quantized(kind, [300])
    m.result("RSQRT", [m.input(positive, positive.zero if steps else 0.01)], [m.quantized(kind, [300])])
    for other in ["i1", "i2"]:
        m.result("QUANTIZE", [x], [m.quantized(other, x.shape)])
    if steps:
        m.result("DEQUANTIZE", [x], [m.tensor("f4", x.shape)])
        m.result("QUANTIZE", [x], [m.tensor("i4", x.shape, 1e-4)])
    if kind != "i2":
        m.result("LOG_SOFTMAX", [x], [implied(8, 127)])
        m.result("L2_NORMALIZATION", [x], [implied(1, 0)], "L2Norm")
        for operator in ["ARG_MAX", "ARG_MIN"]:
            m.result(operator, [x, m.constant(1)], [m.tensor("i4", [9])])
    if kind == "i1":
        m.result("SOFTMAX", [x], [m.tensor("i2", x.shape, 1 / 65536, -32768)], "Softmax", beta=1.0)
    if kind == "f4":
        for operator in "CEIL COS EXP FLOOR NEG ROUND SIN SQUARE ZEROS_LIKE LOG SQRT".split():
            operand = positive if operator in ("LOG", "SQRT") else x
            m.result(operator, [operand], [m.like(operand)])
        m.result("CAST", [x], [m.tensor("i4", x.shape)])


@family("f4", "i1", "i2")
def arithmetic(m, kind):
    a = m.input(m.quantized(kind, [2, 30, 9]))
    b = m.input(m.quantized(kind, m.choice([2, 30, 9], [9], [2, 1, 1]), m.choice(1, 4, 30)))
    for name in ["Add", "Sub", "Mul"]:
        y = m.quantized(kind, a.shape, 8)
        m.result(name.upper(), [a, b], [y], name, fusedActivationFunction=m.choice(0, 0, 1, 3))
    m.result("SQUARED_DIFFERENCE", [a, b], [m.quantized(kind, a.shape, 60)])
    twin = m.input(m.like(a))
    for operator in ["MAXIMUM", "MINIMUM"]:
        m.result(operator, [a, twin], [m.like(a)])
    flags = m.input(m.tensor("?", [30, 1]))
    m.result("SELECT_V2", [flags, a, twin], [m.like(a)])
    if kind == "i2":
        return
    # On a smaller dividend TFLite Micro shifts by more bits than there are.
    dividend = m.input(m.quantized(kind, a.shape, zero=0), *m.choice((32, 127), (-128, -33)))
    divisor = m.input(m.quantized(kind, [9], zero=3), *m.choice((4, 127), (-128, -1)))
    m.result("DIV", [dividend, divisor], [m.quantized(kind, a.shape)], "Div")
    m.result("PRELU", [a, m.input(m.quantized(kind, [9], 1))], [m.quantized(kind, a.shape)])
    m.result("ADD_N", [a, twin, a], [m.quantized(kind, a.shape, 12)])
    options = dict(exclusive=m.choice(False, True), reverse=m.choice(False, True))
    m.result("CUMSUM", [a, m.constant(2)], [m.quantized(kind, a.shape, 30)], "Cumsum", **options)
    for operator in "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL".split():
        truth = m.result(operator, [a, b], [m.tensor("?", a.shape)])
    for operator, operands in [
        ("LOGICAL_AND", [truth, flags]),
        ("LOGICAL_OR", [truth, flags]),
        ("LOGICAL_NOT", [truth]),
    ]:
        m.result(operator, operands, [m.like(truth)])
    m.result("REDUCE_ALL", [truth, m.constant([0])], [m.like(truth, [30, 9])], "Reducer")
    if kind == "f4":
        for operator in ["FLOOR_DIV", "FLOOR_MOD"]:
            m.result(operator, [a, b], [m.like(a)])


@family("f4", "i1")
def movement(m, kind):
    x = m.input(m.quantized(kind, [4, 4, 6, 8]))
    zeros, c = np.zeros(x.shape), m.constant

    def moved(operator, operands, shape, options=None, **fields):
        return m.result(operator, operands, [m.like(x, shape)], options, **fields)

    margins = m.values("i4", [4, 2], 0, 3)
    padded = np.pad(zeros, margins).shape
    moved("PAD", [x, c(margins)], padded)
    moved("PADV2", [x, c(margins), c([7], kind, scale=x.scale, zero=x.zero)], padded)
    moved("MIRROR_PAD", [x, c(margins)], padded, "MirrorPad", mode=m.between(0, 1))
    order = m.random.permutation(4)
    moved("TRANSPOSE", [x, c(order)], zeros.transpose(order).shape)
    flipped = moved("REVERSE_V2", [x, c([1, 2])], x.shape)
    moved("CONCATENATION", [x, flipped], [4, 4, 12, 8], "Concatenation", axis=-2)
    moved("PACK", [x, flipped], [4, 2, 4, 6, 8], "Pack", axis=1, valuesCount=2)
    moved("DEPTH_TO_SPACE", [x], [4, 8, 12, 2], "DepthToSpace", blockSize=2)
    moved("SPACE_TO_DEPTH", [x], [4, 2, 3, 32], "SpaceToDepth", blockSize=2)
    # TFLite Micro's padding here is whatever its memory held, so it is cropped again.
    spread = m.node("SPACE_TO_BATCH_ND", [x, c([2, 3]), c([[1, 1], [3, 0]])], [m.like(x, [24, 3, 3, 8])])
    moved("BATCH_TO_SPACE_ND", [spread, c([2, 3]), c([[1, 1], [3, 0]])], x.shape)
    moved("BATCH_TO_SPACE_ND", [x, c([2, 2]), c([[0, 1], [2, 0]])], [1, 7, 10, 8])
    part = moved("SLICE", [x, m.input(m.tensor("i4", [4]), 0, 2), c([1, 2, 2, 3])], [1, 2, 2, 3])
    moved("DYNAMIC_UPDATE_SLICE", [x, part, m.input(m.tensor("i4", [4]), -2, 9)], x.shape)
    small = moved("SQUEEZE", [part], [2, 2, 3], "Squeeze", squeezeDims=[0])
    moved("EXPAND_DIMS", [small, c(-1)], [2, 2, 3, 1])
    moved("BROADCAST_TO", [small, c([5, 2, 2, 3])], [5, 2, 2, 3])
    moved("RESHAPE", [x, c([-1, 16])], [48, 16])
    moved("FILL", [c([2, 3]), m.input(m.like(x, []))], [2, 3])
    runs = [slice(m.choice(None, 1, -3), m.choice(None, 9, -1), m.between(1, 2)) for _ in range(2)]
    runs += [slice(m.choice(None, -2), m.choice(None, 1), -2), slice(-2, -1, 1)]
    masks = [
        sum((end is None) << n for n, end in enumerate(ends))
        for ends in zip(*[(r.start, r.stop) for r in runs], strict=True)
    ]
    ends = [c([getattr(run, end) or 0 for run in runs]) for end in ("start", "stop", "step")]
    fields = dict(beginMask=masks[0], endMask=masks[1], shrinkAxisMask=8)
    moved("STRIDED_SLICE", [x, *ends], zeros[tuple(runs)].shape[:3], "StridedSlice", **fields)
    moved("GATHER", [x, m.input(m.tensor("i4", [4, 3]), 0, 5)], [4, 4, 3, 8], "Gather", axis=2, batchDims=1)
    moved("GATHER_ND", [x, m.input(m.tensor("i4", [5, 2]), 0, 3)], [5, 6, 8])
    moved("EMBEDDING_LOOKUP", [m.input(m.tensor("i4", [5]), 0, 3), x], [5, 4, 6, 8])
    m.result("SPLIT", [c(2), x], [m.like(x, [4, 4, 2, 8]) for _ in range(3)], "Split", numSplits=3)
    m.result(
        "SPLIT_V", [x, c([3, -1]), c(3)], [m.like(x, [4, 4, 6, n]) for n in (3, 5)], "SplitV", numSplits=2
    )
    m.result("UNPACK", [small], [m.like(x, [2, 3]) for _ in range(2)], "Unpack", num=2, axis=1)
    shape = m.result("SHAPE", [part], [m.tensor("i4", [4])], "Shape", outType=2)
    m.result("BROADCAST_ARGS", [shape, c([7, 1, 1, 1])], [m.like(shape)])


@family("f4", "i1", "i2", calls=3)
def lstm(m, kind):
    batch, steps, depth, units = m.between(1, 2), m.choice(1, 3), m.between(1, 9), m.between(1, 18)
    time_first = m.choice(False, True)
    leading = [steps, batch] if time_first else [batch, steps]
    x, hidden = (
        m.input(m.quantized(kind, [*leading, depth])),
        m.quantized(kind, [batch, units], 1, variable=True),
    )
    cell = m.tensor("f4" if kind == "f4" else "i2", [batch, units], 2.0 ** m.between(-15, -9), variable=True)

    def matrix(width):
        if kind == "f4":
            return m.constant(m.values("f4", [units, width], -1, 1), "f4")
        return m.constant(m.values("i1", [units, width], -127), "i1", scale=m.random.uniform(0.002, 0.008))

    bias = {"f4": "f4", "i1": "i4", "i2": "i8"}[kind]
    biases = [
        m.constant(m.values("i4", [units], -999, 999) / (999 if kind == "f4" else 1), bias) for _ in range(4)
    ]
    operands = [
        x,
        *[matrix(depth) for _ in range(4)],
        *[matrix(units) for _ in range(4)],
        *[None] * 3,
        *biases,
    ]
    options = dict(fusedActivationFunction=4, cellClip=m.choice(0.0, 0.8, 10.0), timeMajor=time_first)
    operands += [None, None, hidden, cell, *[None] * 4]
    y = m.like(hidden, [*leading, units])
    m.result("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "UnidirectionalSequenceLSTM", **options)


@family("f4", "i1", "i2", calls=5)
def svdf(m, kept):
    kind, rank, units, memory = (
        "f4" if kept == "f4" else "i1",
        m.between(1, 2),
        m.between(1, 9),
        m.between(1, 4),
    )
    x = m.input(m.quantized(kind, [2, 6]))
    features = m.constant(m.values(kind, [units * rank, 6]), kind, scale=0.01)
    step = 2**-15 if kept == "i2" else 2**-7
    over_time = m.constant(
        m.values(kept, [units * rank, memory]) // (8 if kept == "i2" else 1), kept, scale=step
    )
    state = m.quantized(kept, [2, units * rank * memory], 20, variable=True)
    bias = m.constant(
        m.values("i1", [units]), "f4" if kept == "f4" else "i4", scale=np.float32(state.scale or 1) * step
    )
    y = m.quantized(kind, [2, units], 9)
    m.result("SVDF", [x, features, over_time, bias, state], [y], "SVDF", rank=rank, fusedActivationFunction=1)


@family("f4", calls=4)
def control(m, kind):
    main, x, flag = m.graph, m.input(m.tensor(kind, [5])), m.input(m.tensor("?", [1]))
    trips = m.input(m.tensor("i4", [1]), 0, 3)

    def handle():
        return m.node(
            "VAR_HANDLE", [], [m.tensor("handle", [])], "VarHandle", container="", sharedName="total"
        )

    def accumulate(term):
        total = m.node("READ_VARIABLE", [handle()], [m.like(term)])
        m.node("ASSIGN_VARIABLE", [handle(), m.result("ADD", [total, term], [m.like(term)], "Add")], [])

    first = m.begin_subgraph()
    m.node("ASSIGN_VARIABLE", [handle(), m.constant(m.values(kind, [5]), kind)], [])
    then = m.begin_subgraph()
    accumulate(m.input(m.like(x)))
    otherwise = m.begin_subgraph()
    m.result("NEG", [m.input(m.like(x))], [m.like(x)])
    test = m.begin_subgraph()
    m.input(m.like(x))
    m.result("GREATER", [m.input(m.like(trips)), m.constant([0])], [m.like(flag)])
    body = m.begin_subgraph()
    accumulate(m.input(m.like(x)))
    m.result("ADD", [m.input(m.like(trips)), m.constant([-1])], [m.like(trips)], "Add")
    m.graph = main
    m.node("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=first)
    m.result("IF", [flag, x], [m.like(x)], "If", thenSubgraphIndex=then, elseSubgraphIndex=otherwise)
    m.result(
        "WHILE",
        [x, trips],
        [m.like(x), m.like(trips)],
        "While",
        condSubgraphIndex=test,
        bodySubgraphIndex=body,
    )
    m.result("READ_VARIABLE", [handle()], [m.like(x)])


@family("f4", "i2", "i4")
def transforms(m, kind):
    length, code = 2 ** m.between(2, 8), {"f4": 0, "i2": 7, "i4": 2}[kind]
    x = m.input(m.tensor(kind, [2, m.choice(length, length - 1)]))
    spectrum = m.result("SignalRfft", [x], [m.like(x, [2, length + 2])], T=code, fft_length=length)
    m.result("SignalIrfft", [spectrum], [m.like(x, [2, length])], T=code, fft_length=length)
    if kind != "i4":
        frames, step = m.input(m.tensor(kind, [2, 3, 7])), m.between(1, 7)
        m.result("SignalOverlapAdd", [frames], [m.like(x, [2, 3 * step])], T=code, frame_step=step)


@family("i2", calls=7)
def buffers(m, kind):
    step, size, delay = m.between(1, 4), m.between(4, 9), m.between(1, 12)
    x = m.input(m.tensor(kind, [2 * step]))
    m.result("SignalDelay", [x], [m.like(x)], delay_length=delay)

    def when_valid(operator, shape, **options):
        y, valid = m.like(x, shape), m.tensor("?", [])
        m.node(operator, [x], [y, valid], **options)
        m.result("SELECT_V2", [valid, y, m.constant(0, kind)], [m.like(y)])

    when_valid("SignalFramer", [2, size], frame_size=size, frame_step=step, prefill=m.choice(False, True))
    left, right = m.between(0, 2), m.between(0, 2)
    options = dict(
        stacker_left_context=left, stacker_right_context=right, stacker_step=m.between(1, left + 1)
    )
    when_valid("SignalStacker", [2 * step * (left + right + 1)], num_channels=2 * step, **options)


@family("i2", calls=4)
def features(m, kind):
    most = m.choice(9, 999, 32767)
    x = m.input(m.tensor(kind, [64]), -most, most)
    x = m.result("SignalWindow", [x, m.constant(m.values(kind, [64], 0, 5000), kind)], [m.like(x)], shift=12)
    bits = m.tensor("i4", [])
    x = m.result("SignalFftAutoScale", [x], [m.like(x), bits])
    energy = m.result("SignalEnergy", [x], [m.tensor("u4", [32])], start_index=0, end_index=32)
    sides = [m.constant(m.values(kind, [40], 0, m.choice(3, 4096)), kind) for _ in range(2)]
    bands = [m.constant(m.values(kind, [11], 0, high), kind) for high in (26, 30, 6)]
    x = m.result("SignalFilterBank", [energy, *sides, *bands], [m.tensor("u8", [10])], num_channels=10)
    x = m.result("SignalFilterBankSquareRoot", [x, bits], [m.tensor("u4", [10])])
    options = dict(
        smoothing=409, one_minus_smoothing=15975, alternate_smoothing=9830, clamping=m.choice(False, True)
    )
    options |= dict(alternate_one_minus_smoothing=6554, min_signal_remaining=819, num_channels=10)
    options |= dict(smoothing_bits=m.between(0, 10), spectral_subtraction_bits=14)
    noise = m.like(x)
    x = m.result("SignalFilterBankSpectralSubtraction", [x], [m.like(x), noise], **options)
    gains = m.constant(m.values(kind, [125], 0, 2000), kind)
    x = m.result("SignalPCAN", [x, noise, gains], [m.like(x)], snr_shift=m.between(4, 14))
    m.result(
        "SignalFilterBankLog",
        [x],
        [m.tensor(kind, [10])],
        input_correction_bits=3,
        output_scale=m.choice(64, 1600),
    )


if __name__ == "__main__":
    for seed in range(*map(int, input().split())):
        for number, (build, kind, calls) in enumerate(FAMILIES):
            model, folder = Model([seed, number]), Path(sys.argv[1], f"{build.__name__}_{kind}_{seed}")
            build(model, kind)
            model.save_with_data(folder, calls)
            if kind == "f4":
                # TFLite Micro sums in single precision, one term after the other.
                (folder / "data.json").write_text(json.dumps({"atol": 2e-5}))

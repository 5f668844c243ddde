"""Usage: FOLDER, with a range of seeds as input. Writes models with open and computed sizes, run by LiteRT's reference
kernels. Every shape that they store for a result is a placeholder."""

import json
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_model import Model, schema

CALLS = 3
FAMILIES = []


def family(*kinds):
    return lambda build: FAMILIES.extend((build, kind) for kind in kinds)


class Open(Model):
    def __init__(self, seed):
        super().__init__(seed)
        self.flags = []
        self.call = 0
        # The shapes that LiteRT must be told for variables.
        self.state_shapes = {}

    def sizes(self, low, high):
        """An open extent: its size in each call, of which the first is the least and the last the greatest."""
        return [low, self.between(low, high), high]

    def open_input(self, kind, shape, low=None, high=None, pinned=False, **quantization):
        axes = [axis for axis, extent in enumerate(shape) if isinstance(extent, list)]
        stored = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
        tensor = self.quantized(kind, stored, open_axes=axes, **quantization)
        for axis in axes:
            self.flags += [
                "--input-dim" if pinned else "--max-dim",
                f"t:{tensor.number}:{axis}={max(shape[axis])}",
            ]

        def feed():
            call = -1 if pinned else self.call
            extents = [extent[call] if axis in axes else extent for axis, extent in enumerate(shape)]
            return self.values(kind, extents, low, high)

        self.graph.inputs.append(tensor.number)
        self.feeds.append(feed)
        return tensor

    def unknown(self, like, rank=None, kind=None, **quantization):
        rank = len(like.shape) if rank is None else rank
        if kind is None:
            quantization = dict(scale=like.scale, zero=like.zero) | quantization
        return self.tensor(kind or like.kind, [1] * rank, open_axes=range(rank), **quantization)

    def inner(self, operator, inputs, rank=None, options=None, like=None, kind=None, **fields):
        return self.node(operator, inputs, [self.unknown(like or inputs[0], rank, kind)], options, **fields)

    def outer(self, *arguments, **fields):
        result = self.inner(*arguments, **fields)
        self.graph.outputs.append(result.number)
        return result

    def read(self, *calls, kind="i4"):
        """An operand that is known only at run time."""
        return self.given(self.tensor(kind, np.shape(calls[0])), *calls)

    def extent(self, x, axis):
        shape = self.inner("SHAPE", [x], 1, "Shape", kind="i4", outType=2)
        bounds = [self.constant([n]) for n in (axis, axis + 1, 1)]
        return self.inner("STRIDED_SLICE", [shape, *bounds], 0, "StridedSlice", shrinkAxisMask=1)

    def pack(self, *elements):
        parts = [self.constant(element) if isinstance(element, int) else element for element in elements]
        return self.inner("PACK", parts, 1, "Pack", valuesCount=len(parts))

    def save_case(self, folder):
        for code in self.model.operatorCodes:
            if code.builtinCode == schema.BuiltinOperator.BROADCAST_TO:
                # LiteRT has no first version of it.
                code.version = 2
        self.save(folder)
        main = self.model.subgraphs[0]
        kernels = OpResolverType.BUILTIN_REF
        interpreter = Interpreter(str(folder / "model.tflite"), experimental_op_resolver_type=kernels)
        for number, shape in self.state_shapes.items():
            interpreter.resize_tensor_input(number, shape)
        for call in range(CALLS):
            self.call = call
            inputs = [feed() for feed in self.feeds]
            for number, value in zip(main.inputs, inputs, strict=True):
                interpreter.resize_tensor_input(number, value.shape)
            interpreter.allocate_tensors()
            for number, value in zip(main.inputs, inputs, strict=True):
                if value.size:
                    interpreter.set_tensor(number, value)
            interpreter.invoke()
            data = folder / f"test_data_set_{self.call}"
            data.mkdir()
            details = interpreter.get_output_details()
            outputs = [
                interpreter.get_tensor(own["index"])
                if own["shape"].all()
                else np.zeros(own["shape"], own["dtype"])
                for own in details
            ]
            for role, values in [("input", inputs), ("output", outputs)]:
                for n, value in enumerate(values):
                    np.save(data / f"{role}_{n}.npy", value)
        (folder / "data.json").write_text(json.dumps({"atol": 2e-5, "flags": self.flags}))


@family("f4", "i1")
def open_movement(m, kind):
    c = m.constant
    x = m.open_input(kind, [m.sizes(1, 3), m.sizes(4, 9), 4])
    length = m.extent(x, 1)
    m.outer("RESHAPE", [x, m.pack(-1, length, 2)])
    m.outer("RESHAPE", [x, m.pack(m.inner("MUL", [length, c(2)], 0, "Mul"), -1)], 2)
    m.outer("PAD", [x, c(m.values("i4", [3, 2], 0, 2))])
    for mode in (0, 1):
        m.outer("MIRROR_PAD", [x, c([[0, 0], [3, 2], [1, 3]])], 3, "MirrorPad", mode=mode)
    m.outer("TILE", [x, m.pack(1, 2, m.extent(x, 0))])
    m.outer("TRANSPOSE", [x, c(m.random.permutation(3))])
    m.outer("REVERSE_V2", [x, c([1])])
    m.outer("CONCATENATION", [x, x], 3, "Concatenation", axis=m.between(0, 2))
    m.outer("PACK", [x, x], 4, "Pack", valuesCount=2, axis=m.between(0, 3))
    m.outer("SLICE", [x, c([0, 1, 1]), c([-1, -1, 2])])
    m.outer("GATHER", [x, m.input(m.tensor("i4", [2]), 0, 3)], 3, "Gather", axis=1)
    m.outer("GATHER_ND", [x, c([[0, 3], [0, 1]])], 2)
    m.outer("SQUEEZE", [m.inner("EXPAND_DIMS", [x, c(-2)], 4)], 3, "Squeeze", squeezeDims=[2])
    m.outer("BROADCAST_TO", [x, m.pack(2, m.extent(x, 0), length, 4)], 4)
    m.outer("FILL", [m.pack(length, 2), c(1.5, "f4")], 2, kind="f4")
    m.outer("RANGE", [c(1), length, c(2)], 1)
    m.outer("RANK", [x], 0, kind="i4")
    m.result("SPLIT_V", [x, c([1, -1, 2]), c(1)], [m.unknown(x) for _ in range(3)], "SplitV", numSplits=3)
    m.result("UNPACK", [x], [m.unknown(x, 2) for _ in range(4)], "Unpack", num=4, axis=2)
    for _ in range(4):
        begins = [0, m.between(-11, 11), m.between(-5, 5)]
        ends = [0, m.between(-11, 11), m.between(-5, 5)]
        steps = [1, m.choice(1, 2, -1, -3), m.choice(1, -1)]
        masks = dict(beginMask=m.between(0, 7) | 1, endMask=m.between(0, 7) | 1)
        m.outer("STRIDED_SLICE", [x, c(begins), c(ends), c(steps)], 3, "StridedSlice", **masks)


@family("f4")
def slices_at_run_time(m, kind):
    x = m.input(m.tensor(kind, [6, 4, 6]))

    def numbers(low, high):
        return m.input(m.tensor("i4", [3]), low, high)

    for masks in (0, m.between(1, 7)):
        steps = m.read(*[[m.choice(1, 2, -1, -2) for _ in range(3)] for _ in range(CALLS)])
        operands = [x, numbers(-8, 2), numbers(2, 8), steps]
        m.outer("STRIDED_SLICE", operands, 3, "StridedSlice", beginMask=masks, endMask=masks >> 1)
    ones = m.constant([1, 1, 1])
    m.outer("STRIDED_SLICE", [x, numbers(-4, 3), numbers(1, 4), ones], 2, "StridedSlice", shrinkAxisMask=2)
    m.outer("STRIDED_SLICE", [x, numbers(-4, -3), numbers(0, 2), ones], 3, "StridedSlice", offset=True)
    m.outer(
        "STRIDED_SLICE", [x, m.read([-7], [-6], [9]), m.constant([-9]), m.constant([-1])], 3, "StridedSlice"
    )
    m.outer("SLICE", [x, numbers(0, 2), m.read([1, -1, 2], [-1, 0, 1], [4, 2, -1])])
    m.outer("RESHAPE", [x, m.read([8, -1], [-1, 1], [12, 12])], 2)
    m.outer("TILE", [x, numbers(1, 2)])
    m.outer("PAD", [x, m.input(m.tensor("i4", [3, 2]), 0, 3)])
    m.outer("MIRROR_PAD", [x, m.input(m.tensor("i4", [3, 2]), 0, 3)], 3, "MirrorPad", mode=m.between(0, 1))
    m.flags += ["--max-extent", "12"]


@family("f4")
def axes_at_run_time(m, kind):
    x = m.input(m.tensor(kind, [2, 4, 6]))
    axis = m.read(0, -1, 1)
    m.outer("EXPAND_DIMS", [x, axis], 4)
    m.outer("REVERSE_V2", [x, m.read([0], [2], [1])])
    m.outer("TRANSPOSE", [x, m.read([2, 0, 1], [0, 1, 2], [1, 2, 0])])
    m.result("SPLIT", [axis, x], [m.unknown(x), m.unknown(x)], "Split", numSplits=2)
    sizes = m.read([1, 1], [-1, 2], [3, -1])
    m.result("SPLIT_V", [x, sizes, axis], [m.unknown(x), m.unknown(x)], "SplitV", numSplits=2)
    m.outer("CUMSUM", [x, axis], 3, "Cumsum", exclusive=m.choice(False, True), reverse=m.choice(False, True))
    m.outer("ARG_MAX", [x, axis], 2, "ArgMax", kind="i4", outputType=2)
    m.outer("MEAN", [x, axis], 2, "Reducer")
    m.outer("REDUCE_MAX", [x, m.read([0, 1], [2, 2], [-1, 0])], 3, "Reducer", keepDims=True)


@family("f4", "i1", "u1", "i2", "i4", "i8")
def counted_sizes(m, kind):
    plain = dict(scale=1.0) if kind in ("i1", "i2") else {}
    x = m.open_input(kind, [m.sizes(1, 12)], 0, 4, **plain)
    if kind == "f4":
        x = m.inner("FLOOR", [x])
    position = m.choice(("i4", 2), ("i8", 4))
    m.result("UNIQUE", [x], [m.unknown(x), m.unknown(x, kind=position[0])], "Unique", idxOutType=position[1])
    table = m.open_input(kind, [3, m.sizes(4, 6), 2], 0, 2, **plain)
    lengths = m.input(m.tensor(m.choice("i4", "i8"), [3]), 0, 4)
    if kind != "i1":
        m.outer("REVERSE_SEQUENCE", [table, lengths], 3, "ReverseSequence", seqDim=1, batchDim=0)
    if kind == "i2":
        return
    places = m.outer("WHERE", [table], 2, kind="i8")
    found = m.outer("GATHER_ND", [table, places], 1)
    shape = m.inner("SHAPE", [table], 1, "Shape", kind="i4", outType=2)
    default = m.constant(7, kind, **plain)
    m.outer("SPARSE_TO_DENSE", [places, shape, found, default], 3, "SparseToDense", like=table)
    m.outer(
        "SPARSE_TO_DENSE", [m.read([4, 0]), m.constant([5]), m.constant(3, kind, **plain), default], 1, like=x
    )
    updates = m.input(m.tensor(kind, [5, 3], **plain), 0, 99)
    m.outer("SCATTER_ND", [m.input(m.tensor("i4", [5, 2]), 0, 1), updates, m.constant([2, 3, 3])], 3, like=x)


@family("?")
def masks(m, kind):
    """The file has no signature, so nothing shows that the stored count is a placeholder."""
    mask = m.given(m.tensor(kind, [2, 2]), [0, 0, 0, 0], [0, 1, 1, 0], [1, 1, 1, 1])
    m.result("WHERE", [mask], [m.tensor("i8", [1, 2])])
    m.outer("SCATTER_ND", [m.constant([[1], [1]]), mask, m.constant([3, 2])], 2, like=mask)


@family("f4", "i4")
def segments(m, kind):
    x = m.input(m.tensor(kind, [5, 2, 3]), -9, 9)
    m.outer("SEGMENT_SUM", [x, m.read([0, 0, 0, 0, 0], [0, 1, 1, 2, 2], [0, 1, 2, 3, 4])])
    m.outer("SEGMENT_SUM", [x, m.constant([0, 0, 1, 2, 2])])
    for name in ("SUM", "PROD", "MAX", "MIN"):
        m.outer(f"UNSORTED_SEGMENT_{name}", [x, m.input(m.tensor("i4", [5]), -1, 3), m.constant(5)])
    y = m.outer("UNSORTED_SEGMENT_SUM", [x, m.input(m.tensor("i4", [5, 2]), -2, 2), m.read(3, 6, 4)], 2)
    m.flags += ["--max-dim", f"t:{y.number}:0=6"]


@family("f4", "i4", "i8")
def ranges(m, kind):
    step = 0.1 if kind == "f4" else 3
    operands = [m.read(*calls, kind=kind) for calls in [(2, 9, -4), (2, -20, 26), (1, -7, step)]]
    y = m.outer("RANGE", operands, 1)
    m.flags += ["--max-dim", f"t:{y.number}:0=400"]
    m.outer("RANGE", [m.constant(value, kind) for value in (5, -40, -step)], 1)


@family("f4", "i1")
def open_images(m, kind):
    c = m.constant
    x = m.open_input(kind, [m.sizes(1, 2), m.sizes(3, 7), m.sizes(4, 6), 4])
    doubled = m.pack(*[m.inner("MUL", [m.extent(x, axis), c(2)], 0, "Mul") for axis in (1, 2)])
    for size in (doubled, c([5, 9])):
        corners, centres = m.choice((False, False), (True, False), (False, True))
        options = dict(alignCorners=corners, halfPixelCenters=centres)
        m.outer("RESIZE_BILINEAR", [x, size], 4, "ResizeBilinear", **options)
        m.outer("RESIZE_NEAREST_NEIGHBOR", [x, size], 4, "ResizeNearestNeighbor", **options)
    large = m.outer("DEPTH_TO_SPACE", [x], 4, "DepthToSpace", blockSize=2)
    m.outer("SPACE_TO_DEPTH", [large], 4, "SpaceToDepth", blockSize=2)
    # A dilated convolution pads an open length like this.
    missing = m.inner("FLOOR_MOD", [m.inner("SUB", [c(0), m.extent(x, 1)], 0, "Sub"), c(3)], 0)
    margins = m.inner("RESHAPE", [m.pack(0, missing, 0, 0), c([2, 2])], 2)
    blocks = m.outer("SPACE_TO_BATCH_ND", [x, c([3, 1]), margins])
    m.outer("BATCH_TO_SPACE_ND", [blocks, c([3, 1]), margins])


def layers(m, kind, pinned):
    c = m.constant
    x = m.open_input(kind, [m.sizes(1, 3), m.sizes(3, 9), 5, 4], pinned=pinned)

    def weights(shape, filters, most=127):
        if kind == "f4":
            return [c(m.values(kind, shape, -1, 1), kind), c(m.values(kind, [filters]), kind)]
        scale = 1 if most == 1 else 1 / 512
        bias = c(m.values("i4", [filters], -99, 99), "i8" if kind == "i2" else "i4", scale=x.scale * scale)
        return [c(m.values("i1", shape, -most, most), "i1", scale=scale), bias]

    def window():
        return dict(padding=m.between(0, 1), strideH=m.between(1, 2), strideW=m.between(1, 2))

    m.outer("CONV_2D", [x, *weights([6, 3, 2, 4], 6)], 4, "Conv2D", **window())
    m.outer(
        "DEPTHWISE_CONV_2D",
        [x, *weights([1, 3, 3, 4], 4)],
        4,
        "DepthwiseConv2D",
        depthMultiplier=1,
        **window(),
    )
    for pool in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        m.outer(pool, [x], 4, "Pool2D", filterHeight=3, filterWidth=2, **window())
    shape = m.pack(m.extent(x, 0), m.inner("MUL", [m.extent(x, 1), c(2)], 0, "Mul"), 5, 3)
    kernel, bias = weights([3, 3, 2, 4], 3)
    m.outer("TRANSPOSE_CONV", [shape, kernel, x, bias], 4, "TransposeConv", like=x, strideH=2, strideW=1)
    # These sums need no rounding, which LiteRT does otherwise than TFLite Micro in dense layers.
    m.outer("FULLY_CONNECTED", [x, *weights([7, 20], 7, most=1)], 2, "FullyConnected")
    m.outer("FULLY_CONNECTED", [x, *weights([7, 4], 7, most=1)], 4, "FullyConnected", keepNumDims=True)
    rows = m.inner("RESHAPE", [x, m.pack(m.extent(x, 0), -1, 20)], 3)
    wide = m.quantized(kind, [1], reach=60)
    scores = m.outer("BATCH_MATMUL", [rows, rows], 3, "BatchMatMul", like=wide, adjY=True)
    shares = {"f4": (None, 0), "i1": (1 / 256, -128), "i2": (1 / 32768, 0)}[kind]
    m.outer("SOFTMAX", [scores], 3, "Softmax", like=m.tensor(kind, [1], *shares), beta=0.1)
    m.outer("MEAN", [x, c([1, 2])], 2, "Reducer", like=m.quantized(kind, [1]))
    m.outer("REDUCE_MAX", [x, c([1])], 3, "Reducer")
    m.outer("ADD", [x, x], 4, "Add")
    if kind != "i2":
        m.outer("ARG_MIN", [x, c(1)], 3, "ArgMin", kind="i4", outputType=2)
    if kind == "f4":
        m.outer("LOG_SOFTMAX", [scores])
        m.outer("L2_NORMALIZATION", [scores], 3, "L2Norm")
        m.outer("CUMSUM", [x, c(1)], 4, "Cumsum")
        m.outer("ADD_N", [x, x, x])
        flat = m.inner("RESHAPE", [x, c([-1, 20])], 2)
        m.outer("FULLY_CONNECTED", [flat, flat, None], 2, "FullyConnected")


@family("f4", "i1", "i2")
def open_layers(m, kind):
    layers(m, kind, pinned=False)


@family("i1")
def pinned_layers(m, kind):
    layers(m, kind, pinned=True)


@family("f4")
def other_layers(m, kind):
    c = m.constant
    x = m.open_input(kind, [m.sizes(1, 3), m.sizes(3, 9), 2, 8])
    bias = c(m.values(kind, [5]), kind)
    for is_asymmetric in (False, True):
        operands = [x, c(m.values("i1", [5, 8], -127), "i1", scale=0.002), bias]
        m.outer("FULLY_CONNECTED", operands, 2, "FullyConnected", asymmetricQuantizeInputs=is_asymmetric)
    rows = m.inner("RESHAPE", [x, c([-1, 16])], 2)
    m.result("TOPK_V2", [rows, m.read(1, 16, 5)], [m.unknown(rows), m.unknown(rows, kind="i4")])
    labels = m.inner("ARG_MAX", [rows, c(1)], 1, "ArgMax", kind="i4", outputType=2)
    hot = m.outer(
        "ONE_HOT", [labels, m.read(16, 3, 20), c(1, kind), c(0, kind)], 2, "OneHot", like=x, axis=-1
    )
    m.flags += ["--max-dim", f"t:{hot.number}:1=20"]
    m.outer("EMBEDDING_LOOKUP", [labels, c(m.values(kind, [16, 3]), kind)], 2, like=x)
    # The rows that pass a test go through a layer.
    is_chosen = m.inner("GREATER", [labels, c(7)], 1, kind="?")
    chosen = m.inner("GATHER_ND", [rows, m.inner("WHERE", [is_chosen], 2, kind="i8")], 2)
    chosen = m.inner("CONCATENATION", [chosen, c(np.ones([1, 16]), kind)], 2, "Concatenation")
    m.outer("FULLY_CONNECTED", [chosen, c(m.values(kind, [5, 16], -1, 1), kind), bias], 2, "FullyConnected")


@family("batch", "length")
def open_lstm(m, axis):
    def floats(*shape):
        return m.constant(m.values("f4", shape, -1, 1), "f4")

    # LiteRT resets the state when a size changes, so every call has the same ones, below their bound.
    x = m.open_input("f4", [[2] * CALLS, 5, 3] if axis == "batch" else [2, [5] * CALLS, 3])
    m.flags = ["--max-dim", f"t:0:{0 if axis == 'batch' else 1}=7"]
    gates = [floats(4, 3) for _ in range(4)] + [floats(4, 4) for _ in range(4)]
    stored = dict(shape=[1, 4], open_axes=[0]) if axis == "batch" else dict(shape=[2, 4])
    states = [m.tensor("f4", variable=True, **stored) for _ in range(2)]
    m.state_shapes = {state.number: [2, 4] for state in states}
    operands = [x, *gates, None, None, None, *[floats(4) for _ in range(4)], None, None, *states]
    options = dict(fusedActivationFunction=4)
    m.outer("UNIDIRECTIONAL_SEQUENCE_LSTM", operands + [None] * 4, 3, "UnidirectionalSequenceLSTM", **options)


def loop(m, operands, condition, step):
    """`condition` and `step` get the carried values, and give a bool and the next values."""
    outer = m.graph
    numbers = []
    for build in (lambda *values: [condition(*values)], step):
        numbers.append(m.begin_subgraph())
        results = build(*[m.input(m.unknown(operand)) for operand in operands])
        m.graph.outputs = [result.number for result in results]
    m.graph = outer
    results = [m.unknown(operand) for operand in operands]
    m.node("WHILE", operands, results, "While", condSubgraphIndex=numbers[0], bodySubgraphIndex=numbers[1])
    return results


def keras_layer(m, x, steps, capacity):
    """A recurrent layer over `[time, 1, 8]`, as Keras 3 is converted."""
    c = m.constant
    weights = m.values("f4", [2, 8, 8], -0.5, 0.5)

    def step(time, limit, results, hidden, x):
        following = m.inner("ADD", [time, c(1)], 0, "Add")
        now = m.inner("GATHER", [x, time], 2, "Gather")
        products = [
            m.inner("FULLY_CONNECTED", [operand, c(matrix, "f4"), None], 2, "FullyConnected")
            for operand, matrix in zip([now, hidden], weights, strict=True)
        ]
        hidden = m.inner("TANH", [m.inner("ADD", products, 2, "Add")])

        def corner(row, rest):
            return m.inner(
                "CONCATENATION", [m.inner("RESHAPE", [row, c([1])], 1), c([rest] * 2)], 1, "Concatenation"
            )

        before = m.inner("SLICE", [results, c([0, 0, 0]), corner(time, -1)])
        after = m.inner("SLICE", [results, corner(following, 0), c([-1, -1, -1])])
        row = m.inner("RESHAPE", [hidden, c([1, 1, 8])], 3)
        return following, limit, m.inner("CONCATENATION", [before, row, after], 3, "Concatenation"), hidden, x

    def goes_on(time, limit, *_):
        return m.inner("LESS", [time, limit], 0, kind="?")

    blank = m.inner("FILL", [m.pack(capacity, 1, 8), c(0, "f4")], 3, kind="f4")
    return loop(m, [c(0), steps, blank, c(np.zeros([1, 8]), "f4"), x], goes_on, step)[2]


@family("fixed", "open", "read")
def keras_layers(m, length):
    x = m.open_input("f4", [m.sizes(1, 50) if length == "open" else 50, 1, 8])
    capacity = m.extent(x, 0)
    steps = m.read(0, 7, 50) if length == "read" else capacity
    m.graph.outputs.append(keras_layer(m, keras_layer(m, x, steps, capacity), steps, capacity).number)


@family("counted", "read")
def growing_loops(m, trips):
    c = m.constant

    def step(count, limit, rows):
        last = m.inner("SUM", [rows, c([0])], 2, "Reducer", keepDims=True)
        return (
            m.inner("ADD", [count, c(1)], 0, "Add"),
            limit,
            m.inner("CONCATENATION", [rows, last], 2, "Concatenation"),
        )

    def goes_on(count, limit, _):
        return m.inner("LESS", [count, limit], 0, kind="?")

    limit = c(6) if trips == "counted" else m.read(0, 3, 6)
    count, _, rows = loop(m, [c(2), limit, m.open_input("f4", [m.sizes(1, 2), 3])], goes_on, step)
    m.graph.outputs += [count.number, rows.number]
    if trips == "read":
        m.flags += ["--max-dim", f"t:{rows.number}:0=6"]


@family("f4")
def branches(m, kind):
    main = m.graph
    x = m.open_input(kind, [m.sizes(2, 5)])
    flag = m.read([True], [False], [True], kind="?")
    then = m.begin_subgraph()
    m.outer("TILE", [m.input(m.unknown(x)), m.constant([2])])
    otherwise = m.begin_subgraph()
    m.outer("SLICE", [m.input(m.unknown(x)), m.constant([1]), m.constant([-1])])
    m.graph = main
    for condition in (flag, m.constant([False], "?")):
        m.outer("IF", [condition, x], 1, "If", like=x, thenSubgraphIndex=then, elseSubgraphIndex=otherwise)


@family("f4")
def operators_of_litert(m, kind):
    batch, steps = m.sizes(1, 3), m.sizes(3, 6)
    x = m.open_input(kind, [batch, steps, 4])
    spectrum = m.inner("RFFT2D", [x, m.constant([4, 4])], kind="c8")
    m.outer("COMPLEX_ABS", [spectrum], kind=kind)
    best, positions = m.unknown(x), m.unknown(x, kind="i4")
    m.result("TOPK_V2", [m.inner("TRANSPOSE", [x, m.constant([0, 2, 1])]), m.constant(2)], [best, positions])
    values = [m.constant(value, kind) for value in (1, 0)]
    m.outer("ONE_HOT", [positions, m.extent(x, 1), *values], 4, "OneHot", kind=kind, axis=1)
    m.outer("MATRIX_DIAG", [x], 4)
    m.outer("DILATE", [x, m.constant([1, 2, 3]), values[0]])
    volume = m.open_input(kind, [batch, steps, 3, 3, 2])
    weights = m.constant(m.values(kind, [2, 2, 2, 2, 3]), kind)
    options = dict(strideD=2, strideH=1, strideW=1)
    small = m.outer("CONV_3D", [volume, weights], None, "Conv3D", **options)
    shape = m.inner("SHAPE", [volume], 1, "Shape", kind="i4", outType=2)
    m.outer("CONV_3D_TRANSPOSE", [shape, weights, small], None, "Conv3D", like=volume, **options)


if __name__ == "__main__":
    for seed in range(*map(int, input().split())):
        for number, (build, kind) in enumerate(FAMILIES):
            model = Open([seed, number])
            build(model, kind)
            model.save_case(Path(sys.argv[1], f"{build.__name__}_{kind.replace('?', 'bool')}_{seed}"))

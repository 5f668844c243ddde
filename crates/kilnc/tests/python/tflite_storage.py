"""Usage: FOLDER, with a range of seeds as input. For each, writes models with float16 data, and with weights that are
sparse, compressed, or scaled in blocks."""

import itertools

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as newest
from tflite_families import family, optimised, write_all
from tflite_model import litert, micro, table


@family(reference=litert, atol=1e-3)
def halves(m, _):
    x = m.input(m.tensor("f2", [2, m.between(3, 9), 8]))
    other = m.input(m.tensor("f2", [8]))
    total = m.result("ADD", [x, other], [m.like(x)], "Add", fusedActivationFunction=m.between(0, 3))
    m.result("MUL", [total, m.constant(m.values("f2", [8], 1, 60000), "f2")], [m.like(x)], "Mul")
    for operator in ["TANH", "LOGISTIC", "NEG", "SIN", "FLOOR"]:
        m.result(operator, [total], [m.like(x)])
    m.result("MAXIMUM", [x, other], [m.like(x)])
    m.result("TRANSPOSE", [x, m.constant([2, 1, 0])], [m.like(x, x.shape[::-1])])
    m.result("CONCATENATION", [x, total], [m.like(x, [4, *x.shape[1:]])], "Concatenation")
    wide = m.result("CAST", [total], [m.tensor("f4", x.shape)])
    m.result("CAST", [m.node("EXP", [wide], [m.like(wide)])], [m.like(x)])


def sparse(m, kind, shape, block=(), **quantization):
    """A constant whose last axis is sparse. `block` has the extents of a block on the last axes."""
    blocked = list(range(len(shape) - len(block), len(shape)))
    lengths = [1] * (len(shape) - len(block)) + list(block)
    grid = [extent // length for extent, length in zip(shape, lengths, strict=True)]
    is_present = m.random.random(grid) < 0.4
    is_present.flat[0] = True
    rows = is_present.reshape(-1, grid[-1])
    name = m.choice("Int32Vector", "Uint16Vector", "Uint8Vector")
    last = table("DimensionMetadata", format=1)
    last.arraySegmentsType = last.arrayIndicesType = getattr(newest.SparseIndexVector, name)
    last.arraySegments = table(name, values=[0, *np.cumsum(rows.sum(axis=1)).tolist()])
    last.arrayIndices = table(name, values=np.nonzero(rows)[1].tolist())

    def dense(extents):
        return [table("DimensionMetadata", denseSize=extent) for extent in extents]

    stored = m.values(
        kind, [is_present.sum(), *block], -127 if kind == "i1" else -1, None if kind == "i1" else 1
    )
    tensor = m.tensor(kind, shape, data=stored, **quantization)
    m.graph.tensors[tensor.number].sparsity = table(
        "SparsityParameters",
        traversalOrder=list(range(len(shape) + len(block))),
        blockMap=blocked,
        dimMetadata=[*dense(grid[:-1]), last, *dense(block)],
    )
    return tensor


@family(reference=optimised, atol=2e-5)
def sparse_weights(m, _):
    for kind, block in [("f4", ()), ("f2", (2,)), ("i1", (3, 2, 4))]:
        stored = sparse(m, kind, [2, 3, 4, 8], block)
        m.result("DENSIFY", [stored], [m.like(stored)])
    x = m.input(m.tensor("f4", [m.between(1, 3), 32]))
    for block in [(), (4,)]:
        operands = [x, sparse(m, "f4", [6, 32], block), m.constant(m.values("f4", [6]), "f4")]
        m.result("FULLY_CONNECTED", operands, [m.like(x, [x.shape[0], 6])], "FullyConnected")


def in_blocks(m, kind, shape, block, is_first_version=False, has_zeros=False):
    most = 7 if kind == "int4" else 127
    weights = m.constant(m.values("i1", shape, -most - 1, most), kind)
    grid = [-(-extent // length) for extent, length in zip(shape, block, strict=True)]
    scale_kind = "f2" if is_first_version else m.choice("f2", "f4")
    details = newest.BlockwiseQuantizationT()
    details.scales = m.constant(m.values(scale_kind, grid, 0.1 / most, 1 / most), scale_kind).number
    details.zeroPoints = m.constant(m.values("i1", grid, -3, 3), "i1").number if has_zeros else -1
    if is_first_version:
        details.blockSize = block[-1]
    else:
        details.blockShape = block
    m.graph.tensors[weights.number].quantization = table(
        "QuantizationParameters", detailsType=2, details=details
    )
    return weights


@family("first", "int4", "i1", reference=optimised, atol=1e-4)
def blocks(m, variant):
    is_first = variant == "first"
    kind = "int4" if is_first else variant
    length = m.choice(32, 64)
    depth, filters = length * m.between(2, 3), m.choice(8, 20, 40)
    x = m.input(m.tensor("f4", [m.choice(1, 5), depth]))
    for is_asymmetric in (False, True):
        weights = in_blocks(m, kind, [filters, depth], [1, length], is_first, is_asymmetric and not is_first)
        operands = [x, weights, m.constant(m.values("f4", [filters]), "f4")]
        y = m.like(x, [x.shape[0], filters])
        m.result("FULLY_CONNECTED", operands, [y], "FullyConnected", asymmetricQuantizeInputs=is_asymmetric)
    rows = m.input(m.tensor("i4", [3]), 0, filters - 1)
    m.result("EMBEDDING_LOOKUP", [rows, weights], [m.like(x, [3, depth])])
    if not is_first:
        m.result(
            "DEQUANTIZE", [in_blocks(m, kind, [4, 6, 8], [2, 1, 4], has_zeros=True)], [m.like(x, [4, 6, 8])]
        )


def packed(numbers, widths):
    """With the highest bit first, and some bytes to spare: the decoders read whole words."""
    bits = "".join(f"{number:0{width}b}" for number, width in zip(numbers, widths, strict=False))
    return np.append(np.packbits(np.array(list(bits), "u1")), np.zeros(8, "u1"))


def decode(m, encoded, method, parameters, stride, tables, output):
    header = bytes([method, 1, 0, 0, 1, parameters, stride]).ljust(16, b"\0")
    ancillary = np.frombuffer(header + tables.tobytes(), "u1")
    m.result("TFLM_DECODE", [m.constant(encoded, "u1"), m.constant(ancillary, "u1")], [output])


def by_channel(m, kind, shape, axis):
    scale = None if axis is None else np.full(shape[axis], 0.1)
    return m.tensor(kind, shape, scale, m.between(-9, 9) * (kind == "i1"), axis or 0)


def huffman_tables(values, entry_bits):
    """For the codes 0, 10, 110 and 111. Two bits pick an entry of the first table, and one of the second."""

    def entry(is_value, count, number):
        return is_value << (entry_bits - 1) | count << (entry_bits - 5) | number

    a, b, c, d = (int(value) % (1 << values.itemsize * 8) for value in values)
    first = [entry(1, 1, a), entry(1, 1, a), entry(1, 2, b), entry(0, 0, 1)]
    return np.array([*first, entry(1, 1, c), entry(1, 1, d)], f"u{entry_bits // 8}")


@family(reference=micro, calls=1)
def decoded(m, _):
    shape = [m.between(2, 5), 3, m.between(2, 9)]
    count = int(np.prod(shape))
    for kind, axis in [("i1", None), ("i1", 0), ("i1", 2), ("i2", 0), ("f4", None), ("i8", None)]:
        width = m.between(1, 7)
        stride = m.between(2, 1 << width)
        indices = packed(m.values("i4", [count], 0, stride - 1), itertools.repeat(width))
        tables = m.values(kind, [1 if axis is None else shape[axis], stride])
        parameters = (15 if axis is None else axis) << 4 | width
        decode(m, indices, 0, parameters, stride, tables, by_channel(m, kind, shape, axis))
        mask = m.values("i4", [count], 0, 1)
        values = m.values(kind, [mask.sum()])
        decode(m, packed(mask, itertools.repeat(1)), 2, 0, 0, values, by_channel(m, kind, shape, axis))
    for kind, entry_bits in [("i1", 16), ("i1", 32), ("i2", 32)]:
        symbols = m.values("i4", [count], 0, 3)
        codes = packed(np.array([0, 2, 6, 7])[symbols], np.array([1, 2, 3, 3])[symbols])
        tables = huffman_tables(m.values(kind, [4]), entry_bits)
        decode(m, codes, 1, 1 << 4 | (entry_bits == 32), 0, tables, m.tensor(kind, shape))


def compression_metadata(tensor, value_buffer, width):
    builder = flatbuffers.Builder()

    def holding(field, item):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        vector = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        return builder.EndObject()

    builder.StartObject(3)
    builder.PrependInt32Slot(0, tensor, 0)
    builder.PrependUint32Slot(1, value_buffer, 0)
    builder.PrependUint8Slot(2, width, 0)
    builder.Finish(holding(1, holding(0, builder.EndObject())))
    return builder.Output()


@family(reference=micro)
def listed_in_metadata(m, _):
    def buffer(data):
        m.model.buffers.append(table("Buffer", data=np.frombuffer(bytes(data), "u1")))
        return len(m.model.buffers) - 1

    filters, depth, width = m.between(2, 9), m.between(4, 30), m.between(1, 4)
    x = m.input(m.quantized("i1", [2, depth]))
    indices = packed(m.values("i4", [filters * depth], 0, (1 << width) - 1), itertools.repeat(width))
    weights = m.tensor("i1", [filters, depth], np.full(filters, 0.01), data=indices)
    tables = buffer(m.values("i1", [filters, 1 << width], -127).tobytes())
    entry = buffer(compression_metadata(weights.number, tables, width))
    m.model.metadata = [table("Metadata", name="COMPRESSION_METADATA", buffer=entry)]
    m.result("FULLY_CONNECTED", [x, weights, None], [m.quantized("i1", [2, filters], 20)], "FullyConnected")


if __name__ == "__main__":
    write_all()

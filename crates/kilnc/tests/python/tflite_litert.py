"""Usage: FOLDER, with a range of seeds as input. Writes random models of the operators and types that only LiteRT has."""

import json
import sys
from pathlib import Path

import numpy as np
from tflite_model import Model, litert

FAMILIES = []


def family(*kinds, calls=2):
    return lambda build: FAMILIES.extend((build, kind, calls) for kind in kinds)


def body(m, kind, operator):
    """A subgraph that combines two scalars. Without an operator it gives the second."""
    main, number = m.graph, m.begin_subgraph()
    a, b = (m.input(m.tensor(kind, [])) for _ in range(2))
    if operator:
        m.result(operator, [a, b], [m.like(a)])
    else:
        m.graph.outputs.append(b.number)
    m.graph = main
    return number


@family("f4", "i1", "u1", "i2", "i4", "i8")
def choices(m, kind):
    x, other = (m.input(m.tensor(kind, [4, 3, 5])) for _ in range(2))
    for shape in (x.shape, [4], []):
        m.result("SELECT", [m.input(m.tensor("?", shape)), x, other], [m.like(x)])
    # A small range makes ties, whose order is part of the result.
    rows, k = m.input(m.tensor(kind, [3, 30]), 0, 9), m.between(1, 30)
    for positions in ("i4", "i2"):
        m.result("TOPK_V2", [rows, m.constant(k)], [m.like(rows, [3, k]), m.tensor(positions, [3, k])])
    m.result("MATRIX_DIAG", [x], [m.like(x, [4, 3, 5, 5])])
    m.result("MATRIX_SET_DIAG", [x, m.input(m.like(x, [4, 3]))], [m.like(x)])
    if kind != "i2":
        axis = m.between(-1, 2)
        shape = np.insert([2, 3], axis % 3, 4)
        positions = m.input(m.tensor(m.choice("i4", "i8"), [2, 3]), -1, 4)
        values = [m.constant(value, kind) for value in (5, 2)]
        m.result("ONE_HOT", [positions, m.constant(4), *values], [m.like(x, shape)], "OneHot", axis=axis)


@family("f4", "f8")
def angles(m, kind):
    special = [0.0, -0.0, 1, -1, 0.3, -7, np.inf, -np.inf, 1e-30, np.nan]
    y, x = (m.given(m.tensor(kind, [10, 10]), grid) for grid in np.meshgrid(special, special))
    m.result("ATAN2", [y, x], [m.like(x)])
    m.result("SIGN", [x], [m.like(x)])
    m.result("SIGN", [m.input(m.tensor("i4", [9]), -2, 2)], [m.tensor("i4", [9])])
    for source in (x, m.input(m.tensor("i4", [30]), -4, 4), m.input(m.tensor("i8", [30]), -4, 4)):
        boundaries = sorted(np.round(m.values("f4", [m.between(1, 9)]) * 2) / 2)
        m.result("BUCKETIZE", [source], [m.tensor("i4", source.shape)], "Bucketize", boundaries=boundaries)


@family("f4")
def normalizations(m, kind):
    x = m.input(m.tensor(kind, [2, 3, 2, 11]))
    options = dict(radius=m.between(1, 4), bias=1.5, alpha=0.3, beta=m.choice(0.5, 0.75, 1.0))
    m.result("LOCAL_RESPONSE_NORMALIZATION", [x], [m.like(x)], "LocalResponseNormalization", **options)
    for low, high in [(-1.1, 2.3), (0.4, 2.0), (-2.0, -0.5)]:
        m.result("FAKE_QUANT", [x], [m.like(x)], "FakeQuant", min=low, max=high, numBits=m.choice(4, 8))


@family("i1", "i2")
def tables(m, kind):
    """Every input, under scales that reach past the output's range and that stay within it."""
    every = np.arange(np.iinfo(kind).min, np.iinfo(kind).max + 1)[:: 1 if kind == "i1" else 37]
    for reach, output_reach in [(2, 8), (8, 3), (30, 1)]:
        x = m.given(m.quantized(kind, every.shape, reach), every)
        for operator in ("EXP", "LOG", "GELU"):
            m.result(operator, [x], [m.quantized(kind, x.shape, output_reach)])


@family("f4")
def spectra(m, kind):
    x = m.input(m.tensor(kind, [2, 3, 13]))
    for height, width in [(1, 16), (4, 8), (2, 2)]:
        shape = [2, height, width // 2 + 1]
        z = m.node("RFFT2D", [x, m.constant([height, width])], [m.tensor("c8", shape)])
        gains = m.node("CAST", [m.input(m.like(x, shape))], [m.like(z)])
        z = m.node("MUL", [z, m.node("MUL", [z, gains], [m.like(z)], "Mul")], [m.like(z)], "Mul")
        z = m.node("RESHAPE", [z, m.constant([2, -1])], [m.like(z, [2, height * shape[2]])])
        for operator in ("REAL", "IMAG", "COMPLEX_ABS", "CAST"):
            m.result(operator, [z], [m.like(x, z.shape)])


@family("f4")
def volumes(m, kind):
    for is_valid in (0, 1):
        kernel, strides, gaps = ([m.between(1, most) for _ in range(3)] for most in (3, 2, 2))
        large = [m.between(5, 7) for _ in range(3)]
        axes = zip(large, kernel, strides, gaps, strict=True)
        small = [(size - is_valid * (taps - 1) * gap - 1) // stride + 1 for size, taps, stride, gap in axes]
        options = dict(padding=is_valid, fusedActivationFunction=m.choice(0, 1, 3))
        for axis, stride, gap in zip("DHW", strides, gaps, strict=True):
            options |= {f"stride{axis}": stride, f"dilation{axis}Factor": gap}
        x, y = m.input(m.tensor(kind, [2, *large, 2])), m.input(m.tensor(kind, [2, *small, 3]))
        weights = m.constant(m.values(kind, [*kernel, 2, 3], -1, 1), kind)
        biases = [m.constant(m.values(kind, [count]), kind) for count in (3, 2)]
        m.result("CONV_3D", [x, weights, biases[0]], [m.like(y)], "Conv3D", **options)
        operands = [m.constant(x.shape), weights, y, biases[1]]
        m.result("CONV_3D_TRANSPOSE", operands, [m.like(x)], "Conv3D", **options)


@family("f4", calls=3)
def suppression(m, kind):
    boxes, scores = m.input(m.tensor(kind, [40, 4]), 0, 1), m.input(m.tensor(kind, [40]), 0, 1)
    # Some of these have no area.
    flat = m.node("ROUND", [m.input(m.like(boxes), 0, 6)], [m.like(boxes)])
    for corners, most, sigma in [(boxes, 6, None), (boxes, 50, 0), (boxes, 30, 0.4), (flat, 12, None)]:
        thresholds = [m.input(m.tensor(kind, []), 0.2, 0.7), m.constant(0.3, kind)]
        operands = [corners, scores, m.constant(most), *thresholds]
        positions, count = m.tensor("i4", [most]), m.tensor("i4", [])
        if sigma is None:
            m.result("NON_MAX_SUPPRESSION_V4", operands, [positions, count])
        else:
            results = [positions, m.tensor(kind, [most]), count]
            m.result("NON_MAX_SUPPRESSION_V5", [*operands, m.constant(sigma, kind)], results)


@family("i1", "u1", "i2", "u2", "i4", "u4")
def bits(m, kind):
    x, other = m.input(m.tensor(kind, [3, 4])), m.input(m.tensor(kind, [4]))
    m.result("BITWISE_XOR", [x, other], [m.like(x)])
    m.result("RIGHT_SHIFT", [x, m.input(m.like(x), -3 * (kind[0] == "i"), 40)], [m.like(x)])
    if kind[0] == "i":
        m.result("STABLEHLO_SHIFT_LEFT", [x, m.input(m.like(x), 0, 7)], [m.like(x)])
        m.result("STABLEHLO_AND", [x, m.input(m.like(x))], [m.like(x)])
    width = int(kind[1])
    m.result("BITCAST", [x], [m.tensor("u1", [3, 4, width][: 2 + (width > 1)])])
    m.result("BITCAST", [m.input(m.like(x, [3, 8 // width]))], [m.tensor("i8", [3])])
    m.result("BITCAST", [m.input(m.tensor("f4", [5]))], [m.like(x, [5, 4 // width][: 1 + (width < 4)])])


@family("f4", "i1", "i4", "i8")
def stablehlo_windows(m, kind):
    x, other = (m.input(m.tensor(kind, [5, 6]), -3, 3) for _ in range(2))
    fill = m.input(m.tensor(kind, []), -2, 2)
    for operator in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        m.result("STABLEHLO_" + operator, [x, other], [m.like(x)])
    steps, low, high, taps, strides, gaps = (
        np.array([m.between(least, most) for _ in range(2)])
        for least, most in [(1, 3), (-1, 2), (-1, 2), (1, 2), (1, 3), (1, 2)]
    )
    dilated = (np.array(x.shape) - 1) * steps + 1
    m.result("DILATE", [x, m.constant(steps), fill], [m.like(x, dilated)])
    options = dict(edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=steps - 1)
    m.result("STABLEHLO_PAD", [x, fill], [m.like(x, dilated + low + high)], "StablehloPad", **options)

    def windows(shape):
        return m.like(x, (shape - (taps - 1) * gaps - 1) // strides + 1)

    for code, operator in enumerate(["ADD", "MULTIPLY", "MINIMUM", "MAXIMUM"], 1):
        geometry = [m.constant(values, "i8") for values in (taps, strides, gaps)]
        y = windows(np.array(x.shape))
        m.result("REDUCE_WINDOW", [x, fill, *geometry], [y], "ReduceWindow", reduceFunction=code)
        options = dict(
            windowDimensions=taps, windowStrides=strides, baseDilations=steps, windowDilations=gaps
        )
        options |= dict(padding=np.stack([low, high], 1).ravel())
        options |= dict(bodySubgraphIndex=body(m, kind, "STABLEHLO_" + operator))
        y = windows(dilated + low + high)
        m.result("STABLEHLO_REDUCE_WINDOW", [x, fill], [y], "StablehloReduceWindow", **options)


@family("f4", "i4")
def stablehlo_indexing(m, kind):
    x = m.input(m.tensor(kind, [5, 4, 3]), -9, 9)
    starts = m.input(m.tensor(m.choice("i4", "i8"), [2, 6, 2]), 0, 5)
    options = dict(offsetDims=[1, 3], collapsedSliceDims=[0], startIndexMap=[1, 0], sliceSizes=[1, 2, 3])
    y = m.like(x, [2, 2, 6, 3])
    m.result("STABLEHLO_GATHER", [x, starts], [y], "StablehloGather", indexVectorDim=2, **options)
    updates = m.input(m.like(y), -2, 2)
    for operator in (None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"):
        options = dict(updateWindowDims=[1, 3], insertedWindowDims=[0], scatterDimsToOperandDims=[1, 0])
        options |= dict(indexVectorDim=m.choice(0, 2), updateComputationSubgraphIndex=body(m, kind, operator))
        own = starts if options["indexVectorDim"] else m.input(m.like(starts, [2, 2, 6]), -1, 5)
        m.result("STABLEHLO_SCATTER", [x, own, updates], [m.like(x)], "StablehloScatter", **options)


@family("f4", calls=6)
def subgraphs(m, kind):
    main, x = m.graph, m.input(m.tensor(kind, [5]))
    branches = []
    for operator in ("NEG", "ABS", "SQUARE"):
        branches.append(m.begin_subgraph())
        m.result(operator, [m.input(m.like(x))], [m.like(x)])
    m.graph = main
    options = dict(name="test.square", decompositionSubgraphIndex=branches[2], compositeAttributes=[0, 36, 1])
    m.result("STABLEHLO_COMPOSITE", [x], [m.like(x)], "StableHLOComposite", version=1, **options)
    choice = m.given(m.tensor("i4", []), 0, 1, 2, 3, -1, 1)
    m.result("STABLEHLO_CASE", [choice, x], [m.like(x)], "StablehloCase", branchSubgraphIndices=branches)


@family("f4", calls=3)
def random_numbers(m, kind):
    for operator in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
        shape = [3, m.between(1, 7)]
        seeds = dict(seed=m.between(-(2**62), 2**62), seed2=m.between(0, 2**40))
        m.result(operator, [m.constant(shape)], [m.tensor(kind, shape)], "Random", **seeds)
    logits = m.input(m.tensor(kind, [3, 6]))
    for result in ("i4", "i8"):
        m.result(
            "MULTINOMIAL", [logits, m.constant(5)], [m.tensor(result, [3, 5])], "Random", seed=7, seed2=1
        )
    for algorithm, length in [(0, 2), (1, 3), (2, 2)]:
        state = m.input(m.tensor("u8", [length]))
        results = [m.like(state), m.tensor(m.choice("u4", "i4", "u8", "i8"), [3, 3])]
        m.result(
            "STABLEHLO_RNG_BIT_GENERATOR", [state], results, "StablehloRngBitGenerator", algorithm=algorithm
        )


@family("f4")
def lookups(m, kind):
    table = m.input(m.tensor(kind, [7, 2, 3]))
    places = m.constant([[0, 0, 0], [0, 0, 1], [0, 2, 0], [1, 1, 0], [1, 1, 2], [1, 1, 3]])
    operands = [m.input(m.tensor("i4", [6]), 0, 6), places, m.constant([2, 3, 4])]
    operands += [m.input(m.tensor(kind, [6]), 0.5, 2), table]
    for combiner in range(3):
        y = m.like(table, [2, 3, 2, 3])
        m.result("EMBEDDING_LOOKUP_SPARSE", operands, [y], "EmbeddingLookupSparse", combiner=combiner)
    operands = [m.input(m.tensor("i4", [20]), -6, 10), m.constant([-5, -1, 0, 2, 3, 7, 9]), table]
    m.result("HASHTABLE_LOOKUP", operands, [m.like(table, [20, 2, 3]), m.tensor("u1", [20])])


@family("i4")
def hashes(m, kind):
    """The rows have each of the lengths that the hash function tells apart."""
    seeds = m.constant(m.values("f4", [3, 5]), "f4")
    weights = m.input(m.tensor("f4", [4]))
    for row_kind, length in [("u1", 3), ("i4", 1), ("f4", 5), ("i2", 21), ("i4", 40)]:
        x = m.input(m.tensor(row_kind, [4, length]))
        if length % 2:
            m.result("LSH_PROJECTION", [seeds, x, weights], [m.tensor(kind, [3])], "LSHProjection", type=1)
        else:
            m.result("LSH_PROJECTION", [seeds, x], [m.tensor(kind, [15])], "LSHProjection", type=2)


def usual_kernels(path, graph):
    """The reference kernel of LOCAL_RESPONSE_NORMALIZATION leaves out the last channel of each window."""
    return litert(path, graph, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def write_all(families):
    for seed in range(*map(int, input().split())):
        for number, (build, kind, calls) in enumerate(families):
            name = f"{build.__name__}_{kind.replace('?', 'bool')}_{seed}"
            model, folder = Model([seed, number]), Path(sys.argv[1], name)
            build(model, kind)
            model.save_with_data(
                folder, calls, usual_kernels if name.startswith("normalizations") else litert
            )
            # LiteRT sums in single precision, one term after the other.
            (folder / "data.json").write_text(json.dumps({"atol": 2e-5} if kind == "f4" else {}))


if __name__ == "__main__":
    write_all(FAMILIES)

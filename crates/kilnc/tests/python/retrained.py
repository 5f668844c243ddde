"""Usage: FOLDER, with a range of seeds as input. For each, writes one network in each format and precision, trained twice.

Beside each model lie an input and its results as raw bytes, and the scale and zero point of the input as text. The second
training has the coincidences that a compiler could be tempted by: a dead filter, no bias, equal scales, zero points of 0.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from tflite_model import Model, micro


class Training:
    def __init__(self, seed, is_plain):
        self.random = np.random.default_rng([seed, is_plain])
        self.is_plain = is_plain

    def filters(self, shape, axis):
        """Gives the bytes, a scale for each filter, and a real bias."""
        count = shape[axis]
        codes = self.random.integers(-127, 128, shape).astype("i1")
        scales = self.random.uniform(0.5, 2, count) / 127 / np.sqrt(np.prod(shape) / count)
        bias = self.random.uniform(-0.5, 0.5, count)
        if self.is_plain:
            codes.swapaxes(0, axis)[0] = 0
            scales[:], bias[:] = scales[0], 0
        return codes, scales.astype("f4"), bias.astype("f4")

    def quantization(self, reach):
        scale = np.float32(reach * self.random.uniform(0.7, 1.5) / 128)
        return scale, 0 if self.is_plain else int(self.random.integers(-60, 20))


def real_weights(codes, scales, axis):
    return codes * np.expand_dims(scales, [other for other in range(codes.ndim) if other != axis])


def tflite(folder, training, kind, side, depth, width):
    m = Model(0)

    def tensor(shape, reach=3):
        return m.tensor(kind, shape, *(training.quantization(reach) if kind == "i1" else ()))

    def fixed(shape):
        return m.tensor(kind, shape, *((1 / 256, -128) if kind == "i1" else ()))

    def weights(x, shape, axis):
        codes, scales, bias = training.filters(shape, axis)
        if kind == "f4":
            return [x, m.constant(real_weights(codes, scales, axis), "f4"), m.constant(bias, "f4")]
        units = scales * np.float32(x.scale)
        return [
            x,
            m.constant(codes, "i1", scale=scales, axis=axis),
            m.constant(bias / units, "i4", scale=units),
        ]

    steps = dict(strideH=1, strideW=1)
    image = [1, side, side, width]
    x = m.input(tensor([1, side, side, depth]))
    a = tensor(image)
    m.node("CONV_2D", weights(x, [width, 3, 3, depth], 0), [a], "Conv2D", fusedActivationFunction=1, **steps)
    b = tensor(image, 6)
    options = dict(fusedActivationFunction=3, depthMultiplier=1, **steps)
    m.node("DEPTHWISE_CONV_2D", weights(a, [1, 3, 3, width], 3), [b], "DepthwiseConv2D", **options)
    c = m.node("CONV_2D", weights(b, [width, 1, 1, width], 0), [tensor(image)], "Conv2D", **steps)
    d = m.node("ADD", [a, c], [tensor(image)], "Add", fusedActivationFunction=1)
    e = m.node("MUL", [d, m.node("LOGISTIC", [c], [fixed(image)])], [tensor(image)], "Mul")
    margins = m.constant([[0, 0], [1, 0], [1, 0], [0, 0]])
    f = m.node("PAD", [e, margins], [m.like(e, [1, side + 1, side + 1, width])])
    options = dict(padding=1, filterHeight=2, filterWidth=2, **steps)
    g = m.node("MAX_POOL_2D", [f], [m.like(e)], "Pool2D", **options)
    h = m.node("MEAN", [g, m.constant([1, 2])], [tensor([1, width])], "Reducer")
    y = m.result("FULLY_CONNECTED", weights(h, [5, width], 0), [tensor([1, 5])], "FullyConnected")
    m.result("SOFTMAX", [y], [fixed([1, 5])], "Softmax", beta=1.0)
    m.save(folder)
    given = m.feeds[0]()
    return given, micro(str(folder / "model.tflite"), m.graph)([given]), (x.scale, x.zero)


def in_onnx(folder, training, kind, side, depth, width):
    nodes, constants = [], []

    def constant(values):
        constants.append(numpy_helper.from_array(np.asarray(values), f"c{len(constants)}"))
        return constants[-1].name

    def node(operator, *inputs, name=None, **attributes):
        # The names of a model's nodes change from one export to the next.
        label = f"{operator}_{training.random.integers(99999)}"
        nodes.append(helper.make_node(operator, inputs, [name or f"v{len(nodes)}"], label, **attributes))
        return nodes[-1].output[0]

    def parameters(scale, zero):
        return [constant(np.float32(scale)), constant(np.int8(zero))]

    def rounded(x, quantization=None, name=None):
        if kind == "f4":
            return node("Identity", x, name=name)
        both = parameters(*(quantization or training.quantization(3)))
        return node("DequantizeLinear", node("QuantizeLinear", x, *both, name=name), *both)

    def weights(shape):
        codes, scales, bias = training.filters(shape, 0)
        if kind == "f4":
            return constant(real_weights(codes, scales, 0)), constant(bias)
        return node("DequantizeLinear", constant(codes), constant(scales), axis=0), constant(bias)

    of_input = training.quantization(3) if kind == "i1" else (None, 0)
    x = node("DequantizeLinear", "x", *parameters(*of_input)) if kind == "i1" else "x"
    a = node("Conv", x, *weights([width, depth, 3, 3]), pads=[1] * 4)
    if kind == "f4":
        a = node(
            "BatchNormalization",
            a,
            *(constant(training.random.uniform(0.5, 2, width).astype("f4")) for _ in "sbmv"),
        )
    a = rounded(node("Relu", a))
    b = node("Conv", a, *weights([width, 1, 3, 3]), pads=[1] * 4, group=width)
    b = rounded(node("Clip", b, constant(np.float32(0)), constant(np.float32(6))))
    c = rounded(node("Conv", b, *weights([width, width, 1, 1])))
    d = rounded(node("Relu", node("Add", a, c)))
    pooled = training.quantization(3)
    e = rounded(node("Mul", d, rounded(node("Sigmoid", c), (1 / 256, -128))), pooled)
    g = rounded(node("MaxPool", e, kernel_shape=[2, 2]), pooled)
    h = node("Flatten", rounded(node("GlobalAveragePool", g)))
    y = rounded(node("Gemm", h, *weights([5, width]), transB=1), name="y")
    rounded(node("Softmax", y), (1 / 256, -128), name="p")

    elem = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    shape = [1, depth, side, side]
    outputs = [helper.make_tensor_value_info(name, elem, [1, 5]) for name in "yp"]
    graph = helper.make_graph(
        nodes, "net", [helper.make_tensor_value_info("x", elem, shape)], outputs, constants
    )
    folder.mkdir(parents=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10),
        folder / "model.onnx",
    )
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    given = Model(0).values(kind, shape)
    return (
        given,
        onnxruntime.InferenceSession(folder / "model.onnx", settings).run(None, {"x": given}),
        of_input,
    )


def main():
    first, last = map(int, sys.stdin.read().split(".."))
    for seed in range(first, last):
        sizes = np.random.default_rng(seed).integers([5, 1, 4], [9, 5, 20]).tolist()
        for ending, build in [("onnx", in_onnx), ("tflite", tflite)]:
            for kind in ("f4", "i1"):
                for is_plain, name in enumerate("ab"):
                    folder = Path(sys.argv[1], f"{seed}_{ending}_{kind}", name)
                    given, results, (scale, zero) = build(folder, Training(seed, is_plain), kind, *sizes)
                    (folder / "input.raw").write_bytes(given.tobytes())
                    (folder / "expected.raw").write_bytes(b"".join(result.tobytes() for result in results))
                    (folder / "input.txt").write_text("" if scale is None else f"{scale:.6e} {zero}")


main()

"""Usage: quantized_layers.py FOLDER < "FIRST LAST [KIND...]". Writes single quantised layers, one for each seed.

Sizes are odd, data and weights use the whole range, and zero points are anything. The expected outputs are
computed in double precision, and one step is allowed. Odd seeds ask for fixed point. The KIND `precisions`
takes the layers with weights through the precisions other than 8 by 8 bits, in turn.
"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from layout import write_case
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Layer:
    """A QDQ graph, and its twin on doubles."""

    types = (np.int8, np.uint8)
    weight_types = (np.int8, np.int8, np.uint8)

    def __init__(self, random):
        self.random = random
        self.dtype = self.pick(*self.types)
        self.nodes, self.constants, self.feeds, self.reals = [], {}, {}, {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def bytes(self, shape, dtype):
        limits = ml_dtypes.iinfo(dtype)
        values = self.random.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)
        # The extremes are where an intermediate would saturate.
        extremes = np.where(self.random.random(shape) < 0.5, limits.min, limits.max).astype(dtype)
        return np.asarray(np.where(self.random.random(shape) < 0.3, extremes, values))

    def dequantize(self, name, values, scale, zero, axis=0):
        self.constants |= {f"{name}_scale": np.float32(scale), f"{name}_zero": zero}
        inputs = [f"{name}_q", f"{name}_scale", f"{name}_zero"]
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=axis))
        shape = [-1 if n == axis else 1 for n in range(values.ndim)]
        steps = values.astype(np.float64) - zero.astype(np.float64).reshape(shape)
        self.reals[name] = steps * np.float32(scale).astype(np.float64).reshape(shape)
        return np.float32(scale)

    def input(self, name, shape):
        self.feeds[f"{name}_q"] = values = self.bytes(shape, self.dtype)
        return self.dequantize(name, values, 10 ** self.random.uniform(-2, -1), self.bytes((), self.dtype))

    def weights(self, shape, axis, input_scale):
        dtype = self.pick(*self.weight_types)
        channels = self.pick((), shape[axis])
        self.constants["w_q"] = values = self.bytes(shape, dtype)
        if dtype == np.int8 and self.pick(False, False, True):
            # Seven bits, as quantisers give for processors whose products of bytes saturate.
            self.constants["w_q"] = values = np.clip(values, -64, 64)
        is_symmetric = ml_dtypes.iinfo(dtype).min < 0 and self.pick(True, True, False)
        zero = np.zeros(channels, dtype) if is_symmetric else self.bytes(channels, dtype)
        scale = self.dequantize("w", values, 10 ** self.random.uniform(-3, -2, channels), zero, axis)
        self.constants["b_q"] = bias = self.random.integers(-20000, 20000, shape[axis], np.int32)
        self.dequantize("b", bias, scale * input_scale, np.zeros(channels, np.int32))

    def emitted(self, nodes):
        """The model's nodes for those of the twin."""
        return nodes

    def finish(self, *nodes):
        """The last node gives `y`."""
        if clamp := self.pick(None, None, "Relu"):
            nodes = (*nodes, helper.make_node(clamp, ["y"], ["clamped"]))
        result = nodes[-1].output[0]
        known = dict(self.reals)
        for node in nodes:
            [known[node.output[0]]] = ReferenceEvaluator(node).run(
                None, {name: known[name] for name in node.input}
            )
        real, limits, zero = known[result], np.iinfo(self.dtype), self.bytes((), self.dtype)
        scale = np.float32(max(np.abs(real).max(), 1e-3) / self.pick(60, 127, 400) / (1 << limits.bits - 8))
        expected = np.clip(np.rint(real / np.float64(scale)) + int(zero), limits.min, limits.max).astype(
            self.dtype
        )
        self.constants |= {"scale": scale, "zero": zero}
        self.nodes += [
            *self.emitted(nodes),
            helper.make_node("QuantizeLinear", [result, "scale", "zero"], ["out"]),
        ]

        def info(name, array):
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )

        graph = helper.make_graph(
            self.nodes,
            "layer",
            [info(*feed) for feed in self.feeds.items()],
            [info("out", expected)],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), expected


class SixteenByEight(Layer):
    types = (np.int16, np.int16, np.uint16)


class EightByFour(Layer):
    weight_types = (ml_dtypes.int4, ml_dtypes.int4, ml_dtypes.uint4)


class Floats(Layer):
    """Only the result is quantised, to 16 bits."""

    types = (np.int16,)
    weight_types = (np.float32,)

    def input(self, name, shape):
        self.feeds[name] = self.random.normal(size=shape).astype(np.float32)
        self.reals[name] = self.feeds[name].astype(np.float64)

    def weights(self, shape, axis, _):
        for name, size in [("w", shape), ("b", shape[axis])]:
            self.constants[f"{name}_stored"] = self.random.normal(size=size).astype(*self.weight_types)
            self.nodes.append(helper.make_node("Cast", [f"{name}_stored"], [name], to=TensorProto.FLOAT))
            self.reals[name] = self.constants[f"{name}_stored"].astype(np.float64)


class Halves(Floats):
    weight_types = (np.float16,)


class Dynamic(Layer):
    """A product as ONNX Runtime's dynamic quantiser writes it. The input lies on the steps that its range gives."""

    def input(self, name, shape):
        steps = self.bytes(shape, np.uint8).astype(np.float64)
        steps.flat[:2] = 0, 255
        self.reals[name] = (steps - int(self.bytes((), np.uint8))) / 32
        self.feeds[name] = self.reals[name].astype(np.float32)
        return 1 / 32

    def emitted(self, nodes):
        return [
            helper.make_node("DynamicQuantizeLinear", ["x"], ["x_q", "x_scale", "x_zero"]),
            helper.make_node("MatMulInteger", ["x_q", "w_q", "x_zero", "w_zero"], ["sums"]),
            helper.make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Mul", ["x_scale", "w_scale"], ["scales"]),
            helper.make_node("Mul", ["floats", "scales"], ["p"]),
            *nodes[1:],
        ]


def window(layer, kernel):
    pads = [int(layer.random.integers(size)) for size in kernel * 2]
    return {"kernel_shape": kernel, "strides": [layer.pick(1, 1, 2, 3) for _ in kernel], "pads": pads}


def channels_last(layer, channels):
    """The input `x` as TensorFlow Lite's models have it, or else as PyTorch's do."""
    size = [layer.pick(5, 7, 9), layer.pick(5, 6, 13)]
    if layer.pick(True, True, False):
        return layer.input("t", [layer.pick(1, 2), *size, channels]), [
            helper.make_node("Transpose", ["t"], ["x"], perm=[0, 3, 1, 2])
        ]
    return layer.input("x", [1, channels, *size]), []


def convolution(layer, groups=None, depth=None, filters=None):
    groups, depth = groups or layer.pick(1, 1, 1, 2), depth or layer.pick(1, 3, 8, 16, 19, 32)
    scale, nodes = channels_last(layer, groups * depth)
    kernel = layer.pick([1, 1], [3, 3], [3, 3], [2, 3], [5, 1])
    layer.weights([groups * (filters or layer.pick(2, 7, 16, 67)), depth, *kernel], 0, scale)
    settings = window(layer, kernel) | {"dilations": [1, layer.pick(1, 1, 2)], "group": groups}
    return layer.finish(*nodes, helper.make_node("Conv", ["x", "w", "b"], ["y"], **settings))


def large_convolution(layer):
    """Large enough for Winograd's algorithm, with tiles that overhang or not."""
    depth, size = layer.pick(16, 17, 32), layer.pick([24, 24], [23, 26])
    scale = layer.input("t", [1, *size, depth])
    kernel = layer.pick([3, 3], [3, 3], [3, 3], [3, 2])
    layer.weights([layer.pick(40, 48), depth, *kernel], 0, scale)
    return layer.finish(
        helper.make_node("Transpose", ["t"], ["x"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[layer.pick(1, 1, 0)] * 4),
    )


def depthwise(layer):
    return convolution(layer, layer.pick(3, 8, 16, 21, 40), 1, layer.pick(1, 1, 1, 2))


def product(layer):
    depth = layer.pick(5, 16, 48, 112, 161, 400)
    scale = layer.input("x", [layer.pick(1, 1, 2, 7, 45), depth])
    layer.weights([depth, layer.pick(1, 3, 10, 32, 131)], 1, scale)
    return layer.finish(
        helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Add", ["p", "b"], ["y"])
    )


def binary(layer):
    layer.input("a", [3, 37])
    layer.input("b", layer.pick([3, 37], [37]))
    return layer.finish(helper.make_node(layer.pick("Add", "Sub", "Mul"), ["a", "b"], ["y"]))


def movement(layer):
    layer.input("a", [3, 5, 7])
    if layer.pick(True, False):
        layer.input("b", [3, 2, 7])
        return layer.finish(helper.make_node("Concat", ["a", "b"], ["y"], axis=1))
    layer.constants["pads"] = layer.reals["pads"] = np.array([0, 1, 2, 0, 2, 0])
    return layer.finish(helper.make_node("Pad", ["a", "pads"], ["y"]))


def pool(layer):
    _, nodes = channels_last(layer, layer.pick(3, 12))
    settings = window(layer, layer.pick([2, 2], [3, 3]))
    # onnx's reference MaxPool reads unequal pads in another order than the specification's.
    settings["pads"] = settings["pads"][:1] * 4
    return layer.finish(
        *nodes, helper.make_node(layer.pick("AveragePool", "MaxPool"), ["x"], ["y"], **settings)
    )


def activation(layer):
    layer.input("x", [5, 51])
    return layer.finish(
        helper.make_node(layer.pick("Softmax", "Softmax", "Sigmoid", "Tanh", "LeakyRelu"), ["x"], ["y"])
    )


KINDS = [convolution, depthwise, product, binary, convolution, pool, activation, depthwise, movement]


PRECISIONS = [SixteenByEight, EightByFour, Floats, Halves, Dynamic]


def main():
    first, last, *named = sys.stdin.read().split()
    for seed in range(int(first), int(last)):
        if named == ["precisions"]:
            precision = PRECISIONS[seed % len(PRECISIONS)]
            kinds = [product] if precision is Dynamic else [convolution, depthwise, product]
        else:
            precision, kinds = Layer, [globals()[name] for name in named] or KINDS
        layer, kind = precision(np.random.default_rng(seed)), kinds[seed % len(kinds)]
        model, expected = kind(layer)
        folder = Path(sys.argv[1]) / f"{seed:04}_{precision.__name__}_{kind.__name__}"
        write_case(folder, model, [(list(layer.feeds.values()), [expected])])
        flags = ["--requantize", "fixed" if seed % 2 else "float"]
        (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": 1, "flags": flags}))


if __name__ == "__main__":
    main()

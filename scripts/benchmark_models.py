"""The models of the benchmark. Weights are seeded where only the architecture is public here; times do not depend on them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    """Builds a chain of layers on one float input."""

    def __init__(self, shape: list[int]) -> None:
        self.shape, self.channels, self.last = shape, shape[1], "input"
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, "f"), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def weight(self, shape: list[int], terms: int) -> str:
        return self.constant(self.random.normal(0, (1.5 / terms) ** 0.5, shape))

    def add(self, operator: str, *operands: str, **attributes: Any) -> None:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self.last, *operands], [output], **attributes))
        self.last = output

    def conv(self, maps: int, size: int, stride: int = 1, groups: int = 1, clip: bool = True) -> None:
        depth = self.channels // groups
        operands = self.weight([maps, depth, size, size], depth * size * size), self.weight([maps], 100)
        self.add("Conv", *operands, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        self.channels = maps
        if clip:
            self.add("Clip", self.constant(0), self.constant(6))

    def classify(self, classes: int) -> onnx.ModelProto:
        self.add("GlobalAveragePool")
        self.add("Flatten")
        self.add("Gemm", self.weight([self.channels, classes], self.channels))
        ports = [("input", self.shape), (self.last, [1, classes])]
        first, last = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name, shape in ports
        )
        graph = helper.make_graph(self.nodes, "network", first, last, self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def keyword_spotter() -> onnx.ModelProto:
    """A depthwise-separable network on one second of audio features."""
    network = Network([1, 1, 49, 10])
    network.conv(64, 5, stride=2)
    for _ in range(4):
        network.conv(64, 3, groups=64)
        network.conv(64, 1)
    return network.classify(12)


def mobilenet_v2() -> onnx.ModelProto:
    network = Network([1, 3, 224, 224])
    network.conv(32, 3, stride=2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (maps, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            start = network.last
            if stage > 0:
                network.conv(6 * network.channels, 1)
            network.conv(network.channels, 3, stride if block == 0 else 1, network.channels)
            network.conv(maps, 1, clip=False)
            if block > 0:
                network.add("Add", start)
    network.conv(1280, 1)
    return network.classify(1000)


def from_onnx_package(name: str) -> onnx.ModelProto:
    """One of the graphs that onnx ships with placeholder weights, without its final softmax."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored.pop(node.input[0])
        stored[node.output[0]] = random.normal(0, np.prod(shape[1:]) ** -0.5 / 2, shape).astype("f")
        graph.node.remove(node)
    stored |= {name: np.ones_like(stored[name]) for name in variances}
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].op_type = "Identity"
        del graph.node[-1].attribute[:]
    used = {name for node in graph.node for name in node.input}
    inputs = [value for value in graph.input if value.name in used - set(stored)]
    weights = [numpy_helper.from_array(value, name) for name, value in stored.items() if name in used]
    rebuilt = helper.make_graph(graph.node, name, inputs, graph.output, weights)
    return helper.make_model(rebuilt, ir_version=8, opset_imports=model.opset_import)


def minilm() -> onnx.ModelProto:
    """A sentence encoder from the Hugging Face hub, pinned to 128 tokens."""
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for port in *model.graph.input, *model.graph.output:
        for dim, size in zip(port.type.tensor_type.shape.dim, (1, 128), strict=False):
            dim.dim_value = size
    return model


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "keyword spotter": keyword_spotter,
    "SqueezeNet": lambda: from_onnx_package("squeezenet"),
    "ShuffleNet": lambda: from_onnx_package("shufflenet"),
    "MobileNetV2": mobilenet_v2,
    "ResNet-50": lambda: from_onnx_package("resnet50"),
    "MiniLM, 128 tokens": minilm,
}

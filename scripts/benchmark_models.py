"""The models of the benchmark. Weights are seeded where only the architecture is public here; times do not depend on them."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import onnx
import onnx.parser
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime import quantization

Array = NDArray[Any]
Feed = dict[str, Array]

# Of the root mean square. Runtimes round a quantised layer differently, and each later layer passes that on.
FLOAT_TOLERANCE, INT8_TOLERANCE = 2e-4, 0.15
# As the repository mlcommons/tiny names them.
TINY_INT8 = {
    "anomaly detection": "ad01_int8.tflite",
    "keyword spotting": "kws_ref_model.tflite",
    "ResNet-8": "pretrainedResnet_quant.tflite",
    "visual wake words": "vww_96_int8.tflite",
}
TINY_FLOAT = {"ResNet-8": "pretrainedResnet.tflite"}


class Case(NamedTuple):
    name: str
    model: Path
    feed: Feed
    tolerance: float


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


def minilm(file: str = "model.onnx") -> Path:
    """A sentence encoder, whose batch and length are open."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def sentences(batch: int, length: int) -> Feed:
    tokens = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def pinned_minilm(file: str, path: Path, tolerance: float, name: str) -> Case:
    model = onnx.load(minilm(file))
    for port in *model.graph.input, *model.graph.output:
        for dim, size in zip(port.type.tensor_type.shape.dim, (1, 128), strict=False):
            dim.dim_value = size
    onnx.save(model, path)
    return Case(name, path, sentences(1, 128), tolerance)


def on_noise(name: str, model: onnx.ModelProto, path: Path) -> Case:
    onnx.save(model, path)
    (port,) = model.graph.input
    shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    return Case(
        name, path, {port.name: np.random.default_rng(0).standard_normal(shape, "f")}, FLOAT_TOLERANCE
    )


def float_cases(folder: Path) -> Iterator[Case]:
    yield on_noise("small audio network", keyword_spotter(), folder / "audio.onnx")
    yield on_noise("SqueezeNet", from_onnx_package("squeezenet"), folder / "squeezenet.onnx")
    yield on_noise("ShuffleNet", from_onnx_package("shufflenet"), folder / "shufflenet.onnx")
    yield on_noise("MobileNetV2", mobilenet_v2(), folder / "mobilenet.onnx")
    yield on_noise("ResNet-50", from_onnx_package("resnet50"), folder / "resnet.onnx")
    yield pinned_minilm("model.onnx", folder / "minilm.onnx", FLOAT_TOLERANCE, "MiniLM, 128 tokens")


def quantized(case: Case) -> Case:
    """With the settings of `kilnc.quantize`, calibrated on the case's own input."""
    feeds = iter([case.feed])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quant_pre_process(case.model, case.model, skip_symbolic_shape=True)
    quantization.quantize_static(case.model, case.model, reader, per_channel=True)
    return case._replace(tolerance=INT8_TOLERANCE)


def int8_cases(folder: Path) -> Iterator[Case]:
    yield quantized(on_noise("small audio network", keyword_spotter(), folder / "audio_int8.onnx"))
    yield quantized(on_noise("MobileNetV2", mobilenet_v2(), folder / "mobilenet_int8.onnx"))
    yield pinned_minilm(
        "model_quantized.onnx", folder / "minilm_int8.onnx", INT8_TOLERANCE, "MiniLM, 128 tokens"
    )


def open_cases(folder: Path) -> Iterator[Case]:
    for kind, file, tolerance in [
        ("float", "model.onnx", FLOAT_TOLERANCE),
        ("int8", "model_quantized.onnx", INT8_TOLERANCE),
    ]:
        path = shutil.copyfile(minilm(file), folder / f"open_{kind}.onnx")
        for batch, length in (1, 12), (1, 128), (16, 32):
            yield Case(
                f"MiniLM, {kind}, {batch} × {length} tokens", path, sentences(batch, length), tolerance
            )


def tiny_files(folder: Path) -> dict[str, Path]:
    """MLPerf Tiny's models by their file names, from anywhere below the folder. The first in order of paths counts."""
    found = {file: sorted(folder.rglob(file)) for file in [*TINY_INT8.values(), *TINY_FLOAT.values()]}
    if missing := [file for file, paths in found.items() if not paths]:
        raise SystemExit(
            f"{folder} lacks {', '.join(missing)}; clone https://github.com/mlcommons/tiny there"
        )
    return {file: paths[0] for file, paths in found.items()}


def tflite_cases(folder: Path, tiny: dict[str, Path]) -> Iterator[Case]:
    for kind, files, tolerance in ("int8", TINY_INT8, INT8_TOLERANCE), ("float", TINY_FLOAT, FLOAT_TOLERANCE):
        for name, file in files.items():
            path = shutil.copyfile(tiny[file], folder / file)
            (port,) = Interpreter(str(path)).get_input_details()
            values = np.random.default_rng(0).integers(0, 128, port["shape"]).astype(port["dtype"])
            yield Case(f"{name}, {kind}", path, {port["name"]: values}, tolerance)


@functools.cache
def one_node(folder: Path, suffix: str) -> Path:
    """`y = abs(x)` of one float, in either format."""
    path = folder / f"one_node{suffix}"
    if suffix == ".onnx":
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Abs(x) }'
        onnx.save(onnx.parser.parse_model(text), path)
        return path
    graph = tflite.SubGraphT(
        tensors=[tflite.TensorT(shape=[1], name=name) for name in "xy"],
        inputs=[0],
        outputs=[1],
        operators=[tflite.OperatorT(inputs=[0], outputs=[1])],
    )
    code = tflite.OperatorCodeT(tflite.BuiltinOperator.ABS, builtinCode=tflite.BuiltinOperator.ABS)
    model = tflite.ModelT(version=3, operatorCodes=[code], subgraphs=[graph], buffers=[tflite.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path

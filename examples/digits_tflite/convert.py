"""Write the digits example as an int8 .tflite file, laid out as TensorFlow's converter lays one out.

It stands in for that converter, which needs all of TensorFlow. Run it with the packages of scripts/requirements.txt.
It rewrites model.tflite beside itself.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
CALIBRATION_IMAGES = 200


@dataclass(frozen=True)
class Activation:
    number: int
    scale: float


class Writer:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(name="digits", tensors=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[])
        self.model.buffers.append(schema.BufferT())

    def _tensor(self, name: str, shape: list[int], kind: int, scales: list[float], zero_point: int) -> int:
        quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales))
        self.graph.tensors.append(
            schema.TensorT(name=name, shape=shape, type=kind, quantization=quantization)
        )
        return len(self.graph.tensors) - 1

    def activation(self, name: str, shape: list[int], low: float, high: float) -> Activation:
        scale = float(np.float32((high - low) / 255))
        zero_point = round(-128 - low / scale)
        return Activation(self._tensor(name, shape, schema.TensorType.INT8, [scale], zero_point), scale)

    def integers(self, name: str, values: NDArray[Any], scales: list[float]) -> int:
        kind = schema.TensorType.INT8 if values.dtype == np.int8 else schema.TensorType.INT32
        number = self._tensor(name, list(values.shape), kind, scales, 0)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return number

    def operands(self, name: str, x: Activation, weights: NDArray[Any], bias: NDArray[Any]) -> list[int]:
        """There is a scale for each output channel, which is the first axis."""
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
        bias_scales = scales * x.scale
        return [
            x.number,
            self.integers(f"{name}/weights", np.rint(weights.T / scales).T.astype("i1"), scales.tolist()),
            self.integers(f"{name}/bias", np.rint(bias / bias_scales).astype("<i4"), bias_scales.tolist()),
        ]

    def operator(self, name: str, inputs: list[int], output: Activation, options: Any) -> None:
        code = getattr(schema.BuiltinOperator, name)
        codes = self.model.operatorCodes
        codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        node = schema.OperatorT(opcodeIndex=len(codes) - 1, inputs=inputs, outputs=[output.number])
        node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        node.builtinOptions = options
        self.graph.operators.append(node)


def main() -> None:
    trained = onnx.load(FOLDER.parent / "digits/model.onnx")
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in trained.graph.initializer}
    images = (load_digits().images[:CALIBRATION_IMAGES, None] / 16).astype("f")
    first, second, logits = ReferenceEvaluator(trained).run(["b", "d", "logits"], {"image": images})

    writer = Writer()
    relu = schema.ActivationFunctionType.RELU
    image = writer.activation("image", [1, 8, 8, 1], 0, 1)

    # TFLite has the channels last.
    conv1 = writer.activation("conv1", [1, 8, 8, 16], 0, float(np.max(first)))
    operands = writer.operands("conv1", image, weights["w1"].transpose(0, 2, 3, 1), weights["b1"])
    options = schema.Conv2DOptionsT(strideW=1, strideH=1, fusedActivationFunction=relu)
    writer.operator("CONV_2D", operands, conv1, options)

    # TFLite's own padding at a stride of 2 lies only after each axis, and the model's lies before it too.
    padded = writer.activation("padded", [1, 10, 10, 16], 0, float(np.max(first)))
    widths = writer.integers("widths", np.array([[0, 0], [1, 1], [1, 1], [0, 0]], "<i4"), [])
    writer.operator("PAD", [conv1.number, widths], padded, schema.PadOptionsT())

    conv2 = writer.activation("conv2", [1, 4, 4, 32], 0, float(np.max(second)))
    operands = writer.operands("conv2", padded, weights["w2"].transpose(0, 2, 3, 1), weights["b2"])
    options = schema.Conv2DOptionsT(schema.Padding.VALID, strideW=2, strideH=2, fusedActivationFunction=relu)
    writer.operator("CONV_2D", operands, conv2, options)

    dense = writer.activation("dense", [1, 10], float(np.min(logits)), float(np.max(logits)))
    rows = weights["w3"].reshape(32, 4, 4, 10).transpose(3, 1, 2, 0).reshape(10, -1)
    operands = writer.operands("dense", conv2, rows, weights["b3"])
    writer.operator("FULLY_CONNECTED", operands, dense, schema.FullyConnectedOptionsT())

    # The runtimes demand this range, which gives the scale 1/256.
    scores = writer.activation("scores", [1, 10], 0, 255 / 256)
    writer.operator("SOFTMAX", [dense.number], scores, schema.SoftmaxOptionsT(beta=1.0))

    writer.graph.inputs = [image.number]
    writer.graph.outputs = [scores.number]
    builder = flatbuffers.Builder()
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    (FOLDER / "model.tflite").write_bytes(builder.Output())


if __name__ == "__main__":
    main()

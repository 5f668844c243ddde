"""Where TFLite Micro or LiteRT runs a model without complaint and is wrong by more than rounding. A node that can be is
restated in ones that TFLite Micro gets right, so that the rest of the model is still compared bit for bit."""

import copy
import importlib
from typing import Any

import numpy as np

# The inputs that hold weights.
WEIGHTS = {
    "BATCH_MATMUL": [1],
    "CONV_2D": [1],
    "DEPTHWISE_CONV_2D": [1],
    "FULLY_CONNECTED": [1],
    "SVDF": [1, 2],
    "TRANSPOSE_CONV": [1],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [1, 2, 3, 4, 5, 6, 7, 8],
}

COMPARISONS = ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]

RANDOM = ["MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"]

# The inputs of an LSTM for peepholes, a projection and layer normalisation.
LSTM_EXTRAS = [9, 10, 11, 16, 17, 20, 21, 22, 23]

DETECTION = "TFLite_Detection_PostProcess"

# From these scales of the input on, LOGISTIC and TANH fail on bytes and on 16 bits.
COARSE_BYTE_SCALE = 4
COARSE_16_BIT_SCALE = 65535 / 12288


class WrongAnswer(Exception):
    """Says what the runtime gets wrong, where no other nodes can stand in."""


def is_quantized(tensor: Any) -> bool:
    return (
        tensor.quantization is not None
        and tensor.quantization.scale is not None
        and len(tensor.quantization.scale) > 0
    )


def affine(tensor: Any) -> tuple[float, int]:
    zero_points = tensor.quantization.zeroPoint
    has_zero_point = zero_points is not None and len(zero_points) > 0
    return float(tensor.quantization.scale[0]), int(zero_points[0]) if has_zero_point else 0


def open_axes(tensor: Any) -> list[int]:
    signature = [] if tensor.shapeSignature is None else tensor.shapeSignature
    return [axis for axis, extent in enumerate(signature) if extent < 0]


def custom_options(node: Any) -> Any:
    if node.customOptions is None or len(node.customOptions) == 0:
        return {}
    return importlib.import_module("flatbuffers.flexbuffers").Loads(bytes(node.customOptions))


class Editor:
    """Rewrites one subgraph. Tensors keep their numbers."""

    def __init__(self, schema: Any, model: Any, graph: Any) -> None:
        self.schema = schema
        self.types = schema.TensorType
        self.model = model
        self.graph = graph
        self.operator_names = {
            code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
        }
        self.changes: set[str] = set()

    def name(self, node: Any) -> str:
        code = self.model.operatorCodes[node.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode(errors="replace"))
        return str(self.operator_names.get(max(code.builtinCode, code.deprecatedBuiltinCode)))

    def input(self, node: Any, n: int) -> Any:
        """None if the node has no such input."""
        if n >= len(node.inputs) or node.inputs[n] < 0:
            return None
        return self.graph.tensors[node.inputs[n]]

    def output(self, node: Any) -> Any:
        return self.graph.tensors[node.outputs[0]]

    def data(self, tensor: Any, dtype: Any) -> Any:
        """None unless the tensor is a constant."""
        data = self.model.buffers[tensor.buffer].data
        if data is None or len(data) == 0:
            return None
        return np.frombuffer(bytes(data), dtype)

    def add_tensor(self, like: Any, shape: Any, data: Any = None) -> int:
        tensor = copy.copy(like)
        tensor.shape = list(shape)
        tensor.shapeSignature = None
        tensor.buffer = len(self.model.buffers)
        buffer = self.schema.BufferT()
        if data is not None:
            buffer.data = np.frombuffer(data.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def new_node(self, name: str, inputs: list[int], output: int) -> Any:
        code = self.schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(self.schema.BuiltinOperator, name)
        node = self.schema.OperatorT()
        node.opcodeIndex = len(self.model.operatorCodes)
        node.inputs = inputs
        node.outputs = [output]
        self.model.operatorCodes.append(code)
        return node

    def check_shared_kernels(self, node: Any) -> None:
        """The two runtimes have these faults in common."""
        name = self.name(node)
        x = self.input(node, 0)
        if x is None or not is_quantized(x):
            return
        if name in COMPARISONS:
            other = self.input(node, 1)
            if x.type == self.types.INT16 and affine(x) != affine(other):
                raise WrongAnswer(f"its {name} does not hold for 16-bit values of two scales")
            if x.type != self.types.INT16 and max(affine(x)[0], affine(other)[0]) >= 1:
                raise WrongAnswer(f"its {name} does not hold for a scale of 1 or more")
        if name in ("LOGISTIC", "TANH") and x.type == self.types.INT16:
            if affine(x)[0] >= COARSE_16_BIT_SCALE:
                raise WrongAnswer(f"its {name} overflows at this scale")

    def check_micro_storage(self, node: Any) -> None:
        for tensor in filter(None, (self.input(node, n) for n in range(len(node.inputs)))):
            if tensor.sparsity is not None:
                raise WrongAnswer("it reads sparse weights as dense ones")
            if tensor.quantization is not None and tensor.quantization.detailsType != 0:
                raise WrongAnswer("it ignores scales in blocks")

    def check_micro_custom(self, node: Any) -> None:
        name = self.name(node)
        if name == DETECTION:
            options = custom_options(node)
            if any(
                self.graph.tensors[n].shape is None or len(self.graph.tensors[n].shape) == 0
                for n in node.outputs
            ):
                raise WrongAnswer(f"its {name} needs the shapes of the outputs, and the file has none")
            if options["max_classes_per_detection"] > 1:
                raise WrongAnswer(f"its {name} misplaces several classes of one detection")
        if name == "CIRCULAR_BUFFER" and len(node.outputs) == 1:
            if custom_options(node).get("cycles_max") != 1:
                raise WrongAnswer(f"its {name} ends some calls early, with no outputs")

    def is_plain_lstm(self, node: Any) -> bool:
        has_extras = any(self.input(node, n) is not None for n in LSTM_EXTRAS)
        has_input_gate = self.input(node, 1) is not None
        has_matrices = len(self.input(node, 6).shape) == 2
        is_tanh = node.builtinOptions.fusedActivationFunction == self.schema.ActivationFunctionType.TANH
        return bool(has_input_gate and has_matrices and is_tanh and not has_extras)

    def check_litert_kernels(self, node: Any) -> None:
        name = self.name(node)
        options = node.builtinOptions
        if name in RANDOM and (options is None or options.seed == options.seed2 == 0):
            raise WrongAnswer(f"its {name} has no seed, and so draws other numbers")
        if name == "BIDIRECTIONAL_SEQUENCE_LSTM" and options.mergeOutputs and not options.timeMajor:
            if self.input(node, 0).shape[0] > 1:
                raise WrongAnswer(f"its {name} reads past the state of a batch when it merges the outputs")
        if name == "BIDIRECTIONAL_SEQUENCE_RNN":
            if options.timeMajor and self.input(node, 1).type != self.types.FLOAT32:
                raise WrongAnswer(f"its hybrid {name} runs the whole sequence once for each step")
            if not options.timeMajor and self.input(node, 9) is not None and self.input(node, 10) is None:
                raise WrongAnswer(f"its {name} ignores the input of the backward direction")

    def check_micro(self, node: Any) -> None:
        name = self.name(node)
        if name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and not self.is_plain_lstm(node):
            raise WrongAnswer(f"its {name} has only the four gates, with tanh")
        self.check_micro_storage(node)
        self.check_micro_custom(node)
        if name in COMPARISONS and self.input(node, 0).type == self.types.INT16:
            if is_quantized(self.input(node, 0)):
                raise WrongAnswer(f"its {name} does not tell close 16-bit values apart")
        if name in ("DEQUANTIZE", "EMBEDDING_LOOKUP") and self.output(node).type == self.types.FLOAT32:
            source = self.input(node, len(node.inputs) - 1)
            if is_quantized(source) and len(source.quantization.scale) > 1:
                raise WrongAnswer(f"its {name} takes the first channel's scale for all")
        if name in WEIGHTS and self.output(node).type == self.types.FLOAT32:
            weights = [self.input(node, n) for n in WEIGHTS[name]]
            if any(tensor is not None and tensor.type != self.types.FLOAT32 for tensor in weights):
                raise WrongAnswer(f"it has no {name} for float data with quantised weights")
        if name == "SLICE" and open_axes(self.output(node)):
            if any(self.data(self.input(node, n), np.uint8) is None for n in (1, 2)):
                raise WrongAnswer("it takes the size of a SLICE from the file, and this one is computed")
        if (
            name in ("LOGISTIC", "TANH")
            and is_quantized(self.output(node))
            and not self.has_usual_scales(node)
        ):
            raise WrongAnswer(f"its {name} does not hold for these scales")

    def has_usual_scales(self, node: Any) -> bool:
        output = self.output(node)
        if output.type == self.types.INT16:
            usual_scale, usual_zero = 1 / 32768, 0
        elif output.type != self.types.INT8:
            return True
        elif affine(self.input(node, 0))[0] >= COARSE_BYTE_SCALE:
            return False
        else:
            usual_scale, usual_zero = (1 / 128, 0) if self.name(node) == "TANH" else (1 / 256, -128)
        scale, zero = affine(output)
        return zero == usual_zero and abs(scale / usual_scale - 1) < 1e-3

    def restated(self, node: Any) -> list[Any]:
        match self.name(node):
            case "DEPTHWISE_CONV_2D":
                return self.with_long_bias(node, 2)
            case "TRANSPOSE_CONV":
                return self.with_long_bias(node, 3)
            case "RELU6":
                return self.rescaled_first(node)
            case "SPACE_TO_BATCH_ND":
                return self.padded_first(node)
            case _:
                return [node]

    def rescaled_first(self, node: Any) -> list[Any]:
        x = self.input(node, 0)
        y = self.output(node)
        if x.type == self.types.FLOAT32 or affine(x) == affine(y):
            return [node]
        self.changes.add("RELU6 does not rescale")
        rescaled = self.add_tensor(y, y.shape)
        relu = self.new_node("RELU", [node.inputs[0]], rescaled)
        node.inputs = [rescaled]
        return [relu, node]

    def padded_first(self, node: Any) -> list[Any]:
        x = self.input(node, 0)
        paddings = self.input(node, 2)
        margins = self.data(paddings, np.int32)
        if margins is None or not margins.any():
            return [node]
        self.changes.add("SPACE_TO_BATCH_ND pads with whatever its memory held")
        every_axis = np.zeros((len(x.shape), 2), np.int32)
        every_axis[1 : 1 + len(margins) // 2] = margins.reshape(-1, 2)
        padded = self.add_tensor(x, x.shape + every_axis.sum(axis=1))
        pad = self.new_node(
            "PAD", [node.inputs[0], self.add_tensor(paddings, every_axis.shape, every_axis)], padded
        )
        node.inputs = [
            padded,
            node.inputs[1],
            self.add_tensor(paddings, paddings.shape, np.zeros_like(margins)),
        ]
        return [pad, node]

    def with_long_bias(self, node: Any, n: int) -> list[Any]:
        bias = self.input(node, n)
        if bias is None or bias.type != self.types.INT32 or self.output(node).type != self.types.INT16:
            return [node]
        values = self.data(bias, np.int32)
        if values is None:
            raise WrongAnswer(f"its {self.name(node)} reads a bias of 32 bits as one of 64")
        self.changes.add(f"{self.name(node)} reads a bias of 32 bits as one of 64")
        node.inputs = list(node.inputs)
        node.inputs[n] = self.add_tensor(bias, bias.shape, values.astype(np.int64))
        self.input(node, n).type = self.types.INT64
        return [node]


def clear_unused_detections(schema: Any, model: Any, results: dict[int, Any]) -> None:
    """Past the count of detections, the runtimes leave what their memory held. The results go by tensor."""
    editor = Editor(schema, model, model.subgraphs[0])
    for node in editor.graph.operators or []:
        if editor.name(node) == DETECTION and node.outputs[3] in results:
            options = custom_options(node)
            rows_each = 1 if options.get("use_regular_nms") else options["max_classes_per_detection"]
            used = int(results[node.outputs[3]].item()) * rows_each
            for tensor in node.outputs[:3]:
                if tensor in results:
                    results[tensor][0, used:] = 0


def check_litert(schema: Any, model: Any) -> None:
    for graph in model.subgraphs:
        editor = Editor(schema, model, graph)
        for node in graph.operators or []:
            editor.check_shared_kernels(node)
            editor.check_litert_kernels(node)


def misleads_reference_kernels(schema: Any, model: Any) -> bool:
    """LiteRT's reference kernel of LOCAL_RESPONSE_NORMALIZATION leaves out the last channel of each window."""
    faulty = schema.BuiltinOperator.LOCAL_RESPONSE_NORMALIZATION
    return any(faulty in (code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes or [])


def restate_for_micro(schema: Any, model: Any) -> list[str]:
    """Changes the model, and gives the faults that it now avoids."""
    changes: set[str] = set()
    for graph in model.subgraphs:
        editor = Editor(schema, model, graph)
        nodes = graph.operators or []
        for node in nodes:
            editor.check_shared_kernels(node)
            editor.check_micro(node)
        graph.operators = [new for node in nodes for new in editor.restated(node)]
        changes |= editor.changes
    return sorted(changes)

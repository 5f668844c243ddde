"""Builds .tflite files, and test data of consecutive calls with the results of TFLite Micro or LiteRT."""

import itertools

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

TYPES = {"f4": 0, "f2": 1, "i4": 2, "u1": 3, "i8": 4, "?": 6, "i2": 7, "i1": 9, "u8": 12, "u4": 15}
TYPES |= {"handle": 13, "int4": 17, "c8": 8, "f8": 10, "u2": 16}


def table(kind, **fields):
    made = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


def micro(path, graph):
    interpreter = runtime.Interpreter.from_file(path, arena_size=1 << 24)

    def run(inputs):
        for n, value in enumerate(inputs):
            interpreter.set_input(value, n)
        assert not interpreter.invoke(), path
        return [interpreter.get_output(n) for n in range(len(graph.outputs))]

    return run


def litert(path, graph, kernels="BUILTIN_REF"):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(path, experimental_op_resolver_type=OpResolverType[kernels])
    interpreter.allocate_tensors()

    def run(inputs):
        for number, value in zip(graph.inputs, inputs, strict=True):
            interpreter.set_tensor(number, value)
        interpreter.invoke()
        return [interpreter.get_tensor(number) for number in graph.outputs]

    return run


class Tensor:
    def __init__(self, number, kind, shape, scale, zero):
        self.number, self.kind, self.shape, self.scale, self.zero = number, kind, tuple(shape), scale, zero


class Model:
    """Types are NumPy's codes. Tensors and nodes go to the latest subgraph, unless `graph` is set."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        self.feeds = []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)
        return len(self.model.subgraphs) - 1

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def values(self, kind, shape, low=None, high=None):
        if kind[0] == "f":
            return np.asarray(self.random.uniform(-3 if low is None else low, high or 3, shape), kind)
        if kind == "?":
            return np.asarray(self.random.random(shape) < 0.5)
        limits = np.iinfo(kind)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return np.asarray(self.random.integers(low, high, shape, kind, endpoint=True))

    def tensor(self, kind, shape, scale=None, zero=0, axis=0, data=None, variable=False, open_axes=()):
        number = len(self.graph.tensors)
        made = table("Tensor", shape=list(shape), type=TYPES[kind], name=f"t:{number}", isVariable=variable)
        if open_axes:
            made.shapeSignature = [-1 if axis in open_axes else extent for axis, extent in enumerate(shape)]
        if scale is not None:
            scales = np.ravel(scale).tolist()
            fields = {"scale": scales, "zeroPoint": [zero] * len(scales), "quantizedDimension": axis}
            made.quantization = table("QuantizationParameters", **fields)
        if data is not None:
            if kind == "int4":
                nibbles = np.append(data.ravel(), [0] * (data.size % 2)).astype("u1") & 15
                data = nibbles[::2] | nibbles[1::2] << 4
            made.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), "u1")))
        self.graph.tensors.append(made)
        return Tensor(number, kind, shape, scale, zero)

    def constant(self, values, kind="i4", **quantization):
        data = np.asarray(values, "i1" if kind == "int4" else kind)
        return self.tensor(kind, data.shape, data=data, **quantization)

    def quantized(self, kind, shape, reach=None, **given):
        """With a random scale and zero point if it is narrow. `reach` is about its greatest real value."""
        if kind in ("i1", "i2") and "scale" not in given:
            steps = 128 if kind == "i1" else 32768
            given["scale"] = (reach or 4) * self.random.uniform(0.5, 2) / steps
            given.setdefault("zero", self.choice(-128, self.between(-40, 40)) if kind == "i1" else 0)
        return self.tensor(kind, shape, **given)

    def like(self, other, shape=None):
        return self.tensor(other.kind, other.shape if shape is None else shape, other.scale, other.zero)

    def input(self, tensor, low=None, high=None):
        self.graph.inputs.append(tensor.number)
        if self.graph is self.model.subgraphs[0]:
            self.feeds.append(lambda: self.values(tensor.kind, tensor.shape, low, high))
        return tensor

    def given(self, tensor, *calls):
        """An input with these values, one call after the other."""
        self.graph.inputs.append(tensor.number)
        turns = itertools.cycle(calls)
        self.feeds.append(lambda: np.asarray(next(turns), tensor.kind).reshape(tensor.shape))
        return tensor

    def node(self, operator, inputs, outputs, options=None, **fields):
        """A name that is no builtin operator is a custom one, whose fields are its options."""
        code = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        entry = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        node = table("Operator", opcodeIndex=len(self.model.operatorCodes))
        node.inputs = [tensor.number if tensor else -1 for tensor in inputs]
        node.outputs = [tensor.number for tensor in outputs]
        if code == schema.BuiltinOperator.CUSTOM:
            entry.customCode, node.customOptions = operator, list(flexbuffers.Dumps(fields))
        elif options and hasattr(schema.BuiltinOptions2, options + "Options"):
            node.builtinOptions2Type = getattr(schema.BuiltinOptions2, options + "Options")
            node.builtinOptions2 = table(options + "Options", **fields)
        elif options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, options + "Options")
            node.builtinOptions = table(options + "Options", **fields)
        self.model.operatorCodes.append(entry)
        self.graph.operators.append(node)
        return outputs[0] if outputs else None

    def result(self, operator, inputs, outputs, options=None, **fields):
        """A node whose outputs are the subgraph's too."""
        self.graph.outputs += [tensor.number for tensor in outputs]
        return self.node(operator, inputs, outputs, options, **fields)

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        folder.mkdir(parents=True)
        (folder / "model.tflite").write_bytes(builder.Output())

    def save_with_data(self, folder, calls, reference=micro):
        self.save(folder)
        run = reference(str(folder / "model.tflite"), self.model.subgraphs[0])
        for call in range(calls):
            data = folder / f"test_data_set_{call}"
            data.mkdir()
            inputs = [feed() for feed in self.feeds]
            for role, values in [("input", inputs), ("output", run(inputs))]:
                for n, value in enumerate(values):
                    np.save(data / f"{role}_{n}.npy", value)

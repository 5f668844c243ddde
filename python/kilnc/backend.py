"""The standard `onnx.backend` interface, which `onnx.backend.test.BackendTest` drives."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _command
from ._files import FileRunner, interface
from ._session import Session

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: _command.Options) -> None:
        inputs, outputs = interface(model.graph)
        self._names = [value.name for value in inputs]
        self._results = base.namedtupledict("Outputs", [value.name for value in outputs])
        self._run: Callable[[list[Any]], list[Any]]
        if all(
            value.type.tensor_type.HasField("shape") or value.type.HasField("map_type") for value in inputs
        ):
            session = Session(model, **options)
            self._run = lambda values: session.run(None, dict(zip(self._names, values, strict=True)))
        else:
            # A rank, or the room for a sequence, is known only with the data.
            self._run = FileRunner(_command.model_file(model, _command.folder_of(self)), options).run

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or the only input."""
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in self._names]
        return self._results(*self._run([inputs] if isinstance(inputs, np.ndarray) else list(inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes the options of `kilnc.Session`, and ignores others, as test runners pass their own."""
        if not cls.supports_device(device):
            raise _command.Error(f"the device {device} is not supported; use CPU")
        options: Any = {
            key: value for key, value in kwargs.items() if key in _command.Options.__annotations__
        }
        return BackendRep(model, options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, in the opset `opset_version` (by default the newest)."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        graph = helper.make_graph(
            [node], "node", infos, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

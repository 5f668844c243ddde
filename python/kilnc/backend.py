"""The standard `onnx.backend` interface, which `onnx.backend.test.BackendTest` drives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _command
from ._errors import RefusedError
from ._files import FileRunner, interface
from ._session import Session

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: _command.SessionOptions) -> None:
        inputs, outputs = interface(model.graph)
        self._names = [value.name for value in inputs]
        self._results = base.namedtupledict("Outputs", [value.name for value in outputs])
        self._frozen = [value.name for value in model.graph.input if value.name not in self._names]
        self._runner: Session | FileRunner
        if all(
            value.type.tensor_type.HasField("shape") or value.type.HasField("map_type") for value in inputs
        ):
            self._runner = Session(model, **options)
        else:
            # A rank, or the room for a sequence, is known only with the data.
            options.pop("cache", None)
            options.pop("progress", None)
            self._runner = FileRunner(model, options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or the only input."""
        if isinstance(inputs, Mapping):
            _command.refuse_frozen(inputs, self._frozen)
            inputs = [inputs[name] for name in self._names if name in inputs]
        values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
        if len(values) > len(self._names):
            _command.refuse_frozen(self._frozen, self._frozen)
        if len(values) != len(self._names):
            raise RefusedError(f"{len(values)} of the inputs are given, but the model takes {self._names}")
        if isinstance(self._runner, FileRunner):
            return self._results(*self._runner.run(values))
        return self._results(*self._runner.run(None, dict(zip(self._names, values, strict=True))))


def newest_opset(node: onnx.NodeProto) -> int:
    """A named domain may have dropped the operator since, and one that ONNX does not know starts at 1."""
    if node.domain in ("", "ai.onnx"):
        return onnx.defs.onnx_opset_version()
    schemas = onnx.defs.get_all_schemas_with_history()
    own = (schema for schema in schemas if (schema.domain, schema.name) == (node.domain, node.op_type))
    return max((schema.since_version for schema in own if not schema.deprecated), default=1)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes the options of `kilnc.Session`, and ignores others, as test runners pass their own."""
        if not cls.supports_device(device):
            raise RefusedError(f"the device {device} is not supported; use CPU")
        options: Any = {
            key: value for key, value in kwargs.items() if key in _command.SessionOptions.__annotations__
        }
        return BackendRep(model, options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, in the opset `opset_version` of its domain (by default the newest)."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        graph = helper.make_graph(
            [node], "node", infos, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        # A subgraph of the node may use the default domain.
        opsets = {"": onnx.defs.onnx_opset_version()}
        opsets["" if node.domain == "ai.onnx" else node.domain] = kwargs.get("opset_version") or newest_opset(
            node
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()]
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

"""Runs a model through `kilnc run` and ONNX's data files, for the values that are no plain NumPy arrays.

It needs the onnx package, and builds the C again for each run.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from . import _command


def interface(graph: onnx.GraphProto) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    weights = {weight.name for weight in graph.initializer} | {
        w.values.name for w in graph.sparse_initializer
    }
    return [value for value in graph.input if value.name not in weights], list(graph.output)


def encode(value: Any, declared: onnx.TypeProto) -> _command.Message:
    if isinstance(value, onnx.TensorProto):
        return value
    if declared.HasField("sequence_type"):
        return numpy_helper.from_list(list(value))
    if declared.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    if declared.HasField("map_type"):
        return numpy_helper.from_dict(value)
    return numpy_helper.from_array(np.asarray(value))


def decode(data: bytes, declared: onnx.TypeProto) -> Any:
    if declared.HasField("sequence_type"):
        sequence = onnx.SequenceProto.FromString(data)
        if sequence.map_values:
            maps = [numpy_helper.to_dict(item) for item in sequence.map_values]
            return [
                {k.decode() if isinstance(k, bytes) else k: v.item() for k, v in item.items()}
                for item in maps
            ]
        return numpy_helper.to_list(sequence)
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


class FileRunner:
    def __init__(self, model: Path, options: _command.Options) -> None:
        self._arguments = ["run", str(model), "--output-format=pb", *_command.flags(options)]
        self._inputs, self._outputs = interface(onnx.load(model, load_external_data=False).graph)

    def run(self, values: Sequence[Any]) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix="kilnc-") as folder:
            arguments = [*self._arguments, f"--output-dir={folder}"]
            for number, (info, value) in enumerate(zip(self._inputs, values, strict=True)):
                path = Path(folder, f"input_{number}.pb")
                path.write_bytes(encode(value, info.type).SerializeToString())
                arguments.append(f"--input={info.name}={path}")
            _command.call(arguments)
            files = (Path(folder, f"output_{number}.pb") for number in range(len(self._outputs)))
            return [
                decode(file.read_bytes(), info.type) for file, info in zip(files, self._outputs, strict=True)
            ]

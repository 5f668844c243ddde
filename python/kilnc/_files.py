"""Runs a model through `kilnc run` and ONNX's data files, for the values that are no plain NumPy arrays.

It needs the onnx package, and builds the C anew only for values that need other flags.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from . import _command
from ._errors import ToolError

DEFAULT_SEQUENCE_LENGTH = 32
DEFAULT_STRING_BYTES = 256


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


def external_files(message: Any) -> Iterator[str]:
    """The locations that tensors name: in initializers, attributes, subgraphs and functions alike."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from external_files(item)


def copy(source: Path, target: Path) -> Path:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(source, target)
    except OSError as cause:
        raise ToolError(f"cannot copy {source}: {cause.strerror}") from None


def with_copied_files(flags: Sequence[str], folder: Path) -> Iterator[str]:
    words = enumerate(flags)
    for number, word in words:
        flag, equals, file = word.partition("=")
        if flag in ("--ops", "--schedules"):
            source = Path(file if equals else next(words, (0, ""))[1])
            word = f"{flag}={copy(source, folder / str(number) / source.name)}"
        yield word


def longest_sequence(message: _command.Message) -> int:
    if isinstance(message, onnx.OptionalProto):
        return longest_sequence(message.sequence_value)
    return len(message.tensor_values) if isinstance(message, onnx.SequenceProto) else 0


def longest_string(message: _command.Message) -> int:
    if isinstance(message, onnx.OptionalProto):
        return max(longest_string(message.tensor_value), longest_string(message.sequence_value))
    if isinstance(message, onnx.SequenceProto):
        return max(map(longest_string, message.tensor_values), default=0)
    return max(map(len, message.string_data), default=0) if isinstance(message, onnx.TensorProto) else 0


def room_for(messages: Sequence[_command.Message], flags: Sequence[str]) -> Iterator[str]:
    """Flags that raise a capacity which these inputs exceed, unless the user has chosen it."""
    chosen = {word.partition("=")[0] for word in flags}
    for flag, default, measure in [
        ("--max-sequence-length", DEFAULT_SEQUENCE_LENGTH, longest_sequence),
        ("--max-string-bytes", DEFAULT_STRING_BYTES, longest_string),
    ]:
        needed = max(map(measure, messages), default=0)
        if needed > default and flag not in chosen:
            yield f"{flag}={needed}"


class FileRunner:
    """Works on its own copies of the model, its external data, ops and schedules, so later changes miss it."""

    def __init__(
        self, model: Path | onnx.ModelProto, options: _command.Options, report: dict[str, Any] | None = None
    ) -> None:
        """A path must have been compiled before, which checks that its data lies in its folder.

        Its report says which inputs stay parameters, and what the outputs are that declare no type.
        """
        folder = _command.folder_of(self)
        if isinstance(model, Path):
            original, path = model, copy(model, folder / "model" / model.name)
            model = onnx.load(path, format="protobuf", load_external_data=False)
            for location in set(external_files(model)):
                # Data that the compiler had no use for is unchecked.
                target = (path.parent / location).resolve()
                if target.is_relative_to(path.parent.resolve()) and (original.parent / location).is_file():
                    copy(original.parent / location, target)
        else:
            path = _command.model_file(model, folder)
        flags = with_copied_files(_command.flags(options, folder), folder)
        link = [f"--link={file}" for file in _command.paths(options.get("link", ()))]
        self._arguments = [
            "run",
            str(path),
            "--output-format=pb",
            f"--build-cache={folder / 'built'}",
            *flags,
            *link,
        ]
        declared, self._outputs = interface(model.graph)
        names = {port["name"] for port in report["inputs"]} if report else {info.name for info in declared}
        self._inputs = [info for info in declared if info.name in names]
        for info, port in zip(self._outputs, report["outputs"] if report else [], strict=False):
            if not info.type.WhichOneof("value") and (port["optional"] or port["sequence"] or port["labels"]):
                (info.type.optional_type if port["optional"] else info.type.sequence_type).SetInParent()

    def run(self, values: Sequence[Any]) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix="kilnc-") as folder:
            messages = [encode(value, info.type) for info, value in zip(self._inputs, values, strict=True)]
            arguments = [*self._arguments, *room_for(messages, self._arguments), f"--output-dir={folder}"]
            for number, (info, message) in enumerate(zip(self._inputs, messages, strict=True)):
                path = Path(folder, f"input_{number}.pb")
                path.write_bytes(message.SerializeToString())
                arguments.append(f"--input={info.name}={path}")
            _command.call(arguments)
            files = (Path(folder, f"output_{number}.pb") for number in range(len(self._outputs)))
            return [
                decode(file.read_bytes(), info.type) for file, info in zip(files, self._outputs, strict=True)
            ]

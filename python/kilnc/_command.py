"""Finds and runs the `kilnc` command, which does all the compiling."""

import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

import numpy as np

from ._errors import RefusedError, ToolError, from_message

USAGE_STATUS = 2
PLAIN_OPTIONS = ("target", "model_name", "signature", "ram_budget", "flash_budget", "threads", "requantize")
"""Those whose value is written as it is."""
SWITCHES = ("quantized_io", "inexact_weights")


class Message(Protocol):
    """An `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


Model = str | os.PathLike[str] | bytes | Message
Models = Model | Mapping[str, Model]
"""One model, or one for each entry point by its name."""


class Op(Protocol):
    """What `kilnc.opdsl.linalg_structured_op` makes."""

    def op_source(self) -> str: ...


File = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Each is the command-line flag of its name; `flags` passes any other."""

    target: str
    model_name: str
    signature: str
    cut_at: Sequence[str]
    """The values that become the outputs."""
    input_dims: Mapping[str, int]
    max_dims: Mapping[str, int]
    state: Mapping[str, str]
    """The output that becomes each input."""
    last: Mapping[str, int]
    """The axis of each output along which only the last position is computed."""
    stream: Mapping[str, tuple[int, int]]
    """The axis and the hop of each input."""
    input_values: Mapping[str, float | Sequence[float]]
    ops: Sequence[Op | File]
    """Ops of `kilnc.opdsl`, and files of ops."""
    link: Sequence[File]
    """The C files, objects and libraries that define the ops' `extern` functions."""
    ram_budget: int | str
    """Bytes, or a text such as `64K`."""
    flash_budget: int | str
    threads: int
    requantize: Literal["float", "fixed", "tflite"]
    quantized_io: bool
    inexact_weights: bool
    schedules: File
    """What `kilnc tune` wrote."""
    flags: Sequence[str]


class SessionOptions(Options, total=False):
    cache: bool
    """Whether the built library is taken from the user's cache, and kept there. The default is true."""
    progress: bool
    """Whether a long build says so on standard error. The default is true."""


@functools.cache
def executable() -> str:
    """The command that was installed with this package, else the one on the PATH."""
    try:
        files = importlib.metadata.files("kilnc") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    installed = [Path(str(file.locate())) for file in files if file.name in ("kilnc", "kilnc.exe")]
    found = next((str(path) for path in installed if path.is_file()), None) or shutil.which("kilnc")
    if found is None:
        raise ToolError(
            "the kilnc command was not found", remedy="reinstall the package, or put it on the PATH"
        )
    return found


def call(
    arguments: Sequence[File], results: dict[str, Any] | None = None, warned: list[str] | None = None
) -> str:
    """Gives what the command prints. Adds its figures to `results`, and its warnings to `warned`."""
    command = [executable(), "--json", *arguments]
    # The command runs files of ops with this Python.
    environment = os.environ | {"KILNC_PYTHON": sys.executable}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    # Wrong usage is reported before `--json` is read.
    if done.returncode == USAGE_STATUS:
        raise RefusedError(done.stderr.strip())
    # Only `--dump-after` writes lines of another kind.
    for message in (json.loads(line) for line in done.stderr.split("\n") if line.startswith('{"')):
        if message["level"] == "warning":
            warnings.warn(message["message"], stacklevel=3)
            if warned is not None:
                warned.append(message["message"])
        elif message["level"] == "result" and results is not None:
            results.update(message)
        elif message["level"] == "error":
            raise from_message(message)
    if done.returncode != 0:
        raise ToolError(f"kilnc ended with status {done.returncode}")
    return done.stdout


def read_report(path: Path) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(path.read_text("utf-8"))
    return report


def paths(files: File | Sequence[File]) -> list[Path]:
    return [Path(file).absolute() for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def op_files(ops: Op | File | Sequence[Op | File], folder: Path) -> list[Path]:
    """The files among `ops`, and a new one in the folder for the rest."""
    each = list(dict.fromkeys(ops)) if isinstance(ops, Sequence) and not isinstance(ops, str) else [ops]
    files = [Path(op) for op in each if isinstance(op, str | os.PathLike)]
    defined = [op for op in each if not isinstance(op, str | os.PathLike)]
    if strangers := [op for op in defined if not hasattr(op, "op_source")]:
        raise TypeError(f"{strangers[0]!r} is no op; decorate it with kilnc.opdsl.linalg_structured_op")
    if defined:
        files.append(folder / "python.ops")
        files[-1].write_text("".join(op.op_source() for op in defined), "utf-8", "replace")
    return files


def refuse_frozen(fed: Collection[str], frozen: Sequence[str]) -> None:
    for name in frozen:
        if name in fed:
            raise RefusedError(
                f"the input '{name}' has an initializer, so it is compiled as a constant and cannot be fed",
                remedy="leave it out, or remove the initializer from the model",
            )


def folder_of(owner: object) -> Path:
    """A temporary folder that goes when its owner does."""
    folder = Path(tempfile.mkdtemp(prefix="kilnc-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder


def model_file(model: Model, folder: Path, name: str = "model.onnx") -> Path:
    """The model's own file, or a new one in the folder."""
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute()
    path = folder / name
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def model_arguments(models: Models, folder: Path) -> list[str]:
    """MODEL, or an `--entry` for each. They may name new files in the folder."""
    if not isinstance(models, Mapping):
        return [str(model_file(models, folder))]
    return [
        f"--entry={name}={model_file(model, folder, f'entry_{number}.onnx')}"
        for number, (name, model) in enumerate(models.items())
    ]


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def flags(options: Options, folder: Path) -> list[str]:
    """For compiling. They may name new files in the folder."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    given: Mapping[str, Any] = options
    words = [f"{flag_of(name)}={given[name]}" for name in PLAIN_OPTIONS if given.get(name) is not None]
    words += [flag_of(name) for name in SWITCHES if given.get(name)]
    cuts = options.get("cut_at", ())
    words += [f"--cut-at={value}" for value in ([cuts] if isinstance(cuts, str) else cuts)]
    words += [f"--input-dim={name}={size}" for name, size in options.get("input_dims", {}).items()]
    words += [f"--max-dim={name}={size}" for name, size in options.get("max_dims", {}).items()]
    words += [f"--state={name}={output}" for name, output in options.get("state", {}).items()]
    words += [f"--last={name}:{axis}" for name, axis in options.get("last", {}).items()]
    words += [f"--stream={name}:{axis}={hop}" for name, (axis, hop) in options.get("stream", {}).items()]
    for name, value in options.get("input_values", {}).items():
        words.append(f"--input-value={name}={','.join(map(str, np.ravel(value)))}")
    words += [f"--ops={file}" for file in op_files(options.get("ops", ()), folder)]
    if "schedules" in options:
        words.append(f"--schedules={Path(options['schedules']).absolute()}")
    return [*words, *options.get("flags", ())]

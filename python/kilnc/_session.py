"""`kilnc.Session`."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _command, _compile, _containers, _library
from ._errors import RefusedError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    """The element type, such as `f32`, `i64` or `string`."""
    shape: list[int | str]
    """An open extent is its name or formula; one that depends on data is `<=` and its capacity."""


class Session:
    """A model, compiled for this machine and built with `$CC`. Threads may share one.

    Its methods are those of `onnxruntime.InferenceSession`, and `reset`.
    """

    def __init__(self, model: _command.Model, **options: Unpack[_command.Options]) -> None:
        options.setdefault("target", "native")
        # NFS keeps the file of a loaded library.
        with tempfile.TemporaryDirectory(prefix="kilnc-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            path = _command.model_file(model, folder)
            self.report = _compile.write(path, folder / "model.c", folder, options)
            """The interface, sizes, kernels and arena plan, as `--report` writes them."""
            unusual, inputs = _library.unsupported_ports(self.report), self.report["inputs"]
            if unusual and self.report["state"]:
                raise RefusedError(
                    f"a session with state takes and gives only NumPy's types, and '{unusual[0]}' has another",
                    remedy="pass the state as inputs and outputs, or call the C",
                )
            link = _command.paths(options.get("link", ()))
            self._library = None if unusual else _library.Library(folder / "model.c", self.report, link)
            self._files = None
            # The runner also makes room for a sequence that is longer than the library's capacity.
            if unusual or (any(port["sequence"] for port in inputs) and not self.report["state"]):
                from ._files import FileRunner

                self._files = FileRunner(path, options, self.report)

    def _run(self, values: list[Any]) -> list[Any]:
        is_too_long = (
            any(map(_containers.is_too_long, self.report["inputs"], values)) if self._library else False
        )
        if self._library and not is_too_long:
            return self._library.run(values)
        if self._files is None:
            raise RefusedError("a sequence is longer than its capacity", remedy="raise --max-sequence-length")
        return self._files.run(values)

    def reset(self) -> None:
        """Starts a new stream: the next run finds the state as the first did."""
        if self._library:
            self._library.reset()

    def get_inputs(self) -> list[Port]:
        return [Port(port["name"], port["type"], port["shape"]) for port in self.report["inputs"]]

    def get_outputs(self) -> list[Port]:
        return [Port(port["name"], port["type"], port["shape"]) for port in self.report["outputs"]]

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Gives the named outputs, or all of them for `None`."""
        inputs, outputs = ([port["name"] for port in self.report[side]] for side in ("inputs", "outputs"))
        _command.refuse_frozen(input_feed, self.report["frozen_inputs"])
        needed = {port["name"] for port in self.report["inputs"] if not port["optional"]}
        if not needed <= set(input_feed) <= set(inputs):
            raise RefusedError(f"the inputs given are {list(input_feed)}, but the model takes {inputs}")
        if not set(output_names or ()) <= set(outputs):
            raise RefusedError(f"the outputs asked for are {output_names}, but the model gives {outputs}")
        results = self._run([input_feed.get(name) for name in inputs])
        return [results[outputs.index(name)] for name in output_names] if output_names else results

"""`kilnc.Session`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _command, _compile, _containers, _library, _separate
from ._errors import RefusedError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._files import FileRunner


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: str
    """The element type, such as `f32`, `i64` or `string`."""
    shape: list[int | str]
    """An open extent is its name or formula; one that depends on data is `<=` and its capacity."""


class Entry:
    """One entry point of a session. It has the methods of `onnxruntime.InferenceSession`."""

    def __init__(self, report: dict[str, Any], run: Callable[[list[Any]], list[Any]]) -> None:
        self._ports = report
        self._run = run

    def get_inputs(self) -> list[Port]:
        return [Port(port["name"], port["type"], port["shape"]) for port in self._ports["inputs"]]

    def get_outputs(self) -> list[Port]:
        return [Port(port["name"], port["type"], port["shape"]) for port in self._ports["outputs"]]

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Gives the named outputs, or all of them for `None`."""
        inputs, outputs = ([port["name"] for port in self._ports[side]] for side in ("inputs", "outputs"))
        _command.refuse_frozen(input_feed, self._ports["frozen_inputs"])
        needed = {port["name"] for port in self._ports["inputs"] if not port["optional"]}
        if not needed <= set(input_feed) <= set(inputs):
            raise RefusedError(f"the inputs given are {list(input_feed)}, but the model takes {inputs}")
        if not set(output_names or ()) <= set(outputs):
            raise RefusedError(f"the outputs asked for are {output_names}, but the model gives {outputs}")
        results = self._run([input_feed.get(name) for name in inputs])
        return [results[outputs.index(name)] for name in output_names] if output_names else results


def _runner(
    report: dict[str, Any], library: _library.Library | None, files: FileRunner | None
) -> Callable[[list[Any]], list[Any]]:
    def run(values: list[Any]) -> list[Any]:
        if library and not any(map(_containers.is_too_long, report["inputs"], values)):
            return library.run(report, values)
        if files is None:
            raise RefusedError("a sequence is longer than its capacity", remedy="raise --max-sequence-length")
        return files.run(values)

    return run


class Session(Entry):
    """A model, compiled for this machine and built with `$CC`. Threads may share one.

    Its methods are those of `onnxruntime.InferenceSession`, and `entry`, `reset` and `truncate`.
    """

    def __init__(self, model: _command.Models, **options: Unpack[_command.Options]) -> None:
        options.setdefault("target", "native")
        has_main = not isinstance(model, Mapping)
        # NFS keeps the file of a loaded library.
        with tempfile.TemporaryDirectory(prefix="kilnc-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            arguments = _command.model_arguments(model, folder)
            self.report = _compile.write(arguments, folder / "model.c", folder, options)
            """The interface, sizes, kernels and arena plan, as `--report` writes them."""
            if self.report["targets"]:
                raise RefusedError("a session runs one target, and this is a list", remedy="name one")
            entries = [self.report | entry for entry in self.report["entries"]]
            unusual = [name for each in entries or [self.report] for name in _library.unsupported_ports(each)]
            if unusual and (self.report["state"] or not has_main):
                raise RefusedError(
                    "a session with state or entries takes and gives only NumPy's types, "
                    f"and '{unusual[0]}' has another",
                    remedy="pass the state as inputs and outputs, or call the C",
                )
            link = _command.paths(options.get("link", ()))
            self._library = None if unusual else _library.Library(folder / "model.c", self.report, link)
            files = None
            # The runner also makes room for a sequence that is longer than the library's capacity.
            has_sequence = any(port["sequence"] for port in self.report["inputs"])
            if has_main and (unusual or (has_sequence and not self.report["state"])):
                from ._files import FileRunner

                files = FileRunner(Path(arguments[0]), options, self.report)

        self._entries = {each["name"]: Entry(each, _runner(each, self._library, None)) for each in entries}
        self._has_main = has_main
        self._variants = None
        if has_main and not self.report["state"] and _separate.has_shared_names(self.report):
            assert not isinstance(model, Mapping)
            self._variants = _separate.Variants(model, options, Session)
        super().__init__(self.report, _runner(self.report, self._library, files))

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Gives the named outputs, or all of them for `None`."""
        if not self._has_main:
            raise RefusedError(
                f"the session has the entries {list(self._entries)}", remedy="call session.entry(name).run"
            )
        if self._variants and (places := _separate.differing_axes(self.report, input_feed)):
            return self._variants.session(places).run(output_names, input_feed)
        return super().run(output_names, input_feed)

    def entry(self, name: str) -> Entry:
        """The entry point of this name, or a signature of a `.tflite` file. All share the session's state."""
        if name not in self._entries:
            raise RefusedError(f"the session has no entry '{name}', but {list(self._entries) or 'only run'}")
        return self._entries[name]

    def reset(self) -> None:
        """Starts a new stream: the next run finds the state as the first did."""
        if self._library:
            self._library.reset()

    def truncate(self, length: int) -> None:
        """Cuts the state that grows back to this many positions."""
        if not self._library:
            raise RefusedError("the session has no state that grows")
        self._library.truncate(length)

"""`kilnc.Session` and `kilnc.load`."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _building, _command, _containers, _library, _saved, _separate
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
    scale: float | None = field(default=None, compare=False)
    """For a quantised port, whose integer `q` stands for `(q - zero_point) * scale`."""
    zero_point: int | None = field(default=None, compare=False)


def _port(described: dict[str, Any]) -> Port:
    quantization = described["quantization"] or {}
    return Port(
        described["name"],
        described["type"],
        described["shape"],
        quantization.get("scale"),
        quantization.get("zero_point"),
    )


class Entry:
    """One entry point of a session. It has the methods of `onnxruntime.InferenceSession`."""

    def __init__(self, report: dict[str, Any], run: Callable[[list[Any]], list[Any]]) -> None:
        self._ports = report
        self._run = run

    def get_inputs(self) -> list[Port]:
        return [_port(port) for port in self._ports["inputs"]]

    def get_outputs(self) -> list[Port]:
        return [_port(port) for port in self._ports["outputs"]]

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
    """A model, compiled for this machine and built with `$CC`, or found in the cache. Threads may share one.

    Its methods are those of `onnxruntime.InferenceSession`, and `entry`, `reset`, `truncate` and `save`.
    """

    _variants: _separate.Variants | _separate.NoVariants | None = None

    def __init__(self, model: _command.Models, **options: Unpack[_command.SessionOptions]) -> None:
        options.setdefault("target", "native")
        variant_options = options.copy()
        uses_cache = options.pop("cache", True)
        shows_progress = options.pop("progress", True)
        has_main = not isinstance(model, Mapping)
        with tempfile.TemporaryDirectory(prefix="kilnc-") as name:
            folder = Path(name)
            arguments = _command.model_arguments(model, folder)
            job = _building.Job(arguments, has_main, options, folder)
            report, library = job.finish(uses_cache=uses_cache, shows_progress=shows_progress)
            files = None
            # The runner also makes room for a sequence that is longer than the library's capacity.
            has_sequence = any(port["sequence"] for port in report["inputs"])
            if has_main and (library is None or (has_sequence and not report["state"])):
                from ._files import FileRunner

                files = FileRunner(Path(arguments[0]), options, report)

        self._start(report, library, files, has_main)
        if has_main and not report["state"] and _separate.has_shared_names(report):
            assert not isinstance(model, Mapping)
            self._variants = _separate.Variants(model, variant_options, Session)

    def _start(
        self,
        report: dict[str, Any],
        library: _library.Library | None,
        files: FileRunner | None,
        has_main: bool,
    ) -> None:
        self.report = report
        """The interface, sizes, kernels and arena plan, as `--report` writes them."""
        self._library = library
        entries = [report | entry for entry in report["entries"]]
        self._entries = {each["name"]: Entry(each, _runner(each, library, None)) for each in entries}
        self._has_main = has_main
        super().__init__(report, _runner(report, library, files))

    def save(self, folder: _command.File) -> None:
        """Writes the built library, its weights and its interface, for `kilnc.load`.

        It replaces an earlier session in the folder, and leaves other files alone.
        """
        if self._library is None:
            raise RefusedError(
                f"the session cannot be saved, as NumPy has no type for '{_building.unusual_ports(self.report)[0]}'",
                remedy="cast that port in the model, or ship the C of kilnc.compile",
            )
        for flags in self._variants.flags_in_use() if self._variants else []:
            warnings.warn(
                "this session has run inputs whose axes of one name differ in size, which the saved one will "
                f"refuse; make it with flags={flags}",
                stacklevel=2,
            )
        _saved.write(self._library.built, Path(folder))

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


def load(folder: _command.File) -> Session:
    """Opens what `Session.save` wrote. It needs neither the model nor a C compiler.

    A damaged folder, or one for another processor, is refused before any of its code runs. The folder holds machine
    code: load only what you would also run as a program.
    """
    built = _saved.read(Path(folder))
    session = Session.__new__(Session)
    session._start(built.report, _library.Library(built), None, built.has_main)
    if built.has_main and _separate.has_shared_names(built.report):
        session._variants = _separate.NoVariants()
    return session

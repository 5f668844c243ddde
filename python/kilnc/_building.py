"""Gets the library of a session: from the cache, or by compiling the model and building its C."""

import dataclasses
import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

from . import _command, _compile, _library, _machine, _saved
from ._built import Built, read_weights
from ._cache import Cache
from ._errors import RefusedError
from ._library import Library
from ._progress import Progress
from ._toolchain import Compiler

Outcome = tuple[dict[str, Any], Library | None]
"""The report and the library. There is none if a port has a type that NumPy lacks."""


def unusual_ports(report: dict[str, Any]) -> list[str]:
    entries = [report | entry for entry in report["entries"]] or [report]
    return [name for entry in entries for name in _library.unsupported_ports(entry)]


def build(source: Path, report: dict[str, Any], compiler: Compiler, link: list[Path]) -> Built:
    """Builds the C, and reads any weight file beside it."""
    code = compiler.build(source, report, link)
    has_weight_file = report["external_weight_bytes"] > 0
    weights = read_weights(source.with_name(f"{report['model_name']}.bin") if has_weight_file else None)
    needs = _machine.needs_of(report["target"], compiler.macros)
    return Built(code, weights, report, has_main=True, needs=needs, warnings=[])


class Job:
    def __init__(self, models: list[str], has_main: bool, options: _command.Options, folder: Path) -> None:
        """`models` are the command's arguments for them, and `folder` is an empty one to work in."""
        self._models = models
        self._has_main = has_main
        self._options = options
        self._folder = folder
        self._link = _command.paths(options.get("link", ()))

    def finish(self, *, uses_cache: bool, shows_progress: bool) -> Outcome:
        compiler = Compiler()
        cache = Cache.open() if uses_cache else None
        key = self._key(compiler) if cache else None
        if cache is None or key is None:
            with Progress(shows_progress) as progress:
                return self._build(compiler, progress)
        if library := cache.find(key):
            return _found(library)

        with (
            Progress(shows_progress) as progress,
            cache.turn(key, lambda: progress.begin("waiting for another process's build")),
        ):
            if library := cache.find(key):
                return _found(library)
            report, library = self._build(compiler, progress)
            # A file that changed during the build would leave its library under the old key.
            if library and self._key(Compiler()) == key:
                cache.store(key, library.built)
            return report, library

    def _key(self, compiler: Compiler) -> str | None:
        """A hash of all that decides the library, or `None` where some of that cannot be told."""
        flags = _command.flags(self._options, self._folder)
        # It covers kilnc itself, the models, their external data, the ops and the schedules.
        fingerprint = _command.call(["compile", *self._models, "--fingerprint", *flags])
        toolchain = compiler.identity(self._link)
        if toolchain is None:
            return None
        parts = {
            "format": _saved.VERSION,
            "read": fingerprint,
            "entries": [] if self._has_main else [word.split("=")[1] for word in self._models],
            # The folder has another name each time.
            "flags": [flag.replace(str(self._folder), "") for flag in flags],
            "toolchain": toolchain,
            "platform": _machine.platform_name(),
            "processor": dataclasses.asdict(_machine.processor()),
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _build(self, compiler: Compiler, progress: Progress) -> Outcome:
        progress.begin("compiling the model to C")
        source = self._folder / "model.c"
        warned: list[str] = []
        report = _compile.write(self._models, source, self._folder, self._options, warned)
        self._check(report)
        if unusual_ports(report):
            return report, None

        progress.begin(f"building the C with {Path(compiler.words[0]).name}")
        built = build(source, report, compiler, self._link)
        return report, Library(dataclasses.replace(built, has_main=self._has_main, warnings=warned))

    def _check(self, report: dict[str, Any]) -> None:
        if report["targets"]:
            raise RefusedError("a session runs one target, and this is a list", remedy="name one")
        if unusual := unusual_ports(report):
            if report["state"] or not self._has_main:
                raise RefusedError(
                    "a session with state or entries takes and gives only NumPy's types, "
                    f"and '{unusual[0]}' has another",
                    remedy="pass the state as inputs and outputs, or call the C",
                )
        elif not _machine.runs(report["target"]):
            raise RefusedError(
                f"this processor cannot run code for the target {report['target']}",
                remedy="leave the target out, or write the C with kilnc.compile",
            )


def _found(library: Library) -> Outcome:
    for message in library.built.warnings:
        warnings.warn(message, stacklevel=4)
    return library.report, library

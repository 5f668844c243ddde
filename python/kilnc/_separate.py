"""Runs inputs whose axes share a name but not a size, with C that takes a size for each."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _command
from ._errors import RefusedError

if TYPE_CHECKING:
    from ._session import Session


def _tensors(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [port for port in report["inputs"] if not port["sequence"]]


def has_shared_names(report: dict[str, Any]) -> bool:
    names = [extent for port in _tensors(report) for extent in port["shape"] if isinstance(extent, str)]
    return len(set(names)) < len(names)


def differing_axes(report: dict[str, Any], feed: Mapping[str, Any]) -> tuple[str, ...]:
    """Each axis, as `INPUT:AXIS`, whose size is not that of an earlier one with its name."""
    sizes: dict[str, int] = {}
    places = []
    for port in _tensors(report):
        shape = np.shape(feed.get(port["name"], 0))
        if len(shape) != len(port["shape"]):
            continue
        for axis, (extent, size) in enumerate(zip(port["shape"], shape, strict=True)):
            if isinstance(extent, str) and sizes.setdefault(extent, size) != size:
                places.append(f"{port['name']}:{axis}")
    return tuple(places)


def _flags(places: tuple[str, ...]) -> list[str]:
    return [f"--separate-dim={place}" for place in places]


def _stamp(model: Path | bytes) -> tuple[int, int] | None:
    if isinstance(model, bytes) or not model.exists():
        return None
    status = model.stat()
    return status.st_mtime_ns, status.st_size


class Variants:
    """Builds each session when a feed first needs it, as C with fewer open sizes is faster."""

    def __init__(
        self, model: _command.Model, options: _command.SessionOptions, build: Callable[..., Session]
    ) -> None:
        self._model: Path | bytes
        if isinstance(model, str | os.PathLike):
            self._model = Path(model).absolute()
        else:
            self._model = model if isinstance(model, bytes) else model.SerializeToString()
        self._stamp = _stamp(self._model)
        self._options = options
        self._build = build
        self._sessions: dict[tuple[str, ...], Session] = {}
        self._turn = threading.Lock()

    def session(self, places: tuple[str, ...]) -> Session:
        with self._turn:
            if places not in self._sessions:
                flags = _flags(places)
                if _stamp(self._model) != self._stamp:
                    raise RefusedError(
                        "axes of one name have different sizes, and the model's file has changed or gone",
                        remedy=f"make the session with flags={flags}",
                    )
                options = {**self._options, "flags": [*self._options.get("flags", ()), *flags]}
                self._sessions[places] = self._build(self._model, **options)
            return self._sessions[places]

    def flags_in_use(self) -> list[list[str]]:
        with self._turn:
            return [_flags(places) for places in self._sessions]


class NoVariants:
    """Stands in for `Variants` in a saved session, which has no model to build from."""

    def session(self, places: tuple[str, ...]) -> Session:
        raise RefusedError(
            "axes of one name have different sizes, and the session was saved with one size for them",
            remedy=f"if they are meant to differ, save a session that was made with flags={_flags(places)}",
        )

    def flags_in_use(self) -> list[list[str]]:
        return []

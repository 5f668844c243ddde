"""Converts between Python's values and the buffers of a sequence or an optional. `None` is an absent one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _buffers
from ._buffers import DTYPES, Port
from ._errors import RefusedError

NO_AXIS = -1
"""In a sequence's table of shapes, an axis that an element of lower rank lacks."""


def is_container(port: Port) -> bool:
    return bool(port["sequence"] or port["optional"])


def size(extent: int | str, sizes: dict[str, int]) -> int | None:
    """The room for an extent of the report, unless that is a formula."""
    text = str(extent).removeprefix("<=")
    return int(text) if text.isdigit() else sizes.get(text)


def slots(port: Port, sizes: dict[str, int]) -> list[int]:
    """The leading extent of a sequence's buffers."""
    return [size(port["buffers"][0]["shape"][0], sizes) or 0] if port["sequence"] else []


def is_supported(port: Port, dims: dict[str, int], is_input: bool) -> bool:
    extents = port["buffers"][0]["shape"][: None if is_input else int(port["sequence"])]
    has_room = all(
        size(extent, {} if is_input and port["sequence"] else dims) is not None for extent in extents
    )
    return has_room and port["type"] in DTYPES and port["type"] != "string" and port["labels"] is None


def is_too_long(port: Port, value: Any) -> bool:
    return port["sequence"] and value is not None and len(value) > slots(port, {})[0]


def empty(port: Port, capacity: list[int], sizes: dict[str, int]) -> list[NDArray[Any]]:
    leading = slots(port, sizes)
    shapes = {"data": [*leading, *capacity], "shape": [*leading, len(capacity)], "count": [1], "present": [1]}
    return [np.zeros(shapes[buffer["role"]], DTYPES[buffer["type"]]) for buffer in port["buffers"]]


def filled(port: Port, value: Any, sizes: dict[str, int]) -> list[NDArray[Any]]:
    """Every open dimension must be in `sizes` by now."""
    capacity = [size(extent, sizes) or 0 for extent in port["buffers"][0]["shape"][int(port["sequence"]) :]]
    buffers = empty(port, capacity, sizes)
    parts = {buffer["role"]: array for buffer, array in zip(port["buffers"], buffers, strict=True)}
    items = [] if value is None else list(value) if port["sequence"] else [value]
    for slot, item in enumerate(items):
        array = np.asarray(item, None if isinstance(item, np.ndarray | np.generic) else parts["data"].dtype)
        fits = all(
            found <= room if str(extent).startswith("<=") else found == room
            for found, room, extent in zip(array.shape, capacity, port["shape"], strict=False)
        )
        if array.dtype != parts["data"].dtype or array.ndim != len(capacity) or not fits:
            raise RefusedError(
                f"input '{port['name']}' holds {array.dtype}{list(array.shape)}, but the model takes {parts['data'].dtype}{port['shape']}"
            )
        parts["data"].reshape(-1)[slot * math.prod(capacity) :][: array.size] = array.reshape(-1)
        if "shape" in parts:
            parts["shape"].reshape(-1)[slot * array.ndim :][: array.ndim] = array.shape
    for role, number in ("count", len(items)), ("present", value is not None):
        if role in parts:
            parts[role][0] = number
    return buffers


def read(port: Port, buffers: list[NDArray[Any]]) -> Any:
    parts = {buffer["role"]: array for buffer, array in zip(port["buffers"], buffers, strict=True)}
    if port["optional"] and not parts["present"][0]:
        return None
    if not port["sequence"]:
        return _buffers.read(port, buffers)
    items = []
    for slot in range(parts["count"][0]):
        data = np.asarray(parts["data"][slot])
        shape = [n for n in parts["shape"][slot].tolist() if n != NO_AXIS] if "shape" in parts else data.shape
        items.append(data.reshape(-1)[: math.prod(shape)].reshape(shape))
    return items

"""Converts between NumPy arrays and the buffers of one port, as the report describes it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import RefusedError

Port = dict[str, Any]

DTYPES = {"bool": "?", "string": "O"} | {
    f"{kind}{bits}": f"{kind}{bits // 8}"
    for kind in "iuf"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}


def aligned_bytes(size: int, alignment: int) -> NDArray[np.uint8]:
    block = np.empty(size + alignment, np.uint8)
    return block[-block.ctypes.data % alignment :][:size]


def is_supported(port: Port) -> bool:
    has_fixed_width = port["type"] != "string" or isinstance(string_width(port), int)
    return port["type"] in DTYPES and has_fixed_width


def string_width(port: Port) -> Any:
    return port["buffers"][0]["shape"][-1]


def filled(port: Port, value: Any, sizes: dict[str, int]) -> list[NDArray[Any]]:
    """The buffers of an input. Records in `sizes` the open dimensions that it sets."""
    array = checked(port, row(port, value) if isinstance(value, Mapping) else value, sizes)
    if port["type"] != "string":
        return [array]
    texts = [text if isinstance(text, bytes) else str(text).encode() for text in array.flat]
    lengths, width = np.array([len(text) for text in texts], np.int32), string_width(port)
    if (longest := lengths.max(initial=0)) > width:
        raise RefusedError(
            f"a string of input '{port['name']}' has {longest} bytes; raise --max-string-bytes from {width}"
        )
    return [np.array(texts, f"S{width}"), lengths]


def row(port: Port, entries: Mapping[Any, Any]) -> list[list[Any]]:
    if port["labels"] is None:
        return [[entries[key] for key in sorted(entries)]]
    return [[entries.get(key, "" if port["type"] == "string" else 0) for key in port["labels"]]]


def checked(port: Port, value: Any, sizes: dict[str, int]) -> NDArray[Any]:
    dtype = np.dtype(DTYPES[port["type"]])
    keeps_type = isinstance(value, np.ndarray | np.generic) and not (
        dtype.kind == "O" and value.dtype.kind in "SU"
    )
    array = np.asarray(value, None if keeps_type else dtype)
    shape = [
        sizes.setdefault(e, n) if isinstance(e, str) else e
        for e, n in zip(port["shape"], array.shape, strict=False)
    ]
    if array.dtype != dtype or array.ndim != len(port["shape"]) or list(array.shape) != shape:
        known = "".join(f", with {name} = {size}" for name, size in sizes.items() if name in port["shape"])
        raise RefusedError(
            f"input '{port['name']}' is {array.dtype}{list(array.shape)}, but the model takes {dtype}{port['shape']}{known}"
        )
    return np.require(array, requirements=["C", "A"])


def empty(port: Port, capacity: list[int]) -> list[NDArray[Any]]:
    """Room for an output."""
    data = [*capacity, string_width(port)] if port["type"] == "string" else capacity
    shapes = {"data": data, "lengths": capacity, "shape": [len(capacity)]}
    return [np.empty(shapes[buffer["role"]], DTYPES[buffer["type"]]) for buffer in port["buffers"]]


def read(port: Port, buffers: list[NDArray[Any]]) -> Any:
    parts = {buffer["role"]: array for buffer, array in zip(port["buffers"], buffers, strict=True)}
    data = parts.get("lengths", parts["data"])
    if "shape" in parts:
        data = data.reshape(-1)[: int(parts["shape"].prod())].reshape(parts["shape"])
    if port["type"] == "string":
        slots = zip(parts["data"].reshape(-1, string_width(port)), data.flat, strict=False)
        texts = [slot[:length].tobytes().decode(errors="replace") for slot, length in slots]
        return np.array(texts, object).reshape(data.shape)
    if port["labels"] is None:
        return data
    rows = data.reshape(-1, len(port["labels"])).tolist()
    return [dict(zip(port["labels"], row, strict=True)) for row in rows]

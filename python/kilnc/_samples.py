"""Checks the samples of `kilnc.quantize` against the model, and writes them to files, so that none stay in memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _buffers
from ._errors import RefusedError

Samples = ArrayLike | Mapping[str, ArrayLike] | Iterable[ArrayLike] | Iterable[Mapping[str, ArrayLike]]
Calls = dict[str, "np.memmap[Any, Any]"]
"""For each input, a mapped `.npy` file of its values in all the calls, along a new first axis."""


def calls(samples: Samples, ports: list[_buffers.Port], folder: Path) -> Calls:
    """The folder is new."""
    folder.mkdir()
    for port in ports:
        if not _buffers.is_supported(port) or port["sequence"] or port["optional"]:
            raise RefusedError(f"the input '{port['name']}' is no plain tensor, which calibration needs")
    names = [port["name"] for port in ports]
    given: Any = samples
    is_whole = isinstance(given, Mapping) or hasattr(given, "__array__")
    arrays = by_name(given, names) if is_whole else stacked(given, names, folder)
    files = {
        port["name"]: written(arrays[port["name"]], port, folder / f"{n}.npy") for n, port in enumerate(ports)
    }
    if len({len(array) for array in files.values()}) > 1:
        raise RefusedError("the inputs have different numbers of samples")
    return files


def by_name(given: Any, names: list[str]) -> dict[str, NDArray[Any]]:
    if not isinstance(given, Mapping):
        given = {names[0] if names else "": given}
    if not names or not set(names) <= set(given):
        raise RefusedError(f"the samples are for {list(given)}, but the model takes {names}")
    return {name: np.asarray(given[name]) for name in names}


def stacked(samples: Iterable[Any], names: list[str], folder: Path) -> dict[str, NDArray[Any]]:
    """Takes one sample at a time."""
    paths = {name: folder / f"{n}.raw" for n, name in enumerate(names)}
    first: dict[str, NDArray[Any]] = {}
    count = 0
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(path.open("wb")) for name, path in paths.items()}
        for sample in samples:
            for name, array in by_name(sample, names).items():
                like = first.setdefault(name, array)
                if array.shape != like.shape or not np.can_cast(array.dtype, like.dtype, "same_kind"):
                    raise RefusedError(
                        f"sample {count} of '{name}' is {array.dtype} {list(array.shape)}, "
                        f"but the first is {like.dtype} {list(like.shape)}",
                        remedy="pad or cut the samples to one shape, and give them one type",
                    )
                files[name].write(array.astype(like.dtype).tobytes())
            count += 1
    if not count or not all(math.prod(like.shape) for like in first.values()):
        raise RefusedError("there are no samples, or they are empty")
    return {
        name: np.memmap(paths[name], like.dtype, "r", shape=(count, *like.shape))
        for name, like in first.items()
    }


def written(given: NDArray[Any], port: _buffers.Port, path: Path) -> np.memmap[Any, Any]:
    array, rank = given, len(port["shape"])
    if array.ndim == rank and rank:
        # The model's own first axis is the samples'.
        batch = port["shape"][0] if isinstance(port["shape"][0], int) else 1
        array = array.reshape(-1, batch, *array.shape[1:]) if len(array) % batch == 0 else array
    if (
        array.ndim != rank + 1
        or not len(array)
        or any(isinstance(e, int) and e != n for e, n in zip(port["shape"], array.shape[1:], strict=True))
    ):
        raise RefusedError(
            f"the samples of '{port['name']}' are {list(given.shape)}, but the model takes {port['shape']}"
        )
    dtype = np.dtype(_buffers.DTYPES[port["type"]])
    if (array.dtype.kind == "f") != (dtype.kind == "f"):
        raise RefusedError(
            f"the samples of '{port['name']}' are {array.dtype}, but the model takes {dtype}",
            remedy="scale and convert them as in training",
        )
    file = np.lib.format.open_memmap(path, "w+", dtype, array.shape)
    file[...] = array
    file.flush()
    return file

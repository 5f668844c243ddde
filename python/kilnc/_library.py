"""Generated C as a shared library, called on NumPy arrays."""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from . import _buffers, _containers, _loader
from ._built import Built
from ._errors import RefusedError, StatusError

MOST_AXES = 64


def unsupported_ports(report: dict[str, Any]) -> list[str]:
    """The names of those whose values are not made of NumPy's arrays."""
    dims = {dim["name"]: 0 for dim in report["dims"]}
    return [
        port["name"]
        for side in ("inputs", "outputs")
        for port in report[side]
        if not (
            _containers.is_supported(port, dims, side == "inputs")
            if _containers.is_container(port)
            else _buffers.is_supported(port)
        )
    ]


class Library:
    """Each has its own copy of the code, so two of one model share no state."""

    def __init__(self, built: Built) -> None:
        report = built.report
        name = report["model_name"]
        library = _loader.open_for(self, built.library, has_threads="-fopenmp" in report["compile_flags"])
        attach = library[f"{name}_attach"]
        attach.restype = ctypes.c_bool
        if not attach(ctypes.c_void_p(built.weights.ctypes.data), ctypes.c_size_t(built.weights.size)):
            raise RefusedError("the model did not accept its weight file")
        self.built = built
        """The code reads the weights where they lie in this."""
        self._arena_bytes = library[f"{name}_arena_bytes"]
        self._arena_bytes.restype = ctypes.c_size_t
        self._functions = library
        self.report = report
        # A model with state is one stream, which has one arena and takes one call at a time.
        self._reset = library[f"{name}_reset"] if report["state"] else None
        self._memory = SimpleNamespace() if self._reset else threading.local()
        self._turn = threading.Lock() if self._reset else nullcontext()
        self.reset()

    def reset(self) -> None:
        if self._reset:
            with self._turn:
                self._reset(self._arena(self.report["state_bytes"]))

    def truncate(self, length: int) -> None:
        function = getattr(self._functions, f"{self.report['model_name']}_truncate", None)
        if function is None:
            raise RefusedError("the session has no state that grows")
        with self._turn:
            is_cut = (
                0 <= length < 2**31 and function(self._arena(self.report["state_bytes"]), int(length)) == 0
            )
        if not is_cut:
            raise StatusError(f"the state does not hold {length} positions", status=1)

    def run(self, entry: dict[str, Any], values: Sequence[Any]) -> list[Any]:
        """`entry` is the report, with the fields of one of its entries where it has some."""
        prefix = entry["function"].removesuffix("_run") if "function" in entry else entry["model_name"]
        sizes: dict[str, int] = {}
        given = list(zip(entry["inputs"], values, strict=True))
        # The tensors that are present set the open dimensions, and an absent one takes the least room.
        tensors = {
            n: _buffers.filled(port, value, sizes)
            for n, (port, value) in enumerate(given)
            if not port["sequence"] and not (port["optional"] and value is None)
        }
        sizes = {dim["name"]: dim["min"] for dim in entry["dims"]} | sizes
        inputs = [
            _containers.filled(port, value, sizes) if _containers.is_container(port) else tensors[n]
            for n, (port, value) in enumerate(given)
        ]
        dims = [sizes[dim["name"]] for dim in entry["dims"]]
        for dim, size in zip(entry["dims"], dims, strict=True):
            if size < dim["min"] or size > (dim["max"] if dim["max"] is not None else 2**31 - 1):
                raise RefusedError(
                    f"the dimension '{dim['name']}' is {size}, outside the range that was compiled for"
                )

        outputs = [
            self._room(prefix, number, port, dims, sizes) for number, port in enumerate(entry["outputs"])
        ]
        arrays = [array for buffers in inputs + outputs for array in buffers]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        with self._turn:
            arena = self._arena(self.report["arena_bytes"] or self._arena_bytes(*dims))
            status = getattr(self._functions, f"{prefix}_run")(arena, *dims, *pointers)
        if status != 0:
            raise StatusError(
                f"the model returned status {status}: {self.report['statuses'][str(status)]}", status=status
            )
        return [
            (_containers.read if _containers.is_container(port) else _buffers.read)(port, buffers)
            for port, buffers in zip(entry["outputs"], outputs, strict=True)
        ]

    def _room(
        self, prefix: str, number: int, port: dict[str, Any], dims: list[int], sizes: dict[str, int]
    ) -> list[NDArray[Any]]:
        capacity = (ctypes.c_int64 * MOST_AXES)()
        rank = getattr(self._functions, f"{prefix}_output_shape")(*dims, number, capacity)
        if rank < 0:
            raise RefusedError("the inputs are too large for this model")
        if _containers.is_container(port):
            return _containers.empty(port, capacity[:rank], sizes)
        return _buffers.empty(port, capacity[:rank])

    def _arena(self, size: int) -> ctypes.c_void_p:
        old = getattr(self._memory, "arena", None)
        if old is None or len(old) < size:
            kept = self.report["state_bytes"]
            self._memory.arena = _buffers.aligned_bytes(size, self.report["arena_align"])
            if old is not None:
                self._memory.arena[:kept] = old[:kept]
        return ctypes.c_void_p(self._memory.arena.ctypes.data)

"""What building a session leaves: all that running it needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _buffers
from ._machine import Needs

WEIGHTS_ALIGNMENT = 4096
"""A page, which is more than any target asks for."""


@dataclass(frozen=True)
class Built:
    library: bytes
    """The file of the shared library."""
    weights: NDArray[np.uint8]
    """The weight file, which is empty if the library holds them."""
    report: dict[str, Any]
    has_main: bool
    """False if there are only named entries."""
    needs: Needs
    warnings: list[str]
    """Those of the compilation, which a start from the cache repeats."""


def read_weights(path: Path | None) -> NDArray[np.uint8]:
    """A copy in memory. With a mapped file, a later change to the file would change or crash the session."""
    if path is None:
        return np.empty(0, np.uint8)
    with path.open("rb") as file:
        weights = _buffers.aligned_bytes(os.fstat(file.fileno()).st_size, WEIGHTS_ALIGNMENT)
        return weights[: file.readinto(weights.data)]

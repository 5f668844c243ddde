"""`kilnc.compile`."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _command

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Compiled:
    """A model as C."""

    source: str = field(repr=False)
    header: str = field(repr=False)
    weights: bytes | None = field(repr=False)
    """The file that `NAME_load` reads, if the weights are too large to embed."""
    report: dict[str, Any] = field(repr=False)
    """The interface, sizes, kernels and arena plan, as `--report` writes them."""


def compile(
    model: _command.Models, output: str | os.PathLike[str] | None = None, **options: Unpack[_command.Options]
) -> Compiled:
    """Compiles a path, a `ModelProto` or its bytes, or a dict of them with an entry point for each.

    With `output`, also writes the C file, and the rest beside it.
    """
    with tempfile.TemporaryDirectory(prefix="kilnc-") as folder:
        source = Path(output).absolute() if output is not None else Path(folder, "model.c")
        report = write(_command.model_arguments(model, Path(folder)), source, Path(folder), options)
        weights = source.with_name(report["model_name"] + ".bin")
        return Compiled(
            source.read_text("utf-8"),
            source.with_suffix(".h").read_text("utf-8"),
            weights.read_bytes() if report["external_weight_bytes"] else None,
            report,
        )


def write(
    models: list[str], source: Path, scratch: Path, options: _command.Options, warned: list[str] | None = None
) -> dict[str, Any]:
    """Writes the C, and gives the report."""
    report = scratch / "report.json"
    outputs = [f"--output={source}", f"--report={report}", "--quiet"]
    _command.call(["compile", *models, *outputs, *_command.flags(options, scratch)], warned=warned)
    return _command.read_report(report)

"""`kilnc.quantize`: what quantising a model changes in its C."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _calibration, _command, _compile, _samples
from ._errors import RefusedError, ToolError
from ._samples import Calls, Samples
from ._writing import write_whole

if TYPE_CHECKING:
    from typing_extensions import Unpack

LEAST_PRINTED, MOST_PRINTED = 5, 10


@dataclass(frozen=True)
class Figures:
    """One model as C."""

    accuracy: float | None
    """The share of the labels that it predicts."""
    flash_bytes: int
    """On a microcontroller its code and constants, elsewhere its constants."""
    ram_bytes: int
    """The arena and the stack."""
    seconds: float | None
    """Of one run on this machine."""
    instructions: int | None
    """Of one run on an emulated microcontroller."""


@dataclass(frozen=True)
class Layer:
    """What quantising one layer costs."""

    name: str
    """Of its node in the float model, or of the node's first output if it has none."""
    operator: str
    error: float
    """The root mean square of the change in the outputs when only this layer is quantised, over that of the outputs."""


@dataclass(frozen=True)
class Quantized:
    """It prints as a table, followed by the worst layers."""

    model: bytes = field(repr=False)
    before: Figures
    after: Figures
    agreement: float | None
    """The share of the first output's classes that stay. None if it is one number, and no class or probability."""
    largest_error: float
    """The greatest change in the first output."""
    layers: tuple[Layer, ...] = field(default=(), repr=False)
    """Worst first."""
    ranking_samples: int = 0
    """How many samples their errors were measured on."""
    keep_float: tuple[str, ...] = ()
    """As it was given."""
    float_layers: tuple[str, ...] = ()
    """The layers of `keep_float`, and those that compute in float because they read their results."""

    def __str__(self) -> str:
        rows = [("", "float", "int8")]
        for label, name, factor, form in [
            ("accuracy", "accuracy", 1, ".2%"),
            ("flash, bytes", "flash_bytes", 1, ","),
            ("RAM, bytes", "ram_bytes", 1, ","),
            ("time, us", "seconds", 1e6, ",.2f"),
            ("instructions", "instructions", 1, ","),
        ]:
            if (before := getattr(self.before, name)) is not None:
                rows.append(
                    (label, format(before * factor, form), format(getattr(self.after, name) * factor, form))
                )
        table = "".join(f"{label:14}{before:>12}{after:>12}\n" for label, before, after in rows)
        stays = "" if self.agreement is None else f"the best class stays in {self.agreement:.2%}; "
        parts = [f"{table}{stays}the largest change is {self.largest_error:.2g}"]
        if self.float_layers:
            parts.append(f"left in float: {', '.join(self.float_layers)}")
        if self.layers:
            parts.append(self._worst_layers())
        return "\n\n".join(parts)

    def _worst_layers(self) -> str:
        culprits = [
            layer.name for layer in self.layers[:MOST_PRINTED] if layer.error >= self.layers[0].error / 2
        ]
        worst = self.layers[: max(len(culprits), LEAST_PRINTED)]
        width = max(len(layer.operator) for layer in worst)
        lines = [
            f"the change in the outputs when one layer alone is quantised "
            f"(the worst {len(worst)} of {len(self.layers)}, on {self.ranking_samples} samples):",
            *(f"{layer.error:9.2%}  {layer.operator:{width}}  {layer.name}" for layer in worst),
            f"to leave the worst in float, pass keep_float={list(dict.fromkeys([*self.keep_float, *culprits]))}",
        ]
        return "\n".join(lines)


def quantize(
    model: _command.Model,
    calibration: Samples,
    output: _command.File | None = None,
    *,
    data: Samples | None = None,
    labels: ArrayLike | None = None,
    keep_float: Sequence[str] = (),
    ranking_samples: int | None = None,
    **options: Unpack[_command.Options],
) -> Quantized:
    """Quantises a float ONNX model to int8, and measures both. With `output`, also writes the new model there.

    `calibration` is some hundred typical samples: an array with a leading sample axis, one for each input's
    name, or an iterable of single samples. Both models are tried on `data`, by default the same, and `labels`.
    With `state` or `stream`, the samples are consecutive calls.

    `keep_float` names the layers to leave in float. The others are ranked by their error on `ranking_samples` of the
    data: by default as many as the model's size allows, and with 0 not at all.
    """
    with _calibration.needing_packages():
        from ._quantizer import Quantizer

    options.setdefault("target", "native")
    kept = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    if ranking_samples is not None and ranking_samples < 0:
        raise RefusedError(
            f"ranking_samples is {ranking_samples}", remedy="give a count, or 0 for no ranking"
        )
    # Windows keeps a file that is mapped.
    with tempfile.TemporaryDirectory(prefix="kilnc-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        original, quantized = _command.model_file(model, folder), folder / "int8.onnx"
        int8_flags = _command.flags(options, folder)
        flags = for_both_models(int8_flags)
        report = _compile.write([str(original)], folder / "model.c", folder, {"flags": flags})
        if output is not None:
            refuse_overwriting(Path(output), original)
        typical = _samples.calls(calibration, report["inputs"], folder / "calibration")
        trial = typical if data is None else _samples.calls(data, report["inputs"], folder / "data")

        quantizer = Quantizer(original, report, flags, quantized)
        float_layers = quantizer.quantize(typical, kept)
        data_set = data_flags(trial, labels, folder)
        before, old = measured(original, flags, flags, trial, data_set, folder / "before")
        after, new = measured(quantized, flags, int8_flags, trial, data_set, folder / "after")
        errors, ranked_on = ({}, 0) if ranking_samples == 0 else quantizer.errors(trial, ranking_samples)
        layers = [Layer(name, quantizer.operators[name], error) for name, error in errors.items()]

        contents = quantized.read_bytes()
        if output is not None:
            write_model(Path(output), contents)
        changes = (
            np.abs(a.astype(float) - b.astype(float)).max(initial=0) for a, b in zip(old, new, strict=True)
        )
        return Quantized(
            contents,
            before,
            after,
            agreement(old, new, sample_shape(trial)),
            largest_error=float(np.fromiter(changes, float).max()),
            layers=tuple(sorted(layers, key=lambda layer: -layer.error)),
            ranking_samples=ranked_on,
            keep_float=kept,
            float_layers=tuple(float_layers),
        )


def for_both_models(flags: list[str]) -> list[str]:
    """Without those that the float model may be refused for. They change the C's size, and not its results."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--quantized-io", action="store_true")
    parser.add_argument("--ram-budget", nargs="?")
    parser.add_argument("--flash-budget", nargs="?")
    return parser.parse_known_args(flags)[1]


def refuse_overwriting(output: Path, model: Path) -> None:
    if not output.exists():
        return
    import onnx

    from ._files import external_files

    try:
        locations = set(external_files(onnx.load(model, format="protobuf", load_external_data=False)))
    except Exception as cause:
        raise RefusedError(f"{model} is no ONNX model: {cause}") from None
    for source in [model, *(model.parent / location for location in locations)]:
        if source.exists() and source.samefile(output):
            raise RefusedError(
                f"{output} holds the float model, and would be overwritten", remedy="choose another path"
            )


def agreement(old: NDArray[Any], new: NDArray[Any], input_shape: tuple[int, ...]) -> float | None:
    """Takes the outputs of all calls, and the shape of one call's input. Classes are read as for the accuracy."""
    has_batch = len(input_shape) > 1 and old.shape[1:2] == input_shape[:1]
    widths = [extent for extent in old.shape[1 + has_batch :] if extent > 1]
    is_float = old.dtype.kind == "f"
    if widths and (is_float or old.dtype.itemsize == 1):
        stays = old.reshape(-1, widths[-1]).argmax(1) == new.reshape(-1, widths[-1]).argmax(1)
    elif not is_float:
        stays = old == new
    elif np.all((old >= 0) & (old <= 1)):
        stays = (old > 0.5) == (new > 0.5)
    else:
        return None
    return float(np.mean(stays))


def sample_shape(calls: Calls) -> tuple[int, ...]:
    return tuple(next(iter(calls.values())).shape[1:])


def data_flags(trial: Calls, labels: ArrayLike | None, folder: Path) -> list[str]:
    first = next(iter(trial.values()))
    flags = [f"--input={name}={array.filename}" for name, array in trial.items()]
    # This makes the files a data set even for a model with state.
    flags.append(f"--data={first.filename}")
    if labels is not None:
        known = np.asarray(labels)
        (batch,) = sample_shape(trial)[:1] or (1,)
        if batch > 1 and len(known) == len(first) * batch:
            # Each call has the labels of its batch.
            known = known.reshape(-1, batch, *known.shape[1:])
        np.save(folder / "labels.npy", known)
        flags.append(f"--labels={folder / 'labels.npy'}")
    return flags


def first_call(model: Path, flags: list[str], trial: Calls, folder: Path) -> list[str]:
    """The flags that give the C its first sample, in the types that it takes."""
    values = {name: np.asarray(array[0]) for name, array in trial.items()}
    if "--quantized-io" in flags:
        for port in _compile.write([str(model)], folder / "model.c", folder, {"flags": flags})["inputs"]:
            if (steps := port["quantization"]) and port["type"] == "i8":
                rounded = np.rint(values[port["name"]] / steps["scale"]) + steps["zero_point"]
                values[port["name"]] = rounded.clip(-128, 127).astype(np.int8)
    for n, value in enumerate(values.values()):
        np.save(folder / f"{n}.npy", value)
    return [f"--input={name}={folder / f'{n}.npy'}" for n, name in enumerate(values)]


def measured(
    model: Path, run_flags: list[str], flags: list[str], trial: Calls, data_set: list[str], folder: Path
) -> tuple[Figures, NDArray[Any]]:
    """Also gives the first output of every call. `run_flags` give the C the float model's interface."""
    folder.mkdir()
    costs: dict[str, Any] = {}
    _command.call(["bench", model, "--seconds=0.25", *flags, *first_call(model, flags, trial, folder)], costs)
    found: dict[str, Any] = {}
    _command.call(["run", model, f"--output-dir={folder / 'outputs'}", *run_flags, *data_set], found)
    accuracy = found["correct"] / found["labels"] if found["labels"] else None
    figures = Figures(
        accuracy, costs["flash_bytes"], costs["ram_bytes"], costs.get("seconds"), costs.get("instructions")
    )
    # NumPy's argmax would copy a mapping that is read-only.
    return figures, np.load(found["files"][0], mmap_mode="c")


def write_model(path: Path, contents: bytes) -> None:
    try:
        # A link stays a link.
        path = path.resolve()
        write_whole(path, contents)
    except OSError as cause:
        raise ToolError(f"cannot write {path}: {cause.strerror}") from None

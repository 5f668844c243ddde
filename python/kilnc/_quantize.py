"""`kilnc.quantize`: ONNX Runtime's quantiser, and what its result changes in the C."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _buffers, _calibration, _command, _compile
from ._errors import RefusedError, ToolError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Samples = ArrayLike | Mapping[str, ArrayLike] | Iterable[ArrayLike] | Iterable[Mapping[str, ArrayLike]]
Arrays = dict[str, NDArray[Any]]
# The first with a scale for each channel.
LEAST_OPSET = 13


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
class Quantized:
    """It prints as a table."""

    model: bytes = field(repr=False)
    before: Figures
    after: Figures
    agreement: float | None
    """The share of the first output's classes that stay. None if it is one number, and no class or probability."""
    largest_error: float
    """The greatest change in the first output."""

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
        return f"{table}{stays}the largest change is {self.largest_error:.2g}"


def quantize(
    model: _command.Model,
    calibration: Samples,
    output: _command.File | None = None,
    *,
    data: Samples | None = None,
    labels: ArrayLike | None = None,
    **options: Unpack[_command.Options],
) -> Quantized:
    """Quantises a float ONNX model to int8, and measures both. With `output`, also writes the new model there.

    `calibration` is some hundred typical samples: an array with a leading sample axis, one for each input's
    name, or an iterable of single samples. Both models are tried on `data`, by default the same, and `labels`.
    With `state` or `stream`, the samples are consecutive calls.
    """
    options.setdefault("target", "native")
    with tempfile.TemporaryDirectory(prefix="kilnc-") as name:
        folder = Path(name)
        original, quantized = _command.model_file(model, folder), folder / "int8.onnx"
        report = _compile.write([str(original)], folder / "model.c", folder, options)
        if output is not None:
            refuse_overwriting(Path(output), original)
        flags, ports = _command.flags(options, folder), report["inputs"]
        typical = calls(calibration, ports)
        run_quantizer(original, typical, report, flags, quantized)

        trial = typical if data is None else calls(data, ports)
        batch = next(iter(trial.values())).shape[1:2] or (1,)
        if labels is not None:
            # Each call has the labels of its batch.
            known = np.asarray(labels)
            is_batched = len(known) == len(next(iter(trial.values()))) * batch[0]
            np.save(
                folder / "labels.npy",
                known.reshape(-1, *batch, *known.shape[1:]) if is_batched and batch[0] > 1 else known,
            )
        inputs = [saved(folder / f"{n}.npy", name, array) for n, (name, array) in enumerate(trial.items())]
        first = [
            saved(folder / f"first{n}.npy", name, array[0]) for n, (name, array) in enumerate(trial.items())
        ]
        # This makes the files a data set even for a model with state.
        inputs.append(f"--data={folder / '0.npy'}")
        if labels is not None:
            inputs.append(f"--labels={folder / 'labels.npy'}")
        (before, old), (after, new) = (
            measured(path, flags, inputs, first, folder) for path in (original, quantized)
        )

        contents = quantized.read_bytes()
        if output is not None:
            write_whole(Path(output), contents)
        largest_error = np.abs(old.astype(float) - new.astype(float)).max(initial=0)
        sample_shape = next(iter(trial.values())).shape[1:]
        return Quantized(contents, before, after, agreement(old, new, sample_shape), float(largest_error))


def refuse_overwriting(output: Path, model: Path) -> None:
    if not output.exists():
        return
    with _calibration.needing_packages():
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


def calls(samples: Samples, ports: list[_buffers.Port]) -> Arrays:
    """For each input, its values in all the calls, along a new first axis."""
    names = [port["name"] for port in ports]
    given: Any = samples
    if not isinstance(given, Mapping) and not hasattr(given, "__array__"):
        each = list(given)
        given = (
            {name: [feed[name] for feed in each] for name in each[0]}
            if each and isinstance(each[0], Mapping)
            else each
        )
    if not isinstance(given, Mapping):
        given = {names[0] if names else "": given}
    if not names or not set(names) <= set(given):
        raise RefusedError(f"the samples are for {list(given)}, but the model takes {names}")
    arrays = {}
    for port in ports:
        if not _buffers.is_supported(port) or port["sequence"] or port["optional"]:
            raise RefusedError(f"the input '{port['name']}' is no plain tensor, which calibration needs")
        array, rank = np.asarray(given[port["name"]]), len(port["shape"])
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
                f"the samples of '{port['name']}' are {list(np.shape(given[port['name']]))}, but the model takes {port['shape']}"
            )
        dtype = np.dtype(_buffers.DTYPES[port["type"]])
        if (array.dtype.kind == "f") != (dtype.kind == "f"):
            raise RefusedError(
                f"the samples of '{port['name']}' are {array.dtype}, but the model takes {dtype}",
                remedy="scale and convert them as in training",
            )
        arrays[port["name"]] = np.ascontiguousarray(array, dtype)
    if len({len(array) for array in arrays.values()}) > 1:
        raise RefusedError("the inputs have different numbers of samples")
    return arrays


def run_quantizer(
    original: Path, typical: Arrays, report: dict[str, Any], flags: list[str], quantized: Path
) -> None:
    with _calibration.needing_packages():
        import onnx.version_converter
        from onnxruntime import quantization
    try:
        model = onnx.load(original)
        if any(
            entry.domain in ("", "ai.onnx") and entry.version < LEAST_OPSET for entry in model.opset_import
        ):
            model = onnx.version_converter.convert_version(model, LEAST_OPSET)
            # Before this version, every weight is an input too.
            model.ir_version = max(model.ir_version, 4)
        weights = {weight.name for weight in model.graph.initializer}
        for value in [value for value in model.graph.input if value.name in weights]:
            model.graph.input.remove(value)
        feeds = _calibration.feeds(model, typical, report, flags)
        onnx.save(model, quantized)
        # This folds batch normalisation into the weights, where it would else stay in float.
        quantization.quant_pre_process(quantized, quantized, skip_symbolic_shape=True)
        quantization.quantize_static(
            quantized,
            quantized,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
        )
    except Exception as cause:
        raise ToolError(f"ONNX Runtime's quantiser failed: {cause}") from cause


def saved(path: Path, name: str, array: NDArray[Any]) -> str:
    np.save(path, array)
    return f"--input={name}={path}"


def measured(
    model: Path, flags: list[str], inputs: list[str], first: list[str], folder: Path
) -> tuple[Figures, NDArray[Any]]:
    """Also gives the first output of every call."""
    found: dict[str, Any] = {}
    _command.call(["run", model, f"--output-dir={folder / 'outputs'}", *flags, *inputs], found)
    _command.call(["bench", model, "--seconds=0.25", *flags, *first], found)
    accuracy = found["correct"] / found["labels"] if found["labels"] else None
    figures = Figures(
        accuracy, found["flash_bytes"], found["ram_bytes"], found.get("seconds"), found.get("instructions")
    )
    return figures, np.load(found["files"][0])


def write_whole(path: Path, contents: bytes) -> None:
    """A failure leaves an earlier file as it was, and a link stays a link."""
    try:
        path = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".kilnc-", dir=path.parent) as folder:
            Path(folder, "new").write_bytes(contents)
            Path(folder, "new").replace(path)
    except OSError as cause:
        raise ToolError(f"cannot write {path}: {cause.strerror}") from None

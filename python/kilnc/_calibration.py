"""Turns the calls of a compiled model into feeds of the model as exported, which the quantiser runs.

That model also takes what the C keeps to itself: carried state, whole windows and fixed values.
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._buffers import DTYPES
from ._errors import ToolError

if TYPE_CHECKING:
    import onnx

Feed = dict[str, NDArray[Any]]


@contextlib.contextmanager
def needing_packages() -> Iterator[None]:
    try:
        yield
    except ImportError as cause:
        raise ToolError(
            f"quantising needs {cause.name}", remedy="run `pip install onnx onnxruntime`"
        ) from None


def feeds(
    model: onnx.ModelProto, calls: Mapping[str, NDArray[Any]], report: dict[str, Any], flags: list[str]
) -> Iterator[Feed]:
    """`calls` holds each parameter's values along a first axis. The calls follow a reset."""
    import onnxruntime

    inputs = {info.name: info.type.tensor_type for info in model.graph.input}
    windows = {
        name: int(axis) for name, _, axis in (place.rpartition(":") for place in settings(flags, "--stream"))
    }
    carried = carried_states(report)

    feed = {state["name"]: initial(state) for state in report["state"] if state["name"] in carried}
    for name, text in settings(flags, "--input-value").items():
        feed[name] = fixed_value(inputs[name], text)
    for name, axis in windows.items():
        shape = list(calls[name].shape[1:])
        shape[axis] = window_extent(inputs, name, axis, settings(flags, "--input-dim"))
        feed[name] = np.zeros(shape, calls[name].dtype)
    if carried:
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for call in zip(*calls.values(), strict=True):
        for name, value in zip(calls, call, strict=True):
            feed[name] = slid(feed[name], value, windows[name]) if name in windows else np.asarray(value)
        yield dict(feed)
        if carried:
            feed.update(zip(carried, session.run(list(carried.values()), feed), strict=True))


def carried_states(report: dict[str, Any]) -> dict[str, str]:
    """The output that becomes each input of the next call."""
    return {state["name"]: state["output"] for state in report["state"] if state["kind"] == "carried"}


def settings(flags: list[str], flag: str) -> dict[str, str]:
    """What each use of a flag has before and after its last `=`. The command has checked them."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, action="append", default=[], dest="uses")
    return dict(use.rsplit("=", 1) for use in parser.parse_known_args(flags)[0].uses)


def initial(state: dict[str, Any]) -> NDArray[Any]:
    shape = list(state["shape"])
    if state["axis"] is not None:
        # It grows along this axis.
        shape[state["axis"]] = 0
    return np.zeros(shape, DTYPES[state["type"]])


def window_extent(
    inputs: Mapping[str, onnx.TypeProto.Tensor], name: str, axis: int, pins: dict[str, str]
) -> int:
    """It is declared, or pinned: at its place, by its name, or at another place with that name."""
    if (place := f"{name}:{axis}") in pins:
        return int(pins[place])
    dim = inputs[name].shape.dim[axis]
    if dim.HasField("dim_value"):
        return int(dim.dim_value)
    keys = [dim.dim_param]
    for other, declared in inputs.items():
        keys += [
            f"{other}:{n}" for n, same in enumerate(declared.shape.dim) if same.dim_param == dim.dim_param
        ]
    return next(int(pins[key]) for key in keys if key in pins)


def slid(window: NDArray[Any], new: NDArray[Any], axis: int) -> NDArray[Any]:
    """The window without its oldest positions, and with the new ones."""
    return np.concatenate([np.delete(window, slice(new.shape[axis]), axis), new], axis)


def fixed_value(declared: onnx.TypeProto.Tensor, text: str) -> NDArray[Any]:
    from onnx.helper import tensor_dtype_to_np_dtype

    elements = np.array(
        [number(word) for word in text.split(",")], tensor_dtype_to_np_dtype(declared.elem_type)
    )
    if not declared.HasField("shape"):
        return elements.squeeze()
    # The first open axis takes the values that the others leave.
    open_extents = iter([-1])
    return elements.reshape([dim.dim_value or next(open_extents, 1) for dim in declared.shape.dim])


def number(word: str) -> float:
    word = word.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("+-").isdigit() else float(word)

"""Compiles ONNX and TFLite models to plain C, and runs that C on NumPy arrays.

kilnc.compile("model.onnx", "net.c", target="native", input_dims={"batch": 1})
(probabilities,) = kilnc.Session("model.onnx").run(None, {"image": image})
"""

from ._compile import Compiled, compile
from ._errors import (
    DefinitionError,
    Error,
    InternalError,
    MismatchError,
    RefusedError,
    StatusError,
    ToolError,
)
from ._quantize import Figures, Layer, Quantized, quantize
from ._session import Entry, Port, Session, load

__all__ = [
    "Compiled",
    "DefinitionError",
    "Entry",
    "Error",
    "Figures",
    "InternalError",
    "Layer",
    "MismatchError",
    "Port",
    "Quantized",
    "RefusedError",
    "Session",
    "StatusError",
    "ToolError",
    "compile",
    "load",
    "quantize",
]

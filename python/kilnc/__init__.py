"""Compiles ONNX models to plain C, and runs that C on NumPy arrays.

kilnc.compile("model.onnx", "net.c", target="native", input_dims={"batch": 1})
(probabilities,) = kilnc.Session("model.onnx").run(None, {"image": image})
"""

from ._command import Error
from ._compile import Compiled, compile
from ._session import Port, Session

__all__ = ["Compiled", "Error", "Port", "Session", "compile"]

"""`linalg_structured_op`, and the op that it makes of a function."""

from __future__ import annotations

import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .. import _buffers, _building, _command, _library
from .._errors import RefusedError
from .._toolchain import Compiler
from ._definition import CURRENT, Definition, directive
from ._operands import Operand, ScalarDef, TensorDef
from ._text import HEADER, Place, checked_name, refusal
from ._values import Function, number

TYPE_NAMES = {np.dtype(dtype): name for name, dtype in _buffers.DTYPES.items() if name != "string"}
FIXED_TYPES = (
    {name: dtype for dtype, name in TYPE_NAMES.items()}
    | {name.upper(): np.dtype(_buffers.DTYPES[name]) for name in ("i32", "i64", "f32", "f64")}
    | {"i1": np.dtype(bool)}
)


class DefinedOpCallable:
    """An op. Pass it in `ops=`, or call it on arrays."""

    def __init__(self, definition: Definition, operands: Sequence[Operand]) -> None:
        self.op_name, self.__doc__ = definition.name, definition.doc
        self._text, self._operands = definition.text(), operands
        self._built: dict[tuple[str, ...], _library.Library] = {}

    def __repr__(self) -> str:
        return f"<op {self.op_name}>"

    def op_source(self) -> str:
        """A file's content for `--ops`."""
        return HEADER + self._text

    def to_yaml(self) -> str:
        """The op as LLVM's YAML. Like every use of an op, this checks it."""
        return self._printed("yaml")

    def to_text(self) -> str:
        """The op in kilnc's op language."""
        return self._printed("show")

    def _printed(self, command: str) -> str:
        with tempfile.TemporaryDirectory(prefix="kilnc-") as folder:
            return _command.call(["op", command, *_command.op_files([self], Path(folder))])

    def __call__(self, *ins: Any, outs: Sequence[Any] = (), **attributes: Any) -> Any:
        """Gives the output, or a tuple of several. It is compiled once for each set of shapes and attributes.

        As in MLIR, `outs` gives the outputs' types and shapes, and a reduction starts from its values. They are
        not changed. Without it they are inferred. `link=` names the files of an `extern` function.
        """
        inputs = [
            o
            for o in self._operands
            if isinstance(o, TensorDef)
            and not o.output
            or isinstance(o, ScalarDef)
            and o.default is None
            and o.name not in attributes
        ]
        outputs = [o for o in self._operands if isinstance(o, TensorDef) and o.output]
        outs = [outs] if isinstance(outs, np.ndarray) else outs
        for what, wanted, given in ("inputs", inputs, ins), ("outputs", outputs, outs or outputs):
            if len(wanted) != len(given):
                names = ", ".join(operand.name for operand in wanted)
                raise RefusedError(
                    f"`{self.op_name}` has {len(wanted)} {what} ({names}), but is given {len(given)}"
                )
        arrays = as_arrays([*zip(inputs, ins, strict=True), *zip(outputs, outs, strict=False)])
        if not any(operand.name == "emit_generic" for operand in self._operands):
            attributes.pop("emit_generic", None)
        link = () if any(operand.name == "link" for operand in self._operands) else attributes.pop("link", ())
        flags = [f"--type={name}={type_text(name, array)}" for name, array in arrays.items()]
        flags += [f"--attr={name}={attribute_text(value)}" for name, value in attributes.items()]
        library = self._build([*flags, *["--accumulate"] * bool(outs)], _command.paths(link))
        # The starting values follow the inputs.
        starts = {f"{output.name}_initial": arrays[output.name] for output in outputs if outs}
        ports = [port["name"] for port in library.report["inputs"]]
        results = library.run(
            library.report,
            [arrays[name] if n < len(inputs) else starts[name] for n, name in enumerate(ports)],
        )
        return results[0] if len(results) == 1 else tuple(results)

    def _build(self, flags: list[str], link: list[Path]) -> _library.Library:
        key = (*flags, *map(os.fspath, link))
        if key not in self._built:
            with tempfile.TemporaryDirectory(prefix="kilnc-") as name:
                source, report = Path(name, "model.c"), Path(name, "report.json")
                command: list[_command.File] = [
                    "op",
                    "compile",
                    *_command.op_files([self], Path(name)),
                    self.op_name,
                    source,
                ]
                _command.call([*command, "--quiet", "--target=native", f"--report={report}", *flags])
                built = _building.build(source, _command.read_report(report), Compiler(), link)
                self._built[key] = _library.Library(built)
        return self._built[key]


def as_arrays(given: Sequence[tuple[TensorDef | ScalarDef, Any]]) -> dict[str, NDArray[Any]]:
    """Python's own numbers and lists take the operand's type, where that is fixed or an array tells it."""
    known = FIXED_TYPES | {
        o.type_var.name: value.dtype
        for o, value in given
        if hasattr(value, "dtype") and o.type_var.name not in FIXED_TYPES
    }
    arrays = {}
    for operand, value in given:
        array = np.asarray(value)
        dtype = known.get(operand.type_var.name, array.dtype)
        takes_type = not hasattr(value, "dtype") and (array.dtype.kind != "f" or dtype.kind == "f")
        arrays[operand.name] = np.asarray(value, dtype) if takes_type else array
    return arrays


def type_text(name: str, array: NDArray[Any]) -> str:
    if array.dtype not in TYPE_NAMES:
        raise RefusedError(f"`{name}` has the type {array.dtype}", remedy="pass bools, integers or floats")
    return f"{TYPE_NAMES[array.dtype]}{list(array.shape)}"


def attribute_text(value: Any) -> str:
    if isinstance(value, Function | str):
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    return f"[{', '.join(map(number, value))}]" if np.ndim(value) else number(np.asarray(value).item())


Body = Callable[..., object]


@overload
def linalg_structured_op(
    dsl_func: Body, *, op_name: str | None = None, op_class_name: str | None = None
) -> DefinedOpCallable: ...
@overload
def linalg_structured_op(
    *, op_name: str | None = None, op_class_name: str | None = None
) -> Callable[[Body], DefinedOpCallable]: ...
def linalg_structured_op(
    dsl_func: Body | None = None, *, op_name: str | None = None, op_class_name: str | None = None
) -> Any:
    """Makes an op of a function, by running it once. Its parameters' defaults are the operands."""
    if dsl_func is None:
        return functools.partial(linalg_structured_op, op_name=op_name, op_class_name=op_class_name)
    name = checked_name(op_name or dsl_func.__name__)
    definition = Definition(name, inspect.getdoc(dsl_func) or "", Place.of_caller())
    operands = {each.name: each.default for each in inspect.signature(dsl_func).parameters.values()}
    for parameter, operand in operands.items():
        if not isinstance(operand, Operand):
            raise refusal(
                f"the parameter `{parameter}` is no operand",
                "give it a TensorDef, a ScalarDef or an attribute as its default",
            )
        definition.operands[parameter] = operand.attach(checked_name(parameter), definition)
    outer = CURRENT.set(definition)
    try:
        directive("class", op_class_name or name.title().replace("_", "") + "Op")
        dsl_func()
    finally:
        CURRENT.reset(outer)
    return DefinedOpCallable(definition, list(operands.values()))

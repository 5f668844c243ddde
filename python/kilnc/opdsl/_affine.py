"""Shapes and subscripts: expressions of dimensions, symbols and integers."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

from ._text import Text, checked_name, refusal


class Subscriptable(Text):
    """A value, which may stand in a subscript."""


def affine(operand: object) -> Text:
    if isinstance(operand, AffineExprDef | Subscriptable):
        return operand
    if isinstance(operand, numbers.Integral):
        return AffineExprDef(str(int(operand)))
    raise refusal(
        f"{operand!r} cannot be an extent or a subscript",
        "use D.name, S.name, an integer or an integer's value",
    )


def _operator(mark: str, reflected: bool = False) -> Callable[[AffineExprDef, object], AffineExprDef]:
    def combine(self: AffineExprDef, other: object) -> AffineExprDef:
        left, right = (affine(other), self) if reflected else (self, affine(other))
        return AffineExprDef("(", left, f" {mark} ", right, ")")

    return combine


class AffineExprDef(Text):
    """As in MLIR, `//` rounds down and `/` rounds up."""

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __floordiv__, __truediv__, __mod__ = _operator("floordiv"), _operator("ceildiv"), _operator("mod")

    def __neg__(self) -> AffineExprDef:
        return self * -1


class Named(AffineExprDef):
    """There is one of each name, so it has no line of its own."""

    name: str
    _known: ClassVar[dict[tuple[type, str], Any]] = {}

    def __new__(cls, name: str) -> Any:
        return cls._known.setdefault((cls, checked_name(name)), super().__new__(cls))

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class DimDef(Named):
    """A dimension of the iteration."""


class SymbolDef(Named):
    """A size, or an element of an index attribute."""


Kind = TypeVar("Kind", bound=Named)


class _ByAttribute(Generic[Kind]):
    def __init__(self, kind: type[Kind]) -> None:
        self.__kind = kind

    def __getattr__(self, name: str) -> Kind:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__kind(name)


D = _ByAttribute(DimDef)
S = _ByAttribute(SymbolDef)

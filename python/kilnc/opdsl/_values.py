"""Scalar expressions, and the functions that make them."""

from __future__ import annotations

import math
import numbers
import struct
from collections.abc import Callable
from typing import Any, NoReturn

from ._affine import AffineExprDef, DimDef, Subscriptable, SymbolDef
from ._text import Text, listed, refusal
from ._types import TypeVar


def number(value: object) -> str:
    """As MLIR's syntax has it, which spells what is not finite in bits."""
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if not isinstance(value, numbers.Real):
        raise refusal(f"{value!r} is not a number")
    return repr(float(value)) if math.isfinite(value) else f"0x{struct.pack('>d', value).hex().upper()} : f64"


def value_of(operand: object) -> Text:
    """A plain number takes the type of what it is combined with."""
    if isinstance(operand, TensorExpression):
        return operand
    if isinstance(operand, AffineExprDef):
        raise refusal(f"`{operand}` is not a value", "write index(D.name) or index(S.name), and cast it")
    if not isinstance(operand, numbers.Real):
        raise refusal(
            f"a {type(operand).__name__} is not a value", "subscript a tensor, as in X[D.i] or X[None]"
        )
    if not isinstance(operand, numbers.Integral) and not math.isfinite(operand):
        raise refusal(f"{operand} needs a type", f"write TypeFn.cast_signed(T, const(float('{operand}')))")
    return Text(number(operand))


def _operator(function: str, reflected: bool = False) -> Callable[[TensorExpression, object], Any]:
    def combine(self: TensorExpression, other: object) -> Any:
        if isinstance(other, AffineExprDef) and function in ("add", "sub", "mul"):
            return NotImplemented
        return Call(BinaryFnType(function), *((other, self) if reflected else (self, other)))

    return combine


class TensorExpression(Subscriptable):
    """A value. The operators read integers as signed, and comparisons give bools."""

    # NumPy's scalars then leave their operators to this class.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("powf"), _operator("powf", reflected=True)
    __and__, __rand__ = _operator("bit_and"), _operator("bit_and", reflected=True)
    __or__, __ror__ = _operator("bit_or"), _operator("bit_or", reflected=True)
    __xor__, __rxor__ = _operator("bit_xor"), _operator("bit_xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", reflected=True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: object) -> Any:
        return BinaryFn.equal(self, other)

    def __ne__(self, other: object) -> Any:
        return BinaryFn.not_equal(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> TensorExpression:
        return BinaryFn.mul(-1, self)

    def __abs__(self) -> TensorExpression:
        return UnaryFn.abs(self)

    def __invert__(self) -> TensorExpression:
        return UnaryFn.bit_not(self)

    def __bool__(self) -> NoReturn:
        raise refusal(
            "a value is not known while the op is defined, so Python cannot branch on it",
            "use TernaryFn.select, BinaryFn.max_signed, and `&`, `|` or `~` on conditions",
        )


class Call(TensorExpression):
    def __init__(self, function: Function, *operands: object, to: TypeVar | None = None) -> None:
        arguments: list[str | Text] = [repr(to)] if to else []
        super().__init__(f"{function.fn_name}(", *listed([*arguments, *map(value_of, operands)]), ")")
        self.function = function


class const(TensorExpression):
    """An `f64` or an `i64`."""

    def __init__(self, value: float) -> None:
        super().__init__(f"const({number(value)})")


class index(TensorExpression):
    """The value of a dimension or of a symbol. Cast it before use."""

    def __init__(self, dim: DimDef | SymbolDef) -> None:
        if not isinstance(dim, DimDef | SymbolDef):
            raise refusal(f"index takes one dimension or symbol, not {dim!r}")
        super().__init__(*(("index(", dim, ")") if isinstance(dim, DimDef) else (dim,)))


class Reduction(TensorExpression):
    """Without dimensions, it is over those that the tensor being assigned lacks."""

    def __init__(self, function: Function, dims: tuple[DimDef, ...] | None, term: object) -> None:
        over = [] if dims is None else ["[", *listed(dims), "]"]
        super().__init__(f"reduce {function.fn_name}", *over, "(", value_of(term), ")")


class Function:
    def __init__(self, fn_name: str) -> None:
        self.fn_name = fn_name

    def __repr__(self) -> str:
        return self.fn_name


class UnaryFnType(Function):
    def __call__(self, arg: object) -> TensorExpression:
        return Call(self, arg)


class BinaryFnType(Function):
    def __call__(self, arg0: object, arg1: object) -> TensorExpression:
        return Call(self, arg0, arg1)


class TernaryFnType(Function):
    def __call__(self, arg0: object, arg1: object, arg2: object) -> TensorExpression:
        return Call(self, arg0, arg1, arg2)


class TypeFnType(Function):
    def __call__(self, type_var: TypeVar, arg: object) -> TensorExpression:
        return Call(self, arg, to=checked_type(type_var))


class ReduceFnType:
    def __init__(self, binary_fn: BinaryFnType) -> None:
        self.binary_fn = binary_fn

    def __getitem__(self, dims: DimDef | tuple[DimDef, ...]) -> Callable[[object], TensorExpression]:
        over = checked_dims(dims if isinstance(dims, tuple) else (dims,))
        return lambda term: Reduction(self.binary_fn, over, term)


def checked_type(type_var: object) -> TypeVar:
    if not isinstance(type_var, TypeVar):
        raise refusal(f"{type_var!r} is not a type variable", "use T, F32, TV.i16 or TV.Name")
    return type_var


def checked_dims(dims: tuple[DimDef, ...]) -> tuple[DimDef, ...]:
    if not all(isinstance(dim, DimDef) for dim in dims):
        raise refusal(f"expected dimensions such as D.k, found {list(dims)}")
    return dims


class UnaryFn:
    exp = UnaryFnType("exp")
    log = UnaryFnType("log")
    abs = UnaryFnType("abs")
    ceil = UnaryFnType("ceil")
    floor = UnaryFnType("floor")
    negf = UnaryFnType("negf")
    reciprocal = UnaryFnType("reciprocal")
    round = UnaryFnType("round")
    sqrt = UnaryFnType("sqrt")
    rsqrt = UnaryFnType("rsqrt")
    square = UnaryFnType("square")
    tanh = UnaryFnType("tanh")
    erf = UnaryFnType("erf")
    sin = UnaryFnType("sin")
    cos = UnaryFnType("cos")
    bit_not = UnaryFnType("bit_not")


class BinaryFn:
    add = BinaryFnType("add")
    sub = BinaryFnType("sub")
    mul = BinaryFnType("mul")
    div = BinaryFnType("div")
    div_unsigned = BinaryFnType("div_unsigned")
    max_signed = BinaryFnType("max_signed")
    min_signed = BinaryFnType("min_signed")
    max_unsigned = BinaryFnType("max_unsigned")
    min_unsigned = BinaryFnType("min_unsigned")
    powf = BinaryFnType("powf")
    atan2 = BinaryFnType("atan2")
    bit_and = BinaryFnType("bit_and")
    bit_or = BinaryFnType("bit_or")
    bit_xor = BinaryFnType("bit_xor")
    shift_left = BinaryFnType("shift_left")
    shift_right = BinaryFnType("shift_right")
    shift_right_unsigned = BinaryFnType("shift_right_unsigned")
    equal = BinaryFnType("equal")
    not_equal = BinaryFnType("not_equal")
    less = BinaryFnType("less")
    less_equal = BinaryFnType("less_equal")
    greater = BinaryFnType("greater")
    greater_equal = BinaryFnType("greater_equal")
    less_unsigned = BinaryFnType("less_unsigned")
    less_equal_unsigned = BinaryFnType("less_equal_unsigned")
    greater_unsigned = BinaryFnType("greater_unsigned")
    greater_equal_unsigned = BinaryFnType("greater_equal_unsigned")


class TernaryFn:
    select = TernaryFnType("select")


class TypeFn:
    cast_signed = TypeFnType("cast_signed")
    cast_unsigned = TypeFnType("cast_unsigned")


class ReduceFn:
    add = ReduceFnType(BinaryFn.add)
    mul = ReduceFnType(BinaryFn.mul)
    max_signed = ReduceFnType(BinaryFn.max_signed)
    min_signed = ReduceFnType(BinaryFn.min_signed)
    max_unsigned = ReduceFnType(BinaryFn.max_unsigned)
    min_unsigned = ReduceFnType(BinaryFn.min_unsigned)

"""What an op takes and gives: the defaults of its function's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType

from ._affine import AffineExprDef, DimDef, SymbolDef, affine
from ._definition import Definition, current
from ._text import Text, listed, refusal, user_frame
from ._types import TypeVar
from ._values import (
    BinaryFn,
    BinaryFnType,
    Call,
    Function,
    ReduceFnType,
    Reduction,
    TensorExpression,
    TernaryFnType,
    TypeFnType,
    UnaryFnType,
    checked_dims,
    checked_type,
    number,
    value_of,
)

Subscript = AffineExprDef | TensorExpression | int
Subscripts = Subscript | tuple[Subscript, ...] | EllipsisType | None


class Operand:
    declaration: Text
    """What follows its name."""
    name = ""
    owner: Definition | None = None
    prefix = ""

    def attach(self, name: str, owner: Definition) -> Text:
        if self.owner is not None:
            raise refusal(
                f"the operand `{name}` is already `{self.name}` of {self.owner.name}", "make a new one"
            )
        self.name, self.owner = name, owner
        declared = Text(f"{self.prefix}{name}: ", self.declaration)
        declared.place = self.declaration.place
        return declared


class TensorUse(TensorExpression):
    """An element. `+=` and `*=` on one of a tensor that is not yet assigned are reductions."""

    def __init__(self, tensor: TensorDef, subscripts: Subscripts) -> None:
        each = (
            ()
            if subscripts is None or subscripts is ...
            else subscripts
            if isinstance(subscripts, tuple)
            else (subscripts,)
        )
        super().__init__(f"{tensor.name}[", *listed(map(affine, each)), "]")
        self.is_open = bool(tensor.prefix) and not tensor.is_assigned

    def __iadd__(self, term: object) -> TensorExpression:
        return Reduction(BinaryFn.add, None, term) if self.is_open else BinaryFn.add(self, term)

    def __imul__(self, term: object) -> TensorExpression:
        return Reduction(BinaryFn.mul, None, term) if self.is_open else BinaryFn.mul(self, term)


class TensorDef(Operand):
    """A tensor. If no tensor of an op has a shape, the op applies point by point to any rank.

    One with `index_dims` is never read: its extents are those of these dimensions.
    """

    def __init__(
        self,
        type_var: TypeVar,
        *shape: AffineExprDef | int,
        index_dims: Sequence[DimDef] | None = None,
        output: bool = False,
    ) -> None:
        dims = [" index_dims[", *listed(checked_dims(tuple(index_dims))), "]"] if index_dims else []
        self.declaration = Text(f"{checked_type(type_var)}[", *listed(map(affine, shape)), "]", *dims)
        self.type_var, self.output, self.is_assigned = type_var, output, False
        self.prefix = "out " if output else ""

    def __getitem__(self, subscripts: Subscripts) -> TensorExpression:
        if self.owner is not current():
            raise refusal(
                "this tensor is no operand of the op", "make it a parameter's default, or a LocalDef"
            )
        return TensorUse(self, subscripts)

    def __setitem__(self, subscripts: Subscripts, value: object) -> None:
        statement = Text(self[subscripts], " = ", value_of(value))
        for part in statement.walk():
            if isinstance(part, Call) and not isinstance(part.function, Operand):
                if part.function.fn_name in current().function_attributes:
                    raise refusal(
                        f"the attribute `{part.function}` hides that function", "rename the attribute"
                    )
        current().body.append(statement)
        self.is_assigned = True

    # Python would otherwise iterate by subscripts, without end.
    __iter__ = None


class LocalDef(TensorDef):
    """A tensor made in the op's body, for an intermediate result or a C function's working memory."""

    def __init__(self, type_var: TypeVar, *shape: AffineExprDef | int) -> None:
        super().__init__(type_var, *shape)
        self.prefix, definition = "local ", current()
        line = user_frame().f_lineno
        name = f"local_{len(definition.local_names)}_of_line_{line}"
        definition.local_names.append(name)
        definition.body.append(self.attach(name, definition))


class ScalarDef(Operand, TensorExpression):
    """A number. With a default it is no input, but an attribute."""

    def __init__(self, type_var: TypeVar, default: float | None = None) -> None:
        super().__init__()
        self.declaration = Text(
            f"{checked_type(type_var)}" + ("" if default is None else f" = {number(default)}")
        )
        self.type_var, self.default = type_var, default

    def attach(self, name: str, owner: Definition) -> Text:
        self.pieces = (f"{name}[]",)
        return super().attach(name, owner)


class IndexAttrDef(Operand):
    """An attribute that sets symbols, such as strides."""

    def __init__(self, *sizes: SymbolDef, default: Sequence[int]) -> None:
        if not all(isinstance(size, SymbolDef) for size in sizes):
            raise refusal(f"an index attribute holds symbols such as S.SH, not {list(sizes)}")
        self.declaration = Text("index[", *listed(sizes), "] = [", *listed(map(number, default)), "]")


class FunctionAttribute(Operand, Function):
    kind: str

    def __init__(self, default: Function) -> None:
        if not isinstance(default, Function):
            raise refusal(f"the default must be a {self.kind} function, not {default!r}")
        super().__init__("")
        self.declaration = Text(f"{self.kind}_fn = {default.fn_name}")

    def attach(self, name: str, owner: Definition) -> Text:
        self.fn_name = name
        owner.function_attributes.append(name)
        return super().attach(name, owner)


class UnaryFnAttrDef(FunctionAttribute, UnaryFnType):
    kind = "unary"


class BinaryFnAttrDef(FunctionAttribute, BinaryFnType):
    kind = "binary"

    def __getitem__(self, dims: DimDef | tuple[DimDef, ...]) -> Callable[[object], TensorExpression]:
        return ReduceFnType(self)[dims]


class TernaryFnAttrDef(FunctionAttribute, TernaryFnType):
    kind = "ternary"


class TypeFnAttrDef(FunctionAttribute, TypeFnType):
    kind = "type"

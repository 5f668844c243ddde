"""Type variables."""

from ._text import checked_name

ELEMENT_TYPES = "bool i1 i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64".split()


class TypeVar:
    """Any element type, the same wherever it stands in one op. `I32`, `I64`, `F32`, `F64` and the names of
    kilnc's types, as in `TV.i16`, are those types."""

    def __init__(self, name: str) -> None:
        self.name = checked_name(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TypeVar) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        # The op language's variables start with a capital letter.
        return self.name if self.name[0].isupper() or self.name in ELEMENT_TYPES else f"Type_{self.name}"


class _TypeVars:
    def __getattr__(self, name: str) -> TypeVar:
        if name.startswith("__"):
            raise AttributeError(name)
        return TypeVar(name)


TV = _TypeVars()
I32, I64, F32, F64 = TV.I32, TV.I64, TV.F32, TV.F64
T, U, V = TV.T, TV.U, TV.V

"""The op that is being defined, its directives, and its text."""

from __future__ import annotations

from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass, field

from ._affine import DimDef, Named, SymbolDef
from ._text import Place, Text, checked_name, listed, refusal
from ._values import checked_dims

AFFINE_KEYWORDS = ("mod", "floordiv", "ceildiv")


@dataclass
class Definition:
    name: str
    doc: str
    place: Place
    operands: dict[str, Text] = field(default_factory=dict)
    local_names: list[str] = field(default_factory=list)
    function_attributes: list[str] = field(default_factory=list)
    body: list[Text] = field(default_factory=list)
    domain: Text | None = None

    def text(self) -> str:
        """The op in the op language."""
        signature = Text(*listed(self.operands.values()))
        named = {part for text in (signature, *self.body) for part in text.walk() if isinstance(part, Named)}
        # MLIR orders the dimensions by name, unless `domain` does.
        dims = sorted((part for part in named if isinstance(part, DimDef)), key=lambda dim: dim.name)
        order = self.domain or Text("domain(", *listed(dims), ")")
        spellings = spelled(
            {*named, *(part for part in order.walk() if isinstance(part, Named))},
            [*self.operands, *self.local_names],
        )
        written = [
            self.place.comment(),
            *(f"/// {line}\n" for line in self.doc.splitlines()),
            f"op {self.name}(",
        ]
        statements: list[str | Text] = [piece for text in (order, *self.body) for piece in (text, ";")]
        pending: list[str | Text] = [signature, ") {", *statements, "}\n"][::-1]
        place = self.place
        while pending:
            piece = pending.pop()
            if isinstance(piece, str | Named):
                written.append(piece if isinstance(piece, str) else spellings[piece])
                continue
            if piece.place != place:
                written.append((place := piece.place).comment())
            pending += reversed(piece.pieces)
        return "".join(written)


def spelled(named: Collection[Named], operands: Collection[str]) -> dict[Named, str]:
    """Python keeps dimensions, symbols and operands apart, where the op language has one set of names."""
    spellings, taken = {}, {*operands, *AFFINE_KEYWORDS}
    for part in sorted(named, key=lambda part: (isinstance(part, DimDef), part.name)):
        name = part.name if isinstance(part, SymbolDef) or not part.name[0].isupper() else f"d{part.name}"
        while name in taken:
            name += "_"
        spellings[part] = name
        taken.add(name)
    return spellings


CURRENT: ContextVar[Definition] = ContextVar("the op that is being defined")


def current() -> Definition:
    if (definition := CURRENT.get(None)) is None:
        raise refusal("no op is being defined", "do this in a function with @linalg_structured_op")
    return definition


@dataclass(frozen=True)
class OpInterfaceDef:
    cpp_name: str


@dataclass(frozen=True)
class OpDefinitionDef:
    def_name: str


ContractionOpInterface = OpInterfaceDef("LinalgContractionOpInterface")
ConvolutionOpInterface = OpInterfaceDef("LinalgConvolutionOpInterface")
FillOpInterface = OpInterfaceDef("LinalgFillOpInterface")
Canonicalizer = OpDefinitionDef("hasCanonicalizer")


def directive(keyword: str, *names: str) -> None:
    current().body.append(Text(f"{keyword}(", *listed(map(checked_name, names)), ")"))


def domain(*dimensions: DimDef) -> None:
    """Orders the dimensions."""
    if current().domain is not None:
        raise refusal("an op has one domain")
    current().domain = Text("domain(", *listed(checked_dims(dimensions)), ")")


def implements(*interfaces: OpInterfaceDef) -> None:
    """For MLIR. kilnc finds contractions by analysis, declared or not."""
    directive("implements", *(interface.cpp_name for interface in interfaces))


def defines(*definitions: OpDefinitionDef) -> None:
    """For MLIR."""
    directive("defines", *(definition.def_name for definition in definitions))


def extern(function: str) -> None:
    """Has your C function of this name compute the outputs. It takes the operands in order, then the symbols."""
    directive("extern", function)

"""Pieces of the op language, each with the Python line that made it."""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from .._errors import DefinitionError

HEADER = "#!kilnc.opdsl\n"
# A value that is used twice is written twice, so a chain of them doubles with each step.
MOST_PIECES = 100_000


def user_frame() -> FrameType:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame = frame.f_back
    return frame


@dataclass(frozen=True)
class Place:
    path: str
    line: int

    @staticmethod
    def of_caller() -> Place:
        frame = user_frame()
        return Place(frame.f_code.co_filename, frame.f_lineno)

    def comment(self) -> str:
        """Where the text after it comes from, for the command's errors."""
        fields = (self.path, linecache.getline(self.path, self.line).rstrip().expandtabs(4))
        path, code = ("".join(c if c.isprintable() else " " for c in field) for field in fields)
        return f"\n#@ {self.line}\t{path}\t{code}\n"


def refusal(cause: str, remedy: str | None = None) -> DefinitionError:
    place = Place.of_caller()
    message = f"{cause}\n  --> {place.path}:{place.line}" + (f"\n  help: {remedy}" if remedy else "")
    return DefinitionError(message, cause=cause, remedy=remedy)


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise refusal(
            f"{name!r} cannot be a name", "use ASCII letters, digits and `_`, and start with no digit"
        )
    return name


class Text:
    """Strings and other texts, in order."""

    def __init__(self, *pieces: str | Text) -> None:
        self.pieces, self.place = pieces, Place.of_caller()
        self.size: int = 1 + sum(piece.size for piece in pieces if isinstance(piece, Text))
        if self.size > MOST_PIECES:
            raise refusal("the expression is too large", "assign the parts that it repeats to a LocalDef")

    def walk(self) -> Iterator[Text]:
        pending = [self]
        while pending:
            yield (text := pending.pop())
            pending += [piece for piece in reversed(text.pieces) if isinstance(piece, Text)]

    def __repr__(self) -> str:
        return "".join(piece if isinstance(piece, str) else repr(piece) for piece in self.pieces)


def listed(items: Iterable[str | Text]) -> list[str | Text]:
    return [piece for item in items for piece in (", ", item)][1:]

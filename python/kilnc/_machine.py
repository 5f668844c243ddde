"""What a built library needs of a machine, and whether this one has it."""

import functools
import json
import platform
import struct
import sys
from collections.abc import Collection
from dataclasses import dataclass

from . import _command
from ._errors import RefusedError

HOST_TARGETS = ("x86-64", "aarch64", "armv7")
"""The families with instructions that a processor may lack. Other targets build as plain C here, or not at all."""

ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
"""Windows and macOS have their own names."""


@dataclass(frozen=True)
class Processor:
    targets: list[str]
    """Those whose code it runs."""
    extensions: list[str]
    """Each by the macro that a C compiler defines when it may use it, such as `__AVX2__`."""


@dataclass(frozen=True)
class Needs:
    platform: str
    target: str
    extensions: list[str]
    """Those that the C compiler was free to use, as with `-march=native`."""


@functools.cache
def processor() -> Processor:
    return Processor(**json.loads(_command.call(["processor"])))


def platform_name() -> str:
    """The system, the architecture and the width of a pointer, as in `linux-x86_64-64`."""
    architecture = platform.machine().lower()
    return f"{sys.platform}-{ARCHITECTURES.get(architecture, architecture)}-{struct.calcsize('P') * 8}"


def needs_of(target: str, compiler_macros: Collection[str] | None) -> Needs:
    """A compiler that does not list its macros may have used all that this processor has."""
    extensions = processor().extensions
    if compiler_macros is not None:
        extensions = [name for name in extensions if name in compiler_macros]
    return Needs(platform_name(), target, extensions)


def runs(target: str) -> bool:
    return target in processor().targets or not target.startswith(HOST_TARGETS)


def check(needs: Needs) -> None:
    """Refuses a saved session that would not load here, or would stop at an illegal instruction."""
    if needs.platform != platform_name():
        raise RefusedError(
            f"the session was built for {needs.platform}, and this is {platform_name()}",
            remedy="save it on a machine of this kind",
        )
    if not runs(needs.target):
        family = next(name for name in HOST_TARGETS if needs.target.startswith(name))
        raise RefusedError(
            f"the session was built for the target {needs.target}, which this processor cannot run",
            remedy=f'save a session that was made with target="{family}", which suits each processor as it runs',
        )
    if lacking := [name.strip("_") for name in needs.extensions if name not in processor().extensions]:
        raise RefusedError(
            f"the session's C compiler was free to use {', '.join(lacking)}, which this processor lacks",
            remedy="build it again without -march or the like in CC",
        )

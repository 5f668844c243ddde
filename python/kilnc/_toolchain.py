"""The user's C compiler: what tells it from another, and building a shared library with it."""

import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._errors import RefusedError, ToolError

IS_WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = ".dll" if IS_WINDOWS else ".so"
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".C", ".S")
"""Those of files that may include others."""

SETTINGS = (
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "MACOSX_DEPLOYMENT_TARGET",
    "SDKROOT",
)
"""The environment variables by which gcc and clang choose headers, libraries and their own parts."""


def _words(command: str) -> list[str]:
    # On Windows a backslash parts folders, and escapes nothing.
    return shlex.split(command.replace("\\", "/") if IS_WINDOWS else command)


def _stamp(word: str) -> tuple[str, int, int] | None:
    """What changes when the program or the file that a word names is replaced."""
    path = Path(shutil.which(word) or word.removeprefix("@"))
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


class Compiler:
    def __init__(self) -> None:
        self.words = _words(os.environ.get("CC", "")) or ["gcc" if IS_WINDOWS else "cc"]
        # Nothing goes among the words of CC, which may start with a launcher. Its own choices stand.
        level = [] if any(word.startswith("-O") for word in self.words) else ["-O2"]
        # A DLL that is linked statically needs none of MinGW's on the machine that it is shipped to.
        self._flags = [*level, "-shared", "-static" if IS_WINDOWS else "-fPIC"]

    def _preprocess(self, *arguments: str) -> bytes | None:
        try:
            done = subprocess.run([*self.words, "-E", *arguments], input=b"", capture_output=True)
        except OSError:
            return None
        return done.stdout if done.returncode == 0 else None

    @functools.cached_property
    def macros(self) -> dict[str, str] | None:
        """Those that it predefines. They show its version, and what `-march=native` means here."""
        text = self._preprocess("-dM", "-")
        if not text:
            return None
        definitions = (line.removeprefix("#define ") for line in text.decode(errors="replace").splitlines())
        return {name: value for name, _, value in (line.partition(" ") for line in definitions)}

    def identity(self, link: Sequence[Path]) -> list[Any] | None:
        """All that decides the library apart from the model's C, or `None` if that cannot be told."""
        linked = [self._digest(path) for path in link]
        if self.macros is None or None in linked:
            return None
        stamps = [_stamp(word) for word in self.words]
        settings = [os.environ.get(name) for name in SETTINGS]
        return [self.words, self._flags, stamps, self.macros, settings, list(map(str, link)), linked]

    def _digest(self, path: Path) -> str | None:
        if not path.is_file():
            return None
        content = self._preprocess(str(path)) if path.suffix in SOURCE_SUFFIXES else path.read_bytes()
        return None if content is None else hashlib.sha256(content).hexdigest()

    def build(self, source: Path, report: dict[str, Any], link: Sequence[Path]) -> bytes:
        if report["external_functions"] and not link:
            raise RefusedError(
                f"the model calls your C function {report['external_functions'][0]}",
                remedy="name the file that defines it in link=[...]",
            )
        path = source.with_suffix(LIBRARY_SUFFIX)
        # The session attaches the weights, so the library needs no buffer of its own for them.
        no_buffer = f"-D{report['model_name'].upper()}_NO_LOAD"
        flags = [*self._flags, *report["compile_flags"], no_buffer, f"-I{source.parent}"]
        command = [*self.words, *flags, str(source), *map(str, link), "-o", str(path), *report["link_flags"]]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as cause:
            problem = "was not found" if isinstance(cause, FileNotFoundError) else f"did not start: {cause}"
            raise ToolError(
                f"the C compiler `{self.words[0]}` {problem}",
                remedy="install one or name it in CC; or save the session elsewhere, and open it with kilnc.load",
            ) from None
        if done.returncode != 0 or not path.is_file():
            # Apple's clang is one that has none.
            lacks_openmp = "-fopenmp" in done.stderr
            remedy = "name a compiler with OpenMP in CC, or leave `threads` out" if lacks_openmp else None
            raise ToolError(f"the C compiler failed:\n{done.stderr[:2000]}", remedy=remedy)
        return path.read_bytes()

"""Writes crates/codegen/src/c/reserved_names.txt: the names that a model's function cannot have.

It asks the compilers. A name is reserved if it is a macro, or if declaring a function of that name is an error,
after the usual headers of glibc or newlib. What it finds depends on the versions installed, so it only adds to
the list. Run it when a test of model names finds a collision.
"""

import re
import subprocess
import textwrap
from pathlib import Path

LIST = Path(__file__).parents[1] / "crates/codegen/src/c/reserved_names.txt"

ISO = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg
stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string time wchar wctype"""
COMMON = "alloca fcntl getopt libgen malloc strings sys/stat sys/time sys/types unistd"
HOSTED = "dirent dlfcn omp poll pthread sched sys/mman sys/select sys/socket sys/wait sysexits threads uchar"
COMPILERS = {"gcc": f"{ISO} {COMMON} {HOSTED}", "arm-none-eabi-gcc": f"{ISO} {COMMON}"}

NAME = r"\b[A-Za-z]\w*"


def run(compiler: str, source: str, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [compiler, "-D_GNU_SOURCE", *flags, "-xc", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def builtins(compiler: str) -> set[str]:
    """The compiler knows these functions without any header."""
    program = Path(run(compiler, "", "-print-prog-name=cc1").stdout.strip())
    return {name.decode() for name in re.findall(rb"__builtin_([a-z]\w*)\0", program.read_bytes())}


def reserved(compiler: str, headers: str) -> set[str]:
    includes = "".join(f"#include <{header}.h>\n" for header in headers.split())
    text = run(compiler, includes, "-E", "-P")
    text.check_returncode()
    macros = set(re.findall(rf"^#define ({NAME})", run(compiler, includes, "-E", "-dM").stdout, re.MULTILINE))
    names = (set(re.findall(NAME, text.stdout)) | builtins(compiler)) - macros
    probes = "".join(
        f'#line 1 "{name}"\nvoid {name}(const float x[1], float y[1]);\n' for name in sorted(names)
    )
    complaints = run(compiler, includes + probes, "-fsyntax-only", "-fno-diagnostics-show-caret").stderr
    return macros | set(re.findall(r"^(\w+):1:\d+: (?:error|warning)", complaints, re.MULTILINE))


def main() -> None:
    names = set(LIST.read_text().split()) if LIST.exists() else set()
    names = names.union(*(reserved(compiler, headers) for compiler, headers in COMPILERS.items()))
    # A rule covers the names of types.
    LIST.write_text(textwrap.fill(" ".join(sorted(n for n in names if not n.endswith("_t"))), 120) + "\n")


if __name__ == "__main__":
    main()

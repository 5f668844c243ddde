"""Usage: sweep_cases.py FOLDER < SWEEPS. Writes a case for combinations of attributes, operands and shapes.

A sweep is a case of text_cases.py, with `$name` in its text and these directives:

    vary name = A | B | C     what `$name` stands for. A choice may be empty, also among attributes, or use other names
    vary a; b = 1; 2 | 3; 4   names that change together
    skip $a > 1 and "$b"      a condition in Python on combinations to leave out
    sample 40                 how many combinations are drawn (20 unless given); KILNC_SWEEP=10 draws ten times that

Combinations that ONNX Runtime rejects are left out, but every choice must be in some that it runs.
"""

import itertools
import math
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from string import Template

import text_cases

DIRECTIVE = re.compile(r"^\s*(vary|skip|sample) (.*)\n", re.MULTILINE)
ATTRIBUTES = re.compile(r"(?<=\w)<([^<>]*)>")

Choices = list[dict[str, str]]


def choices_of(line: str) -> Choices:
    names, choices = line.split("=", 1)
    keys = [name.strip() for name in names.split(";")]
    return [dict(zip(keys, map(str.strip, choice.split(";")), strict=True)) for choice in choices.split("|")]


def without_empty_attributes(match: re.Match[str]) -> str:
    kept = ",".join(part for part in match[1].split(",") if part.strip())
    return f"<{kept}>" if kept else ""


def combinations(axes: list[Choices], seed: str) -> Iterator[tuple[int, ...]]:
    """The number of a choice on each axis, in a seeded order and with no repeats."""
    total = math.prod(map(len, axes))
    strides = [math.prod(map(len, axes[:n])) for n in range(len(axes))]
    for number in random.Random(seed).sample(range(total), min(total, 5000)):
        yield tuple(number // stride % len(axis) for stride, axis in zip(strides, axes, strict=True))


def write(root: Path, name: str, text: str) -> None:
    directives = DIRECTIVE.findall(text)
    axes = [choices_of(line) for kind, line in directives if kind == "vary"]
    wanted = int(dict(directives).get("sample", 20)) * int(os.environ.get("KILNC_SWEEP", 1))
    template = Template(DIRECTIVE.sub("", text))
    unused = {(axis, choice) for axis, choices in enumerate(axes) for choice in range(len(choices))}
    written, rejections = 0, {}
    for picks in combinations(axes, name):
        if written >= wanted and unused.isdisjoint(enumerate(picks)):
            continue
        values = dict(itertools.chain(*(axis[pick].items() for axis, pick in zip(axes, picks, strict=True))))
        values = {key: Template(value).substitute(values) for key, value in values.items()}
        if any(eval(Template(line).substitute(values)) for kind, line in directives if kind == "skip"):
            continue
        label = ";".join(
            value if "=" in value else f"{key}={value}" for key, value in values.items() if value
        )
        folder = root / f"{name} {written} ({label.replace(' ', '').replace('/', ':')[:220]})"
        try:
            text_cases.write(folder, ATTRIBUTES.sub(without_empty_attributes, template.substitute(values)))
        except text_cases.OracleError as error:
            rejections |= dict.fromkeys(enumerate(picks), error)
            continue
        written += 1
        unused -= set(enumerate(picks))
    if unused:
        raise ValueError(
            "\n".join(f"{axes[a][n]} never ran: {rejections.get((a, n))}" for a, n in sorted(unused))
        )


if __name__ == "__main__":
    text_cases.main(write)

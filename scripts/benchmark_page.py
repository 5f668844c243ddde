"""Writes measurements into docs/performance.md, its chart, and the table of figures in the README."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

NATIVE, SHIPPING, PORTABLE = "`native`", "`x86-64`", "`portable`"
TARGETS = NATIVE, SHIPPING, PORTABLE
ONNX_RUNTIME, OPENVINO, XNNPACK, EMX = "ONNX Runtime", "OpenVINO", "XNNPACK", "emx-onnx-cgen"
FIRST_START, LATER_START = "kilnc, first start", "kilnc, later starts"
COLOURS = {NATIVE: "#c2521b", ONNX_RUNTIME: "#8a94a6", OPENVINO: "#3f74b5", EMX: "#3d8f63"}
# Each part's heading on the page, in the order of the README's rows.
HEADINGS = {
    "float": "Float models",
    "int8": "Int8 models",
    "open": "Open sizes",
    "tflite": "TFLite models",
    "language": "A language model",
    "start": "Starting a session",
    "cortex-m": "Microcontrollers",
}
LATENCIES = {
    "float": "float ONNX models",
    "int8": "int8 ONNX models",
    "open": "a text encoder with open sizes",
    "tflite": "MLPerf Tiny's `.tflite` files",
}

# Seconds by row and side. A side that failed on a model has no entry.
Results = dict[str, dict[str, float]]


class Counts(NamedTuple):
    instructions: int
    ram_bytes: int
    flash_bytes: int


class Firmware(NamedTuple):
    core: str
    model: str
    ours: Counts
    peer: Counts
    cycles: int | None
    fixed_instructions: int
    least_budget: int


class Section(NamedTuple):
    part: str
    tables: str
    measure: str
    """With `result`, its row in the README."""
    result: str
    chart: str | None = None


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column has words, and the others numbers."""
    return "\n".join(map(line, [head, ["---", *["---:"] * (len(head) - 1)], *rows]))


def span(ratios: Sequence[float]) -> str:
    return f"{min(ratios):.2f}× to {max(ratios):.2f}×"


def lead(times: dict[str, float], target: str) -> float:
    return min(seconds for side, seconds in times.items() if side not in TARGETS) / times[target]


def latency(part: str, results: Results, sides: Sequence[str]) -> Section:
    targets = [side for side in sides if side in TARGETS]
    peers = [side for side in sides if side not in TARGETS]
    rows = [
        [
            model,
            *(duration(times[side]) if side in times else "failed" for side in [NATIVE, *peers]),
            *(f"{lead(times, target):.2f}×" for target in targets),
        ]
        for model, times in results.items()
    ]
    leads = {target: [lead(times, target) for times in results.values()] for target in targets}
    means = {target: f"{statistics.geometric_mean(leads[target]):.2f}×" for target in targets}
    rows.append(["Geometric mean", *[""] * (1 + len(peers)), *means.values()])
    tables = table(["Model", f"kilnc, {NATIVE}", *peers, *(f"Speed, {target}" for target in targets)], rows)
    runtimes = " and ".join(peer for peer in peers if peer != EMX)
    result = ", ".join(f"{mean} with {target}" for target, mean in means.items())
    picture = chart(results, [NATIVE, *peers]) if part == "float" else None
    return Section(part, tables, f"Speed on {LATENCIES[part]}, against {runtimes}", result, picture)


def language(results: Results) -> Section:
    """The results are seconds for a token."""
    rows = [
        [name, f"{1 / times[NATIVE]:.1f}", f"{1 / times[ONNX_RUNTIME]:.1f}", f"{lead(times, NATIVE):.2f}×"]
        for name, times in results.items()
    ]
    prompts, decoding = (
        span([lead(times, NATIVE) for name, times in results.items() if phase in name])
        for phase in ("prompt", "decoding")
    )
    return Section(
        "language",
        table(["Tokens a second", f"kilnc, {NATIVE}", ONNX_RUNTIME, "Speed"], rows),
        "A language model on one core, float and 4-bit",
        f"{prompts} as fast as ONNX Runtime on a prompt, and {decoding} in decoding",
    )


def start(results: Results) -> Section:
    """The first row is the headline."""
    sides = FIRST_START, LATER_START, ONNX_RUNTIME
    rows = [
        [name, *(duration(times[side]) for side in sides), f"{times[ONNX_RUNTIME] / times[LATER_START]:.2f}×"]
        for name, times in results.items()
    ]
    _, first, later, peer, _ = rows[0]
    return Section(
        "start",
        table(["Time", *sides, "Speed, later starts"], rows),
        "Starting a Python session of MiniLM",
        f"{later} against ONNX Runtime's {peer}, after a first start of {first}",
    )


def firmware(rows: Sequence[Firmware]) -> Section:
    def counts(*numbers: int | None) -> list[str]:
        return ["" if number is None else f"{number:,}" for number in numbers]

    work, memory, means = [], [], []
    for core in dict.fromkeys(row.core for row in rows):
        leads = []
        for row in (row for row in rows if row.core == core):
            name, ours, peer = f"`{core}`, {row.model}", row.ours, row.peer
            leads.append([peer.instructions / ours.instructions, peer.instructions / row.fixed_instructions])
            ratios = [f"{ratio:.2f}×" for ratio in leads[-1]]
            work.append([name, *counts(row.cycles, ours.instructions, peer.instructions), *ratios])
            sizes = counts(
                ours.ram_bytes, peer.ram_bytes, row.least_budget, ours.flash_bytes, peer.flash_bytes
            )
            memory.append([name, *sizes])
        ratios = [f"{statistics.geometric_mean(column):.2f}×" for column in zip(*leads, strict=True)]
        work.append([f"`{core}`, geometric mean", "", "", "", *ratios])
        means.append(f"{ratios[0]} fewer on `{core}`")
    tables = [
        table(["Work", "Cycles", "Instructions", "CMSIS-NN", "Ratio", "Ratio, `--requantize fixed`"], work),
        table(["Bytes", "RAM", "CMSIS-NN", "Least `--ram-budget`", "Flash", "CMSIS-NN"], memory),
    ]
    return Section(
        "cortex-m",
        "\n\n".join(tables),
        "Instructions against CMSIS-NN, MLPerf Tiny in int8",
        ", and ".join(means),
    )


def chart(results: Results, sides: Sequence[str]) -> str:
    """Speed as bars, on a scale where the fastest side of each model is full length."""
    parts = [
        f'<text x="{150 + 130 * n}" y="18" fill="{COLOURS[side]}">■ {"kilnc" if side == NATIVE else side}</text>'
        for n, side in enumerate(sides)
    ]
    y = 34
    for model, measured in results.items():
        times = {side: measured[side] for side in sides if side in measured}
        parts.append(f'<text x="140" y="{y + 7 * len(times) + 3}" text-anchor="end">{model}</text>')
        for side, seconds in times.items():
            width = 480 * min(times.values()) / seconds
            parts.append(f'<rect x="150" y="{y}" width="{width:.1f}" height="12" fill="{COLOURS[side]}"/>')
            parts.append(
                f'<text x="{155 + width:.1f}" y="{y + 10}" font-size="11">{duration(seconds)}</text>'
            )
            y += 14
        y += 12
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" font-family="sans-serif" font-size="13">'
    return "\n".join([frame, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def link(part: str) -> str:
    return f"[{HEADINGS[part]}](docs/performance.md#{HEADINGS[part].lower().replace(' ', '-')})"


def with_headline(readme: str, section: Section) -> str:
    """The table under "Figures" has a row for each part that was ever measured, and no other."""
    found = re.search(r"^## Figures\n(?:(?!## |\|).*\n)*((?:\|.*\n?)+)", readme, re.MULTILINE)
    if not found:
        raise SystemExit('README.md has no table under "## Figures"')
    rows = {part: row for row in found[1].splitlines() for part in HEADINGS if link(part) in row}
    rows[section.part] = line([section.measure, section.result, link(section.part)])
    head = [line(["Measure", "Result", "Method"]), line(["---"] * 3)]
    lines = [*head, *(rows[part] for part in HEADINGS if part in rows)]
    return readme[: found.start(1)] + "\n".join(lines) + "\n" + readme[found.end(1) :]


def with_tables(page: str, section: Section, setting: str) -> str:
    begin, end = f"<!-- {section.part} -->", f"<!-- /{section.part} -->"
    if begin not in page or end not in page:
        raise SystemExit(f"docs/performance.md lacks the lines {begin} and {end}")
    return f"{page[: page.index(begin)]}{begin}\n{section.tables}\n\n{setting}\n{page[page.index(end) :]}"


def write(root: Path, section: Section, setting: str) -> None:
    """`setting` names the machine and the versions. Other parts stay as they are."""
    page, readme = root / "docs/performance.md", root / "README.md"
    texts = {
        page: with_tables(page.read_text("utf-8"), section, setting),
        readme: with_headline(readme.read_text("utf-8"), section),
    }
    if section.chart:
        texts[root / "docs/performance.svg"] = section.chart
    for path, text in texts.items():
        path.write_text(text, "utf-8")

"""Writes the benchmark's results into docs/performance.md, as a table and a chart."""

import statistics
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
BEGIN, END = "<!-- benchmark -->", "<!-- /benchmark -->"
COLOURS = {"kilnc": "#c2521b", "ONNX Runtime": "#8a94a6", "OpenVINO": "#3f74b5", "emx-onnx-cgen": "#3d8f63"}

# Seconds by model and side. A side that failed on a model has no entry.
Results = dict[str, dict[str, float]]


def duration(seconds: float) -> str:
    unit, size = next(
        (unit, size)
        for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        if seconds >= 0.9995 * size or size < 1e-5
    )
    return f"{seconds / size:.3g} {unit}"


def table(results: Results, sides: list[str]) -> str:
    def lead(times: dict[str, float]) -> float:
        return min(seconds for side, seconds in times.items() if side != "kilnc") / times["kilnc"]

    rows = [["Model", *sides, "Fastest peer over kilnc"], ["---", *["---:"] * (len(sides) + 1)]]
    for model, times in results.items():
        durations = [duration(times[side]) if side in times else "failed" for side in sides]
        rows.append([model, *durations, f"{lead(times):.2f}×"])
    mean = statistics.geometric_mean(map(lead, results.values()))
    rows.append(["Geometric mean", *[""] * len(sides), f"{mean:.2f}×"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: Results, sides: list[str]) -> str:
    """Speed as bars, on a scale where the fastest side of each model is full length."""
    parts = [
        f'<text x="{150 + 130 * n}" y="18" fill="{COLOURS[side]}">■ {side}</text>'
        for n, side in enumerate(sides)
    ]
    y = 34
    for model, times in results.items():
        parts.append(f'<text x="140" y="{y + 7 * len(times) + 3}" text-anchor="end">{model}</text>')
        for side in (side for side in sides if side in times):
            width = 480 * min(times.values()) / times[side]
            parts.append(f'<rect x="150" y="{y}" width="{width:.1f}" height="12" fill="{COLOURS[side]}"/>')
            parts.append(
                f'<text x="{155 + width:.1f}" y="{y + 10}" font-size="11">{duration(times[side])}</text>'
            )
            y += 14
        y += 12
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {y}" font-family="sans-serif" font-size="13">'
    return "\n".join([frame, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def write(results: Results, sides: list[str], setting: str) -> None:
    page = DOCS / "performance.md"
    text = page.read_text("utf-8") if page.exists() else "# Performance\n"
    if BEGIN not in text:
        text += f"\n{BEGIN}\n{END}\n"
    (DOCS / "performance.svg").write_text(chart(results, sides), "utf-8")
    picture = "![Speed on each model; a longer bar is faster](performance.svg)"
    body = f"{BEGIN}\n{setting}\n\n{table(results, sides)}\n\n{picture}\n"
    page.write_text(text[: text.index(BEGIN)] + body + text[text.index(END) :], "utf-8")

"""Measures kilnc against its peers, and rewrites docs/performance.md and the README's figures. Run it through benchmark.sh."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import benchmark_firmware
import benchmark_language
import benchmark_models
import benchmark_page
import benchmark_sides
import benchmark_start
from benchmark_page import EMX, NATIVE, ONNX_RUNTIME, OPENVINO, PORTABLE, SHIPPING, XNNPACK, Section

PACKAGES = {
    ONNX_RUNTIME: "onnxruntime",
    OPENVINO: "openvino",
    XNNPACK: "ai-edge-litert",
    EMX: "emx-onnx-cgen",
}
PEERS = {
    "float": [ONNX_RUNTIME, OPENVINO, EMX],
    "int8": [ONNX_RUNTIME, OPENVINO],
    "open": [ONNX_RUNTIME, OPENVINO],
    "tflite": [XNNPACK, OPENVINO],
    "language": [ONNX_RUNTIME],
    "start": [ONNX_RUNTIME],
}
NEED_TINY = ["tflite", "cortex-m"]


def first_line(*command: str) -> str:
    return subprocess.check_output([*command, "--version"], text=True).splitlines()[0]


def setting(part: str) -> str:
    ours = first_line("kilnc")
    if part == "cortex-m":
        return (
            f"Counted with {ours}, `{first_line('arm-none-eabi-gcc')}` and `{first_line('qemu-system-arm')}`."
        )
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    named = re.search(r"model name\s*: (.*)", text)
    features = [
        name for name in ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "asimddp") if name in text.split()
    ]
    peers = ", ".join(
        f"{'LiteRT' if peer == XNNPACK else peer} {version(PACKAGES[peer])}" for peer in PEERS[part]
    )
    machine = (named[1] if named else platform.machine()) + (f" ({', '.join(features)})" if features else "")
    return f"Measured on {machine} with {ours}, {peers} and `{first_line(*benchmark_sides.CC)}`."


def latency(part: str, cases: Iterable[benchmark_models.Case], rounds: int) -> Section:
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    targets: Sequence[str] = [NATIVE, SHIPPING, PORTABLE] if is_x86 else [NATIVE, PORTABLE]
    sides = [*targets, *PEERS[part]]
    results = {}
    for case in cases:
        print(f"{part}: {case.name}", file=sys.stderr)
        results[case.name] = benchmark_sides.race(case, sides, rounds)
    return benchmark_page.latency(part, results, sides)


def measure(part: str, folder: Path, tiny: dict[str, Path], rounds: int) -> Section:
    if part == "language":
        return benchmark_page.language(benchmark_language.measure(folder, rounds))
    if part == "start":
        return benchmark_page.start(benchmark_start.measure(rounds))
    if part == "cortex-m":
        return benchmark_page.firmware(benchmark_firmware.measure(folder, tiny))
    cases = {
        "float": benchmark_models.float_cases(folder),
        "int8": benchmark_models.int8_cases(folder),
        "open": benchmark_models.open_cases(folder),
        "tflite": benchmark_models.tflite_cases(folder, tiny),
    }
    return latency(part, cases[part], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=benchmark_page.HEADINGS, help="this part; may be repeated"
    )
    parser.add_argument(
        "--mlperf-tiny",
        type=Path,
        metavar="FOLDER",
        help=f"a clone of github.com/mlcommons/tiny, or a folder with its models, for {' and '.join(NEED_TINY)}",
    )
    parser.add_argument("--rounds", type=int, default=11, help="how many turns each side gets (11)")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    parts = arguments.only or list(benchmark_page.HEADINGS)
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.mlperf_tiny and set(parts) & set(NEED_TINY):
        parser.error(f"{' and '.join(NEED_TINY)} need --mlperf-tiny FOLDER; --only chooses other parts")
    tiny = benchmark_models.tiny_files(arguments.mlperf_tiny) if arguments.mlperf_tiny else {}
    # A missing tool shows before anything is measured.
    settings = {part: setting(part) for part in parts}

    for part in parts:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="kilnc-benchmark-") as folder:
            # Sessions find an empty cache, and leave the user's own alone.
            os.environ["KILNC_CACHE_DIR"] = str(Path(folder, "cache"))
            section = measure(part, Path(folder), tiny, arguments.rounds)
        print(f"{section.tables}\n\n{part} took {time.monotonic() - start:.0f} s\n", flush=True)
        if not arguments.no_write:
            benchmark_page.write(Path(__file__).resolve().parent.parent, section, settings[part])


if __name__ == "__main__":
    main()

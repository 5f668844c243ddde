"""Counts what MLPerf Tiny's int8 models cost on emulated Cortex-M cores, beside CMSIS-NN's recorded counts."""

import re
from pathlib import Path
from typing import Any

from benchmark_models import TINY_INT8
from benchmark_page import Counts, Firmware
from benchmark_sides import kilnc

# Instructions, and bytes of RAM and of flash. docs/performance.md gives the version and the method.
CMSIS_NN = {
    ("cortex-m4", "anomaly detection"): Counts(579_219, 1_036, 276_420),
    ("cortex-m4", "keyword spotting"): Counts(7_694_060, 16_636, 51_892),
    ("cortex-m4", "ResNet-8"): Counts(29_858_146, 50_404, 101_180),
    ("cortex-m4", "visual wake words"): Counts(24_091_995, 55_932, 267_352),
    ("cortex-m55", "anomaly detection"): Counts(61_640, 1_032, 280_876),
    ("cortex-m55", "keyword spotting"): Counts(1_752_425, 21_228, 52_112),
    ("cortex-m55", "ResNet-8"): Counts(4_571_687, 50_524, 99_234),
    ("cortex-m55", "visual wake words"): Counts(6_253_963, 56_060, 267_612),
}


def bench(model: Path, *flags: str) -> dict[str, Any]:
    message = kilnc("bench", model, *flags)
    if message["level"] != "result":
        raise RuntimeError(message["message"])
    return message


def least_budget(model: Path, target: str, folder: Path) -> int:
    """The refusal of a budget that is too small names it."""
    message = kilnc("compile", model, folder / "least.c", target, "--ram-budget=1")
    if not (named := re.search(r"--ram-budget (\d+)", message["remedy"] or "")):
        raise RuntimeError(message["message"])
    return int(named[1])


def measure(folder: Path, tiny: dict[str, Path]) -> list[Firmware]:
    rows = []
    for (core, name), peer in CMSIS_NN.items():
        model, target = tiny[TINY_INT8[name]], f"--target={core}"
        default = bench(model, target)
        # CMSIS-NN's RAM holds the input and the output too.
        whole_ram = bench(model, target, "--io-in-arena")["ram_bytes"]
        rows.append(
            Firmware(
                core,
                name,
                ours=Counts(default["instructions"], whole_ram, default["flash_bytes"]),
                peer=peer,
                cycles=default.get("cycles"),
                fixed_instructions=bench(model, target, "--requantize=fixed")["instructions"],
                least_budget=least_budget(model, target, folder),
            )
        )
    return rows

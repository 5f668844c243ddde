#!/usr/bin/env python3
"""Usage: seed.py [FOLDER...]. Fills fuzz/corpus with valid inputs, and with the small models below each folder.

Then, with cargo-fuzz and a nightly toolchain: cargo +nightly fuzz run -s none TARGET -- -max_total_time=900
The tests leave small models in target/tmp/cases, and `kilnc op yaml` writes seeds for op_yaml.
"""

import io
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent
LARGEST_MODEL_BYTES = 8192
ATTRIBUTES = [
    '[1 : i32, 2.5 : f32, "a\\n", true, unit]',
    "dense<[[1, 2], [3, 4]]> : tensor<2x2xi64>",
    "{a = array<i64: 1, 2>, b = @x::@y}",
    "#linalg.binary_fn<add>",
    "0x7FC00000 : f32",
]


def write(target: str, seeds: list[bytes]) -> None:
    folder = ROOT / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed{number}").write_bytes(seed)


def arrays() -> list[bytes]:
    files = []
    for dtype in ("<f4", ">i2", "?", "<f2", "<U3", "S2"):
        for order in "CF":
            file = io.BytesIO()
            values = np.arange(6).reshape(2, 3).astype(dtype)
            np.save(file, np.asfortranarray(values) if order == "F" else values)
            files.append(file.getvalue())
    return files


def c_array(model: bytes) -> bytes:
    numbers = ", ".join(map(hex, model))
    return f"/* A model. */ alignas(8) char m[] = {{{numbers}}}; // {{\nint m_len = {len(model)};".encode()


def main() -> None:
    for target in ("onnx", "tflite"):
        models = [file for folder in sys.argv[1:] for file in sorted(Path(folder).rglob(f"*.{target}"))]
        seeds = [file.read_bytes() for file in models if file.stat().st_size <= LARGEST_MODEL_BYTES]
        if target == "tflite":
            seeds += [c_array(seed) for seed in sorted(seeds, key=len)[:3]]
        write(target, seeds)
    texts = [file.read_bytes() for file in sorted(ROOT.parent.glob("[ce]*/**/*.ops"))]
    write("op_text", [part for text in texts for part in text.split(b"\n\n")])
    write("attributes", [text.encode() for text in ATTRIBUTES])
    write("npy", arrays())


if __name__ == "__main__":
    main()

"""Race kilnc against ONNX Runtime, OpenVINO and emx-onnx-cgen on one thread. Run it through benchmark.sh.

Each side's result is checked against ONNX Runtime's unoptimised run before it is timed. The sides take turns,
and each has the cost of calling it from Python, measured on a model of one node, taken off.
"""

import argparse
import ctypes
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import benchmark_page
import numpy as np
import onnx
import onnx.parser
import onnxruntime
from benchmark_models import MODELS
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
# Given a model, its inputs and an array like its output: a function that runs it, and the array that this fills.
Side = Callable[[Path, Feed, Array], tuple[Callable[[], object], Array]]

CC = os.environ.get("CC", "cc")
ONE_NODE = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Abs(x) }'


def generated(command: list[str], cflags: str) -> Side:
    def prepare(model: Path, feed: Feed, like: Array) -> tuple[Callable[[], object], Array]:
        folder = Path(tempfile.mkdtemp(dir=model.parent))
        build = [CC, *cflags.split(), "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"]
        for step in [*command, str(model), "model.c"], build:
            subprocess.run(step, cwd=folder, check=True, capture_output=True, timeout=120)
        library = ctypes.CDLL(str(folder / "model.so"))
        if not library.model_load(bytes(folder / "model.bin")) & 0xFF:
            raise RuntimeError("the weights did not load")
        output = np.empty_like(like)
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (*feed.values(), output)]
        return lambda: library.model(*pointers), output

    return prepare


def session(model: Path, optimised: bool) -> Any:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised else levels.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_onnxruntime(model: Path, feed: Feed, like: Array) -> tuple[Callable[[], object], Array]:
    runner, output = session(model, True), np.empty_like(like)
    binding = runner.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(output)
    binding.bind_ortvalue_output(runner.get_outputs()[0].name, value)
    # The binding does not keep the output alive, so the function must.
    return lambda: (runner.run_with_iobinding(binding), output), output


def with_openvino(model: Path, feed: Feed, like: Array) -> tuple[Callable[[], object], Array]:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    request.infer(feed)
    return lambda: request.infer(share_outputs=True), request.get_output_tensor().data


SIDES: dict[str, Side] = {
    "kilnc": generated([os.environ.get("KILNC", "kilnc"), "compile", "--target=native"], "-O2 -march=native"),
    "ONNX Runtime": with_onnxruntime,
    "OpenVINO": with_openvino,
    "emx-onnx-cgen": generated(["emx-onnx-cgen", "compile"], "-O3 -march=native -ffast-math"),
}


def inputs_for(model: onnx.ModelProto) -> Feed:
    """Normal floats; of integers, token ids for the first input and ones for the masks and segments after it."""
    random, feed = np.random.default_rng(0), Feed()
    for port in model.graph.input:
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            feed[port.name] = random.standard_normal(shape, np.float32)
        else:
            feed[port.name] = np.ones(shape, np.int64) if feed else random.integers(1000, 20000, shape)
    return feed


def seconds_each(call: Callable[[], object], runs: int) -> float:
    start = time.perf_counter()
    for _ in range(runs):
        call()
    return (time.perf_counter() - start) / runs


def race(model: onnx.ModelProto, sides: list[str], rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path, feed = Path(folder, "model.onnx"), inputs_for(model)
        onnx.save(model, path)
        (expected,) = session(path, False).run(None, feed)
        calls, firsts = {}, {}
        for side in sides:
            try:
                call, output = SIDES[side](path, feed, expected)
                firsts[side] = seconds_each(call, 1)
                if not np.abs(output - expected).max() <= 1e-3 * np.abs(expected).max():
                    raise RuntimeError("the result is wrong")
                calls[side] = call
            except (RuntimeError, subprocess.SubprocessError) as error:
                if side == "kilnc":
                    raise
                print(f"{side} failed: {error}", file=sys.stderr)

        samples: dict[str, list[float]] = {side: [] for side in calls}
        for turn in range(rounds):
            # A side that takes seconds for one run varies little, and gets three turns.
            for side, call in (
                (side, call) for side, call in calls.items() if turn < 3 or firsts[side] < 0.5
            ):
                warm = seconds_each(call, 1) if firsts[side] < 0.5 else firsts[side]
                samples[side].append(seconds_each(call, max(1, int(0.04 / warm))))
        return {side: statistics.median(times) for side, times in samples.items()}


def setting(sides: list[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    compiler = subprocess.run([CC, "--version"], capture_output=True, text=True).stdout.splitlines()[0]
    peers = ", ".join(f"{side} {version(side.lower().replace(' ', ''))}" for side in sides[1:])
    emx = ", and that of emx-onnx-cgen with `-O3 -march=native -ffast-math`" * ("emx-onnx-cgen" in sides)
    return (
        f"Median latency on one core of {named[1] if named else platform.machine()}, from `scripts/benchmark.sh`.\n"
        f"Versions: {peers}; `{compiler}`.\n"
        f"kilnc's C is for `--target native` and is built with `-O2 -march=native`{emx}.\n"
        "Only MiniLM has trained weights; the others have seeded ones."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--no-emx", action="store_true", help="leave out emx-onnx-cgen, which takes most of the time"
    )
    parser.add_argument("--only", action="append", choices=MODELS, help="race this model, and write no file")
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()

    sides = list(SIDES)[: -1 if arguments.no_emx else None]
    calling = race(onnx.parser.parse_model(ONE_NODE), sides, arguments.rounds)
    results: benchmark_page.Results = {}
    for name in arguments.only or MODELS:
        times = race(MODELS[name](), sides, arguments.rounds)
        results[name] = {side: max(seconds - calling.get(side, 0), 1e-7) for side, seconds in times.items()}
        print(
            name,
            {side: benchmark_page.duration(seconds) for side, seconds in results[name].items()},
            file=sys.stderr,
        )
    print(benchmark_page.table(results, sides))
    if not arguments.only:
        benchmark_page.write(results, sides, setting(sides))


if __name__ == "__main__":
    main()

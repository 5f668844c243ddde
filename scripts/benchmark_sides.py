"""Runs one model on kilnc's C and on its peers, checks their results, and times them in turns on one thread."""

import ctypes
import functools
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import benchmark_models
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from benchmark_models import FLOAT_TOLERANCE, Array, Case, Feed
from benchmark_page import EMX, NATIVE, ONNX_RUNTIME, OPENVINO, PORTABLE, SHIPPING, TARGETS, XNNPACK

Call = Callable[[], object]
# Given a model, its inputs and an array like its output: a function that runs it, and one that then gives the output.
Prepared = tuple[Call, Callable[[], Array]]
Side = Callable[[Path, Feed, Array], Prepared]

CC = shlex.split(os.environ.get("CC", "cc"))
TURN_SECONDS = 0.03
# A side that takes this long for one run varies little, so it gets no run to warm up and only a few turns.
SLOW_SECONDS, SLOW_TURNS = 0.3, 3


def kilnc(*arguments: str | Path) -> dict[str, Any]:
    """The command's last message, which holds its result or its error."""
    done = subprocess.run(["kilnc", "--json", *arguments], capture_output=True, text=True)
    messages = [json.loads(line) for line in done.stderr.splitlines() if line.startswith('{"')]
    if done.returncode != 0 and not messages:
        raise RuntimeError(done.stderr)
    return messages[-1] if messages else {}


def library_in(folder: Path, flags: Sequence[str]) -> ctypes.CDLL:
    subprocess.run([*CC, "-shared", "-fPIC", "model.c", "-o", "model.so", *flags], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "model.so"))
    library.model_load.restype = ctypes.c_bool
    if not library.model_load(bytes(folder / "model.bin")):
        raise RuntimeError("the weights did not load")
    return library


def pointer(array: Array) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


@functools.cache
def compiled(model: Path, flags: tuple[str, ...]) -> tuple[ctypes.CDLL, dict[str, Any]]:
    """Built as the manual says: with `-O2` and the flags of the report."""
    folder = Path(tempfile.mkdtemp(dir=model.parent))
    message = kilnc("compile", model, folder / "model.c", "--report", folder / "report.json", *flags)
    if message.get("level") == "error":
        raise RuntimeError(message["message"])
    report = json.loads((folder / "report.json").read_text("utf-8"))
    return library_in(folder, ["-O2", *report["compile_flags"], *report["link_flags"]]), report


def with_kilnc(*flags: str) -> Side:
    def prepare(model: Path, feed: Feed, like: Array) -> Prepared:
        library, report = compiled(model, flags)
        sizes = {
            extent: size
            for port, array in zip(report["inputs"], feed.values(), strict=True)
            for extent, size in zip(port["shape"], array.shape, strict=True)
        }
        dims = [sizes[dim["name"]] for dim in report["dims"]]
        library.model_arena_bytes.restype = ctypes.c_size_t
        memory = np.empty(library.model_arena_bytes(*dims) + report["arena_align"], np.uint8)
        arena = memory[-memory.ctypes.data % report["arena_align"] :]
        output = np.zeros_like(like)
        arguments = [pointer(arena), *dims, *map(pointer, feed.values()), pointer(output)]
        return lambda: library.model_run(*arguments), lambda: output

    return prepare


def with_emx(model: Path, feed: Feed, like: Array) -> Prepared:
    folder = Path(tempfile.mkdtemp(dir=model.parent))
    command = ["emx-onnx-cgen", "compile", str(model), "model.c"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    library, output = library_in(folder, ["-O3", "-march=native", "-ffast-math", "-lm"]), np.zeros_like(like)
    pointers = [pointer(array) for array in (*feed.values(), output)]
    return lambda: library.model(*pointers), lambda: output


def session(model: Path, optimised: bool = True) -> Any:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised else levels.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_onnxruntime(model: Path, feed: Feed, like: Array) -> Prepared:
    runner, output = session(model), np.zeros_like(like)
    binding = runner.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output(
        runner.get_outputs()[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(output)
    )
    return lambda: runner.run_with_iobinding(binding), lambda: output


def with_openvino(model: Path, feed: Feed, like: Array) -> Prepared:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    request.infer(feed)
    return lambda: request.infer(share_outputs=True), lambda: request.get_output_tensor().data


def litert(model: Path, feed: Feed, kernels: Any) -> Prepared:
    interpreter = Interpreter(str(model), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], feed[port["name"]])
    return interpreter.invoke, lambda: interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


SIDES: dict[str, Side] = {
    NATIVE: with_kilnc("--target=native"),
    SHIPPING: with_kilnc("--target=x86-64"),
    PORTABLE: with_kilnc(),
    ONNX_RUNTIME: with_onnxruntime,
    OPENVINO: with_openvino,
    XNNPACK: lambda model, feed, _: litert(model, feed, OpResolverType.AUTO),
    EMX: with_emx,
}


def reference(case: Case) -> Array:
    """What the format's own runtime gives with no optimisation."""
    if case.model.suffix == ".tflite":
        run, output = litert(case.model, case.feed, OpResolverType.BUILTIN_REF)
        run()
        return output()
    return np.asarray(session(case.model, optimised=False).run(None, case.feed)[0])


def check(output: Array, expected: Array, tolerance: float) -> None:
    error = np.linalg.norm(output.astype(float) - expected) / np.linalg.norm(expected.astype(float))
    if not error <= tolerance:
        raise RuntimeError(f"the result is off by {error:.2g} of its root mean square")


def seconds_each(call: Call, runs: int) -> float:
    start = time.perf_counter()
    for _ in range(runs):
        call()
    return (time.perf_counter() - start) / runs


@functools.cache
def empty_call(side: str, model: Path) -> Call:
    """Runs a model of one node, to find what a call from Python costs."""
    one = np.ones(1, "f")
    return SIDES[side](model, {"x": one}, one)[0]


def race(case: Case, sides: Sequence[str], rounds: int) -> dict[str, float]:
    """The median seconds of each side. A peer that fails, or gives a wrong result, is left out."""
    expected = reference(case)
    calls, first_seconds = {}, {}
    for side in sides:
        try:
            call, output = SIDES[side](case.model, case.feed, expected)
            first_seconds[side] = seconds_each(call, 1)
            # The peers' int8 kernels saturate on some processors. Leaving them out for that would flatter kilnc.
            if side in TARGETS or case.tolerance == FLOAT_TOLERANCE:
                check(output(), expected, case.tolerance)
            calls[side] = call
        except (RuntimeError, subprocess.SubprocessError) as error:
            if side in TARGETS:
                raise
            print(f"{side} failed: {error}", file=sys.stderr)

    one_node = benchmark_models.one_node(case.model.parent, case.model.suffix)
    samples: dict[str, list[float]] = {side: [] for side in calls}
    for turn in range(rounds):
        for side, call in calls.items():
            if first_seconds[side] < SLOW_SECONDS:
                runs = max(1, int(TURN_SECONDS / seconds_each(call, 1)))
                seconds = seconds_each(call, runs)
                calling = min(seconds_each(empty_call(side, one_node), 20) for _ in range(5))
                # Noise must not take a time to zero or below.
                samples[side].append(seconds - min(calling, 0.9 * seconds))
            elif turn < SLOW_TURNS:
                samples[side].append(seconds_each(call, 1))
    return {side: statistics.median(times) for side, times in samples.items()}

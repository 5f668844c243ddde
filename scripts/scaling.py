#!/usr/bin/env python3
"""Usage: scaling.py KILNC [MODEL.onnx...]. Measures how compile time and memory grow with a graph.

Graphs that grow in depth, in width and in control flow are compiled at a usual size and at ten times that. It fails
if time or memory grows over 15 times, or time over 150 times where each level of a nest must look at those inside it.
Graphs with open sizes are run with each size at a usual value and at ten times that. It fails if run time or the
arena grows over 15 times, or run time over 150 times where the work itself is quadratic.
Set FORMS to a list of names to measure only those.
Each MODEL is compiled for the native target; it fails if one needs over 5 times its size in memory.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FACTOR = 10
LINEAR, QUADRATIC = 15, 150
# Shorter times are mostly noise.
LEAST_SECONDS = 0.05
MOST_MEMORY_PER_BYTE = 5
WIDTH = 16

Attribute = int | list[int] | onnx.GraphProto


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)
        self.names = (f"v{number}" for number in itertools.count())
        self.rows: int | str = WIDTH

    def add(self, operator: str, *inputs: str, **attributes: Attribute) -> str:
        return self.add_many(operator, inputs, 1, **attributes)[0]

    def add_many(
        self, operator: str, inputs: Sequence[str], count: int, **attributes: Attribute
    ) -> list[str]:
        names = [next(self.names) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, names))
        self.nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return names

    def subgraph(self, inputs: int, build: Callable[..., list[str]]) -> onnx.GraphProto:
        outer, self.nodes = self.nodes, []
        names = [next(self.names) for _ in range(inputs)]
        ports = [[onnx.ValueInfoProto(name=name) for name in side] for side in (names, build(*names))]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, "body", ports[0], ports[1])

    def branch(self, x: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """An If on the sign of a weighted sum."""
        total = self.add("ReduceSum", self.add("Mul", x, self.weight(1)), keepdims=0)
        arms = self.subgraph(0, lambda: [then()]), self.subgraph(0, lambda: [otherwise()])
        return self.add(
            "If", self.add("Less", total, self.weight(1)), then_branch=arms[0], else_branch=arms[1]
        )

    def loop(self, x: str, step: Callable[[str], str]) -> str:
        body = self.subgraph(3, lambda _, goes_on, carried: [self.add("Identity", goes_on), step(carried)])
        return self.add("Loop", "trips", "", x, body=body)

    def integers(self, *values: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(self.random.random(shape, np.float32), name))
        return name


def layers(graph: Graph, size: int) -> str:
    x = "x"
    while len(graph.nodes) < size:
        dense = graph.add("Add", graph.add("MatMul", x, graph.weight(WIDTH, WIDTH)), graph.weight(WIDTH))
        x = graph.add("Add", graph.add("Relu", dense), x)
    return x


def elementwise(graph: Graph, size: int) -> str:
    x = "x"
    while len(graph.nodes) < size:
        x = graph.add("Mul", graph.add("Tanh", x), x)
    return x


def views(graph: Graph, size: int) -> str:
    x = "x"
    while len(graph.nodes) < size:
        x = graph.add("Reshape", graph.add("Transpose", x), graph.add("Shape", x))
    return x


def wide(graph: Graph, size: int) -> str:
    """Every branch is alive until the end."""
    branches = [graph.add("MatMul", "x", graph.weight(WIDTH, WIDTH)) for _ in range(size // 2)]
    x = graph.add("Sum", *branches)
    for branch in branches:
        x = graph.add("MatMul", x, branch)
    return x


def wide_concat(graph: Graph, size: int) -> str:
    graph.rows = size
    parts = graph.add_many("Split", ["x"], size, num_outputs=size)
    return graph.add("Concat", *(graph.add("Tanh", part) for part in reversed(parts)), axis=0)


def appends(graph: Graph, size: int) -> str:
    """Each step names the open extent twice."""
    graph.rows, x = "n", "x"
    for _ in range(size):
        tail = graph.add("Slice", x, graph.integers(-3), graph.integers(1 << 62))
        x = graph.add("Concat", x, graph.add("Tanh", tail), axis=0)
    return x


def branches(graph: Graph, size: int) -> str:
    x = "x"
    for _ in range(size):
        x = graph.branch(x, partial(graph.add, "Tanh", x), partial(graph.add, "Neg", x))
    return x


def varying_ranks(graph: Graph, size: int) -> str:
    x = "x"
    for _ in range(size):
        either = graph.branch(
            x, partial(graph.add, "Unsqueeze", x, graph.integers(0)), partial(graph.add, "Neg", x)
        )
        x = graph.add("Reshape", either, graph.integers(-1, WIDTH))
    return x


def loops(graph: Graph, size: int) -> str:
    x = "x"
    for _ in range(size):
        x = graph.loop(x, partial(graph.add, "Tanh"))
    return x


def nested_branches(graph: Graph, size: int) -> str:
    if size == 0:
        return graph.add("Tanh", "x")
    return graph.branch("x", partial(nested_branches, graph, size - 1), partial(graph.add, "Neg", "x"))


def nested_growing_loops(graph: Graph, size: int, x: str = "x") -> str:
    if size == 0:
        return graph.add("Concat", x, "x", axis=0)
    return graph.loop(x, partial(nested_growing_loops, graph, size - 1))


Form = Callable[[Graph, int], str]

# Each with its usual size, and how much its time may grow.
FORMS: list[tuple[Form, int, int]] = [
    (layers, 3000, LINEAR),
    (elementwise, 3000, LINEAR),
    (views, 3000, LINEAR),
    (wide, 3000, LINEAR),
    (wide_concat, 3000, LINEAR),
    (appends, 100, LINEAR),
    (branches, 300, LINEAR),
    (varying_ranks, 300, LINEAR),
    (loops, 300, LINEAR),
    (nested_branches, 3, QUADRATIC),
    (nested_growing_loops, 3, QUADRATIC),
]


def attention(graph: Graph) -> str:
    heads = graph.add("Reshape", "x", graph.integers(0, 0, 8, WIDTH))
    queries = graph.add("Transpose", heads, perm=[0, 2, 1, 3])
    keys = graph.add("Transpose", heads, perm=[0, 2, 3, 1])
    shares = graph.add("Softmax", graph.add("MatMul", queries, keys))
    return graph.add("Tanh", graph.add("MatMul", shares, queries))


def inverted_residual(graph: Graph) -> str:
    wide = graph.add("Relu", graph.add("Conv", "x", graph.weight(96, WIDTH, 1, 1)))
    filtered = graph.add("Conv", wide, graph.weight(96, 1, 3, 3), group=96, pads=[1, 1, 1, 1])
    return graph.add("Conv", filtered, graph.weight(WIDTH, 96, 1, 1))


def vocoder(graph: Graph) -> str:
    x = graph.add("ConvTranspose", "x", graph.weight(WIDTH, 32, 16), strides=[8], pads=[4, 4])
    for dilation in (1, 3):
        active = graph.add("LeakyRelu", x)
        pads = [2 * dilation, 2 * dilation]
        x = graph.add(
            "Add", x, graph.add("Conv", active, graph.weight(32, 32, 5), dilations=[dilation], pads=pads)
        )
    return graph.add("Conv", x, graph.weight(1, 32, 7), pads=[3, 3])


@dataclass(frozen=True)
class Open:
    """An open size, with its usual value and how much run time may grow with it."""

    name: str
    usual: int
    most_growth: int = LINEAR


OpenForm = Callable[[Graph], str]

# Each with the shape of its input.
OPEN_FORMS: list[tuple[OpenForm, list[int | Open]]] = [
    (attention, [Open("batch", 4), Open("length", 32, QUADRATIC), 8 * WIDTH]),
    (inverted_residual, [Open("batch", 1), WIDTH, Open("height", 48), Open("width", 48)]),
    (vocoder, [Open("batch", 1), WIDTH, Open("length", 500)]),
]


def save_open(form: OpenForm, shape: list[int | Open], path: Path) -> None:
    graph = Graph()
    y = onnx.ValueInfoProto(name=form(graph))
    extents = [extent.name if isinstance(extent, Open) else extent for extent in shape]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, extents)
    proto = helper.make_graph(graph.nodes, "g", [x], [y], graph.weights)
    onnx.save(helper.make_model(proto, opset_imports=[helper.make_opsetid("", 21)]), path)


def measure_run(kilnc: str, model: Path, shape: list[int]) -> tuple[float, int]:
    """The seconds and the bytes of RAM of one call, on an input of this shape."""
    data = model.with_name("x.npy")
    np.save(data, np.random.default_rng(0).random(shape, np.float32))
    command = [kilnc, "bench", str(model), "--input", f"x={data}", "--seconds", "0.3", "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    messages = [json.loads(line) for line in output.stdout.splitlines() if line.startswith("{")]
    result = next(message for message in messages if message["level"] == "result")
    return result["seconds"], result["ram_bytes"]


def grows_too_fast(kilnc: str, form: OpenForm, shape: list[int | Open], model: Path) -> bool:
    save_open(form, shape, model)
    usual = [extent.usual if isinstance(extent, Open) else extent for extent in shape]
    usual_seconds, usual_bytes = measure_run(kilnc, model, usual)
    failed = False
    for axis, extent in enumerate(shape):
        if not isinstance(extent, Open):
            continue
        larger = usual.copy()
        larger[axis] *= FACTOR
        seconds, ram_bytes = measure_run(kilnc, model, larger)
        time_growth = seconds / usual_seconds
        ram_growth = ram_bytes / usual_bytes
        growths = f"{time_growth:.1f} times the run time, {ram_growth:.1f} times the RAM"
        print(f"{form.__name__}, {extent.name}: {growths}", flush=True)
        failed |= time_growth > extent.most_growth or ram_growth > LINEAR
    return failed


def is_chosen(name: str) -> bool:
    return name in os.environ.get("FORMS", name).split()


def save(form: Form, size: int, path: Path) -> None:
    graph = Graph()
    y = onnx.ValueInfoProto(name=form(graph, size))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [graph.rows, WIDTH])
    trips = helper.make_tensor_value_info("trips", onnx.TensorProto.INT64, [])
    proto = helper.make_graph(graph.nodes, "g", [x, trips], [y], graph.weights)
    onnx.save(helper.make_model(proto, opset_imports=[helper.make_opsetid("", 21)]), path)


def measure(kilnc: str, model: Path, folder: Path) -> tuple[float, int]:
    """The processor seconds and the peak bytes of one compilation. Linux counts this script's own as a floor."""
    command = [
        kilnc,
        "compile",
        str(model),
        str(folder / "out.c"),
        "--target",
        "native",
        "--max-extent",
        "64",
    ]
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    _, status, usage = os.wait4(os.posix_spawnp(kilnc, command, os.environ, file_actions=quiet), 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> int:
    kilnc, *models = sys.argv[1:]
    failed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in map(Path, models):
            seconds, memory = measure(kilnc, model, folder)
            share = memory / model.stat().st_size
            print(f"{model}: {seconds:.2f} s, {memory / 1e6:.0f} MB, {share:.1f} times the file", flush=True)
            failed |= share > MOST_MEMORY_PER_BYTE
        for form, usual, most_growth in FORMS:
            if not is_chosen(form.__name__):
                continue
            costs = []
            for size in (usual, FACTOR * usual):
                save(form, size, folder / "model.onnx")
                costs.append(measure(kilnc, folder / "model.onnx", folder))
            (small, small_bytes), (large, large_bytes) = costs
            growth = large / max(small, LEAST_SECONDS)
            times = f"{small:.2f} s and {large:.2f} s, {growth:.1f} times"
            print(f"{form.__name__}: {times}; {small_bytes >> 20} and {large_bytes >> 20} MiB", flush=True)
            failed |= growth > most_growth or large_bytes > LINEAR * small_bytes
        for open_form, shape in OPEN_FORMS:
            if is_chosen(open_form.__name__):
                failed |= grows_too_fast(kilnc, open_form, shape, folder / "model.onnx")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

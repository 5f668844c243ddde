#!/usr/bin/env python3
"""Usage: scaling.py KILNC [MODEL.onnx...]. Measures how compile time and memory grow with a graph.

Graphs of several forms are compiled at 3,000 and 30,000 nodes; it fails if one takes over 15 times as long.
Each MODEL is compiled for the native target; it fails if one needs over 5 times its size in memory.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SMALL, LARGE = 3_000, 30_000
MOST_GROWTH = 15
MOST_MEMORY_PER_BYTE = 5
WIDTH = 16


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name]))
        self.nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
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


def save(form: Callable[[Graph, int], str], size: int, path: Path) -> None:
    graph = Graph()
    x, y = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [WIDTH] * 2)
        for n in ("x", form(graph, size))
    )
    proto = helper.make_graph(graph.nodes, "g", [x], [y], graph.weights)
    onnx.save(helper.make_model(proto, opset_imports=[helper.make_opsetid("", 21)]), path)


def measure(kilnc: str, model: Path, folder: Path) -> tuple[float, int]:
    """The processor seconds and the peak bytes of one compilation."""
    command = [kilnc, "compile", str(model), str(folder / "out.c"), "--target", "native"]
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
        for form in (layers, elementwise, views, wide):
            times = []
            for size in (SMALL, LARGE):
                save(form, size, folder / "model.onnx")
                times.append(measure(kilnc, folder / "model.onnx", folder)[0])
            small, large = times
            print(f"{form.__name__}: {small:.2f} s and {large:.2f} s, {large / small:.1f} times", flush=True)
            failed |= large > MOST_GROWTH * small
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""The layers of a float model under the user's names, and what each of them has rounded.

A layer is a node with the rectifiers and rearrangements that follow it. It owns the rounding of its weights, of its
result, and of the model's inputs that it reads. Ranking a layer and leaving it in float both follow that one rule.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterable, Mapping

import onnx

from ._errors import RefusedError

# These hand on the values of their first input, or some of them, so the quantiser gives both sides one scale.
PASSING = {
    *("Clip", "Relu", "MaxPool", "Pad", "Resize", "Gather", "GatherElements", "Slice", "Split"),
    *("Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
}
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def unused(name: str, taken: set[str]) -> str:
    """A name like this one, which is then taken too."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def name_nodes(graph: onnx.GraphProto) -> None:
    """A node with no name of its own gets that of its first output, as in the compiler's messages."""
    taken = {node.name for node in graph.node}
    seen = {""}
    for node in graph.node:
        if node.name in seen:
            node.name = unused(next(filter(None, node.output), node.op_type), taken)
        seen.add(node.name)


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {value: node for node in graph.node for value in node.output if value}


def nodes_behind(
    value: str, producer: Mapping[str, onnx.NodeProto], borders: set[str]
) -> list[onnx.NodeProto]:
    """The nodes that compute the value from the borders, nearest first."""
    nodes = [producer[value]]
    for node in nodes:
        for name in node.input:
            if name in producer and name not in borders and producer[name] not in nodes:
                nodes.append(producer[name])
    return nodes


def restore_names(folded: onnx.GraphProto, original: onnx.GraphProto) -> dict[str, str]:
    """Gives each fused node the name of the user's product in it. Returns where the user's other nodes went."""
    name_nodes(folded)
    old, new = producers(original), producers(folded)
    users_names = {node.name for node in original.node}
    present = {node.name for node in folded.node}
    borders = set(old) & (set(new) | {weight.name for weight in folded.initializer})
    went_to = {}
    for value in (value for value in new if value in old):
        gone = [node for node in nodes_behind(value, old, borders) if node.name not in present]
        fused = nodes_behind(value, new, borders)
        layer = next((node for node in fused if node.op_type not in PASSING), fused[0])
        if gone and layer.name not in users_names:
            layer.name = next((node for node in gone if node.op_type in PRODUCTS), gone[0]).name
            present.add(layer.name)
        went_to.update({node.name: layer.name for node in gone})
    return went_to


class Layers:
    """Of a graph whose nodes all have names."""

    def __init__(self, graph: onnx.GraphProto, carried: Mapping[str, str]) -> None:
        """`carried` has the output that becomes each input of the next call."""
        self.graph = graph
        self.nodes = {node.name: node for node in graph.node}
        self.weights = {weight.name: weight for weight in graph.initializer}
        self.producer = producers(graph)
        # For each value, the one that it is handed on from, through any number of nodes.
        self.source = {value.name: value.name for value in graph.input}
        for node in graph.node:
            for value in node.output:
                self.source[value] = self.source[node.input[0]] if self.passes_on(node) else value
        self.source = {
            value: self.source[carried[source]] if source in carried else source
            for value, source in self.source.items()
        }
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for source in self.sources_read_by(node):
                self.readers[source].append(node)

    def passes_on(self, node: onnx.NodeProto) -> bool:
        return node.op_type in PASSING and node.input[0] in self.source

    def computes(self, node: onnx.NodeProto) -> bool:
        return not self.passes_on(node) and node.op_type not in ("Shape", "Size")

    def sources_read_by(self, node: onnx.NodeProto) -> set[str]:
        inputs = node.input[:1] if self.passes_on(node) else node.input
        return {self.source[value] for value in inputs if value and value in self.source}

    def owners(self, value: str) -> list[str]:
        """The layers that answer for the rounding of a value."""
        source = self.source[value]
        if source in self.producer:
            return [self.producer[source].name]
        return [node.name for node in self.readers[source] if self.computes(node)]

    def named(self, names: Iterable[str], went_to: Mapping[str, str]) -> list[str]:
        """The layers that hold these nodes of the user's."""
        layers: list[str] = []
        for name in names:
            if name not in self.nodes and name not in went_to:
                known = [*self.nodes, *went_to]
                near = difflib.get_close_matches(str(name), known, 5)
                raise RefusedError(
                    f"keep_float names {name!r}, and the model has no such layer",
                    remedy=f"the nearest are {near}" if near else f"its first layers are {known[:5]}",
                )
            node = self.nodes[went_to.get(name, name)]
            layers += self.owners(node.output[0]) if self.passes_on(node) else [node.name]
        return list(dict.fromkeys(layers))

    def needing_float(self, layers: Iterable[str]) -> list[str]:
        """These layers, and the nodes that read what they own: an integer node would round that after all."""
        names = set(layers)
        for node in [self.nodes[name] for name in names]:
            inputs = {source for source in self.sources_read_by(node) if source not in self.producer}
            for source in [*node.output, *filter(self.is_float_input, inputs)]:
                names.update(reader.name for reader in self.readers[source])
        return [name for name in self.nodes if name in names]

    def is_float_input(self, name: str) -> bool:
        declared = next(value.type.tensor_type for value in self.graph.input if value.name == name)
        return declared.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)

    def unshare_weights(self, names: list[str]) -> None:
        """Gives these nodes copies of the weights that others read too, as the quantiser rounds those for all."""
        others = {value for node in self.graph.node if node.name not in names for value in node.input}
        taken = {*self.weights, *self.source}
        copies: dict[str, str] = {}
        for node in (self.nodes[name] for name in names):
            for value in node.input:
                if value in self.weights and value in others and value not in copies:
                    copy = self.graph.initializer.add()
                    copy.CopyFrom(self.weights[value])
                    copy.name = copies[value] = unused(f"{value}_float", taken)
                    self.weights[copy.name] = copy
            node.input[:] = [copies.get(value, value) for value in node.input]

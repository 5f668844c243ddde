"""How much each layer's rounding changes the model's outputs, while all the other layers stay in float.

Comparing values inside the quantised model would blame every layer after a bad one. Comparing a layer's own result
would miss an outlier, which hides the loss of all the small values beside it. So the whole model runs for each layer.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ._calibration import Feed
from ._layers import Layers, producers

# Work is counted in the elements that runs compute. This much takes about half a minute on one core.
WORK = 4e9
WORK_OF_A_NODE = 1000
WORK_OF_A_WEIGHT = 0.1
LEAST_SAMPLES, MOST_SAMPLES = 2, 128
PREFIX = "kilnc/"


class Probe:
    """The float model with a switch on each rounding, so that one session serves all layers."""

    def __init__(self, model: onnx.ModelProto, layers: Layers, quantized: onnx.GraphProto) -> None:
        self.constants = {weight.name: weight for weight in quantized.initializer}
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.resting: Feed = {}
        """The switches all off, and the float weights."""
        self.switches: dict[str, list[str]] = defaultdict(list)
        self.rounded_weights: dict[str, dict[str, onnx.NodeProto]] = defaultdict(dict)
        """For each layer and each of its weights, the DequantizeLinear that gives it."""
        self.sizes: list[str] = []
        self.feed_weights(layers, quantized)
        self.switch_values(layers, quantized)

    def feed_weights(self, layers: Layers, quantized: onnx.GraphProto) -> None:
        """Makes an input of each use of a rounded weight."""
        graph, producer = self.model.graph, producers(quantized)
        twins = {node.name: node for node in quantized.node}
        arrays: Feed = {}
        for node in (node for node in graph.node if node.name in twins):
            for place, (weight, given) in enumerate(zip(node.input, twins[node.name].input, strict=False)):
                if weight not in layers.weights or given not in producer:
                    continue
                if weight not in arrays:
                    arrays[weight] = numpy_helper.to_array(layers.weights[weight])
                name = node.input[place] = f"{PREFIX}weight/{len(self.resting)}"
                self.resting[name] = arrays[weight]
                self.rounded_weights[node.name][name] = producer[given]
                element_type = layers.weights[weight].data_type
                graph.input.append(helper.make_tensor_value_info(name, element_type, arrays[weight].shape))

    def switch_values(self, layers: Layers, quantized: onnx.GraphProto) -> None:
        """Puts an If on each rounded value, which rounds it or not."""
        graph = self.model.graph
        restored = {
            node.input[0]: node.output[0] for node in quantized.node if node.op_type == "DequantizeLinear"
        }
        outputs = {value.name for value in graph.output}
        scales = {}
        for node in (node for node in quantized.node if node.op_type == "QuantizeLinear"):
            # The quantiser renames a value that is an output.
            value = restored[node.output[0]] if restored.get(node.output[0]) in outputs else node.input[0]
            if value in layers.source:
                scales[value] = node.input[1:]
        for holder in graph.input:
            holder.name = exact(holder.name) if holder.name in scales else holder.name
        for node in graph.node:
            node.output[:] = [exact(value) if value in scales else value for value in node.output]
        graph.initializer.extend(self.constants[name] for name in set(itertools.chain(*scales.values())))
        for value, scale in scales.items():
            switch, size = f"{PREFIX}switch/{value}", f"{PREFIX}size/{value}"
            graph.input.append(helper.make_tensor_value_info(switch, onnx.TensorProto.BOOL, []))
            graph.output.append(helper.make_empty_tensor_value_info(size))
            # ONNX Runtime puts the nodes in order.
            graph.node.extend([rounding(switch, value, scale), helper.make_node("Size", [value], [size])])
            self.resting[switch] = np.array(False)
            self.sizes.append(size)
            for owner in layers.owners(value):
                self.switches[owner].append(switch)

    def start(self, outputs: Sequence[str]) -> None:
        declared = {value.name for value in self.model.graph.output}
        self.model.graph.output.extend(
            helper.make_empty_tensor_value_info(name) for name in outputs if name not in declared
        )
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(
            self.model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self.inputs = {value.name for value in self.model.graph.input}

    def only(self, layer: str) -> Feed:
        """What turns this layer's rounding on."""
        weights = {name: self.dequantized(node) for name, node in self.rounded_weights[layer].items()}
        return weights | {switch: np.array(True) for switch in self.switches[layer]}

    def dequantized(self, node: onnx.NodeProto) -> NDArray[Any]:
        steps, scale, zero = (numpy_helper.to_array(self.constants[name]) for name in node.input)
        shape = [1] * steps.ndim
        if scale.size > 1:
            shape[next((field.i for field in node.attribute if field.name == "axis"), 1)] = -1
        return np.asarray((steps.astype("f") - zero.reshape(shape)) * scale.reshape(shape), scale.dtype)

    def run(self, outputs: list[str], feed: Feed, rounded: Feed) -> list[Any]:
        given = {name if name in self.inputs else exact(name): value for name, value in feed.items()}
        results: list[Any] = self.session.run(outputs, self.resting | rounded | given)
        return results

    def work(self, feed: Feed) -> float:
        """Of one run."""
        values = sum(int(size) for size in self.run(self.sizes, feed, {})) if self.sizes else 0
        weights = sum(weight.size for weight in self.resting.values())
        return values + WORK_OF_A_WEIGHT * weights + WORK_OF_A_NODE * len(self.model.graph.node)


def exact(value: str) -> str:
    return f"{PREFIX}exact/{value}"


def rounding(switch: str, value: str, scale_and_zero: Sequence[str]) -> onnx.NodeProto:
    steps, result = f"{PREFIX}steps/{value}", f"{PREFIX}result/{value}"
    rounded = [
        helper.make_node("QuantizeLinear", [exact(value), *scale_and_zero], [steps]),
        helper.make_node("DequantizeLinear", [steps, *scale_and_zero], [result]),
    ]
    kept = [helper.make_node("Identity", [exact(value)], [result])]
    outputs = [helper.make_empty_tensor_value_info(result)]
    return helper.make_node(
        "If",
        [switch],
        [value],
        then_branch=helper.make_graph(rounded, "rounded", [], outputs),
        else_branch=helper.make_graph(kept, "kept", [], outputs),
    )


def errors(
    probe: Probe,
    feeds: Callable[[], Iterator[Feed]],
    calls: int,
    outputs: list[str],
    carried: Mapping[str, str],
    samples: int | None,
) -> tuple[dict[str, float], int]:
    """The error of each layer that has anything rounded, and on how many of the calls it was measured."""
    probe.start(outputs)
    layers = list(dict.fromkeys([*probe.rounded_weights, *probe.switches]))
    if not layers:
        return {}, 0
    if samples is None:
        affordable = int(WORK / (len(layers) * probe.work(next(feeds()))))
        samples = min(max(affordable, LEAST_SAMPLES), MOST_SAMPLES)
    samples = min(samples, calls)
    # An error builds up in a state, so there the calls are consecutive. Else they are spread, as data is often sorted.
    stride = 1 if carried else calls // samples
    chosen = list(itertools.islice(feeds(), calls - 1 - stride * (samples - 1), None, stride))
    wanted = list(dict.fromkeys([*outputs, *carried.values()]))

    def results(rounded: Feed) -> Iterator[list[Any]]:
        state: Feed = {}
        for feed in chosen:
            values = dict(zip(wanted, probe.run(wanted, feed | state, rounded), strict=True))
            state = {name: values[output] for name, output in carried.items()}
            yield [values[name] for name in outputs]

    expected = list(results({}))
    return {layer: change(expected, results(probe.only(layer))) for layer in layers}, samples


def change(expected: list[list[Any]], results: Iterator[list[Any]]) -> float:
    """Over all calls, in the output that changes most. Labels count only where there are no floats, which say more."""
    tensors = [n for n, value in enumerate(expected[0]) if isinstance(value, np.ndarray)]
    compared = [n for n in tensors if expected[0][n].dtype.kind == "f"] or tensors
    sums = np.zeros((len(compared), 2))
    for old, new in zip(expected, results, strict=True):
        sums += np.reshape([squares(old[n], new[n]) for n in compared], sums.shape)
    return max((math.sqrt(wrong / (whole or 1)) for wrong, whole in sums), default=0.0)


def squares(old: NDArray[Any], new: NDArray[Any]) -> tuple[float, float]:
    """The sums of squares of the change, and of the old values. A label is 1, and so is any change in it."""
    if old.dtype.kind != "f":
        return float(np.sum(old != new) if old.shape == new.shape else old.size), old.size
    is_finite = np.isfinite(old)
    values = old[is_finite].astype(float)
    whole = float(values @ values)
    if old.shape != new.shape:
        return whole, whole
    difference = new[is_finite] - values
    return float(np.nan_to_num(difference @ difference, nan=math.inf, posinf=math.inf)), whole

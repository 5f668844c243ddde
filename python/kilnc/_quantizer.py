"""Runs ONNX Runtime's quantiser with the settings that kilnc runs best. Importing this needs onnx and onnxruntime."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from onnxruntime import quantization

from . import _calibration, _layers, _ranking
from ._calibration import Feed
from ._errors import Error, ToolError
from ._samples import Calls

# The first with a scale for each channel.
LEAST_OPSET = 13
# The quantiser holds the ranges of so many samples before it merges them.
STRIDE = 16


class Reader:
    """Gives the quantiser its samples a stride at a time."""

    def __init__(self, feeds: Iterator[Feed], count: int) -> None:
        self.feeds = self.stride = feeds
        self.count = count

    def __len__(self) -> int:
        """The quantiser wants whole strides, but lets the last end early."""
        return math.ceil(self.count / STRIDE) * STRIDE

    def set_range(self, start_index: int, end_index: int) -> None:
        self.stride = itertools.islice(self.feeds, end_index - start_index)

    def get_next(self) -> Feed | None:
        return next(self.stride, None)


@contextlib.contextmanager
def failing_as(step: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        raise ToolError(f"{step} failed: {cause}") from cause


class Quantizer:
    """Of one float model. `report` and `flags` are those of its C, and `path` is where the result goes."""

    def __init__(self, original: Path, report: dict[str, Any], flags: list[str], path: Path) -> None:
        self.report, self.flags, self.path = report, flags, path
        with failing_as("ONNX Runtime's quantiser"):
            model = upgraded(onnx.load(original))
            onnx.save(model, path)
            # This folds batch normalisation into the weights, where it would else stay in float.
            quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        self.model = onnx.load(path)
        self.went_to = _layers.restore_names(self.model.graph, model.graph)
        self.operators = {node.name: node.op_type for node in [*self.model.graph.node, *model.graph.node]}
        self.layers = _layers.Layers(self.model.graph, _calibration.carried_states(report))

    def quantize(self, typical: Calls, keep_float: Sequence[str]) -> list[str]:
        """Gives the layers that stay in float for the sake of `keep_float`."""
        excluded = self.layers.needing_float(self.layers.named(keep_float, self.went_to))
        self.layers.unshare_weights(excluded)
        with failing_as("ONNX Runtime's quantiser"):
            onnx.save(self.model, self.path)
            quantization.quantize_static(
                self.path,
                self.path,
                Reader(self.feeds(typical), count(typical)),
                quant_format=quantization.QuantFormat.QDQ,
                per_channel=True,
                activation_type=quantization.QuantType.QInt8,
                weight_type=quantization.QuantType.QInt8,
                nodes_to_exclude=excluded,
                extra_options={"CalibStridedMinMax": STRIDE},
            )
        return [name for name in excluded if self.layers.computes(self.layers.nodes[name])]

    def errors(self, trial: Calls, samples: int | None) -> tuple[dict[str, float], int]:
        """Of each layer of the quantised model, and on how many samples."""
        outputs = [port["name"] for port in self.report["outputs"]]
        carried = _calibration.carried_states(self.report)
        with failing_as("ranking the layers, which ranking_samples=0 turns off,"):
            probe = _ranking.Probe(self.model, self.layers, onnx.load(self.path).graph)
            return _ranking.errors(probe, lambda: self.feeds(trial), count(trial), outputs, carried, samples)

    def feeds(self, calls: Calls) -> Iterator[Feed]:
        return _calibration.feeds(self.model, calls, self.report, self.flags)


def count(calls: Calls) -> int:
    return len(next(iter(calls.values())))


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With a name for each node, an opset that the quantiser can use, and no weights among its inputs."""
    _layers.name_nodes(model.graph)
    if any(entry.domain in ("", "ai.onnx") and entry.version < LEAST_OPSET for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, LEAST_OPSET)
        # Before this version, every weight is an input too.
        model.ir_version = max(model.ir_version, 4)
    declare_floats(model.graph)
    weights = {weight.name for weight in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    return model


def declare_floats(graph: onnx.GraphProto) -> None:
    """ONNX infers no type after the steps that start a scikit-learn pipeline, and the quantiser needs each type."""
    declared = {value.name for value in [*graph.value_info, *graph.output]}
    for node in graph.node:
        if node.domain != "ai.onnx.ml" or node.output[0] in declared:
            continue
        imputes_floats = any(attribute.name == "imputed_value_floats" for attribute in node.attribute)
        if imputes_floats or node.op_type in ("Scaler", "Normalizer", "FeatureVectorizer"):
            value = onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
            graph.value_info.append(value)

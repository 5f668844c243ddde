"""Usage: text_cases.py FOLDER < CASES. Turns small models written as text into test-data folders.

A case is a line `== NAME`, then directives, then a graph in ONNX's text syntax without its name, and any
functions. Output types may be left out, and an input such as `float[] x` has the shape of its feed. Directives
before the first case apply to every case.

    opset 13                  of the default domain (21 unless given)
    weights w b               these inputs become initializers
    feed x = EXPR | EXPR      an input's values, one per data set; NumPy is `np`, the generator `random`,
                              the declared shape `shape`. Inputs without a feed are random
    dim N = 3 | 1             an open dimension's sizes, one per data set
    flags --max-dim N=4       for the compiler
    rtol 1e-2, atol 1         the tolerance, as in data.json
    oracle reference          onnx's reference evaluator, for what ONNX Runtime (the default) lacks
    expect y = EXPR | EXPR    an output's values, where neither serves; give all outputs or none
    refused TEXT              compiling must fail with this in the message
    fault ShapeMismatch       running must give this status; `fault A | ok` names one for each data set
    calls 12                  at least this many data sets

Under `--state`, `--stream` and `--input-value` the data sets are consecutive calls, and the oracle gets whole
windows and carried states.
"""

import json
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
from layout import write_case
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from stateful import Calls

DIRECTIVE = re.compile(
    r"\s*(opset|weights|feed|dim|flags|rtol|atol|oracle|expect|refused|fault|calls)\b(?!\s*[=,])(.*)"
)
DOMAINS = {
    "com.microsoft": 1,
    "ai.onnx.ml": 3,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "local": 1,
}


class OracleError(Exception):
    """The oracle does not run the model."""


def parse(text):
    settings, graph = {"feed": {}, "dim": {}, "expect": {}}, []
    for line in text.splitlines():
        if not (match := DIRECTIVE.match(line)):
            graph.append(line)
        elif match[1] in ("feed", "dim", "expect"):
            name, choices = match[2].split("=", 1)
            settings[match[1]][name.strip()] = choices.split(" | ")
        else:
            settings[match[1]] = match[2].strip()
    body = "\n".join(line for line in graph if not line.lstrip().startswith("#"))
    imports = [f'"": {settings.get("opset", 21)}']
    imports += [f'"{domain}": {version}' for domain, version in DOMAINS.items() if f"{domain}." in body]
    return settings, onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{', '.join(imports)}]> g {body}"
    )


def choose(choices, number):
    return choices[number % len(choices)]


def evaluate(expression, info, **names):
    value = eval(expression, {"np": np, "inf": np.inf, "nan": np.nan, **names})
    kind = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    if value is None:
        return None
    if kind.HasField("map_type"):
        dtype = dtype_of(kind.map_type.value_type)
        return {key: item if dtype.kind == "O" else dtype.type(item) for key, item in value.items()}
    if kind.HasField("sequence_type"):
        return [np.asarray(item, dtype_of(kind.sequence_type.elem_type)) for item in value]
    return np.asarray(value).astype(dtype_of(kind))


def dtype_of(kind):
    return helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)


def make_input(info, settings, number, random):
    dims = {name: choose(sizes, number) for name, sizes in settings["dim"].items()}
    shape = [
        int(dims.get(d.dim_param, 2)) if d.dim_param else d.dim_value for d in info.type.tensor_type.shape.dim
    ]
    if info.name in settings["feed"]:
        return evaluate(choose(settings["feed"][info.name], number), info, random=random, shape=shape)
    dtype = dtype_of(info.type)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize == 1 else (0, 9)
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
    return np.asarray(random.uniform(-1, 1, shape)).astype(dtype)


def oracle(model, settings):
    if settings.get("oracle") == "reference":
        return ReferenceEvaluator(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def write(folder, text):
    settings, model = parse(text)
    random = np.random.default_rng(zlib.crc32(folder.name.encode()))
    graph = model.graph
    for info in [info for info in graph.input if info.name in settings.get("weights", "").split()]:
        graph.initializer.append(numpy_helper.from_array(make_input(info, settings, 0, random), info.name))
        graph.input.remove(info)

    data_sets, calls, session = [], Calls(graph, settings.get("flags", "").split()), None
    faults = settings.get("fault", "ok").split(" | ")
    choices = [len(c) for kind in ("feed", "dim") for c in settings[kind].values()]
    for number in range(0 if "refused" in settings else max([*choices, int(settings.get("calls", 1))])):
        feeds = {info.name: make_input(info, settings, number, random) for info in calls.inputs}
        if choose(faults, number) != "ok":
            outputs = []
        elif settings["expect"]:
            outputs = [evaluate(choose(settings["expect"][o.name], number), o, **feeds) for o in graph.output]
        else:
            try:
                session = session or oracle(model, settings)
                outputs = calls.run(session, feeds)
            except Exception as error:
                raise OracleError(error) from error
        data_sets.append((list(feeds.values()), outputs))
    for info, value in zip(calls.inputs, data_sets[0][0] if data_sets else [], strict=False):
        if info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape"):
            info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, value.shape))
    for position, info in enumerate(calls.outputs):
        if not info.HasField("type"):
            value = data_sets[0][1][position] if data_sets and data_sets[0][1] else np.float32(0)
            item = value[0] if isinstance(value, list) else value
            kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), None)
            info.type.CopyFrom(kind if item is value else helper.make_sequence_type_proto(kind))

    write_case(folder, model, data_sets, (calls.inputs, calls.outputs))
    data = {key: float(settings[key]) for key in ("rtol", "atol") if key in settings}
    data |= {key: settings[key] for key in ("refused", "fault") if key in settings}
    (folder / "data.json").write_text(json.dumps(data | {"flags": settings.get("flags", "").split()}))


def main(write_named: Callable[[Path, str, str], None]) -> None:
    shared, *cases = re.split(r"^\s*== *", sys.stdin.read(), flags=re.MULTILINE)
    for case in cases:
        name, text = case.split("\n", 1)
        try:
            write_named(Path(sys.argv[1]), name.strip(), f"{shared}\n{text}")
        except Exception as error:
            sys.exit(f"case {name}: {type(error).__name__}: {error}")


if __name__ == "__main__":
    main(lambda root, name, text: write(root / name, text))

"""Usage: FOLDER. For each line read, calls FOLDER/model.tflite on input_N.npy, writes output_N.npy, and answers `done`.
If it is timed, it makes as many calls as runs.txt says, and writes the time of one to seconds.txt.

request.json names the runtime and the part of the model. faults.txt is written once the runtime has been imported, and
lists the faults that were worked around. title.txt then says which kernels answer."""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

# The last lines of a failure are shown to the user, and should be the runtime's own.
sys.tracebacklimit = 0

folder = Path(sys.argv[1])
request = json.loads((folder / "request.json").read_text())
is_micro = request["package"] == "tflite-micro"
is_timed = request["threads"] is not None
package = importlib.import_module(
    "tflite_micro.python.tflite_micro.runtime" if is_micro else "ai_edge_litert.interpreter"
)
schema = importlib.import_module(
    ("tflite_micro.tensorflow.lite.micro.python" if is_micro else "ai_edge_litert") + ".schema_py_generated"
)
known = importlib.import_module("tflite_faults")


def select_part(model: Any) -> bool:
    """Makes the part that kilnc compiles the main graph, and says whether that is a change."""
    number = request["subgraph"]
    graph = model.subgraphs[number]
    nodes = [graph.operators[position] for position in request["nodes"]]
    outputs = request["outputs"]
    if request["output_count"] != len(outputs):
        results = [n for node in nodes for n in node.outputs]
        hidden_types = (schema.TensorType.RESOURCE, schema.TensorType.COMPLEX64)
        values = [n for n in results if graph.tensors[n].type not in hidden_types]
        outputs = list(dict.fromkeys([*values, *outputs]))
    if number == 0 and len(nodes) == len(graph.operators or []) and outputs == list(graph.outputs):
        return False
    graph.operators = nodes
    graph.outputs = outputs
    model.subgraphs[number] = model.subgraphs[0]
    model.subgraphs[0] = graph
    model.signatureDefs = None
    return True


def pack(model: Any, file: bytes) -> bytes:
    for buffer in model.buffers:
        # Data behind the FlatBuffer would not move with it.
        if buffer.offset > 1:
            buffer.data = np.frombuffer(file, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    builder = importlib.import_module("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def open_micro(model: Any, content: bytes) -> tuple[str, Any]:
    # Room for every tensor at once, with scratch of eight bytes for each element.
    shapes = [tensor.shape for each in model.subgraphs for tensor in each.tensors if tensor.shape is not None]
    room = sum(16 * int(np.prod(shape, dtype=np.int64)) + 1024 for shape in shapes)
    arena_size = min(room + (1 << 20), (1 << 31) - 1)
    return "TFLite Micro", package.Interpreter.from_bytes(content, arena_size=arena_size)


def allocate_for(interpreter: Any, values: list[Any], is_new: bool) -> None:
    """The sizes that a file stores may be placeholders that do not run, so those of the inputs come first."""
    is_resized = False
    for own, value in zip(interpreter.get_input_details(), values, strict=True):
        if tuple(own["shape"]) != value.shape:
            interpreter.resize_tensor_input(own["index"], value.shape)
            is_resized = True
    if is_new or is_resized:
        interpreter.allocate_tensors()


def open_litert(model: Any, content: bytes, values: list[Any]) -> tuple[str, Any]:
    """With the first set of kernels that has every operator. Only XNNPACK has some of MediaPipe's."""
    kinds = package.OpResolverType
    plain = ("LiteRT's optimised kernels", kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    fastest = ("LiteRT with XNNPACK", kinds.AUTO)
    if is_timed:
        choices = [fastest, plain]
    elif known.misleads_reference_kernels(schema, model):
        choices = [plain, fastest]
    else:
        choices = [("LiteRT's reference kernels", kinds.BUILTIN_REF), plain, fastest]
    failures = []
    for title, kernels in choices:
        try:
            interpreter = package.Interpreter(
                model_content=content,
                experimental_op_resolver_type=kernels,
                num_threads=request["threads"] or 1,
            )
            allocate_for(interpreter, values, is_new=True)
            return title, interpreter
        except (RuntimeError, ValueError) as failure:
            failures.append(failure)
    raise failures[0]


def feed(interpreter: Any, values: list[Any]) -> None:
    if is_micro:
        for n, value in enumerate(values):
            interpreter.set_input(value, n)
        return
    allocate_for(interpreter, values, is_new=False)
    for own, value in zip(interpreter.get_input_details(), values, strict=True):
        if value.size > 0:
            interpreter.set_tensor(own["index"], value)


def time_calls(interpreter: Any, runs: int) -> None:
    start = time.perf_counter()
    for _ in range(runs):
        interpreter.invoke()
    (folder / "seconds.txt").write_text(repr((time.perf_counter() - start) / runs))


def litert_output(interpreter: Any, n: int) -> Any:
    """LiteRT refuses to give a tensor that has no elements."""
    details = interpreter.get_output_details()[n]
    if not details["shape"].all():
        return np.zeros(details["shape"], details["dtype"])
    return interpreter.get_tensor(details["index"])


def answer(interpreter: Any, model: Any) -> None:
    if interpreter.invoke():
        sys.exit("a kernel failed")
    results = {}
    outputs = [int(tensor) for tensor in model.subgraphs[0].outputs]
    for n, tensor in enumerate(outputs):
        results[tensor] = interpreter.get_output(n) if is_micro else litert_output(interpreter, n)
    known.clear_unused_detections(schema, model, results)
    for n, tensor in enumerate(outputs):
        np.save(folder / f"output_{n}.npy", results[tensor])


def main() -> None:
    faults_file = folder / "faults.txt"
    faults_file.touch()
    content = (folder / "model.tflite").read_bytes()
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    is_changed = select_part(model)
    faults = []
    try:
        if is_micro and request["has_other_sizes"]:
            raise known.WrongAnswer("it runs a model only with the sizes that the file stores")
        if is_micro:
            faults = known.restate_for_micro(schema, model)
        elif not is_timed:
            known.check_litert(schema, model)
    except known.WrongAnswer as reason:
        sys.exit(str(reason))
    faults_file.write_text("\n".join(faults))
    if is_changed or faults:
        content = pack(model, content)

    interpreter = None
    for _ in sys.stdin:
        values = [np.load(folder / f"input_{n}.npy") for n in range(len(model.subgraphs[0].inputs))]
        if interpreter is None:
            title, interpreter = (
                open_micro(model, content) if is_micro else open_litert(model, content, values)
            )
            (folder / "title.txt").write_text(title)
        feed(interpreter, values)
        if is_timed:
            time_calls(interpreter, int((folder / "runs.txt").read_text()))
        else:
            answer(interpreter, model)
        print("\ndone", flush=True)


main()

"""Usage: RUNTIME MODEL FOLDER INPUTS OUTPUTS. For each line read, calls a .tflite model on FOLDER/input_N.npy, writes
output_N.npy, and answers `done`. If the model has fewer OUTPUTS, the results of its nodes come first.

FOLDER/faults.txt is written once the runtime has been imported. It lists the faults that were worked around."""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

# The last lines of a failure are shown to the user, and should be the runtime's own.
sys.tracebacklimit = 0

runtime, path, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
inputs, outputs = int(sys.argv[4]), int(sys.argv[5])
is_micro = runtime == "tflite-micro"
package = importlib.import_module(
    "tflite_micro.python.tflite_micro.runtime" if is_micro else "ai_edge_litert.interpreter"
)
schema = importlib.import_module(
    ("tflite_micro.tensorflow.lite.micro.python" if is_micro else "ai_edge_litert") + ".schema_py_generated"
)

faults_file = folder / "faults.txt"
faults_file.touch()

content = path.read_bytes()
model = schema.ModelT.InitFromPackedBuf(content, 0)
graph = model.subgraphs[0]
has_more_outputs = len(graph.outputs) != outputs
if has_more_outputs:
    results = [n for node in graph.operators for n in node.outputs]
    values = [n for n in results if graph.tensors[n].type != schema.TensorType.RESOURCE]
    graph.outputs = list(dict.fromkeys([*values, *graph.outputs]))
known = importlib.import_module("tflite_faults")
faults = []
try:
    if is_micro:
        faults = known.restate_for_micro(schema, model)
    else:
        known.check_litert(schema, model)
except known.WrongAnswer as reason:
    sys.exit(str(reason))
faults_file.write_text("\n".join(faults))
if has_more_outputs or faults:
    builder = importlib.import_module("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    content = bytes(builder.Output())

interpreter: Any
if is_micro:
    # Room for every tensor at once, with scratch of eight bytes for each element.
    shapes = [tensor.shape for each in model.subgraphs for tensor in each.tensors if tensor.shape is not None]
    room = sum(16 * int(np.prod(shape, dtype=np.int64)) + 1024 for shape in shapes)
    interpreter = package.Interpreter.from_bytes(content, arena_size=min(room + (1 << 20), (1 << 31) - 1))
else:
    kernels = package.OpResolverType.BUILTIN_REF
    interpreter = package.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()

for _ in sys.stdin:
    for n in range(inputs):
        value = np.load(folder / f"input_{n}.npy")
        interpreter.set_input(value, n) if is_micro else interpreter.set_tensor(int(graph.inputs[n]), value)
    if interpreter.invoke():
        sys.exit("a kernel failed")
    for n in range(outputs):
        result = interpreter.get_output(n) if is_micro else interpreter.get_tensor(int(graph.outputs[n]))
        np.save(folder / f"output_{n}.npy", result)
    print("\ndone", flush=True)

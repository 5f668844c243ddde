"""Usage: MODEL FOLDER OUTPUT... Runs onnx's reference evaluator on FOLDER/input_N.pb, and writes output_N.pb."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

model, folder = onnx.load(sys.argv[1]), Path(sys.argv[2])
tensors = [onnx.load_tensor(path) for path in folder.glob("input_*.pb")]
results = ReferenceEvaluator(model).run(sys.argv[3:], {t.name: numpy_helper.to_array(t) for t in tensors})
for number, result in enumerate(results):
    onnx.save_tensor(numpy_helper.from_array(np.asarray(result)), folder / f"output_{number}.pb")

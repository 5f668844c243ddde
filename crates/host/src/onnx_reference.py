"""Usage: MODEL FOLDER OUTPUT... Runs onnx's reference evaluator on FOLDER/input_N.pb, and writes output_N.pb.

If there is a FOLDER/cut.onnx, it stands for MODEL."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

path, folder = Path(sys.argv[1]), Path(sys.argv[2])
cut = folder / "cut.onnx"
model = onnx.load(cut if cut.exists() else path, load_external_data=False)
onnx.load_external_data_for_model(model, str(path.parent))
tensors = [onnx.load_tensor(file) for file in folder.glob("input_*.pb")]
results = ReferenceEvaluator(model).run(sys.argv[3:], {t.name: numpy_helper.to_array(t) for t in tensors})
for number, result in enumerate(results):
    onnx.save_tensor(numpy_helper.from_array(np.asarray(result)), folder / f"output_{number}.pb")

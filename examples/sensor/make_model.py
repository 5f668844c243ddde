"""Writes model.onnx, which filters a window of an accelerometer and measures it, and NumPy's result on one."""

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

# A Butterworth low-pass at a tenth of the sample rate.
B, A = [0.067455, 0.134911, 0.067455], [-1.142981, 0.412802]

model = onnx.parser.parse_model(f"""
    <ir_version: 10, opset_import: ["": 21, "sensor": 1]>
    features (float[3, 128] samples) => (int32[3] crossings, float[3] rms)
    <float[5] coefficients = {{{", ".join(map(str, B + A))}}}> {{
        smooth = sensor.Biquad(samples, coefficients)
        crossings = sensor.ZeroCrossings(smooth)
        rms = sensor.Rms(smooth)
    }}
""")
onnx.save(model, "model.onnx")

time = np.arange(128)
samples = np.sin(np.outer([0.1, 0.25, 0.5], time) + 1) + np.random.default_rng(0).normal(0, 0.3, (3, 128))
x, y = np.pad(samples, ((0, 0), (2, 0))), np.zeros((3, 130))
for t in time:
    y[:, t + 2] = x[:, t : t + 3] @ B[::-1] - y[:, t : t + 2] @ A[::-1]
smooth = y[:, 2:]

folder = Path("test_data_set_0")
folder.mkdir(exist_ok=True)
for name, array in {
    "input_0": samples.astype(np.float32),
    "output_0": np.count_nonzero(np.diff(smooth < 0), axis=1).astype(np.int32),
    "output_1": np.sqrt(np.mean(smooth**2, axis=1)).astype(np.float32),
}.items():
    onnx.save_tensor(numpy_helper.from_array(array), folder / f"{name}.pb")

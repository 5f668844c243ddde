"""Writes classifiers and one data set in each of its forms, and prints how many ONNX Runtime gets right: of the
10,000 samples, and of the first 60."""

from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

random = np.random.default_rng(0)
weights, x = random.normal(size=(6, 3)).astype("f"), random.normal(size=(10_000, 6)).astype("f")
labels = (x @ weights + random.normal(size=(10_000, 3))).argmax(1)
for name, batch in ("one", 1), ("four", 4), ("open", "N"):
    graph = f"(float[{batch},6] x) => (float[{batch},3] p) {{ s = MatMul(x, w) p = Softmax(s) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, f"{name}.onnx")
(scores,) = onnxruntime.InferenceSession("open.onnx").run(None, {"x": x})
is_right = scores.argmax(1) == labels
print(is_right.sum(), is_right[:60].sum())

np.savez_compressed("all.npz", x=x, labels=labels)
x, labels = x[:60], labels[:60]
np.savez("odd.npz", features=np.asfortranarray(x, "d"), y=np.eye(3)[labels])
files = {"x": x, "stacked": x[:, None], "labels": labels, "from_one": labels + 1, "scores": scores[:60]}
files |= {"arrays/x": x, "arrays/labels": labels.astype("u1")[:, None], "few": labels[:59]}
for n in range(60):
    files |= {f"single/{n}": x[n], f"classes/{'abc'[labels[n]]}/{n}": x[n : n + 1]}
    files |= {f"sets/test_data_set_{n}/input_0": x[n : n + 1]}
    files |= {f"sets/test_data_set_{n}/output_0": scores[n : n + 1] + np.float32(n == 17) / 8}
for name, array in files.items():
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.save(name, array)
Path("single/._0.npy").write_text("what macOS leaves on other file systems")
Path("classes/labels.txt").write_text("a\nb\nc\n")
Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
damaged = bytearray(Path("odd.npz").read_bytes())
damaged[1000] ^= 1
Path("damaged.npz").write_bytes(damaged)

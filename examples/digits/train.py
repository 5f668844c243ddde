"""Train a small convolutional network on scikit-learn's 8x8 digits, and write it as ONNX with test data.

Run it with the packages of scripts/requirements.txt. It rewrites model.onnx and test_data_set_0/ beside itself.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[np.float64]
Weights = dict[str, Array]

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
digits (float[1, 1, 8, 8] image) => (float[1, 10] probabilities) {
    [conv1] a = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
    [relu1] b = Relu(a)
    [conv2] c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(b, w2, b2)
    [relu2] d = Relu(c)
    [flatten] e = Flatten(d)
    [dense] logits = Gemm(e, w3, b3)
    [softmax] probabilities = Softmax(logits)
}
"""
HELD_OUT = 300
EPOCHS = 30
BATCH = 32


def patches(x: Array, stride: int) -> Array:
    """The padded 3x3 windows of NCHW images, as [n, c, h, w, 3, 3]."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::stride, ::stride]


def conv_relu(x: Array, w: Array, b: Array, stride: int) -> Array:
    y: Array = np.einsum("nchwij,ocij->nohw", patches(x, stride), w, optimize=True) + b[:, None, None]
    return np.maximum(y, 0)


def gradients(w: Weights, x: Array, labels: NDArray[np.int64]) -> Weights:
    """Gradients of the mean cross-entropy."""
    h1 = conv_relu(x, w["w1"], w["b1"], 1)
    h2 = conv_relu(h1, w["w2"], w["b2"], 2)
    flat = h2.reshape(len(x), -1)
    logits = flat @ w["w3"] + w["b3"]
    d3 = np.exp(logits - logits.max(1, keepdims=True))
    d3 = (d3 / d3.sum(1, keepdims=True) - np.eye(10)[labels]) / len(x)
    d2 = (d3 @ w["w3"].T).reshape(h2.shape) * (h2 > 0)
    padded = np.zeros((*h1.shape[:2], 10, 10))
    for i, j in np.ndindex(3, 3):
        padded[:, :, i : i + 8 : 2, j : j + 8 : 2] += np.einsum("nohw,oc->nchw", d2, w["w2"][:, :, i, j])
    d1 = padded[:, :, 1:-1, 1:-1] * (h1 > 0)
    return {
        "w1": np.einsum("nchwij,nohw->ocij", patches(x, 1), d1, optimize=True),
        "b1": d1.sum((0, 2, 3)),
        "w2": np.einsum("nchwij,nohw->ocij", patches(h1, 2), d2, optimize=True),
        "b2": d2.sum((0, 2, 3)),
        "w3": flat.T @ d3,
        "b3": d3.sum(0),
    }


def train(images: Array, labels: NDArray[np.int64], random: np.random.Generator) -> Weights:
    weights = {
        "w1": random.normal(0, 0.4, (16, 1, 3, 3)),
        "b1": np.zeros(16),
        "w2": random.normal(0, 0.1, (32, 16, 3, 3)),
        "b2": np.zeros(32),
        "w3": random.normal(0, 0.05, (512, 10)),
        "b3": np.zeros(10),
    }
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            for name, gradient in gradients(weights, images[batch], labels[batch]).items():
                velocity[name] = 0.9 * velocity[name] - 0.03 * gradient
                weights[name] += velocity[name]
    return weights


def main() -> None:
    random = np.random.default_rng(0)
    digits = load_digits()
    order = random.permutation(len(digits.target))
    images, labels = digits.images[order, None] / 16, digits.target[order]
    weights = train(images[HELD_OUT:], labels[HELD_OUT:], random)

    folder = Path(__file__).parent
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(numpy_helper.from_array(v.astype("f"), k) for k, v in weights.items())
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, folder / "model.onnx")

    session = onnxruntime.InferenceSession(model.SerializeToString())
    tests = images[:HELD_OUT, None].astype("f")
    results = np.stack([session.run(None, {"image": image})[0] for image in tests])
    print(f"right on {np.sum(results.argmax(2)[:, 0] == labels[:HELD_OUT])} of {HELD_OUT} held-out images")

    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(tests[0], "image"), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(results[0], "probabilities"), data / "output_0.pb")


if __name__ == "__main__":
    main()

"""`kilnc.quantize` on models that are no plain classifiers."""

import tempfile
import unittest
from pathlib import Path

import kilnc
import numpy as np
import onnx.parser
from onnx import numpy_helper

RANDOM = np.random.default_rng(0)


def model(graph, **shapes):
    """The inputs that are named become random weights."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    for name, shape in shapes.items():
        weights = RANDOM.normal(0, shape[0] ** -0.5, shape).astype("f")
        parsed.graph.initializer.append(numpy_helper.from_array(weights, name))
    return parsed


def samples(*shape):
    return RANDOM.uniform(-1, 1, (200, *shape)).astype("f")


def outputs(source, calls, **options):
    session = kilnc.Session(source, **options)
    return np.array([session.run(None, {"x": x})[0] for x in calls])


class Quantize(unittest.TestCase):
    def test_state_a_window_and_a_fixed_value_are_calibrated_as_they_run(self):
        # The sum grows far past what one call from a reset gives.
        graph = """(float[1,W] x, float[1,4] sum, float gain) => (float[1,4] y, float[1,4] next) {
            scaled = Mul(x, gain)
            h = MatMul(scaled, w)
            size = Abs(h)
            next = Add(sum, size)
            y = MatMul(next, v)
        }"""
        original, calls = model(graph, w=(8, 4), v=(4, 4)), samples(1, 2)[:12]
        options = {
            "state": {"sum": "next"},
            "stream": {"x": (1, 2)},
            "input_values": {"gain": 3.0},
            "input_dims": {"W": 8},
        }
        result = kilnc.quantize(original, calls, target="portable", **options)
        old, new = (outputs(source, calls, **options) for source in (original, result.model))
        self.assertAlmostEqual(result.largest_error, np.abs(old - new).max(), delta=1e-4)
        self.assertLess(result.largest_error, 0.05 * np.abs(old).max())

    def test_one_probability_agrees_by_its_side_of_a_half(self):
        original = model("(float[1,8] x) => (float[1,1] y) { h = MatMul(x, w)  y = Sigmoid(h) }", w=(8, 1))
        # Calibrating on large inputs leaves few steps for small ones.
        calls = samples(1, 8)
        result = kilnc.quantize(original, 100 * calls, data=calls, target="portable")
        old, new = (outputs(source, calls, target="portable") for source in (original, result.model))
        self.assertEqual(result.agreement, np.mean((old > 0.5) == (new > 0.5)))
        self.assertLess(result.agreement, 1)

    def test_a_regression_has_no_agreement_and_its_weights_are_spared(self):
        original = model("(float[4,8] x) => (float[4,1] y) { y = MatMul(x, w) }", w=(8, 1))
        with tempfile.TemporaryDirectory() as folder:
            path, weights = Path(folder, "model.onnx"), Path(folder, "weights")
            onnx.save(original, path, save_as_external_data=True, location="weights", size_threshold=0)
            with self.assertRaisesRegex(kilnc.RefusedError, "would be overwritten"):
                kilnc.quantize(path, samples(8), weights)
            result = kilnc.quantize(path, samples(8), target="portable")
        self.assertIsNone(result.agreement)
        self.assertNotIn("class", str(result))

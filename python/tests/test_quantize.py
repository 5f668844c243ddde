"""`kilnc.quantize`: models that are no plain classifiers, the ranking of layers, and layers in float."""

import ast
import tempfile
import tracemalloc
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


def scale(source, name, factors):
    weight = next(weight for weight in source.graph.initializer if weight.name == name)
    weight.CopyFrom(numpy_helper.from_array((numpy_helper.to_array(weight) * factors).astype("f"), name))


def with_an_outlier():
    """One channel of `second` is huge, and `third` ignores it. The first and the last layer share weights."""
    graph = """(float[1,16] x) => (float[1,16] y) {
        [first] a = MatMul(x, tied)
        [second] b = MatMul(a, loud)
        [rectifier] c = Relu(b)
        [third] d = MatMul(c, deaf)
        [fourth] e = MatMul(d, plain)
        [fifth] y = MatMul(e, tied)
    }"""
    source = model(graph, tied=(16, 16), loud=(16, 16), deaf=(16, 16), plain=(16, 16))
    scale(source, "loud", np.array([1000] + [1] * 15))
    scale(source, "deaf", np.array([0] + [1] * 15)[:, None])
    return source


def integer_layers(result):
    kernels = kilnc.compile(result.model, target="cortex-m4").report["kernels"]
    products = [kernel for kernel in kernels if kernel["macs"] and "integer" in kernel["schedule"]]
    return {node["name"] for kernel in products for node in kernel["nodes"] if node["operator"] == "MatMul"}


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

    def test_the_interface_and_the_budget_are_those_of_the_int8_model(self):
        graph = "(float[64,8] x) => (float[64,8] y) { h = MatMul(x, w)  y = MatMul(h, v) }"
        original, calls = model(graph, w=(8, 256), v=(256, 8)), samples(64, 8)[:8]
        plain = kilnc.quantize(original, calls, target="cortex-m4")
        options = {"quantized_io": True, "ram_budget": plain.after.ram_bytes + 4096, "requantize": "fixed"}
        result = kilnc.quantize(original, calls, target="cortex-m4", **options)
        self.assertEqual((result.before, result.largest_error), (plain.before, plain.largest_error))
        self.assertLess(result.after.instructions, plain.after.instructions)

    def test_samples_from_a_generator_do_not_stay_in_memory(self):
        original = model("(float[1,8192] x) => (float[1,2] y) { y = MatMul(x, w) }", w=(8192, 2))

        def peak_bytes(count):
            calls = (RANDOM.random((1, 8192), "f") for _ in range(count))
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
            kilnc.quantize(original, calls, target="portable", ranking_samples=4)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return peak

        # The further samples have 16 MB.
        self.assertLess(peak_bytes(520) - peak_bytes(20), 1e6)
        with self.assertRaisesRegex(kilnc.RefusedError, r"sample 1 of 'x' is float32 \[1, 3\]"):
            kilnc.quantize(original, [np.ones((1, 8192), "f"), np.ones((1, 3), "f")])


class Layers(unittest.TestCase):
    def test_the_layer_with_an_outlier_is_worst_and_the_printed_advice_recovers_it(self):
        original, calls = with_an_outlier(), samples(1, 16)
        result = kilnc.quantize(original, calls, target="portable")
        worst, *others = result.layers
        self.assertEqual((worst.name, worst.operator), ("second", "MatMul"))
        self.assertEqual({layer.name for layer in others}, {"first", "third", "fourth", "fifth"})
        self.assertLess(others[0].error, worst.error / 20)
        # As this layer is nearly all of the loss, its error is that of the C.
        old, new = (outputs(source, calls, target="portable") for source in (original, result.model))
        self.assertAlmostEqual(worst.error, np.linalg.norm(new - old) / np.linalg.norm(old), delta=0.05)

        advice = ast.literal_eval(str(result).split("keep_float=")[1])
        self.assertEqual(advice, ["second"])
        mended = kilnc.quantize(original, calls, target="portable", keep_float=advice)
        self.assertLess(mended.largest_error, result.largest_error / 10)
        self.assertIn("left in float: second, third", str(mended))
        self.assertNotIn("second", [layer.name for layer in mended.layers])
        self.assertEqual(integer_layers(mended), {"first", "fourth", "fifth"})

    def test_a_float_layer_keeps_float_weights_that_an_integer_layer_shares(self):
        result = kilnc.quantize(
            with_an_outlier(), samples(1, 16), target="portable", keep_float="fifth", ranking_samples=0
        )
        self.assertEqual((result.float_layers, result.layers), (("fifth",), ()))
        self.assertEqual(integer_layers(result), {"first", "second", "third", "fourth"})

    def test_folded_and_unnamed_nodes_keep_the_names_that_the_user_knows(self):
        graph = """(float[1,4,3,3] x) => (float[1,4,5] y) <int64[3] rows = {1, 4, 9}, float[4] ones = {1, 1, 1, 1}> {
            features = Conv(x, filters)
            [norm] normal = BatchNormalization(features, ones, shift, shift, ones)
            positive = Relu(normal)
            flat = Reshape(positive, rows)
            [dense] product = MatMul(flat, w)
            [bias] y = Add(product, b)
        }"""
        original = model(graph, filters=(4, 4, 1, 1), shift=(4,), w=(9, 5), b=(5,))
        calls = samples(1, 4, 3, 3)
        result = kilnc.quantize(original, calls, target="portable")
        named = {(layer.name, layer.operator) for layer in result.layers}
        self.assertEqual(named, {("features", "Conv"), ("dense", "MatMul")})
        for name, layers in ("bias", ("dense",)), ("norm", ("features", "dense")):
            kept = kilnc.quantize(original, calls, target="portable", keep_float=[name], ranking_samples=0)
            self.assertEqual(kept.float_layers, layers)
        with self.assertRaisesRegex(kilnc.RefusedError, r"(?s)'feature'.*no such layer.*nearest.*'features'"):
            kilnc.quantize(original, calls, keep_float=["feature"])

    def test_an_error_that_builds_up_in_a_state_is_found(self):
        # What one call adds is less than a step of the sum.
        graph = """(float[1,4] x, float[1,4] sum) => (float[1,4] y, float[1,4] next) {
            [project] h = MatMul(x, w)
            size = Abs(h)
            [accumulate] next = Add(sum, size)
            root = Sqrt(next)
            [read] y = MatMul(root, v)
        }"""
        original, calls = model(graph, w=(4, 4), v=(4, 4)), RANDOM.uniform(-1, 1, (600, 1, 4)).astype("f")
        options = {"state": {"sum": "next"}, "target": "portable"}
        result = kilnc.quantize(original, calls, **options)
        self.assertEqual(result.layers[0].name, "accumulate")
        self.assertGreater(result.layers[0].error, 5 * result.layers[1].error)
        mended = kilnc.quantize(original, calls, keep_float=["accumulate"], **options)
        self.assertLess(mended.largest_error, result.largest_error / 10)


class Pipelines(unittest.TestCase):
    def test_the_layers_after_a_scaler_become_integer(self):
        graph = """(float[1,16] x) => (float[1,16] y) {
            a = ai.onnx.ml.Scaler<offset = [0.5], scale = [2.0]>(x)  [dense] b = MatMul(a, w)  y = Softmax(b) }"""
        source = model(graph, w=(16, 16))
        source.opset_import.add(domain="ai.onnx.ml", version=1)
        result = kilnc.quantize(source, RANDOM.random((32, 1, 16), "f"))
        self.assertEqual(integer_layers(result), {"dense"})
        self.assertLess(result.largest_error, 0.02)

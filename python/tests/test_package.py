import os
import tempfile
import unittest
import unittest.mock
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kilnc
import kilnc.backend
import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

DIGITS = Path(os.environ.get("KILNC_REPOSITORY", Path(__file__).parents[2])) / "examples/digits"


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g {graph}')


GATHER = model(
    "(float[N,2] x, int64[M] i) => (float[M,2] y, int64[1,K] z) { y = Gather(x, i) z = NonZero(i) }"
)


class Compile(unittest.TestCase):
    def test_a_proto_and_a_path_give_the_same_files(self):
        in_memory = kilnc.compile(onnx.load(DIGITS / "model.onnx"), model_name="net")
        self.assertIn("net_run(", in_memory.header)
        self.assertIsNone(in_memory.weights)
        with tempfile.TemporaryDirectory() as folder:
            kilnc.compile(DIGITS / "model.onnx", Path(folder, "net.c"))
            self.assertEqual(Path(folder, "net.c").read_text(), in_memory.source)

    def test_options_reach_the_compiler(self):
        report = kilnc.compile(GATHER, target="x86-64-v3", input_dims={"N": 3}, max_dims={"M": 5}).report
        self.assertEqual((report["target"], report["inputs"][0]["shape"]), ("x86-64-v3", [3, 2]))
        self.assertEqual(report["dims"][0]["max"], 5)
        self.assertTrue(kilnc.compile(DIGITS / "model.onnx", flags=["--large-weight-threshold=1K"]).weights)
        self.assertRaises(TypeError, kilnc.compile, GATHER, input_dim={"N": 3})

    def test_keywords_are_their_flags(self):
        path = DIGITS.with_name("digits_int8") / "model.onnx"
        plain = kilnc.compile(path, threads=None, quantized_io=False).source
        for keyword, flag in ({"requantize": "fixed"}, "--requantize=fixed"), ({"threads": 2}, "--threads=2"):
            compiled = kilnc.compile(path, **keyword)
            self.assertEqual(compiled, kilnc.compile(path, flags=[flag]))
            self.assertTrue(compiled.source != plain or compiled.report["compile_flags"])
        for budget in {"ram_budget": 16}, {"flash_budget": "1K"}:
            self.assertRaisesRegex(kilnc.RefusedError, "budget", kilnc.compile, path, **budget)

    def test_a_part_is_chosen(self):
        outputs = kilnc.compile(GATHER, cut_at=["y"], input_dims={"N": 3, "M": 2}).report["outputs"]
        self.assertEqual([output["name"] for output in outputs], ["y"])
        self.assertRaisesRegex(kilnc.RefusedError, "no signatures", kilnc.compile, GATHER, signature="main")

    def test_refusals_and_warnings(self):
        self.assertRaisesRegex(
            kilnc.Error, "Frobnicate", kilnc.compile, model("(float x) => (y) { y = Frobnicate(x) }")
        )
        with self.assertWarnsRegex(UserWarning, "declared with shape"):
            kilnc.compile(model("(float[2] x) => (float[3] y) { y = Relu(x) }"))


class Quantize(unittest.TestCase):
    def test_the_figures_are_those_of_both_models(self):
        images = np.random.default_rng(0).random((40, 1, 8, 8), "f")
        scores = ReferenceEvaluator(str(DIGITS / "model.onnx"))
        labels = [scores.run(None, {"image": image[None]})[0].argmax() for image in images]
        labels[:10] = [(label + 1) % 10 for label in labels[:10]]
        result = kilnc.quantize(DIGITS / "model.onnx", images, labels=labels, target="cortex-m4")
        before, after = result.before, result.after
        self.assertEqual(before.accuracy, 0.75)
        self.assertAlmostEqual(after.accuracy, 0.75, delta=0.1)
        self.assertGreater(result.agreement, 0.85)
        for figure in "flash_bytes", "ram_bytes", "instructions":
            self.assertLess(getattr(after, figure), getattr(before, figure), figure)
        self.assertRegex(str(result), r"accuracy +75.00%")
        self.assertIn(
            "QuantizeLinear", {node.op_type for node in onnx.load_from_string(result.model).graph.node}
        )
        self.assertRaisesRegex(
            kilnc.RefusedError, "the model takes", kilnc.quantize, DIGITS / "model.onnx", {"x": images}
        )


class Session(unittest.TestCase):
    def test_the_example_from_several_threads(self):
        image, expected = (
            numpy_helper.to_array(onnx.load_tensor(DIGITS / f"test_data_set_0/{side}_0.pb"))
            for side in ("input", "output")
        )
        session = kilnc.Session(DIGITS / "model.onnx", flags=["--large-weight-threshold=1K"])
        self.assertEqual(session.get_inputs(), [kilnc.Port("image", "f32", [1, 1, 8, 8])])
        with ThreadPoolExecutor(4) as pool:
            for (result,) in pool.map(lambda _: session.run(None, {"image": image}), range(200)):
                np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-7)

    def test_a_quantised_port_gives_its_scale(self):
        graph = """(float[2] x) => (float[2] y) <float s = {0.5}, int8 z = {3}> {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
        (port,) = kilnc.Session(model(graph), quantized_io=True).get_inputs()
        self.assertEqual((port.type, port.scale, port.zero_point), ("i8", 0.5, 3))

    def test_open_shapes_and_statuses(self):
        session = kilnc.Session(GATHER)
        x = np.arange(6, dtype="f").reshape(2, 3).T
        for indices in [2, 0, 1], [0]:
            z, y = session.run(["z", "y"], {"x": x, "i": indices})
            np.testing.assert_array_equal(y, x[indices], strict=True)
            np.testing.assert_array_equal(z, np.nonzero(indices), strict=True)
        self.assertRaisesRegex(kilnc.Error, "status 2: an index", session.run, None, {"x": x, "i": [3]})
        self.assertRaisesRegex(
            kilnc.Error, "'x' is float64", session.run, None, {"x": x.astype("d"), "i": [0]}
        )
        self.assertRaisesRegex(
            kilnc.Error, r"'x' is float32\[2, 3\]", session.run, None, {"x": x.T, "i": [0]}
        )
        self.assertRaisesRegex(kilnc.Error, "the model takes", session.run, None, {"x": x})

    def test_strings_and_maps(self):
        joined = kilnc.Session(model("(string[2] a) => (string[2] b) { b = StringConcat(a, a) }"))
        self.assertEqual(joined.run(None, {"a": np.array(["é", ""], object)})[0].tolist(), ["éé", ""])
        zipped = model(
            '(float[1,2] p) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p) }'
        )
        self.assertEqual(
            kilnc.Session(zipped).run(None, {"p": [[0.25, 0.75]]}), [[{"no": 0.25, "yes": 0.75}]]
        )

    def test_text_and_dictionaries_need_no_second_build(self):
        words = kilnc.Session(
            model("(string[N] a) => (b, n) { b, n = StringSplit(a) }"), flags=["--max-string-bytes=8"]
        )
        counts = kilnc.Session(
            model(
                '(map(string, float) m) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a"]>(m) }'
            )
        )
        with unittest.mock.patch.dict(os.environ, CC="false"):
            parts, _ = words.run(None, {"a": np.array(["a bç", "d"])})
            self.assertEqual(parts.tolist(), [["a", "bç"], ["d", ""]])
            self.assertEqual(counts.run(None, {"m": {"a": 2, "z": 1}})[0].tolist(), [[0, 2]])
        self.assertRaisesRegex(kilnc.Error, "--max-string-bytes", words.run, None, {"a": ["far too long"]})

    def test_sequences_and_optionals_are_built_once_for_each_shape(self):
        graph = """(seq(float[2]) s, optional(float[N]) o) => (joined, parts, same) {
            joined = ConcatFromSequence<axis = 0>(s)  parts = SplitToSequence(joined)  same = Identity(o) }"""
        session, pair = kilnc.Session(model(graph), target="portable"), np.float32([1, 2])
        # That is more than the capacity, so it is built on its own.
        self.assertEqual(len(session.run(None, {"s": [pair] * 40, "o": pair})[1]), 80)
        with unittest.mock.patch.dict(os.environ, CC="false"):
            for length, optional in (1, None), (3, [5.0, 6.0, 7.0]), (40, [3.0, 4.0]):
                feed = {"s": [pair * n for n in range(length)], "o": optional and np.float32(optional)}
                joined, parts, same = session.run(None, feed)
                np.testing.assert_array_equal(joined, np.concatenate(feed["s"]), strict=True)
                np.testing.assert_array_equal(parts, joined[:, None], strict=True)
                self.assertEqual(same if same is None else same.tolist(), optional)
        self.assertRaisesRegex(
            kilnc.RefusedError, r"'s' holds float32\[1\]", session.run, None, {"s": [pair[:1]]}
        )

    def test_one_node(self):
        (y,) = kilnc.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.array([1, -2])])
        self.assertEqual(y.tolist(), [-1, 2])

    def test_one_node_of_a_named_domain_has_its_newest_meaning(self):
        # Version 1 knows only strings.
        node = onnx.helper.make_node(
            "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_int64s=[1, 2], values_floats=[0.5, 4.0]
        )
        self.assertEqual(kilnc.backend.run_node(node, [np.array([2, 1])])[0].tolist(), [4, 0.5])

    def test_an_input_with_an_initializer_cannot_be_fed(self):
        frozen = model("(float[1] x, float[1] w = {2}) => (float[1] y) { y = Mul(x, w) }")
        with self.assertWarnsRegex(UserWarning, "'w' has an initializer"):
            session, prepared = kilnc.Session(frozen), kilnc.backend.prepare(frozen)
        x = np.float32([3])
        self.assertEqual(session.run(None, {"x": x})[0].tolist(), [6])
        message = "'w' has an initializer, so it is compiled as a constant"
        self.assertRaisesRegex(kilnc.Error, message, session.run, None, {"x": x, "w": x})
        self.assertRaisesRegex(kilnc.Error, message, prepared.run, {"x": x, "w": x})
        self.assertRaisesRegex(kilnc.Error, message, prepared.run, [x, x])

    def test_image_libraries_are_linked_and_cc_may_have_a_launcher(self):
        decoder = model("(uint8[N] file) => (image) { image = ImageDecoder(file) }")
        with unittest.mock.patch.dict(os.environ, CC="nice -n 5 cc"):
            session = kilnc.Session(decoder, flags=["--image-decoder-libs=libpng", "--max-extent=4"])
        (image,) = session.run(None, {"file": np.frombuffer(b"P6 1 1 255 abc", np.uint8)})
        self.assertEqual(image.tobytes(), b"abc")

"""Sessions that remember."""

import threading
import unittest

import kilnc
import numpy as np
import onnx.parser


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')


def floats(*values):
    return np.array(values, np.float32)


class State(unittest.TestCase):
    def test_a_cache_survives_a_larger_arena_and_a_refused_call(self):
        text = """(float[N] x, float[P] past) => (float y, float[T] present) {
            present = Concat<axis = 0>(past, x)
            roots = Sqrt(x)
            most = ReduceMax(roots)
            scaled = Div(roots, most)
            part = ReduceMin<keepdims = 0>(scaled)
            sum = ReduceSum<keepdims = 0>(present)
            y = Mul(sum, part)
        }"""
        session = kilnc.Session(model(text), state={"past": "present"}, max_dims={"P": 100_000})
        self.assertEqual([port.name for port in session.get_inputs()], ["x"])
        self.assertEqual(session.run(None, {"x": floats(4)}), [4])
        self.assertEqual(session.run(None, {"x": np.ones(90_000, "f")}), [90_004])
        with self.assertRaisesRegex(kilnc.Error, "status 4"):
            session.run(None, {"x": np.ones(10_000, "f")})
        self.assertEqual(session.run(None, {"x": floats(1)}), [90_005])
        session.reset()
        self.assertEqual(session.run(None, {"x": floats(9)}), [9])

    def test_entries_share_a_state_that_can_be_cut_back(self):
        start = "(float[N] x) => (float[N] y, float[N] present) { present = Neg(x) y = Abs(x) }"
        step = """(float[1] x, float[P] past) => (float y, float[T] present) {
            present = Concat<axis = 0>(past, x)
            y = ReduceSum<keepdims = 0>(present)
        }"""
        models = {"start": model(start), "step": model(step)}
        session = kilnc.Session(models, state={"past": "present"}, max_dims={"N": 4, "P": 8})
        self.assertEqual([port.shape for port in session.entry("step").get_inputs()], [[1]])
        session.entry("start").run(None, {"x": floats(1, 2, 4)})
        self.assertEqual(session.entry("step").run(["y"], {"x": floats(100)}), [93])
        session.truncate(2)
        self.assertEqual(session.entry("step").run(None, {"x": floats(100)}), [97])
        with self.assertRaisesRegex(kilnc.StatusError, "does not hold 4"):
            session.truncate(4)
        with self.assertRaisesRegex(kilnc.RefusedError, "has the entries"):
            session.run(None, {"x": floats(1)})
        with self.assertRaisesRegex(kilnc.RefusedError, "no entry 'stop'"):
            session.entry("stop")

    def test_last_keeps_one_position(self):
        session = kilnc.Session(model("(float[N] x) => (float[N] y) { y = Neg(x) }"), last={"y": 0})
        self.assertEqual(session.run(None, {"x": floats(1, 2, 3)})[0].tolist(), [-3])

    def test_axes_of_one_name_may_differ(self):
        session = kilnc.Session(
            model("(float[N] a, float[N] b) => (float[M] y) { y = Concat<axis = 0>(a, b) }")
        )
        self.assertEqual(session.run(None, {"a": floats(1), "b": floats(2)})[0].tolist(), [1, 2])
        self.assertEqual(session.run(None, {"a": floats(1), "b": floats(2, 3)})[0].tolist(), [1, 2, 3])

    def test_threads_feed_one_stream(self):
        text = "(float[3] x, float gain) => (float[3] y) { y = Mul(x, gain) }"
        session = kilnc.Session(model(text), stream={"x": (0, 1)}, input_values={"gain": 0.5})
        other = threading.Thread(target=session.run, args=(None, {"x": floats(2)}))
        other.start()
        other.join()
        np.testing.assert_array_equal(session.run(None, {"x": floats(6)})[0], [0, 1, 3])

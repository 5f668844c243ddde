"""Ops written in Python, against NumPy."""

import inspect
import os
import subprocess
import sys
import tempfile
import unittest
import unittest.mock
from pathlib import Path

import kilnc
import named_ops
import numpy as np
from kilnc.opdsl import *
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(-2, 2, shape).astype("f")


def int8s(*shape):
    return RANDOM.integers(-128, 128, shape).astype("i1")


def model(cases):
    """A node for each (operator, inputs, attributes, expected output), and the arrays to feed."""
    nodes, feed, outputs = [], {}, []

    def info(name, array):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    for number, (operator, inputs, attributes, expected) in enumerate(cases):
        own = {f"x{number}_{n}": np.asarray(array) for n, array in enumerate(inputs)}
        nodes.append(
            helper.make_node(operator, list(own), [f"y{number}"], f"n{number}", domain="my", **attributes)
        )
        feed |= own
        outputs.append(info(f"y{number}", expected))
    graph = helper.make_graph(nodes, "ops", [info(*item) for item in feed.items()], outputs)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("my", 1)]
    ), feed


def check(cases, ops, **options):
    proto, feed = model(cases)
    for (operator, *_, expected), found in zip(
        cases, kilnc.Session(proto, ops=ops, **options).run(None, feed), strict=True
    ):
        tolerance = 1e-5 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=operator, strict=True)


@linalg_structured_op
def Distance(A=TensorDef(T, S.N, S.K), B=TensorDef(T, S.M, S.K), C=TensorDef(T, S.N, S.M, output=True)):
    C[D.n, D.m] += UnaryFn.square(A[D.n, D.k] - B[D.m, D.k])


@linalg_structured_op
def Lookup(X=TensorDef(U, S.N), table=TensorDef(T, S.K), Y=TensorDef(T, S.N, output=True)):
    Y[D.i] = table[X[D.i]]


@linalg_structured_op
def Interpolate(X=TensorDef(TV.i16, S.N), table=TensorDef(F32, S.K), Y=TensorDef(F32, S.N, output=True)):
    cell, rest = (X[D.i] >> 8) + 128, TypeFn.cast_signed(F32, X[D.i] & 255) / 256
    Y[D.i] = table[cell] * (1 - rest) + table[cell + 1] * rest


@linalg_structured_op
def Delay(X=TensorDef(T, S.N), lag=ScalarDef(I32), Y=TensorDef(T, S.N, output=True)):
    Y[D.i] = TernaryFn.select(TypeFn.cast_signed(I32, index(D.i)) >= lag, X[D.i - lag], 0)


@linalg_structured_op
def Normalise(N=TensorDef(T, S.N), Y=TensorDef(T, S.N, output=True), floor=ScalarDef(T, default=0.5)):
    energy = LocalDef(T)
    energy[None] += N[D.N] * N[D.N]
    value = N[D.N]
    value *= UnaryFn.rsqrt(energy[None] / TypeFn.cast_signed(T, index(S.N)) + floor)
    Y[D.N] = value


@linalg_structured_op
def Phase(Y=TensorDef(T), X=TensorDef(T), Z=TensorDef(T, output=True)):
    Z[None] = BinaryFn.atan2(Y[None], X[None])


@linalg_structured_op
def Rows(
    X=TensorDef(T, S.N, S.K),
    Y=TensorDef(T, S.N, output=True),
    reduce=BinaryFnAttrDef(default=BinaryFn.max_signed),
):
    Y[D.n] = reduce[D.k](X[D.n, D.k])


class Values(unittest.TestCase):
    def test_an_attribute_named_reduce(self):
        x = floats(3, 5)
        check([("Rows", [x], {}, x.max(1)), ("Rows", [x], {"reduce": "add"}, x.sum(1))], [Rows])

    def test_the_distance_of_the_manual(self):
        a, b = floats(5, 7), floats(3, 7)
        check([("Distance", [a, b], {}, ((a[:, None] - b) ** 2).sum(2))], [Distance])

    def test_named_ops(self):
        a, b, row, image, kernel = (
            floats(4, 6),
            floats(6, 3),
            floats(2, 9, 3),
            floats(1, 7, 9, 2),
            floats(2, 3, 2, 4),
        )
        qa, qb, qrow, qimage, qkernel = (int8s(*array.shape) for array in (a, b, row, image, kernel))
        left, right, zero = floats(2, 3, 4, 2), floats(3, 3, 5, 2), np.int32(-7)
        steps, step = (
            {"strides": "dense<2> : vector<2xi64>", "dilations": [1, 2]},
            {"strides": [3], "dilations": [2]},
        )

        def windows(x):
            return sliding_window_view(x, (2, 5), (1, 2))[:, ::2, ::2, :, :, ::2]

        def spans(x):
            return sliding_window_view(x, 3, 1)[:, ::3, :, ::2]

        def wide(x, zero_point=0):
            return x.astype("i") - zero_point

        i, j = np.indices((3, 4), "i")
        state = (j + (i + 42) * 1103515245 + 12345) * 1103515245 + 12345
        cases = [
            ("copy", [qa], {"cast": "cast_unsigned"}, qa.view("u1").astype("f")),
            ("elemwise_unary", [a], {}, np.exp(a)),
            ("elemwise_binary", [qa, a], {"fun": "max_signed"}, np.maximum(qa, a)),
            ("select", [qa > 0, a, -a], {}, np.where(qa > 0, a, -a)),
            ("div_unsigned", [qa, qa[::-1] | 1], {}, (qa.view("u1") // (qa[::-1] | 1).view("u1")).view("i1")),
            ("powf", [abs(a), a], {}, abs(a) ** a),
            ("matmul", [a, b], {}, a @ b),
            ("matmul_transpose_a", [a.T, b], {}, a @ b),
            ("quantized_matmul", [qa, qb, zero], {"BZp": 3}, wide(qa, zero) @ wide(qb, 3)),
            ("mmt4d", [left, right], {}, np.einsum("MKmk,NKnk->MNmn", left, right)),
            ("batch_reduce_matmul", [row, right[:2, :, :, 0]], {}, (row @ right[:2, :, :, 0]).sum(0)),
            ("matvec", [qa, qb[:, 0]], {}, wide(qa) @ qb[:, 0]),
            ("dot", [a[0], a[1]], {}, a[0] @ a[1]),
            ("conv_1d", [a[0], b[0]], {}, np.correlate(a[0], b[0])),
            (
                "conv_1d_nwc_wcf",
                [row, kernel[:, :, 0]],
                step,
                np.einsum("nxck,kcf->nxf", spans(row), kernel[:, :, 0]),
            ),
            (
                "conv_2d_nhwc_hwcf",
                [image, kernel],
                steps,
                np.einsum("nyxchw,hwcf->nyxf", windows(image), kernel),
            ),
            (
                "conv_2d_nhwc_hwcf_q",
                [qimage, qkernel, zero, -zero],
                steps,
                np.einsum("nyxchw,hwcf->nyxf", windows(wide(qimage, zero)), wide(qkernel, -zero)),
            ),
            (
                "depthwise_conv_2d_nhwc_hwc",
                [image, kernel[..., 0]],
                steps,
                np.einsum("nyxchw,hwc->nyxc", windows(image), kernel[..., 0]),
            ),
            ("pooling_nhwc_sum", [image, floats(2, 3)], steps, windows(image).sum((4, 5))),
            ("pooling_nhwc_max", [qimage, floats(2, 3)], steps, windows(qimage).max((4, 5))),
            ("pooling_nwc_max_unsigned", [qrow, floats(2)], step, spans(qrow.view("u1")).max(3)),
            ("pooling_nwc_min", [row, floats(2)], step, spans(row).min(3)),
            ("fill", [zero], {}, np.full((2, 3), -7, "f")),
            (
                "fill_rng_2d",
                [-1.0, 3.0, np.int32(42)],
                {},
                ((2**31 - 1.0 + state) * 4 * 2.3283064e-10 - 1).astype("f"),
            ),
        ]
        check(cases, [named_ops.__file__], target="portable")
        defined = {op.op_name for op in vars(named_ops).values() if isinstance(op, DefinedOpCallable)}
        self.assertEqual({case[0] for case in cases}, defined)

    def test_sensor_ops(self):
        x, table, codes = floats(21), floats(257), int8s(21).view("u1")
        samples = np.int16([-32768, -1, 0, 300, 32767])
        y, across = (
            grid.ravel()
            for grid in np.meshgrid(*[np.float32([0.0, -0.0, 1, -3, 1e-30, np.inf, -np.inf, np.nan])] * 2)
        )
        cases = [
            ("Lookup", [codes, table], {}, table[codes]),
            (
                "Interpolate",
                [samples, table],
                {},
                np.interp(samples / 256 + 128, range(257), table).astype("f"),
            ),
            ("Delay", [x, np.int32(3)], {}, np.pad(x, (3, 0))[:-3]),
            ("Normalise", [x], {}, x / np.sqrt(np.mean(x * x) + 0.5)),
            ("Normalise", [x], {"floor": 2.0}, x / np.sqrt(np.mean(x * x) + 2)),
            ("Phase", [y, across], {}, np.arctan2(y, across)),
        ]
        check(cases, [Lookup, Interpolate, Delay, Normalise, Phase])


class Calls(unittest.TestCase):
    def test_an_op_is_built_once_for_each_shape(self):
        np.testing.assert_array_equal(Lookup([2, 0], np.float32([5, 6, 7])), np.float32([7, 5]), strict=True)
        with unittest.mock.patch.dict(os.environ, CC="false"), self.assertRaises(kilnc.StatusError) as caught:
            Lookup([3, 0], np.float32([5, 6, 7]))
        self.assertEqual(caught.exception.status, 2)

    def test_outs_gives_the_type_and_the_start(self):
        a, b, start = int8s(2, 3), int8s(3, 2), np.ones((2, 2), "i")
        found = named_ops.matmul(a, b, outs=[start], cast=TypeFn.cast_unsigned)
        np.testing.assert_array_equal(found, a.view("u1").astype("i") @ b.view("u1") + 1, strict=True)
        self.assertEqual(named_ops.fill(2.5, outs=[np.empty(2, "f")]).tolist(), [2.5, 2.5])

    def test_yaml_and_text(self):
        self.assertIn(
            "  cpp_class_name: MatmulOp\n  doc: |-\n    A matrix product.\n", named_ops.matmul.to_yaml()
        )
        self.assertIn("C[n, m] += square(A[n, k] - B[m, k])", Distance.to_text())
        self.assertRaisesRegex(kilnc.RefusedError, "cannot express a value as a subscript", Lookup.to_yaml)


class Errors(unittest.TestCase):
    def test_the_compiler_points_to_the_python_line(self):
        @linalg_structured_op
        def Wrong(X=TensorDef(T, S.N), Y=TensorDef(T, S.N, output=True)):
            term = X[D.i, D.i]
            Y[D.i] = term + 1

        line = inspect.currentframe().f_lineno - 3
        self.assertRaisesRegex(
            kilnc.RefusedError, rf"(?s)`X` has rank 1.*test_opdsl.py:{line}:.*term = X", Wrong, floats(2)
        )

    def test_what_python_itself_cannot_do(self):
        def branch(X=TensorDef(T), Y=TensorDef(T, output=True)):
            Y[None] = max(X[None], 0)

        def bare(X=TensorDef(T), Y=TensorDef(T, output=True)):
            Y[None] = X

        def doubling(X=TensorDef(T), Y=TensorDef(T, output=True)):
            value = X[None]
            for _ in range(40):
                value = value * value

        for body, cause in (branch, "cannot branch"), (bare, "not a value"), (doubling, "too large"):
            self.assertRaisesRegex(ValueError, rf"(?s){cause}.*test_opdsl.py:\d", linalg_structured_op, body)

    def test_an_exception_has_the_node_and_the_remedy(self):
        with self.assertRaises(kilnc.RefusedError) as caught:
            kilnc.compile(model([("Nearest", [floats(2)], {}, floats(2))])[0], ops=[Distance, Lookup])
        self.assertEqual((caught.exception.node, caught.exception.operator), ("n0", "my.Nearest"))
        self.assertIn("define Distance, Lookup", caught.exception.remedy)
        self.assertRaises(kilnc.ToolError, kilnc.compile, b"", ops=["missing.py"])

    def test_a_file_that_raises(self):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "my ops.py")).write_text(
                "\ufeffprint('hello')\r\nundefined_name\r\n", "utf-8"
            )
            done = subprocess.run(
                [sys.executable, "-m", "kilnc", "op", "list", path], capture_output=True, text=True
            )
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, r"(?s)NameError.*my ops.py\", line 2")

"""What a session holds on to, and what it lets go."""

import gc
import os
import subprocess
import sys
import tempfile
import unittest
import unittest.mock
from pathlib import Path

import kilnc
import kilnc.backend
import numpy as np
import onnx
from sessions import model

OPS = "op Scale(X: T[...], out Y: T[...]) {{ Y[...] = {} * X[...] }}"


def product():
    text = "(float[256,256] x) => (float[256,256] y) { y = MatMul(x, w) }"
    return model(text, w=np.ones((256, 256), "f"))


def loaded_models():
    return {
        line.split()[5] for line in Path("/proc/self/maps").read_text().splitlines() if "model.so" in line
    }


class Files(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, proto):
        (self.folder / "model.bin").unlink(missing_ok=True)
        path = self.folder / "model.onnx"
        onnx.save(proto, path, save_as_external_data=True, location="model.bin", size_threshold=0)
        return path

    def test_a_session_keeps_the_model_that_it_was_given(self):
        def save(operator, weight, factor):
            (self.folder / "my.ops").write_text(OPS.format(factor))
            body = f"a = {operator}(x, w) b = my.Scale(a) y = Cast<to = 16>(b)"
            return self.save(model(f"(float[1] x) => (bfloat16[1] y) {{ {body} }}", w=np.float32([weight])))

        for flags in ["--ops", str(self.folder / "my.ops")], [f"--ops={self.folder / 'my.ops'}"]:
            session = kilnc.Session(save("Add", 3, 2), flags=flags)
            save("Mul", 5, 7)
            (y,) = session.run(None, {"x": np.float32([1])})
            self.assertEqual(y.tolist(), [8])

    def test_compiling_spares_external_data(self):
        path = self.save(product())
        weights = (self.folder / "model.bin").read_bytes()
        with self.assertRaisesRegex(kilnc.Error, "model.bin and would be overwritten"):
            kilnc.compile(path, self.folder / "model.c", flags=["--large-weight-threshold=1K"])
        self.assertEqual((self.folder / "model.bin").read_bytes(), weights)

    def test_a_deleted_session_leaves_no_files(self):
        with unittest.mock.patch.object(tempfile, "tempdir", str(self.folder)):
            session = kilnc.Session(model("(float[1] x) => (bfloat16[1] y) { y = Cast<to = 16>(x) }"))
            self.assertEqual(len(os.listdir(self.folder)), 1)
            del session
        self.assertEqual(os.listdir(self.folder), [])


class Memory(unittest.TestCase):
    def test_a_deleted_session_frees_its_weights(self):
        gc.collect()
        gc.disable()
        self.addCleanup(gc.enable)
        before = loaded_models()
        for make in kilnc.Session, kilnc.backend.prepare:
            owner = make(product(), flags=["--large-weight-threshold=1K"])
            self.assertEqual(len(loaded_models() - before), 1)
            del owner
            self.assertEqual(loaded_models(), before)

    def test_threads_start_and_outlive_their_session(self):
        # In a process of its own, where nothing else has loaded OpenMP.
        script = """
import os, kilnc, numpy as np, test_lifetime
before = len(os.listdir("/proc/self/task"))
for _ in range(2):
    session = kilnc.Session(test_lifetime.product(), threads=2)
    (y,) = session.run(None, {"x": np.ones((256, 256), "f")})
    del session
    print(len(os.listdir("/proc/self/task")) > before, len(test_lifetime.loaded_models()), np.unique(y))
"""
        printed = subprocess.check_output(
            [sys.executable, "-c", script], cwd=Path(__file__).parent, text=True
        )
        self.assertEqual(printed, "True 0 [256.]\n" * 2)

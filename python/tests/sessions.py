"""What the tests of the cache and of saved sessions share."""

import os
import shutil
import tempfile
import unittest
import unittest.mock
from pathlib import Path

import kilnc
import numpy as np
import onnx.parser
from onnx import numpy_helper

ONE = {"x": np.float32([1])}
WEIGHT_FILE = ["--large-weight-threshold=1K"]


def model(graph, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> g {graph}')
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto


def adding(number):
    return model("(float[1] x) => (float[1] y) { y = Add(x, w) }", w=np.float32([number]))


def table(seed=0):
    """A model whose weights can go to a file, and its result on `ONE`."""
    weights = np.random.default_rng(seed).random(4096, "f")
    return model("(float[1] x) => (float[4096] y) { y = Mul(x, w) }", w=weights), weights


def result(session):
    return session.run(None, ONE)[0].tolist()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


class InFolder(unittest.TestCase):
    """Each test has a folder, with a cache of its own."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="kilnc test é ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.set_environment(KILNC_CACHE_DIR=str(self.folder / "cache"))

    def set_environment(self, **variables):
        patch = unittest.mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def script(self, name, text):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def use_command(self, path):
        patch = unittest.mock.patch.object(kilnc._command, "executable", lambda: str(path))
        patch.start()
        kilnc._machine.processor.cache_clear()
        self.addCleanup(kilnc._machine.processor.cache_clear)
        self.addCleanup(patch.stop)

    def use_processor(self, name):
        """The command, which is what asks the processor, then runs on an emulated one."""
        self.assertTrue(shutil.which("qemu-x86_64"), "scripts/install-tools.sh installs QEMU")
        command = kilnc._command.executable()
        self.use_command(self.script(name, f'exec qemu-x86_64 -cpu {name} "{command}" "$@"'))

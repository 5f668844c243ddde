"""ONNX's own BackendTest, on every KILNC_EVERY-th case."""

import atexit
import os
import tempfile
import unittest
import warnings
from pathlib import Path

import kilnc.backend
import onnx.backend.test

REPOSITORY = Path(os.environ.get("KILNC_REPOSITORY", Path(__file__).parents[2]))
EXCLUSIONS = ["crates/kilnc/tests/excluded_node_cases.txt", "python/tests/excluded_backend_cases.txt"]


# The runner writes the data of whole networks there.
HOME = tempfile.TemporaryDirectory(prefix="kilnc-")
atexit.register(HOME.cleanup)
os.environ["ONNX_HOME"] = HOME.name


def load_tests(loader, tests, pattern):
    excluded = [line for name in EXCLUSIONS for line in (REPOSITORY / name).read_text().splitlines()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kinds = onnx.backend.test.BackendTest(kilnc.backend, __name__).test_cases
    cases = [
        kind(name)
        for kind in kinds.values()
        for name in loader.getTestCaseNames(kind)
        if name.endswith("_cpu") and name.removesuffix("_cpu") not in excluded
    ]
    assert len(cases) > 2000
    return unittest.TestSuite(cases[:: int(os.environ.get("KILNC_EVERY", 37))])

"""ONNX's own BackendTest, on every KILNC_EVERY-th case that needs no download."""

import os
import unittest
import warnings
from pathlib import Path

import kilnc.backend
import onnx.backend.test

REPOSITORY = Path(os.environ.get("KILNC_REPOSITORY", Path(__file__).parents[2]))


def load_tests(loader, tests, pattern):
    excluded = (REPOSITORY / "crates/kilnc/tests/excluded_node_cases.txt").read_text().splitlines()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kinds = onnx.backend.test.BackendTest(kilnc.backend, __name__).test_cases
    cases = [
        kind(name)
        for title, kind in kinds.items()
        if "Real" not in title
        for name in loader.getTestCaseNames(kind)
        if name.endswith("_cpu") and name.removesuffix("_cpu") not in excluded
    ]
    assert len(cases) > 2000
    return unittest.TestSuite(cases[:: int(os.environ.get("KILNC_EVERY", 17))])

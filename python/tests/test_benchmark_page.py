"""The page of measurements and the README's figures follow what scripts/benchmark.sh measures."""

import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

REPOSITORY = Path(os.environ.get("KILNC_REPOSITORY", Path(__file__).parents[2]))
sys.path.append(str(REPOSITORY / "scripts"))

import benchmark_page as page  # noqa: E402

SIDES = [page.NATIVE, page.SHIPPING, page.PORTABLE, page.ONNX_RUNTIME, page.OPENVINO]


def latency(part, native):
    """OpenVINO is the faster peer on one model, and fails on the other."""
    small = dict(zip(SIDES, [native, 2e-6, 8e-6, 5e-6, 4e-6], strict=True))
    large = dict(zip(SIDES, [1e-3, 2e-3, 4e-3, 1e-3], strict=False))
    return page.latency(part, {"small": small, "large": large}, SIDES)


def every_part():
    tokens = {page.NATIVE: 0.01, page.ONNX_RUNTIME: 0.03}
    starts = {page.FIRST_START: 4, page.LATER_START: 0.05, page.ONNX_RUNTIME: 0.2}
    core = page.Firmware("cortex-m4", "net", page.Counts(1000, 1, 2), page.Counts(2500, 3, 4), None, 500, 5)
    return [
        page.firmware([core]),
        page.start({"making the session": starts}),
        page.language({"a prompt": tokens | {page.NATIVE: 0.02}, "decoding": tokens}),
        *(latency(part, 1e-6) for part in page.LATENCIES),
    ]


class Pages(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        (self.root / "docs").mkdir()
        for name in "README.md", "docs/performance.md":
            shutil.copy(REPOSITORY / name, self.root / name)
        for section in every_part():
            page.write(self.root, section, "On a test machine.")

    def lines(self, name):
        return (self.root / name).read_text("utf-8").splitlines()

    def test_the_tables_and_the_headline_show_the_measurements(self):
        tables, readme = self.lines("docs/performance.md"), "\n".join(self.lines("README.md"))
        for row in [
            "| small | 1 µs | 5 µs | 4 µs | 4.00× | 2.00× | 0.50× |",
            "| large | 1 ms | 1 ms | failed | 1.00× | 0.50× | 0.25× |",
            "| Geometric mean |  |  |  | 2.00× | 1.00× | 0.35× |",
            "| decoding | 100.0 | 33.3 | 3.00× |",
            "| making the session | 4 s | 50 ms | 200 ms | 4.00× |",
            "| `cortex-m4`, net |  | 1,000 | 2,500 | 2.50× | 5.00× |",
            "| `cortex-m4`, net | 1 | 3 | 5 | 2 | 4 |",
        ]:
            self.assertIn(row, tables)
        self.assertIn("OpenVINO | 2.00× with `native`, 1.00× with `x86-64`, 0.35× with `portable`", readme)
        self.assertRegex(readme, r"(?s)float ONNX.*3.00× in decoding.*50 ms against .* 200 ms.*2.50× fewer")
        for heading in page.HEADINGS.values():
            self.assertIn(f"## {heading}", tables)
        bars = ElementTree.parse(self.root / "docs/performance.svg").findall("{*}rect[@x]")
        self.assertEqual([bar.get("width") for bar in bars], ["480.0", "96.0", "120.0", "480.0", "480.0"])

    def test_one_part_changes_only_its_own_lines(self):
        names = "README.md", "docs/performance.md"
        before = [self.lines(name) for name in names]
        page.write(self.root, latency("int8", 4e-6), "On a test machine.")
        readme, tables = (
            [new for old, new in zip(lines, self.lines(name), strict=True) if old != new]
            for name, lines in zip(names, before, strict=True)
        )
        self.assertEqual([row.split(" | ")[0] for row in tables], ["| small", "| Geometric mean"])
        (row,) = readme
        self.assertRegex(row, r"int8 ONNX models, .* \| 1.00× .*performance.md#int8-models")

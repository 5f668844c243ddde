"""Runs the walks of the manual as they are written, and follows the manual's links."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
# PyPI's PyTorch brings gigabytes of CUDA libraries, so scripts/install-tools.sh takes Debian's.
PYTHON_WITH_TORCH = os.environ.get("KILNC_TORCH_PYTHON", "/usr/bin/python3")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def links(text):
    return re.findall(r"\]\((?!https?:)([^)]*)\)", re.sub(r"`[^`]*`", "", BLOCK.sub("", text)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Walks(unittest.TestCase):
    def walk(self, name, python=None):
        """A block of `sh` is run, one of `text` is what that printed, and any other quotes a file that the page links to."""
        page = REPOSITORY / "docs/walks" / name
        folder = tempfile.TemporaryDirectory(prefix="a walk ")
        self.addCleanup(folder.cleanup)
        clone = Path(folder.name)
        shutil.copytree(REPOSITORY / "examples", clone / "examples", ignore=shutil.ignore_patterns("target"))
        programs = clone / "bin"
        programs.mkdir()
        (programs / "kilnc").symlink_to(os.environ.get("KILNC") or shutil.which("kilnc"))
        if python:
            (programs / "python").write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
            (programs / "python").chmod(0o755)
        # This Python has the packages that the walks ask for.
        path = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path}

        linked = [page.parent / link for link in links(page.read_text()) if "examples/" in link]
        quotable = [path.read_text() for path in linked if path.is_file()]
        blocks = BLOCK.findall(page.read_text())
        self.assertEqual([language for language, _ in blocks[-2:]], ["sh", "text"], "it ends in a run")
        printed = ""
        for language, block in blocks:
            if language == "sh":
                printed = self.shell(block, clone, environment)
            elif language == "text":
                for line in block.splitlines():
                    self.assertIn(line, printed)
            else:
                forms = block, textwrap.indent(block, "    ")
                self.assertTrue(any(form in text for form in forms for text in quotable), block)

    def shell(self, script, folder, environment):
        done = subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=environment, input="", capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, script + done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_a_tflite_file_on_a_microcontroller(self):
        self.walk("microcontroller.md")

    def test_a_pytorch_model_in_a_desktop_program(self):
        self.walk("desktop.md", PYTHON_WITH_TORCH)

    def test_an_operator_of_your_own(self):
        self.walk("own-operator.md")


class Links(unittest.TestCase):
    def test_each_leads_to_a_file_and_a_heading(self):
        patterns = "*.md", "docs/**/*.md", "examples/*/*.md"
        pages = [page for pattern in patterns for page in REPOSITORY.glob(pattern)]
        self.assertGreater(len(pages), 20)
        broken = []
        for page in pages:
            for link in links(page.read_text()):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])

"""`Session.save` and `kilnc.load`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import unittest.mock
from pathlib import Path

import kilnc
import numpy as np
from sessions import WEIGHT_FILE, InFolder, adding, flip_a_bit, model, result, table


class Saved(InFolder):
    def setUp(self):
        super().setUp()
        self.saved = self.folder / "saved"

    def assert_refused(self, message):
        """Before any code is loaded."""
        with unittest.mock.patch("ctypes.CDLL", side_effect=AssertionError("the library was loaded")):
            self.assertRaisesRegex(kilnc.RefusedError, message, kilnc.load, self.saved)

    def test_it_runs_with_no_compiler_no_cache_and_no_model(self):
        proto, expected = table()
        kilnc.Session(proto, target="x86-64", flags=WEIGHT_FILE).save(self.saved)
        moved = shutil.move(self.saved, self.folder / "moved")
        shutil.rmtree(self.folder / "cache")
        script = (
            "import kilnc, shutil, sys\n"
            "assert not any(map(shutil.which, ['cc', 'gcc', 'clang', 'ld', 'as']))\n"
            "print(kilnc.load(sys.argv[1]).run(None, {'x': [2]})[0].tolist())\n"
            "assert 'onnx' not in sys.modules"
        )
        environment = os.environ | {"PATH": str(Path(kilnc._command.executable()).parent)}
        printed = subprocess.check_output([sys.executable, "-c", script, moved], env=environment)
        self.assertEqual(json.loads(printed), (2 * expected).tolist())

    def test_entries_and_state_start_anew_and_can_be_saved_again(self):
        counter = model("(float[1] x, float[1] h) => (float[1] y, float[1] g) { g = Add(x, h) y = Neg(g) }")
        session = kilnc.Session({"count": counter, "add": adding(2)}, state={"h": "g"})
        self.assertEqual(result(session.entry("count")), [-1])
        session.save(self.folder / "first")
        kilnc.load(self.folder / "first").save(self.saved)
        loaded = kilnc.load(str(self.saved))
        self.assertEqual(
            [result(loaded.entry(name)) for name in ("count", "add", "count")], [[-1], [3], [-2]]
        )
        self.assertEqual(loaded.report, session.report)
        self.assertRaisesRegex(kilnc.RefusedError, "has the entries", result, loaded)

    def test_saving_replaces_a_session_and_spares_other_files(self):
        self.saved.mkdir()
        (self.saved / "model.bin").write_text("mine")
        kilnc.Session(table()[0], flags=WEIGHT_FILE).save(self.saved)
        earlier = kilnc.load(self.saved)
        kilnc.Session(adding(2)).save(self.saved)
        self.assertEqual(result(kilnc.load(self.saved)), [3])
        self.assertEqual(result(earlier), table()[1].tolist())
        self.assertEqual(
            [file.name[:7] for file in sorted(self.saved.iterdir())], ["kilnc-s", "library", "model.b"]
        )

    def test_a_failure_leaves_the_earlier_session_whole(self):
        kilnc.Session(adding(2)).save(self.saved)
        later, write = kilnc.Session(adding(5)), Path.write_bytes

        def fill_the_disk(path, content):
            if "kilnc-session" in path.name:
                raise OSError(28, "No space left on device")
            write(path, content)

        with unittest.mock.patch.object(Path, "write_bytes", fill_the_disk):
            self.assertRaisesRegex(kilnc.ToolError, "No space left", later.save, self.saved)
        self.assertEqual(len(os.listdir(self.saved)), 2)
        self.assertEqual(result(kilnc.load(self.saved)), [3])

    def test_damage_is_refused(self):
        session = kilnc.Session(table()[0], flags=WEIGHT_FILE)
        for pattern in "*.json", "library-*", "weights-*":
            for damage in flip_a_bit, lambda path: os.truncate(path, 100), Path.unlink:
                session.save(self.saved)
                damage(next(self.saved.glob(pattern)))
                self.assert_refused("is damaged|is no saved session")
        session.save(self.saved)
        manifest = self.saved / "kilnc-session.json"
        text = manifest.read_text()
        manifest.write_text(text.replace('"arena_align"', '"arena_bytes": 1, "arena_align"'))
        self.assert_refused("has changed since it was saved")
        manifest.write_text(text.replace('"version": 1', '"version": 2', 1))
        self.assert_refused("version 2 of the format")
        # As git and editors on Windows leave it.
        manifest.write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(result(kilnc.load(self.saved)), table()[1].tolist())

    def test_another_machine_is_refused(self):
        kilnc.Session(adding(2), target="x86-64").save(self.folder / "any")
        kilnc.Session(adding(2), target="x86-64-v3").save(self.folder / "v3")
        self.set_environment(CC="cc -mavx2")
        kilnc.Session(adding(2), target="portable").save(self.saved)
        with unittest.mock.patch("platform.machine", lambda: "arm64"):
            self.assert_refused("built for linux-x86_64-64, and this is linux-aarch64-64")

        self.use_processor("Nehalem")
        self.assert_refused("free to use AVX, AVX2, which this processor lacks")
        self.saved = self.folder / "v3"
        self.assert_refused('x86-64-v3, which this processor cannot run\n.*target="x86-64"')
        self.assertEqual(result(kilnc.load(self.folder / "any")), [3])
        self.assertRaisesRegex(kilnc.RefusedError, "cannot run", kilnc.Session, adding(2), target="x86-64-v3")

    def test_what_needs_another_build_says_so(self):
        narrow = kilnc.Session(model("(float[1] x) => (bfloat16[1] y) { y = Cast<to = 16>(x) }"))
        self.assertRaisesRegex(kilnc.RefusedError, "no type for 'y'", narrow.save, self.saved)

        session = kilnc.Session(model("(float[N] a, float[N] b) => (y) { y = Concat<axis = 0>(a, b) }"))
        feed = {"a": np.float32([1]), "b": np.float32([2, 3])}
        session.run(None, feed)
        self.assertWarnsRegex(UserWarning, "--separate-dim=b:0", session.save, self.saved)
        self.assertRaisesRegex(
            kilnc.RefusedError, "--separate-dim=b:0", kilnc.load(self.saved).run, None, feed
        )

    def test_version_1_of_the_format_opens(self):
        """The folder is written by hand, as the manual describes it. Later versions must keep this test."""
        proto, expected = table()
        compiled = kilnc.compile(proto, self.folder / "model.c", flags=WEIGHT_FILE)
        subprocess.check_call(["cc", "-shared", "-fPIC", "model.c", "-o", "model.so"], cwd=self.folder)
        self.saved.mkdir()
        files = {}
        for role, suffix in ("library", ".so"), ("weights", ".bin"):
            content = (self.folder / f"model{suffix}").read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            files[role] = {"name": f"{role}-{digest[:16]}{suffix}", "sha256": digest}
            (self.saved / files[role]["name"]).write_bytes(content)
        needs = {"platform": "linux-x86_64-64", "target": "portable", "extensions": []}
        session = {
            "needs": needs,
            "files": files,
            "has_main": True,
            "warnings": [],
            "report": compiled.report,
        }
        digest = hashlib.sha256(
            json.dumps(session, sort_keys=True, separators=(",", ":")).encode()
        ).hexdigest()
        manifest = {"version": 1, "sha256": digest, "session": session}
        (self.saved / "kilnc-session.json").write_text(json.dumps(manifest))
        self.assertEqual(result(kilnc.load(self.saved)), expected.tolist())

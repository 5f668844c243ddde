"""When a session is taken from the cache, and when it is built."""

import contextlib
import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import unittest.mock
from pathlib import Path

import kilnc
import numpy as np
import onnx
from sessions import ONE, WEIGHT_FILE, InFolder, adding, flip_a_bit, model, result, table

SCALED = "(float[1] x) => (float[1] y) { y = my.Scale(x) }"
WORKER = "import kilnc, sessions; print(sessions.result(kilnc.Session(sessions.adding(2))))"


class CountingBuilds(InFolder):
    def setUp(self):
        super().setUp()
        self.log = self.folder / "builds"
        self.log.touch()
        self.use_compiler()

    def use_compiler(self, before_building=":"):
        log = shlex.quote(str(self.log))
        text = f'case "$*" in *-shared*) echo >>{log}; {before_building};; esac\nexec cc "$@"'
        self.set_environment(CC=shlex.quote(str(self.script("counting-cc", text))))

    def builds(self):
        return len(self.log.read_text())

    def entries(self):
        return [path for path in (self.folder / "cache/sessions").iterdir() if path.is_dir()]

    def assert_built(self, expected, *arguments, **options):
        """The first start builds, and the second does not."""
        before = self.builds()
        for _ in range(2):
            self.assertEqual(result(kilnc.Session(*arguments, **options)), expected)
            self.assertEqual(self.builds(), before + 1)


class Key(CountingBuilds):
    def test_the_model_counts_by_its_bytes_and_not_by_its_name_or_time(self):
        path = self.folder / "model.onnx"
        onnx.save(adding(2), path)
        self.assert_built([3], path)
        for same in adding(2), path.read_bytes(), shutil.copy(path, self.folder / "moved.onnx"):
            self.assertEqual(result(kilnc.Session(same)), [3])
        self.assertEqual(self.builds(), 1)
        earlier = path.stat()
        onnx.save(adding(5), path)
        os.utime(path, ns=(earlier.st_atime_ns, earlier.st_mtime_ns))
        self.assert_built([6], path)

    def test_external_data(self):
        path = self.folder / "model.onnx"
        onnx.save(adding(2), path, save_as_external_data=True, location="data", size_threshold=0)
        self.assert_built([3], path)
        (self.folder / "data").write_bytes(np.float32([7]).tobytes())
        self.assert_built([8], path)

    def test_ops_and_what_their_python_imports(self):
        ops = self.folder / "my.ops"
        for factor in 2, 3:
            ops.write_text(f"op Scale(X: T[...], out Y: T[...]) {{ Y[...] = {factor} * X[...] }}")
            self.assert_built([factor], model(SCALED), ops=[ops])
        script = self.folder / "my.py"
        script.write_text(
            "from kilnc.opdsl import *\nimport factor\n@linalg_structured_op\n"
            "def Scale(X=TensorDef(T, S.N), Y=TensorDef(T, S.N, output=True)):\n"
            "    Y[D.n] = X[D.n] * TypeFn.cast_signed(T, const(factor.VALUE))\n"
        )
        for factor in 4, 5:
            (self.folder / "factor.py").write_text(f"VALUE = {factor}.0")
            self.assert_built([factor], model(SCALED), flags=["--ops", str(script)])

    def test_linked_c_and_its_headers(self):
        ops = self.folder / "my.ops"
        ops.write_text("op Scale(X: f32[1], out Y: f32[1]) { extern(scale) }")
        source = self.folder / "scale.c"
        for operator, factor, expected in ("*", 2, 2), ("*", 3, 3), ("+", 3, 4):
            body = f"int scale(const float *x, float *y) {{ *y = *x {operator} FACTOR; return 0; }}"
            source.write_text(f'#include "factor.h"\n{body}\n')
            (self.folder / "factor.h").write_text(f"#define FACTOR {factor}\n")
            self.assert_built([expected], model(SCALED), ops=[ops], link=[source])

    def test_options_flags_and_schedules(self):
        for options in {}, {"target": "portable"}, {"ram_budget": "64K"}, {"flags": ["--no-winograd"]}:
            self.assert_built([3], adding(2), **options)
        schedules = self.folder / "model.schedules"
        for comment in "one", "another":
            schedules.write_text(f"kilnc schedules 1\n# {comment}\nend\n")
            self.assert_built([3], adding(2), schedules=schedules)

    def test_the_names_of_entries(self):
        for name in "first", "second", "first":
            self.assertEqual(result(kilnc.Session({name: adding(2)}).entry(name)), [3])
        self.assertEqual(self.builds(), 2)

    def test_kilnc_itself(self):
        self.assert_built([3], adding(2))
        command = Path(shutil.copy(kilnc._command.executable(), self.folder))
        with command.open("ab") as file:
            file.write(b"another build")
        self.use_command(command)
        self.assert_built([3], adding(2))

    def test_the_c_compiler(self):
        self.assert_built([3], adding(2))
        self.use_compiler(": an upgrade")
        self.assert_built([3], adding(2))
        self.set_environment(CPATH=str(self.folder))
        self.assert_built([3], adding(2))
        self.set_environment(CC=os.environ["CC"] + " -O1")
        self.assert_built([3], adding(2))
        # The command stays the same, and the compiler behind it changes.
        self.set_environment(PATH=f"{self.folder}:{os.environ['PATH']}")
        (self.folder / "cc").symlink_to(shutil.which("clang-19"))
        self.assert_built([3], adding(2))

    def test_the_processor(self):
        self.assert_built([3], adding(2), target="portable")
        self.use_processor("Nehalem")
        self.assert_built([3], adding(2), target="portable")

    def test_a_model_that_changes_during_the_build_is_not_stored(self):
        path = self.folder / "model.onnx"
        onnx.save(adding(2), path)
        onnx.save(adding(5), self.folder / "next.onnx")
        self.use_compiler(f'cp "{self.folder}/next.onnx" "{path}"')
        self.assertEqual(result(kilnc.Session(path)), [3])
        self.assertEqual(self.entries(), [])


class Entries(CountingBuilds):
    def test_a_cached_session_repeats_its_warnings(self):
        for _ in range(2):
            with self.assertWarnsRegex(UserWarning, "declared with shape"):
                kilnc.Session(model("(float[2] x) => (float[3] y) { y = Relu(x) }"))
        self.assertEqual(self.builds(), 1)

    def test_sessions_of_one_entry_share_nothing_and_outlive_it(self):
        noise = model("(float[1] x) => (float[1] y) { y = RandomUniformLike(x) }")
        first_draws = [result(session) for session in [kilnc.Session(noise) for _ in range(3)]]
        self.assertEqual(first_draws, [first_draws[0]] * 3)
        proto, expected = table()
        sessions = [kilnc.Session(proto, flags=WEIGHT_FILE) for _ in range(3)]
        del sessions[-1]
        shutil.rmtree(self.folder / "cache")
        for session in sessions:
            self.assertEqual(result(session), expected.tolist())

    def test_a_damaged_entry_is_built_again(self):
        proto, expected = table()
        self.assert_built(expected.tolist(), proto, flags=WEIGHT_FILE)
        (entry,) = self.entries()
        for pattern in "*.json", "library-*", "weights-*":
            for damage in flip_a_bit, Path.unlink:
                damage(next(entry.glob(pattern)))
                self.assert_built(expected.tolist(), proto, flags=WEIGHT_FILE)

    def test_the_entries_that_were_used_last_stay_within_the_bound(self):
        kilnc.Session(adding(1))
        size = sum(file.stat().st_size for file in self.entries()[0].iterdir())
        own_file = self.folder / "cache/sessions/notes.txt"
        own_file.touch()
        self.set_environment(KILNC_CACHE_SIZE=f"{size * 2.5 / 1024:.1f}K")
        for number in 2, 1, 3, 1:
            kilnc.Session(adding(number))
        self.assertEqual((self.builds(), len(self.entries()), own_file.exists()), (3, 2, True))
        self.assert_built([3], adding(2))

        self.set_environment(KILNC_CACHE_SIZE="1k")
        self.assertWarnsRegex(UserWarning, "exceed KILNC_CACHE_SIZE", kilnc.Session, adding(4))
        self.set_environment(KILNC_CACHE_SIZE="large")
        self.assertRaisesRegex(kilnc.RefusedError, "'large', which is no size", kilnc.Session, adding(1))

    def test_it_can_be_turned_off(self):
        kilnc.Session(adding(2), cache=False)
        self.set_environment(KILNC_CACHE_SIZE="0")
        kilnc.Session(adding(2))
        self.assertEqual(self.builds(), 2)
        self.assertFalse((self.folder / "cache").exists())

    def test_it_lies_in_the_users_folder_and_is_private(self):
        self.set_environment(KILNC_CACHE_DIR="", XDG_CACHE_HOME="", HOME=str(self.folder))
        self.assert_built([3], adding(2))
        sessions = self.folder / ".cache/kilnc/sessions"
        self.assertEqual(sessions.stat().st_mode & 0o777, 0o700)
        sessions.chmod(0o777)
        self.assertWarnsRegex(UserWarning, "other users can write", kilnc.Session, adding(2))
        self.assertEqual(self.builds(), 2)

    def test_a_cache_that_cannot_be_made_stops_no_session(self):
        self.set_environment(KILNC_CACHE_DIR=str(self.log))
        with self.assertWarnsRegex(UserWarning, "not cached"):
            self.assertEqual(result(kilnc.Session(adding(2))), [3])


class Processes(CountingBuilds):
    def start(self, script=WORKER):
        command = [sys.executable, "-c", script]
        environment = os.environ | {"TMPDIR": str(self.folder)}
        tests = Path(__file__).parent
        return subprocess.Popen(
            command, cwd=tests, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
        )

    def test_workers_that_start_together_build_once(self):
        self.use_compiler("sleep 1")
        workers = [self.start() for _ in range(3)]
        self.assertEqual([worker.communicate()[0] for worker in workers], ["[3.0]\n"] * 3)
        self.assertEqual(self.builds(), 1)

    def test_a_worker_that_is_killed_while_it_builds_holds_nobody_up(self):
        self.use_compiler('sleep "${DELAY:-0}"')
        with unittest.mock.patch.dict(os.environ, DELAY="600"):
            worker = self.start()
        while self.builds() == 0 and worker.poll() is None:
            time.sleep(0.02)
        os.killpg(worker.pid, signal.SIGKILL)
        worker.communicate()
        self.assert_built([3], adding(2))

    def test_a_worker_that_is_killed_while_it_writes_leaves_no_trace(self):
        dying = "import os, pathlib; pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"
        worker = self.start(dying + WORKER)
        worker.communicate()
        self.assertEqual(worker.returncode, -signal.SIGKILL)
        (entry,) = self.entries()
        self.assert_built([3], adding(2))
        self.assertEqual([file.name[:7] for file in sorted(entry.iterdir())], ["kilnc-s", "library"])


class Progress(CountingBuilds):
    def shown(self, stream, **options):
        self.use_compiler("sleep 0.6")
        with unittest.mock.patch("kilnc._progress.QUIET_SECONDS", 0), contextlib.redirect_stderr(stream):
            kilnc.Session(adding(2), cache=False, **options).run(None, ONE)
        return stream.getvalue()

    def test_a_log_gets_lines_and_a_terminal_one_that_goes_away(self):
        self.assertRegex(self.shown(io.StringIO()), r"kilnc: building the C with counting-cc\.\.\. \d+ s\n$")
        terminal = io.StringIO()
        terminal.isatty = lambda: True
        self.assertRegex(self.shown(terminal), r"\rkilnc: building the C[^\n]*\r +\r$")
        self.assertEqual(self.shown(io.StringIO(), progress=False), "")

"""Builds `transcribe` and `chat` from seeded models with their own scripts, and compares them with ONNX Runtime."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnxruntime
import seeded_models as seeded
from scipy import signal
from scipy.io import wavfile

EXAMPLES = Path(__file__).resolve().parents[1]

# Optimum needs PyTorch, which is too large to install for a test. This takes its place, and knows one model.
EXPORTER = """#!/bin/sh
[ "$1 $2 $3 $4" = "export onnx --model someone/seeded" ] || { echo "no model named $4"; exit 1; }
for output; do :; done
cp -R "$SEEDED_MODEL" "$output"
"""


def temporary_folder(add_cleanup):
    folder = tempfile.TemporaryDirectory(prefix="hub example ")
    add_cleanup(folder.cleanup)
    return Path(folder.name)


def build(example, model, folder, **settings):
    environment = os.environ | {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"} | settings
    command = [EXAMPLES / example / "build.sh", model, folder]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def log_mel(samples):
    """Whisper's features, by a fast Fourier transform in doubles."""
    padded = np.pad(np.pad(samples, (0, seeded.SAMPLES - len(samples))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:-1]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", 400))) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), seeded.BANDS + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))[:, None]
    hertz = np.arange(201) * 40
    rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
    filters = np.minimum(rising, falling).clip(0) * 2 / (corners[2:] - corners[:-2])
    level = np.log10((filters @ power.T).clip(1e-10))
    return ((level.clip(level.max() - 8) + 4) / 4).astype(np.float32)[None]


def tones(seed, seconds, rate=16000):
    """The same sound at any rate: ten tones, which fade in and out."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    waves = np.sin(2 * np.pi * random.uniform(100, 6000, (10, 1)) * time)
    return waves.mean(axis=0) * np.sin(np.pi * time / seconds) ** 2


class Transcribe(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = temporary_folder(cls.addClassCleanup)
        cls.model = cls.folder / "model"
        seeded.write_whisper(cls.model)
        exporter = cls.folder / "exporter"
        (exporter / "bin").mkdir(parents=True)
        shutil.copy(EXAMPLES / "hub/requirements.txt", exporter)
        (exporter / "bin/optimum-cli").write_text(EXPORTER)
        (exporter / "bin/optimum-cli").chmod(0o755)
        cls.settings = {"EXPORTER_VENV": str(exporter), "SEEDED_MODEL": str(cls.model)}
        built = build("transcribe", "someone/seeded", cls.folder / "out", **cls.settings)
        assert built.returncode == 0, built.stderr

    def transcribe(self, samples, rate=16000):
        wavfile.write(self.folder / "sound.wav", rate, samples)
        return self.run_program(self.folder / "sound.wav")

    def run_program(self, *arguments):
        return subprocess.run([self.folder / "out/transcribe", *arguments], capture_output=True, text=True)

    def expected(self, samples):
        [heard] = session(self.model / "encoder_model.onnx").run(None, {"input_features": log_mel(samples)})
        start = session(self.model / "decoder_model.onnx")
        step = session(self.model / "decoder_with_past_model.onnx")
        logits, *caches = start.run(None, {"input_ids": [[seeded.START]], "encoder_hidden_states": heard})
        names = [port.name for port in step.get_inputs()[1:]]

        def append(token):
            logits, *caches[:2] = step.run(
                None, {"input_ids": [[token]], **dict(zip(names, caches, strict=True))}
            )
            return logits[0, 0, : seeded.END + 1]

        append(seeded.LANGUAGES[logits[0, 0, seeded.LANGUAGES].argmax()])
        append(seeded.TRANSCRIBE)
        scores = append(seeded.NO_TIMESTAMPS)
        scores[seeded.SUPPRESSED_FIRST] = -np.inf
        text = ""
        while 4 + len(text) < seeded.WHISPER_LENGTH:
            scores[seeded.SUPPRESSED] = -np.inf
            token = int(scores.argmax())
            if token == seeded.END:
                break
            text += seeded.TOKENS[token]
            scores = append(token)
        return text + "\n"

    def test_recordings_give_onnx_runtimes_tokens(self):
        texts = set()
        for seed in range(6):
            samples = tones(seed, 1 - seed / 10).astype(np.float32)
            text = self.transcribe(samples).stdout
            self.assertEqual(text, self.expected(samples))
            texts.add(text)
        self.assertEqual(len(texts), 6)
        longest = seeded.WHISPER_LENGTH - 4
        self.assertEqual({len(text.strip()) == longest for text in texts}, {True, False})

    def test_integers_and_channels_are_scaled_and_mixed(self):
        stereo = np.stack([tones(7, 0.8), tones(8, 0.8)], axis=1)
        for kind, full_scale, zero in [(np.uint8, 2**7, 2**7), (np.int16, 2**15, 0), (np.int32, 2**31, 0)]:
            steps = np.rint(stereo * full_scale)
            text = self.transcribe((steps + zero).astype(kind)).stdout
            self.assertEqual(text, self.expected(steps.mean(axis=1) / full_scale))

    def test_other_rates_are_resampled(self):
        for rate in (22050, 44100):
            text = self.transcribe(tones(9, 0.8, rate).astype(np.float32), rate).stdout
            self.assertEqual(text, self.expected(tones(9, 0.8)))

    def test_a_long_recording_is_cut_in_a_pause(self):
        first = np.pad(tones(10, 0.85), (0, 800))
        second = np.pad(tones(11, 0.7), (800, 0))
        text = self.transcribe(np.concatenate([first, second]).astype(np.float32)).stdout
        self.assertEqual(text, self.expected(first) + self.expected(second))

    def test_a_file_that_is_no_sound_is_named(self):
        finished = self.run_program(self.model / "tokenizer.json")
        self.assertEqual((finished.returncode, finished.stdout), (1, ""))
        self.assertRegex(finished.stderr, "cannot read .*tokenizer.json")

    def test_a_failed_export_leaves_the_earlier_program(self):
        out = self.folder / "out"
        before = {path: path.read_bytes() for path in out.iterdir()}
        failed = build("transcribe", "someone/missing", out, **self.settings)
        self.assertEqual((failed.returncode, failed.stderr), (1, "no model named someone/missing\n"))
        self.assertEqual({path: path.read_bytes() for path in out.iterdir()}, before)


def expected_reply(model, turns, question):
    """The greedy reply. Each token comes from a run on the whole text, with an empty cache."""
    prompt = "".join(
        f"<|start|>user {asked}<|end|><|start|>assistant {reply}<|end|>" for asked, reply in turns
    )
    prompt += f"<|start|>user {question}<|end|><|start|>assistant "
    tokens = [seeded.TOKENS.index(text) for text in re.findall(r"<\|\w+\|>|.", prompt)]
    empty = np.zeros((1, seeded.HEADS, 0, seeded.HEAD), np.float32)
    reply = ""
    for _ in range(seeded.LONGEST_REPLY):
        known = {
            "input_ids": [tokens],
            "attention_mask": [[1] * len(tokens)],
            "position_ids": [list(range(len(tokens)))],
        }
        feed = {port.name: known.get(port.name, empty) for port in model.get_inputs()}
        token = int(model.run(["logits"], feed)[0][0, -1].argmax())
        if token == seeded.END:
            break
        tokens.append(token)
        if token < len(seeded.LETTERS):
            reply += seeded.TOKENS[token]
    return reply


class Chat(unittest.TestCase):
    def check_conversation(self, write_model):
        folder = temporary_folder(self.addCleanup)
        write_model(folder / "model")
        built = build("chat", folder / "model", folder / "out", CONTEXT="400")
        self.assertEqual(built.returncode, 0, built.stderr)

        two_chunks = "a long question " * 9 + "ends"
        too_long = "x" * 400
        lines = [
            "/undo",
            "hello",
            "and then",
            "/undo",
            "and then",
            two_chunks,
            too_long,
            "why",
            "/undo",
            "/undo",
        ]
        lines += ["something else", "/new", "why", "why not"]
        model = session(folder / "model/model.onnx")
        turns = []
        replies = []
        for line in lines:
            if line == "/undo":
                turns = turns[:-1]
            elif line == "/new":
                turns = []
            elif line != too_long:
                replies.append(expected_reply(model, turns, line))
                turns.append((line, replies[-1]))

        chat = subprocess.run([folder / "out/chat"], input="\n".join(lines), capture_output=True, text=True)
        self.assertEqual(chat.returncode, 0, chat.stderr)
        self.assertEqual(chat.stdout.splitlines(), replies)
        self.assertGreater(len(set(replies)), 5)
        self.assertEqual(chat.stderr.count("does not fit in the context of 400 tokens"), 1)
        self.assertIn(chat.stderr.count("cut short"), range(1, len(replies)))

    def test_an_optimum_export_gives_onnx_runtimes_tokens(self):
        self.check_conversation(seeded.write_optimum_chat)

    def test_a_genai_export_gives_onnx_runtimes_tokens(self):
        self.check_conversation(seeded.write_genai_chat)

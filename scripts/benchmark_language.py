"""Races a language model's prompt and its decoding against ONNX Runtime.

The model has SmolLM2-135M's sizes and seeded weights, in the operators that onnxruntime-genai's builder exports.
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import benchmark_sides
import kilnc
import numpy as np
import onnx
import onnxruntime
from benchmark_models import FLOAT_TOLERANCE, INT8_TOLERANCE, Array, Feed
from benchmark_page import NATIVE, ONNX_RUNTIME, Results
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH, HIDDEN, VOCABULARY = 30, 576, 1536, 49152
HEADS, CACHED_HEADS, HEAD = 9, 3, 64
BLOCK = 32
CHUNK, CAPACITY, DECODED = 128, 2048, 24
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]

# Takes one call's inputs, and gives the logits of its last token.
Step = Callable[[Feed], Array]
# Starts a new text.
Start = Callable[[], Step]


class Decoder:
    def __init__(self, is_4_bit: bool) -> None:
        self.is_4_bit = is_4_bit
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, values: Array) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def floats(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, "f") * np.float32(0.02))

    def dense(self, x: str, depth: int, width: int) -> str:
        if not self.is_4_bit:
            return self.add("MatMul", x, self.floats(depth, width))
        halves = self.random.integers(1, 16, (2, width, depth // BLOCK, BLOCK // 2), np.uint8)
        packed = self.constant(halves[0] | halves[1] << 4)
        scales = self.constant(self.random.uniform(0.004, 0.005, width * depth // BLOCK).astype("f"))
        sizes = {"K": depth, "N": width, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self.add("MatMulNBits", x, packed, scales, domain="com.microsoft", **sizes)

    def gains(self) -> str:
        return self.constant(self.random.uniform(0.9, 1.1, WIDTH).astype("f"))

    def add_and_normalize(self, total: str, x: str) -> tuple[str, str]:
        """The new sum, and that normalised."""
        normal = self.add("SkipSimplifiedLayerNormalization", total, x, self.gains(), domain="com.microsoft")
        self.nodes[-1].output.extend(["", "", f"{normal}_sum"])
        return f"{normal}_sum", normal

    def positions(self) -> list[str]:
        """The inputs of attention that all layers share: the last position, the length, and the tables of rotations."""
        ones = self.add("ReduceSum", "attention_mask", self.constant(np.array([1])), keepdims=0)
        last = self.add("Sub", ones, self.constant(np.array([1])))
        length = self.add("Gather", self.add("Shape", "attention_mask"), self.constant(np.array(1)))
        angles = np.outer(np.arange(CAPACITY), 1e5 ** -np.linspace(0, 1, HEAD // 2, endpoint=False)).astype(
            "f"
        )
        counts = [self.add("Cast", count, to=TensorProto.INT32) for count in (last, length)]
        return [*counts, self.constant(np.cos(angles)), self.constant(np.sin(angles))]

    def attention(self, x: str, layer: int, positions: list[str]) -> str:
        packed = self.dense(x, WIDTH, (HEADS + 2 * CACHED_HEADS) * HEAD)
        inputs = [packed, "", "", f"past.{layer}.key", f"past.{layer}.value", *positions]
        heads = {"num_heads": HEADS, "kv_num_heads": CACHED_HEADS, "do_rotary": 1}
        attended = self.add("GroupQueryAttention", *inputs, domain="com.microsoft", **heads)
        self.nodes[-1].output.extend([f"present.{layer}.key", f"present.{layer}.value"])
        return self.dense(attended, WIDTH, WIDTH)

    def feed_forward(self, x: str) -> str:
        gate = self.dense(x, WIDTH, HIDDEN)
        gate = self.add("Mul", gate, self.add("Sigmoid", gate))
        return self.dense(self.add("Mul", gate, self.dense(x, WIDTH, HIDDEN)), HIDDEN, WIDTH)

    def model(self) -> onnx.ModelProto:
        positions = self.positions()
        total = self.add("Gather", self.floats(VOCABULARY, WIDTH), "input_ids")
        x = self.add("SimplifiedLayerNormalization", total, self.gains())
        for layer in range(LAYERS):
            total, x = self.add_and_normalize(total, self.attention(x, layer, positions))
            total, x = self.add_and_normalize(total, self.feed_forward(x))
        self.dense(x, WIDTH, VOCABULARY)
        self.nodes[-1].output[0] = "logits"

        port, real, whole = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT64
        inputs = [port("input_ids", whole, [1, "new"]), port("attention_mask", whole, [1, "total"])]
        inputs += [port(f"past.{name}", real, [1, CACHED_HEADS, "past", HEAD]) for name in CACHES]
        outputs = [port("logits", real, [1, "new", VOCABULARY])]
        outputs += [port(f"present.{name}", real, [1, CACHED_HEADS, "total", HEAD]) for name in CACHES]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def with_kilnc(model: Path) -> Start:
    """It computes the logits of every token, as ONNX Runtime must."""
    bounds = {"new": CHUNK, "past": CAPACITY, "total": CAPACITY}
    session = kilnc.Session(model, state={"past.*": "present.*"}, max_dims=bounds)

    def start() -> Step:
        session.reset()
        return lambda feed: session.run(None, feed)[0][0, -1].copy()

    return start


def with_onnxruntime(model: Path) -> Start:
    """It updates its cache in place."""
    session = benchmark_sides.session(model)

    def start() -> Step:
        binding = session.io_binding()
        binding.bind_output("logits")
        caches = {name: np.zeros((1, CACHED_HEADS, CAPACITY, HEAD), "f") for name in CACHES}
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(cache) for name, cache in caches.items()}

        def step(feed: Feed) -> Array:
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            for name, value in values.items() if feed["attention_mask"].shape[1] <= CHUNK else ():
                binding.bind_ortvalue_input(f"past.{name}", value)
                binding.bind_ortvalue_output(f"present.{name}", value)
            session.run_with_iobinding(binding)
            return np.array(binding.get_outputs()[0].numpy()[0, -1])

        return step

    return start


def generate(step: Step, prompt: int) -> tuple[float, float, Array]:
    """The seconds for each token of the prompt and for each one after it, and the last logits of every call."""
    calls = [(at, CHUNK) for at in range(0, prompt, CHUNK)] + [(prompt + n, 1) for n in range(DECODED)]
    seconds, logits = [], []
    for past, new in calls:
        tokens = np.arange(past, past + new)[None] * 7919 % VOCABULARY
        feed = {"input_ids": tokens, "attention_mask": np.ones((1, past + new), np.int64)}
        start = time.perf_counter()
        logits.append(step(feed))
        seconds.append(time.perf_counter() - start)
    return sum(seconds[:-DECODED]) / prompt, statistics.median(seconds[-DECODED:]), np.array(logits)


def measure(folder: Path, rounds: int) -> Results:
    """Seconds for a token."""
    results: Results = {}
    for kind, tolerance in ("float", FLOAT_TOLERANCE), ("4-bit", INT8_TOLERANCE):
        path = folder / "decoder.onnx"
        onnx.save(Decoder(kind == "4-bit").model(), path)
        sides = {NATIVE: with_kilnc(path), ONNX_RUNTIME: with_onnxruntime(path)}
        for prompt, turns in (CHUNK, min(rounds, 5)), (7 * CHUNK, 1):
            runs = [{side: generate(start(), prompt) for side, start in sides.items()} for _ in range(turns)]
            benchmark_sides.check(runs[0][NATIVE][2], runs[0][ONNX_RUNTIME][2], tolerance)
            for phase, name in enumerate([f"a prompt of {prompt} tokens", f"decoding after {prompt} tokens"]):
                results[f"{kind}, {name}"] = {
                    side: float(np.median([run[side][phase] for run in runs])) for side in sides
                }
    return results

"""Usage: FOLDER. Writes the graphs of a small encoder and decoder, and others that do not fit them."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

folder = Path(sys.argv[1])
rng = np.random.default_rng(0)
WORDS, WIDTH = 96, 48
table = rng.standard_normal((WORDS, WIDTH)).astype("f") / 4
weights = {
    "table": table,
    "head": table.T.copy(),
    "mix": rng.standard_normal((WIDTH, WIDTH)).astype("f") / 8,
    "first": np.array([0]),
}


def save(name, text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    used = {value for node in model.graph.node for value in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(weights[w], w) for w in weights if w in used)
    onnx.save(model, folder / f"{name}.onnx")


# Every position sees the sum of the keys, and that of the encoder's results.
DECODE = """
    seen = ReduceSum(present_0_self, first)
    heard = ReduceSum(memory, first)
    context = Add(seen, heard)
    both = Add(keys, context)
    hidden = Tanh(both)
    logits = MatMul(hidden, head)"""
KEYS = "words = Gather(table, ids) keys = MatMul(words, mix)"

save("encode", "(float[frames,48] audio) => (float[frames,48] encoded) { encoded = MatMul(audio, mix) }")
save(
    "start",
    f"""(int64[prompt] ids, float[heard,48] memory) => (float[prompt,96] logits, float[prompt,48] present_0_self) {{
    {KEYS} present_0_self = Identity(keys) {DECODE} }}""",
)
save(
    "step",
    f"""(int64[1] ids, float[heard,48] memory, float[past,width] past_0_self)
    => (float[1,96] logits, float[total,48] present_0_self) {{
    {KEYS} present_0_self = Concat<axis = 0>(past_0_self, keys) {DECODE} }}""",
)
save("other_type", "(int32[frames,48] audio) => (int32[frames,48] encoded) { encoded = Neg(audio) }")
save("other_width", "(float[frames,40] audio) => (float[frames,40] encoded) { encoded = Neg(audio) }")
save("joined", "(float[n,2] x, float[n,2] old) => (float[m,2] y) { y = Concat<axis = 0>(old, x) }")
save("added", "(float[n,2] x, float[n,2] old) => (float[n,2] y) { y = Add(old, x) }")
save(
    "counted",
    """(float limit) => (float[samples] wave) <float zero = {0}, float one = {1}, int64[1] four = {4}> {
    frames = Range(zero, limit, one) wave = Tile(frames, four) }""",
)

np.save(folder / "audio.npy", rng.standard_normal((3, WIDTH)).astype("f"))
np.save(folder / "prompt.npy", np.array([5, 7]))
np.save(folder / "tokens.npy", np.array([[9], [11], [13]]))
np.save(folder / "three.npy", np.ones((3, 2), "f"))
np.save(folder / "two.npy", np.zeros((2, 2), "f"))

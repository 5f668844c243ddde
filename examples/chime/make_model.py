"""Writes model.onnx, which says whether one second of sound holds a door chime: a high note, then a low one.

Its weights are designed, not trained. As in a trained model, nothing in it knows of streams.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

RATE, FRAME, HOP = 8000, 160, 80
NOTES = (650, 500)
FRAMES_PER_NOTE = 20

GRAPH = f"""<ir_version: 10, opset_import: ["": 21]>
chime (float[1,1,{RATE}] audio) => (float[1,1,1] probability) {{
    [spectrum] waves = Conv<strides = [{HOP}]>(audio, filters)
    squares = Mul(waves, waves)
    [notes] energies = Conv(squares, pairs)
    loudness = Tanh(energies)
    [pattern] matches = Conv(loudness, pattern, threshold)
    [best] best = GlobalMaxPool(matches)
    probability = Sigmoid(best)
}}"""


def main() -> None:
    phases = 2 * np.pi * np.outer(NOTES, np.arange(FRAME)) / RATE
    filters = np.stack([np.cos(phases), np.sin(phases)], 1).reshape(4, 1, FRAME) * np.hanning(FRAME) / 10
    high_then_low = np.repeat([[1, -1], [-1, 1]], FRAMES_PER_NOTE, 1)[None] / 2
    weights = {
        "filters": filters,
        "pairs": np.repeat(np.eye(2), 2, 1)[:, :, None],
        "pattern": high_then_low,
        "threshold": np.array([-0.75 * FRAMES_PER_NOTE]),
    }
    model = onnx.parser.parse_model(GRAPH)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    onnx.save(model, Path(__file__).with_name("model.onnx"))


if __name__ == "__main__":
    main()

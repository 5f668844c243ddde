"""Times how long a new Python process takes to have MiniLM ready, and to have its first result."""

import json
import statistics
import subprocess
import sys

import benchmark_models
from benchmark_page import FIRST_START, LATER_START, ONNX_RUNTIME, Results

# NumPy is loaded before the clock starts, as both sides and their user need it.
PROGRAM = """
import json, sys, time, numpy
feed = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], numpy.ones((1, 12), numpy.int64))
start = time.perf_counter()
import {package}
imported = time.perf_counter()
session = {package}.{constructor}(sys.argv[1])
made = time.perf_counter()
session.run(None, feed)
print(json.dumps({{"making the session": made - imported, "from the import to the first result": time.perf_counter() - start}}))
"""
KILNC = PROGRAM.format(package="kilnc", constructor="Session")
PEER = PROGRAM.format(package="onnxruntime", constructor="InferenceSession")


def measure(rounds: int) -> Results:
    """kilnc's cache must not hold the model yet."""
    model = benchmark_models.minilm()

    def seconds(program: str) -> dict[str, float]:
        return dict(json.loads(subprocess.check_output([sys.executable, "-c", program, model])))

    first = seconds(KILNC)
    turns = [{LATER_START: seconds(KILNC), ONNX_RUNTIME: seconds(PEER)} for _ in range(rounds)]
    return {
        span: {FIRST_START: first[span]}
        | {side: statistics.median(turn[side][span] for turn in turns) for side in turns[0]}
        for span in first
    }

"""Usage: FOLDER. Writes .tflite files that must be refused, one with float edges, and a hybrid one."""

import sys
from pathlib import Path

import numpy as np
from tflite_model import Model

for name in ["ethos-u", "edgetpu-custom-op", "FlexErf", "Twice", "UNIQUE"]:
    m = Model(0)
    x = m.input(m.tensor("f4", [2, 3]))
    m.result(name, [x], [m.like(x)], **({"factor": 2.5} if name == "Twice" else {}))
    m.save(Path(sys.argv[1], name))

# Both arms of each IF call the next subgraph, which doubles the work at each level.
m = Model(0)
for level in range(1, 26):
    flag, x = m.input(m.tensor("?", [1])), m.input(m.tensor("f4", [2]))
    m.result("IF", [flag, flag, x], [m.like(x)], "If", thenSubgraphIndex=level, elseSubgraphIndex=level)
    m.begin_subgraph()
m.input(m.like(flag))
m.result("NEG", [m.input(m.like(x))], [m.like(x)])
m.save(Path(sys.argv[1], "nested"))

m = Model(0)
x = m.node("QUANTIZE", [m.input(m.tensor("f4", [2, 3]))], [m.tensor("i1", [2, 3], 0.5, -7)])
x = m.node("RELU", [x], [m.tensor("i1", [2, 3], 0.25, 9)])
m.result("DEQUANTIZE", [x], [m.tensor("f4", [2, 3])])
m.save_with_data(Path(sys.argv[1], "edges"), 1)

# TFLite Micro has no hybrid kernels and no float16, so these stand against NumPy.
m = Model(0)
x = m.input(m.tensor("f4", [3, 40]))
weights, halves = m.values("i1", [7, 40], -127), m.values("f2", [7])
bias = m.node("DEQUANTIZE", [m.constant(halves, "f2")], [m.tensor("f4", [7])])
for is_asymmetric in (False, True):
    operands = [x, m.constant(weights, "i1", scale=0.01), bias]
    m.result(
        "FULLY_CONNECTED",
        operands,
        [m.tensor("f4", [3, 7])],
        "FullyConnected",
        asymmetricQuantizeInputs=is_asymmetric,
    )
m.save(folder := Path(sys.argv[1], "hybrid"))
(data := folder / "test_data_set_0").mkdir()
rows = m.values("i1", [3, 40], -127).astype("f4")
np.save(data / "input_0.npy", rows / 64)
for n in range(2):
    np.save(data / f"output_{n}.npy", (rows / 64 @ weights.T * 0.01 + halves).astype("f4"))
(folder / "data.json").write_text('{"atol": 0.1}')

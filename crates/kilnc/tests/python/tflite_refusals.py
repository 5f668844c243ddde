"""Usage: FOLDER. Writes .tflite files that must be refused, and some for tests of the command."""

import sys
from pathlib import Path

import numpy as np
from tflite_model import Model, litert, schema

for name in ["ethos-u", "edgetpu-custom-op", "FlexErf", "Twice", "SKIP_GRAM"]:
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

# TFLite Micro has no float16, so this stands against LiteRT.
m = Model(0)
x = m.input(m.tensor("f4", [3, 40]))
bias = m.node("DEQUANTIZE", [m.constant(m.values("f2", [7]), "f2")], [m.tensor("f4", [7])])
operands = [x, m.constant(m.values("i1", [7, 40], -127), "i1", scale=0.01), bias]
m.result("FULLY_CONNECTED", operands, [m.tensor("f4", [3, 7])], "FullyConnected")
m.save_with_data(Path(sys.argv[1], "hybrid"), 1, litert)


def refused(build):
    m = Model(0)
    build(m, m.input(m.tensor("f4", [1, 4, 4, 2])))
    m.save(Path(sys.argv[1], build.__name__))


def open_slice(m, x):
    size = m.input(m.tensor("i4", [4]))
    return m.node("SLICE", [x, m.constant([0] * 4), size], [m.tensor("f4", [1] * 4, open_axes=range(4))])


@refused
def unread_option(m, x):
    operands = [x, m.constant(np.ones([3, 2]), "f4"), None]
    m.result("FULLY_CONNECTED", operands, [m.like(x, [16, 3])], "FullyConnected", quantSpec=[1, 2])


@refused
def unknown_option(m, x):
    m.result("TANH", [x], [m.like(x)], "LeakyRelu", alpha=0.5)


@refused
def unread_attribute(m, x):
    samples = m.input(m.tensor("i2", [4]))
    m.result("SignalDelay", [samples], [m.like(samples)], delay_length=2, gain=3)


@refused
def unread_input(m, x):
    m.result("ADD", [x, x, x], [m.like(x)], "Add")


@refused
def computed_weights(m, x):
    m.result("CONV_2D", [x, open_slice(m, x), None], [m.like(x)], "Conv2D", strideW=1, strideH=1)


@refused
def unbounded_size(m, x):
    m.result("TILE", [x, m.input(m.tensor("i4", [4]))], [m.tensor("f4", [1] * 4, open_axes=range(4))])


@refused
def tensor_list(m, x):
    stack = m.tensor("i4", [])
    m.graph.tensors[stack.number].type = schema.TensorType.VARIANT
    m.node("FlexTensorListFromTensor", [x, m.constant([4, 4, 2])], [stack])
    m.result("FlexTensorListStack", [stack, m.constant([4, 4, 2])], [m.like(x)])


@refused
def placeholder_length(m, x):
    samples = m.input(m.tensor("f4", [1, 1, 1, 2], open_axes=[2]))
    options = dict(padding=1, strideW=1, strideH=1, filterWidth=3, filterHeight=1)
    m.result("MAX_POOL_2D", [samples], [m.like(samples)], "Pool2D", **options)


@refused
def unsigned_hybrid(m, x):
    operands = [x, m.constant(np.ones([3, 2]), "u1", scale=0.1, zero=128), None]
    m.result("FULLY_CONNECTED", operands, [m.like(x, [16, 3])], "FullyConnected")


@refused
def softmax_scale(m, x):
    m.result("SOFTMAX", [m.input(m.tensor("i1", [4], 0.1))], [m.tensor("i1", [4], 0.01)], "Softmax", beta=1.0)


@refused
def pool_scale(m, x):
    options = dict(strideW=1, strideH=1, filterWidth=1, filterHeight=1)
    x = m.input(m.tensor("i1", x.shape, 0.1))
    m.result("MAX_POOL_2D", [x], [m.tensor("i1", x.shape, 0.2)], "Pool2D", **options)


for kind in ("f4", "i1"):
    m = Model(0)
    x = m.input(m.quantized(kind, [1, 1]))
    weights = m.input(m.tensor("i1", [1 << 29, 1], 0.1))
    m.result("FULLY_CONNECTED", [x, weights, None], [m.like(x, [1, 1 << 29])], "FullyConnected")
    m.save(Path(sys.argv[1], f"many_filters_{kind}"))

# LiteRT would give the dense layer two axes, and then refuse the pool. TFLite Micro goes by the stored shape.
m = Model(0)
operands = [m.input(m.tensor("f4", [4, 3])), m.constant(m.values("f4", [2, 3]), "f4"), None]
x = m.node("FULLY_CONNECTED", operands, [m.tensor("f4", [1, 2, 2, 2])], "FullyConnected")
options = dict(padding=1, strideW=1, strideH=1, filterWidth=2, filterHeight=2)
m.result("MAX_POOL_2D", [x], [m.like(x, [1, 1, 1, 2])], "Pool2D", **options)
m.save_with_data(Path(sys.argv[1], "stored_shapes"), 1)

"""Usage: FOLDER. Writes models of LiteRT's operators that are refused, or that LiteRT cannot check as they are."""

import json
import sys
from pathlib import Path

import numpy as np
from tflite_model import Model, litert
from tflite_recurrent import TANH, bias, lstm_operands, weights

FOLDER = Path(sys.argv[1])


def without_data(build):
    m = Model(0)
    build(m)
    m.save(FOLDER / build.__name__)


def spectrum(m):
    return m.node("RFFT2D", [m.input(m.tensor("f4", [1, 8])), m.constant([1, 8])], [m.tensor("c8", [1, 5])])


@without_data
def complex_output(m):
    m.graph.outputs.append(spectrum(m).number)


@without_data
def complex_sum(m):
    z = spectrum(m)
    m.result("REAL", [m.node("STABLEHLO_ADD", [z, z], [m.like(z)])], [m.tensor("f4", z.shape)])


@without_data
def local_response(m):
    x = m.input(m.tensor("f4", [1, 2, 2, 9]))
    options = dict(radius=2, bias=1.0, alpha=0.5, beta=0.75)
    m.result("LOCAL_RESPONSE_NORMALIZATION", [x], [m.like(x)], "LocalResponseNormalization", **options)


@without_data
def peepholes(m):
    x = m.input(m.tensor("f4", [1, 3, 4]))
    operands, states, norms = lstm_operands(m, "f4", ["peepholes"], 1, 4, 4)
    operands = [x, *operands, *states, *norms]
    name = "UnidirectionalSequenceLSTM"
    m.result("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [m.like(x)], name, fusedActivationFunction=TANH)


def in_the_other_order(is_time_first):
    """LiteRT runs the same layer with the time and the batch swapped, which it gets right."""

    def save(build):
        m, twin, folder = Model(0), Model(0), FOLDER / build.__name__
        build(m, is_time_first)
        build(twin, not is_time_first)
        twin.save(FOLDER / "twins" / build.__name__)
        run = litert(str(FOLDER / "twins" / build.__name__ / "model.tflite"), twin.graph)

        def swapped(values):
            return [np.ascontiguousarray(value.swapaxes(0, 1)) for value in values]

        m.save_with_data(folder, 2, lambda *_: lambda inputs: swapped(run(swapped(inputs))))
        (folder / "data.json").write_text(json.dumps({"atol": 2e-5}))

    return save


@in_the_other_order(False)
def merged_lstm(m, is_time_first):
    x = m.input(m.tensor("f4", [3, 3, 4]))
    forward, backward = (lstm_operands(m, "f4", [], 3, 4, 5) for _ in range(2))
    operands = [x, *forward[0], *backward[0], *forward[1], *backward[1], *[None] * 9]
    options = dict(fusedActivationFunction=TANH, timeMajor=is_time_first, mergeOutputs=True)
    y = m.like(x, [3, 3, 10])
    m.result("BIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "BidirectionalSequenceLSTM", **options)


def rnn(m, kind, is_time_first, has_backward_input):
    x = m.input(m.tensor("f4", [3, 3, 4]))
    operands = [x]
    for _ in range(2):
        operands += [weights(m, kind, [4, 4]), weights(m, kind, [4, 4]), bias(m, kind, 4)]
        operands.append(m.tensor("f4", [3, 4], variable=True))
    operands += [m.input(m.like(x)) if has_backward_input else None, None, None]
    options = dict(fusedActivationFunction=TANH, timeMajor=is_time_first)
    m.result(
        "BIDIRECTIONAL_SEQUENCE_RNN", operands, [m.like(x), m.like(x)], "BidirectionalSequenceRNN", **options
    )


@in_the_other_order(True)
def hybrid_rnn(m, is_time_first):
    rnn(m, "hybrid", is_time_first, False)


@in_the_other_order(False)
def backward_input(m, is_time_first):
    rnn(m, "f4", is_time_first, True)


# The count of elements, the depth and the most boxes are read at run time.
m = Model(0)
x, count = m.input(m.tensor("f4", [2, 9])), m.input(m.tensor("i4", []), 1, 9)
opened = [m.tensor(kind, [2, 1], open_axes=[1]) for kind in ("f4", "i4")]
m.result("TOPK_V2", [x, count], opened)
count = m.node("MINIMUM", [count, m.constant(9)], [m.like(count)])
operands = [opened[1], count, m.constant(1, "f4"), m.constant(0, "f4")]
m.result("ONE_HOT", operands, [m.tensor("f4", [2, 1, 1], open_axes=[1, 2])], "OneHot", axis=-1)
operands = [m.input(m.tensor("f4", [12, 4])), m.input(m.tensor("f4", [12])), count]
operands += [m.constant(0.3, "f4"), m.constant(0, "f4")]
m.result("NON_MAX_SUPPRESSION_V4", operands, [m.tensor("i4", [1], open_axes=[0]), m.tensor("i4", [])])
m.save_with_data(FOLDER / "computed_sizes", 4, litert)

# Two draws without a seed, and the draw of the call before, lie 1/3 apart on average.
m = Model(0)
first, second = (m.node("RANDOM_UNIFORM", [m.constant([4000])], [m.tensor("f4", [4000])]) for _ in range(2))
handle = m.node("VAR_HANDLE", [], [m.tensor("handle", [])], "VarHandle", container="", sharedName="last")
last = m.node("READ_VARIABLE", [handle], [m.like(first)])
m.node("ASSIGN_VARIABLE", [handle, first], [])
for other in (second, last):
    distance = m.node("ABS", [m.node("SUB", [first, other], [m.like(first)], "Sub")], [m.like(first)])
    m.result("MEAN", [distance, m.constant([0])], [m.tensor("f4", [])], "Reducer")
expected = iter(np.float32([[1 / 3, 1 / 2], [1 / 3, 1 / 3], [1 / 3, 1 / 3]]))
m.save_with_data(FOLDER / "unseeded", 3, lambda *_: lambda _: next(expected))
(FOLDER / "unseeded/data.json").write_text(json.dumps({"atol": 0.03}))

"""Usage: FOLDER, with a range of seeds as input. Writes random models of LiteRT's recurrent layers, in each variant."""

from tflite_litert import write_all

FAMILIES = []

TANH = 4
VARIANTS = ("coupled", "peepholes", "projection", "norm")


def family(*kinds):
    return lambda build: FAMILIES.extend((build, kind, 3) for kind in kinds)


def weights(m, kind, shape):
    """The kinds are floats, floats with `hybrid` weights, and bytes."""
    if kind == "f4":
        return m.constant(m.values("f4", shape, -1, 1), "f4")
    return m.constant(m.values("i1", shape, -127), "i1", scale=m.random.uniform(0.002, 0.008))


def bias(m, kind, units):
    if kind == "i1":
        return m.constant(m.values("i4", [units], -3000, 3000))
    return weights(m, "f4", [units])


def words(m, units, scale):
    return m.constant(m.values("i2", [units], -32767), "i2", scale=scale * m.random.uniform(0.5, 1))


def sequence(m, kind, time_first, steps, batch, depth):
    shape = [steps, batch, depth] if time_first else [batch, steps, depth]
    return m.input(m.quantized("i1" if kind == "i1" else "f4", shape))


def some_variants(m):
    """Each variant alone, none, all, and a random choice."""
    return [*([name] for name in VARIANTS), [], VARIANTS, [name for name in VARIANTS if m.choice(0, 1)]]


def lstm_operands(m, kind, variants, batch, depth, units):
    """Gives the 17 weights and biases, the two states, and the four factors of the normalisations."""
    width = units - 2 if "projection" in variants else units

    def gates(make):
        return [None if "coupled" in variants else make(), make(), make(), make()]

    def vector(scale, real_kind):
        return words(m, units, scale) if kind == "i1" else weights(m, real_kind, [units])

    operands = gates(lambda: weights(m, kind, [units, depth])) + gates(
        lambda: weights(m, kind, [units, width])
    )
    operands += gates(lambda: vector(2**-15, kind))[:3] if "peepholes" in variants else [None] * 3
    operands += gates(lambda: bias(m, kind, units))
    if "projection" in variants:
        operands += [weights(m, kind, [width, units]), bias(m, kind, width)]
    else:
        operands += [None] * 2
    if kind == "i1":
        cell = m.tensor("i2", [batch, units], 2.0 ** m.between(-15, -9), variable=True)
        states = [m.quantized("i1", [batch, width], 1, zero=m.between(-20, 20), variable=True), cell]
    else:
        states = [m.tensor("f4", [batch, size], variable=True) for size in (width, units)]
    return operands, states, gates(lambda: vector(2**-14, "f4")) if "norm" in variants else [None] * 4


def lstm_options(m, kind):
    options = dict(cellClip=m.choice(0.0, 0.8, 10.0), projClip=m.choice(0.0, 0.4))
    options["fusedActivationFunction"] = TANH if kind == "i1" else m.choice(TANH, TANH, 2, 3)
    return options | dict(asymmetricQuantizeInputs=kind == "hybrid" and m.choice(False, True))


def add_intermediates(m, tensors):
    m.graph.operators[-1].intermediates = [tensor.number for tensor in tensors]


@family("f4", "hybrid", "i1")
def lstm(m, kind):
    for variants in some_variants(m):
        batch, depth, units = m.between(1, 2), m.between(1, 9), m.between(4, 9)
        operands, states, norms = lstm_operands(m, kind, variants, batch, depth, units)
        options = lstm_options(m, kind)
        # The plain layer for bytes is TFLite Micro's, and has its arithmetic.
        if m.choice(0, 1) or not variants:
            x = m.input(m.quantized(states[0].kind, [batch, depth]))
            m.result("LSTM", [x, *operands, *states, *norms], [m.like(states[0])], "LSTM", **options)
        else:
            time_first = m.choice(False, True)
            x = sequence(m, kind, time_first, 3, batch, depth)
            y = m.like(states[0], [*x.shape[:2], states[0].shape[1]])
            name = "UnidirectionalSequenceLSTM"
            operands = [x, *operands, *states, *norms]
            m.result("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], name, timeMajor=time_first, **options)
        if kind == "i1":
            gated = m.quantized("i1", [], 1, zero=m.between(-9, 9)) if "projection" in variants else states[0]
            add_intermediates(m, [*(m.quantized("i2", [], 20) for _ in range(4)), m.like(gated, [])])


@family("i1")
def lstm_of_bytes(m, kind):
    x = m.input(m.quantized(kind, [2, 5]))
    operands, states, norms = lstm_operands(m, kind, ["coupled", "projection", "norm"], 2, 5, 6)
    states[1] = m.tensor("i2", states[1].shape, 2.0**-15, variable=True)
    m.result("LSTM", [x, *operands, *states, *norms], [m.like(states[0])], "LSTM", **lstm_options(m, kind))
    add_intermediates(m, [m.quantized("i1", [], 4 if n % 3 else 1, zero=m.between(-9, 9)) for n in range(12)])


@family("f4")
def diagonal_lstm(m, kind):
    x = sequence(m, kind, True, 3, 2, 4)
    operands, states, norms = lstm_operands(m, kind, [], 2, 4, 5)
    operands[4:8] = [weights(m, kind, [5]) for _ in range(4)]
    options = dict(fusedActivationFunction=TANH, timeMajor=True, diagonalRecurrentTensors=True)
    operands = [x, *operands, *states, *norms]
    y = m.like(x, [3, 2, 5])
    m.result("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "UnidirectionalSequenceLSTM", **options)


@family("f4", "u1")
def basic_lstm(m, kind):
    batch, depth, units = 2, m.between(1, 9), m.between(1, 9)
    shape = [4 * units, depth + units]
    if kind == "f4":
        x, cell = m.tensor(kind, [batch, depth]), m.tensor(kind, [batch, units], variable=True)
        layer, sums = [weights(m, kind, shape), bias(m, kind, 4 * units)], m.like(x, [batch, 4 * units])
    else:
        x = m.tensor(kind, [batch, depth], 1 / 128, 128)
        cell = m.tensor("i2", [batch, units], 2.0**-11, variable=True)
        layer = [m.constant(m.values(kind, shape), kind, scale=0.02, zero=120)]
        layer.append(m.constant(m.values("i4", [4 * units], -9999, 9999), scale=0.02 / 128))
        sums = m.tensor("i2", [batch, 4 * units], 2.0**-12)
    hidden = m.input(m.like(x, [batch, units]))
    results = [m.like(hidden), m.like(cell), m.like(x, [batch, shape[1]]), sums]
    options = dict(fusedActivationFunction=TANH, kernelType=1)
    m.result("LSTM", [m.input(x), hidden, *layer, cell], results, "LSTM", **options)


def both_results(m, x, widths, is_merged):
    return [m.like(x, [*x.shape[:2], width]) for width in ([sum(widths)] if is_merged else widths)]


@family("f4", "hybrid")
def bidirectional_lstm(m, kind):
    for second in ("none", "backward", "auxiliary"):
        # With the batch first, LiteRT reads a merged layer's state past its end.
        time_first, is_merged = m.choice((True, True), (True, False), (False, False))
        x, other = (sequence(m, kind, time_first, 3, 2, 4) for _ in range(2))
        variants = [name for name in VARIANTS[:3] if m.choice(0, 1)]
        forward, backward = (lstm_operands(m, kind, variants, 2, 4, 5) for _ in range(2))
        operands = [
            x,
            *forward[0],
            *backward[0],
            *forward[1],
            *backward[1],
            None if second == "none" else other,
        ]
        for like in forward[0][:4] + backward[0][:4]:
            operands.append(weights(m, kind, like.shape) if like and second == "auxiliary" else None)
        results = both_results(m, x, [forward[1][0].shape[1], backward[1][0].shape[1]], is_merged)
        options = lstm_options(m, kind) | dict(timeMajor=time_first, mergeOutputs=is_merged)
        m.result("BIDIRECTIONAL_SEQUENCE_LSTM", operands, results, "BidirectionalSequenceLSTM", **options)


@family("f4", "hybrid")
def rnn(m, kind):
    def layer(units):
        matrices = [weights(m, kind, [units, width]) for width in (4, units)]
        return [*matrices, bias(m, kind, units), m.tensor("f4", [2, units], variable=True)]

    def options(**more):
        is_asymmetric = kind == "hybrid" and m.choice(False, True)
        return dict(fusedActivationFunction=m.between(0, 5), asymmetricQuantizeInputs=is_asymmetric, **more)

    x = m.input(m.tensor("f4", [2, 4]))
    m.result("RNN", [x, *layer(5)], [m.like(x, [2, 5])], "RNN", **options())
    for second in ("none", "backward", "auxiliary"):
        time_first, is_merged = m.choice(False, True), m.choice(False, True)
        x = sequence(m, kind, time_first, 3, 2, 4)
        y = m.like(x, [*x.shape[:2], 5])
        m.result(
            "UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer(5)], [y], "SequenceRNN", **options(timeMajor=time_first)
        )
        # LiteRT repeats a hybrid layer's sequence with the time first, and otherwise ignores a backward input.
        if kind == "hybrid" and second == "backward":
            continue
        time_first = kind != "hybrid" and (second == "backward" or time_first)
        x, other = (sequence(m, kind, time_first, 3, 2, 4) for _ in range(2))
        operands = [x, *layer(5), *layer(3), None if second == "none" else other]
        operands += [weights(m, kind, [units, 4]) if second == "auxiliary" else None for units in (5, 3)]
        own = options(timeMajor=time_first, mergeOutputs=is_merged)
        results = both_results(m, x, [5, 3], is_merged)
        m.result("BIDIRECTIONAL_SEQUENCE_RNN", operands, results, "BidirectionalSequenceRNN", **own)


if __name__ == "__main__":
    write_all(FAMILIES)

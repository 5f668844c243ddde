"""Families of seeded .tflite models, each with the reference that can run it."""

import json
import sys
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_model import Model

FAMILIES = []


def family(*variants, reference, calls=2, **settings):
    """Without a variant there is one model. `settings` go to data.json."""
    each = variants or [""]
    return lambda build: FAMILIES.extend((build, variant, reference, calls, settings) for variant in each)


def litert_with(kernels):
    def start(path, graph):
        interpreter = Interpreter(path, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()

        def run(inputs):
            for number, value in zip(graph.inputs, inputs, strict=True):
                interpreter.set_tensor(number, value)
            interpreter.invoke()
            return [interpreter.get_tensor(number) for number in graph.outputs]

        return run

    return start


optimised = litert_with(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
xnnpack = litert_with(OpResolverType.AUTO)


def write_all():
    for seed in range(*map(int, input().split())):
        for number, (build, variant, reference, calls, settings) in enumerate(FAMILIES):
            model = Model([seed, number])
            folder = Path(sys.argv[1], "_".join(filter(None, [build.__name__, variant, str(seed)])))
            # A family that no runtime here can run gives its own reference.
            own = build(model, variant)
            model.save_with_data(folder, calls, reference or (lambda path, graph, own=own: own))
            (folder / "data.json").write_text(json.dumps(settings))

"""Families of seeded .tflite models, each with the reference that can run it."""

import functools
import json
import sys
from pathlib import Path

from tflite_model import Model, litert

FAMILIES = []


def family(*variants, reference, calls=2, **settings):
    """Without a variant there is one model. `settings` go to data.json."""

    def register(build):
        FAMILIES.extend((build, variant, reference, calls, settings) for variant in variants or [""])
        return build

    return register


optimised = functools.partial(litert, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
xnnpack = functools.partial(litert, kernels="AUTO")


def write_all():
    for seed in range(*map(int, input().split())):
        for number, (build, variant, reference, calls, settings) in enumerate(FAMILIES):
            model = Model([seed, number])
            folder = Path(sys.argv[1], "_".join(filter(None, [build.__name__, variant, str(seed)])))
            # A family that no runtime here can run gives its own reference.
            own = build(model, variant)
            model.save_with_data(folder, calls, reference or (lambda path, graph, own=own: own))
            (folder / "data.json").write_text(json.dumps(settings))

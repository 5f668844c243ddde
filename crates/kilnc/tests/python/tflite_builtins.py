"""Usage: FOLDER. Writes a model of one node for each builtin operator in LiteRT's schema. builtins.txt has a line for
each, with its name and whether LiteRT has a kernel for it."""

import sys
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import BuiltinOperator
from tflite_model import Model


def is_registered(path):
    try:
        Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except ValueError as failure:
        return "Didn't find op" not in str(failure)
    return True


lines = []
for name, code in vars(BuiltinOperator).items():
    if not name.isupper() or name == "CUSTOM":
        continue
    m = Model(0)
    x = m.input(m.tensor("f4", [2]))
    m.result("NEG", [x], [m.like(x)])
    entry = m.model.operatorCodes[0]
    entry.builtinCode, entry.deprecatedBuiltinCode = code, min(code, 127)
    m.save(Path(sys.argv[1], name))
    # Without its node, the model only asks LiteRT for a kernel.
    m.graph.operators.clear()
    m.save(Path(sys.argv[1], name, "empty"))
    lines.append(
        f"{name} {'registered' if is_registered(Path(sys.argv[1], name, 'empty/model.tflite')) else 'missing'}"
    )
Path(sys.argv[1], "builtins.txt").write_text("\n".join(lines))

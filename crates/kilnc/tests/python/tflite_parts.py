"""Usage: FOLDER. Writes .tflite files for the tests of signatures, cuts, C arrays and the choice of a reference."""

import sys
from pathlib import Path

from tflite_custom import transposed_with_bias
from tflite_model import Model, table
from tflite_storage import in_blocks, sparse_weights

folder = Path(sys.argv[1])


def variable(m):
    return m.node("VAR_HANDLE", [], [m.tensor("handle", [])], "VarHandle", container="", sharedName="total")


def signature(m, name):
    return table(
        "SignatureDef",
        signatureKey=name,
        subgraphIndex=m.model.subgraphs.index(m.graph),
        inputs=[],
        outputs=[],
    )


m = Model(0)
m.model.signatureDefs = []
for name, operator, length in [("first", "TANH", 3), ("second", "LOGISTIC", 5), ("broken", "FlexErf", 2)]:
    if m.model.signatureDefs:
        m.begin_subgraph()
    x = m.input(m.tensor("f4", [length]))
    m.result(operator, [x], [m.like(x)])
    m.model.signatureDefs.append(signature(m, name))
m.save(folder / "signatures")

# One signature adds to a variable that starts as [10, 20], and another multiplies by it.
m = Model(0)
m.model.signatureDefs = []
for name, operator, options in [("add", "ADD", "Add"), ("scale", "MUL", "Mul")]:
    if m.model.signatureDefs:
        m.begin_subgraph()
    x = m.input(m.tensor("f4", [2]))
    m.node("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=2)
    handle = variable(m)
    y = m.result(operator, [x, m.node("READ_VARIABLE", [handle], [m.like(x)])], [m.like(x)], options)
    if name == "add":
        m.node("ASSIGN_VARIABLE", [handle, y], [])
    m.model.signatureDefs.append(signature(m, name))
m.begin_subgraph()
m.node("ASSIGN_VARIABLE", [variable(m), m.constant([10, 20], "f4")], [])
m.save(folder / "tally")

# The sum t:3 goes on to a variable, which it is read from in the next call, and to a node that nothing here runs.
m = Model(0)
x = m.input(m.tensor("f4", [4]))
handle = variable(m)
m.node("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
total = m.node("ADD", [x, m.node("READ_VARIABLE", [handle], [m.like(x)])], [m.like(x)], "Add")
m.node("ASSIGN_VARIABLE", [handle, m.node("NEG", [total], [m.like(x)])], [])
text = m.result("FlexAsString", [total], [m.like(x)])
m.graph.tensors[text.number].type = 5
m.begin_subgraph()
m.node("ASSIGN_VARIABLE", [variable(m), m.constant([1, 2, 3, 4], "f4")], [])
m.save(folder / "cut")

m = Model(0)
m.result("Twice", [m.input(m.tensor("f4", [2, 3]))], [m.tensor("f4", [])], factor=2.5)
m.save(folder / "undeclared")

m = Model(0)
operands = [
    m.input(m.tensor("f4", [1, 256], open_axes=[0])),
    in_blocks(m, "int4", [256, 256], [1, 32], is_first_version=True),
    None,
]
m.result("FULLY_CONNECTED", operands, [m.tensor("f4", [1, 256], open_axes=[0])], "FullyConnected")
m.save(folder / "blocks")

for build in (transposed_with_bias, sparse_weights):
    m = Model(0)
    build(m, "")
    m.save(folder / build.__name__)

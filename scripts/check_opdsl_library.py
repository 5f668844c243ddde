"""Usage: check_opdsl_library.py KILNC LIBRARY.yaml [OPS.py]

Checks that ops written with `kilnc.opdsl`, by default those of python/tests/named_ops.py, mean what the ops of
their names do in a library such as LLVM's LinalgNamedStructuredOps.yaml. Apart from the documentation:

- kilnc reads the same definition from the YAML of both;
- mlir-linalg-ods-yaml-gen writes the same C++ from both.
"""

import re
import sys
import tempfile
from pathlib import Path

from mlir_runner import tool

NAMED_OPS = Path(__file__).parents[1] / "python/tests/named_ops.py"


def documents(library: str) -> dict[str, str]:
    """The YAML of each op, without its documentation."""
    bare = re.sub(r"(?m)^  doc: \|-\n(    .*\n|\n)*", "", library)
    return {
        re.findall(r"name: (\w+)", text)[0]: text
        for text in re.split(r"(?m)^(?=---)", bare)
        if "name:" in text
    }


def meaning(kilnc: str, document: str) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "op.yaml")).write_text(document)
        texts = [
            tool([kilnc, "op", "show", str(path)]),
            tool(["mlir-linalg-ods-yaml-gen-19", "--o-impl=-", str(path)]),
        ]
    # MLIR prints floats in a way of its own.
    return [
        re.sub(rb"(-?[\d.]+(?:[eE][-+]?\d+)?) : f64", lambda m: repr(float(m[1])).encode(), text)
        for text in texts
    ]


def main(kilnc: str, library: str, ops: str = str(NAMED_OPS)) -> int:
    theirs, ours = documents(Path(library).read_text()), documents(tool([kilnc, "op", "yaml", ops]).decode())
    different = [name for name in ours if meaning(kilnc, ours[name]) != meaning(kilnc, theirs[name])]
    print(
        *(f"{name} differs" for name in different),
        f"{len(ours) - len(different)} of {len(ours)} ops are the same",
        sep="\n",
    )
    return int(bool(different))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

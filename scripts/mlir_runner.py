"""Runs a function of an MLIR module on NumPy arrays, with LLVM 19's mlir-opt and mlir-cpu-runner."""

import os
import re
import subprocess
import tempfile
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

PASSES = [
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
SUPPORT_LIBRARY = "/usr/lib/llvm-19/lib/libmlir_c_runner_utils.so.19.1"
TENSOR = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(\w+)>")


def tool(command: list[str], text: bytes = b"") -> bytes:
    """The standard output of a program that must succeed."""
    # mlir-cpu-runner leaves a profiler's dump behind.
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JITDUMPDIR": folder, "TMPDIR": folder}
        finished = subprocess.run(command, input=text, capture_output=True, check=False, env=environment)
    if finished.returncode != 0:
        complaint = (finished.stderr or finished.stdout).decode(errors="replace")
        raise RuntimeError(f"{command[0]} failed with status {finished.returncode}: {complaint[:600]}")
    return finished.stdout


def tensor_type(shape: tuple[int, ...], element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def constant(array: Array, element: str) -> str:
    """The array as an attribute of arith.constant."""
    if array.size == 0:
        contents = ""
    elif element == "i1":
        contents = str(array.astype(bool).tolist()).lower()
    else:
        contents = f'"0x{array.tobytes().hex()}"'
    return f"dense<{contents}> : {tensor_type(array.shape, element)}"


def element_bytes(element: str) -> int:
    return max(int(re.findall(r"\d+", element)[0]) // 8, 1)


def dump(name: str, tensor: re.Match[str]) -> list[str]:
    """Operations that write a tensor's extents, then its elements, to standard output."""
    memref = tensor[0].replace("tensor", "memref")
    count = f"{name}_bytes0"
    lines = [f"{count} = arith.constant {element_bytes(tensor[2])} : index"]
    for axis in range(tensor[1].count("x")):
        lines += [
            f"{name}_axis{axis} = arith.constant {axis} : index",
            f"{name}_extent{axis} = tensor.dim {name}, {name}_axis{axis} : {tensor[0]}",
            f"func.call @write_index({name}_extent{axis}) : (index) -> ()",
            f"{name}_bytes{axis + 1} = arith.muli {count}, {name}_extent{axis} : index",
        ]
        count = f"{name}_bytes{axis + 1}"
    return [
        *lines,
        f"{name}_buffer = bufferization.to_memref {name} read_only : {memref}",
        f"{name}_address = memref.extract_aligned_pointer_as_index {name}_buffer : {memref} -> index",
        f"func.call @write(%stdout, {name}_address, {count}) : (index, index, index) -> ()",
    ]


WRITERS = """
func.func private @write(index, index, index)
func.func private @write_index(%value: index) {
  %stdout = arith.constant 1 : index
  %size = arith.constant 8 : index
  %slot = memref.alloca() : memref<index>
  memref.store %value, %slot[] : memref<index>
  %address = memref.extract_aligned_pointer_as_index %slot : memref<index> -> index
  func.call @write(%stdout, %address, %size) : (index, index, index) -> ()
  return
}
"""


def run(module: str, inputs: list[Array]) -> list[tuple[tuple[int, ...], bytes]]:
    """The shape and bytes of each result of the module's one function, @model, which takes only tensors."""
    signature = next(line for line in module.splitlines() if "func.func @model" in line)
    parameters, results = (list(TENSOR.finditer(part)) for part in signature.split(") -> (", 1))
    lines = ["func.func @main() {", "%stdout = arith.constant 1 : index"]
    for n, (parameter, array) in enumerate(zip(parameters, inputs, strict=True)):
        lines.append(f"%data{n} = arith.constant {constant(array, parameter[2])}")
        lines.append(
            f"%in{n} = tensor.cast %data{n} : {tensor_type(array.shape, parameter[2])} to {parameter[0]}"
        )
    names = [f"%out{n}" for n in range(len(results))]
    arguments = ", ".join(f"%in{n}" for n in range(len(inputs)))
    taken, given = (", ".join(tensor[0] for tensor in side) for side in (parameters, results))
    lines.append(f"{', '.join(names)} = func.call @model({arguments}) : ({taken}) -> ({given})")
    for name, result in zip(names, results, strict=True):
        lines += dump(name, result)
    program = module.rstrip().removesuffix("}") + WRITERS + "\n".join([*lines, "return", "}", "}"])

    lowered = tool(["mlir-opt-19", *PASSES], program.encode())
    written = tool(
        ["mlir-cpu-runner-19", "--entry-point-result=void", f"--shared-libs={SUPPORT_LIBRARY}"], lowered
    )
    outputs = []
    for result in results:
        rank = result[1].count("x")
        shape = tuple(int(extent) for extent in np.frombuffer(written, np.int64, rank))
        end = 8 * rank + int(np.prod(shape)) * element_bytes(result[2])
        outputs.append((shape, written[8 * rank : end]))
        written = written[end:]
    return outputs

"""Usage: check_linalg_library.py KILNC LIBRARY.yaml

Checks kilnc against LLVM on a library whose ops are named ops of the linalg dialect, such as LLVM's own
mlir/include/mlir/Dialect/Linalg/IR/LinalgNamedStructuredOps.yaml:

- mlir-linalg-ods-yaml-gen writes the same bytes from the library and from `kilnc op yaml` of it;
- on random data and other attributes than the defaults, the C of `kilnc op compile` gives what mlir-cpu-runner
  gives for LLVM's op of that name. Each op is tried on floats and on integers, where it takes both.
"""

import ctypes
import re
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mlir_runner import Array, constant, run, tensor_type, tool

DTYPES = {"i1": "bool", "i8": "int8", "i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}
OTHER_FUNCTIONS = {"unary": "tanh", "binary": "max_signed", "ternary": "select", "type": "cast_unsigned"}
FLOATS_ONLY = re.compile(r"'kind': 'unary'|'powf'")
POSITIVE_ONLY = re.compile(r"'(log|sqrt|rsqrt|powf)'")


@dataclass
class Operand:
    name: str
    kind: str
    element: str
    values: Array

    def mlir_type(self) -> str:
        return self.element if self.kind == "scalar" else tensor_type(self.values.shape, self.element)


def map_results(text: str) -> list[str]:
    return [result.strip() for result in text.split("-> (")[1][:-2].split(",") if result.strip()]


def subscript(text: str, values: dict[str, int]) -> int:
    """The value of a sum of products."""
    products = ([values.get(word.strip()) for word in term.split("*")] for term in text.split("+"))
    return sum(int(np.prod(np.array(factors, int))) for factors in products)


def element_of(variable: str, op: dict[str, Any], on_integers: bool) -> str:
    text = str(op)
    if variable in ("I32", "I64", "F32", "F64"):
        return variable.lower()
    if "'select'" in text and variable == op["args"][0]["type_var"]:
        return "i1"
    # An input that the op converts is narrower than the output, so that the conversion matters.
    inputs = [
        arg["name"]
        for arg in op["args"]
        if arg.get("type_var") == variable and arg["kind"] != "output_tensor"
    ]
    is_output = any(arg.get("type_var") == variable and arg["kind"] == "output_tensor" for arg in op["args"])
    is_converted = all(
        f"[{{'scalar_arg': '{name}'}}]" in text or f"'scalar_arg': '{name}'" not in text for name in inputs
    )
    return ("i8" if is_converted and not is_output else "i32") if on_integers else "f32"


def instance(
    name: str, op: dict[str, Any], on_integers: bool
) -> tuple[list[Operand], dict[str, tuple[str, str]]]:
    """Random operands, and each attribute as kilnc's command line and as MLIR spell it."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    last = {f"d{n}": int(random.integers(1, 4)) for n in range(len(op["iterator_types"]))}
    attributes = {}
    for arg in op["args"]:
        if arg["kind"] == "index_attr":
            values = [int(value) for value in random.integers(2, 4, len(arg["default_indices"]))]
            last |= dict(zip(map_results(arg["index_attr_map"]), values, strict=True))
            attributes[arg["name"]] = (str(values), constant(np.array(values), "i64"))
        elif arg["kind"].endswith("_fn_attr"):
            kind = arg["kind"].removesuffix("_fn_attr")
            attributes[arg["name"]] = (OTHER_FUNCTIONS[kind], f"#linalg.{kind}_fn<{OTHER_FUNCTIONS[kind]}>")
    operands = []
    for arg, indexing in zip(op["args"], op["indexing_maps"]["static_indexing_maps"], strict=False):
        shape = [subscript(result, last) + 1 for result in map_results(indexing)]
        if not op["iterator_types"] and arg["kind"] != "scalar":
            shape = [3, 2, 5]
        element = element_of(arg["type_var"], op, on_integers)
        signs = 1 if POSITIVE_ONLY.search(str(op)) else random.choice([-1, 1], shape)
        # Halves show which way a function rounds.
        sizes = random.integers(1, 128, shape) if element[0] == "i" else random.integers(1, 32, shape) / 8
        numbers = signs * sizes > 0 if element == "i1" else signs * sizes
        operands.append(Operand(arg["name"], arg["kind"], element, np.array(numbers, DTYPES[element])))
    return operands, attributes


def run_llvm(name: str, operands: list[Operand], attributes: dict[str, tuple[str, str]]) -> Array:
    lines, names = [], []
    for n, operand in enumerate(operands):
        if operand.kind == "scalar":
            lines.append(f"%s{n} = tensor.extract %a{n}[] : tensor<{operand.element}>")
        names.append(f"%s{n}" if operand.kind == "scalar" else f"%a{n}")
    parameters = ", ".join(f"%a{n}: {tensor_type(o.values.shape, o.element)}" for n, o in enumerate(operands))
    settings = ", ".join(f"{key} = {value[1]}" for key, value in attributes.items())
    *inputs, output = (operand.mlir_type() for operand in operands)
    module = f"""module {{
      func.func @model({parameters}) -> ({output}) {{
        {" ".join(lines)}
        %result = linalg.{name} {{{settings}}} ins({", ".join(names[:-1])} : {", ".join(inputs)})
            outs({names[-1]} : {output}) -> {output}
        return %result : {output}
      }}
    }}"""
    [(shape, contents)] = run(module, [operand.values for operand in operands])
    return np.frombuffer(contents, operands[-1].values.dtype).reshape(shape)


def run_kilnc(command: list[str], source: Path, operands: list[Operand], is_reduction: bool) -> Array:
    types = [f"--type={operand.name}={operand.mlir_type()}" for operand in operands]
    tool([*command, str(source), "--model-name=kernel", "--accumulate", *types])
    tool(["cc", "-O1", "-shared", "-fPIC", str(source), "-o", str(source.with_suffix(".so")), "-lm"])
    result = np.zeros_like(operands[-1].values)
    buffers = [operand.values for operand in (operands if is_reduction else operands[:-1])] + [result]
    ctypes.CDLL(str(source.with_suffix(".so"))).kernel(
        *(ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers)
    )
    return result


def generated(library: bytes) -> list[bytes]:
    return [tool(["mlir-linalg-ods-yaml-gen-19", flag], library) for flag in ("--o-ods-decl=-", "--o-impl=-")]


def main() -> int:
    kilnc, library = sys.argv[1:]
    is_same = generated(Path(library).read_bytes()) == generated(tool([kilnc, "op", "yaml", library]))
    print(f"the generator's output is {'the same' if is_same else 'DIFFERENT'}")
    documents = list(yaml.safe_load_all(re.sub(r"!(Linalg|Scalar)\w+", "", Path(library).read_text())))
    failed, runs = set(), 0
    with tempfile.TemporaryDirectory() as folder:
        for document in documents:
            name, op = document["metadata"]["name"], document["structured_op"]
            choices = (
                [True]
                if "div_unsigned" in str(op)
                else [False]
                if FLOATS_ONLY.search(str(op))
                else [False, True]
            )
            for on_integers in choices:
                runs += 1
                operands, attributes = instance(name, op, on_integers)
                settings = [f"--attr={key}={value[0]}" for key, value in attributes.items()]
                command, source = (
                    [kilnc, "op", "compile", *settings, library, name],
                    Path(folder, f"{runs}.c"),
                )
                try:
                    found = run_kilnc(command, source, operands, "reduction" in op["iterator_types"])
                    tolerance = 0 if on_integers else 1e-5
                    np.testing.assert_allclose(
                        found, run_llvm(name, operands, attributes), tolerance, tolerance
                    )
                except (AssertionError, RuntimeError) as error:
                    failed.add(name)
                    print(f"{name} on {operands[-1].element}: {' '.join(str(error).split())[:400]}")
    print(f"{len(documents) - len(failed)} of {len(documents)} ops agree, in {runs} runs")
    return int(bool(failed) or not is_same)


if __name__ == "__main__":
    sys.exit(main())

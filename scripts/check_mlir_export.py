"""Usage: check_mlir_export.py KILNC FOLDER...

Exports each model.onnx under the folders with `--emit mlir`, runs it with mlir-cpu-runner on its test data, and
compares the outputs. A data.json beside a model gives its flags and tolerance. Inputs and outputs must be tensors
of numbers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from mlir_runner import Array, run, tool


def tensors(folder: Path, prefix: str) -> list[Array]:
    paths = sorted(folder.glob(f"{prefix}_*.pb"), key=lambda path: int(path.stem.rsplit("_", 1)[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]


def check(kilnc: str, model: Path) -> None:
    settings = json.loads(path.read_text()) if (path := model.with_name("data.json")).exists() else {}
    command = [
        kilnc,
        "compile",
        str(model),
        "/dev/stdout",
        "--emit=mlir",
        "--quiet",
        *settings.get("flags", []),
    ]
    module = tool(command).decode()
    tool(["mlir-opt-19", "-o", "/dev/null"], module.encode())
    # A port's first buffer holds its elements. One that follows under the same name holds its shape.
    signature = next(line for line in module.splitlines() if "func.func @model" in line)
    names = [part.split("}")[0] for part in signature.split(") -> (", 1)[1].split("kilnc.name = ")[1:]]
    for data in sorted(model.parent.glob("test_data_set_*")):
        results = run(module, tensors(data, "input"))
        for name, expected in zip(dict.fromkeys(names), tensors(data, "output"), strict=True):
            shape, contents = results[names.index(name)]
            found = np.frombuffer(contents, expected.dtype).reshape(shape).astype(np.float64)
            wanted = expected.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            is_exact = expected.dtype.kind in "biu"
            rtol = settings.get("rtol", 0 if is_exact else 1e-3)
            atol = settings.get("atol", 0 if is_exact else 1e-4 * largest)
            np.testing.assert_allclose(found, wanted, rtol, atol, err_msg=f"{data.name}, {name}", strict=True)


def main() -> int:
    kilnc, *folders = sys.argv[1:]
    models = sorted(model for folder in folders for model in Path(folder).rglob("model.onnx"))
    failures = 0
    for model in models:
        try:
            check(kilnc, model)
        except (AssertionError, RuntimeError, ValueError) as error:
            failures += 1
            print(f"{model.parent.name}: {' '.join(str(error).split())[:400]}")
    print(f"{len(models) - failures} of {len(models)} models agree")
    return int(failures > 0 or not models)


if __name__ == "__main__":
    sys.exit(main())

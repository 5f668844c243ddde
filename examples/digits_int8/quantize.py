"""Quantise the digits example to int8, its input and output included, and write it with test data.

Run it with the kilnc package and those of scripts/requirements.txt. It rewrites model.onnx and test_data_set_0/ beside itself.
"""

from pathlib import Path

import kilnc
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from sklearn.datasets import load_digits


def drop_float_ends(graph: onnx.GraphProto) -> None:
    """Removes the first QuantizeLinear and the last DequantizeLinear, so that the interface is int8 too."""
    first = next(node for node in graph.node if node.input[0] == graph.input[0].name)
    last = next(node for node in graph.node if node.output[0] == graph.output[0].name)
    renamed = {first.output[0]: first.input[0], last.input[0]: last.output[0]}
    graph.node.remove(first)
    graph.node.remove(last)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for port in *graph.input, *graph.output:
        port.type.tensor_type.elem_type = onnx.TensorProto.INT8
    del graph.value_info[:]


def main() -> None:
    folder, digits = Path(__file__).parent, load_digits()
    images = (digits.images[:, None, None] / 16).astype("f")
    result = kilnc.quantize(
        folder.parent / "digits/model.onnx",
        images[:200],
        data=images,
        labels=digits.target,
        target="cortex-m4",
    )
    print(result)
    model = onnx.load_from_string(result.model)
    drop_float_ends(model.graph)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, folder / "model.onnx")

    # As written, because ONNX Runtime's fused int8 kernels saturate on some processors.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    image = (np.rint(images[7] * 255) - 128).astype("i1")
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(image, "image"), data / "input_0.pb")
    (result,) = session.run(None, {"image": image})
    onnx.save_tensor(numpy_helper.from_array(result, "probabilities"), data / "output_0.pb")


if __name__ == "__main__":
    main()

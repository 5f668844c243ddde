"""Writes a model and its data in ONNX's test-data layout."""

import onnx
from onnx import numpy_helper


def to_proto(value, info):
    if isinstance(value, onnx.TensorProto):
        return value
    kind = info.type.WhichOneof("value")
    convert = {
        "sequence_type": numpy_helper.from_list,
        "optional_type": numpy_helper.from_optional,
        "map_type": numpy_helper.from_dict,
    }
    return convert.get(kind, numpy_helper.from_array)(value, info.name)


def write_case(folder, model, data_sets, ports=None):
    input_ports, output_ports = ports or (model.graph.input, model.graph.output)
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, values, infos in (
            ("input", inputs, input_ports),
            ("output", outputs, output_ports),
        ):
            for position, (value, info) in enumerate(zip(values, infos, strict=False)):
                (data / f"{kind}_{position}.pb").write_bytes(to_proto(value, info).SerializeToString())

"""Writes nearest.onnx, which finds each point's nearest centre with a custom Distance node."""

import onnx.parser

MODEL = """
<ir_version: 10, opset_import: ["": 21, "example": 1]>
nearest (float[batch, 2] points) => (int64[batch] centre) <float[3, 2] centres = {0, 0, 1, 0, 0, 1}> {
    distances = example.Distance<measure = "abs">(points, centres)
    centre = ArgMin<axis = 1, keepdims = 0>(distances)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "nearest.onnx")

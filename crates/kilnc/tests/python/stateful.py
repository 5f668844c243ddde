"""What `--state`, `--stream` and `--input-value` mean, on an oracle that runs the whole model each time."""

import copy

import numpy as np
from onnx import helper


class Calls:
    def __init__(self, graph, flags):
        def given(flag):
            return [text.rsplit("=", 1) for name, text in zip(flags, flags[1:], strict=False) if name == flag]

        declared = {info.name: info for info in graph.input}
        self.names = [info.name for info in graph.output]
        self.carried = {}
        for old, new in given("--state"):
            start = old.partition("*")[0]
            matching = [name for name in declared if name == old or ("*" in old and name.startswith(start))]
            self.carried |= {name: new.replace("*", name.removeprefix(start)) for name in matching}
        self.streams = {
            place.rsplit(":", 1)[0]: (int(place[-1]), int(hop)) for place, hop in given("--stream")
        }
        fixed = dict(given("--input-value"))
        zero_points = {w.name: w for w in graph.initializer}
        self.values = {}
        for name in declared.keys() & {*self.carried, *self.streams, *fixed}:
            kind = declared[name].type.tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
            self.values[name] = np.zeros([dim.dim_value for dim in kind.shape.dim], dtype)
            for node in graph.node:
                if node.op_type == "DequantizeLinear" and node.input[0] == name and len(node.input) > 2:
                    self.values[name] += zero_points[node.input[2]].int32_data[0]
        self.fixed_axes = {name: np.flatnonzero(value.shape) for name, value in self.values.items()}
        self.fixed = {name: text for name, text in fixed.items() if name in declared}

        self.inputs = [info for info in graph.input if info.name not in {*self.carried, *fixed}]
        self.outputs = [info for info in graph.output if info.name not in self.carried.values()]
        for position, info in enumerate(self.inputs):
            axis, hop = self.streams.get(info.name, (None, 0))
            if axis is not None and axis < len(info.type.tensor_type.shape.dim):
                self.inputs[position] = copy.deepcopy(info)
                self.inputs[position].type.tensor_type.shape.dim[axis].dim_value = hop

    def run(self, session, feeds):
        for name, text in self.fixed.items():
            self.values[name].flat = [float(word) for word in text.split(",")]
        for name, (axis, hop) in self.streams.items():
            joined = np.concatenate([self.values[name], feeds[name]], axis)
            self.values[name] = np.delete(joined, range(hop), axis)
        results = dict(zip(self.names, session.run(None, feeds | self.values), strict=True))
        for old, new in self.carried.items():
            if all(results[new].shape[axis] for axis in self.fixed_axes[old]):
                self.values[old] = results[new]
        return [results[info.name] for info in self.outputs]

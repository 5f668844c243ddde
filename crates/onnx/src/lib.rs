//! Internal to kilnc: reads ONNX models and lowers them to IR.

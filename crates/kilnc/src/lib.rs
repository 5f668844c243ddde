//! Compiles ONNX models to plain C with no runtime and no heap.

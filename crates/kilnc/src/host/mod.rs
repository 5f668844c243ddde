//! Runs compiled models on this machine, and judges their results.

pub mod calls;
pub mod cc;
pub mod compare;
pub mod execute;
pub mod files;
pub mod fit;
pub mod machine;
pub mod maps;
pub mod marshal;
pub mod onnx_reference;
pub mod onnxruntime;
pub mod process;
pub mod random;
pub mod tflite_reference;
pub mod tolerance;

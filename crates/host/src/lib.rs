//! Runs compiled models on this machine, and judges their results.

pub mod arrays;
pub mod calls;
pub mod cc;
pub mod classes;
pub mod compare;
pub mod cycles;
pub mod data_set;
pub mod execute;
pub mod files;
pub mod fit;
mod glue;
pub mod lengths;
pub mod machine;
pub mod maps;
pub mod marshal;
pub mod node_values;
pub mod npy;
pub mod onnx_reference;
pub mod onnxruntime;
pub mod process;
pub mod random;
mod stored_form;
pub mod tflite_reference;
pub mod tolerance;

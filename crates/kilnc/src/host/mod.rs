//! Runs compiled models on this machine, and judges their results.

pub mod cc;
pub mod compare;
pub mod files;
pub mod npy;
pub mod onnxruntime;
pub mod process;
pub mod random;
pub mod tolerance;

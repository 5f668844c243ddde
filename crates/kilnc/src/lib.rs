//! Compiles ONNX models to plain C with no runtime and no heap.

mod error;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod litter;
#[doc(hidden)]
pub mod output;

pub use error::{Error, ErrorKind};

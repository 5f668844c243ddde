//! Internal to kilnc: reads ONNX models and lowers them to IR.

pub mod data;
mod error;
pub mod limits;
pub mod lower;
pub mod model;
pub mod ops;
pub mod proto;
mod read;
pub mod schema;
pub mod types;

pub use error::{Error, Result, escape, printable};
pub use lower::{Context, ElementExtent, Extension, Lowered, Options, fixed_input, lower, lower_with};
pub use model::Model;

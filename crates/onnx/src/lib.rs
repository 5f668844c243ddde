//! Internal to kilnc: reads ONNX models and lowers them to IR.

pub mod data;
mod error;
pub mod limits;
pub mod model;
pub mod proto;
mod read;
pub mod schema;
pub mod types;

pub use error::{Error, Result, escape};
pub use model::Model;

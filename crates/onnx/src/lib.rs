//! Internal to kilnc: reads ONNX models and lowers them to IR.

pub mod data;
mod front_end;
mod input_ranges;
pub mod limits;
mod lower;
mod model;
mod ops;
pub mod proto;
mod read;
mod schema;
pub mod types;

pub use front_end::with_more_outputs;
use kilnc_ir::{Error, Result, bail, bail_on_shapes, ensure, ensure_shapes};
pub use model::Model;
pub use read::file_of_part;

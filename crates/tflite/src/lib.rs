//! Internal to kilnc: reads TFLite models and lowers them to IR, with the arithmetic of TFLite Micro's reference
//! kernels.

mod blocks;
pub mod c_array;
mod compressed;
mod context;
mod fixed_point;
mod flatbuffer;
mod front_end;
mod halves;
mod model;
mod omitted;
mod operand;
mod ops;
mod options;
mod part;
mod ports;
mod reads;
mod sizes;
mod sparse;
mod variables;

pub use model::{Model, is_tflite};
pub use omitted::{OMISSIONS, Omission};
pub use ops::supported_operators;
pub use part::Excerpt;

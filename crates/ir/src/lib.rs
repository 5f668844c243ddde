//! Internal to kilnc: the tensor IR, its verifier and its interpreter.

mod elem;
mod minifloat;
mod scalar;
mod tensor;

pub use elem::Elem;
pub use minifloat::{Minifloat, Specials};
pub use scalar::Scalar;
pub use tensor::Tensor;

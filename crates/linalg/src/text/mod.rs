//! The text language for op definitions: reading it, and printing any op in it.

mod expressions;
mod operators;
mod ops;
mod print;
mod tokens;

pub(crate) use expressions::AffineMap;
pub(crate) use ops::parse;
pub(crate) use print::subscript_value;

//! Other spellings of what ONNX's standard operators do.

pub mod experimental;
pub mod forerunners;

pub const TABLES: &[&[super::Operator]] = &[experimental::OPERATORS, forerunners::OPERATORS];

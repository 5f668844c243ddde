//! Internal to kilnc: op definitions in index notation, and MLIR export.
//!
//! Definitions come from the text language, Python, the Rust builder or LLVM's YAML, and become IR. This crate
//! knows nothing of ONNX or C.

mod affine;
mod builder;
mod check;
mod error;
mod function;
mod instantiate;
mod library;
mod mlir;
mod model;
mod python;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

pub use affine::Affine;
pub use builder::{Callee, OpBuilder, Target, TensorOperand};
pub use error::OpError;
pub use function::{Function, FunctionKind, with_function_kinds};
pub use instantiate::{Arguments, DeclaredOutput, Parameter};
pub use library::OpLibrary;
pub use mlir::to_mlir;
pub use model::{Expr, Interface, Op, element_type};

//! Internal to kilnc: the tensor IR, its verifier and its interpreter.
//!
//! It knows nothing of ONNX, C or targets. Start at [`Builder`].

pub mod attr;
mod builder;
mod contraction;
mod diagnostic;
mod dot;
mod elem;
mod expr;
mod external;
mod identity;
mod index;
mod interface;
mod interp;
mod minifloat;
mod node;
mod parse;
mod replaceable;
mod rewrite;
mod scalar;
mod state;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod verify;

pub use builder::{AlwaysFails, Builder, KernelBuilder, LoopStart, RegionError};
pub use contraction::{Contraction, NotAContraction, Weighted};
pub use diagnostic::{Error, ErrorKind, Reason, Result, escape, printable};
pub use dot::DotTypes;
pub use elem::Elem;
pub use expr::{
    Accumulator, Approximation, BinaryOp, Expr, ExprKind, IntoExpr, Local, Reduction, UnaryOp, fold, reduce,
    sum,
};
pub use external::{ExternalArgument, ExternalCall, ExternalOperand, Passing};
pub use index::{Atom, Index, Interval, MAX_EXTENT, Symbol, Term, Var};
pub use interface::{Buffer, Labels, Port, PortElem, Program, Quantization, Role};
pub use interp::{Machine, RunError, interpret, interpret_observed};
pub use minifloat::{Minifloat, Specials};
pub use node::{
    Compute, If, Kernel, Loop, Node, NodeKind, Origin, OriginKind, Region, Status, Stmt, Update, Write,
};
pub use parse::{ParseError, parse};
pub use replaceable::Numbers;
pub use rewrite::Rewriter;
pub use scalar::Scalar;
pub use state::{State, StateKind};
pub use tensor::Tensor;
pub use text::Printer;
pub use value::Value;
pub use verify::{VerifyError, verify};

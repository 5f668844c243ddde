//! Your own operators, in index notation: read from files, or built in Rust.
//!
//! ```
//! use kilnc::ops::{Affine, OpBuilder, OpLibrary};
//!
//! let [i, j, k] = ["i", "j", "k"].map(Affine::dim);
//! let [rows, columns, depth] = ["M", "N", "K"].map(Affine::symbol);
//! let mut op = OpBuilder::new("SquaredDistance");
//! let a = op.input("A", "T", &[&rows, &depth]);
//! let b = op.input("B", "T", &[&columns, &depth]);
//! let d = op.output("D", "T", &[&rows, &columns]);
//! let difference = a.at(&[&i, &k]) - b.at(&[&j, &k]);
//! let mut target = op.define(&d, &[&i, &j]);
//! target += &difference * &difference;
//!
//! let mut library = OpLibrary::default();
//! library.add(op.build()?)?;
//! library.add_source("inline", "op Twice(X: T[...], out Y: T[...]) { Y[...] = 2 * X[...] }")?;
//! let options = kilnc::Options::new().ops(library);
//! # Ok::<(), kilnc::Error>(())
//! ```

pub use kilnc_linalg::{
    Affine, Callee, Expr, Function, FunctionKind, Interface, Op, OpBuilder, OpError, OpLibrary, Target,
    TensorOperand,
};

/// Typed attributes in MLIR's syntax, and the registry of their builders.
///
/// ```
/// use kilnc::ops::attr::{AttrError, Registry};
///
/// let mut registry = Registry::default();
/// registry.register("PercentAttr", |value, registry| match value.to_int()? {
///     percent @ 0..=100 => registry.build("I16Attr", percent),
///     other => Err(AttrError::new(format!("{other} is not a percentage"))),
/// })?;
/// assert_eq!(registry.parse("PercentAttr", "40")?.to_string(), "40 : i16");
/// # Ok::<(), AttrError>(())
/// ```
pub mod attr {
    pub use kilnc_ir::attr::{AttrError, Attribute, Plain, Registry, Signedness, Type};
}

//! Numbers that training can change, under `--replaceable-weights`.
//!
//! They are constants that are marked as replaceable. A load from one never folds, its magnitudes are those of its type,
//! and it equals no constant of another source. So the code does not depend on them. What is computed from one must be
//! marked too, with [`Tensor::derived_from`]. A constant that loses the mark stays in the C and counts as structure:
//! another model's weight file is then refused, and never misread.

use crate::{Elem, Expr, Index, Rewriter, Scalar, Tensor, Value};

/// Where the numbers go that a front end or a pass derives from scales and zero points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Numbers {
    #[default]
    InCode,
    Replaceable,
}

impl Numbers {
    pub fn are_replaceable(self) -> bool {
        self == Numbers::Replaceable
    }

    pub fn table(self, tensor: Tensor) -> Value {
        Value::constant(if self.are_replaceable() { tensor.into_replaceable() } else { tensor })
    }

    pub fn scalar(self, value: impl Into<Scalar>) -> Expr {
        self.table(Tensor::scalar(value)).at(&[])
    }

    pub fn int(self, elem: Elem, value: i64) -> Expr {
        self.scalar(Scalar::from_int(elem, value.into()))
    }
}

impl Value {
    pub fn is_replaceable(&self) -> bool {
        self.data().is_some_and(Tensor::is_replaceable)
    }
}

impl Expr {
    /// The expression with the present values of its replaceable scalars, from which others can be worked out. The
    /// result must not reach the code.
    pub fn revealed(&self) -> Expr {
        let present_value = |value: &Value, at: &[Index]| {
            let data = value.data().filter(|data| data.is_replaceable())?;
            let position = Index::flatten(at, value.shape()).as_usize()?;
            (position < data.len()).then(|| data.get(position).into())
        };
        Rewriter::default().on_load(present_value).expr(self)
    }
}

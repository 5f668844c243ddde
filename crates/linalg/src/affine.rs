//! Affine expressions over iteration dimensions and symbols: the shapes and subscripts of op definitions.

use crate::error::Span;
use crate::model::Expr;
use std::fmt;

/// A shape's extent or a subscript. Built with `+ - *` from [`Affine::dim`], [`Affine::symbol`] and integers.
#[derive(Clone, Debug)]
pub struct Affine {
    pub(crate) term: Term,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Term {
    Constant(i64),
    Dim(String),
    Symbol(String),
    /// An integer that is computed from the operands, as in a table lookup.
    Value(Box<Expr>),
    Binary(AffineOp, Box<Affine>, Box<Affine>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AffineOp {
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
}

impl AffineOp {
    pub fn spelling(self) -> &'static str {
        ["+", "-", "*", "floordiv", "ceildiv", "mod"][self as usize]
    }

    fn is_additive(self) -> bool {
        matches!(self, AffineOp::Add | AffineOp::Sub)
    }
}

impl Affine {
    /// An iteration dimension.
    pub fn dim(name: &str) -> Affine {
        Affine { term: Term::Dim(name.to_string()), span: Span::default() }
    }

    /// A size, or an element of an index attribute.
    pub fn symbol(name: &str) -> Affine {
        Affine { term: Term::Symbol(name.to_string()), span: Span::default() }
    }

    pub fn floor_div(self, divisor: impl Into<Affine>) -> Affine {
        Affine::binary(AffineOp::FloorDiv, self, divisor.into())
    }

    pub fn ceil_div(self, divisor: impl Into<Affine>) -> Affine {
        Affine::binary(AffineOp::CeilDiv, self, divisor.into())
    }

    /// The remainder, which is never negative.
    pub fn modulo(self, divisor: impl Into<Affine>) -> Affine {
        Affine::binary(AffineOp::Mod, self, divisor.into())
    }

    pub(crate) fn binary(op: AffineOp, left: Affine, right: Affine) -> Affine {
        Affine { span: left.span.to(right.span), term: Term::Binary(op, left.into(), right.into()) }
    }

    pub(crate) fn as_dim(&self) -> Option<&str> {
        if let Term::Dim(name) = &self.term { Some(name) } else { None }
    }

    pub(crate) fn as_symbol(&self) -> Option<&str> {
        if let Term::Symbol(name) = &self.term { Some(name) } else { None }
    }

    /// This expression and all its parts, from left to right.
    pub(crate) fn parts(&self) -> Vec<&Affine> {
        let mut parts = Vec::new();
        let mut pending = vec![self];
        while let Some(part) = pending.pop() {
            parts.push(part);
            if let Term::Binary(_, left, right) = &part.term {
                pending.extend([&**right, &**left]);
            }
        }
        parts
    }

    pub(crate) fn dims(&self) -> impl Iterator<Item = &str> {
        self.parts().into_iter().filter_map(Affine::as_dim)
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = &str> {
        self.parts().into_iter().filter_map(Affine::as_symbol)
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &Expr> {
        self.parts().into_iter().filter_map(|part| match &part.term {
            Term::Value(value) => Some(&**value),
            _ => None,
        })
    }

    pub(crate) fn values_mut(&mut self) -> Vec<&mut Expr> {
        match &mut self.term {
            Term::Value(value) => vec![value],
            Term::Binary(_, left, right) => {
                [left, right].into_iter().flat_map(|side| side.values_mut()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the subscript is known only at run time.
    pub(crate) fn is_lookup(&self) -> bool {
        self.values().next().is_some()
    }

    /// The same expression with each dimension and symbol replaced.
    pub(crate) fn renamed(&self, rename: &impl Fn(&Term) -> Term) -> Affine {
        let term = match &self.term {
            Term::Binary(op, left, right) => {
                Term::Binary(*op, left.renamed(rename).into(), right.renamed(rename).into())
            }
            Term::Constant(value) => Term::Constant(*value),
            leaf => rename(leaf),
        };
        Affine { term, span: self.span }
    }

    /// Bounds on the value, given those of each dimension and symbol. `None` where a leaf has none, a
    /// divisor is not one positive number, or 64 bits overflow.
    pub(crate) fn range(&self, leaf: &impl Fn(&Term) -> Option<(i64, i64)>) -> Option<(i64, i64)> {
        let (op, (low, high), right) = match &self.term {
            Term::Constant(value) => return Some((*value, *value)),
            Term::Binary(op, left, right) => (op, left.range(leaf)?, right.range(leaf)?),
            term => return leaf(term),
        };
        Some(match op {
            AffineOp::Add => (low.checked_add(right.0)?, high.checked_add(right.1)?),
            AffineOp::Sub => (low.checked_sub(right.1)?, high.checked_sub(right.0)?),
            AffineOp::Mul => {
                let corners = [(low, right.0), (low, right.1), (high, right.0), (high, right.1)];
                let products: Vec<i64> =
                    corners.iter().map(|(a, b)| a.checked_mul(*b)).collect::<Option<_>>()?;
                (*products.iter().min()?, *products.iter().max()?)
            }
            _ if right.0 != right.1 || right.0 <= 0 => return None,
            AffineOp::FloorDiv => (low.div_euclid(right.0), high.div_euclid(right.0)),
            AffineOp::CeilDiv => {
                let ceil = |value: i64| value.div_euclid(right.0) + i64::from(value % right.0 != 0);
                (ceil(low), ceil(high))
            }
            AffineOp::Mod if low.div_euclid(right.0) == high.div_euclid(right.0) => {
                (low.rem_euclid(right.0), high.rem_euclid(right.0))
            }
            AffineOp::Mod => (0, right.0 - 1),
        })
    }
}

impl From<i64> for Affine {
    fn from(value: i64) -> Affine {
        Affine { term: Term::Constant(value), span: Span::default() }
    }
}

/// A subscript that is an integer's value. Outside its axis, it gives a status at run time.
impl From<Expr> for Affine {
    fn from(value: Expr) -> Affine {
        Affine { span: value.span, term: Term::Value(value.into()) }
    }
}

impl From<&Affine> for Affine {
    fn from(affine: &Affine) -> Affine {
        affine.clone()
    }
}

/// MLIR's syntax, which the text language shares.
impl fmt::Display for Affine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.term {
            Term::Constant(value) => write!(f, "{value}"),
            Term::Dim(name) | Term::Symbol(name) => f.write_str(name),
            Term::Value(value) => f.write_str(&crate::text::subscript_value(value)),
            Term::Binary(op, left, right) => {
                let side = |side: &Affine, is_right: bool| match side.term {
                    Term::Binary(inner, ..)
                        if (inner.is_additive() && (is_right || !op.is_additive()))
                            || (is_right && !op.is_additive()) =>
                    {
                        format!("({side})")
                    }
                    _ => side.to_string(),
                };
                write!(f, "{} {} {}", side(left, false), op.spelling(), side(right, true))
            }
        }
    }
}

//! Notation for expressions: Rust's operators, named methods, and literals that take their partner's type.

use super::{BinaryOp, Expr, Local, UnaryOp};
use crate::{Elem, Index, Scalar};
use std::ops;

/// An operand. Numbers and indices are converted to the type of the other operand; expressions never are.
pub trait IntoExpr {
    fn into_expr(self, like: Elem) -> Expr;
}

macro_rules! into_expr {
    ($($source:ty => $convert:expr),*) => {$(
        impl IntoExpr for $source {
            fn into_expr(self, like: Elem) -> Expr {
                $convert(self, like)
            }
        }
    )*};
}

into_expr!(
    Expr => |expr, _| expr,
    &Expr => |expr: &Expr, _| expr.clone(),
    &Local => |local: &Local, _| local.get(),
    Scalar => |value: Scalar, like| Expr::from(value.cast(like)),
    bool => |value, like| Expr::from(value).cast(like),
    f64 => |value, like| Expr::float(like, value),
    f32 => |value, like| Expr::float(like, f64::from(value)),
    i64 => |value, like| Expr::int(like, value),
    i32 => |value, like| Expr::int(like, i64::from(value)),
    Index => |index, like| Expr::from(index).cast(like),
    &Index => |index, like| Expr::from(index).cast(like)
);

macro_rules! binary_operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: IntoExpr> ops::$name<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.with(BinaryOp::$op, other)
            }
        }
        impl<T: IntoExpr> ops::$name<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.with(BinaryOp::$op, other)
            }
        }
        impl ops::$name<Expr> for f64 {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr {
                Expr::float(other.elem().arithmetic(), self).binary(BinaryOp::$op, &other)
            }
        }
        impl ops::$name<&Expr> for f64 {
            type Output = Expr;
            fn $method(self, other: &Expr) -> Expr {
                ops::$name::$method(self, other.clone())
            }
        }
    )*};
}

binary_operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

macro_rules! unary_operators {
    ($($name:ident $method:ident),*) => {$(
        impl ops::$name for Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(UnaryOp::$name)
            }
        }
        impl ops::$name for &Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(UnaryOp::$name)
            }
        }
    )*};
}

unary_operators!(Neg neg, Not not);

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        impl Expr {
            $(pub fn $unary(&self) -> Expr {
                self.unary(UnaryOp::$unary_op)
            })*
            $(pub fn $binary(&self, other: impl IntoExpr) -> Expr {
                self.with(BinaryOp::$binary_op, other)
            })*
        }
    };
}

// `least` and `greatest` stand for min and max, whose names `Ord` has taken.
methods!(
    unary: abs Abs, floor Floor, ceil Ceil, round_even RoundEven, sqrt Sqrt, exp Exp, log Log, erf Erf,
        sin Sin, cos Cos, tanh Tanh;
    binary: pow Pow, least Min, greatest Max, and And, or Or, equals Equal, below Less, at_most LessEqual
);

impl Expr {
    fn with(&self, op: BinaryOp, other: impl IntoExpr) -> Expr {
        self.binary(op, &other.into_expr(self.elem().arithmetic()))
    }

    pub fn above(&self, other: impl IntoExpr) -> Expr {
        other.into_expr(self.elem().arithmetic()).below(self)
    }

    pub fn at_least(&self, other: impl IntoExpr) -> Expr {
        other.into_expr(self.elem().arithmetic()).at_most(self)
    }

    pub fn is_nan(&self) -> Expr {
        if self.elem().is_float() { !self.equals(self) } else { false.into() }
    }

    /// Limits the value to `low..=high`; `high` wins if they cross, and NaN stays.
    pub fn clamped(&self, low: impl IntoExpr, high: impl IntoExpr) -> Expr {
        self.greatest(low).least(high)
    }

    pub fn sigmoid(&self) -> Expr {
        1.0 / ((-self).exp() + 1.0)
    }

    /// `then` where this condition holds, else `otherwise`. Only the chosen one is evaluated.
    pub fn select(&self, then: impl Into<Expr>, otherwise: impl IntoExpr) -> Expr {
        let then = then.into();
        let otherwise = otherwise.into_expr(then.elem());
        match then.elem() == otherwise.elem() {
            true => self.choose(then, otherwise),
            false => self.choose(then.widened(), otherwise.widened()),
        }
    }

    /// The conjunction of any number of conditions.
    pub fn every(conditions: impl IntoIterator<Item = Expr>) -> Expr {
        conditions.into_iter().fold(true.into(), |all: Expr, condition| all.and(condition))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

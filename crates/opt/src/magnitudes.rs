//! Bounds on constant expressions, by which a rewrite knows that it stays within the range of floats.

use kilnc_ir::{BinaryOp, Expr, ExprKind, Tensor, UnaryOp};

/// A lower bound on the magnitudes other than zero, and an upper bound on all. `None` if they are not known.
pub fn magnitudes(expr: &Expr) -> Option<(f64, f64)> {
    match expr.kind() {
        ExprKind::Const(value) => Some(Tensor::scalar(*value).magnitudes()),
        ExprKind::Load(value, _) => Some(value.data()?.magnitudes()),
        ExprKind::Unary(UnaryOp::Neg, inner) => magnitudes(inner),
        ExprKind::Cast(inner) if expr.elem().is_float() => magnitudes(inner),
        ExprKind::Binary(op, a, b) => match (op, magnitudes(a)?, magnitudes(b)?) {
            (BinaryOp::Mul, a, b) => Some((a.0 * b.0, a.1 * b.1)),
            // What is left after cancelling is a multiple of the smaller operand's last bit.
            (BinaryOp::Add | BinaryOp::Sub, a, b) => Some((a.0.min(b.0) * f64::EPSILON, a.1 + b.1)),
            _ => None,
        },
        _ => None,
    }
}

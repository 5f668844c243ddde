//! Sizes that exporters compute in floats, such as `floor(height * 2.0)`, as index arithmetic. That keeps
//! them functions of the inputs' shapes. The two agree while the floats are exact: below 2^24.

use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Rewriter, UnaryOp};

/// Constants with up to this denominator are followed.
const FINEST: i64 = 64;

/// Denominators stay below this, so that no product of them overflows.
const LARGEST_DENOMINATOR: i64 = 1 << 20;

/// The value of an integer or float that is a whole number, in terms of symbols.
pub fn whole_number(expr: &Expr) -> Option<Index> {
    let moderate = |index: &Index| index.is_size() && index.constant_term().unsigned_abs() < 1 << 60;
    match expr.elem().is_float() {
        true => fraction(expr).filter(|(_, denominator)| *denominator == 1).map(|(numerator, _)| numerator),
        false => expr.as_index().filter(moderate),
    }
}

/// Replaces each conversion from a float that is such a size.
pub(super) fn without_floats(expr: &Expr) -> Expr {
    let mut rewriter = Rewriter::default();
    for part in expr.all().into_iter().rev().filter(|part| part.elem().is_int() && part.elem().bits() >= 32) {
        if let ExprKind::Cast(float) = part.kind()
            && float.elem().is_float()
            && let Some((numerator, denominator)) = quotient(&rewriter.expr(float))
            && (denominator == 1 || numerator.is_nonnegative())
        {
            rewriter.set_expr(&part, Expr::from(numerator / denominator).cast(part.elem()));
        }
    }
    rewriter.expr(expr)
}

/// A float about to be rounded to an integer. One division by a whole number cannot change where it lands.
fn quotient(expr: &Expr) -> Option<(Index, i64)> {
    let Some((dividend, divisor)) = expr.as_binary(BinaryOp::Div) else { return fraction(expr) };
    let (numerator, denominator) = fraction(dividend)?;
    let divisor =
        whole_number(divisor)?.as_const().filter(|divisor| (1..LARGEST_DENOMINATOR).contains(divisor))?;
    Some((numerator, denominator * divisor))
}

/// A float as a numerator over a power of two.
fn fraction(expr: &Expr) -> Option<(Index, i64)> {
    let found = match expr.kind() {
        _ if expr.elem().is_storage() => return None,
        ExprKind::Const(value) => {
            let scaled = |denominator: i64| value.to_f64() * denominator as f64;
            let mut denominators = (0..=FINEST.ilog2()).map(|power| 1 << power);
            let denominator =
                denominators.find(|&d| scaled(d).fract() == 0.0 && scaled(d).abs() < 16777216.0)?;
            (Index::from(scaled(denominator) as i64), denominator)
        }
        ExprKind::Cast(inner) if inner.elem().is_float() => fraction(inner)?,
        ExprKind::Cast(inner) => (whole_number(inner)?, 1),
        ExprKind::Unary(UnaryOp::Floor, inner) => quotient(inner).map(|(n, d)| (n / d, 1))?,
        ExprKind::Unary(UnaryOp::Ceil, inner) => quotient(inner).map(|(n, d)| (n.div_ceil(d), 1))?,
        ExprKind::Binary(BinaryOp::Div, ..) => quotient(expr).filter(|(_, d)| d.count_ones() == 1)?,
        ExprKind::Binary(op, left, right) => {
            let (a, p) = fraction(left)?;
            let (b, q) = fraction(right)?;
            let common = p.max(q);
            let left = &a * (common / p);
            let right = &b * (common / q);
            match op {
                BinaryOp::Add => (left + right, common),
                BinaryOp::Sub => (left - right, common),
                BinaryOp::Min => (left.least(right), common),
                BinaryOp::Max => (left.greatest(right), common),
                BinaryOp::Mul => (a * b, p * q),
                _ => return None,
            }
        }
        _ => return None,
    };
    (found.1 < LARGEST_DENOMINATOR).then_some(found)
}

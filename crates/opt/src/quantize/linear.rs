//! Reads an expression as a linear function of the integers that it loads.

use super::IntegerPass;
use crate::uses::{has_reduction, reads_only_constants};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Numbers, Value};

/// The most integers in a linear function. An Add has two, and a sum with asymmetric weights as many.
const MOST_TERMS: usize = 4;

/// The sum of `offset` and of each integer times its coefficient. Those are `F64`, and read only constants.
pub(super) struct Linear {
    pub terms: Vec<(Expr, Expr)>,
    pub offset: Expr,
}

fn number(value: f64) -> Expr {
    Expr::float(Elem::F64, value)
}

impl Linear {
    fn of_integer(integer: &Expr) -> Linear {
        Linear { terms: vec![(integer.cast(Elem::I32), number(1.0))], offset: number(0.0) }
    }

    pub fn times(self, factor: &Expr) -> Linear {
        let terms = self.terms.into_iter().map(|(integer, coefficient)| (integer, coefficient * factor));
        Linear { terms: terms.collect(), offset: self.offset * factor }
    }

    fn plus(self, other: Linear) -> Linear {
        Linear { terms: [self.terms, other.terms].concat(), offset: self.offset + other.offset }
    }

    /// A product is linear if one factor is constant, or if both are centred bytes, whose product is one integer.
    fn product(left: Linear, right: Linear, numbers: Numbers) -> Option<Linear> {
        if left.terms.is_empty() {
            return Some(right.times(&left.offset));
        }
        if right.terms.is_empty() {
            return Some(left.times(&right.offset));
        }
        let (left_integer, left_scale) = left.as_centred(numbers)?;
        let (right_integer, right_scale) = right.as_centred(numbers)?;
        Some(Linear {
            terms: vec![(left_integer * right_integer, left_scale * right_scale)],
            offset: number(0.0),
        })
    }

    /// The integer and the scale of a function that is a multiple of a byte less its zero point.
    fn as_centred(&self, numbers: Numbers) -> Option<(Expr, Expr)> {
        let [(integer, scale)] = &self.terms[..] else { return None };
        let shift = self.offset.revealed().as_const()?.to_f64() / scale.revealed().as_const()?.to_f64();
        let (low, high) = integer.int_range()?;
        let is_small = high - low < 256 && shift.abs() <= 255.0;
        let is_whole = (shift - shift.round()).abs() < 1e-9;
        if !is_small || !is_whole {
            return None;
        }
        let shift = numbers.int(Elem::I32, shift.round() as i64).clamped(-255, 255);
        Some((integer + shift, scale.clone()))
    }
}

impl IntegerPass {
    pub(super) fn linear(&self, expr: &Expr) -> Option<Linear> {
        if reads_only_constants(expr) {
            return Some(Linear { terms: Vec::new(), offset: expr.cast(Elem::F64) });
        }
        let elem = expr.elem();
        let is_arithmetic = matches!(elem, Elem::F32 | Elem::I32);
        let linear = match expr.kind() {
            ExprKind::Load(..) if self.is_narrow(elem) => Linear::of_integer(expr),
            _ if !is_arithmetic => return None,
            ExprKind::Cast(inner) if inner.elem().is_int() => self.linear(inner)?,
            // One step back reaches the sums behind a quantised operator's own bias and zero points.
            ExprKind::Load(..) if elem == Elem::I32 => match self.definition(expr) {
                Some(body) if self.is_made_of_sums(&body) => self.linear(&body)?,
                _ => Linear::of_integer(expr),
            },
            // Integers that may wrap are not linear in their parts.
            ExprKind::Binary(..) if elem == Elem::I32 && self.magnitude(expr) >= i32::MAX.into() => {
                Linear::of_integer(expr)
            }
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) => {
                let sign = if *op == BinaryOp::Add { 1.0 } else { -1.0 };
                self.linear(left)?.plus(self.linear(right)?.times(&number(sign)))
            }
            ExprKind::Binary(BinaryOp::Div, dividend, divisor)
                if elem == Elem::F32 && reads_only_constants(divisor) =>
            {
                self.linear(dividend)?.times(&(1.0 / divisor.cast(Elem::F64)))
            }
            ExprKind::Binary(BinaryOp::Mul, left, right) => {
                Linear::product(self.linear(left)?, self.linear(right)?, self.numbers)?
            }
            _ => return None,
        };
        (linear.terms.len() <= MOST_TERMS).then_some(linear)
    }

    /// Whether the expression reads only constants and the integer sums that this pass has made.
    fn is_made_of_sums(&self, body: &Expr) -> bool {
        let is_known = |value: &Value| value.data().is_some() || self.magnitudes.contains_key(value);
        !has_reduction(body) && body.all().iter().filter_map(Expr::as_load).all(|(value, _)| is_known(value))
    }
}

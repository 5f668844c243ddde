//! Conversions between real values and quantised ones: `real = (quantised - zero_point) * scale`.

use kilnc_ir::{Elem, Expr};

/// The integer of type `elem` that is nearest to a number of steps from the zero point. Ties go to even steps.
pub fn saturated(steps: Expr, zero_point: Option<Expr>, elem: Elem) -> Expr {
    let (low, high) = elem.int_range().expect("the type is an integer");
    let rounded = zero_point.iter().fold(steps.round_even(), |sum, zero| sum + zero.cast(steps.elem()));
    rounded.clamped(low as i64, high as i64).cast(elem)
}

pub fn dequantized(value: Expr, scale: Expr, zero_point: Option<Expr>) -> Expr {
    let centred = zero_point.iter().fold(value.cast(Elem::F32), |value, zero| value - zero.cast(Elem::F32));
    centred * scale.cast(Elem::F32)
}

//! A linear function of integers, rounded, in 32-bit integer arithmetic.
//!
//! The form is `(sum of products + offset) >> shift`, with one shift for all channels, so that it is part of
//! an instruction. The offset holds the bias, the zero point and the half that rounds. Halves go up.

use super::Table;
use kilnc_ir::{BinaryOp, Elem, Expr};

/// Bits below the point. With fewer than the least, results would be off by one too often.
const SHIFTS: std::ops::RangeInclusive<i32> = 3..=22;
/// From here on, more bits are not worth an instruction that shifts the operand first.
const AMPLE_SHIFT: i32 = 12;
/// The error, in steps, that rounded coefficients may cause in a plain product.
const PLAIN_ERROR: f64 = 1.0 / 1024.0;
const LIMIT: f64 = i32::MAX as f64 - 256.0;

/// An integer, a bound on its magnitude, and its coefficients.
type Term<'a> = (&'a Expr, f64, &'a Table);

/// `None` if 32 bits cannot hold it.
pub(super) fn rounded(terms: &[Term], offset: &Table, zero_point: f64) -> Option<Expr> {
    let reach: f64 = terms.iter().map(|(_, magnitude, scale)| magnitude * scale.largest()).sum();
    let magnitudes: f64 = terms.iter().map(|term| term.1).sum();
    let fits = |shift: &i32| {
        (reach + offset.largest() + zero_point.abs() + 1.0) * 2f64.powi(*shift) + magnitudes / 2.0 < LIMIT
    };
    let most = SHIFTS.rev().find(fits)?;
    let finish = |products: Vec<Expr>, shift: i32, truncated: f64| {
        let offset = offset
            .read(Elem::I32, |offset| ((offset + zero_point + 0.5) * 2f64.powi(shift) + truncated).floor());
        products.into_iter().reduce(|sum, product| sum + product).map(|sum| (sum + offset) >> shift)
    };
    let multiplier =
        |scale: &Table, bits: i32| scale.read(Elem::I32, |scale| (scale * 2f64.powi(bits)).round());
    if magnitudes / 2f64.powi(most + 1) <= PLAIN_ERROR {
        return finish(
            terms.iter().map(|(integer, _, scale)| *integer * multiplier(scale, most)).collect(),
            most,
            0.5,
        );
    }

    // The high half of a 64-bit product. A large coefficient needs its integer shifted left to leave bits.
    let needed = |scale: &Table, shift: i32| {
        (0..32).find(|left| scale.largest() * 2f64.powi(32 + shift - left) < LIMIT)
    };
    let lefts = |shift: i32| -> Option<Vec<i32>> {
        terms
            .iter()
            .map(|(_, magnitude, scale)| {
                needed(scale, shift).filter(|left| *left == 0 || magnitude * 2f64.powi(*left) < LIMIT)
            })
            .collect()
    };
    let candidates = || (*SHIFTS.start()..=most).rev().filter_map(|shift| Some((shift, lefts(shift)?)));
    let is_free =
        |(shift, lefts): &(i32, Vec<i32>)| *shift >= AMPLE_SHIFT && lefts.iter().all(|left| *left == 0);
    let (shift, lefts) = candidates().find(is_free).or_else(|| candidates().next())?;
    let product = |((integer, _, scale), left): (&Term, i32)| {
        (*integer << left).binary(BinaryOp::MulHigh, &multiplier(scale, 32 + shift - left))
    };
    // Each high half is rounded down, by a half on average.
    finish(terms.iter().zip(lefts).map(product).collect(), shift, 0.5 + 0.5 * terms.len() as f64)
}

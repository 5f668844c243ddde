//! A linear function of integers, rounded, in 32-bit integer arithmetic.
//!
//! The form is `(sum of products + offset) >> shift`, with one shift for all channels, so that it is part of
//! an instruction. The offset holds the bias, the zero point and the half that rounds. Halves go up.

use super::Table;
use kilnc_ir::{BinaryOp, Elem, Expr, Numbers};

/// Bits below the point. With fewer than the least, results would be off by one too often.
const SHIFTS: std::ops::RangeInclusive<i32> = 3..=22;
/// From here on, more bits are not worth an instruction that shifts the operand first.
const AMPLE_SHIFT: i32 = 12;
/// The error, in steps, that rounded coefficients may cause in a plain product.
const PLAIN_ERROR: f64 = 1.0 / 1024.0;
/// The rounding error of two terms that are bytes.
const LARGEST_ERROR_OF_BYTES: f64 = 256.0;
const LIMIT: f64 = i32::MAX as f64 - 256.0;

/// An integer times its coefficients.
pub(super) struct Term<'a> {
    pub integer: &'a Expr,
    /// A bound on the integer's magnitude.
    pub magnitude: f64,
    pub scale: &'a Table,
}

/// The sum of the terms, the offset and the zero point, rounded. `None` if 32 bits cannot hold it.
pub(super) fn rounded(terms: &[Term], offset: &Table, zero_point: f64, numbers: Numbers) -> Option<Expr> {
    let largest_sum: f64 = terms.iter().map(|term| term.magnitude * term.scale.largest()).sum();
    let largest_result = largest_sum + offset.largest() + zero_point.abs() + 1.0;
    // Each coefficient is rounded by up to a half, which its integer multiplies.
    let rounding_error = terms.iter().map(|term| term.magnitude).sum::<f64>() / 2.0;
    let most_shift =
        SHIFTS.rev().find(|&shift| largest_result * 2f64.powi(shift) + rounding_error < LIMIT)?;
    let finish = |products: Vec<Expr>, shift: i32, truncated: f64| {
        let offset = offset.read(numbers, Elem::I32, |offset| {
            ((offset + zero_point + 0.5) * 2f64.powi(shift) + truncated).floor()
        });
        let sum = products.into_iter().reduce(|sum, product| sum + product)?;
        Some((sum + offset) >> count(shift, numbers))
    };
    // Long sums take the plain form only at some scales, so replaceable ones never do.
    let may_be_plain = !numbers.are_replaceable() || rounding_error <= LARGEST_ERROR_OF_BYTES;
    if may_be_plain && rounding_error / 2f64.powi(most_shift) <= PLAIN_ERROR {
        let products = terms.iter().map(|term| term.integer * term.multiplier(most_shift, numbers));
        return finish(products.collect(), most_shift, 0.5);
    }

    // Plain products are too coarse, so each term takes the high half of a 64-bit product.
    let (shift, left_shifts) = shifts_for_high_halves(terms, most_shift)?;
    let high_half = |(term, left): (&Term, i32)| {
        (term.integer << count(left, numbers))
            .binary(BinaryOp::MulHigh, &term.multiplier(32 + shift - left, numbers))
    };
    // Each high half is rounded down, by a half on average.
    finish(terms.iter().zip(left_shifts).map(high_half).collect(), shift, 0.5 + 0.5 * terms.len() as f64)
}

/// The bits of a shift. The mask shows that they are in range, which vector shifts need.
fn count(bits: i32, numbers: Numbers) -> Expr {
    numbers.scalar(bits) & 31
}

/// The shift of the sum, and how far each integer is shifted left first.
fn shifts_for_high_halves(terms: &[Term], most_shift: i32) -> Option<(i32, Vec<i32>)> {
    let mut most_precise = None;
    for shift in (*SHIFTS.start()..=most_shift).rev() {
        let left_shifts: Option<Vec<i32>> = terms.iter().map(|term| term.left_shift(shift)).collect();
        let Some(left_shifts) = left_shifts else { continue };
        if shift >= AMPLE_SHIFT && left_shifts.iter().all(|&left| left == 0) {
            return Some((shift, left_shifts));
        }
        most_precise.get_or_insert((shift, left_shifts));
    }
    most_precise
}

impl Term<'_> {
    /// The coefficients with this many bits below the point.
    fn multiplier(&self, bits: i32, numbers: Numbers) -> Expr {
        self.scale.read(numbers, Elem::I32, |scale| (scale * 2f64.powi(bits)).round())
    }

    /// A large coefficient fits 32 bits only if its integer takes over a part of the shift.
    fn left_shift(&self, shift: i32) -> Option<i32> {
        let left = (0..32).find(|left| self.scale.largest() * 2f64.powi(32 + shift - left) < LIMIT)?;
        let integer_fits = left == 0 || self.magnitude * 2f64.powi(left) < LIMIT;
        integer_fits.then_some(left)
    }
}

//! Elementary functions in fixed point. The order of each step, and its rounding, is part of the result.

use super::{bit_length, int, shifted_left, shifted_right, times};
use kilnc_ir::{Elem, Expr, IntoExpr};

/// The size of the numbers that a function works in. Both are held in `I32`.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Short = 16,
    Long = 32,
}

impl Width {
    /// Of a number with no integer bits.
    fn fraction_bits(self) -> i32 {
        self as i32 - 1
    }

    /// The greatest number, which stands for 1 where there are no integer bits.
    fn most(self) -> i32 {
        i32::MAX >> (32 - self as i32)
    }

    /// The number with so many integer bits that is nearest to a real one.
    fn fixed(self, real: f64, integer_bits: i32) -> i32 {
        (real * 2f64.powi(self.fraction_bits() - integer_bits)).round() as i32
    }

    /// A product, whose integer bits are those of both factors.
    pub fn times(self, a: &Expr, b: impl IntoExpr) -> Expr {
        match self {
            Width::Short => (a * b + (1 << 14)) >> 15,
            Width::Long => times(a, b),
        }
    }

    fn shifted_left(self, x: &Expr, bits: i32) -> Expr {
        match self {
            Width::Short => (x << bits).clamped(-32768, 32767),
            Width::Long => shifted_left(x, bits),
        }
    }
}

fn fixed(real: f64, integer_bits: i32) -> i32 {
    Width::Long.fixed(real, integer_bits)
}

/// Of two numbers that are not negative.
fn half_sum(a: &Expr, b: i32) -> Expr {
    if b <= i16::MAX.into() {
        return (a + (b + 1)) >> 1;
    }
    ((a.cast(Elem::I64) + (i64::from(b) + 1)) >> 1).cast(Elem::I32)
}

/// `exp(a)` with no integer bits, for `a <= 0`.
pub fn exp_of_negative(width: Width, a: &Expr, integer_bits: i32) -> Expr {
    let quarter = 1 << (width.fraction_bits() - 2 - integer_bits);
    let last_quarter = (a & (quarter - 1)) - quarter;
    // Four terms of the series around -1/8.
    let x = width.shifted_left(&last_quarter, integer_bits) + width.fixed(0.125, 0);
    let square = width.times(&x, &x);
    let cube_and_more = shifted_right(&width.times(&square, &square), 2) + width.times(&square, &x);
    let higher = width.times(&cube_and_more, width.fixed(1.0 / 3.0, 0));
    let centre = width.fixed((-0.125f64).exp(), 0);
    let near = width.times(&(x + shifted_right(&(higher + square), 1)), centre) + centre;
    let near = if width == Width::Short { near.least(width.most()) } else { near };
    let quarters = last_quarter - a;
    let whole = (0..integer_bits + 2).fold(near, |result, bit| {
        let factor = width.fixed((-2f64.powi(bit - 2)).exp(), 0);
        (&quarters & (quarter << bit)).equals(0).select(&result, width.times(&result, factor))
    });
    a.equals(0).select(int(width.most()), whole)
}

/// `2 / (1 + a)` with two integer bits, for `a` from 0 to 1, by three of Newton's steps.
fn twice_reciprocal(width: Width, a: &Expr) -> Expr {
    let half = half_sum(a, width.most());
    let first = width.times(&half, width.fixed(-32.0 / 17.0, 2)) + width.fixed(48.0 / 17.0, 2);
    (0..3).fold(first, |x, _| {
        let error = int(width.fixed(1.0, 2)) - width.times(&half, &x);
        width.shifted_left(&width.times(&x, error), 2) + x
    })
}

fn one_over_one_plus(width: Width, a: &Expr) -> Expr {
    width.shifted_left(&twice_reciprocal(width, a), 1)
}

/// `1 / x` for a positive `x`, as a fraction and the bits that it must be shifted right by.
pub fn reciprocal(x: &Expr, integer_bits: i32) -> (Expr, Expr) {
    let headroom = int(32) - bit_length(x);
    (one_over_one_plus(Width::Long, &((x << &headroom) ^ i32::MIN)), int(integer_bits) - headroom)
}

/// The result has no integer bits.
pub fn logistic(width: Width, a: &Expr, integer_bits: i32) -> Expr {
    let of_size = one_over_one_plus(width, &exp_of_negative(width, &-a.abs(), integer_bits));
    a.equals(0).select(int(width.fixed(0.5, 0)), a.above(0).select(&of_size, int(width.most()) - &of_size))
}

/// The result has no integer bits.
pub fn tanh(width: Width, a: &Expr, integer_bits: i32) -> Expr {
    // One more integer bit doubles the argument.
    let power = exp_of_negative(width, &-a.abs(), integer_bits + 1);
    let of_size = width.shifted_left(&(twice_reciprocal(width, &power) - width.fixed(1.0, 2)), 2);
    a.equals(0).select(int(0), a.above(0).select(&of_size, -&of_size))
}

/// `log(z)` with five integer bits, for `z >= 1` with twelve.
pub fn logarithm(z: &Expr) -> Expr {
    let root_half = fixed(0.5f64.sqrt(), 0);
    let fourth_root_half = fixed(0.5f64.powf(0.25), 0);
    let headroom = |x: &Expr| int(31) - bit_length(x);
    // z = r * 2^power in two ways, of which one puts r near the fourth root of a half. Powers have six integer bits.
    let first = headroom(z);
    let second = headroom(&times(z, root_half));
    let r = shifted_left(&times(&shifted_left(z, &first), root_half), 1).least(shifted_left(z, &second));
    let power = (((int(11) - first) << 25) + (1 << 23)).greatest(((int(12) - second) << 25) - (1 << 23));
    // A rational approximation.
    let p = half_sum(&r, fourth_root_half);
    let q = (&r - fourth_root_half) << 1;
    let square = times(&q, &q);
    let numerator = times(&q, &r) + times(&times(&q, &square), 117_049_297);
    let denominator = times(&p, times(&square, 127_690_142) + &q + 1_057_819_769) + times(&q, 638_450_708);
    let fraction = times(&shifted_right(&numerator, 6), one_over_one_plus(Width::Long, &denominator));
    shifted_left(&(times(&power, fixed(std::f64::consts::LN_2, 0)) + fraction), 1)
}

/// `1 / sqrt(x)` for an integer, as the fraction and the exponent of a multiplier. 0 counts as 1.
pub fn inverse_root(x: &Expr) -> (Expr, Expr) {
    let is_large = x.at_least(1 << 29);
    let reduced = is_large.select(x >> 2, x);
    let pairs = ((int(31) - bit_length(&reduced)) >> 1) - 1;
    let right = is_large.cast(Elem::I32) + 11 - &pairs;
    // Five of Newton's steps, with three integer bits.
    let half = shifted_right(&((reduced << (pairs * 2)) >> 1), 1);
    let root = (0..5).fold(int(1 << 28), |y, _| {
        let cube = shifted_left(&times(&times(&y, &y), &y), 6);
        shifted_left(&(times(&y, 3 << 27) - times(&half, cube)), 3)
    });
    let fraction = times(&root, fixed(0.5f64.sqrt(), 0)) << (-&right).greatest(0);
    (x.at_most(1).select(int(i32::MAX), fraction), x.at_most(1).select(int(0), -right.greatest(0)))
}

//! Elementary functions in fixed point. The order of each step, and its rounding, is part of the result.

use super::{bit_length, int, shifted_left, shifted_right, times};
use kilnc_ir::{Elem, Expr};

/// The number with so many integer bits that is nearest to a real one.
fn fixed(real: f64, integer_bits: i32) -> i32 {
    (real * 2f64.powi(31 - integer_bits)).round() as i32
}

/// Of two numbers that are not negative.
fn half_sum(a: &Expr, b: i32) -> Expr {
    ((a.cast(Elem::I64) + (i64::from(b) + 1)) >> 1).cast(Elem::I32)
}

/// `exp(a)` with no integer bits, for `a <= 0` with up to five.
pub fn exp_of_negative(a: &Expr, integer_bits: i32) -> Expr {
    let quarter = 1 << (29 - integer_bits);
    let last_quarter = (a & (quarter - 1)) - quarter;
    // Four terms of the series around -1/8.
    let x = shifted_left(&last_quarter, integer_bits) + (1 << 28);
    let square = times(&x, &x);
    let higher =
        times(&(shifted_right(&times(&square, &square), 2) + times(&square, &x)), fixed(1.0 / 3.0, 0));
    let centre = fixed((-0.125f64).exp(), 0);
    let near = times(&(x + shifted_right(&(higher + square), 1)), centre) + centre;
    let quarters = last_quarter - a;
    let whole = (0..integer_bits + 2).fold(near, |result, bit| {
        let factor = fixed((-2f64.powi(bit - 2)).exp(), 0);
        (&quarters & (quarter << bit)).equals(0).select(&result, times(&result, factor))
    });
    a.equals(0).select(int(i32::MAX), whole)
}

/// `2 / (1 + a)` with two integer bits, for `a` from 0 to 1, by three of Newton's steps.
fn twice_reciprocal(a: &Expr) -> Expr {
    let half = half_sum(a, i32::MAX);
    let first = times(&half, fixed(-32.0 / 17.0, 2)) + fixed(48.0 / 17.0, 2);
    (0..3).fold(first, |x, _| shifted_left(&times(&x, int(1 << 29) - times(&half, &x)), 2) + x)
}

fn one_over_one_plus(a: &Expr) -> Expr {
    shifted_left(&twice_reciprocal(a), 1)
}

/// `1 / x` for a positive `x`, as a fraction and the bits that it must be shifted right by.
pub fn reciprocal(x: &Expr, integer_bits: i32) -> (Expr, Expr) {
    let headroom = int(32) - bit_length(x);
    (one_over_one_plus(&((x << &headroom) ^ i32::MIN)), int(integer_bits) - headroom)
}

/// From four integer bits to none.
pub fn logistic(a: &Expr) -> Expr {
    let of_size = one_over_one_plus(&exp_of_negative(&-a.abs(), 4));
    a.equals(0).select(int(1 << 30), a.above(0).select(&of_size, int(i32::MAX) - &of_size))
}

/// From four integer bits to none.
pub fn tanh(a: &Expr) -> Expr {
    let of_size = shifted_left(&(twice_reciprocal(&exp_of_negative(&-a.abs(), 5)) - (1 << 29)), 2);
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
    let fraction = times(&shifted_right(&numerator, 6), one_over_one_plus(&denominator));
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

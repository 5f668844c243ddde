//! The circular functions and their inverses, as `approximate.rs` has the others.

use super::approximate::{Approximation, ROUNDER, polynomial, with_sign_of};
use crate::{Elem, Expr, UnaryOp};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// Their sum is pi / 2. All but the last have eleven bits, so that a product with up to thirteen is exact.
const QUARTER_TURN: [f64; 4] =
    [1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12];
const LARGEST_ANGLE: f64 = 12000.0;

/// `(sin(r) / r - 1) / r^2` and `(cos(r) - 1) / r^2` in `r^2`, for `|r| <= pi / 4`.
const SINE_TAIL: [f64; 3] = [-0.16666655, 0.008332164, -0.00019515367];
const COSINE_TAIL: [f64; 4] = [-0.5, 0.041666646, -0.0013887349, 2.4436285e-05];
/// `(atan(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1`.
const ARCTANGENT_TAIL: [f64; 8] =
    [-0.33333167, 0.19994137, -0.14214209, 0.1067894, -0.075805776, 0.04355353, -0.016581178, 0.002974589];
/// `(asin(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1 / 2`.
const ARCSINE_TAIL: [f64; 5] = [0.16666754, 0.074952416, 0.0454771, 0.0241476, 0.042218566];

fn odd(x: &Expr, square: &Expr, tail: &[f64]) -> Expr {
    polynomial(square, tail) * (square * x) + x
}

pub fn circular(op: UnaryOp, x: &Expr) -> Approximation {
    let size = x.abs();
    let shifted = &size * FRAC_2_PI + ROUNDER;
    let turns = &shifted - ROUNDER;
    let r = QUARTER_TURN.iter().fold(size.clone(), |rest, part| &turns * -part + rest);
    let square = &r * &r;
    let sine = odd(&r, &square, &SINE_TAIL);
    let cosine = polynomial(&square, &COSINE_TAIL) * &square + 1.0;
    // The cosine is the sine a quarter turn later.
    let quadrant = shifted.bitcast(Elem::I32) + i32::from(op == UnaryOp::Cos);
    let is_even = (&quadrant & 1).equals(0);
    let mut value = is_even.select(&sine, &cosine);
    let mut sign = &quadrant << 30;
    if op == UnaryOp::Tan {
        (value, sign) = (value / is_even.select(cosine, sine), quadrant << 31);
    }
    let sign = if op == UnaryOp::Cos { sign } else { sign ^ x.bitcast(Elem::I32) };
    let value = (value.bitcast(Elem::I32) ^ (sign & i32::MIN)).bitcast(Elem::F32);
    Approximation { value, holds: size.below(LARGEST_ANGLE) }
}

pub fn arctangent(x: &Expr) -> Expr {
    let size = x.abs();
    let is_steep = x.abs().above(1.0);
    let slope = is_steep.select(1.0 / &size, size);
    let angle = odd(&slope, &(&slope * &slope), &ARCTANGENT_TAIL);
    with_sign_of(x, is_steep.select(FRAC_PI_2 - &angle, angle))
}

pub fn arcsine_or_cosine(op: UnaryOp, x: &Expr) -> Expr {
    // Past one half, acos(x) = 2 asin(sqrt((1 - x) / 2)).
    let size = x.abs();
    let is_steep = x.abs().above(0.5);
    let square = is_steep.select((1.0 - &size) * 0.5, x * x);
    let angle = odd(&is_steep.select(square.sqrt(), size), &square, &ARCSINE_TAIL);
    let twice = &angle * 2.0;
    match op {
        UnaryOp::Asin => with_sign_of(x, is_steep.select(FRAC_PI_2 - twice, angle)),
        _ => is_steep.select(x.below(0.0).select(PI - &twice, twice), FRAC_PI_2 - with_sign_of(x, angle)),
    }
}

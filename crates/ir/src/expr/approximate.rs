//! Transcendental functions as branch-free `F32` expressions, which vector code computes in their place.
//!
//! The coefficients are minimax fits of relative error over the stated ranges. The tests hold each function to
//! its documented error and to the right values at infinities and NaN.

use super::trigonometry;
use crate::{BinaryOp, Elem, Expr, ExprKind, Scalar, UnaryOp};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

/// `(exp(r) - 1 - r) / r^2` for `|r| <= ln(2) / 2`.
const EXP_TAIL: [f64; 5] = [0.5, 0.16666578, 0.041666854, 0.0083631445, 0.0013901286];
/// The leading bits of ln(2), few enough that a product with any exponent is exact.
const LN_2_HEAD: f64 = 0.693359375;
/// Adding this to a float of smaller magnitude rounds it to an integer, which then lies in the low bits.
pub(super) const ROUNDER: f64 = 12582912.0;

/// `tanh(x) / x` as a quotient of polynomials in `x^2`, up to the limit past which tanh rounds to 1.
const TANH_NUMERATOR: [f64; 5] = [1.0, 0.1337972, 0.0034940368, 2.0583517e-05, 1.33191165e-08];
const TANH_DENOMINATOR: [f64; 5] = [1.0, 0.46713036, 0.025871081, 0.00032830966, 7.762039e-07];
const TANH_LIMIT: f64 = 9.02;

/// `erf(x) / x` in `x^2`, for `|x| <= 1`.
const ERF_NEAR: [f64; 7] =
    [FRAC_2_SQRT_PI, -0.37612626, 0.112835854, -0.026853813, 0.005188329, -0.00080102036, 7.853893e-05];
/// `erfc(x)^(-1/16)` for `x >= 1`. Going through the complement keeps GELU's `1 + erf` accurate for negative inputs.
const ERF_FAR: [f64; 7] =
    [1.0006905, 0.06753152, 0.0476452, 0.004176331, 0.0028539547, -0.0004806793, 0.0001304024];

/// Adding this before truncating rounds halves away from zero, and nothing less than a half.
const NEARLY_HALF: f64 = 0.49999997;

/// Up to this exponent, the error of a logarithm stays small in a power.
const LARGEST_EXPONENT: f64 = 4.0;

pub struct Approximation {
    pub value: Expr,
    /// Where this is false, the value must come from the C library.
    pub holds: Expr,
}

impl UnaryOp {
    pub fn is_approximated(self) -> bool {
        self >= UnaryOp::Exp || self == UnaryOp::RoundAway
    }

    pub fn is_approximated_everywhere(self) -> bool {
        self.is_approximated() && !matches!(self, UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan)
    }
}

impl Expr {
    /// Of the operation at the root.
    pub fn approximation(&self) -> Option<Approximation> {
        use UnaryOp::*;
        let (op, x) = match self.kind() {
            ExprKind::Unary(op, x) => (*op, x),
            ExprKind::Binary(BinaryOp::Pow, x, y) => return Some(power(x, y)),
            _ => return None,
        };
        let value = match op {
            RoundAway => with_sign_of(x, (x.abs() + NEARLY_HALF).floor()),
            Exp => exp(x),
            Expm1 => x.abs().below(LN_2 / 2.0).select(exp_minus_one(x), exp(x) - 1.0),
            Log => log(x),
            Log1p => log1p(x),
            Erf => erf(x),
            Sin | Cos | Tan => return Some(trigonometry::circular(op, x)),
            Asin | Acos => trigonometry::arcsine_or_cosine(op, x),
            Atan => trigonometry::arctangent(x),
            Sinh | Cosh => hyperbolic(op, x),
            Tanh => tanh(x),
            Asinh => {
                let size = x.abs();
                let square = x * x;
                with_sign_of(x, area(&size, &size + &square / ((&square + 1.0).sqrt() + 1.0)))
            }
            Acosh => {
                let excess = x - 1.0;
                let area = area(x, (&excess * (x + 1.0)).sqrt() + excess);
                x.below(1.0).select(Expr::float(Elem::F32, f64::NAN), area)
            }
            Atanh => with_sign_of(x, log1p(&(x.abs() * 2.0 / (1.0 - x.abs()))) * 0.5),
            Neg | Abs | Not | Floor | Ceil | Trunc | RoundEven | Sqrt => return None,
        };
        Some(Approximation { value, holds: true.into() })
    }
}

pub(super) fn polynomial(x: &Expr, coefficients: &[f64]) -> Expr {
    let terms = coefficients.iter().rev().map(|&coefficient| Expr::float(Elem::F32, coefficient));
    terms.reduce(|higher, coefficient| higher * x + coefficient).unwrap_or_else(|| Expr::zero(Elem::F32))
}

fn exp_minus_one(r: &Expr) -> Expr {
    polynomial(r, &EXP_TAIL) * (r * r) + r
}

fn exp(x: &Expr) -> Expr {
    let x = x.clamped(-104.0, 89.0);
    let shifted = &x * LOG2_E + ROUNDER;
    let n = &shifted - ROUNDER;
    let r = &n * (LN_2_HEAD - LN_2) + (&n * -LN_2_HEAD + x);
    scaled_exp(&r, &shifted)
}

/// `exp(r) * 2^n` for a small `r`, where `shifted` is `n + ROUNDER`.
fn scaled_exp(r: &Expr, shifted: &Expr) -> Expr {
    // 2^n is applied in two halves, so that subnormal results and overflow come out right.
    let biased = shifted.bitcast(Elem::I32) - (Scalar::from(ROUNDER as f32).bits() as i32 - 2 * 127);
    let half = &biased >> 1;
    let [first, second] = [biased - &half, half].map(|exponent| (exponent << 23).bitcast(Elem::F32));
    (exp_minus_one(r) * &first + first) * second
}

/// `(e, s, series)` where the float with these bits is `m * 2^e`, and `log(m)` is `s * series`.
fn split_logarithm(bits: &Expr) -> (Expr, Expr, Expr) {
    // m lies between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)).
    let exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m = (bits - (&exponent << 23)).bitcast(Elem::F32);
    let s = (&m - 1.0) / (m + 1.0);
    let series = polynomial(&(&s * &s), &[2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    (exponent.cast(Elem::F32), s, series)
}

/// Whole exponents are left to the library, whose powers of whole numbers are exact.
fn power(x: &Expr, y: &Expr) -> Approximation {
    let bits = x.bitcast(Elem::I32);
    let (e, s, series) = split_logarithm(&bits);
    // Twelve bits of y times the exponent are exact.
    let head = (y.bitcast(Elem::I32) & !0xfff).bitcast(Elem::F32);
    let large = &head * &e;
    let small = series * s * (y * LOG2_E) + (y - head) * e;
    let n = (&large + &small).round_even();
    let value = scaled_exp(&((large - &n + small) * LN_2), &(n.clamped(-250.0, 250.0) + ROUNDER));
    let is_normal =
        bits.at_least(f32::MIN_POSITIVE.to_bits() as i32).and(bits.below(f32::INFINITY.to_bits() as i32));
    let is_fraction = y.abs().below(LARGEST_EXPONENT).and(!y.equals(y.round_even()));
    let holds = is_normal.or(bits.equals(0).and(y.above(0.0))).and(is_fraction);
    Approximation { value: bits.equals(0).select(x, value), holds }
}

fn hyperbolic(op: UnaryOp, x: &Expr) -> Expr {
    // The exponential itself would overflow before the result does.
    let root = exp(&(x.abs() * 0.5));
    let rising = &root * 0.5 * &root;
    let falling = 0.5 / (&root * &root);
    if op == UnaryOp::Cosh {
        return (rising + falling).greatest(1.0);
    }
    let series = polynomial(&(x * x), &[1.0, 1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362880.0]);
    x.abs().below(1.0).select(x * series, with_sign_of(x, rising - falling))
}

/// `log(1 + excess)`, or its limit `log(2 size)` where the excess may overflow.
fn area(size: &Expr, excess: Expr) -> Expr {
    let is_large = size.above(4096.0);
    log1p(&is_large.select(size - 1.0, excess)) + is_large.select(Expr::float(Elem::F32, LN_2), 0.0)
}

fn log(x: &Expr) -> Expr {
    // Helium's float instructions read a subnormal as zero, so only the bits are looked at.
    let raw = x.bitcast(Elem::I32);
    let is_subnormal = raw.below(f32::MIN_POSITIVE.to_bits() as i32);
    let bits = is_subnormal.select(raw.cast(Elem::F32).bitcast(Elem::I32), &raw);
    let (e, s, series) = split_logarithm(&bits);
    let e = e - is_subnormal.select(Expr::float(Elem::F32, 149.0), 0.0);
    let finite = &e * LN_2_HEAD + (series * s + e * (LN_2 - LN_2_HEAD));
    let not_positive = (&raw << 1).equals(0).select(Expr::float(Elem::F32, f64::NEG_INFINITY), f64::NAN);
    raw.above(0).select(raw.below(f32::INFINITY.to_bits() as i32).select(finite, x), not_positive)
}

fn log1p(x: &Expr) -> Expr {
    // The quotient corrects for the rounding of the sum.
    let sum = 1.0 - -x;
    sum.equals(1.0).or(x.equals(f64::INFINITY)).select(x, log(&sum) * (x / (&sum - 1.0)))
}

fn tanh(x: &Expr) -> Expr {
    let size = x.abs();
    let square = x * x;
    let ratio = &size * polynomial(&square, &TANH_NUMERATOR) / polynomial(&square, &TANH_DENOMINATOR);
    with_sign_of(x, size.at_least(TANH_LIMIT).select(Expr::float(Elem::F32, 1.0), ratio.least(1.0)))
}

fn erf(x: &Expr) -> Expr {
    let size = x.abs();
    let sixteenth_power = (0..4).fold(polynomial(&size, &ERF_FAR), |power, _| &power * &power);
    let near = &size * polynomial(&(x * x), &ERF_NEAR);
    with_sign_of(x, size.below(1.0).select(near, 1.0 - 1.0 / sixteenth_power))
}

pub(super) fn with_sign_of(x: &Expr, magnitude: Expr) -> Expr {
    (magnitude.bitcast(Elem::I32) | (x.bitcast(Elem::I32) & i32::MIN)).bitcast(Elem::F32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Tensor, Value};

    fn assert_close(name: &str, points: &Tensor, function: impl Fn(&Expr) -> Expr, ulps: u64) {
        let mut builder = Builder::default();
        let points = Value::constant(points.clone());
        let results = builder.map(&points, |x| {
            let Approximation { value, holds } = function(&x).approximation().unwrap();
            holds.select(value, function(&x))
        });
        for (x, got) in points.data().unwrap().iter().zip(builder.evaluate(&results).unwrap().iter()) {
            let expected = function(&x.into()).as_const().unwrap();
            let is_close = match expected.to_f64() {
                nan if nan.is_nan() => got.to_f64().is_nan(),
                limit if limit.is_infinite() || limit == 0.0 => got.to_f64() == limit,
                _ => got.bits().abs_diff(expected.bits()) <= ulps,
            };
            assert!(is_close, "{name}({x}) is {got}, expected {expected}");
        }
    }

    #[test]
    fn approximations_keep_their_error_bounds_and_special_values() {
        let specials =
            [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 88.72, 88.73, -103.0, 89.4];
        let halves = [0.49999997, 0.5, -2.5, 8388607.5, 8388609.0];
        let spread = (0..u32::MAX).step_by(400_009).map(f32::from_bits);
        let dense = (-5000..5000).map(|n| n as f32 * 0.002);
        let zeros = (0..8000).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_2) as f32);
        let all = specials.into_iter().chain(halves).chain(spread).chain(dense).chain(zeros);
        let points = Tensor::vector(Elem::F32, all);
        use UnaryOp::*;
        for (ops, ulps) in [
            (&[RoundAway][..], 0),
            (&[Exp], 1),
            (&[Log, Sin, Cos, Asin, Acos, Atan], 3),
            (&[Expm1, Log1p, Tan, Sinh, Cosh, Asinh, Acosh, Atanh], 4),
            (&[Tanh, Erf], 6),
        ] {
            ops.iter().for_each(|&op| assert_close(&format!("{op:?}"), &points, |x| x.unary(op), ulps));
        }
        for exponent in [0.3, -0.75, 1.5, -3.9] {
            assert_close("Pow", &points, |x| x.pow(exponent), 6);
        }
    }
}

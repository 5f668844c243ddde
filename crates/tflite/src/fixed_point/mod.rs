//! TFLite's integer arithmetic, as expressions on `I32`. On constants they fold, which is how tables are made.
//!
//! A number with `n` integer bits has `31 - n` below the point.

pub mod functions;
mod requantize;
pub mod tables;

use crate::operand::Affine;
use kilnc_ir::{BinaryOp, Elem, Expr, Index, IntoExpr, Numbers, Result, Scalar, Tensor, Value, ensure};
pub use requantize::{Channel, Rescaling, requantized, rescaled, steps_by_tables};

pub fn int(value: i32) -> Expr {
    Scalar::from(value).into()
}

/// `a * b / 2^31`, with halves rounded up. The two are not both the least integer.
pub fn times(a: &Expr, b: impl IntoExpr) -> Expr {
    let b = b.into_expr(Elem::I32);
    (a.binary(BinaryOp::MulHigh, &b) << 1) + (((((a * b) >> 30) & 3) + 1) >> 1)
}

/// `x / 2^bits` for up to 31 bits, with halves rounded away from zero.
pub fn shifted_right(x: &Expr, bits: impl IntoExpr) -> Expr {
    let bits = bits.into_expr(Elem::I32);
    let mask = (int(1) << &bits) - 1;
    if mask.is(0.0) {
        return x.clone();
    }
    (x >> bits) + (x & &mask).above((&mask >> 1) - (x >> 31)).cast(Elem::I32)
}

/// `x * 2^bits`, saturated.
pub fn shifted_left(x: &Expr, bits: impl IntoExpr) -> Expr {
    let bits = bits.into_expr(Elem::I32);
    let most = int(i32::MAX) >> &bits;
    x.above(&most).select(int(i32::MAX), x.below(-most).select(int(i32::MIN), x << bits))
}

/// The position of the highest bit that is set, counted from 1, in a number of 32 bits that is not negative.
pub fn bit_length(x: &Expr) -> Expr {
    let mut rest = x.clone();
    let mut length = int(0);
    for bits in [16, 8, 4, 2, 1] {
        let is_long = rest.at_least(1 << bits);
        (rest, length) = (is_long.select(&rest >> bits, &rest), length + is_long.select(int(bits), 0));
    }
    length + rest.cast(Elem::I32)
}

/// `x * fraction * 2^(exponent - 31)`, rounded twice.
pub fn scaled(x: &Expr, fraction: &Expr, exponent: &Expr) -> Expr {
    shifted_right(&times(&(x << (exponent.greatest(0) & 31)), fraction), (-exponent).clamped(0, 31) & 31)
}

/// A number for each channel: a constant, if all are the same.
pub fn by_channel<T: Into<Scalar>>(elem: Elem, values: impl IntoIterator<Item = T>, channel: &Index) -> Expr {
    let table = Tensor::vector(elem, values);
    let is_uniform = table.iter().all(|value| value == table.get(0));
    match is_uniform {
        true => table.iter().next().map_or(Expr::zero(elem), Expr::from),
        false => Value::constant(table).at(std::slice::from_ref(channel)),
    }
}

/// The same for numbers that training changes. Replaceable ones get a table even if they are all the same.
pub fn trained_by_channel<T: Into<Scalar>>(
    numbers: Numbers,
    elem: Elem,
    values: impl IntoIterator<Item = T>,
    channel: &Index,
) -> Expr {
    match numbers {
        Numbers::InCode => by_channel(elem, values, channel),
        Numbers::Replaceable => numbers.table(Tensor::vector(elem, values)).at(std::slice::from_ref(channel)),
    }
}

/// `fraction * 2^(exponent - 31)`.
#[derive(Clone, Copy, Default)]
pub struct Multiplier {
    pub fraction: i32,
    pub exponent: i32,
}

impl Multiplier {
    pub fn of(real: impl Into<f64>) -> Result<Multiplier> {
        let real = real.into();
        ensure!(
            real.abs() < 2f64.powi(31),
            "the scales ask for a factor of {real:e}, which 32 bits cannot hold"
        );
        let exponent = (real.to_bits() >> 52 & 0x7ff) as i32 - 1022;
        let (fraction, exponent) = match (real * 2f64.powi(31 - exponent.max(-32))).round() as i64 {
            0x8000_0000 => (1 << 30, exponent + 1),
            fraction => (fraction as i32, exponent),
        };
        Ok(if exponent < -31 { Multiplier::default() } else { Multiplier { fraction, exponent } })
    }

    /// The product of some scales, over that of an output. TFLite Micro has no kernels for `U8`, and LiteRT's work this
    /// out in single precision.
    pub fn onto(output: Affine, factors: &[f32]) -> Result<Multiplier> {
        match output.elem {
            Elem::U8 => Multiplier::of(factors.iter().product::<f32>() / output.scale),
            _ => Multiplier::of(
                factors.iter().map(|&factor| f64::from(factor)).product::<f64>() / output.wide_scale(),
            ),
        }
    }

    pub fn real(self) -> f64 {
        f64::from(self.fraction) * 2f64.powi(self.exponent - 31)
    }

    pub fn apply(self, x: &Expr) -> Expr {
        scaled(x, &int(self.fraction), &int(self.exponent))
    }

    /// The same for a multiplier that training changes.
    pub fn apply_trained(self, x: &Expr, numbers: Numbers) -> Expr {
        scaled(x, &numbers.scalar(self.fraction), &numbers.scalar(self.exponent))
    }

    /// [`Multiplier::apply`] on a number, where shifting it left does not overflow.
    pub fn evaluate(self, x: i64) -> i64 {
        let product = ((x << self.exponent.max(0)) * i64::from(self.fraction) + (1 << 30)) >> 31;
        let bits = (-self.exponent).max(0);
        product.signum() * ((product.abs() + (1 << bits >> 1)) >> bits)
    }

    /// For an `I64`, which is rounded once. The result is an `I32`.
    pub fn apply_long(self, x: &Expr) -> Expr {
        let (fraction, bits) = self.shortened();
        ((((x * fraction) >> (bits.max(1) - 1)) + 1) >> 1).cast(Elem::I32)
    }

    /// For sums of 64 bits: a fraction of 16 bits, and how far to shift the product.
    pub fn shortened(self) -> (i64, i64) {
        ((i64::from(self.fraction) + (1 << 15)).min(i32::MAX.into()) >> 16, i64::from(15 - self.exponent))
    }
}

//! Functions of bytes as tables, and functions of 16 bits by interpolation.

use super::int;
use crate::operand::Affine;
use kilnc_ir::{Elem, Expr, Numbers, Scalar, Tensor, Value};
use std::sync::LazyLock;

/// `function` of the byte, which is computed when compiling for each of the 256.
pub fn looked_up(byte: &Expr, numbers: Numbers, function: impl Fn(Expr) -> Expr) -> Expr {
    let entry =
        |bits| function(Scalar::from_bits(byte.elem(), bits).into()).as_const().expect("constants fold");
    numbers.table(Tensor::vector(entry(0).elem(), (0..256).map(entry))).at(&[byte.cast(Elem::U8).to_index()])
}

/// Two neighbours in a table, as `I32`.
fn segment(table: &Value, position: &Expr) -> [Expr; 2] {
    let first = position.to_index().clamped(0, table.count() - 2);
    [0, 1].map(|next| table.at(&[&first + next]).cast(Elem::I32))
}

/// The logistic function at steps of 1/24, times 2^16. Each entry is moved by half the error of its chord.
static LOGISTIC: LazyLock<Tensor> = LazyLock::new(|| {
    let exact = |step: f64| 65536.0 / (1.0 + (-step / 24.0).exp());
    let entry = |n: f64| (exact(n) + (exact(n + 0.5) - (exact(n) + exact(n + 1.0)) / 2.0) / 2.0).round();
    Tensor::vector(Elem::U16, (0..255).map(|n| entry(n.into())).chain([65535.0]))
});

thread_local! {
    /// One value, so that every use shares one array.
    static LOGISTIC_VALUE: Value = Value::constant(LOGISTIC.clone());
}

/// The logistic function of `|x| / 2^bits` steps, times `2^(16 + bits)`; `last` past the table.
fn along_logistic(x: &Expr, bits: i32, last: i32) -> Expr {
    let size = x.greatest(-x);
    let [low, high] = LOGISTIC_VALUE.with(|table| segment(table, &(&size >> bits)));
    (&size >> bits)
        .at_least(255)
        .select(int(last), (&low << bits) + (size & ((1 << bits) - 1)) * (high - low))
}

/// From units of 1/12288 to 15 bits below the point.
pub fn logistic16(x: &Expr) -> Expr {
    let of_size = along_logistic(x, 9, 0x7FFF << 10);
    x.at_least(0).select(&of_size + (1 << 9), int((1 << 25) + (1 << 9) - 1) - of_size) >> 10
}

/// Likewise.
pub fn tanh16(x: &Expr) -> Expr {
    let of_size = along_logistic(x, 8, 0xFFFF << 8) - (1 << 23);
    x.at_least(0).select(&of_size + (1 << 7), int((1 << 7) - 1) - of_size) >> 8
}

/// A function in 512 pieces over the range of 16 bits.
pub struct Interpolated {
    table: Value,
    /// Whether two neighbours differ by more than 16 bits hold. The kernels let that difference wrap.
    has_a_leap: bool,
}

impl Interpolated {
    /// `function` takes and gives floats. `unit` is the scale of the results, which have no zero point.
    pub fn new(input: Affine, unit: f32, function: impl Fn(Expr) -> Expr) -> Interpolated {
        let [first, last] = [-32768, 32767].map(|stored: i32| input.scale * (stored - input.zero) as f32);
        let step = (last - first) / 512.0;
        let gain = 65536.0 / (unit * 32767.0 + unit * 32768.0);
        let steps = |x: f32| {
            function(Scalar::from(x).into()).as_const().expect("constants fold").to_f64() as f32 * gain
        };
        // Each entry is moved by half the error of its chord.
        let entry = |n: i32| {
            let at = |n: i32| first + n as f32 * step;
            let sample = steps(at(n)).round();
            let chord = ((steps(at(n + 1)) + sample) / 2.0).round();
            let error = chord - steps(at(n) + step / 2.0).round();
            if error.is_finite() { sample - (error / 2.0).round() } else { sample }
        };
        let entries =
            Vec::from_iter((0..512).map(entry).chain([steps(last).round()]).map(|entry| entry as i16));
        let has_a_leap = entries.windows(2).any(|pair| pair[1].checked_sub(pair[0]).is_none());
        Interpolated { table: Value::constant(Tensor::vector(Elem::I16, entries)), has_a_leap }
    }

    /// `x` is an `I32`, which is saturated.
    pub fn at(&self, x: &Expr) -> Expr {
        let x = x.clamped(-32768, 32767);
        let [low, high] = segment(&self.table, &((&x >> 7) + 256));
        let slope = if self.has_a_leap { (high - &low).cast(Elem::I16).cast(Elem::I32) } else { high - &low };
        ((slope * (x & 127) + 64) >> 7) + low
    }
}

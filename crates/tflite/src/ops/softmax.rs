//! Softmax along the last axis. A quantised output has a scale that the type implies.

use super::activation::{QUANTIZED, radius};
use super::prelude::*;
use crate::fixed_point::functions::Width;
use crate::fixed_point::tables::{Interpolated, looked_up};
use crate::fixed_point::{bit_length, functions};
use kilnc_nn::Grouping;

pub const OPERATORS: &[Operator] =
    &[any_size("LOG_SOFTMAX", "LogSoftmax", log_softmax), any_size("SOFTMAX", "Softmax", softmax)];

/// How far each element lies below the greatest of its row.
struct Rows {
    x: Value,
    groups: Grouping,
    most: Value,
}

impl Rows {
    fn new(cx: &mut Context, x: &Value) -> Rows {
        let groups = Grouping::new(x.shape(), |axis| axis + 1 == x.rank());
        Rows { x: x.clone(), most: groups.each(cx, BinaryOp::Max, |at| x.at(at)), groups }
    }

    fn distance(&self, at: &[Index]) -> Expr {
        self.most.at(at).cast(Elem::I32) - self.x.at(at).cast(Elem::I32)
    }

    /// `exp(-distance)` of bytes with no integer bits, and the sum of each row's with twelve.
    fn powers(&self, cx: &mut Context, multiplier: Multiplier) -> (Value, Value) {
        let power = |distance: Expr| {
            let exponent = multiplier.apply(&-distance.cast(Elem::I32));
            distance
                .cast(Elem::I64)
                .at_most(radius(5, multiplier))
                .select(functions::exp_of_negative(Width::Long, &exponent, 5), 0)
        };
        let numbers = cx.flags.numbers;
        let powers = cx.compute(Elem::I32, self.x.shape(), |at| {
            looked_up(&self.distance(at).cast(Elem::U8), numbers, power)
        });
        let totals = self.groups.each(cx, BinaryOp::Add, |at| ((powers.at(at) >> 11) + 1) >> 1);
        (powers, totals)
    }
}

/// Gives a distance five integer bits.
fn to_exponent(beta: f32, input: Affine) -> Result<Multiplier> {
    let real = (f64::from(beta) * input.wide_scale() * 2f64.powi(26)).min(i32::MAX.into());
    ensure!(real > 1.0, "beta times the input's scale is too small: {beta} and {}", input.scale);
    Multiplier::of(real)
}

/// Refuses an output that is not quantised as the kernel takes for granted.
fn expect_output(cx: &Context, scale: f32, zero: i32) -> Result<()> {
    let output = cx.output(0)?;
    ensure!(
        !output.is_quantized() || output.affine()?.is_about(scale, zero),
        "the output must have the scale {scale} and the zero point {zero}"
    );
    Ok(())
}

fn softmax(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 1..)?;
    let beta = cx.options()?.float("beta")?;
    if x.elem() == Elem::F32 {
        let sharpened = if beta == 1.0 { x.value.clone() } else { cx.map(&x, |x| x * beta) };
        return Ok(vec![kilnc_nn::softmax(cx, &sharpened, x.rank() - 1..x.rank())]);
    }
    let input = cx.typed(0, &QUANTIZED)?.affine()?;
    let elem = cx.output(0)?.elem;
    ensure!(elem == x.elem() || elem == Elem::I16, "the input is {}, and the output {elem}", x.elem());
    match x.elem() {
        Elem::I16 => expect_output(cx, 1.0 / 32768.0, 0)?,
        _ => expect_output(cx, 0.5f32.powi(elem.bits() as i32), limits_of(elem).0)?,
    }
    let rows = Rows::new(cx, &x);
    if x.elem() == Elem::I16 {
        return softmax16(
            cx,
            &rows,
            Multiplier::of(input.wide_scale() * f64::from(beta) / (10.0 / 65535.0))?,
        );
    }
    let (powers, totals) = rows.powers(cx, to_exponent(beta, input)?);
    let inverse = cx.compute_many(totals.shape(), |at| {
        <[Expr; 2]>::from(functions::reciprocal(&totals.at(at), 12)).into()
    });
    let (least, most) = limits_of(elem);
    let element = |at: &[Index]| {
        // The product is not negative, and a shift past its bits leaves 0.
        let bits = (inverse[1].at(at) + (30 - elem.bits() as i32)).clamped(0, 31);
        ((((times(&inverse[0].at(at), powers.at(at)) >> bits) + 1) >> 1) + least).least(most)
    };
    Ok(vec![cx.compute(elem, x.shape(), element)])
}

fn softmax16(cx: &mut Context, rows: &Rows, multiplier: Multiplier) -> Results {
    let of_words = |scale: f32, zero: i32| Affine { elem: Elem::I16, scale, zero };
    let exp = Interpolated::new(of_words(10.0 / 65535.0, 32767), 2.0 / 65535.0, |x| x.exp());
    let one_over_one_plus =
        Interpolated::new(of_words(1.0 / 65535.0, -32768), 2.0 / 65535.0, |x| 1.0 / (x + 1));
    let numbers = cx.flags.numbers;
    let powers = cx.compute(Elem::I16, rows.x.shape(), |at| {
        exp.at(&(multiplier.apply_trained(&-rows.distance(at), numbers) + 32767))
    });
    let totals = rows.groups.each(cx, BinaryOp::Add, |at| powers.at(at).cast(Elem::I32));
    let inverse = cx.compute_many(totals.shape(), |at| {
        let length = bit_length(&totals.at(at));
        let normal = (((totals.at(at) << (int(31) - &length)) >> 13) + 1) >> 1;
        vec![one_over_one_plus.at(&(normal - (3 << 15))), length]
    });
    let element = |at: &[Index]| {
        let halves =
            (powers.at(at).cast(Elem::I32) * inverse[0].at(at)) >> (inverse[1].at(at) - 2).clamped(0, 31);
        ((halves + 1) >> 1).clamped(0, 32767)
    };
    Ok(vec![cx.compute(Elem::I16, rows.x.shape(), element)])
}

fn log_softmax(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 1..)?;
    if x.elem() == Elem::F32 {
        return Ok(vec![kilnc_nn::log_softmax(cx, &x, x.rank() - 1..x.rank())]);
    }
    let multiplier = to_exponent(1.0, cx.typed(0, &[Elem::I8, Elem::U8])?.affine()?)?;
    let (least, most) = limits_of(x.elem());
    expect_output(cx, 1.0 / 16.0, most)?;
    let rows = Rows::new(cx, &x);
    let back = Multiplier::of(1.0 / multiplier.real())?;
    let (_, totals) = rows.powers(cx, multiplier);
    let logarithms = cx.map(&totals, |total| functions::logarithm(&total));
    let element = |at: &[Index]| {
        let below = -rows.distance(at);
        let logarithm = logarithms.at(at);
        let farthest = back.apply(&(&logarithm + i32::MIN)).greatest(-radius(5, multiplier) - 1);
        let steps = shifted_right(&(multiplier.apply(&below) - logarithm), 22) + most;
        below.above(farthest).select(steps.clamped(least, most), least)
    };
    Ok(vec![cx.compute(x.elem(), x.shape(), element)])
}

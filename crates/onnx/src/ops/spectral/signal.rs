//! Signal processing: DFT, STFT, the cosine windows and MelWeightMatrix.

use crate::ops::prelude::*;
use kilnc_ir::Region;
use kilnc_nn::fft::{Complex, conjugate, load, tabulate, transform, zero_unless};
use kilnc_nn::movement::replaced;
use std::f64::consts::{LN_10, TAU};

pub const OPERATORS: &[Operator] = &[
    op("DFT", dft),
    op("STFT", stft),
    op("HannWindow", |cx| window(cx, &[0.5, -0.5])),
    op("HammingWindow", |cx| {
        let coefficient = |name, before_opset_29| cx.opt_float(name).map_or(before_opset_29, f64::from);
        window(cx, &[coefficient("alpha", 25.0 / 46.0), -coefficient("beta", 21.0 / 46.0)])
    }),
    op("BlackmanWindow", |cx| window(cx, &[0.42, -0.5, 0.08])),
    op("MelWeightMatrix", mel_weight_matrix),
];

/// Whether the last axis holds real and imaginary parts, not only real ones.
fn is_complex(signal: &Value) -> Result<bool> {
    match signal.shape()[signal.rank() - 1].as_const() {
        Some(parts @ (1 | 2)) => Ok(parts == 2),
        _ => bail_on_shapes!(
            "the signal has shape {}, and its last extent must be 1 or 2",
            list(signal.shape())
        ),
    }
}

fn sample(signal: &Value, at: &[Index], is_complex: bool) -> Complex<Expr> {
    let part = |n: usize| signal.at(&[at, &shape![n]].concat()).cast(Elem::F64);
    [part(0), if is_complex { part(1) } else { Expr::zero(Elem::F64) }]
}

fn interleaved(part: &Index, [real, imaginary]: Complex<Expr>) -> Expr {
    part.equals(0).select(real, imaginary)
}

fn dft(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let axis = match cx.opt_int("axis") {
        Some(axis) => cx.normal_axis(axis, x.rank())?.into(),
        None if cx.has_input(2) => cx.index(2).and_then(|axis| cx.normal_axes(&[axis], x.rank()))?.remove(0),
        None => Index::from(x.rank() - 2),
    };
    let cause = || "the last axis holds real and imaginary parts, and cannot be transformed".to_string();
    cx.check(axis.below(x.rank() - 1), Status::IndexOutOfRange, cause)?;
    Ok(match axis.as_usize() {
        Some(axis) => dft_along(cx, &x, axis, true)?,
        None => dft_along_any(cx, &x, &axis, 0)?,
    }
    .into())
}

/// A branch for each axis from `first` on, so that each transform knows its strides.
fn dft_along_any(cx: &mut Context, x: &Value, axis: &Index, first: usize) -> Result<Value> {
    if first == x.rank() - 2 {
        return dft_along(cx, x, first, false);
    }
    let (then, here) = cx.region(|cx| dft_along(cx, x, first, false))?;
    let (otherwise, later) = cx.region(|cx| dft_along_any(cx, x, axis, first + 1))?;
    let then = Region { results: vec![here], ..then };
    let otherwise = Region { results: vec![later], ..otherwise };
    Ok(cx.branch(axis.equals(first), then, otherwise).expect("the arms agree in type and rank").remove(0))
}

/// `is_certain` says that this is the axis, so that a length which cannot work refuses the model.
fn dft_along(cx: &mut Context, x: &Value, axis: usize, is_certain: bool) -> Result<Value> {
    let is_inverse = cx.flag("inverse");
    let is_onesided = cx.flag("onesided");
    let is_complex = is_complex(x)?;
    ensure!(!is_onesided || is_inverse || !is_complex, "a one-sided transform needs a real signal");
    let gives_half = is_onesided && !is_inverse;
    let takes_half = is_onesided && is_inverse;
    let outer = &x.shape()[..x.rank() - 1];
    let given = &x.shape()[axis];
    let length = match cx.has_input(1) {
        true => cx.index(1)?,
        false if takes_half => (given - 1) * 2,
        false => given.clone(),
    };
    if is_certain {
        cx.check(length.above(0), Status::InvalidValue, || format!("the transform's length is {length}"))?;
    } else if !length.above(0).is(1.0) {
        cx.kernel(|kernel| kernel.require(length.above(0), Status::InvalidValue));
    }
    let length = length.greatest(1);
    let bins = cx.extent(if gives_half { &length / 2 + 1 } else { length.clone() }, 0, axis)?;
    let length = if gives_half { cx.bounded(length, &(bins.capacity() * 2))? } else { bins.clone() };
    let others = replaced(outer, axis, 1);
    cx.check_limits(Elem::F64, &replaced(outer, axis, &length))?;

    // The inverse transform is the conjugate of the transform of the conjugate.
    let oriented = |value: Complex<Expr>| if is_inverse { conjugate(value) } else { value };
    let signal = tabulate(cx, &shape![Index::product(&others), &length], |at| {
        let source = if takes_half { at[1].least(&length - &at[1]) } else { at[1].clone() };
        let [real, imaginary] = sample(x, &replaced(&at[0].unflatten(&others), axis, &source), is_complex);
        let imaginary = source.equals(&at[1]).select(&imaginary, -&imaginary);
        oriented(zero_unless(source.below(given), [real, imaginary]))
    });
    let spectrum = transform(cx, signal)?;
    let shape = [replaced(outer, axis, bins), shape![if takes_half { 1 } else { 2 }]].concat();
    Ok(cx.compute(x.elem(), &shape, |at| {
        let (part, at) = at.split_last().expect("the axis of parts");
        let row = Index::flatten(&replaced(at, axis, 0), &others);
        let value = interleaved(part, oriented(load(&spectrum, &shape![row, &at[axis]])));
        if is_inverse { value / &length } else { value }
    }))
}

fn stft(cx: &mut Context) -> Result<Outputs> {
    // PyTorch leaves out the last axis of a real signal.
    let x = cx.ranked(0, 2..=3)?;
    let x = if x.rank() == 2 { cx.reshape(&x, &[x.shape(), &shape![1]].concat()) } else { x };
    let batch = &x.shape()[0];
    let samples = &x.shape()[1];
    let is_complex = is_complex(&x)?;
    let step = cx.index(1)?;
    let weights = cx.has_input(2).then(|| cx.ranked(2, 1..=1)).transpose()?;
    let length = match (&weights, cx.has_input(3).then(|| cx.index(3)).transpose()?) {
        (Some(weights), Some(length)) => {
            cx.same_extent(&weights.count(), &length, "the window's length and frame_length")?;
            weights.count()
        }
        (Some(weights), None) => weights.count(),
        (None, length) => length.unwrap_or(samples.clone()),
    };
    cx.check(step.above(0), Status::InvalidValue, || format!("frame_step is {step}, and must be positive"))?;
    let cause = || format!("a frame of {length} samples does not fit a signal of {samples}");
    cx.check((&length - 1).within(samples), Status::ShapeMismatch, cause)?;
    let step = step.greatest(1);
    let length = cx.bounded(length.clone(), &samples.capacity())?;
    let frames = cx.extent_up_to((samples - &length).greatest(0) / &step + 1, &samples.capacity(), 0, 1)?;
    let bins = if cx.flag("onesided") { &length / 2 + 1 } else { length.clone() };

    let rows = shape![batch, &frames];
    let signal = tabulate(cx, &shape![Index::product(&rows), &length], |at| {
        let row = at[0].unflatten(&rows);
        let value =
            sample(&x, &shape![&row[0], (&row[1] * &step + &at[1]).clamped(0, samples - 1)], is_complex);
        value.map(|part| {
            weights.iter().fold(part, |part, weights| part * weights.at(&at[1..]).cast(Elem::F64))
        })
    });
    let spectrum = transform(cx, signal)?;
    let bin =
        |at: &[Index]| interleaved(&at[3], load(&spectrum, &shape![Index::flatten(&at[..2], &rows), &at[2]]));
    Ok(cx.compute(x.elem(), &shape![batch, &frames, bins, 2], bin).into())
}

fn output_elem(cx: &Context) -> Result<Elem> {
    match cx.data_type("output_datatype")? {
        Some(DataType::Elem(elem)) => Ok(elem),
        _ => bail!("attribute 'output_datatype' must name a type of numbers"),
    }
}

/// The sum of `coefficients[k] * cos(k * angle)`.
fn window(cx: &mut Context, coefficients: &[f64]) -> Result<Outputs> {
    let size = cx.index(0)?;
    let elem = output_elem(cx)?;
    let size = cx.extent(size, 0, 0)?;
    let period = if cx.flag("periodic") { size.clone() } else { &size - 1 };
    let weights = cx.compute(elem, &[size], |at| {
        let angle = Expr::from(&at[0]).cast(Elem::F64) * TAU / period;
        let harmonics = coefficients.iter().enumerate().skip(1);
        harmonics.fold(Expr::float(Elem::F64, coefficients[0]), |total, (k, &weight)| {
            total + (&angle * k as f64).cos() * weight
        })
    });
    Ok(weights.into())
}

fn mel_weight_matrix(cx: &mut Context) -> Result<Outputs> {
    let bands = cx.index(0)?;
    let length = cx.index(1)?;
    let rate = cx.index(2)?;
    let elem = output_elem(cx)?;
    let cause = || "dft_length must not be negative, and sample_rate must be positive".to_string();
    cx.check(length.at_least(0).and(rate.above(0)), Status::InvalidValue, cause)?;
    let shape = cx.output_shape(&[&length / 2 + 1, bands])?;
    let mel = |hertz: Expr| (hertz.cast(Elem::F64) / 700).unary(UnaryOp::Log1p) * (2595.0 / LN_10);
    let lowest = mel(cx.scalar(3)?);
    let highest = mel(cx.scalar(4)?);
    let corner_count = &shape[1] + 2;
    let corners = cx.compute(Elem::F64, &shape![&corner_count], |at| {
        let mel = (&highest - &lowest) / &corner_count * &at[0] + &lowest;
        ((mel * (LN_10 / 2595.0)).unary(UnaryOp::Expm1) * 700 * (&length + 1) / &rate).floor()
    });
    let triangles = cx.compute(elem, &shape, |at| {
        let bin = Expr::from(&at[0]).cast(Elem::F64);
        let [low, peak, high] = [0, 1, 2].map(|n| at!(corners[&at[1] + n]));
        let rising = bin.above(&low).select((&bin - &low) / (&peak - &low), 0);
        let falling = bin.below(&high).select((&high - &bin) / (&high - &peak), 0);
        bin.below(&peak).select(rising, bin.above(&peak).select(falling, 1))
    });
    Ok(triangles.into())
}

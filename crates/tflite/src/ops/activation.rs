//! Functions of one element.

use super::complex;
use super::prelude::*;
use crate::fixed_point::functions::Width;
use crate::fixed_point::tables::{Interpolated, logistic16, looked_up, tanh16};
use crate::fixed_point::{functions, scaled};

pub const OPERATORS: &[Operator] = &[
    any_size("ABS", "Abs", abs),
    any_size("CAST", "Cast", cast),
    any_size("CEIL", "Ceil", |cx| real(cx, |x| x.ceil())),
    any_size("COS", "Cos", |cx| real(cx, |x| x.cos())),
    any_size("DEQUANTIZE", "DequantizeLinear", dequantize),
    any_size("ELU", "Elu", elu),
    any_size("EXP", "Exp", |cx| tabulated(cx, |x| x.exp())),
    any_size("FAKE_QUANT", "", fake_quantize),
    any_size("FLOOR", "Floor", |cx| real(cx, |x| x.floor())),
    any_size("GELU", "Gelu", gelu),
    any_size("HARD_SWISH", "HardSwish", hard_swish),
    any_size("LEAKY_RELU", "LeakyRelu", leaky_relu),
    any_size("LOG", "Log", logarithm),
    any_size("LOGICAL_NOT", "Not", |cx| plain(cx, &[Elem::Bool], |x| !x)),
    any_size("LOGISTIC", "Sigmoid", |cx| saturating(cx, false)),
    any_size("NEG", "Neg", negate),
    any_size("QUANTIZE", "QuantizeLinear", quantize),
    any_size("RELU", "Relu", |cx| rectifier(cx, Activation::RELU)),
    any_size("RELU6", "Clip", |cx| rectifier(cx, Activation(0.0, 6.0))),
    any_size("RELU_0_TO_1", "Clip", |cx| rectifier(cx, Activation(0.0, 1.0))),
    any_size("RELU_N1_TO_1", "Clip", |cx| rectifier(cx, Activation(-1.0, 1.0))),
    any_size("ROUND", "Round", |cx| real(cx, |x| x.round_even())),
    any_size("RSQRT", "", inverse_root),
    any_size("SIGN", "Sign", |cx| plain(cx, &[Elem::F32, Elem::F64, Elem::I32], sign)),
    any_size("SIN", "Sin", |cx| real(cx, |x| x.sin())),
    any_size("SQRT", "Sqrt", square_root),
    any_size("SQUARE", "Pow", |cx| real(cx, |x| &x * &x)),
    any_size("TANH", "Tanh", |cx| saturating(cx, true)),
];

/// The limits that a layer's own activation puts on real values.
#[derive(Clone, Copy, PartialEq)]
pub struct Activation(f32, f32);

impl Activation {
    pub const NONE: Activation = Activation(f32::NEG_INFINITY, f32::INFINITY);
    const RELU: Activation = Activation(0.0, f32::INFINITY);

    pub fn of(options: &NodeOptions) -> Result<Activation> {
        Activation::of_code(options.int("fused_activation_function")?)
    }

    pub fn of_code(code: i64) -> Result<Activation> {
        let known = [Activation::NONE, Activation::RELU, Activation(-1.0, 1.0), Activation(0.0, 6.0)];
        known.get(code as usize).copied().ok_or_else(|| {
            Error::new(format!("the fused activation {code} is no rectifier, and TFLite's kernels ignore it"))
                .remedy("convert the model with the activation as a layer of its own")
        })
    }

    /// On floats, and on integers that are not quantised.
    pub fn apply(self, x: Expr) -> Expr {
        let x = if self.0.is_finite() { x.greatest(self.0) } else { x };
        if self.1.is_finite() { x.least(self.1) } else { x }
    }

    /// At the end of a layer, where TFLite's kernels also turn an infinity into the greatest float.
    pub fn apply_fused(self, x: Expr) -> Expr {
        if !x.elem().is_float() {
            return self.apply(x);
        }
        Activation(self.0.max(f32::MIN), self.1.min(f32::MAX)).apply(x)
    }

    pub fn has_floor(self) -> bool {
        self.0.is_finite()
    }

    pub fn has_ceiling(self) -> bool {
        self.1.is_finite()
    }

    pub fn drops_negatives(self) -> bool {
        self.0 == 0.0
    }

    pub fn without_floor(self) -> Activation {
        Activation(f32::NEG_INFINITY, self.1)
    }

    pub fn limits(self, output: Affine) -> Limits {
        (output.nearest(self.0), output.nearest(self.1))
    }
}

pub const QUANTIZED: [Elem; 3] = [Elem::I8, Elem::U8, Elem::I16];

/// The quantisation of input 0 and of the output.
pub fn affines(cx: &mut Context) -> Result<(Affine, Affine)> {
    let from = cx.typed(0, &QUANTIZED)?.affine()?;
    let to = cx.output(0)?.affine()?;
    ensure!(from.elem == to.elem, "the input is {}, and the output {}", from.elem, to.elem);
    Ok((from, to))
}

/// Refuses a change of quantisation, for an operator that passes stored values on as they are.
pub fn expect_same_scale(cx: &mut Context) -> Result<()> {
    if !cx.input(0)?.is_quantized() || !cx.output(0)?.is_quantized() {
        return Ok(());
    }
    let (from, to) = affines(cx)?;
    ensure!(
        to.is_about(from.scale, from.zero),
        "the output must have the scale and the zero point of the input"
    );
    Ok(())
}

fn plain(cx: &mut Context, elems: &[Elem], function: impl FnOnce(Expr) -> Expr) -> Results {
    let x = cx.typed(0, elems)?;
    Ok(vec![cx.map(&x, function)])
}

fn is_float(cx: &mut Context) -> Result<bool> {
    Ok(cx.input(0)?.elem() == Elem::F32)
}

/// A function of the centred input that gives the stored output. For bytes it is a table.
fn on_steps(cx: &mut Context, from: Affine, function: impl Fn(Expr) -> Expr) -> Results {
    let of_stored = |stored: Expr| function(from.centred(stored));
    let numbers = cx.flags.numbers;
    plain(cx, &QUANTIZED, |x| {
        if from.elem.bits() == 8 { looked_up(&x, numbers, of_stored) } else { of_stored(x) }
    })
}

/// A function of real values. TFLite Micro has it for floats only; on bytes it is the table that LiteRT makes.
fn real(cx: &mut Context, function: impl Fn(Expr) -> Expr) -> Results {
    if !cx.input(0)?.is_quantized() {
        return plain(cx, &[Elem::F32], function);
    }
    let (from, to) = affines(cx)?;
    on_steps(cx, from, |x| {
        let steps = function(x.cast(Elem::F32) * from.scale) * (1.0 / to.scale);
        to.saturated(nearest_step(steps))
    })
}

/// [`real`], for a function that LiteRT interpolates in a table where the input has 16 bits.
fn tabulated(cx: &mut Context, function: impl Fn(Expr) -> Expr) -> Results {
    let x = cx.input(0)?;
    if x.elem() != Elem::I16 || !x.is_quantized() || !cx.is_exact {
        return real(cx, function);
    }
    let (from, to) = affines(cx)?;
    ensure!(to.zero == 0, "an output of 16 bits must have the zero point 0");
    let table = Interpolated::new(from, to.scale, function);
    plain(cx, &QUANTIZED, |x| table.at(&x.cast(Elem::I32)).cast(Elem::I16))
}

/// A quantised input that is not positive gives the least result.
fn logarithm(cx: &mut Context) -> Results {
    if !cx.input(0)?.is_quantized() {
        return real(cx, |x| x.log());
    }
    let (_, to) = affines(cx)?;
    tabulated(cx, |x| x.above(0).select(x.log(), to.range().0 as f32 * to.scale))
}

fn negate(cx: &mut Context) -> Results {
    if cx.input(0)?.is_quantized() {
        if !cx.is_exact {
            return real(cx, |x| -x);
        }
        let (from, to) = affines(cx)?;
        if !to.is_about(from.scale, -from.zero) {
            cx.warn_of_a_quirk_in(
                "LiteRT",
                "negates the stored values, whatever their scales and zero points",
            );
        }
    }
    plain(cx, &[Elem::F32, Elem::I8, Elem::I16, Elem::I32, Elem::I64], |x| -x)
}

/// Checks that a quantised input stands for no negative number.
fn expect_no_negative(cx: &mut Context, from: Affine) -> Result<()> {
    let x = cx.input(0)?;
    let holds = |at: &[Index]| x.at(at).at_least(from.zero);
    cx.check_all(x.shape(), holds, Status::InvalidValue, || "the input is negative".into())
}

/// LiteRT rounds a quantised root down.
fn square_root(cx: &mut Context) -> Results {
    if !cx.input(0)?.is_quantized() || !cx.is_exact {
        return real(cx, |x| x.sqrt());
    }
    let (from, to) = affines(cx)?;
    expect_no_negative(cx, from)?;
    on_steps(cx, from, |x| {
        let steps = (x.greatest(0).cast(Elem::F32) * from.scale).sqrt() / to.scale;
        to.saturated(steps.least(1 << 17).cast(Elem::I32))
    })
}

fn sign(x: Expr) -> Expr {
    x.is_nan().select(&x, x.above(0).cast(x.elem()) - x.below(0).cast(x.elem()))
}

/// Rounds floats to the levels of a quantised type. Its range is first moved so that 0 is one of them.
fn fake_quantize(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let least = options.float("min")?;
    let most = options.float("max")?;
    let bits = options.positive("num_bits")?;
    ensure!(bits < 31 && least < most, "{bits} bits from {least} to {most} are no quantised type");
    let last = ((1 << bits) - 1) as f32;
    let scale = (most - least) / last;
    let zero = (-least / scale).clamp(0.0, last).round();
    let low = -zero * scale;
    plain(cx, &[Elem::F32], |x| {
        let steps = (x.clamped(low, (last - zero) * scale) - low) * (1.0 / scale);
        steps.unary(UnaryOp::RoundAway) * scale + low
    })
}

/// Halves go away from zero.
pub fn nearest_step(steps: Expr) -> Expr {
    const FAR: f64 = 1e6;
    // Adding the float below a half never carries one that is less than a half over.
    let steps = steps.clamped(-FAR, FAR);
    (&steps + steps.below(0).select(Expr::float(Elem::F32, (-0.5f32).next_up().into()), 0.5f32.next_down()))
        .cast(Elem::I32)
}

fn cast(cx: &mut Context) -> Results {
    // They repeat the types of the tensors.
    cx.ignore(&["in_data_type", "out_data_type"]);
    let x = cx.input(0)?;
    let output = cx.output(0)?;
    let converted = |element: Expr| match (x.declared.is_complex, output.is_complex) {
        (true, false) => complex::parts(&element)[0].cast(output.elem),
        (false, true) => complex::joined([element, Expr::zero(Elem::F32)]),
        _ => element.cast(output.elem),
    };
    Ok(vec![cx.map(&x, converted)])
}

fn quantize(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let to = cx.output(0)?.affine()?;
    if x.elem() == Elem::F32 {
        ensure!(to.elem.bits() <= 16, "floats cannot be quantised to {}", to.elem);
        let destination = Destination::new(cx, to, Activation::NONE);
        let scale = cx.flags.numbers.scalar(to.scale);
        return Ok(vec![cx.map(&x, |x| destination.stored(nearest_step(x / scale)).cast(to.elem))]);
    }
    let from = x.affine()?;
    Ok(vec![converted(
        cx,
        &x,
        from,
        to,
        Multiplier::of(from.wide_scale() / to.wide_scale())?,
        Activation::NONE,
    )])
}

/// The same real values under another scale.
pub fn converted(
    cx: &mut Context,
    x: &Value,
    from: Affine,
    to: Affine,
    multiplier: Multiplier,
    activation: Activation,
) -> Value {
    let destination = Destination::new(cx, to, activation);
    let numbers = destination.numbers;
    cx.map(x, |x| {
        let stored = if multiplier.real() == 1.0 && !numbers.are_replaceable() {
            destination.clamped(x.cast(Elem::I32) + to.zero.wrapping_sub(from.zero))
        } else {
            destination.rescaled(&from.centred_by(x, numbers), from.range(), multiplier)
        };
        stored.cast(to.elem)
    })
}

fn dequantize(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    Ok(vec![dequantized(cx, &x)?])
}

pub fn dequantized(cx: &mut Context, x: &Operand) -> Result<Value> {
    if x.elem().is_float() {
        return Ok(cx.map(x, |x| x.cast(Elem::F32)));
    }
    if let Some(blocks) = &x.declared.blocks {
        return blocks.dequantized(cx, x);
    }
    let scales = &x.declared.scales;
    let axis =
        if scales.scales.len() > 1 { Some(cx.normal_axis(scales.axis as i64, x.rank())?) } else { None };
    let channels = match axis {
        Some(axis) => x.shape()[axis].as_usize().ok_or_else(|| x.declared.size_is_computed())?,
        None => 1,
    };
    let affines = x.declared.along(scales.axis, channels)?;
    let numbers = cx.flags.numbers;
    Ok(cx.compute(Elem::F32, x.shape(), |at| {
        let channel = axis.map_or(0.into(), |axis| at[axis].clone());
        let zero = trained_by_channel(numbers, x.elem(), affines.iter().map(|own| own.zero), &channel);
        kilnc_nn::dequantized(
            x.at(at),
            trained_by_channel(numbers, Elem::F32, affines.iter().map(|own| own.scale), &channel),
            Some(zero),
        )
    }))
}

fn rectifier(cx: &mut Context, activation: Activation) -> Results {
    if is_float(cx)? {
        return real(cx, |x| activation.apply(x));
    }
    let x = cx.input(0)?;
    let (from, to) = affines(cx)?;
    Ok(vec![converted(cx, &x, from, to, Multiplier::onto(to, &[from.scale])?, activation)])
}

fn abs(cx: &mut Context) -> Results {
    if !cx.input(0)?.is_quantized() {
        return plain(cx, &[Elem::F32, Elem::I16, Elem::I32], |x| x.abs());
    }
    let (from, to) = affines(cx)?;
    let multiplier = Multiplier::of(from.wide_scale() / to.wide_scale())?;
    on_steps(cx, from, |x| to.saturated(multiplier.apply(&x.greatest(-&x))))
}

fn elu(cx: &mut Context) -> Results {
    let is_float = is_float(cx)?;
    real(cx, |x| x.below(0).select(if is_float { x.unary(UnaryOp::Expm1) } else { x.exp() - 1 }, &x))
}

fn gelu(cx: &mut Context) -> Results {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
    let is_approximate = cx.options()?.flag("approximate")?;
    // In a table the gate keeps its precision near 0, as LiteRT's does.
    let precision = if cx.input(0)?.is_quantized() && cx.is_exact { Elem::F64 } else { Elem::F32 };
    tabulated(cx, |x| {
        let gate = if is_approximate {
            ((&x * 0.044715 * &x * &x + &x) * FRAC_2_PI.sqrt()).tanh() + 1
        } else {
            ((&x * FRAC_1_SQRT_2).cast(precision).erf() + 1).cast(Elem::F32)
        };
        x * 0.5 * gate
    })
}

fn leaky_relu(cx: &mut Context) -> Results {
    let alpha = cx.options()?.float("alpha")?;
    if is_float(cx)? {
        return real(cx, |x| x.above(0).select(&x, &x * alpha));
    }
    let (from, to) = affines(cx)?;
    let above = Multiplier::onto(to, &[from.scale])?;
    let below = Multiplier::onto(to, &[from.scale, alpha])?;
    on_steps(cx, from, |x| {
        let side = |range, multiplier| rescaled(&x, range, multiplier, to.zero, limits_of(to.elem));
        x.at_least(0).select(side((0, from.range().1), above), side((from.range().0, 0), below)).cast(to.elem)
    })
}

fn inverse_root(cx: &mut Context) -> Results {
    const EXTRA_BITS: i32 = 20;
    if is_float(cx)? {
        return real(cx, |x| 1.0 / x.sqrt());
    }
    let (from, to) = affines(cx)?;
    expect_no_negative(cx, from)?;
    let multiplier = Multiplier::of(1.0 / (from.wide_scale().sqrt() * to.wide_scale()))?;
    on_steps(cx, from, |x| {
        let (fraction, exponent) = functions::inverse_root(&x);
        let root = scaled(&int(1), &fraction, &(exponent + EXTRA_BITS));
        let steps = Multiplier { exponent: multiplier.exponent - EXTRA_BITS, ..multiplier }.apply(&root);
        to.saturated(x.equals(0).select(int(1 << 16), steps))
    })
}

fn hard_swish(cx: &mut Context) -> Results {
    let on_reals = |x: Expr| &x * (&x + 3).clamped(0, 6) / 6;
    if is_float(cx)? {
        return real(cx, on_reals);
    }
    cx.typed(0, &[Elem::I8, Elem::U8])?;
    let (from, to) = affines(cx)?;
    let fine = from.wide_scale() / 128.0;
    if fine >= to.wide_scale() {
        // TFLite has no kernel for so fine an output.
        return real(cx, on_reals);
    }
    let to_output = Multiplier::of(fine / to.wide_scale())?;
    let to_gate = Multiplier::of(fine / (3.0 / 32768.0))?;
    let times16 = |x: Expr, multiplier: Multiplier| (x * multiplier.shortened().0 + (1 << 14)) >> 15;
    let left16 = |x: Expr, bits: i32| (x.cast(Elem::I64) << bits).clamped(-32768, 32767).cast(Elem::I32);
    on_steps(cx, from, |x| {
        let x = x * 128;
        let gate = match to_gate.exponent {
            bits @ 1.. => left16(times16(left16(x.clone(), bits - 1), to_gate), 1),
            bits => shifted_right(&times16(x.clone(), to_gate), -bits),
        };
        to.saturated(shifted_right(
            &(((gate + 32768) >> 1) * times16(x, to_output) / 32768),
            -to_output.exponent,
        ))
    })
}

/// The greatest distance from zero that fits so many integer bits, once it is shifted left.
pub fn radius(integer_bits: i32, multiplier: Multiplier) -> i64 {
    (f64::from((1 << integer_bits) - 1) * 2f64.powi(31 - integer_bits - multiplier.exponent)) as i64
}

/// From this scale of a byte on, TFLite Micro's LOGISTIC and TANH saturate too early, at last even for an input of 0.
const COARSE_SCALE: f32 = 4.0;

/// LOGISTIC or TANH. TFLite Micro's arithmetic holds for the usual scales, and the others go through real values.
fn saturating(cx: &mut Context, is_tanh: bool) -> Results {
    let on_reals = |x: Expr| if is_tanh { x.tanh() } else { x.sigmoid() };
    if !matches!(cx.input(0)?.elem(), Elem::I8 | Elem::I16) {
        return real(cx, on_reals);
    }
    let (from, to) = affines(cx)?;
    let has_usual_scales = match from.elem {
        Elem::I16 => to.is_about(1.0 / 32768.0, 0),
        _ if is_tanh => from.scale < COARSE_SCALE && to.is_about(1.0 / 128.0, 0),
        _ => from.scale < COARSE_SCALE && to.is_about(1.0 / 256.0, -128),
    };
    if !has_usual_scales {
        return real(cx, on_reals);
    }
    if from.elem == Elem::I16 {
        let Some((factor, bits)) = to_table_units(from.scale, is_tanh) else { return real(cx, on_reals) };
        let function = if is_tanh { tanh16 } else { logistic16 };
        return plain(cx, &QUANTIZED, |x| {
            function(&((x.cast(Elem::I32) * factor + (1 << bits >> 1)) >> bits)).cast(Elem::I16)
        });
    }
    let multiplier = Multiplier::of(from.wide_scale() * 2f64.powi(27))?;
    let radius = radius(4, multiplier).min(256);
    on_steps(cx, from, |x| {
        let argument = multiplier.apply(&x);
        let steps = match is_tanh {
            true => shifted_right(&functions::tanh(Width::Long, &argument, 4), 24),
            false => shifted_right(&functions::logistic(Width::Long, &argument, 4), 23) - 128,
        };
        x.at_most(-radius)
            .select(int(-128), x.at_least(radius).select(int(127), steps.clamped(-128, 127)))
            .cast(Elem::I8)
    })
}

/// A factor, and the bits to shift right by, that give an input of 16 bits the units of [`logistic16`].
fn to_table_units(scale: f32, is_tanh: bool) -> Option<(i32, i32)> {
    let power = scale.log2().round();
    if (scale.log2() - power).abs() < 1e-3 && (power == -12.0 || (is_tanh && power == -11.0)) {
        return Some((3 << (power as i32 + 12), 0));
    }
    let factor = |bits: i32| f64::from(scale) * 12288.0 * 2f64.powi(bits);
    let bits = (0..31).find(|&bits| factor(bits) > 32767.0 / 2.0)?;
    (factor(bits) < 65535.0).then(|| (factor(bits) as i32, bits))
}

//! Functions of several elements, under broadcasting.

use super::activation::QUANTIZED;
use super::addition::Aligned;
use super::complex;
use super::prelude::*;
use crate::fixed_point::{bit_length, functions, scaled};
use kilnc_nn::broadcast_at;
use kilnc_nn::sizes::whole_number;

pub const OPERATORS: &[Operator] = &[
    any_size("ADD", "Add", |cx| add(cx, BinaryOp::Add)),
    any_size("ADD_N", "Sum", add_all),
    any_size("ATAN2", "", |cx| plain(cx, &[Elem::F32, Elem::F64], angle)),
    any_size("DIV", "Div", divide),
    any_size("EQUAL", "Equal", |cx| compare(cx, |a, b| a.equals(b))),
    any_size("FLOOR_DIV", "", floor_divide),
    any_size("FLOOR_MOD", "Mod", floor_modulo),
    any_size("GREATER", "Greater", |cx| compare(cx, |a, b| a.above(b))),
    any_size("GREATER_EQUAL", "GreaterOrEqual", |cx| compare(cx, |a, b| a.at_least(b))),
    any_size("LESS", "Less", |cx| compare(cx, |a, b| a.below(b))),
    any_size("LESS_EQUAL", "LessOrEqual", |cx| compare(cx, |a, b| a.at_most(b))),
    any_size("LOGICAL_AND", "And", |cx| plain(cx, &[Elem::Bool], |a, b| a.and(b))),
    any_size("LOGICAL_OR", "Or", |cx| plain(cx, &[Elem::Bool], |a, b| a.or(b))),
    any_size("MAXIMUM", "Max", |cx| plain(cx, &ORDERED, |a, b| a.greatest(b))),
    any_size("MINIMUM", "Min", |cx| plain(cx, &ORDERED, |a, b| a.least(b))),
    any_size("MUL", "Mul", multiply),
    any_size("NOT_EQUAL", "", |cx| compare(cx, |a, b| !a.equals(b))),
    any_size("POW", "Pow", |cx| unscaled(cx, |a, b| a.pow(b))),
    any_size("PRELU", "PRelu", prelu),
    any_size("SELECT", "Where", select_rows),
    any_size("SELECT_V2", "Where", select),
    any_size("SQUARED_DIFFERENCE", "", squared_difference),
    any_size("SUB", "Sub", |cx| add(cx, BinaryOp::Sub)),
];

const NUMBERS: [Elem; 6] = [Elem::F32, Elem::I8, Elem::I16, Elem::I32, Elem::I64, Elem::U32];
pub const ORDERED: [Elem; 8] =
    [Elem::F32, Elem::I32, Elem::I64, Elem::U32, Elem::I16, Elem::I8, Elem::U8, Elem::Bool];

fn binary(cx: &mut Context, elems: &[Elem], function: impl FnOnce(Expr, Expr) -> Result<Expr>) -> Results {
    let a = cx.typed(0, elems)?;
    let b = cx.typed(1, &[a.elem()])?;
    let shape = cx.broadcast(&[a.shape(), b.shape()])?;
    let mut outcome = Ok(());
    cx.check_limits(a.elem(), &shape)?;
    let results = cx.compute_many(&shape, |at| {
        let result = function(broadcast_at(&a, &shape, at), broadcast_at(&b, &shape, at));
        Vec::from_iter(result.map_err(|error| outcome = Err(error)))
    });
    outcome.map(|()| results)
}

pub fn plain(cx: &mut Context, elems: &[Elem], function: impl FnOnce(Expr, Expr) -> Expr) -> Results {
    binary(cx, elems, |a, b| Ok(function(a, b)))
}

/// A function that has no quantised kernel.
fn unscaled(cx: &mut Context, function: impl FnOnce(Expr, Expr) -> Expr) -> Results {
    let is_quantized = cx.input(0)?.is_quantized() || cx.input(1)?.is_quantized();
    ensure!(!is_quantized, "the operator takes no quantised values");
    plain(cx, &NUMBERS, function)
}

/// Those of the two inputs and the output, if they are quantised.
fn affines(cx: &mut Context) -> Result<Option<[Affine; 3]>> {
    let first = cx.input(0)?;
    let is_plain_word = first.elem() == Elem::I16 && !first.is_quantized() && !cx.output(0)?.is_quantized();
    if is_plain_word || !QUANTIZED.contains(&first.elem()) {
        return Ok(None);
    }
    let all = [cx.input(0)?.affine()?, cx.input(1)?.affine()?, cx.output(0)?.affine()?];
    ensure!(all[0].elem == all[2].elem, "the input is {}, and the output {}", all[0].elem, all[2].elem);
    Ok(Some(all))
}

/// The operation on real values, which the optimiser takes back to integers in its own way.
fn through_reals(
    cx: &mut Context,
    [p, q, output]: [Affine; 3],
    activation: Activation,
    op: BinaryOp,
) -> Results {
    let real = |stored: Expr, own: Affine| {
        kilnc_nn::dequantized(stored, Scalar::from(own.scale).into(), Some(int(own.zero)))
    };
    plain(cx, &QUANTIZED, |a, b| {
        let result = activation.apply(real(a, p).binary(op, &real(b, q)));
        kilnc_nn::saturated(result / output.scale, Some(int(output.zero)), output.elem)
    })
}

fn add(cx: &mut Context, op: BinaryOp) -> Results {
    let activation = Activation::of(&cx.options()?)?;
    // It picks another rounding in LiteRT, and TFLite Micro does not look at it.
    cx.ignore(&["pot_scale_int16"]);
    let sign = if op == BinaryOp::Add { 1 } else { -1 };
    match affines(cx)? {
        None => plain(cx, &NUMBERS, |a, b| activation.apply_fused(a.binary(op, &b))),
        Some([p, q, output]) if cx.flags.numbers.are_replaceable() => {
            let destination = Destination::new(cx, output, activation);
            binary(cx, &QUANTIZED, |a, b| Aligned::for_sums(p, q)?.replaceable_sum([a, b], op, destination))
        }
        Some(all) if !cx.is_exact => through_reals(cx, all, activation, op),
        Some([p, q, output]) => binary(cx, &QUANTIZED, |a, b| {
            Aligned::for_sums(p, q)?.sum([a, b], sign, output, activation.limits(output))
        }),
    }
}

/// The limits of a product of two centred values.
pub fn product_range(a: Affine, b: Affine) -> (i64, i64) {
    let (a_low, a_high) = a.range();
    let (b_low, b_high) = b.range();
    ((a_low * b_high).min(a_high * b_low), (a_low * b_low).max(a_high * b_high))
}

fn multiply(cx: &mut Context) -> Results {
    let activation = Activation::of(&cx.options()?)?;
    if cx.input(0)?.declared.is_complex {
        ensure!(activation == Activation::NONE, "complex values take no fused activation");
        let product = |a: Expr, b: Expr| kilnc_nn::fft::times(complex::parts(&a), complex::parts(&b));
        return plain(cx, &[Elem::U64], |a, b| complex::joined(product(a, b)));
    }
    if cx.input(0)?.elem() == Elem::I16 && cx.output(0)?.elem.bits() == 8 {
        return multiply_fractions(cx, activation);
    }
    match affines(cx)? {
        None => plain(cx, &NUMBERS, |a, b| activation.apply_fused(a * b)),
        Some(all) if !cx.is_exact && !cx.flags.numbers.are_replaceable() => {
            through_reals(cx, all, activation, BinaryOp::Mul)
        }
        Some([p, q, output]) => {
            let multiplier = Multiplier::onto(output, &[p.scale, q.scale])?;
            let destination = Destination::new(cx, output, activation);
            plain(cx, &QUANTIZED, |a, b| {
                let product = p.centred_by(a, destination.numbers) * q.centred_by(b, destination.numbers);
                destination.rescaled(&product, product_range(p, q), multiplier).cast(output.elem)
            })
        }
    }
}

/// The last product of an unrolled LSTM, from 15 bits below the point to 7.
fn multiply_fractions(cx: &mut Context, activation: Activation) -> Results {
    let output = cx.output(0)?.affine()?;
    let inputs = [cx.input(0)?.affine()?, cx.input(1)?.affine()?];
    let fits =
        inputs.iter().all(|own| own.is_about(1.0 / 32768.0, 0)) && output.is_about(1.0 / 128.0, output.zero);
    ensure!(fits, "a product from 16 bits to 8 must have the scales 2^-15 and 2^-7");
    let (low, high) = activation.limits(output);
    plain(cx, &[Elem::I16], |a, b| {
        let product = functions::Width::Short.times(&a.cast(Elem::I32), b.cast(Elem::I32));
        (shifted_right(&product, 8) + output.zero).clamped(low, high).cast(output.elem)
    })
}

fn divide(cx: &mut Context) -> Results {
    let activation = Activation::of(&cx.options()?)?;
    let Some([p, q, output]) = affines(cx)? else {
        return plain(cx, &NUMBERS, |a, b| activation.apply_fused(a / b));
    };
    let multiplier = match output.elem {
        Elem::I8 => Multiplier::of(p.wide_scale() / (q.wide_scale() * output.wide_scale()))?,
        // The other kernels are LiteRT's.
        _ => Multiplier::of(p.scale / (q.scale * output.scale))?,
    };
    let (low, high) = activation.limits(output);
    let divisor = cx.input(1)?;
    cx.check_all(
        divisor.shape(),
        |at| !divisor.at(at).equals(q.zero),
        Status::InvalidValue,
        || "a divisor is zero".into(),
    )?;
    plain(cx, &QUANTIZED, |a, b| {
        let a = p.centred(a);
        let b = q.centred(b);
        let a = b.below(0).select(-&a, &a);
        let (inverse, right) = functions::reciprocal(&b.abs(), 31);
        let headroom = int(31) - bit_length(&(&a ^ (&a >> 31)));
        let quotient = times(&(a << &headroom), inverse);
        let exponent = int(multiplier.exponent) - right - headroom;
        let steps =
            exponent.below(-31).select(int(0), scaled(&quotient, &int(multiplier.fraction), &exponent));
        (steps + output.zero).clamped(low, high).cast(output.elem)
    })
}

/// The angle of the point `(x, y)`, as C's `atan2` has it, also for zeros and infinities of either sign.
fn angle(y: Expr, x: Expr) -> Expr {
    use std::f64::consts::{FRAC_PI_4, PI};
    let signed = if x.elem() == Elem::F64 { Elem::I64 } else { Elem::I32 };
    let is_negative = |value: &Expr| value.bitcast(signed).below(0);
    let on_diagonal = y.equals(0).select(Expr::zero(y.elem()), FRAC_PI_4);
    let acute = y.abs().equals(x.abs()).select(on_diagonal, (y.abs() / x.abs()).unary(UnaryOp::Atan));
    let upper = is_negative(&x).select(PI - &acute, &acute);
    is_negative(&y).select(-&upper, &upper)
}

fn floor_remainder(a: Expr, b: Expr) -> Expr {
    let rest = a % &b;
    (!rest.equals(0)).and(!rest.below(0).equals(b.below(0))).select(&rest + b, &rest)
}

/// Divides sizes by positive constants in index arithmetic, which also rounds down. That keeps the shapes which are
/// computed from them formulas of the open dimensions.
fn of_sizes(cx: &mut Context, divide: fn(Index, Index) -> Index) -> Result<Option<Value>> {
    let a = cx.input(0)?;
    let b = cx.typed(1, &[a.elem()])?;
    let is_list = a.count().as_usize().is_some_and(|count| count <= kilnc_nn::limits::RANK);
    let has_shape_of_a = b.shape() == a.shape() || (b.count().is(1) && b.rank() <= a.rank());
    if !matches!(a.elem(), Elem::I32 | Elem::I64) || !is_list || !has_shape_of_a || cx.is_constant(&a) {
        return Ok(None);
    }
    let mut results = Vec::new();
    for (n, dividend) in a.elements().unwrap_or_default().iter().enumerate() {
        let divisor = b.at_flat(if b.count().is(1) { 0 } else { n });
        match (whole_number(dividend), whole_number(&divisor)) {
            (Some(dividend), Some(divisor)) if divisor.range().min > 0 => {
                results.push(divide(dividend, divisor).into())
            }
            _ => return Ok(None),
        }
    }
    let list = cx.vector(a.elem(), &results);
    Ok(Some(cx.reshape(&list, a.shape())))
}

fn floor_modulo(cx: &mut Context) -> Results {
    match of_sizes(cx, |a, b| a % b)? {
        Some(sizes) => Ok(vec![sizes]),
        None => unscaled(cx, floor_remainder),
    }
}

fn floor_divide(cx: &mut Context) -> Results {
    if let Some(sizes) = of_sizes(cx, |a, b| a / b)? {
        return Ok(vec![sizes]);
    }
    unscaled(cx, |a, b| {
        if a.elem().is_float() {
            // TFLite divides in double precision, where a quotient just below an integer is not rounded up to it.
            return (a.cast(Elem::F64) / b.cast(Elem::F64)).floor().cast(a.elem());
        }
        // The quotient is rounded towards zero, which is one too many if it is negative and not whole.
        let is_too_many = (!(&a % &b).equals(0)).and(!a.below(0).equals(b.below(0)));
        &a / b - is_too_many.cast(a.elem())
    })
}

fn squared_difference(cx: &mut Context) -> Results {
    let Some([p, q, output]) = affines(cx)? else { return plain(cx, &NUMBERS, |a, b| (&a - &b) * (a - b)) };
    let bits = if output.elem == Elem::I16 { 0 } else { 7 };
    let aligned = Aligned::new(p, q, bits)?;
    let multiplier =
        Multiplier::of(aligned.scale * aligned.scale / f64::from((1 << (2 * bits)) as f32 * output.scale))?;
    plain(cx, &QUANTIZED, |a, b| {
        let difference = aligned.operand(0, a) - aligned.operand(1, b);
        output.saturated(multiplier.apply(&(&difference * &difference)))
    })
}

fn compare(cx: &mut Context, relation: fn(Expr, Expr) -> Expr) -> Results {
    if !cx.input(0)?.is_quantized() {
        return plain(cx, &ORDERED, relation);
    }
    let p = cx.input(0)?.affine()?;
    let q = cx.input(1)?.affine()?;
    // TFLite's kernel is for bytes with scales below 1. It compares real values to eight bits below the point.
    let follows_kernel = cx.is_exact && p.elem.bits() == 8 && p.scale.max(q.scale) < 1.0;
    if !follows_kernel {
        let real = |stored: Expr, own: Affine| match p.scale == q.scale {
            true => own.centred(stored),
            false => own.centred(stored).cast(Elem::F32) * own.scale,
        };
        return plain(cx, &QUANTIZED, |a, b| relation(real(a, p), real(b, q)));
    }
    if p.scale.max(q.scale) < 1.0 / 256.0 {
        cx.warn_of_a_quirk("takes values that differ by less than 1/256 for equal");
    }
    let real = |stored: Expr, own: Affine| {
        Ok::<_, Error>(Multiplier::of(own.scale)?.apply(&(own.centred(stored) << 8)))
    };
    binary(cx, &QUANTIZED, |a, b| Ok(relation(real(a, p)?, real(b, q)?)))
}

fn prelu(cx: &mut Context) -> Results {
    let Some([p, q, output]) = affines(cx)? else {
        return plain(cx, &[Elem::F32], |x, slope| x.at_least(0).select(&x, &x * slope));
    };
    let above = Multiplier::onto(output, &[p.scale])?;
    let below = Multiplier::onto(output, &[p.scale, q.scale])?;
    let operands = [cx.input(0)?.value, cx.typed(1, &QUANTIZED)?.value];
    let limits = limits_of(output.elem);
    let element = |own: &[Expr]| {
        let x = p.centred(own[0].clone());
        let negative =
            rescaled(&(&x * q.centred(own[1].clone())), product_range(p, q), below, output.zero, limits);
        x.at_least(0).select(rescaled(&x, (0, p.range().1), above, output.zero, limits), negative)
    };
    Ok(vec![cx.elementwise(output.elem, &operands, element)?])
}

fn select(cx: &mut Context) -> Results {
    let then = cx.input(1)?.value;
    let operands = [cx.typed(0, &[Elem::Bool])?.value, cx.typed(2, &[then.elem()])?.value, then];
    Ok(vec![cx.elementwise(operands[1].elem(), &operands, |x| x[0].select(&x[2], &x[1]))?])
}

/// A condition that is a vector chooses whole slices along the first axis.
fn select_rows(cx: &mut Context) -> Results {
    let mut condition = cx.typed(0, &[Elem::Bool])?.value;
    let then = cx.input(1)?.value;
    if condition.rank() == 1 && then.rank() > 1 {
        let mut shape = vec![Index::from(1); then.rank()];
        shape[0] = condition.count();
        condition = cx.reshape(&condition, &shape);
    }
    let operands = [condition, cx.typed(2, &[then.elem()])?.value, then];
    Ok(vec![cx.elementwise(operands[1].elem(), &operands, |x| x[0].select(&x[2], &x[1]))?])
}

/// A quantised sum of any number of terms.
pub struct RunningSum {
    aligned: Aligned,
    start: Expr,
    multiplier: Multiplier,
    output: Affine,
}

impl RunningSum {
    /// `None` unless the node's first input is of bytes.
    pub fn new(cx: &mut Context) -> Result<Option<RunningSum>> {
        if cx.input(0)?.elem() != Elem::I8 {
            return Ok(None);
        }
        let (input, output) = super::activation::affines(cx)?;
        let aligned = Aligned::for_sums(input, input)?;
        let start = aligned.operand(0, int(if cx.is_exact { 0 } else { input.zero }));
        if !start.is(0.0) {
            cx.warn_of_a_quirk("starts the sum from 0, and not from the zero point");
        }
        Ok(Some(RunningSum { multiplier: aligned.to_output(output)?, aligned, start, output }))
    }

    pub fn term(&self, stored: Expr) -> Expr {
        self.aligned.operand(0, stored)
    }

    pub fn result(&self, total: Expr) -> Expr {
        self.output.saturated(self.multiplier.apply(&(total + &self.start)))
    }
}

fn add_all(cx: &mut Context) -> Results {
    let first = cx.typed(0, &[Elem::F32, Elem::I32, Elem::I8])?;
    let terms = cx.inputs()?;
    for (n, term) in terms.iter().enumerate() {
        cx.typed(n, &[first.elem()])?;
        cx.expect_shape(term, first.shape(), &format!("input {n}"))?;
    }
    let quantized = RunningSum::new(cx)?;
    Ok(vec![cx.compute(first.elem(), first.shape(), |at| {
        let each = terms.iter().map(|own| quantized.iter().fold(own.at(at), |x, sum| sum.term(x)));
        let total = each.reduce(|total, term| total + term).expect("there is a first input");
        quantized.iter().fold(total, |total, sum| sum.result(total))
    })])
}

//! The random operators.
//!
//! Each element is a hash (SplitMix64's) of the node's seed, the number of draws made before, and its own
//! position. So elements can be computed in any order, each run gives new numbers, and a process that
//! starts again repeats them.

use crate::ops::prelude::*;
use std::f64::consts::TAU;

pub const OPERATORS: &[Operator] = &[
    op("RandomUniform", |cx| stated(cx).and_then(|(elem, shape)| random_uniform(cx, elem, &shape))),
    op("RandomUniformLike", |cx| like_input(cx).and_then(|(elem, shape)| random_uniform(cx, elem, &shape))),
    op("RandomNormal", |cx| stated(cx).and_then(|(elem, shape)| random_normal(cx, elem, &shape))),
    op("RandomNormalLike", |cx| like_input(cx).and_then(|(elem, shape)| random_normal(cx, elem, &shape))),
    op("Bernoulli", bernoulli),
    op("Multinomial", multinomial),
];

fn constant(bits: u64) -> Expr {
    Scalar::from(bits).into()
}

fn mix(state: Expr) -> Expr {
    let state = (&state ^ (&state >> 30)) * constant(0xBF58_476D_1CE4_E5B9);
    let state = (&state ^ (&state >> 27)) * constant(0x94D0_49BB_1331_11EB);
    &state ^ (&state >> 31)
}

/// A stream of random numbers that is new each time the node runs.
struct Stream {
    key: Value,
}

impl Stream {
    const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

    fn new(cx: &mut Context) -> Stream {
        // Dropout's seed is an integer, and every other operator's a float.
        let seed = cx
            .opt_float("seed")
            .map(|seed| seed.to_bits().into())
            .or(cx.opt_int("seed").map(|seed| seed as u64));
        cx.kernel(|kernel| {
            let key = kernel.output(Elem::U64, &[]);
            let draws = kernel.tick();
            kernel.store(
                &key,
                &[],
                mix(mix(constant(seed.unwrap_or(0))) + (draws + 1) * constant(Stream::STEP)),
            );
            Stream { key }
        })
    }

    /// From 0 up to but not including 1, with every bit of an `F32` or `F64` random.
    fn unit(&self, elem: Elem, position: Index) -> Expr {
        let precision = if elem == Elem::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS } as i32;
        let bits = mix(self.key.at(&[]) + Expr::from(position).cast(Elem::U64) * constant(Stream::STEP));
        (bits >> (64 - precision)).cast(elem) * 0.5f64.powi(precision)
    }
}

/// `F32` numbers from 0 up to but not including 1, seeded by the node's `seed` attribute.
pub fn uniform(cx: &mut Context, shape: &[Index]) -> Result<Value> {
    let stream = Stream::new(cx);
    Ok(cx.compute(Elem::F32, shape, |at| stream.unit(Elem::F32, Index::flatten(at, shape))))
}

fn output_elem(cx: &Context, otherwise: DataType, is_allowed: fn(Elem) -> bool) -> Result<Elem> {
    match cx.data_type("dtype")?.unwrap_or(otherwise) {
        DataType::Elem(elem) if is_allowed(elem) => Ok(elem),
        other => {
            Err(Error::new(format!("the output cannot be of type {other}")).remedy("set attribute 'dtype'"))
        }
    }
}

fn stated(cx: &mut Context) -> Result<(Elem, Vec<Index>)> {
    let sizes = cx.index_list("shape", 0)?.unwrap_or_default();
    Ok((output_elem(cx, DataType::Elem(Elem::F32), Elem::is_float)?, cx.output_shape(&sizes)?))
}

fn like_input(cx: &mut Context) -> Result<(Elem, Vec<Index>)> {
    let input = cx.operand(0)?;
    Ok((output_elem(cx, input.data_type(), Elem::is_float)?, input.shape()?.to_vec()))
}

fn random_uniform(cx: &mut Context, elem: Elem, shape: &[Index]) -> Result<Outputs> {
    let low = cx.float("low")?;
    let high = cx.float("high")?;
    let stream = Stream::new(cx);
    let between = |unit: Expr| (1.0 - unit.clone()) * low + unit * high;
    Ok(cx
        .compute(elem, shape, |at| between(stream.unit(elem.arithmetic(), Index::flatten(at, shape))))
        .into())
}

/// By the Box-Muller transform.
fn random_normal(cx: &mut Context, elem: Elem, shape: &[Index]) -> Result<Outputs> {
    let mean = cx.float("mean")?;
    let scale = cx.float("scale")?;
    let stream = Stream::new(cx);
    let samples = cx.compute(elem, shape, |at| {
        let [radius, angle] =
            [0, 1].map(|n| stream.unit(elem.arithmetic(), Index::flatten(at, shape) * 2 + n));
        ((1.0 - radius).log() * -2).sqrt() * (angle * TAU).cos() * scale + mean
    });
    Ok(samples.into())
}

fn bernoulli(cx: &mut Context) -> Result<Outputs> {
    let chances = cx.input(0)?;
    let stream = Stream::new(cx);
    let elem = output_elem(cx, DataType::Elem(chances.elem()), |_| true)?;
    let shape = chances.shape();
    let draw = |at: &[Index]| {
        stream.unit(chances.elem().arithmetic(), Index::flatten(at, shape)).below(chances.at(at))
    };
    Ok(cx.compute(elem, shape, draw).into())
}

fn multinomial(cx: &mut Context) -> Result<Outputs> {
    let logits = cx.ranked(0, 2..=2)?;
    let samples = cx.positive("sample_size")?;
    let elem = output_elem(cx, DataType::Elem(Elem::I32), |elem| matches!(elem, Elem::I32 | Elem::I64))?;
    let batch = &logits.shape()[..1];
    let classes = &logits.shape()[1..];
    let wide = logits.elem().arithmetic();
    cx.check(classes[0].above(0), Status::ShapeMismatch, || "there is no class to draw".to_string())?;
    let peaks = cx
        .compute(wide, batch, |row| reduce(BinaryOp::Max, classes, |class| at!(logits[&row[0], &class[0]])));
    let weights = cx.compute(wide, logits.shape(), |at| (logits.at(at) - peaks.at(&at[..1])).exp());
    let totals = cx.compute(wide, batch, |row| sum(classes, |class| at!(weights[&row[0], &class[0]])));
    let stream = Stream::new(cx);
    let shape = shape![&batch[0], samples];
    let drawn = cx.compute(elem, &shape, |at| {
        // The last class with any weight that starts at or below the draw, so rounding cannot pick another.
        let draw = stream.unit(wide, Index::flatten(at, &shape)) * totals.at(&at[..1]);
        let walk = fold(classes, &[Expr::zero(elem), draw], |class, state| {
            let weight = at!(weights[&at[0], &class[0]]);
            let is_reached = state[1].at_least(0).and(weight.above(0));
            vec![is_reached.select(Expr::from(&class[0]).cast(elem), &state[0]), &state[1] - weight]
        });
        walk[0].clone()
    });
    Ok(drawn.into())
}

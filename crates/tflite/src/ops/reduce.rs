//! Reductions along axes.

use super::activation::{affines, expect_same_scale};
use super::arithmetic::{ORDERED, RunningSum};
use super::prelude::*;
use crate::fixed_point::{functions, scaled};
use kilnc_nn::{Grouping, extreme_position};

pub const OPERATORS: &[Operator] = &[
    op("ARG_MAX", "ArgMax", |cx| position_of(cx, BinaryOp::Max)),
    op("ARG_MIN", "ArgMin", |cx| position_of(cx, BinaryOp::Min)),
    op("CUMSUM", "CumSum", cumulative),
    op("L2_NORMALIZATION", "LpNormalization", normalize),
    any_size("LOCAL_RESPONSE_NORMALIZATION", "LRN", local_response),
    any_size("MEAN", "ReduceMean", |cx| total(cx, true)),
    any_size("REDUCE_ALL", "ReduceMin", |cx| simple(cx, &[Elem::Bool], BinaryOp::And)),
    any_size("REDUCE_ANY", "ReduceMax", |cx| simple(cx, &[Elem::Bool], BinaryOp::Or)),
    any_size("REDUCE_MAX", "ReduceMax", |cx| simple(cx, &ORDERED, BinaryOp::Max)),
    any_size("REDUCE_MIN", "ReduceMin", |cx| simple(cx, &ORDERED, BinaryOp::Min)),
    any_size("REDUCE_PROD", "ReduceProd", product),
    any_size("SUM", "ReduceSum", |cx| total(cx, false)),
];

/// The groups of input 0 along the axes in input 1, and the shape of the result.
fn groups(cx: &mut Context) -> Result<(Grouping, Vec<Index>)> {
    let x = cx.input(0)?;
    let axes: Vec<usize> = cx
        .integers(1)?
        .into_iter()
        .map(|axis| cx.normal_axis(axis, x.rank().max(1)))
        .collect::<Result<_>>()?;
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let keeps = cx.options()?.flag("keep_dims")?;
    let shape = (0..x.rank())
        .filter(|axis| keeps || !axes.contains(axis))
        .map(|axis| groups.kept[axis].clone())
        .collect();
    Ok((groups, shape))
}

fn simple(cx: &mut Context, elems: &[Elem], op: BinaryOp) -> Results {
    let x = cx.typed(0, elems)?;
    let (groups, shape) = groups(cx)?;
    expect_same_scale(cx)?;
    let y = groups.each(cx, op, |at| x.at(at));
    Ok(vec![cx.reshape(&y, &shape)])
}

/// A quantised product is rescaled after each factor, by an equal share of the whole ratio of scales.
fn product(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    if !x.is_quantized() {
        return simple(cx, &ORDERED[..7], BinaryOp::Mul);
    }
    let (from, to) = affines(cx)?;
    let (groups, shape) = groups(cx)?;
    let count = groups.count().as_const().filter(|&count| count > 0);
    let count = count
        .ok_or_else(|| Error::new("a quantised product must have a fixed number of factors, above 0"))?;
    let multiplier = Multiplier::of(from.wide_scale() / to.wide_scale().powf(1.0 / count as f64))?;
    let reduced = |(extent, kept): (&Index, &Index)| if extent == kept { 1.into() } else { extent.clone() };
    let extents = Vec::from_iter(x.shape().iter().zip(&groups.kept).map(reduced));
    let y = cx.compute(to.elem, &groups.kept, |at| {
        let factor = |position: &Index| {
            let source = position.unflatten(&extents).into_iter().zip(at).map(|(inner, outer)| inner + outer);
            from.centred(x.at(&Vec::from_iter(source)))
        };
        let totals = fold(&shape![count - 1], &[factor(&0.into())], |step, so_far| {
            vec![
                multiplier.apply_long(&(so_far[0].cast(Elem::I64) * factor(&(&step[0] + 1)).cast(Elem::I64))),
            ]
        });
        to.saturated(multiplier.apply_long(&totals[0].cast(Elem::I64)))
    });
    Ok(vec![cx.reshape(&y, &shape)])
}

fn total(cx: &mut Context, is_mean: bool) -> Results {
    let x = cx.typed(0, &ORDERED[..7])?;
    let (groups, shape) = groups(cx)?;
    let y = if x.elem().bits() > 16 {
        let count = if is_mean { groups.count().greatest(1) } else { 1.into() };
        cx.compute(x.elem(), &groups.kept, |at| groups.reduce(BinaryOp::Add, at, |at| x.at(at)) / count)
    } else {
        let (from, to) = affines(cx)?;
        let terms = groups.count();
        let count = match terms.as_const() {
            _ if !is_mean => 1,
            Some(count) => count.max(1),
            None => return Err(x.declared.size_is_computed()),
        };
        let most_terms = terms.range().max;
        let Multiplier { fraction, exponent } = Multiplier::of(from.wide_scale() / to.wide_scale())?;
        // The division is part of the multiplier.
        let bits = (count.ilog2() as i32).min(31 + exponent);
        let multiplier = Multiplier {
            fraction: ((i64::from(fraction) << bits) / count) as i32,
            exponent: exponent - bits,
        };
        cx.compute(to.elem, &groups.kept, |at| {
            let total = groups.reduce(BinaryOp::Add, at, |at| x.at(at).cast(Elem::I32))
                - Expr::from(terms).cast(Elem::I32) * from.zero;
            rescaled(
                &total,
                (from.range().0 * most_terms, from.range().1 * most_terms),
                multiplier,
                to.zero,
                limits_of(to.elem),
            )
        })
    };
    Ok(vec![cx.reshape(&y, &shape)])
}

fn position_of(cx: &mut Context, op: BinaryOp) -> Results {
    // It repeats the type of the output.
    cx.ignore(&["output_type"]);
    let x = cx.typed(0, &ORDERED)?;
    let axis = cx.integer(1)?;
    let axis = cx.normal_axis(axis, x.rank())?;
    let elem = cx.output(0)?.elem;
    ensure!(!x.shape()[axis].is(0), "axis {axis} is empty");
    let position = |at: &[Index]| {
        extreme_position(op, &x.shape()[axis], false, |k| x.at(&[&at[..axis], k, &at[axis..]].concat()))
    };
    Ok(vec![cx.compute(elem, &[&x.shape()[..axis], &x.shape()[axis + 1..]].concat(), position)])
}

fn cumulative(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::F32, Elem::I32, Elem::I64, Elem::I8])?;
    let axis = cx.integer(1)?;
    let options = cx.options()?;
    let axis = cx.normal_axis(axis, x.rank())?;
    let is_exclusive = options.flag("exclusive")?;
    let is_reversed = options.flag("reverse")?;
    let quantized = RunningSum::new(cx)?;
    let y = cx.kernel(|kernel| {
        let y = kernel.output(x.elem(), x.shape());
        let extent = &x.shape()[axis];
        let mut others = x.shape().to_vec();
        others[axis] = 1.into();
        kernel.repeat_over(&others, |kernel, at| {
            let so_far = kernel.local(Expr::zero(if quantized.is_some() { Elem::I32 } else { x.elem() }));
            kernel.repeat(extent, |kernel, step| {
                let mut at = at.to_vec();
                at[axis] = if is_reversed { extent - 1 - step } else { step.clone() };
                let before = kernel.keep(so_far.get());
                kernel.set(&so_far, &before + quantized.iter().fold(x.at(&at), |x, sum| sum.term(x)));
                let total = if is_exclusive { before } else { so_far.get() };
                kernel.store(&y, &at, quantized.iter().fold(total, |total, sum| sum.result(total)));
            });
        });
        y
    });
    Ok(vec![y])
}

fn normalize(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 1..)?;
    ensure!(Activation::of(&cx.options()?)? == Activation::NONE, "the operator takes no fused activation");
    let rows = Grouping::new(x.shape(), |axis| axis + 1 == x.rank());
    if x.elem() == Elem::F32 {
        let squares = rows.each(cx, BinaryOp::Add, |at| x.at(at) * x.at(at));
        return Ok(vec![
            cx.compute(Elem::F32, x.shape(), |at| x.at(at) / squares.at(at).sqrt().greatest(1e-6)),
        ]);
    }
    let from = cx.typed(0, &[Elem::I8, Elem::U8])?.affine()?;
    let squares = rows.each(cx, BinaryOp::Add, |at| from.centred(x.at(at)) * from.centred(x.at(at)));
    let root =
        cx.compute_many(&rows.kept, |at| <[Expr; 2]>::from(functions::inverse_root(&squares.at(at))).into());
    let to = Affine { elem: x.elem(), scale: 1.0 / 128.0, zero: limits_of(x.elem()).0 + 128 };
    let element = |at: &[Index]| {
        let centred = from.centred(x.at(at));
        // The two kernels take in the output's scale at different points, and so round differently.
        to.saturated(match to.elem {
            Elem::U8 => scaled(&(centred * 128), &root[0].at(at), &root[1].at(at)),
            _ => scaled(&centred, &root[0].at(at), &(root[1].at(at) + 7)),
        })
    };
    Ok(vec![cx.compute(to.elem, x.shape(), element)])
}

/// Divides each element by a power of the squares around it, along the last axis.
fn local_response(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32])?;
    let x = cx.ranked(0, 1..)?;
    let options = cx.options()?;
    let last = x.rank() - 1;
    let radius = options.int("radius")?.min(x.shape()[last].range().max);
    ensure!(radius >= 0, "the radius is negative");
    let bias = options.float("bias")?;
    let alpha = options.float("alpha")?;
    let beta = options.float("beta")?;
    Ok(vec![cx.compute(Elem::F32, x.shape(), |at| {
        let squares = sum(&shape![2 * radius + 1], |tap| {
            let source = [&at[..last], &[&at[last] + &tap[0] - radius]].concat();
            x.holds(&source).select(x.at(&source) * x.at(&source), 0)
        });
        x.at(at) * (squares * alpha + bias).pow(-beta)
    })])
}

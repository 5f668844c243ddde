//! Reductions along axes.

use super::activation::{affines, expect_same_scale};
use super::arithmetic::{ORDERED, RunningSum};
use super::prelude::*;
use crate::fixed_point::{bit_length, functions, scaled};
use kilnc_nn::movement::{Direction, extent_along, groups_along, membership, running_totals, without_axes};
use kilnc_nn::{Grouping, choose, extreme_position};

pub const OPERATORS: &[Operator] = &[
    any_size("ARG_MAX", "ArgMax", |cx| position_of(cx, BinaryOp::Max)),
    any_size("ARG_MIN", "ArgMin", |cx| position_of(cx, BinaryOp::Min)),
    any_size("CUMSUM", "CumSum", cumulative),
    any_size("L2_NORMALIZATION", "LpNormalization", normalize),
    any_size("LOCAL_RESPONSE_NORMALIZATION", "LRN", local_response),
    any_size("MEAN", "ReduceMean", |cx| total(cx, true)),
    any_size("REDUCE_ALL", "ReduceMin", |cx| simple(cx, &[Elem::Bool], BinaryOp::And)),
    any_size("REDUCE_ANY", "ReduceMax", |cx| simple(cx, &[Elem::Bool], BinaryOp::Or)),
    any_size("REDUCE_MAX", "ReduceMax", |cx| simple(cx, &ORDERED, BinaryOp::Max)),
    any_size("REDUCE_MIN", "ReduceMin", |cx| simple(cx, &ORDERED, BinaryOp::Min)),
    any_size("REDUCE_PROD", "ReduceProd", product),
    any_size("SUM", "ReduceSum", |cx| total(cx, false)),
];

/// The axes in input 1, which may be known only at run time.
struct Axes {
    /// Whether each axis of input 0 is reduced.
    marked: Vec<Expr>,
    /// How many of them the result lacks.
    dropped: usize,
}

impl Axes {
    fn read(cx: &mut Context, rank: usize) -> Result<Axes> {
        let keeps = cx.options()?.flag("keep_dims")?;
        let listed = cx.index_list(1)?;
        let is_known = listed.iter().all(|axis| axis.as_const().is_some());
        let mut axes = match is_known || (keeps && listed.len() <= kilnc_nn::limits::RANK) {
            true => cx.normal_axes(&listed, rank.max(1))?,
            // The result's rank is fixed, so no axis may repeat.
            false => cx.distinct_axes(&listed, rank)?,
        };
        axes.sort();
        axes.dedup();
        Ok(Axes { marked: membership(&axes, rank), dropped: if keeps { 0 } else { axes.len().min(rank) } })
    }

    /// The node's result, from one that has extent 1 on the reduced axes.
    fn finish(&self, cx: &mut Context, y: Value) -> Results {
        if self.dropped == 0 {
            return Ok(vec![y]);
        }
        Ok(vec![without_axes(cx, &y, &self.marked, self.dropped)?])
    }
}

fn simple(cx: &mut Context, elems: &[Elem], op: BinaryOp) -> Results {
    let x = cx.typed(0, elems)?;
    let axes = Axes::read(cx, x.rank())?;
    let groups = groups_along(cx, &x, &axes.marked)?;
    expect_same_scale(cx)?;
    let y = groups.each(cx, op, |at| x.at(at));
    axes.finish(cx, y)
}

/// A quantised product is rescaled after each factor, by an equal share of the whole ratio of scales.
fn product(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    if !x.is_quantized() {
        return simple(cx, &ORDERED[..7], BinaryOp::Mul);
    }
    let (from, to) = affines(cx)?;
    let axes = Axes::read(cx, x.rank())?;
    let groups = groups_along(cx, &x, &axes.marked)?;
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
    axes.finish(cx, y)
}

fn total(cx: &mut Context, is_mean: bool) -> Results {
    let x = cx.typed(0, &ORDERED[..7])?;
    let axes = Axes::read(cx, x.rank())?;
    let groups = groups_along(cx, &x, &axes.marked)?;
    let count = if is_mean { groups.count().greatest(1) } else { 1.into() };
    if x.elem().bits() > 16 {
        let y =
            cx.compute(x.elem(), &groups.kept, |at| groups.reduce(BinaryOp::Add, at, |at| x.at(at)) / count);
        return axes.finish(cx, y);
    }
    let (from, to) = affines(cx)?;
    let terms = groups.count();
    let most_terms = terms.range().max.min(kilnc_ir::MAX_EXTENT);
    let Multiplier { fraction, exponent } = Multiplier::of(from.wide_scale() / to.wide_scale())?;
    // The division is part of the multiplier.
    let bits = (bit_length(&Expr::from(&count).cast(Elem::I32)) - 1).least(31 + exponent);
    let fraction = (Expr::int(Elem::I64, fraction.into()) << bits.cast(Elem::I64)) / count;
    let fraction = fraction.cast(Elem::I32);
    let exponent = int(exponent) - bits;
    let destination = Destination::new(cx, to, Activation::NONE);
    let numbers = destination.numbers;
    if numbers.are_replaceable() && fraction.as_const().is_none() {
        return Err(super::scales_are_fixed().remedy("give the reduced axes fixed sizes with --input-dim"));
    }
    let y = cx.compute(to.elem, &groups.kept, |at| {
        let total = groups.reduce(BinaryOp::Add, at, |at| x.at(at).cast(Elem::I32))
            - Expr::from(terms).cast(Elem::I32) * numbers.scalar(from.zero);
        let Some((fraction, exponent)) = fraction.as_const().zip(exponent.as_const()) else {
            return to.saturated(scaled(&total, &fraction, &exponent));
        };
        let multiplier =
            Multiplier { fraction: fraction.to_i64() as i32, exponent: exponent.to_i64() as i32 };
        let range = (from.range().0 * most_terms, from.range().1 * most_terms);
        destination.rescaled(&total, range, multiplier)
    });
    axes.finish(cx, y)
}

fn position_of(cx: &mut Context, op: BinaryOp) -> Results {
    // It repeats the type of the output.
    cx.ignore(&["output_type"]);
    let x = cx.typed(0, &ORDERED)?;
    let axis = cx.axis_in(1, x.rank())?;
    let elem = cx.output(0)?.elem;
    let marked = membership(std::slice::from_ref(&axis), x.rank());
    let kept = groups_along(cx, &x, &marked)?.kept;
    let extent = cx.bounded(extent_along(&x, &axis), &x.count().capacity())?;
    cx.check(extent.above(0), Status::ShapeMismatch, || format!("axis {axis} is empty"))?;
    let positions = cx.compute(elem, &kept, |at| {
        extreme_position(op, &extent, false, |k| {
            let subscript = |(at, mark): (&Index, &Expr)| choose(mark.clone(), &k[0], at);
            x.at(&Vec::from_iter(at.iter().zip(&marked).map(subscript)))
        })
    });
    Ok(vec![without_axes(cx, &positions, &marked, 1)?])
}

fn cumulative(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::F32, Elem::I32, Elem::I64, Elem::I8])?;
    let axis = cx.axis_in(1, x.rank())?;
    let options = cx.options()?;
    let direction =
        Direction { is_exclusive: options.flag("exclusive")?, is_reversed: options.flag("reverse")? };
    let Some(quantized) = RunningSum::new(cx)? else {
        return Ok(vec![running_totals(cx, &x, &axis, direction, Expr::zero(x.elem()), |total, x| {
            total + x
        })]);
    };
    let terms = cx.map(&x, |x| quantized.term(x));
    let totals = running_totals(cx, &terms, &axis, direction, int(0), |total, x| total + x);
    Ok(vec![cx.map(&totals, |total| quantized.result(total))])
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

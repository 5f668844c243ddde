//! Reductions over axes that may be known only at run time, and ArgMax and ArgMin.

use super::arithmetic::real;
use crate::ops::prelude::*;
use kilnc_nn::movement::{groups_along, membership, without_axes};

pub const OPERATORS: &[Operator] = &[
    op("ArgMax", |cx| position_of(cx, BinaryOp::Max)),
    op("ArgMin", |cx| position_of(cx, BinaryOp::Min)),
    op("ReduceL1", |cx| simple(cx, BinaryOp::Add, |x| x.abs(), |total, _| total)),
    op("ReduceL2", |cx| simple(cx, BinaryOp::Add, |x| real(x).pow(2), |total, _| total.sqrt())),
    op("ReduceLogSum", |cx| simple(cx, BinaryOp::Add, real, |total, _| total.log())),
    op("ReduceLogSumExp", |cx| reduction(cx, log_sum_exp)),
    op("ReduceMax", |cx| simple(cx, BinaryOp::Max, |x| x, |most, _| most)),
    op("ReduceMean", |cx| simple(cx, BinaryOp::Add, without_overflow, |total, count| total / count)),
    op("ReduceMin", |cx| simple(cx, BinaryOp::Min, |x| x, |least, _| least)),
    op("ReduceProd", |cx| simple(cx, BinaryOp::Mul, |x| x, |product, _| product)),
    op("ReduceSum", |cx| simple(cx, BinaryOp::Add, |x| x, |total, _| total)),
    op("ReduceSumSquare", |cx| simple(cx, BinaryOp::Add, |x| &x * &x, |total, _| total)),
];

fn without_overflow(x: Expr) -> Expr {
    if x.elem().is_int() && x.elem().bits() < 64 { x.cast(Elem::I64) } else { x }
}

fn simple(
    cx: &mut Context,
    op: BinaryOp,
    term: fn(Expr) -> Expr,
    finish: fn(Expr, Index) -> Expr,
) -> Result<Outputs> {
    reduction(cx, |cx, x, groups| {
        cx.compute(x.elem(), &groups.kept, |at| {
            finish(groups.reduce(op, at, |at| term(x.at(at).widened())), groups.count())
        })
    })
}

fn log_sum_exp(cx: &mut Context, x: &Value, groups: &Grouping) -> Value {
    let most = groups.each(cx, BinaryOp::Max, |at| real(x.at(at)));
    cx.compute(x.elem(), &groups.kept, |at| {
        let shift = most.at(at).abs().below(f64::INFINITY).select(most.at(at), 0);
        groups.reduce(BinaryOp::Add, at, |at| (real(x.at(at)) - &shift).exp()).log() + shift
    })
}

/// Reads the axes, has `build` reduce them to extent 1, and drops them unless they are kept.
fn reduction(
    cx: &mut Context,
    build: impl FnOnce(&mut Context, &Value, &Grouping) -> Value,
) -> Result<Outputs> {
    let x = cx.input(0)?;
    let keep = cx.flag("keepdims");
    let (marked, count) = match cx.optional(1)? {
        Some(axes) if keep && axes.rank() == 1 && axes.count().as_const().is_none() => {
            (open_list(cx, &axes, x.rank())?, 0)
        }
        _ => listed(cx, x.rank())?,
    };
    let groups = groups_along(cx, &x, &marked)?;
    let y = build(cx, &x, &groups);
    Ok(if keep { y } else { without_axes(cx, &y, &marked, count)? }.into())
}

/// Whether each axis is reduced, and how many are.
fn listed(cx: &mut Context, rank: usize) -> Result<(Vec<Expr>, usize)> {
    let axes = cx.index_list("axes", 1)?.unwrap_or_default();
    let all = !cx.flag("noop_with_empty_axes");
    if axes.is_empty() {
        return Ok((vec![all.into(); rank], if all { rank } else { 0 }));
    }
    let is_known = axes.iter().all(|axis| axis.as_const().is_some());
    let mut axes = match is_known || cx.flag("keepdims") && axes.len() <= crate::limits::RANK {
        true => cx.normal_axes(&axes, rank)?,
        // The result's rank is fixed, so no axis may repeat.
        false => cx.distinct_axes(&axes, rank)?,
    };
    axes.sort();
    axes.dedup();
    Ok((membership(&axes, rank), axes.len()))
}

/// Whether each axis is reduced, by a list whose length is open.
fn open_list(cx: &mut Context, axes: &Value, rank: usize) -> Result<Vec<Expr>> {
    let position = cx.positions(axes, &rank.into(), Negative::CountsFromEnd)?;
    let all = axes.count().equals(0).and(!cx.flag("noop_with_empty_axes"));
    Ok((0..rank)
        .map(|axis| all.or(reduce(BinaryOp::Or, axes.shape(), |at| position(at).equals(axis))))
        .collect())
}

fn position_of(cx: &mut Context, op: BinaryOp) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axis = cx.axis("axis", x.rank())?;
    let keep = cx.flag("keepdims");
    let shape = [&x.shape()[..axis], &vec![1.into(); usize::from(keep)], &x.shape()[axis + 1..]].concat();
    let has_answer = x.shape()[axis].above(0).or(Index::product(&shape).equals(0));
    cx.check(has_answer, Status::ShapeMismatch, || format!("axis {axis} is empty"))?;
    let last = cx.flag("select_last_index");
    let positions = cx.compute(Elem::I64, &shape, |at| {
        let read = |k: &[Index]| x.at(&[&at[..axis], k, &at[axis + usize::from(keep)..]].concat()).widened();
        extreme_position(op, &x.shape()[axis], last, read)
    });
    Ok(positions.into())
}

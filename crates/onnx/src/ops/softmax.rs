//! Softmax and its relatives. Before opset 13 they work on all axes from `axis` on, as one.

use super::prelude::*;
use super::reduce::{Grouping, extreme_position};
use std::ops::Range;

pub(super) const OPERATORS: &[Operator] = &[
    op("Softmax", |cx| operands(cx).map(|(x, axes)| softmax(cx, &x, axes).into())),
    op("LogSoftmax", |cx| operands(cx).map(|(x, axes)| log_softmax(cx, &x, axes).into())),
    op("Hardmax", hardmax),
];

fn operands(cx: &Context) -> Result<(Value, Range<usize>)> {
    let x = cx.input(0)?;
    let axis = cx.axis("axis", x.rank())?;
    let end = if cx.opset() < 13 { x.rank() } else { axis + 1 };
    Ok((x, axis..end))
}

pub fn softmax(cx: &mut Context, x: &Value, axes: Range<usize>) -> Value {
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let most = groups.each(cx, BinaryOp::Max, |at| x.at(at));
    let powers = cx.compute(most.elem(), x.shape(), |at| (x.at(at) - most.at(at)).exp());
    let total = groups.each(cx, BinaryOp::Add, |at| powers.at(at));
    cx.compute(x.elem(), x.shape(), |at| powers.at(at) / total.at(at))
}

pub fn log_softmax(cx: &mut Context, x: &Value, axes: Range<usize>) -> Value {
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let most = groups.each(cx, BinaryOp::Max, |at| x.at(at));
    // The greatest element's term is 1. It is kept out of the sum, where it would swallow tiny terms.
    let is_most = |at: &[Index]| x.at(at).equals(most.at(at));
    let rest = groups.each(cx, BinaryOp::Add, |at| (!is_most(at)).select((x.at(at) - most.at(at)).exp(), 0));
    let ties = groups.each(cx, BinaryOp::Add, |at| is_most(at).cast(rest.elem()));
    let logarithm =
        cx.compute(rest.elem(), rest.shape(), |at| (rest.at(at) + (ties.at(at) - 1)).unary(UnaryOp::Log1p));
    cx.compute(x.elem(), x.shape(), |at| x.at(at) - most.at(at) - logarithm.at(at))
}

fn hardmax(cx: &mut Context) -> Result<Outputs> {
    let (x, axes) = operands(cx)?;
    let (groups, extents) = (Grouping::new(x.shape(), |axis| axes.contains(&axis)), &x.shape()[axes.clone()]);
    let winners = cx.compute(Elem::I64, &groups.kept, |at| {
        let read =
            |k: &[Index]| x.at(&[&at[..axes.start], &k[0].unflatten(extents), &at[axes.end..]].concat());
        extreme_position(BinaryOp::Max, &groups.count(), false, |k| read(k).widened())
    });
    Ok(cx
        .compute(x.elem(), x.shape(), |at| winners.at(at).equals(Index::flatten(&at[axes.clone()], extents)))
        .into())
}

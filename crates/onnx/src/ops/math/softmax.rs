//! Softmax and its relatives. Before opset 13 they work on all axes from `axis` on, as one.

use crate::ops::prelude::*;
use std::ops::Range;

pub const OPERATORS: &[Operator] = &[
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

fn hardmax(cx: &mut Context) -> Result<Outputs> {
    let (x, axes) = operands(cx)?;
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let extents = &x.shape()[axes.clone()];
    let winners = cx.compute(Elem::I64, &groups.kept, |at| {
        let read =
            |k: &[Index]| x.at(&[&at[..axes.start], &k[0].unflatten(extents), &at[axes.end..]].concat());
        extreme_position(BinaryOp::Max, &groups.count(), false, |k| read(k).widened())
    });
    Ok(cx
        .compute(x.elem(), x.shape(), |at| winners.at(at).equals(Index::flatten(&at[axes.clone()], extents)))
        .into())
}

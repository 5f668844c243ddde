//! Operators that cut parts out of a tensor, at positions that may be known only at run time.

use crate::ops::prelude::*;
use kilnc_nn::movement::{self, Run, for_axis, sliced};

pub const OPERATORS: &[Operator] = &[op("Slice", slice).moves_strings(), op("Split", split).moves_strings()];

/// The checked `axes` input or attribute; by default the first `count` axes.
pub fn listed_axes(cx: &mut Context, input: usize, count: usize, rank: usize) -> Result<Vec<Index>> {
    let axes = cx.index_list("axes", input)?.unwrap_or_else(|| (0..count).map(Index::from).collect());
    cx.distinct_axes(&axes, rank)
}

fn slice(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let starts = cx.index_list("starts", 1)?.unwrap_or_default();
    let ends = cx.index_list("ends", 2)?.unwrap_or_default();
    let steps = cx.index_list("steps", 4)?.unwrap_or_else(|| vec![1.into(); starts.len()]);
    let axes = listed_axes(cx, 3, starts.len(), x.rank())?;
    ensure_shapes!(
        [ends.len(), steps.len(), axes.len()] == [starts.len(); 3],
        "starts, ends, axes and steps must have one length"
    );
    let mut runs = Vec::new();
    for (axis, extent) in x.shape().iter().enumerate() {
        let start = for_axis(axis, &axes, &starts, 0);
        let end = for_axis(axis, &axes, &ends, extent);
        let step = for_axis(axis, &axes, &steps, 1);
        runs.push(Run::between(cx, extent, start, end, step, axis)?);
    }
    Ok(sliced(cx, &x, &runs).into())
}

fn split(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let outputs = cx.node().outputs.len();
    let axis = cx.normal_axis(cx.opt_int("axis").unwrap_or(0), x.rank())?;
    let extent = &x.shape()[axis];
    let sizes =
        match (cx.index_list("split", 1)?.filter(|sizes| !sizes.is_empty()), cx.opt_int("num_outputs")) {
            (Some(_), Some(_)) => bail!("both split and num_outputs are given"),
            (Some(sizes), None) => sizes,
            (None, None) => vec![extent / outputs; outputs],
            (None, Some(count)) => {
                ensure!(
                    count == outputs as i64,
                    "num_outputs is {count}, and the node has {outputs} outputs"
                );
                let chunk = extent.div_ceil(outputs);
                (0..outputs).map(|n| (extent - &chunk * n).clamped(0, &chunk)).collect()
            }
        };
    ensure_shapes!(
        sizes.len() == outputs,
        "split has {} entries, and the node has {outputs} outputs",
        sizes.len()
    );
    Ok(movement::split(cx, &x, axis, sizes)?.into())
}

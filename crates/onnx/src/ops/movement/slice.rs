//! Operators that cut parts out of a tensor, at positions that may be known only at run time.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Slice", slice).moves_strings(), op("Split", split).moves_strings()];

/// The value that a list gives to one axis of the tensor, where `axes` says which each entry is for.
pub fn for_axis(axis: usize, axes: &[Index], values: &[Index], default: impl Into<Index>) -> Index {
    axes.iter()
        .zip(values)
        .fold(default.into(), |other, (listed, value)| choose(listed.equals(axis), value, other))
}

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
    let mut shape = Vec::new();
    let mut walks = Vec::new();
    for (axis, extent) in x.shape().iter().enumerate() {
        let step = for_axis(axis, &axes, &steps, 1);
        cx.check(!step.equals(0), Status::InvalidValue, || format!("the step on axis {axis} is 0"))?;
        let start = for_axis(axis, &axes, &starts, 0);
        let end = for_axis(axis, &axes, &ends, extent);
        let width = window_width(&start, &end).filter(|_| step.range().min > 0);
        let from_end = start.as_const().filter(|&start| start < 0).map(|start| -start);
        let start = wrapped(&start, extent);
        let end = wrapped(&end, extent);
        // Backwards, a slice starts at the last element at the latest, and may end before the first.
        let backwards = start.greatest(0).least(extent - 1);
        let rises = step.above(0);
        let first = start.greatest(0);
        let last = end.least(extent);
        // Each form names the extent once, so that a chain of slices does not double its size at every link.
        let forwards = match from_end {
            Some(count) if last == *extent => extent.least(count),
            _ if (&last - &start).as_const().is_some() => (&last - &start).least(&last),
            _ => last - &first,
        };
        let distance = choose(rises.clone(), forwards, &backwards - end.greatest(-1)).greatest(0);
        let first = choose(rises, first, backwards);
        let stride = step.greatest(-step.clone());
        let count = match stride.is_size() || distance.is(0) {
            true => distance.div_ceil(&stride),
            false => choose(distance.above(0), (&distance - 1) / &stride + 1, 0),
        };
        let bound =
            width.map_or(extent.clone(), |width| extent.least(width)).div_ceil(stride.range().min.max(1));
        shape.push(cx.extent_up_to(count, &bound, 0, axis)?);
        // A symbol is read once, where an index that reads data would be read for every element.
        walks.push((
            if first.is_size() { first.shortened() } else { cx.bounded(first.clamped(0, extent), extent)? },
            step,
        ));
    }
    if shape == x.shape() && walks.iter().all(|(first, step)| first.is(0) && step.is(1)) {
        return Ok(x.into());
    }
    let source =
        |at: &[Index]| at.iter().zip(&walks).map(|(at, (first, step))| first + at * step).collect::<Vec<_>>();
    Ok(cx.compute(x.elem(), &shape, |at| x.at(&source(at))).into())
}

/// The width of a window `start..start + width` at a position that is read from data. Neither wrapping nor
/// clamping makes it wider.
fn window_width(start: &Index, end: &Index) -> Option<i64> {
    (end - start).as_const().filter(|&width| width >= 0 && start.reads_data())
}

/// `count` positions of one axis, from `start` on. The caller has checked that they exist.
pub fn part(cx: &mut Context, x: &Value, axis: usize, start: &Index, count: &Index) -> Value {
    let mut shape = x.shape().to_vec();
    shape[axis] = count.clone();
    cx.compute(x.elem(), &shape, |at| {
        let mut source = at.to_vec();
        source[axis] = &at[axis] + start;
        x.at(&source)
    })
}

/// Cuts an axis into parts of these extents, which must fill it.
pub fn parts(cx: &mut Context, x: &Value, axis: usize, counts: &[Index]) -> Result<Vec<Value>> {
    let total = counts.iter().fold(Index::from(0), |total, count| total + count);
    let extent = &x.shape()[axis];
    cx.check(total.equals(extent), Status::ShapeMismatch, || {
        format!("cannot split an axis of extent {extent} into parts of {}", list(counts))
    })?;
    let mut start = Index::from(0);
    let next = |count: &Index| {
        let end = &start + count;
        part(cx, x, axis, &std::mem::replace(&mut start, end), count)
    };
    Ok(counts.iter().map(next).collect())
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
    // No greater capacity would help such a size.
    let fits = Expr::every(sizes.iter().filter(|size| !size.is_size()).map(|size| size.within(extent + 1)));
    cx.check(fits, Status::ShapeMismatch, || format!("a part does not fit an axis of extent {extent}"))?;
    let counts = sizes.into_iter().enumerate().map(|(n, size)| cx.extent_up_to(size, extent, n, axis));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    Ok(parts(cx, &x, axis, &counts)?.into())
}

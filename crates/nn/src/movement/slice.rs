//! Parts of a tensor.

use super::prelude::*;

/// The positions that a slice takes along one axis.
#[derive(Clone)]
pub struct Run {
    pub first: Index,
    pub step: Index,
    pub count: Index,
}

impl Run {
    pub fn new(first: impl Into<Index>, count: impl Into<Index>) -> Run {
        Run { first: first.into(), step: 1.into(), count: count.into() }
    }

    /// From `start` up to `end`, which count from the end where negative, and may lie outside the extent. `axis` is
    /// that of the result.
    pub fn between(
        cx: &mut impl Sizing,
        extent: &Index,
        start: Index,
        end: Index,
        step: Index,
        axis: usize,
    ) -> Result<Run> {
        cx.check(!step.equals(0), Status::InvalidValue, || format!("the step on axis {axis} is 0"))?;
        let is_forwards = step.range().min > 0;
        let width = if is_forwards { window_width(&start, &end) } else { None };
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
        let count = cx.extent_up_to(count, &bound, 0, axis)?;
        // A symbol is read once, where an index that reads data would be read for every element.
        let first =
            if first.is_size() { first.shortened() } else { cx.bounded(first.clamped(0, extent), extent)? };
        Ok(Run { first, step, count })
    }
}

/// The elements at one run for each axis. The caller has checked that they exist.
pub fn sliced(cx: &mut impl Sizing, x: &Value, runs: &[Run]) -> Value {
    let shape = Vec::from_iter(runs.iter().map(|run| run.count.clone()));
    if shape == x.shape() && runs.iter().all(|run| run.first.is(0) && run.step.is(1)) {
        return x.clone();
    }
    let source = |(at, run): (&Index, &Run)| &run.first + at * &run.step;
    cx.compute(x.elem(), &shape, |at| x.at(&Vec::from_iter(at.iter().zip(runs).map(source))))
}

/// The width of a window `start..start + width` at a position that is read from data. Neither wrapping nor
/// clamping makes it wider.
fn window_width(start: &Index, end: &Index) -> Option<i64> {
    (end - start).as_const().filter(|&width| width >= 0 && start.reads_data())
}

/// `count` positions of one axis, from `start` on. The caller has checked that they exist.
pub fn part(cx: &mut impl Sizing, x: &Value, axis: usize, start: &Index, count: &Index) -> Value {
    let mut shape = x.shape().to_vec();
    shape[axis] = count.clone();
    cx.compute(x.elem(), &shape, |at| {
        let mut source = at.to_vec();
        source[axis] = &at[axis] + start;
        x.at(&source)
    })
}

/// Cuts an axis into parts of these extents, which must fill it.
pub fn parts(cx: &mut impl Sizing, x: &Value, axis: usize, counts: &[Index]) -> Result<Vec<Value>> {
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

/// [`parts`] of sizes that may be read from data. They are the node's outputs, in order.
pub fn split(cx: &mut impl Sizing, x: &Value, axis: usize, sizes: Vec<Index>) -> Result<Vec<Value>> {
    let extent = &x.shape()[axis];
    // No greater capacity would help such a size.
    let fits = Expr::every(sizes.iter().filter(|size| !size.is_size()).map(|size| size.within(extent + 1)));
    cx.check(fits, Status::ShapeMismatch, || format!("a part does not fit an axis of extent {extent}"))?;
    let counts = sizes.into_iter().enumerate().map(|(n, size)| cx.extent_up_to(size, extent, n, axis));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    parts(cx, x, axis, &counts)
}

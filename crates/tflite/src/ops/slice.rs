//! Parts of a tensor.

use super::prelude::*;
use super::replaced_rows::Excerpt;
use kilnc_nn::movement::{self, Run, membership, sliced};
use kilnc_nn::{choose, wrapped};

pub const OPERATORS: &[Operator] = &[
    any_size("DYNAMIC_UPDATE_SLICE", "TensorScatter", replace),
    any_size("SLICE", "Slice", slice),
    any_size("SPLIT", "Split", split_evenly),
    any_size("SPLIT_V", "Split", split_by_sizes),
    any_size("STRIDED_SLICE", "Slice", strided),
    any_size("UNPACK", "Split", unstack),
];

/// `sizes` gets the extent of the axis, and gives that of each output.
fn split(cx: &mut Context, x: &Value, axis: Index, sizes: impl FnOnce(&Index) -> Vec<Index>) -> Results {
    // They repeat the number of outputs.
    cx.ignore(&["num", "num_splits"]);
    if let Some(axis) = axis.as_usize() {
        return movement::split(cx, x, axis, sizes(&x.shape()[axis]));
    }
    let marked = membership(std::slice::from_ref(&axis), x.rank());
    let extent = movement::extent_along(x, &axis);
    let mut start = Index::from(0);
    let mut parts = Vec::new();
    for (n, size) in sizes(&extent).into_iter().enumerate() {
        let fits = size.within(&extent - &start + 1);
        cx.check(fits, Status::ShapeMismatch, || format!("part {n} does not fit the axis"))?;
        let mut runs = Vec::new();
        for (axis, (mark, whole)) in marked.iter().zip(x.shape()).enumerate() {
            let count = cx.extent_up_to(choose(mark.clone(), &size, whole), whole, n, axis)?;
            let first = cx.bounded(choose(mark.clone(), &start, 0), whole)?;
            runs.push(Run::new(first.clamped(0, whole - &count), count));
        }
        parts.push(sliced(cx, x, &runs));
        // A symbol keeps the formula from growing with each part.
        let longest = Index::product(x.shape()).capacity();
        start =
            cx.bounded(start + size, &x.shape().iter().fold(longest, |most, extent| most.greatest(extent)))?;
    }
    cx.same_extent(&start, &extent, "the parts and the axis")?;
    Ok(parts)
}

fn split_evenly(cx: &mut Context) -> Results {
    let x = cx.input(1)?;
    let axis = cx.axis_in(0, x.rank())?;
    let count = cx.node().outputs.len().max(1);
    split(cx, &x, axis, |extent| vec![extent / count; count])
}

fn split_by_sizes(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let sizes = cx.index_list(1)?;
    let axis = cx.axis_in(2, x.rank())?;
    ensure!(sizes.len() == cx.node().outputs.len(), "input 1 must hold a size for each output");
    split(cx, &x, axis, |extent| {
        let rest = sizes.iter().fold(extent.clone(), |rest, size| rest - size.greatest(0));
        sizes.iter().map(|size| choose(size.equals(-1), &rest, size)).collect()
    })
}

fn unstack(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axis = cx.normal_axis(cx.options()?.int("axis")?, x.rank())?;
    let shape = [&x.shape()[..axis], &x.shape()[axis + 1..]].concat();
    let count = cx.node().outputs.len();
    let parts = split(cx, &x, axis.into(), |_| vec![1.into(); count])?;
    Ok(parts.iter().map(|part| cx.reshape(part, &shape)).collect())
}

fn slice(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let starts = cx.indices(1, x.rank())?;
    let sizes = cx.indices(2, x.rank())?;
    let mut runs = Vec::new();
    for (axis, (start, extent)) in starts.iter().zip(x.shape()).enumerate() {
        let size = choose(sizes[axis].equals(-1), extent - start, &sizes[axis]);
        let fits = start.at_least(0).and(size.at_least(0)).and((start + &size).at_most(extent));
        cx.check(fits, Status::IndexOutOfRange, || format!("the slice leaves axis {axis}"))?;
        let count = cx.extent_up_to(size, &extent.capacity(), 0, axis)?;
        // The clamp keeps the load in bounds wherever a later stage moves it.
        runs.push(Run::new(start.clamped(0, extent - &count), count));
    }
    let part = sliced(cx, &x, &runs);
    cx.excerpts.insert(part.clone(), Excerpt { whole: x.value, starts, sizes });
    Ok(vec![part])
}

/// What a STRIDED_SLICE says of one axis. A mask leaves out the begin or the end.
struct Bounds<'a> {
    begin: Option<&'a Index>,
    end: Option<&'a Index>,
    step: &'a Index,
    end_is_offset: bool,
}

impl Bounds<'_> {
    /// The first position. It lies just outside the extent if there is none.
    fn first(&self, extent: &Index) -> Index {
        let rises = self.step.above(0);
        let Some(begin) = self.begin else { return choose(rises, 0, extent - 1) };
        let begin = wrapped(begin, extent);
        choose(rises, begin.clamped(0, extent), begin.clamped(-1, extent - 1))
    }

    /// The one position of an axis that is dropped.
    fn only(&self, cx: &mut Context, extent: &Index) -> Result<Run> {
        let first = self.first(extent);
        cx.check(first.within(extent), Status::IndexOutOfRange, || {
            format!("position {} is out of range", self.begin.unwrap_or(&first))
        })?;
        let first = cx.bounded(first.clamped(0, extent - 1), extent)?;
        Ok(Run::new(first.clamped(0, extent - 1), 1))
    }

    fn run(&self, cx: &mut Context, extent: &Index, axis: usize) -> Result<Run> {
        if self.begin.is_none() && self.end.is_none() && self.step.is(1) {
            return Ok(Run::new(0, extent));
        }
        let rises = self.step.above(0);
        let start = self.begin.cloned().unwrap_or_else(|| choose(rises.clone(), 0, -1));
        let end = match self.end {
            Some(end) if self.end_is_offset => end + self.first(extent),
            Some(end) => end.clone(),
            None => choose(rises.clone(), extent, -extent.clone() - 1),
        };
        // Backwards from before the first element there is nothing, so the end moves to where no run can begin.
        let is_empty = (!rises).and((&start + extent).below(0));
        let end = choose(is_empty, extent, end);
        Run::between(cx, extent, start, end, self.step.clone(), axis)
    }
}

fn strided(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let options = cx.options()?;
    let begins = cx.index_list(1)?;
    let ends = cx.index_list(2)?;
    let steps = cx.index_list(3)?;
    let count = begins.len();
    ensure!(
        count <= 31 && ends.len() == count && steps.len() == count,
        "the begins, ends and strides do not fit together"
    );
    let from_start = options.int("begin_mask")?;
    let to_end = options.int("end_mask")?;
    let ellipsis = options.int("ellipsis_mask")?;
    let new_axes = options.int("new_axis_mask")?;
    let dropped = options.int("shrink_axis_mask")?;
    let end_is_offset = options.flag("offset")?;
    let named = (0..count).filter(|n| (ellipsis | new_axes) >> n & 1 == 0).count();
    ensure!(named <= x.rank() && ellipsis.count_ones() <= 1, "the slice has more axes than the input");
    let mut unnamed = x.rank() - named;
    // There is a run for each axis of the input, and an extent for each of the result.
    let mut runs: Vec<Run> = Vec::new();
    let mut shape = Vec::new();
    for n in 0..=count {
        let is_in = |mask: i64| mask >> n & 1 == 1;
        if is_in(ellipsis) || n == count {
            for extent in &x.shape()[runs.len()..][..std::mem::take(&mut unnamed)] {
                runs.push(Run::new(0, extent));
                shape.push(extent.clone());
            }
            continue;
        } else if is_in(new_axes) {
            shape.push(1.into());
            continue;
        }
        let extent = &x.shape()[runs.len()];
        let bounds = Bounds {
            begin: if is_in(from_start) { None } else { Some(&begins[n]) },
            end: if is_in(to_end) { None } else { Some(&ends[n]) },
            step: &steps[n],
            end_is_offset,
        };
        if is_in(dropped) {
            runs.push(bounds.only(cx, extent)?);
        } else {
            let run = bounds.run(cx, extent, shape.len())?;
            shape.push(run.count.clone());
            runs.push(run);
        }
    }
    let part = sliced(cx, &x, &runs);
    Ok(vec![cx.reshape(&part, &shape)])
}

fn replace(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let part = cx.typed(1, &[x.elem()])?;
    let starts = cx.indices(2, x.rank())?;
    let fits = Expr::every(part.shape().iter().zip(x.shape()).map(|(part, whole)| part.at_most(whole)));
    cx.check(fits.and(part.rank() == x.rank()), Status::ShapeMismatch, || {
        "the update does not fit into the input".into()
    })?;
    let target = |at: &[Index], axis: usize| {
        starts[axis].clamped(0, &x.shape()[axis] - &part.shape()[axis]) + &at[axis]
    };
    let write =
        Write::new(part.shape(), |at| ((0..x.rank()).map(|axis| target(at, axis)).collect(), part.at(at)));
    Ok(vec![cx.update(&x, vec![write])])
}

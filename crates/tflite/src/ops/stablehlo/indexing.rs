//! StableHLO's gather and scatter. Both pair each point of one tensor with a place in a window of another, and a
//! third tensor holds where each window starts.

use super::operation_of_body;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] =
    &[any_size("STABLEHLO_GATHER", "GatherND", gather), any_size("STABLEHLO_SCATTER", "ScatterND", scatter)];

struct Windows {
    /// The rank of the tensor that the windows lie in.
    rank: usize,
    starts: Value,
    /// The axis of `starts` that holds one start. If that is its rank, each element is one.
    vector_axis: usize,
    /// The axis that each number of a start is for.
    started_axes: Vec<usize>,
    /// The axes along which a window extends.
    extended_axes: Vec<usize>,
    /// The axes of the other tensor that run along those. Its remaining ones choose a window.
    offset_axes: Vec<usize>,
}

impl Windows {
    /// The options name the offset axes, the axes along which no window extends, and the started ones.
    fn read(cx: &mut Context, rank: usize, [offsets, collapsed, started]: [&str; 3]) -> Result<Windows> {
        // It is a promise that allows shortcuts.
        cx.ignore(&["indices_are_sorted"]);
        let options = cx.options()?;
        let starts = cx.typed(1, &[Elem::I32, Elem::I64])?.value;
        let axes = |name: &str, rank: usize| {
            let listed = options.longs(name)?;
            let is_new =
                |n: usize| (0..rank as i64).contains(&listed[n]) && !listed[..n].contains(&listed[n]);
            ensure!(
                (0..listed.len()).all(is_new),
                "the option '{name}' must hold distinct axes below {rank}"
            );
            Ok(Vec::from_iter(listed.iter().map(|&axis| axis as usize)))
        };
        let vector_axis = options.int("index_vector_dim")?;
        ensure!((0..=starts.rank() as i64).contains(&vector_axis), "index_vector_dim is out of range");
        let vector_axis = vector_axis as usize;
        let started_axes = axes(started, rank)?;
        let length = starts.shape().get(vector_axis).cloned().unwrap_or(1.into());
        cx.same_extent(&length, &started_axes.len().into(), "the numbers of a start and their axes")?;
        let collapsed_axes = axes(collapsed, rank)?;
        let extended_axes = Vec::from_iter((0..rank).filter(|axis| !collapsed_axes.contains(axis)));
        let choosing_axes = starts.rank() - usize::from(vector_axis < starts.rank());
        let offset_axes = axes(offsets, choosing_axes + extended_axes.len())?;
        ensure!(
            offset_axes.len() == extended_axes.len() && offset_axes.is_sorted(),
            "the option '{offsets}' must hold {} axes in order",
            extended_axes.len()
        );
        Ok(Windows { rank, starts, vector_axis, started_axes, extended_axes, offset_axes })
    }

    /// The shape of the other tensor, given the extent of a window along each extended axis.
    fn other_shape(&self, extents: impl Iterator<Item = Index>) -> Vec<Index> {
        let mut shape = self.starts.shape().to_vec();
        if self.vector_axis < shape.len() {
            shape.remove(self.vector_axis);
        }
        for (&axis, extent) in self.offset_axes.iter().zip(extents) {
            shape.insert(axis, extent);
        }
        shape
    }

    /// The place for a point of the other tensor. `adjusted` gets an axis and the window's start along it.
    fn place(&self, at: &[Index], adjusted: impl Fn(usize, Index) -> Index) -> Vec<Index> {
        let window = (0..at.len()).filter(|axis| !self.offset_axes.contains(axis));
        let window = Vec::from_iter(window.map(|axis| at[axis].clone()));
        let mut place = vec![Index::from(0); self.rank];
        for (n, &axis) in self.started_axes.iter().enumerate() {
            let mut subscripts = window.clone();
            if self.vector_axis < self.starts.rank() {
                subscripts.insert(self.vector_axis, n.into());
            }
            place[axis] = adjusted(axis, self.starts.at(&subscripts).to_index());
        }
        for (&axis, &offset) in self.extended_axes.iter().zip(&self.offset_axes) {
            place[axis] = &place[axis] + &at[offset];
        }
        place
    }
}

/// A window that would stick out is moved inside.
fn gather(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let windows = Windows::read(cx, x.rank(), ["offset_dims", "collapsed_slice_dims", "start_index_map"])?;
    let sizes = cx.options()?.longs("slice_sizes")?;
    ensure!(sizes.len() == x.rank(), "slice_sizes must have an element for each axis");
    for (axis, (&size, extent)) in sizes.iter().zip(x.shape()).enumerate() {
        let is_allowed = if windows.extended_axes.contains(&axis) { size >= 0 } else { size == 1 };
        let cause = || format!("a slice cannot have the size {size} on axis {axis}");
        cx.check(extent.at_least(size).and(is_allowed), Status::ShapeMismatch, cause)?;
    }
    let shape = windows.other_shape(windows.extended_axes.iter().map(|&axis| sizes[axis].into()));
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        x.at(&windows.place(at, |axis, start| start.clamped(0, &x.shape()[axis] - sizes[axis])))
    })])
}

/// An update whose place lies outside is dropped.
fn scatter(cx: &mut Context) -> Results {
    // It is a promise that allows shortcuts.
    cx.ignore(&["unique_indices"]);
    let x = cx.input(0)?;
    let names = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"];
    let windows = Windows::read(cx, x.rank(), names)?;
    let updates = cx.typed(2, &[x.elem()])?;
    let extents =
        windows.offset_axes.iter().map(|&axis| updates.shape().get(axis).cloned().unwrap_or(0.into()));
    cx.expect_shape(&updates, &windows.other_shape(extents), "the input of updates")?;
    let op = operation_of_body(cx, "update_computation_subgraph_index", x.elem())?;
    let write = Write::combining(x.elem(), updates.shape(), |at, old| {
        let place = windows.place(at, |_, start| start);
        let new = updates.at(at);
        (x.holds(&place), place, op.map_or(new.clone(), |op| old.binary(op, &new)))
    });
    Ok(vec![cx.update(&x, vec![write])])
}

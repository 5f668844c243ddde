//! Operators that pick elements by their values: TopK, NonZero, Compress and Unique.

use super::ordering::{Sorter, compare, gathered, lexicographic, trusted};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] =
    &[op("TopK", top_k), op("NonZero", non_zero), op("Compress", compress), op("Unique", unique)];

/// The subscripts or extents with the one on `axis` replaced.
pub fn replaced(all: &[Index], axis: usize, by: impl Into<Index>) -> Vec<Index> {
    [&all[..axis], &[by.into()], &all[axis + 1..]].concat()
}

/// A count that a kernel has stored, as the extent of an axis of the node's first output.
pub fn counted_extent(cx: &mut Context, count: &Value, most: &Index, axis: usize) -> Result<Index> {
    let count = cx.folded(count.clone()).at(&[]).to_index();
    cx.extent_up_to(count, &most.capacity(), 0, axis)
}

/// The positions below `count` at which a condition holds, in order, as an `I64` vector. Its extent becomes
/// that of `axis` of the node's first output.
pub fn positions_where(
    cx: &mut Context,
    count: &Index,
    axis: usize,
    holds: impl FnOnce(&Index) -> Expr,
) -> Result<Value> {
    let (positions, found) = cx.kernel(|kernel| {
        let positions = kernel.output(Elem::I64, &shape![count]);
        let found = kernel.output(Elem::I64, &[]);
        kernel.repeat(count, |kernel, position| {
            kernel.when(holds(position), |kernel| {
                kernel.store(&positions, &[trusted(found.at(&[]))], position);
                kernel.store(&found, &[], found.at(&[]) + 1);
            });
        });
        (positions, found)
    });
    let extent = counted_extent(cx, &found, count, axis)?;
    Ok(cx.compute(Elem::I64, &[extent], |at| positions.at(at)))
}

/// An element of a vector of positions, as a subscript of an axis.
fn subscript(positions: &Value, at: &Index, extent: &Index) -> Index {
    at!(positions[at]).to_index().clamped(0, extent - 1)
}

fn top_k(cx: &mut Context) -> Result<Outputs> {
    // Without it, any order will do.
    cx.ignore(&["sorted"]);
    let x = cx.ranked(0, 1..)?;
    let axis = cx.axis("axis", x.rank())?;
    let count = &x.shape()[axis];
    let is_largest = cx.opt_int("largest") != Some(0);
    let k = if cx.opset() < 10 { cx.index_of(&Expr::int(Elem::I64, cx.int("k")?)) } else { cx.index(1)? };
    cx.check(k.within(count + 1), Status::InvalidValue, || {
        format!("K is {k}, and must be from 0 to {count}")
    })?;
    let k = cx.extent_up_to(k, &count.capacity(), 0, axis)?;
    Ok(kilnc_nn::top_k(cx, &x, axis, &k, is_largest, Elem::I64).into())
}

fn non_zero(cx: &mut Context) -> Result<Outputs> {
    let x = match cx.operand(0)? {
        Operand::Strings(strings) => strings.lengths,
        other => other.tensor()?.clone(),
    };
    let positions = positions_where(cx, &x.count(), 1, |position| !x.at_flat(position).equals(0))?;
    let row = |axis: usize| {
        Write::new(positions.shape(), |at| {
            let subscripts = positions.at(at).to_index().greatest(0).unflatten(x.shape());
            (shape![axis, &at[0]], Expr::from(&subscripts[axis]))
        })
    };
    Ok(cx.assemble(Elem::I64, &shape![x.rank(), positions.count()], (0..x.rank()).map(row).collect()).into())
}

/// A tensor as a list of slices: along an axis, or else of its single elements in row-major order.
struct Slices {
    tensor: Operand,
    shape: Vec<Index>,
    axis: Option<usize>,
}

impl Slices {
    fn of_input(cx: &Context) -> Result<Slices> {
        let tensor = cx.operand(0)?;
        let shape = tensor.shape()?.to_vec();
        let axis = cx.opt_int("axis").map(|axis| cx.normal_axis(axis, shape.len())).transpose()?;
        Ok(Slices { tensor, shape, axis })
    }

    fn count(&self) -> Index {
        self.axis.map_or(Index::product(&self.shape), |axis| self.shape[axis].clone())
    }

    /// The shape of a tensor of this many slices.
    fn shape_of(&self, count: impl Into<Index>) -> Vec<Index> {
        match self.axis {
            Some(axis) => replaced(&self.shape, axis, count),
            None => vec![count.into()],
        }
    }

    /// The subscripts of the element of one slice that lies where `at` lies in its own.
    fn place(&self, slice: &Index, at: &[Index]) -> Vec<Index> {
        self.axis.map_or_else(|| slice.unflatten(&self.shape), |axis| replaced(at, axis, slice))
    }

    fn compare(&self, a: &Index, b: &Index) -> Expr {
        lexicographic(&self.shape_of(1), |at| {
            compare((&self.tensor, &self.place(a, at)), (&self.tensor, &self.place(b, at)))
        })
    }

    fn take(&self, cx: &mut Context, positions: &Value) -> Result<Operand> {
        gathered(cx, &self.tensor, &self.shape_of(positions.count()), |at| {
            self.place(&subscript(positions, &at[self.axis.unwrap_or(0)], &self.count()), at)
        })
    }
}

fn compress(cx: &mut Context) -> Result<Outputs> {
    let slices = Slices::of_input(cx)?;
    let condition = cx.ranked(1, 1..=1)?;
    let count = slices.count().least(condition.count());
    let positions =
        positions_where(cx, &count, slices.axis.unwrap_or(0), |position| at!(condition[position]))?;
    Ok(slices.take(cx, &positions)?.into())
}

fn unique(cx: &mut Context) -> Result<Outputs> {
    let slices = Slices::of_input(cx)?;
    let count = slices.count();
    let is_sorted = cx.flag("sorted");
    let ([firsts, inverse, counts], found) = cx.kernel(|kernel| {
        let [firsts, inverse, counts] = [(); 3].map(|()| kernel.output(Elem::I64, &shape![&count]));
        let found = kernel.output(Elem::I64, &[]);
        let [order, leaders] = [(); 2].map(|()| kernel.scratch(Elem::I32, &shape![&count]));
        let precedes = |a: &Index, b: &Index| slices.compare(a, b).below(a.below(b).cast(Elem::I32));
        let sorter = Sorter { order: &order, precedes: &precedes };
        sorter.sort(kernel, &count, &count);

        // Equal slices now stand together, led by the one that occurs first.
        let leader = kernel.local(Expr::zero(Elem::I32));
        kernel.repeat(&count, |kernel, rank| {
            let position = sorter.position(rank);
            let previous = sorter.position((rank - 1).greatest(0));
            kernel.when(rank.equals(0).or(!slices.compare(&previous, &position).equals(0)), |kernel| {
                kernel.set(&leader, &position)
            });
            kernel.store(&leaders, &[position], &leader);
        });
        // In either order a leader is visited before the rest of its group, and so numbers it.
        kernel.repeat(&count, |kernel, step| {
            let position = if is_sorted { sorter.position(step) } else { step.clone() };
            let leader = trusted(at!(leaders[&position]));
            kernel.when(leader.equals(&position), |kernel| {
                kernel.store(&inverse, &shape![&position], found.at(&[]));
                kernel.store(&firsts, &[trusted(found.at(&[]))], &position);
                kernel.store(&found, &[], found.at(&[]) + 1);
            });
            let group = kernel.keep_index(trusted(at!(inverse[leader])));
            kernel.store(&inverse, &[position], &group);
            kernel.store(&counts, &shape![&group], at!(counts[&group]) + 1);
        });
        ([firsts, inverse, counts], found)
    });
    let extent = counted_extent(cx, &found, &count, slices.axis.unwrap_or(0))?;
    let [firsts, counts] =
        [firsts, counts].map(|all| cx.compute(Elem::I64, &shape![&extent], |at| all.at(at)));
    Ok([slices.take(cx, &firsts)?, firsts.into(), inverse.into(), counts.into()].into())
}

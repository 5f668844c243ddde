//! Operators that pick elements by their values: TopK, NonZero, Compress and Unique.

use super::ordering::{compare, gathered, lexicographic};
use crate::ops::prelude::*;
use kilnc_nn::movement::{Distinct, distinct, positions_where, replaced, subscripts_where};

pub const OPERATORS: &[Operator] =
    &[op("TopK", top_k), op("NonZero", non_zero), op("Compress", compress), op("Unique", unique)];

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
    Ok(subscripts_where(cx, &x, 1)?.into())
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
    let compare = |a: &Index, b: &Index| slices.compare(a, b);
    let Distinct { firsts, inverse, counts } =
        distinct(cx, &count, is_sorted, slices.axis.unwrap_or(0), compare)?;
    Ok([slices.take(cx, &firsts)?, firsts.into(), inverse.into(), counts.into()].into())
}

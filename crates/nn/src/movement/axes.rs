//! Lists of axes, whose length is known and whose elements may not be.

use super::prelude::*;

use crate::Grouping;

/// The value that a list gives to one axis of the tensor, where `axes` says which each entry is for.
pub fn for_axis(axis: usize, axes: &[Index], values: &[Index], default: impl Into<Index>) -> Index {
    axes.iter()
        .zip(values)
        .fold(default.into(), |other, (listed, value)| choose(listed.equals(axis), value, other))
}

/// The extent of a normal axis.
pub fn extent_along(x: &Value, axis: &Index) -> Index {
    let pick = |other: Index, (n, extent): (usize, &Index)| choose(axis.equals(n), extent, other);
    x.shape().iter().enumerate().fold(0.into(), pick)
}

/// Whether each axis of a tensor is among the normal `axes`.
pub fn membership(axes: &[Index], rank: usize) -> Vec<Expr> {
    (0..rank).map(|axis| !Expr::every(axes.iter().map(|listed| !listed.equals(axis)))).collect()
}

/// For each axis, how many of those before it are not marked.
fn unmarked_before(marked: &[Expr]) -> Vec<Index> {
    let step =
        |before: &mut Index, mark: &Expr| Some(std::mem::replace(before, &*before + (!mark).to_index()));
    marked.iter().scan(Index::from(0), step).collect()
}

/// The extent whose condition holds, else 1, for an axis of the first output.
fn picked(cx: &mut impl Sizing, candidates: Vec<(Expr, Index)>, axis: usize) -> Result<Index> {
    let possible: Vec<_> = candidates.into_iter().filter(|(condition, _)| !condition.is(0.0)).collect();
    let bound = possible.iter().fold(Index::from(1), |most, (_, extent)| most.greatest(extent.capacity()));
    let size = possible
        .into_iter()
        .fold(Index::from(1), |other, (condition, extent)| choose(condition, extent, other));
    cx.extent_up_to(size, &bound, 0, axis)
}

/// The first output: `x` without the `count` marked axes, whose extents are 1.
pub fn without_axes(cx: &mut impl Sizing, x: &Value, marked: &[Expr], count: usize) -> Result<Value> {
    let places = unmarked_before(marked);
    let mut shape = Vec::new();
    for axis in 0..x.rank() - count {
        let candidate = |old: usize| ((!&marked[old]).and(places[old].equals(axis)), x.shape()[old].clone());
        shape.push(picked(cx, (axis..=axis + count).map(candidate).collect(), axis)?);
    }
    Ok(cx.reshape(x, &shape))
}

/// `x` without these axes, whose extents must be 1.
pub fn squeezed(cx: &mut impl Sizing, x: &Value, axes: &[Index]) -> Result<Value> {
    ensure_shapes!(axes.len() <= x.rank(), "the axes {} are too many for rank {}", list(axes), x.rank());
    let marked = membership(&cx.distinct_axes(axes, x.rank())?, x.rank());
    for (axis, (mark, extent)) in marked.iter().zip(x.shape()).enumerate() {
        cx.check((!mark).or(extent.equals(1)), Status::ShapeMismatch, || {
            format!("cannot squeeze axis {axis}, whose extent is {extent} and not 1")
        })?;
    }
    without_axes(cx, x, &marked, axes.len())
}

/// `x` with new axes of extent 1, at these places of the result.
pub fn unsqueezed(cx: &mut impl Sizing, x: &Value, axes: &[Index]) -> Result<Value> {
    let rank = x.rank() + axes.len();
    crate::limits::check_rank(rank)?;
    let marked = membership(&cx.distinct_axes(axes, rank)?, rank);
    let mut shape = Vec::new();
    for (axis, source) in unmarked_before(&marked).iter().enumerate() {
        let candidate =
            |(old, extent): (usize, &Index)| ((!&marked[axis]).and(source.equals(old)), extent.clone());
        shape.push(picked(cx, x.shape().iter().enumerate().map(candidate).collect(), axis)?);
    }
    Ok(cx.reshape(x, &shape))
}

/// The groups that a reduction over the marked axes combines.
pub fn groups_along(cx: &mut impl Sizing, x: &Value, marked: &[Expr]) -> Result<Grouping> {
    let mut groups = Grouping::new(x.shape(), |axis| marked[axis].is(1.0));
    for (axis, mark) in marked.iter().enumerate().filter(|(_, mark)| mark.as_const().is_none()) {
        let extent = &x.shape()[axis];
        groups.kept[axis] = cx.bounded(choose(mark.clone(), 1, extent), &extent.greatest(1))?;
        groups.reduced[axis] = extent - &groups.kept[axis] + 1;
    }
    Ok(groups)
}

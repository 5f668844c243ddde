//! Operators that give the same elements, in the same order, another shape.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Identity", |cx| Ok(cx.operand(0)?.into())),
    op("Flatten", flatten).moves_strings(),
    op("Reshape", reshape).moves_strings(),
    op("Squeeze", squeeze).moves_strings(),
    op("Unsqueeze", unsqueeze).moves_strings(),
];

fn flatten(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axis = if cx.int("axis")? == x.rank() as i64 { x.rank() } else { cx.axis("axis", x.rank())? };
    let (outer, inner) = x.shape().split_at(axis);
    Ok(cx.reshape(&x, &[Index::product(outer), Index::product(inner)]).into())
}

fn reshape(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let Some(sizes) = cx.index_list("shape", 1)? else { bail!("the new shape is missing") };
    crate::limits::check_rank(sizes.len())?;
    cx.check_formulas(&sizes)?;
    let count = x.count();
    let allows_zero = cx.flag("allowzero");
    let cannot = |why: &str| format!("cannot reshape {} to {}: {why}", list(x.shape()), list(&sizes));
    let mut inferred: Vec<Expr> = sizes.iter().map(|size| size.equals(-1)).collect();
    let inferred_count = inferred.iter().fold(Index::from(0), |total, flag| total + flag.to_index());
    cx.check(inferred_count.at_most(1), Status::InvalidValue, || cannot("more than one extent is -1"))?;

    // A size such as `2 * n - 1` is -1 only for an empty tensor, and then stands for 0.
    let mut plain = sizes.clone();
    for axis in (0..sizes.len()).filter(|&axis| sizes[axis].is_nonnegative_or_empty(&count)) {
        (inferred[axis], plain[axis]) = (false.into(), sizes[axis].greatest(0));
    }
    let bounds = capacities(cx, &x, &plain)?;
    let mut given = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        cx.check(size.at_least(-1), Status::InvalidValue, || cannot("an extent is below -1"))?;
        // No greater capacity would help such a size.
        let fits = size.at_most(&count).or(count.equals(0)).or(size.is_size());
        cx.check(fits, Status::ShapeMismatch, || cannot("an extent exceeds the number of elements"))?;
        let is_copied = size.equals(0).and(!allows_zero);
        let size = match x.shape().get(axis) {
            Some(old) if size.is(0) || !size.is_size() => choose(is_copied, old, size),
            // A size that follows from shapes stays as it is, and the rare 0 that would copy is a fault.
            old => {
                let is_harmless = (!is_copied).or(old.map_or(false.into(), |old| old.equals(size)));
                cx.check(is_harmless, Status::ShapeMismatch, || cannot("a 0 has no extent to copy"))?;
                plain[axis].clone()
            }
        };
        given.push(cx.bounded(choose(inferred[axis].clone(), 1, size), &bounds[axis].greatest(1))?);
    }
    cx.check_formulas(&given)?;
    let rest = &count / Index::product(&given);
    let mut shape = Vec::new();
    for (axis, extent) in given.iter().enumerate() {
        shape.push(cx.bounded(choose(inferred[axis].clone(), &rest, extent), &bounds[axis])?);
    }
    cx.check(Index::product(&shape).equals(&count), Status::ShapeMismatch, || {
        cannot(&match inferred_count.is(0) {
            true => format!("{count} elements cannot become {}", Index::product(&shape)),
            false => format!("{count} elements are no multiple of {}", Index::product(&given)),
        })
    })?;
    Ok(cx.reshape(&x, &shape).into())
}

/// The greatest value of each new extent.
fn capacities(cx: &mut Context, x: &Value, sizes: &[Index]) -> Result<Vec<Index>> {
    let fixed = Index::product(sizes.iter().filter(|size| size.as_const().is_some_and(|size| size > 0)));
    let room = x.count().capacity() / fixed;
    let is_read = |size: &Index| !size.is_size() || !size.is_nonnegative() && !size.is(-1);
    let counted: Vec<Option<Index>> = sizes.iter().map(|size| cx.capacity_of_positive(size)).collect();
    let is_unknown =
        |(size, counted): (&Index, &Option<Index>)| is_read(size) && counted.is_none() || size.is(-1);
    let unknown = sizes.iter().zip(&counted).filter(|&pair| is_unknown(pair)).count();
    // Each unknown extent may take all the elements, and the tensor is given room for all at their greatest.
    let is_affordable = unknown <= 1 || room.range().max.saturating_pow(unknown as u32) <= 1 << 20;
    let mut bound = |axis: usize, size: &Index| match cx.stated_capacity(0, axis) {
        _ if size.is_size() && size.is_nonnegative() && !size.is(0) => Ok(size.capacity()),
        _ if size.is(0) => Ok(x.shape().get(axis).map_or(size.clone(), Index::capacity)),
        Some(stated) if is_read(size) || unknown > 1 => Ok(stated),
        _ if counted[axis].is_some() => {
            // A 0 copies the old extent.
            let old = x.shape().get(axis).filter(|_| size.range().min < 1).map_or(0.into(), Index::capacity);
            let most = counted[axis].iter().fold(old, |old, most| old.greatest(most));
            Ok(if x.count().is(0) { most } else { most.least(&room) })
        }
        _ if !is_read(size) || is_affordable && !x.count().is(0) => Ok(room.clone()),
        _ if x.count().is(0) => cx.capacity(0, axis),
        _ => Ok(cx.capacity(0, axis)?.least(&room)),
    };
    sizes.iter().enumerate().map(|(axis, size)| bound(axis, size)).collect()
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
fn picked(cx: &mut Context, candidates: Vec<(Expr, Index)>, axis: usize) -> Result<Index> {
    let possible: Vec<_> = candidates.into_iter().filter(|(condition, _)| !condition.is(0.0)).collect();
    let bound = possible.iter().fold(Index::from(1), |most, (_, extent)| most.greatest(extent.capacity()));
    let size = possible
        .into_iter()
        .fold(Index::from(1), |other, (condition, extent)| choose(condition, extent, other));
    cx.extent_up_to(size, &bound, 0, axis)
}

/// The first output: `x` without the `count` marked axes, whose extents are 1.
pub fn without_axes(cx: &mut Context, x: &Value, marked: &[Expr], count: usize) -> Result<Value> {
    let places = unmarked_before(marked);
    let mut shape = Vec::new();
    for axis in 0..x.rank() - count {
        let candidate = |old: usize| ((!&marked[old]).and(places[old].equals(axis)), x.shape()[old].clone());
        shape.push(picked(cx, (axis..=axis + count).map(candidate).collect(), axis)?);
    }
    Ok(cx.reshape(x, &shape))
}

fn squeeze(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let Some(axes) = cx.index_list("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        let cause = "with no axes the rank depends on open extents; the model may fail if one of them is 1";
        let warning = Error::new(cause).remedy(cx.pin_or("give the node its axes"));
        let mut shape = Vec::new();
        for extent in x.shape() {
            if cx.usually(!extent.equals(1), warning.clone())? {
                shape.push(extent.clone());
            }
        }
        return Ok(cx.reshape(&x, &shape).into());
    };
    ensure_shapes!(axes.len() <= x.rank(), "the axes {} are too many for rank {}", list(&axes), x.rank());
    let marked = membership(&cx.distinct_axes(&axes, x.rank())?, x.rank());
    for (axis, (mark, extent)) in marked.iter().zip(x.shape()).enumerate() {
        cx.check((!mark).or(extent.equals(1)), Status::ShapeMismatch, || {
            format!("cannot squeeze axis {axis}, whose extent is {extent} and not 1")
        })?;
    }
    Ok(without_axes(cx, &x, &marked, axes.len())?.into())
}

fn unsqueeze(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axes = cx.index_list("axes", 1)?.unwrap_or_default();
    let rank = x.rank() + axes.len();
    crate::limits::check_rank(rank)?;
    let marked = membership(&cx.distinct_axes(&axes, rank)?, rank);
    let mut shape = Vec::new();
    for (axis, source) in unmarked_before(&marked).iter().enumerate() {
        let candidate =
            |(old, extent): (usize, &Index)| ((!&marked[axis]).and(source.equals(old)), extent.clone());
        shape.push(picked(cx, x.shape().iter().enumerate().map(candidate).collect(), axis)?);
    }
    Ok(cx.reshape(&x, &shape).into())
}

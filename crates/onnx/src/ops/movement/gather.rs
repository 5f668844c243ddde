//! Operators that read at indices given by a tensor. An index out of range is a fault.

use super::slice::part;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Gather", gather).moves_strings(),
    op("GatherElements", gather_elements).moves_strings(),
    op("GatherND", gather_nd).moves_strings(),
];

fn gather(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let axis = cx.axis("axis", data.rank())?;
    Ok(gathered(cx, &data, &indices, axis)?.into())
}

pub fn gathered(cx: &mut Context, data: &Value, indices: &Value, axis: usize) -> Result<Value> {
    let position = cx.positions(indices, &data.shape()[axis])?;
    let shape = [&data.shape()[..axis], indices.shape(), &data.shape()[axis + 1..]].concat();
    let end = axis + indices.rank();
    Ok(cx.compute(data.elem(), &shape, |at| {
        data.at(&[&at[..axis], &[position(&at[axis..end])], &at[end..]].concat())
    }))
}

/// For GatherElements and ScatterElements: the element of `data` that each element of `indices` stands for.
pub fn element_targets(
    cx: &mut Context,
    data: &Value,
    indices: &Value,
) -> Result<impl Fn(&[Index]) -> Vec<Index> + use<>> {
    let axis = cx.axis("axis", data.rank())?;
    let others = indices.shape().iter().zip(data.shape()).enumerate().filter(|(other, _)| *other != axis);
    let fits = Expr::every(others.map(|(_, (used, extent))| used.at_most(extent)))
        .and(indices.rank() == data.rank());
    cx.check(fits, Status::ShapeMismatch, || {
        format!("indices of shape {} do not fit data of shape {}", list(indices.shape()), list(data.shape()))
    })?;
    let position = cx.positions(indices, &data.shape()[axis])?;
    Ok(move |at: &[Index]| [&at[..axis], &[position(at)], &at[axis + 1..]].concat())
}

fn gather_elements(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let target = element_targets(cx, &data, &indices)?;
    Ok(cx.compute(data.elem(), indices.shape(), |at| data.at(&target(at))).into())
}

/// For GatherND and ScatterND: the shape of the slices that `indices` selects, after `batch` shared axes, and
/// the element of `data` that each of their elements is.
#[allow(clippy::type_complexity, reason = "an `impl Fn` cannot have an alias")]
pub fn slice_targets(
    cx: &mut Context,
    data: &Value,
    indices: &Value,
    batch: usize,
) -> Result<(Vec<Index>, impl Fn(&[Index]) -> Vec<Index> + use<>)> {
    let Some((length, outer)) = indices.shape().split_last() else {
        bail_on_shapes!("the indices must have rank 1 or more")
    };
    let Some(length) = length.as_usize() else {
        return Err(Error::new("the last extent of the indices must be known when compiling")
            .remedy(cx.pin_or("give the indices a fixed shape with a Reshape")));
    };
    ensure_shapes!(batch <= outer.len(), "batch_dims is {batch}, for indices of rank {}", indices.rank());
    ensure_shapes!(
        batch + length <= data.rank(),
        "tuples of {length} indices are too long for data of rank {}",
        data.rank()
    );
    for (a, b) in outer.iter().zip(data.shape()).take(batch) {
        cx.same_extent(a, b, "the batch axes")?;
    }
    let mut positions = Vec::new();
    for (n, extent) in data.shape()[batch..batch + length].iter().enumerate() {
        let column = part(cx, indices, outer.len(), &n.into(), &1.into());
        let column = cx.folded(column);
        positions.push(cx.positions(&column, extent)?);
    }
    let shape = [outer, &data.shape()[batch + length..]].concat();
    let tuple_rank = outer.len();
    Ok((shape, move |at: &[Index]| {
        let tuple = [&at[..tuple_rank], &[0.into()]].concat();
        let picked: Vec<Index> = positions.iter().map(|position| position(&tuple)).collect();
        [&at[..batch], &picked, &at[tuple_rank..]].concat()
    }))
}

fn gather_nd(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let Ok(batch) = usize::try_from(cx.opt_int("batch_dims").unwrap_or(0)) else {
        bail!("batch_dims is negative")
    };
    let (shape, target) = slice_targets(cx, &data, &indices, batch)?;
    Ok(cx.compute(data.elem(), &shape, |at| data.at(&target(at))).into())
}

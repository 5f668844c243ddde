//! Operators that read at indices given by a tensor. An index out of range is a fault.

use crate::ops::prelude::*;
use kilnc_nn::movement::{self, SliceTargets, gathered};

pub const OPERATORS: &[Operator] = &[
    op("Gather", gather).moves_strings(),
    op("GatherElements", gather_elements).moves_strings(),
    op("GatherND", gather_nd).moves_strings(),
];

fn gather(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let axis = cx.axis("axis", data.rank())?;
    Ok(gathered(cx, &data, &indices, axis, 0, Negative::CountsFromEnd)?.into())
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
    let position = cx.positions(indices, &data.shape()[axis], Negative::CountsFromEnd)?;
    Ok(move |at: &[Index]| [&at[..axis], &[position(at)], &at[axis + 1..]].concat())
}

fn gather_elements(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let target = element_targets(cx, &data, &indices)?;
    Ok(cx.compute(data.elem(), indices.shape(), |at| data.at(&target(at))).into())
}

/// For GatherND and ScatterND.
pub fn slice_targets(cx: &mut Context, data: &Value, indices: &Value, batch: usize) -> Result<SliceTargets> {
    if indices.shape().last().is_some_and(|length| length.as_usize().is_none()) {
        return Err(Error::new("the last extent of the indices must be known when compiling")
            .remedy(cx.pin_or("give the indices a fixed shape with a Reshape")));
    }
    movement::slice_targets(cx, data.shape(), indices, batch, Negative::CountsFromEnd)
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

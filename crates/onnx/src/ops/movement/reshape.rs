//! Operators that give the same elements, in the same order, another shape.

use crate::ops::prelude::*;
use kilnc_nn::movement::{Zero, reshaped, squeezed, unsqueezed};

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
    let zero = if cx.flag("allowzero") { Zero::IsEmpty } else { Zero::CopiesExtent };
    Ok(reshaped(cx, &x, &sizes, zero)?.into())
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
    Ok(squeezed(cx, &x, &axes)?.into())
}

fn unsqueeze(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axes = cx.index_list("axes", 1)?.unwrap_or_default();
    Ok(unsqueezed(cx, &x, &axes)?.into())
}

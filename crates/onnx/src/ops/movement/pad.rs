//! Operators that add to, or take from, the borders of a tensor.

use super::slice::listed_axes;
use crate::ops::prelude::*;
use kilnc_nn::movement::{Border, extended, for_axis, padded_shape, shifted};

pub const OPERATORS: &[Operator] =
    &[op("Pad", pad).moves_strings(), op("CenterCropPad", center).moves_strings()];

fn pad(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let mode = cx.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let pads = cx.index_list(if cx.opset() < 2 { "paddings" } else { "pads" }, 1)?.unwrap_or_default();
    let axes = listed_axes(cx, 3, x.rank(), x.rank())?;
    ensure_shapes!(
        pads.len() == 2 * axes.len(),
        "pads has {} entries, and must have {}",
        pads.len(),
        2 * axes.len()
    );
    let side = |pads: &[Index]| (0..x.rank()).map(|axis| for_axis(axis, &axes, pads, 0)).collect::<Vec<_>>();
    let before = side(&pads[..axes.len()]);
    let after = side(&pads[axes.len()..]);
    let is_unchanged = before.iter().chain(&after).all(|pad| pad.is(0));
    if is_unchanged || mode != "constant" {
        cx.ignore(&["value"]);
        cx.ignore_inputs(&[2]);
    }
    if is_unchanged {
        return Ok(x.into());
    }
    let shape = padded_shape(cx, &x, &before, &after)?;
    if mode == "constant" {
        let given = cx.optional(2)?.filter(|value| !value.count().is(0));
        let fill = match given {
            Some(value) => cx.only_element(&value, "the constant value")?,
            None => Expr::float(x.elem(), cx.opt_float("value").unwrap_or(0.0).into()),
        };
        return Ok(shifted(cx, &x, &shape, &before, fill).into());
    }
    let border = match mode {
        "edge" => Border::Edge,
        "wrap" => Border::Wrap,
        _ => Border::Reflect,
    };
    Ok(extended(cx, &x, &shape, &before, &after, border)?.into())
}

fn center(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let targets = cx.indices(1)?;
    let axes = listed_axes(cx, 2, x.rank(), x.rank())?;
    ensure_shapes!(
        targets.len() == axes.len(),
        "shape has {} entries, and must have {}",
        targets.len(),
        axes.len()
    );
    let sizes: Vec<Index> =
        (0..x.rank()).map(|axis| for_axis(axis, &axes, &targets, &x.shape()[axis])).collect();
    let shape = cx.output_shape(&sizes)?;
    let offset = |(new, old): (&Index, &Index)| (new - old).greatest(0) / 2 - (old - new).greatest(0) / 2;
    let offsets: Vec<Index> = shape.iter().zip(x.shape()).map(offset).collect();
    Ok(shifted(cx, &x, &shape, &offsets, Expr::zero(x.elem())).into())
}

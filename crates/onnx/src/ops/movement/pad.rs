//! Operators that add to, or take from, the borders of a tensor.

use super::slice::{for_axis, listed_axes};
use crate::ops::prelude::*;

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
    let sizes: Vec<Index> =
        (0..x.rank()).map(|axis| &x.shape()[axis] + &before[axis] + &after[axis]).collect();
    let shape = cx.output_shape(&sizes)?;
    if mode == "constant" {
        let given = cx.optional(2)?.filter(|value| !value.count().is(0));
        let fill = match given {
            Some(value) => cx.only_element(&value, "the constant value")?,
            None => Expr::float(x.elem(), cx.opt_float("value").unwrap_or(0.0).into()),
        };
        return Ok(shifted(cx, &x, &shape, &before, fill).into());
    }
    // A negative pad crops first, and the others repeat what is left.
    let kept = |axis: usize| &x.shape()[axis] + before[axis].least(0) + after[axis].least(0);
    for (axis, extent) in shape.iter().enumerate() {
        cx.check(kept(axis).above(0).or(extent.equals(0)), Status::ShapeMismatch, || {
            format!("axis {axis} is empty, and has nothing to pad with in mode {mode}")
        })?;
    }
    let source = |(axis, at): (usize, &Index)| {
        let position = at - before[axis].greatest(0);
        let last = (kept(axis) - 1).greatest(0);
        let inside = match mode {
            _ if before[axis].range().max <= 0 && after[axis].range().max <= 0 => position,
            "edge" => position.clamped(0, last),
            "wrap" => position % (last + 1),
            _ => {
                let folds_once = before[axis].is_at_most(&last) && after[axis].is_at_most(&last);
                let folded =
                    if folds_once { position.greatest(-position.clone()) } else { position % (&last * 2) };
                folded.least(last * 2 - &folded)
            }
        };
        inside - before[axis].least(0)
    };
    Ok(cx.compute(x.elem(), &shape, |at| x.at(&at.iter().enumerate().map(source).collect::<Vec<_>>())).into())
}

/// `x` moved by `offsets` in a tensor that is otherwise `fill`.
pub fn shifted(cx: &mut Context, x: &Value, shape: &[Index], offsets: &[Index], fill: Expr) -> Value {
    cx.compute(x.elem(), shape, |at| {
        let source: Vec<Index> = at.iter().zip(offsets).map(|(at, offset)| at - offset).collect();
        x.holds(&source).select(x.at(&source), fill)
    })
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

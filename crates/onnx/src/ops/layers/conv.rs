//! Convolutions.

use super::window::{auto_pad, described_window, list_attribute, window};
use crate::ops::math::activation::named_activation;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Conv", conv),
    op("ConvTranspose", conv_transpose),
    op("FusedConv", fused_conv).domain("com.microsoft"),
];

fn conv(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let w = cx.input(1)?;
    let bias = cx.optional(2)?;
    Ok(convolve(cx, &x, &w, bias.as_ref())?.into())
}

fn fused_conv(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let w = cx.input(1)?;
    let bias = cx.optional(2)?;
    let activation = named_activation(cx, &cx.opt_floats("activation_params").unwrap_or_default())?;
    let mut terms = vec![convolve(cx, &x, &w, bias.as_ref())?];
    terms.extend(cx.optional(3)?);
    Ok(cx
        .elementwise(x.elem(), &terms, |x| activation(x[1..].iter().fold(x[0].widened(), |sum, x| sum + x)))?
        .into())
}

/// Checks the ranks, and gives the number of groups.
fn groups(cx: &mut Context, x: &Value, w: &Value) -> Result<i64> {
    cx.check((x.rank() >= 3 && w.rank() == x.rank()).into(), Status::ShapeMismatch, || {
        format!("input and weights must have one rank, 3 or more; they have {} and {}", x.rank(), w.rank())
    })?;
    let groups = cx.positive("group")?;
    for channels in [&x.shape()[1], &w.shape()[0]] {
        cx.check((channels % groups).equals(0), Status::ShapeMismatch, || {
            format!("group is {groups}, which does not divide {channels} channels")
        })?;
    }
    Ok(groups)
}

/// The convolution that the node's attributes describe, with the element type of `x`.
pub fn convolve(cx: &mut Context, x: &Value, w: &Value, bias: Option<&Value>) -> Result<Value> {
    let groups = groups(cx, x, w)?;
    let filters = &w.shape()[0];
    let depth = &w.shape()[1];
    cx.same_extent(
        &x.shape()[1],
        &(depth * groups),
        "the input's channels and the weights' channels times group",
    )?;
    bias.map_or(Ok(()), |bias| cx.expect_shape(bias, &shape![filters], "the bias"))?;
    let window = window(cx, &x.shape()[2..], Some(&w.shape()[2..]))?;
    let layer = Convolution {
        window,
        channels: Channels::First,
        filters: filters.clone(),
        depth: depth.clone(),
        groups,
    };
    Ok(cx.compute(x.elem(), &layer.shape(&x.shape()[0]), |at| {
        let total =
            layer.sum(at, |tap| tap.is_inside.select(x.at(&tap.input).widened(), 0) * w.at(&tap.weight));
        bias.map_or(total.clone(), |bias| total + at!(bias[&at[1]]))
    }))
}

/// The window of a transposed convolution: `output` is the larger side, and the padding is cut from it.
pub fn transposed_window(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
    let mut window = described_window(cx, input, kernel)?;
    let auto_pad = auto_pad(cx)?;
    let rank = input.len();
    let extra = list_attribute(cx, "output_padding", rank, 0)?;
    let stated = match cx.opt_ints("output_shape").map_or(0, |extents| extents.len()) {
        0 => None,
        length if length == rank + 2 => Some(list_attribute(cx, "output_shape", length, 0)?.split_off(2)),
        _ => Some(list_attribute(cx, "output_shape", rank, 0)?),
    };
    for (n, axis) in window.axes.iter_mut().enumerate() {
        let whole = (&axis.input - 1) * axis.stride + axis.span() + extra[n];
        // A kernel shorter than the stride gives less, in ONNX's shape inference and in ONNX Runtime.
        let same = auto_pad.starts_with("SAME").then(|| whole.clamped(0, &axis.input * axis.stride));
        match stated.as_ref().map(|extents| Index::from(extents[n])).or(same) {
            Some(output) => {
                axis.share_padding(&(whole - &output).greatest(0), auto_pad == "SAME_UPPER");
                axis.output = output;
            }
            None => axis.output = cx.bounded(&whole - &axis.before - &axis.after, &whole.capacity())?,
        }
    }
    Ok(window)
}

fn conv_transpose(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let w = cx.input(1)?;
    let bias = cx.optional(2)?;
    let groups = groups(cx, &x, &w)?;
    let filters = &w.shape()[1] * groups;
    bias.as_ref().map_or(Ok(()), |bias| cx.expect_shape(bias, &shape![&filters], "the bias"))?;
    let window = transposed_window(cx, &x.shape()[2..], Some(&w.shape()[2..]))?;
    let finish =
        |total: Expr, filter: &Index| bias.iter().fold(total, |total, bias| total + at!(bias[filter]));
    Ok(convolve_transposed(cx, [&x, &w], &window, groups, |total, _, filter| {
        finish(total, filter).cast(x.elem())
    })?
    .into())
}

//! The experimental operators of ONNX's first opsets, which early models of its zoo hold.

use crate::model::Attribute;
use crate::ops::math::activation::{softplus, tuned};
use crate::ops::prelude::*;
use kilnc_nn::movement::shifted;

pub const OPERATORS: &[Operator] = &[
    op("Affine", |cx| tuned(cx, ["alpha", "beta"], |x, [alpha, beta]| x * alpha + beta)),
    op("Scale", |cx| tuned(cx, ["scale"], |x, [scale]| x * scale)),
    op("ScaledTanh", |cx| tuned(cx, ["alpha", "beta"], |x, [alpha, beta]| (x * beta).tanh() * alpha)),
    op("ParametricSoftplus", |cx| {
        tuned(cx, ["alpha", "beta"], |x, [alpha, beta]| softplus(&(x * beta)) * alpha)
    }),
    op("Crop", crop),
    op("DynamicSlice", |cx| cx.standard("Slice", cx.given(0..4)?, [])),
    op("ImageScaler", image_scaler),
    op("MeanVarianceNormalization", mean_variance).opsets(1..=8),
];

fn image_scaler(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..)?;
    let scale = cx.float("scale")?;
    let bias = cx.opt_floats("bias").filter(|bias| !bias.is_empty());
    let bias = bias.map(|bias| Value::constant(Tensor::vector(x.elem(), bias)));
    bias.iter().try_for_each(|bias| cx.expect_shape(bias, &x.shape()[1..2], "attribute 'bias'"))?;
    let element = |at: &[Index]| bias.iter().fold(x.at(at) * scale, |y, bias| y + at!(bias[&at[1]]));
    Ok(cx.compute(x.elem(), x.shape(), element).into())
}

/// `scale` is the size of the result, and then takes the place of the right and bottom borders.
fn crop(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..=4)?;
    let [left, top, right, bottom] = &cx.index_list("border", 1)?.unwrap_or_default()[..] else {
        bail!("attribute 'border' must have 4 entries")
    };
    let size = match &cx.index_list("scale", 1)?.unwrap_or_default()[..] {
        [] => shape![&x.shape()[2] - top - bottom, &x.shape()[3] - left - right],
        size @ [_, _] => size.to_vec(),
        _ => bail!("attribute 'scale' must have 2 entries"),
    };
    let is_inside = |start: &Index, axis: usize| {
        start.at_least(0).and((start + &size[axis - 2]).at_most(&x.shape()[axis]))
    };
    cx.check(is_inside(top, 2).and(is_inside(left, 3)), Status::ShapeMismatch, || {
        format!("the cropped part does not lie in an image of shape {}", list(x.shape()))
    })?;
    let shape = cx.output_shape(&[&x.shape()[..2], &size].concat())?;
    Ok(shifted(cx, &x, &shape, &shape![0, 0, -top.clone(), -left.clone()], Expr::zero(x.elem())).into())
}

fn mean_variance(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..=4)?;
    let axes = if cx.flag("across_channels") { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
    if cx.flag("normalize_variance") {
        return cx.standard("MeanVarianceNormalization", cx.given(0..1)?, [("axes", Attribute::Ints(axes))]);
    }
    let along = Along { x: &x, axes: axes.into_iter().map(|axis| axis as usize).collect() };
    let mean = along.statistics(cx, true, |variance| variance).mean.expect("the statistics are centred");
    Ok(cx.compute(x.elem(), x.shape(), |at| x.at(at) - mean.at(at)).into())
}

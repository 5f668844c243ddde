//! Normalisations that take their statistics from the input.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("LayerNormalization", layer),
    op("RMSNormalization", root_mean_square),
    op("SimplifiedLayerNormalization", root_mean_square),
    op("GroupNormalization", group),
    op("InstanceNormalization", instance),
    op("MeanVarianceNormalization", mean_variance).opsets(9..=i64::MAX),
    op("LpNormalization", lp),
    op("LRN", local_response),
];

/// The root of a variance, with the node's epsilon added first.
pub fn deviation(cx: &Context) -> Result<impl FnOnce(Expr) -> Expr + use<>> {
    let epsilon = cx.float("epsilon")?;
    // Statistics have the precision of `F32`, or that of the input if it is greater.
    cx.ignore(&["stash_type"]);
    Ok(move |variance: Expr| (variance + epsilon).sqrt())
}

fn over_trailing_axes(cx: &mut Context, centred: bool) -> Result<Outputs> {
    let x = cx.input(0)?;
    let scale = cx.input(1)?;
    let bias = cx.optional(2)?;
    let axis = cx.axis("axis", x.rank())?;
    let deviation = deviation(cx)?;
    let statistics = Along::trailing(&x, axis).statistics(cx, centred, deviation);
    let mut outputs = vec![statistics.apply(cx, &x, &scale, bias.as_ref())?];
    if cx.wants(1) || cx.wants(2) {
        let stash = crate::types::data_type(cx.int("stash_type")?)?.elem()?;
        for statistic in statistics.mean.iter().chain([&statistics.inverse_deviation]) {
            outputs.push(cx.map(statistic, |value| value.cast(stash)));
        }
    }
    Ok(outputs.into())
}

fn layer(cx: &mut Context) -> Result<Outputs> {
    over_trailing_axes(cx, true)
}

fn root_mean_square(cx: &mut Context) -> Result<Outputs> {
    over_trailing_axes(cx, false)
}

fn instance(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let deviation = deviation(cx)?;
    let statistics = Along::trailing(&x, 2).statistics(cx, true, deviation);
    per_channel(cx, &x, &1.into(), |at| statistics.standardized(x.at(at), at))
}

fn group(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let groups = cx.positive("num_groups")?;
    let channels = &x.shape()[1];
    cx.check((channels % groups).equals(0), Status::ShapeMismatch, || {
        format!("num_groups is {groups}, which does not divide the {channels} channels")
    })?;
    let size = (channels / groups).greatest(1);
    let shape = [&shape![&x.shape()[0], groups, channels / groups], &x.shape()[2..]].concat();
    let grouped = cx.reshape(&x, &shape);
    let deviation = deviation(cx)?;
    let statistics = Along::trailing(&grouped, 2).statistics(cx, true, deviation);
    // Opset 18 has a scale and a bias for each group, and later ones for each channel.
    let is_per_group = cx.opset() < 21 && cx.input(1)?.count() != *channels;
    let sharing = if is_per_group { size.clone() } else { 1.into() };
    per_channel(cx, &x, &sharing, |at| {
        statistics.standardized(x.at(at), &[&shape![&at[0], &at[1] / &size, 0], &at[2..]].concat())
    })
}

/// Applies inputs 1 and 2 as a scale and a bias, each element of which serves `sharing` channels.
fn per_channel(
    cx: &mut Context,
    x: &Value,
    sharing: &Index,
    standardized: impl FnOnce(&[Index]) -> Expr,
) -> Result<Outputs> {
    let scale = cx.input(1)?;
    let bias = cx.input(2)?;
    let count = &x.shape()[1] / sharing;
    cx.expect_shape(&scale, &shape![&count], "the scale")?;
    cx.expect_shape(&bias, &shape![&count], "the bias")?;
    let element =
        |at: &[Index]| standardized(at) * at!(scale[&at[1] / sharing]) + at!(bias[&at[1] / sharing]);
    Ok(cx.compute(x.elem(), x.shape(), element).into())
}

fn mean_variance(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let epsilon = cx.opt_float("epsilon").unwrap_or(1e-9);
    let listed = cx.ints("axes")?.into_iter().map(|axis| cx.normal_axis(axis, x.rank()));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    let axes = (0..x.rank()).filter(|axis| listed.is_empty() || listed.contains(axis)).collect();
    let statistics = Along { x: &x, axes }.statistics(cx, true, |variance| variance.sqrt() + epsilon);
    Ok(cx.compute(x.elem(), x.shape(), |at| statistics.standardized(x.at(at), at)).into())
}

fn lp(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let p = cx.int("p")?;
    ensure!(p == 1 || p == 2, "attribute 'p' is {p}, and must be 1 or 2");
    let along = Along { x: &x, axes: vec![cx.axis("axis", x.rank())?] };
    // Dividing by the largest magnitude first keeps the sum from overflow and underflow.
    let usable = |size: Expr| size.above(0).and(size.below(f64::INFINITY)).select(&size, 1);
    let largest = along.statistic(cx, BinaryOp::Max, |x, _| x.abs(), usable);
    let power = |x: Expr, at: &[Index]| {
        let scaled = x / largest.at(at);
        if p == 1 { scaled.abs() } else { &scaled * &scaled }
    };
    let root = |total: Expr| (!total.equals(0)).select(if p == 1 { total.clone() } else { total.sqrt() }, 1);
    let norm = along.statistic(cx, BinaryOp::Add, power, root);
    Ok(cx.compute(x.elem(), x.shape(), |at| x.at(at) / largest.at(at) / norm.at(at)).into())
}

fn local_response(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let size = cx.positive("size")?;
    let alpha = cx.float("alpha")?;
    let beta = cx.float("beta")?;
    let bias = cx.float("bias")?;
    let element = |at: &[Index]| {
        let squares = sum(&shape![size], |r| {
            let mut source = at.to_vec();
            source[1] = &at[1] + &r[0] - (size - 1) / 2;
            x.holds(&source).select(x.at(&source) * x.at(&source), 0)
        });
        x.at(at) / (squares * (f64::from(alpha) / size as f64) + bias).pow(beta)
    };
    Ok(cx.compute(x.elem(), x.shape(), element).into())
}

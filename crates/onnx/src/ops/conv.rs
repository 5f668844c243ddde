//! Convolutions.

use super::activation::named_activation;
use super::prelude::*;
use super::window::{Window, WindowAxis, auto_pad, list_attribute};

pub(super) const OPERATORS: &[Operator] = &[
    op("Conv", conv),
    op("ConvTranspose", conv_transpose),
    op("FusedConv", fused_conv).domain("com.microsoft"),
];

fn conv(cx: &mut Context) -> Result<Outputs> {
    let (x, w, bias) = (cx.input(0)?, cx.input(1)?, cx.optional(2)?);
    Ok(convolve(cx, &x, &w, bias.as_ref())?.into())
}

fn fused_conv(cx: &mut Context) -> Result<Outputs> {
    let (x, w, bias) = (cx.input(0)?, cx.input(1)?, cx.optional(2)?);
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
    let (filters, depth) = (&w.shape()[0], &w.shape()[1]);
    cx.same_extent(
        &x.shape()[1],
        &(depth * groups),
        "the input's channels and the weights' channels times group",
    )?;
    bias.map_or(Ok(()), |bias| cx.expect_shape(bias, &shape![filters], "the bias"))?;
    let window = Window::new(cx, &x.shape()[2..], Some(&w.shape()[2..]))?;
    let domain = [shape![depth], window.kernel()].concat();
    Ok(cx.compute(x.elem(), &window.output_shape(&shape![&x.shape()[0], filters]), |at| {
        let (filter, pixel) = (&at[1], &at[2..]);
        let first_channel = if groups == 1 { 0.into() } else { filter / (filters / groups) * depth };
        let total = sum(&domain, |k| {
            let leading = shape![&at[0], first_channel + &k[0]];
            window.read(x, &leading, pixel, &k[1..], Scalar::zero(x.elem())) * w.at(&[&at[1..2], k].concat())
        });
        bias.map_or(total.clone(), |bias| total + at!(bias[filter]))
    }))
}

/// The window of a transposed convolution: `output` is the larger side, and the padding is cut from it.
pub fn transposed_window(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
    let (mut window, auto_pad, rank) = (Window::described(cx, input, kernel)?, auto_pad(cx)?, input.len());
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
                axis.share_padding(&(whole - &output).greatest(0), auto_pad);
                axis.output = output;
            }
            None => axis.output = cx.bounded(&whole - &axis.before - &axis.after, &whole.capacity())?,
        }
    }
    Ok(window)
}

/// Output position `block * stride + phase` takes the taps `phase + step * stride` from the inputs
/// `block - step`. So each phase is a plain convolution, and no product with an inserted zero is computed.
fn conv_transpose(cx: &mut Context) -> Result<Outputs> {
    let (x, w, bias) = (cx.input(0)?, cx.input(1)?, cx.optional(2)?);
    let groups = groups(cx, &x, &w)?;
    let depth = cx.same_extent(&x.shape()[1], &w.shape()[0], "the channels of input and weights")? / groups;
    let (per_group, filters) = (&w.shape()[1], &w.shape()[1] * groups);
    bias.as_ref().map_or(Ok(()), |bias| cx.expect_shape(bias, &shape![&filters], "the bias"))?;
    let window = transposed_window(cx, &x.shape()[2..], Some(&w.shape()[2..]))?;
    let (axes, rank) = (&window.axes, window.axes.len());

    let steps: Vec<Index> = axes.iter().map(|axis| axis.span().div_ceil(axis.stride)).collect();
    let spread = axes.iter().zip(&steps).map(|(axis, steps)| steps * axis.stride);
    let spread: Vec<Index> = w.shape()[..2].iter().cloned().chain(spread).collect();
    let weights = match spread == w.shape() {
        true => w.clone(),
        false => cx.compute(w.elem(), &spread, |at| {
            let taps = axes.iter().zip(&at[2..]);
            let source: Vec<Index> =
                at[..2].iter().cloned().chain(taps.clone().map(|(a, k)| k / a.dilation)).collect();
            let is_tap = Expr::every(taps.map(|(axis, k)| (k % axis.dilation).equals(0)));
            is_tap.and(w.holds(&source)).select(w.at(&source), 0)
        }),
    };

    let leading = shape![&x.shape()[0], &filters];
    let blocks = axes.iter().map(|axis| (&axis.before % axis.stride + &axis.output).div_ceil(axis.stride));
    let phased_shape: Vec<Index> =
        leading.iter().cloned().chain(blocks).chain(axes.iter().map(|a| a.stride.into())).collect();
    cx.check_limits(w.elem(), &spread)?;
    cx.check_limits(x.elem(), &phased_shape)?;
    // A tap that lies outside the input or between the weights takes no part, even beside an infinity.
    let has_finite_weights = cx.evaluate(&w).is_some_and(|weights| weights.is_finite());
    let phased = cx.compute(x.elem(), &phased_shape, |at| {
        let (block, phase) = at[2..].split_at(rank);
        let total = sum(&[shape![&depth], steps].concat(), |k| {
            let channel = &at[1] / per_group * &depth + &k[0];
            let source: Vec<Index> =
                (0..rank).map(|n| &block[n] + &axes[n].before / axes[n].stride - &k[n + 1]).collect();
            let tap: Vec<Index> = (0..rank).map(|n| &phase[n] + &k[n + 1] * axes[n].stride).collect();
            let is_tap =
                |(axis, k): (&WindowAxis, &Index)| k.below(axis.span()).and((k % axis.dilation).equals(0));
            let takes_part = window.holds(&source).and(Expr::every(axes.iter().zip(&tap).map(is_tap)));
            let input = x.at(&[&shape![&at[0], &channel], &source[..]].concat()).widened();
            let weight = weights.at(&[shape![channel, &at[1] % per_group], tap].concat());
            match has_finite_weights {
                true => takes_part.select(input, 0) * weight,
                false => takes_part.select(input * weight, 0),
            }
        });
        bias.map_or(total.clone(), |bias| total + at!(bias[&at[1]]))
    });
    let y = cx.compute(x.elem(), &window.output_shape(&leading), |at| {
        let positions =
            axes.iter().zip(&at[2..]).map(|(axis, at)| (at + &axis.before % axis.stride, axis.stride));
        let (block, phase): (Vec<_>, Vec<_>) =
            positions.map(|(at, stride)| (&at / stride, &at % stride)).unzip();
        phased.at(&[&at[..2], &block, &phase].concat())
    });
    Ok(y.into())
}

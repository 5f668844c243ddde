//! Convolutions over three axes, which LiteRT has for floats only.

use super::convolution::window;
use super::prelude::*;
use kilnc_nn::{Channels, Convolution, convolve_transposed};

pub const OPERATORS: &[Operator] =
    &[any_size("CONV_3D", "Conv", convolve), any_size("CONV_3D_TRANSPOSE", "ConvTranspose", transposed)];

fn volume(cx: &mut Context, n: usize) -> Result<Value> {
    cx.typed(n, &[Elem::F32])?;
    Ok(cx.ranked(n, 5..=5)?.value)
}

fn dilations(options: &NodeOptions) -> Result<[i64; 3]> {
    let along = |axis: &str| options.positive(&format!("dilation_{axis}_factor"));
    Ok([along("d")?, along("h")?, along("w")?])
}

/// What adds the bias in input `n` to the sum of a filter, and applies the activation.
fn epilogue(cx: &mut Context, n: usize, filters: &Index) -> Result<impl Fn(Expr, &Index) -> Expr + use<>> {
    let activation = Activation::of(&cx.options()?)?;
    let bias = cx.optional(n)?.map(|bias| bias.value);
    if let Some(bias) = &bias {
        cx.typed(n, &[Elem::F32])?;
        cx.same_extent(&bias.count(), filters, "the bias and the filters")?;
    }
    Ok(move |total: Expr, filter: &Index| {
        activation.apply_fused(bias.iter().fold(total, |total, bias| total + bias.at_flat(filter)))
    })
}

/// The weights have the kernel's axes, then the channels, then the filters.
fn convolve(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = volume(cx, 0)?;
    let weights = volume(cx, 1)?;
    let geometry = Convolution {
        window: window(cx, &options, &x.shape()[1..], weights.shape(), dilations(&options)?)?,
        channels: Channels::Last,
        filters: weights.shape()[4].clone(),
        depth: cx.same_extent(&x.shape()[4], &weights.shape()[3], "the channels of input and weights")?,
        groups: 1,
    };
    let finish = epilogue(cx, 2, &geometry.filters)?;
    let shape = geometry.shape(&x.shape()[0]);
    cx.check_limits(Elem::F32, &shape)?;
    Ok(vec![cx.compute(Elem::F32, &shape, |at| {
        let total = geometry.sum(at, |mut tap| {
            tap.weight.rotate_left(1);
            tap.is_inside.select(x.at(&tap.input), 0) * weights.at(&tap.weight)
        });
        finish(total, &at[4])
    })])
}

/// The weights have the kernel's axes, then the filters, then the channels. Input 0 holds the result's shape.
fn transposed(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let weights = volume(cx, 1)?;
    let x = volume(cx, 2)?;
    let asked = cx.indices(0, 5)?;
    cx.same_extent(&asked[0], &x.shape()[0], "the batches of input and output")?;
    let filters = cx.same_extent(&asked[4], &weights.shape()[3], "the output's channels and the filters")?;
    let mut sides = Vec::new();
    for (axis, side) in asked.into_iter().enumerate().take(4).skip(1) {
        sides.push(cx.extent(side, 0, axis)?);
    }
    cx.check_limits(Elem::F32, &sides)?;
    // This is the window of the convolution that leads from the result to the input.
    let mut window = window(cx, &options, &sides, weights.shape(), dilations(&options)?)?;
    for (axis, input) in window.axes.iter_mut().zip(&x.shape()[1..]) {
        cx.same_extent(&axis.output, input, "the input and what the output's shape asks for")?;
        axis.output = std::mem::replace(&mut axis.input, input.clone());
    }
    let finish = epilogue(cx, 3, &filters)?;
    let x = cx.transpose(&x, &[0, 4, 1, 2, 3]);
    let weights = cx.transpose(&weights, &[4, 3, 0, 1, 2]);
    let y = convolve_transposed(cx, [&x, &weights], &window, 1, |total, _, filter| finish(total, filter))?;
    Ok(vec![cx.transpose(&y, &[0, 2, 3, 4, 1])])
}

//! Convolutions.

use super::prelude::*;
use super::weighted::{Habits, Layer, output_affine};
use kilnc_nn::{Channels, Convolution, Tap, Window, WindowAxis, convolve_transposed};

pub const OPERATORS: &[Operator] = &[
    op("CONV_2D", "Conv", |cx| convolve(cx, false)),
    op("DEPTHWISE_CONV_2D", "Conv", |cx| convolve(cx, true)),
    op("TRANSPOSE_CONV", "ConvTranspose", transposed),
];

/// The padding and the strides are the first three fields. Every size is a height and a width.
pub fn window(
    cx: &mut Context,
    options: Fields,
    input: &[Index],
    kernel: &[Index],
    dilations: [i64; 2],
) -> Result<Window> {
    let mut axes = Vec::new();
    for n in 0..2 {
        let [before, after, output] = [0, 0, 0].map(Index::from);
        let stride = options.positive(2 - n as u16, 0, "a stride")?;
        let mut axis = WindowAxis {
            input: input[n].clone(),
            kernel: kernel[n].clone(),
            stride,
            dilation: dilations[n],
            before,
            after,
            output,
        };
        ensure!(
            !axis.kernel.is(0) && axis.span().range().max <= kilnc_ir::MAX_EXTENT,
            "the kernel spans {} positions",
            axis.span()
        );
        match options.or(0, 0u8)? {
            0 => axis.pad_to_same(true),
            1 => axis.count_windows(cx, false)?,
            other => bail!("the padding {other} is unknown"),
        }
        axes.push(axis);
    }
    Ok(Window { axes })
}

fn convolve(cx: &mut Context, is_depthwise: bool) -> Results {
    let options = cx.options(if is_depthwise { OptionsKind::Depthwise } else { OptionsKind::Conv })?;
    let (x, weights, first) = (cx.ranked(0, 4..=4)?, cx.ranked(1, 4..=4)?, 3 + u16::from(is_depthwise));
    let dilations =
        [options.positive(first + 2, 1, "a dilation")?, options.positive(first + 1, 1, "a dilation")?];
    let window = window(cx, options, &x.shape()[1..], &weights.shape()[1..], dilations)?;
    let (channels, stored, filter_axis) =
        (x.extents()[3], weights.extents(), if is_depthwise { 3 } else { 0 });
    let (filters, depth) = (stored[filter_axis], stored[3 - filter_axis]);
    let groups = channels
        .checked_div(depth)
        .filter(|&groups| groups > 0 && groups * depth == channels && filters % groups == 0);
    let groups = groups.filter(|_| !is_depthwise || depth == 1);
    let groups = groups
        .ok_or_else(|| Error::new(format!("the weights {} do not fit {channels} channels", list(&stored))))?;
    let habits = Habits {
        has_long_sums: is_depthwise,
        is_asymmetric: weights.declared.scales.scales.len() > 1,
        centres_input: groups > 1 && groups == filters && window.axes.iter().any(|axis| !axis.after.is(0)),
        ..Habits::default()
    };
    let batch = x.shape()[0].clone();
    let layer = Layer {
        x,
        weights,
        filter_axis,
        bias: cx.optional(2)?,
        activation: Activation::of(options, first)?,
        habits,
    };
    let arithmetic = layer.arithmetic(cx, output_affine(cx)?)?;
    let geometry = Convolution {
        window,
        channels: Channels::Last,
        filters: filters.into(),
        depth: depth.into(),
        groups: groups as i64,
    };
    cx.check_limits(Elem::F32, &geometry.shape(&batch))?;
    Ok(cx.compute_many(&geometry.shape(&batch), |at| {
        let total = geometry.sum(at, |mut tap: Tap| {
            tap.weight.swap(0, filter_axis);
            arithmetic.term(tap)
        });
        vec![(arithmetic.finish)(total, &at[0], &at[3])]
    }))
}

fn transposed(cx: &mut Context) -> Results {
    let (options, mut weights, x) =
        (cx.options(OptionsKind::TransposeConv)?, cx.ranked(1, 4..=4)?, cx.ranked(2, 4..=4)?);
    // TFLite Micro takes the shape from the output.
    let shape = cx.extents_in(0).ok().filter(|shape| shape.len() == 4).unwrap_or(cx.output(0)?.extents());
    ensure!(shape.len() == 4, "the output must have rank 4");
    let mut window = window(cx, options, &shape[1..], &weights.shape()[1..], [1, 1])?;
    for (n, axis) in window.axes.iter_mut().enumerate() {
        (axis.input, axis.output) = (x.shape()[n + 1].clone(), shape[n + 1].clone());
    }
    if x.elem() == Elem::F32 {
        weights.value = super::activation::dequantized(cx, &weights)?;
    }
    let (input_shape, weight_shape) = (x.shape().to_vec(), weights.shape().to_vec());
    let habits = Habits { has_long_sums: true, centres_input: true, ..Habits::default() };
    let layer = Layer {
        x,
        weights,
        filter_axis: 0,
        bias: cx.optional(3)?,
        activation: Activation::of(options, 3)?,
        habits,
    };
    let arithmetic = layer.arithmetic(cx, output_affine(cx)?)?;
    let x = cx.compute(arithmetic.elem(), &input_shape, |at| arithmetic.input(at, &true.into()));
    let weights = cx.compute(arithmetic.elem(), &weight_shape, |at| arithmetic.weight(at));
    let (x, weights) = (cx.transpose(&x, &[0, 3, 1, 2]), cx.transpose(&weights, &[3, 0, 1, 2]));
    let y = convolve_transposed(cx, [&x, &weights], &window, 1, |total, filter| {
        (arithmetic.finish)(total, &0.into(), filter)
    })?;
    Ok(vec![cx.transpose(&y, &[0, 2, 3, 1])])
}

//! Convolutions.

use super::prelude::*;
use super::weighted::{Habits, Layer, asks_for_long_sums, output_affine};
use kilnc_nn::{Channels, Convolution, Tap, Window, WindowAxis, convolve_transposed};

pub const OPERATORS: &[Operator] = &[
    any_size("CONV_2D", "Conv", |cx| convolve(cx, false)).fixing(&[1]),
    any_size("DEPTHWISE_CONV_2D", "Conv", |cx| convolve(cx, true)).fixing(&[1]),
    any_size("TRANSPOSE_CONV", "ConvTranspose", transposed).fixing(&[1]),
];

/// Every size is a height and a width, after a depth if there are three axes.
pub fn window<const AXES: usize>(
    cx: &mut Context,
    options: &NodeOptions,
    input: &[Index],
    kernel: &[Index],
    dilations: [i64; AXES],
) -> Result<Window> {
    let mut axes = Vec::new();
    for (n, stride) in ["stride_d", "stride_h", "stride_w"][3 - AXES..].iter().enumerate() {
        let [before, after, output] = [0, 0, 0].map(Index::from);
        let stride = options.positive(stride)?;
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
        match options.int("padding")? {
            0 => axis.pad_to_same(true),
            1 => axis.count_windows(cx, false)?,
            other => bail!("the padding {other} is unknown"),
        }
        axes.push(axis);
    }
    Ok(Window { axes })
}

fn convolve(cx: &mut Context, is_depthwise: bool) -> Results {
    let options = cx.options()?;
    let x = cx.ranked(0, 4..=4)?;
    let weights = cx.ranked(1, 4..=4)?;
    let bias = cx.optional(2)?;
    // The shape of the weights says the same, and TFLite goes by that.
    cx.ignore(&["depth_multiplier"]);
    let dilations = [options.positive("dilation_h_factor")?, options.positive("dilation_w_factor")?];
    let window = window(cx, &options, &x.shape()[1..], &weights.shape()[1..], dilations)?;
    let stored = weights.extents();
    let filter_axis = if is_depthwise { 3 } else { 0 };
    let filters = stored[filter_axis];
    let depth = stored[3 - filter_axis];
    // The groups must be known when compiling. Channels that are not are taken to be the usual ones, and checked.
    let usual = x.declared.fixed_extent(3).unwrap_or(if is_depthwise { filters } else { depth });
    let channels = x.shape()[3].as_usize().unwrap_or(usual);
    cx.same_extent(&x.shape()[3], &channels.into(), "the channels of input and weights")?;
    let groups = channels.checked_div(depth).unwrap_or(0);
    let divides_evenly = groups > 0 && groups * depth == channels && filters % groups == 0;
    if !divides_evenly || (is_depthwise && depth != 1) {
        return Err(Error::new(format!("the weights {} do not fit {channels} channels", list(&stored))));
    }
    let scales = &weights.declared.scales.scales;
    let habits = Habits {
        has_long_sums: is_depthwise || asks_for_long_sums(&options, bias.as_ref())?,
        is_asymmetric: is_depthwise || groups > 1 || scales.iter().any(|&scale| scale != scales[0]),
        centres_input: groups > 1 && groups == filters && window.axes.iter().any(|axis| !axis.after.is(0)),
        ..Habits::default()
    };
    let batch = x.shape()[0].clone();
    let layer = Layer { x, weights, filter_axis, bias, activation: Activation::of(&options)?, habits };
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

/// The shape of the output, which input 0 holds.
fn transposed_shape(cx: &mut Context) -> Result<Vec<Index>> {
    let output = cx.output(0)?;
    let asked = cx.input(0)?;
    if !cx.is_constant(&asked) {
        // The batch is the input's and the channels are the filters, so only the sides need a capacity.
        let mut shape = cx.indices(0, 4)?;
        for axis in [1, 2] {
            shape[axis] = match output.fixed_extent(axis) {
                Some(stored) if shape[axis].reads_data() => {
                    cx.same_extent(&shape[axis], &stored.into(), "the given and the stored extent")?
                }
                _ => cx.extent(shape[axis].clone(), 0, axis)?,
            };
        }
        return Ok(shape);
    }
    let shape = match cx.extents_in(0) {
        Ok(shape) if shape.len() == 4 => shape,
        // TFLite Micro never reads this input, and some of its models hold nonsense there.
        _ => output.extents(),
    };
    ensure!(shape.len() == 4, "the output must have rank 4");
    Ok(shape)
}

/// An integer in 16 bits, if it fits: no dot instruction takes a wider one.
fn in_words(value: Expr) -> Expr {
    match value.int_range() {
        Some((least, most)) if least >= i16::MIN.into() && most <= i16::MAX.into() => value.cast(Elem::I16),
        _ => value,
    }
}

fn transposed(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let weights = cx.ranked(1, 4..=4)?;
    let x = cx.ranked(2, 4..=4)?;
    let bias = cx.optional(3)?;
    let shape = transposed_shape(cx)?;
    let mut window = window(cx, &options, &shape[1..], &weights.shape()[1..], [1, 1])?;
    for (n, axis) in window.axes.iter_mut().enumerate() {
        (axis.input, axis.output) = (x.shape()[n + 1].clone(), shape[n + 1].clone());
    }
    let input_shape = x.shape().to_vec();
    let weight_shape = weights.shape().to_vec();
    // TFLite Micro's sums of 16-bit data have 64 bits here, whatever the option says.
    cx.ignore(&["quantized_bias_type"]);
    let habits =
        Habits { has_long_sums: true, is_asymmetric: true, centres_input: true, ..Habits::default() };
    let layer = Layer { x, weights, filter_axis: 0, bias, activation: Activation::of(&options)?, habits };
    let arithmetic = layer.arithmetic(cx, output_affine(cx)?)?;
    let x = cx.compute_many(&input_shape, |at| vec![in_words(arithmetic.input(at, &true.into()))]).remove(0);
    let weights = cx.compute(arithmetic.elem(), &weight_shape, |at| arithmetic.weight(at));
    let x = cx.transpose(&x, &[0, 3, 1, 2]);
    let weights = cx.transpose(&weights, &[3, 0, 1, 2]);
    let y = convolve_transposed(cx, [&x, &weights], &window, 1, |total, batch, filter| {
        (arithmetic.finish)(total, batch, filter)
    })?;
    Ok(vec![cx.transpose(&y, &[0, 2, 3, 1])])
}

//! Pools. A quantised one keeps its input's scale.

use super::activation::{affines, expect_same_scale};
use super::prelude::*;
use kilnc_nn::{Channels, Window};

pub const OPERATORS: &[Operator] = &[
    any_size("AVERAGE_POOL_2D", "AveragePool", |cx| pool(cx, average)),
    any_size("L2_POOL_2D", "LpPool", root_mean_square),
    any_size("MAX_POOL_2D", "MaxPool", |cx| {
        pool(cx, |window, x, at| window.pool(BinaryOp::Max, x, Channels::Last, at, |x| x))
    }),
];

fn pool(cx: &mut Context, element: fn(&Window, &Value, &[Index]) -> Expr) -> Results {
    let options = cx.options()?;
    cx.typed(0, &[Elem::F32, Elem::I8, Elem::U8, Elem::I16])?;
    let x = cx.ranked(0, 4..=4)?;
    let kernel = shape![options.positive("filter_height")?, options.positive("filter_width")?];
    cx.check_limits(x.elem(), &kernel)?;
    let window = super::convolution::window(cx, &options, &x.shape()[1..], &kernel, [1, 1])?;
    let activation = Activation::of(&options)?;
    expect_same_scale(cx)?;
    let output = if x.is_quantized() { Some(affines(cx)?.1) } else { None };
    let destination = output.map(|output| Destination::new(cx, output, activation));
    let changes_nothing = |to: &Destination| match to.numbers {
        Numbers::InCode => to.limits() == limits_of(x.elem()),
        Numbers::Replaceable => activation == Activation::NONE,
    };
    let shape = Channels::Last.join(&x.shape()[0], &x.shape()[3], &window.output_shape(&[]));
    Ok(vec![cx.compute(x.elem(), &shape, |at| match (element(&window, &x, at), destination) {
        (result, None) => activation.apply_fused(result),
        (result, Some(to)) if changes_nothing(&to) => result,
        (result, Some(to)) => to.clamped(result),
    })])
}

fn average(window: &Window, x: &Value, at: &[Index]) -> Expr {
    let count = window.taps_inside(&at[1..3], false);
    if x.elem() == Elem::F32 {
        return window.pool(BinaryOp::Add, x, Channels::Last, at, |x| x) / count;
    }
    // Halves go away from zero.
    let total = window.pool(BinaryOp::Add, x, Channels::Last, at, |x| x.cast(Elem::I32));
    let sign = &total >> 31;
    let size = total.greatest(-&total) + &count / 2;
    let quotient = match count.as_const() {
        // The high half of a product is a quotient while the error of the factor stays below one part in `count`.
        Some(count @ 3..) if (count * count) << x.elem().bits() < 1 << 32 => {
            size.binary(BinaryOp::MulHigh, &int(((1 << 32) / count + 1) as i32))
        }
        _ => size / count,
    };
    (quotient ^ &sign) - sign
}

fn root_mean_square(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32])?;
    pool(cx, |window, x, at| {
        (window.pool(BinaryOp::Add, x, Channels::Last, at, |x| &x * &x)
            / window.taps_inside(&at[1..3], false))
        .sqrt()
    })
}

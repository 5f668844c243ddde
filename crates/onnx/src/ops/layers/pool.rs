//! Pools, over a window or over all spatial axes.

use super::conv::transposed_window;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", |cx| Ok(cx.input(0).and_then(|x| average(cx, &x))?.into())),
    op("GlobalAveragePool", |cx| Ok(cx.input(0).and_then(|x| global_average(cx, &x))?.into())),
    op("GlobalLpPool", global_lp),
    op("GlobalMaxPool", global_max),
    op("LpPool", lp),
    op("MaxPool", max),
    op("MaxUnpool", max_unpool),
];

fn spatial<'a>(cx: &mut Context, x: &'a Value) -> Result<&'a [Index]> {
    let cause = || format!("the input has rank {}, and must have batch, channel and spatial axes", x.rank());
    cx.check((x.rank() >= 3).into(), Status::ShapeMismatch, cause)?;
    Ok(&x.shape()[2..])
}

fn window(cx: &mut Context, x: &Value) -> Result<(Window, Vec<Index>)> {
    let extents = spatial(cx, x)?;
    let window = super::window::window(cx, extents, None)?;
    let shape = window.output_shape(&x.shape()[..2]);
    Ok((window, shape))
}

/// QLinearAveragePool. If it counts padding, it also counts what overhangs that under `ceil_mode`.
pub fn quantized_average(cx: &mut Context, x: &Value) -> Result<Value> {
    if !cx.flag("count_include_pad") {
        return average(cx, x);
    }
    let (window, shape) = window(cx, x)?;
    Ok(cx.compute(x.elem(), &shape, |at| window_sum(&window, x, at) / Index::product(&window.kernel())))
}

fn window_sum(window: &Window, x: &Value, at: &[Index]) -> Expr {
    window.pool(BinaryOp::Add, x, Channels::First, at, |x| x)
}

/// The average pool that the node's attributes describe.
fn average(cx: &mut Context, x: &Value) -> Result<Value> {
    let (window, shape) = window(cx, x)?;
    let counts_padding = cx.flag("count_include_pad");
    // What overhangs the padding under `ceil_mode` never counts.
    Ok(cx.compute(x.elem(), &shape, |at| {
        window_sum(&window, x, at) / window.taps_inside(&at[2..], counts_padding)
    }))
}

/// The `p`-norm of a term over a domain.
fn norm(p: f64, domain: &[Index], term: impl FnOnce(&[Index]) -> Expr) -> Expr {
    let total = sum(domain, |at| term(at).abs().pow(p));
    if p == 2.0 { total.sqrt() } else { total.pow(1.0 / p) }
}

fn exponent(cx: &Context) -> Result<f64> {
    let p = cx.opt_float("p").map_or_else(|| cx.int("p").map(|p| p as f64), |p| Ok(p.into()))?;
    ensure!(p > 0.0, "attribute 'p' is {p}, and must be positive");
    Ok(p)
}

fn lp(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let p = exponent(cx)?;
    ensure!(cx.has("kernel_shape"), "attribute 'kernel_shape' is missing");
    let (window, shape) = window(cx, &x)?;
    let read = |at: &[Index], tap: &[Index]| window.read(&x, &at[..2], &at[2..], tap, Scalar::zero(x.elem()));
    Ok(cx.compute(x.elem(), &shape, |at| norm(p, &window.kernel(), |tap| read(at, tap))).into())
}

fn max(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let (window, shape) = window(cx, &x)?;
    let lowest = Scalar::lowest(x.elem().arithmetic());
    let read = |at: &[Index], tap: &[Index]| window.read(&x, &at[..2], &at[2..], tap, lowest);
    let y = cx.compute(x.elem(), &shape, |at| window.pool(BinaryOp::Max, &x, Channels::First, at, |x| x));
    if !cx.wants(1) {
        cx.ignore(&["storage_order"]);
        return Ok(y.into());
    }
    let mut strides = Index::strides(x.shape());
    if cx.flag("storage_order") {
        for (axis, stride) in strides.iter_mut().enumerate().skip(2) {
            *stride = Index::product(&x.shape()[2..axis]);
        }
    }
    let indices = cx.compute(Elem::I64, &shape, |at| {
        let found = fold(&window.kernel(), &[lowest.into(), Expr::int(Elem::I64, -1)], |tap, best| {
            let value = read(at, tap);
            let source = window.source(&at[2..], tap);
            let wins = window.holds(&source).and(value.above(&best[0]).or(best[1].below(0)));
            let position = Index::offset(&[&at[..2], &source].concat(), &strides);
            vec![wins.select(value, &best[0]), wins.select(position, &best[1])]
        });
        found[1].clone()
    });
    Ok([y, indices].into())
}

fn max_unpool(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let indices = cx.input(1)?;
    cx.expect_shape(&indices, x.shape(), "input I")?;
    let extents = spatial(cx, &x)?;
    let shape = match cx.has_input(2) {
        true => {
            // The window serves only to work out the shape.
            cx.ignore(&["kernel_shape", "pads", "strides"]);
            cx.indices(2).and_then(|sizes| cx.output_shape(&sizes))?
        }
        false => transposed_window(cx, extents, None)?.output_shape(&x.shape()[..2]),
    };
    ensure_shapes!(
        shape.len() == x.rank(),
        "output_shape has {} entries, and must have {}",
        shape.len(),
        x.rank()
    );
    cx.check_limits(x.elem(), &shape)?;
    let count = Index::product(&shape);
    let position = cx.positions(&indices, &count, Negative::CountsFromEnd)?;
    let zeros = cx.compute(x.elem(), &[count], |_| Expr::zero(x.elem()));
    let flat = cx.update(&zeros, vec![Write::new(x.shape(), |at| (vec![position(at)], x.at(at)))]);
    Ok(cx.reshape(&flat, &shape).into())
}

/// A reduction of each channel. `pool` gets the spatial extents and a way to read the channel.
fn global(
    cx: &mut Context,
    x: &Value,
    pool: impl FnOnce(&[Index], &dyn Fn(&[Index]) -> Expr) -> Expr,
) -> Result<Value> {
    let extents = spatial(cx, x)?;
    let shape = [&x.shape()[..2], &vec![1.into(); extents.len()]].concat();
    Ok(cx.compute(x.elem(), &shape, |at| pool(extents, &|pixel| x.at(&[&at[..2], pixel].concat()))))
}

pub fn global_average(cx: &mut Context, x: &Value) -> Result<Value> {
    global(cx, x, |extents, read| sum(extents, read) / Index::product(extents))
}

fn global_max(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    Ok(global(cx, &x, |extents, read| reduce(BinaryOp::Max, extents, read))?.into())
}

fn global_lp(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let p = exponent(cx)?;
    Ok(global(cx, &x, |extents, read| norm(p, extents, read))?.into())
}

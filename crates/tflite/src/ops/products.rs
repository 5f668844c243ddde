//! Matrix products.

use super::arithmetic::product_range;
use super::hybrid;
use super::prelude::*;
use super::weighted::{Habits, Layer, asks_for_long_sums, output_affine};
use kilnc_nn::{Product, Tap, broadcast_at};

pub const OPERATORS: &[Operator] =
    &[any_size("BATCH_MATMUL", "MatMul", batched), any_size("FULLY_CONNECTED", "Gemm", fully_connected)];

/// Each run of the input that is as long as a filter, times each filter.
pub fn dense(cx: &mut Context, mut layer: Layer, output: Option<Affine>) -> Result<Value> {
    let count = layer.x.count();
    let stored = layer.weights.shape().to_vec();
    let [filters, depth] = &stored[..] else {
        bail!("the weights have rank {}, and must have rank 2", stored.len())
    };
    // A depth that is open may have another formula than the input's last extent.
    let (rows, fits) = match layer.x.shape().split_last() {
        Some((last, leading)) if depth.as_const().is_none() => (Index::product(leading), last.equals(depth)),
        _ => (&count / depth, (&count % depth).equals(0).and(!depth.is(0))),
    };
    cx.check(fits, Status::ShapeMismatch, || {
        format!("the input's {count} elements are no whole rows of {depth}")
    })?;
    layer.x.value = cx.reshape(&layer.x, &shape![&rows, depth]);
    let arithmetic = layer.arithmetic(cx, output)?;
    let shape = shape![rows, filters];
    cx.check_limits(Elem::F32, &shape)?;
    let element = |at: &[Index]| {
        let tap =
            |k: &Index| Tap { input: shape![&at[0], k], is_inside: true.into(), weight: shape![&at[1], k] };
        vec![(arithmetic.finish)(sum(&stored[1..], |k| arithmetic.term(tap(&k[0]))), &at[0], &at[1])]
    };
    Ok(cx.compute_many(&shape, element).remove(0))
}

fn fully_connected(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = cx.ranked(0, 1..)?;
    ensure!(!options.flag("weights_format")?, "the weights are shuffled for one of LiteRT's kernels");
    let bias = cx.optional(2)?;
    let habits = Habits {
        is_asymmetric: options.flag("asymmetric_quantize_inputs")?,
        has_long_sums: asks_for_long_sums(&options, bias.as_ref())?,
        // Only LiteRT has a kernel for this type.
        rescales_in_doubles: x.elem() == Elem::U8 && cx.output(0)?.elem == Elem::U8,
        ..Habits::default()
    };
    let layer = Layer {
        x: x.clone(),
        weights: cx.input(1)?,
        filter_axis: 0,
        bias,
        activation: Activation::of(&options)?,
        habits,
    };
    let y = dense(cx, layer, output_affine(cx)?)?;
    if !options.flag("keep_num_dims")? {
        return Ok(vec![y]);
    }
    let shape = [&x.shape()[..x.rank() - 1], &y.shape()[1..]].concat();
    // LiteRT refuses rows that span several axes here, and TFLite Micro does not.
    if x.static_shape().is_some() && Index::product(&shape) != y.count() {
        return Ok(vec![y]);
    }
    cx.same_extent(&Index::product(&shape), &y.count(), "the input's last axis and the weights")?;
    Ok(vec![cx.reshape(&y, &shape)])
}

/// An operand of BATCH_MATMUL, with its last two axes swapped if the option says so.
fn matrices<'a>(cx: &mut Context<'a>, n: usize, option: &str) -> Result<Operand<'a>> {
    let x = cx.ranked(n, 2..)?;
    let mut axes = Vec::from_iter(0..x.rank());
    if cx.options()?.flag(option)? {
        axes.swap(x.rank() - 1, x.rank() - 2);
    }
    Ok(Operand { value: cx.transpose(&x, &axes), ..x })
}

/// Float rows times quantised matrices.
fn batched_hybrid(cx: &mut Context, a: &Value, b: &Operand, is_asymmetric: bool) -> Results {
    let b = hybrid::signed_weights(cx, b)?;
    let weights = b.affine()?;
    let product = Product::new(cx, a.shape(), b.shape())?;
    let shape = product.shape();
    cx.check_limits(Elem::F32, &shape)?;
    let row_axes = a.rank() - 1;
    let rows = hybrid::Bytes::new(cx, a, row_axes, is_asymmetric);
    Ok(vec![cx.compute(Elem::F32, &shape, |at| {
        let total = product.sum(at, |i, j| {
            let zero = rows.zero.at_broadcast(&i[..row_axes]).cast(Elem::I32);
            (rows.bytes.at(i).cast(Elem::I32) - zero) * weights.centred(b.at(j))
        });
        let scale = broadcast_at(&rows.scale, &shape[..shape.len() - 1], &at[..at.len() - 1]);
        total.cast(Elem::F32) * (scale * weights.scale)
    })])
}

fn batched(cx: &mut Context) -> Results {
    let is_asymmetric = cx.options()?.flag("asymmetric_quantize_inputs")?;
    let a = matrices(cx, 0, "adj_x")?;
    let b = matrices(cx, 1, "adj_y")?;
    if a.elem() == Elem::F32 && hybrid::WEIGHT_TYPES.contains(&b.elem()) {
        return batched_hybrid(cx, &a, &b, is_asymmetric);
    }
    let product = Product::new(cx, a.shape(), b.shape())?;
    cx.check_limits(Elem::F32, &product.shape())?;
    let Some(output) = output_affine(cx)? else {
        ensure!(a.elem() == Elem::F32 && b.elem().is_float(), "TFLite has no kernel for this mix of types");
        return Ok(vec![cx.compute(Elem::F32, &product.shape(), |at| {
            product.sum(at, |i, j| a.at(i) * b.at(j).cast(Elem::F32))
        })]);
    };
    ensure!(a.elem().bits() <= 16 && b.elem().bits() <= 16, "TFLite has no kernel for this mix of types");
    let p = a.affine()?;
    let q = b.affine()?;
    let limits = limits_of(output.elem);
    let multiplier = Multiplier::of(p.wide_scale() * q.wide_scale() / output.wide_scale())?;
    let depth = b.shape()[b.rank() - 2].range().max.min(1 << 28);
    let (low, high) = product_range(p, q);
    let elem = if p.elem == Elem::I16 { Elem::I64 } else { Elem::I32 };
    let element = |at: &[Index]| {
        let total = product.sum(at, |i, j| (a.at(i).cast(elem) - p.zero) * (b.at(j).cast(elem) - q.zero));
        if elem == Elem::I32 {
            return rescaled(&total, (low * depth, high * depth), multiplier, output.zero, limits);
        }
        let (fraction, bits) = multiplier.shortened();
        output.saturated(((((total * fraction) >> (bits.max(1) - 1)) + 1) >> 1).cast(Elem::I32))
    };
    Ok(vec![cx.compute(output.elem, &product.shape(), element)])
}

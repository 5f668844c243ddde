//! Matrix products.

use super::arithmetic::product_range;
use super::prelude::*;
use super::weighted::{Habits, Layer, output_affine};
use kilnc_nn::{Product, Tap};

pub const OPERATORS: &[Operator] =
    &[op("BATCH_MATMUL", "MatMul", batched), op("FULLY_CONNECTED", "Gemm", fully_connected)];

/// Each run of the input that is as long as a filter, times each filter.
pub fn dense(cx: &mut Context, mut layer: Layer, output: Option<Affine>) -> Result<Value> {
    let (count, stored) = (layer.x.count(), layer.weights.shape().to_vec());
    let [filters, depth] = &stored[..] else {
        bail!("the weights have rank {}, and must have rank 2", stored.len())
    };
    ensure!(
        !depth.is(0) && (&count % depth).is(0),
        "the input's {count} elements are no whole rows of {depth}"
    );
    layer.x.value = cx.reshape(&layer.x, &shape![&count / depth, depth]);
    layer.habits.rounds_scales = true;
    let (arithmetic, shape) = (layer.arithmetic(cx, output)?, shape![&count / depth, filters]);
    cx.check_limits(Elem::F32, &shape)?;
    let element = |at: &[Index]| {
        let tap =
            |k: &Index| Tap { input: shape![&at[0], k], is_inside: true.into(), weight: shape![&at[1], k] };
        vec![(arithmetic.finish)(sum(&stored[1..], |k| arithmetic.term(tap(&k[0]))), &at[0], &at[1])]
    };
    Ok(cx.compute_many(&shape, element).remove(0))
}

fn fully_connected(cx: &mut Context) -> Results {
    let (options, x) = (cx.options(OptionsKind::FullyConnected)?, cx.ranked(0, 1..)?);
    ensure!(!options.flag(1)?, "the weights are shuffled for one of LiteRT's kernels");
    let habits = Habits {
        is_asymmetric: options.flag(3)?,
        has_long_sums: cx.optional(2)?.is_none(),
        ..Habits::default()
    };
    let layer = Layer {
        x: x.clone(),
        weights: cx.input(1)?,
        filter_axis: 0,
        bias: cx.optional(2)?,
        activation: Activation::of(options, 0)?,
        habits,
    };
    let y = dense(cx, layer, output_affine(cx)?)?;
    let kept = [&x.shape()[..x.rank() - 1], &y.shape()[1..]].concat();
    // TFLite Micro goes by the stored shape.
    let shapes = [Some(cx.output(0)?.extents()), options.flag(2)?.then_some(kept)];
    let shape = shapes.into_iter().flatten().find(|shape| Index::product(shape) == y.count());
    Ok(vec![shape.map_or(y.clone(), |shape| cx.reshape(&y, &shape))])
}

fn batched(cx: &mut Context) -> Results {
    let options = cx.options(OptionsKind::BatchMatMul)?;
    let mut operand = |n: usize| -> Result<(Operand, Value)> {
        let x = cx.ranked(n, 2..)?;
        let mut axes = Vec::from_iter(0..x.rank());
        axes.swap(x.rank() - 1, x.rank() - 1 - usize::from(options.flag(n as u16)?));
        let is_real = cx.output(0)?.elem == Elem::F32;
        let value = if is_real { super::activation::dequantized(cx, &x)? } else { x.value.clone() };
        Ok((x, cx.transpose(&value, &axes)))
    };
    let ((left, a), (right, b)) = (operand(0)?, operand(1)?);
    let product = Product::new(cx, a.shape(), b.shape())?;
    cx.check_limits(Elem::F32, &product.shape())?;
    let Some(output) = output_affine(cx)? else {
        ensure!(a.elem() == Elem::F32, "the output must be f32");
        return Ok(vec![
            cx.compute(Elem::F32, &product.shape(), |at| product.sum(at, |i, j| a.at(i) * b.at(j))),
        ]);
    };
    ensure!(a.elem().bits() <= 16 && b.elem().bits() <= 16, "TFLite has no kernel for this mix of types");
    let (p, q, limits) = (left.affine()?, right.affine()?, limits_of(output.elem));
    let multiplier = Multiplier::of(f64::from(p.scale * q.scale) / output.wide_scale())?;
    let (depth, (low, high)) = (b.shape()[b.rank() - 2].range().max.min(1 << 28), product_range(p, q));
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

//! ONNX Runtime's QLinear operators other than products: each dequantises, applies the float operator, and
//! quantises again. An operand is followed by its scale and its zero point.

use crate::ops::layers::pool::{global_average, quantized_average};
use crate::ops::math::activation::leaky_relu;
use crate::ops::prelude::*;

const DOMAIN: &str = "com.microsoft";

pub const OPERATORS: &[Operator] = &[
    op("QLinearAdd", |cx| binary(cx, BinaryOp::Add)).domain(DOMAIN),
    op("QLinearMul", |cx| binary(cx, BinaryOp::Mul)).domain(DOMAIN),
    op("QLinearSigmoid", |cx| unary(cx, |cx, x| Ok(cx.map(x, |x| x.sigmoid())))).domain(DOMAIN),
    op("QLinearLeakyRelu", |cx| unary(cx, leaky)).domain(DOMAIN),
    op("QLinearSoftmax", |cx| unary(cx, softmax_of_its_opset)).domain(DOMAIN),
    op("QLinearAveragePool", |cx| unary(cx, quantized_average)).domain(DOMAIN),
    op("QLinearGlobalAveragePool", |cx| unary(cx, global_average)).domain(DOMAIN),
    op("QLinearReduceMean", |cx| unary(cx, mean)).domain(DOMAIN),
    op("QLinearConcat", concat).domain(DOMAIN),
    op("QLinearWhere", select).domain(DOMAIN),
];

/// Applies a function of channels-first tensors to input 0, whatever the attribute `channels_last` says.
pub fn in_layout(
    cx: &mut Context,
    function: impl FnOnce(&mut Context, &Value) -> Result<Value>,
) -> Result<Outputs> {
    if !cx.flag("channels_last") {
        return function(cx, &cx.input(0)?).map(Outputs::from);
    }
    let x = cx.ranked(0, 3..)?;
    let first: Vec<usize> = [0, x.rank() - 1].into_iter().chain(1..x.rank() - 1).collect();
    let last: Vec<usize> = [0].into_iter().chain(2..x.rank()).chain([1]).collect();
    let x = cx.transpose(&x, &first);
    let y = function(cx, &x)?;
    Ok(cx.transpose(&y, &last).into())
}

/// Dequantises by the scale that is input `n` and the zero point after it.
fn real(cx: &mut Context, x: &Value, n: usize) -> Result<Value> {
    let scale = cx.scalar(n)?;
    let zero_point = cx.optional_scalar(n + 1)?;
    Ok(cx.map(x, |value| dequantized(value, scale, zero_point)))
}

fn real_input(cx: &mut Context, n: usize) -> Result<Value> {
    real(cx, &cx.input(n)?, n + 1)
}

/// Quantises by the scale that is input `n` and the zero point after it.
fn quantized(cx: &mut Context, y: &Value, n: usize, elem: Elem) -> Result<Value> {
    let scale = cx.scalar(n)?;
    let zero_point = cx.optional_scalar(n + 1)?;
    Ok(cx.map(y, |value| saturated(value / scale, zero_point, elem)))
}

fn unary(cx: &mut Context, function: fn(&mut Context, &Value) -> Result<Value>) -> Result<Outputs> {
    in_layout(cx, |cx, x| {
        let real = real(cx, x, 1)?;
        let y = function(cx, &real)?;
        quantized(cx, &y, 3, x.elem())
    })
}

fn binary(cx: &mut Context, op: BinaryOp) -> Result<Outputs> {
    let operands = [real_input(cx, 0)?, real_input(cx, 3)?];
    let y = cx.elementwise(Elem::F32, &operands, |x| x[0].binary(op, &x[1]))?;
    quantized(cx, &y, 6, cx.input(0)?.elem()).map(Outputs::from)
}

fn select(cx: &mut Context) -> Result<Outputs> {
    let operands = [cx.input(0)?, real_input(cx, 1)?, real_input(cx, 4)?];
    let y = cx.elementwise(Elem::F32, &operands, |x| x[0].select(&x[1], &x[2]))?;
    quantized(cx, &y, 7, cx.input(1)?.elem()).map(Outputs::from)
}

fn leaky(cx: &mut Context, x: &Value) -> Result<Value> {
    let alpha = cx.float("alpha")?;
    Ok(cx.map(x, |x| leaky_relu(&x, alpha.into())))
}

fn softmax_of_its_opset(cx: &mut Context, x: &Value) -> Result<Value> {
    let axis = cx.axis("axis", x.rank())?;
    let end = if cx.int("opset")? < 13 { x.rank() } else { axis + 1 };
    Ok(softmax(cx, x, axis..end))
}

fn mean(cx: &mut Context, x: &Value) -> Result<Value> {
    let listed =
        cx.ints("axes")?.iter().map(|&axis| cx.normal_axis(axis, x.rank())).collect::<Result<Vec<_>>>()?;
    let is_reduced = |axis: &usize| listed.is_empty() || listed.contains(axis);
    let extents = |reduced: bool| -> Vec<Index> {
        (0..x.rank())
            .map(|axis| if is_reduced(&axis) == reduced { x.shape()[axis].clone() } else { 1.into() })
            .collect()
    };
    let means = cx.compute(Elem::F32, &extents(false), |at| {
        let term = |inner: &[Index]| x.at(&at.iter().zip(inner).map(|(a, b)| a + b).collect::<Vec<_>>());
        sum(&extents(true), term) / Index::product(&extents(true))
    });
    let kept: Vec<Index> =
        (0..x.rank()).filter(|axis| !is_reduced(axis)).map(|axis| x.shape()[axis].clone()).collect();
    Ok(if cx.flag("keepdims") { means } else { cx.reshape(&means, &kept) })
}

fn concat(cx: &mut Context) -> Result<Outputs> {
    let count = cx.input_count();
    let elem = cx.input(1)?.elem();
    ensure!(count >= 5 && count % 3 == 2, "each operand must be followed by its scale and its zero point");
    let first = cx.input(2)?;
    let axis = cx.axis("axis", first.rank())?;
    let mut parts = Vec::new();
    for n in (2..count).step_by(3) {
        let part = cx.ranked(n, first.rank()..=first.rank())?;
        let mut shape = first.shape().to_vec();
        shape[axis] = part.shape()[axis].clone();
        cx.expect_shape(&part, &shape, &format!("input {n}"))?;
        let real = real(cx, &part, n + 1)?;
        parts.push(quantized(cx, &real, 0, elem)?);
    }
    Ok(cx.concat(&parts, axis).into())
}

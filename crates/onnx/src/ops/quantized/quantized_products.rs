//! Convolutions and matrix products of quantised operands. Each is the ordinary operator on `I32` values less
//! their zero points, so padding is the zero point and the sum is exact; scaling comes after.

use super::quantize::dynamic_quantize;
use super::quantized_layers::in_layout;
use crate::ops::layers::conv::convolve;
use crate::ops::math::cast::convert;
use crate::ops::math::matmul::product;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("ConvInteger", |cx| conv(cx, &cx.ranked(0, 3..)?, [2, 1, 3], None).map(Outputs::from)),
    op("QLinearConv", linear_conv),
    op("MatMulInteger", |cx| matmul(cx, [0, 2], [1, 3]).map(Outputs::from)),
    op("QLinearMatMul", linear_matmul),
    op("QLinearConv", linear_conv).domain("com.microsoft"),
    op("QGemm", gemm).domain("com.microsoft"),
    op("MatMulIntegerToFloat", integer_to_float).domain("com.microsoft"),
    op("DynamicQuantizeMatMul", dynamic_matmul).domain("com.microsoft"),
];

/// A scale or zero point, ready to broadcast. A vector runs along the axis that has `after` axes behind it.
fn parameter(cx: &mut Context, n: usize, after: usize) -> Result<Value> {
    let value = cx.input(n)?;
    Ok(match value.shape() {
        _ if value.count().is(1) => cx.reshape(&value, &[]),
        [length] => cx.reshape(&value, &[shape![length], vec![1.into(); after]].concat()),
        _ => value,
    })
}

/// `x` less the zero point that is input `n`, if there is one. 8-bit floats become `F32`.
fn centred(cx: &mut Context, x: &Value, n: usize, after: usize) -> Result<Value> {
    let wide = if x.elem().is_int() { Elem::I32 } else { Elem::F32 };
    if !cx.has_input(n) {
        return Ok(cx.map(x, |value| value.cast(wide)));
    }
    let zero_point = parameter(cx, n, after)?;
    let name = cx.input_name(n);
    cx.broadcast_to(&zero_point, x.shape(), &name)?;
    let element = |at: &[Index]| x.at(at).cast(wide) - broadcast_at(&zero_point, x.shape(), at).cast(wide);
    Ok(cx.compute(wide, x.shape(), element))
}

/// `inputs` are the positions of the input's zero point, the weights and theirs.
fn conv(cx: &mut Context, x: &Value, inputs: [usize; 3], bias: Option<&Value>) -> Result<Value> {
    let w = cx.ranked(inputs[1], 3..)?;
    cx.optional_scalar(inputs[0])?;
    let x = centred(cx, x, inputs[0], 0)?;
    let w = centred(cx, &w, inputs[2], w.rank() - 1)?;
    convolve(cx, &x, &w, bias)
}

/// Each operand is the positions of its values and of its zero point.
fn matmul(cx: &mut Context, a: [usize; 2], b: [usize; 2]) -> Result<Value> {
    let left = cx.ranked(a[0], 1..)?;
    let right = cx.ranked(b[0], 1..)?;
    let mut left = centred(cx, &left, a[1], 1)?;
    let mut right = centred(cx, &right, b[1], 0)?;
    if left.elem() != right.elem() {
        [left, right] = [left, right].map(|operand| cx.map(&operand, |value| value.cast(Elem::F32)));
    }
    product(cx, &left, &right)
}

/// `finish` of each sum, as a float, and of the product of its scales.
fn scaled(
    cx: &mut Context,
    sums: &Value,
    scales: [&Value; 2],
    elem: Elem,
    finish: impl FnOnce(Expr, Expr, &[Index]) -> Expr,
) -> Result<Value> {
    scales.iter().try_for_each(|scale| cx.broadcast_to(scale, sums.shape(), "a scale"))?;
    Ok(cx.compute(elem, sums.shape(), |at| {
        let [a, b] = scales.map(|scale| broadcast_at(scale, sums.shape(), at).cast(Elem::F32));
        finish(sums.at(at).cast(Elem::F32), a * b, at)
    }))
}

/// Quantises by the scale that is input `n` and the zero point after it.
fn requantized(cx: &mut Context, sums: &Value, scales: [&Value; 2], n: usize) -> Result<Value> {
    let scale = cx.scalar(n)?.cast(Elem::F32);
    let zero_point = cx.scalar(n + 1)?;
    let elem = zero_point.elem();
    scaled(cx, sums, scales, elem, |sum, unit, _| match elem.is_int() {
        true => saturated(sum * (unit / scale), Some(zero_point), elem),
        false => convert(&(sum * (unit / scale) + zero_point), elem, true),
    })
}

fn linear_conv(cx: &mut Context) -> Result<Outputs> {
    in_layout(cx, |cx, x| {
        let sums = conv(cx, x, [2, 3, 5], cx.optional(8)?.as_ref())?;
        cx.scalar(1)?;
        let scales = [parameter(cx, 1, 0)?, parameter(cx, 4, x.rank() - 2)?];
        requantized(cx, &sums, scales.each_ref(), 6)
    })
}

/// The scales of the rows of `a` and of the columns of `b`, fit to broadcast to their product. Each operand is
/// the positions of its values and of its scale.
fn matmul_scales(cx: &mut Context, a: [usize; 2], b: [usize; 2]) -> Result<[Value; 2]> {
    let mut fit = |n: usize, other: usize, summed_from_end: usize| {
        let scale = parameter(cx, n, 1 - summed_from_end)?;
        let name = cx.input_name(n);
        let Some(summed) = scale.rank().checked_sub(summed_from_end + 1) else { return Ok(scale) };
        let mut shape = scale.shape().to_vec();
        cx.check(shape.remove(summed).equals(1), Status::ShapeMismatch, || {
            format!("{name} has shape {}, which varies along the axis that is summed", list(scale.shape()))
        })?;
        // Where the other operand is a vector, the product has no axis in that place.
        Ok::<_, Error>(if cx.input(other)?.rank() == 1 { cx.reshape(&scale, &shape) } else { scale })
    };
    Ok([fit(a[1], b[0], 0)?, fit(b[1], a[0], 1)?])
}

fn linear_matmul(cx: &mut Context) -> Result<Outputs> {
    let sums = matmul(cx, [0, 2], [3, 5])?;
    let scales = matmul_scales(cx, [0, 1], [3, 4])?;
    requantized(cx, &sums, scales.each_ref(), 6).map(Outputs::from)
}

/// Scales the sums, and adds any bias.
fn to_float(cx: &mut Context, sums: &Value, scales: [&Value; 2], bias: Option<Value>) -> Result<Value> {
    bias.iter().try_for_each(|bias| cx.broadcast_to(bias, sums.shape(), "the bias"))?;
    let finish = |sum: Expr, unit, at: &[Index]| {
        bias.iter().fold(sum * unit, |y, bias| y + broadcast_at(bias, sums.shape(), at))
    };
    scaled(cx, sums, scales, scales[1].elem(), finish)
}

/// A matrix product as floats. Each operand is the positions of its values, its scale and its zero point.
pub fn scaled_product(cx: &mut Context, a: [usize; 3], b: [usize; 3]) -> Result<Value> {
    let sums = matmul(cx, [a[0], a[2]], [b[0], b[2]])?;
    let scales = matmul_scales(cx, [a[0], a[1]], [b[0], b[1]])?;
    to_float(cx, &sums, scales.each_ref(), None)
}

/// Whether a scale has one element, or one for each column of each matrix of `b`.
fn is_per_column(scale: &Value, b: &Value) -> bool {
    match (scale.shape(), b.shape()) {
        ([], _) => true,
        ([length], b) => length.is(1) || b.len() == 2,
        ([outer @ .., rows, columns], [b_outer @ .., _, b_columns]) => {
            rows.is(1) && outer == b_outer && columns == b_columns
        }
        _ => false,
    }
}

/// The end of ONNX Runtime's fusions of a product, a Cast and a Mul. Its kernel applies one scale for A, one for
/// each column of B (input 1), and then the bias. Any other scale is broadcast to that result, bias and all.
fn fused_to_float(
    cx: &mut Context,
    sums: &Value,
    [mut of_a, mut of_b]: [Value; 2],
    bias: Option<Value>,
) -> Result<Outputs> {
    let is_single = |scale: &Value| scale.rank() <= 1 && scale.count().is(1);
    // Mul commutes, so the fusion may have taken either scale for the other.
    let are_swapped = match (of_a.shape(), of_b.shape()) {
        (_, [.., rows, _]) if is_single(&of_a) => !rows.is(1),
        ([.., columns], _) => !is_single(&of_a) && (of_a.rank() == 1 || !columns.is(1)),
        _ => false,
    };
    if are_swapped {
        std::mem::swap(&mut of_a, &mut of_b);
    }
    let fits_kernel = [is_single(&of_a), is_per_column(&of_b, &cx.input(1)?)];
    let mut late = Vec::new();
    let mut early = |scale: Value, fits: bool| match scale.shape() {
        _ if !fits => {
            let one = cx.compute(scale.elem(), &[], |_| Expr::float(Elem::F32, 1.0));
            late.push(scale);
            one
        }
        _ if scale.count().is(1) => cx.reshape(&scale, &[]),
        // Where A is a vector, the product has no rows.
        [outer @ .., _, columns] if sums.rank() < scale.rank() => {
            cx.reshape(&scale, &[outer, &shape![columns]].concat())
        }
        _ => scale,
    };
    let scales = [early(of_a, fits_kernel[0]), early(of_b, fits_kernel[1])];
    let mut y = to_float(cx, sums, scales.each_ref(), bias)?;
    for scale in late {
        cx.broadcast_to(&scale, y.shape(), "a scale")?;
        y = cx.elementwise(y.elem(), &[y.clone(), scale], |factors| &factors[0] * &factors[1])?;
    }
    Ok(y.into())
}

fn integer_to_float(cx: &mut Context) -> Result<Outputs> {
    let sums = matmul(cx, [0, 4], [1, 5])?;
    fused_to_float(cx, &sums, [cx.input(2)?, cx.input(3)?], cx.optional(6)?)
}

fn dynamic_matmul(cx: &mut Context) -> Result<Outputs> {
    let a = cx.ranked(0, 1..)?;
    let b = cx.ranked(1, 1..)?;
    let quantized = dynamic_quantize(cx, &a);
    let a = quantized.centred(cx);
    let b = centred(cx, &b, 3, 0)?;
    let sums = product(cx, &a, &b)?;
    fused_to_float(cx, &sums, [quantized.scale, cx.input(2)?], cx.optional(4)?)
}

fn gemm(cx: &mut Context) -> Result<Outputs> {
    let mut operand = |n: usize, attribute: &str| {
        let value = cx.ranked(n, 2..=2)?;
        let value = if cx.flag(attribute) { cx.transpose(&value, &[1, 0]) } else { value };
        centred(cx, &value, n + 2, usize::from(n == 0))
    };
    let a = operand(0, "transA")?;
    let b = operand(3, "transB")?;
    let mut sums = product(cx, &a, &b)?;
    if let Some(bias) = cx.optional(6)? {
        cx.broadcast_to(&bias, sums.shape(), "the bias")?;
        sums = cx.elementwise(Elem::I32, &[sums, bias], |terms| &terms[0] + &terms[1])?;
    }
    let alpha = cx.float("alpha")?;
    let [rows, columns] = matmul_scales(cx, [0, 1], [3, 4])?;
    let rows = cx.map(&rows, |scale| scale * alpha);
    if cx.has_input(8) {
        return requantized(cx, &sums, [&rows, &columns], 7).map(Outputs::from);
    }
    // With no zero point the result is a float, in units of any scale.
    let scale = cx.optional_scalar(7)?;
    let finish = |sum, unit, _: &[Index]| sum * scale.iter().fold(unit, |unit: Expr, scale| unit / scale);
    scaled(cx, &sums, [&rows, &columns], Elem::F32, finish).map(Outputs::from)
}

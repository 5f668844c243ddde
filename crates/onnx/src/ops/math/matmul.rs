//! Matrix products.

use super::activation::named_activation;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("MatMul", matmul),
    op("Gemm", plain_gemm),
    op("FusedGemm", fused_gemm).domain("com.microsoft"),
    op("FusedMatMul", fused_matmul).domain("com.microsoft"),
    op("TransposeMatMul", fused_matmul).domain("com.microsoft"),
];

fn matmul(cx: &mut Context) -> Result<Outputs> {
    let a = cx.input(0)?;
    let b = cx.input(1)?;
    Ok(product(cx, &a, &b)?.into())
}

/// NumPy's `matmul`, with the element type of `a`.
pub fn product(cx: &mut Context, a: &Value, b: &Value) -> Result<Value> {
    let layer = Product::new(cx, a.shape(), b.shape())?;
    Ok(cx.compute(a.elem(), &layer.shape(), |at| layer.sum(at, |left, right| a.at(left) * b.at(right))))
}

/// `x` times a float attribute, which need not be whole where `x` is an integer.
fn scaled(x: Expr, factor: f32) -> Expr {
    match x.elem().is_float() || factor.fract() == 0.0 && factor >= 0.0 {
        true => x * factor,
        false => x.cast(Elem::F64) * factor,
    }
}

fn plain_gemm(cx: &mut Context) -> Result<Outputs> {
    // C is broadcast wherever its shape calls for it.
    cx.ignore(&["broadcast"]);
    let a = cx.input(0)?;
    let b = cx.input(1)?;
    let c = cx.optional(2)?;
    Ok(gemm(cx, &a, &b, c.as_ref())?.into())
}

/// Gemm with the node's `transA`, `transB`, `alpha` and `beta`, and the element type of `a`.
pub fn gemm(cx: &mut Context, a: &Value, b: &Value, c: Option<&Value>) -> Result<Value> {
    let ranks_fit = b.rank() == 2 && if cx.opset() < 29 { a.rank() == 2 } else { a.rank() > 0 };
    let cause =
        || format!("A and B must be matrices of rank 2, and have ranks {} and {}", a.rank(), b.rank());
    cx.check(ranks_fit.into(), Status::ShapeMismatch, cause)?;
    let swap_a = cx.flag("transA");
    let swap_b = cx.flag("transB");
    let alpha = cx.opt_float("alpha").unwrap_or(1.0);
    let beta = cx.opt_float("beta").unwrap_or(1.0);
    let swapped = |mut items: Vec<Index>, swap: bool| {
        if let (true, [.., row, column]) = (swap, &mut items[..]) {
            std::mem::swap(row, column);
        }
        items
    };
    let mut shape = swapped(a.shape().to_vec(), swap_a);
    let b_shape = swapped(b.shape().to_vec(), swap_b);
    let last = shape.len() - 1;
    let depth = cx.same_extent(&shape[last], &b_shape[0], "the inner dimensions")?;
    shape[last] = b_shape[1].clone();
    c.map_or(Ok(()), |c| cx.broadcast_to(c, &shape, "input C"))?;
    Ok(cx.compute(a.elem(), &shape, |at| {
        let total = sum(&[depth], |k| {
            a.at(&swapped([&at[..last], k].concat(), swap_a))
                * b.at(&swapped([k, &at[last..]].concat(), swap_b))
        });
        let total = scaled(total, alpha);
        if beta == 0.0 {
            return total;
        }
        match c.map(|c| scaled(broadcast_at(c, &shape, at).widened(), beta)) {
            Some(term) if term.elem() == total.elem() => total + term,
            Some(term) => total.cast(Elem::F64) + term.cast(Elem::F64),
            None => total,
        }
    }))
}

fn fused_gemm(cx: &mut Context) -> Result<Outputs> {
    let a = cx.input(0)?;
    let b = cx.input(1)?;
    let c = cx.optional(2)?;
    let [alpha, beta, gamma] =
        ["activation_alpha", "activation_beta", "activation_gamma"].map(|name| cx.opt_float(name));
    let second = if cx.opt_bytes("activation").is_some_and(|name| name == "Selu") { gamma } else { beta };
    let parameters: Vec<f32> = [alpha, second].into_iter().map_while(|value| value).collect();
    let activation = named_activation(cx, &parameters)?;
    let y = gemm(cx, &a, &b, c.as_ref())?;
    Ok(cx.compute(y.elem(), y.shape(), |at| activation(super::arithmetic::real(y.at(at)))).into())
}

fn fused_matmul(cx: &mut Context) -> Result<Outputs> {
    let mut operand = |input: usize, batch_flag: &str, flag: &str| -> Result<Value> {
        let x = cx.input(input)?;
        let mut axes: Vec<usize> = (0..x.rank()).collect();
        if cx.flag(batch_flag) && x.rank() > 2 {
            axes[..x.rank() - 1].rotate_left(1);
        }
        if cx.flag(flag) && x.rank() > 1 {
            axes.swap(x.rank() - 2, x.rank() - 1);
        }
        Ok(cx.transpose(&x, &axes))
    };
    let a = operand(0, "transBatchA", "transA")?;
    let b = operand(1, "transBatchB", "transB")?;
    let y = product(cx, &a, &b)?;
    let alpha = cx.float("alpha")?;
    Ok(cx.compute(y.elem(), y.shape(), |at| y.at(at) * alpha).into())
}

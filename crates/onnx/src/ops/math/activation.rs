//! Activation functions. Each keeps NaN, and none overflows on the way to a finite result.

use super::arithmetic::{real, unary};
use crate::ops::prelude::*;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

pub const OPERATORS: &[Operator] = &[
    op("Relu", |cx| unary(cx, |x| x.greatest(0))),
    op("Sigmoid", |cx| unary(cx, |x| x.sigmoid())),
    op("Softplus", |cx| unary(cx, |x| softplus(&x))),
    op("Softsign", |cx| unary(cx, |x| &x / (x.abs() + 1))),
    op("Mish", |cx| unary(cx, |x| &x * softplus(&x).tanh())),
    op("HardSwish", |cx| unary(cx, |x| &x * hard_sigmoid(&x, 1.0 / 6.0, 0.5))),
    op("HardSigmoid", |cx| tuned(cx, ["alpha", "beta"], |x, [alpha, beta]| hard_sigmoid(&x, alpha, beta))),
    op("LeakyRelu", |cx| tuned(cx, ["alpha"], |x, [alpha]| leaky_relu(&x, alpha))),
    op("ThresholdedRelu", |cx| tuned(cx, ["alpha"], |x, [alpha]| x.above(alpha).select(&x, 0))),
    op("Elu", |cx| tuned(cx, ["alpha"], |x, [alpha]| elu(&x, alpha))),
    op("Selu", |cx| tuned(cx, ["alpha", "gamma"], |x, [alpha, gamma]| elu(&x, alpha) * gamma)),
    op("Celu", |cx| tuned(cx, ["alpha"], celu)),
    op("Shrink", |cx| tuned(cx, ["bias", "lambd"], shrink)),
    op("Swish", |cx| tuned(cx, ["alpha"], |x, [alpha]| swish(&x, alpha))),
    op("Gelu", |cx| gelu_form(cx).and_then(|gelu| unary(cx, |x| gelu(&x)))),
    op("GeGLU", |cx| gelu_form(cx).and_then(|gelu| gated(cx, gelu))),
    op("SwiGLU", |cx| cx.float("alpha").and_then(|alpha| gated(cx, |x| swish(x, alpha.into())))),
    op("PRelu", prelu),
    op("Clip", clip),
    op("Gelu", |cx| biased(cx, gelu)).domain("com.microsoft"),
    op("BiasGelu", |cx| biased(cx, gelu)).domain("com.microsoft"),
    op("FastGelu", |cx| biased(cx, gelu_by_tanh)).domain("com.microsoft"),
    op("QuickGelu", |cx| tuned(cx, ["alpha"], |x, [alpha]| swish(&x, alpha))).domain("com.microsoft"),
];

/// A function of the input and of float attributes.
pub fn tuned<const N: usize>(
    cx: &mut Context,
    names: [&str; N],
    function: fn(Expr, [f64; N]) -> Expr,
) -> Result<Outputs> {
    let mut values = [0.0; N];
    for (value, name) in values.iter_mut().zip(names) {
        *value = cx.float(name)?.into();
    }
    unary(cx, |x| function(x, values))
}

pub fn softplus(x: &Expr) -> Expr {
    x.greatest(0) + (-x.abs()).exp().unary(UnaryOp::Log1p)
}

pub fn hard_sigmoid(x: &Expr, alpha: f64, beta: f64) -> Expr {
    (x * alpha + beta).clamped(0, 1)
}

pub fn leaky_relu(x: &Expr, alpha: f64) -> Expr {
    x.below(0).select(x * alpha, x)
}

pub fn elu(x: &Expr, alpha: f64) -> Expr {
    x.below(0).select(x.unary(UnaryOp::Expm1) * alpha, x)
}

fn celu(x: Expr, [alpha]: [f64; 1]) -> Expr {
    x.greatest(0) + ((&x / alpha).unary(UnaryOp::Expm1) * alpha).least(0)
}

fn shrink(x: Expr, [bias, lambda]: [f64; 2]) -> Expr {
    let x = real(x);
    x.below(-lambda).select(&x + bias, x.above(lambda).select(&x - bias, 0))
}

pub fn swish(x: &Expr, alpha: f64) -> Expr {
    x * (x * alpha).sigmoid()
}

pub fn gelu(x: &Expr) -> Expr {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1)
}

pub fn gelu_by_tanh(x: &Expr) -> Expr {
    x * 0.5 * (((x + x * x * x * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).tanh() + 1)
}

fn gelu_form(cx: &Context) -> Result<fn(&Expr) -> Expr> {
    Ok(if cx.choice("approximate", &["none", "tanh"])? == "none" { gelu } else { gelu_by_tanh })
}

fn gated(cx: &mut Context, activation: impl FnOnce(&Expr) -> Expr) -> Result<Outputs> {
    let gate = cx.input(0)?;
    let value = cx.input(1)?;
    cx.expect_shape(&value, gate.shape(), "input B")?;
    Ok(cx.compute(gate.elem(), gate.shape(), |at| activation(&gate.at(at).widened()) * value.at(at)).into())
}

fn biased(cx: &mut Context, activation: fn(&Expr) -> Expr) -> Result<Outputs> {
    let (x, Some(bias)) = (cx.input(0)?, cx.optional(1)?) else { return unary(cx, |x| activation(&x)) };
    cx.broadcast_to(&bias, x.shape(), "the bias")?;
    Ok(cx.elementwise(x.elem(), &[x, bias], |x| activation(&(&x[0] + &x[1])))?.into())
}

fn prelu(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let mut slope = cx.input(1)?;
    // Before opset 7, a vector has a slope for each channel.
    if cx.opset() < 7 && slope.rank() == 1 && x.rank() > 2 {
        let shape = [slope.shape(), &vec![1.into(); x.rank() - 2]].concat();
        slope = cx.reshape(&slope, &shape);
    }
    Ok(cx.elementwise(x.elem(), &[x, slope], |x| x[0].below(0).select(&x[0] * &x[1], &x[0]))?.into())
}

fn clip(cx: &mut Context) -> Result<Outputs> {
    let elem = cx.input(0)?.elem().arithmetic();
    let mut limit = |name: &str, input: usize| match cx.opt_float(name) {
        Some(value) => Ok(Some(Expr::float(elem, value.into()))),
        None => cx.optional_scalar(input),
    };
    let low = limit("min", 1)?;
    let high = limit("max", 2)?;
    unary(cx, |x| {
        let x = low.map_or(x.clone(), |low| x.greatest(low));
        high.map_or(x.clone(), |high| x.least(high))
    })
}

/// The `activation` attribute of ONNX Runtime's fused operators.
pub fn named_activation(cx: &Context, parameters: &[f32]) -> Result<Box<dyn Fn(Expr) -> Expr>> {
    const NAMES: [&str; 17] = [
        "",
        "Identity",
        "Relu",
        "Tanh",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "HardSwish",
        "LeakyRelu",
        "Elu",
        "Celu",
        "Selu",
        "ThresholdedRelu",
        "HardSigmoid",
        "Clip",
        "ScaledTanh",
        "ParametricSoftplus",
    ];
    let parameters: Vec<f64> = parameters.iter().map(|&value| value.into()).collect();
    Ok(match (cx.choice("activation", &NAMES)?, &parameters[..]) {
        ("" | "Identity", _) => Box::new(|x| x),
        ("Relu", _) => Box::new(|x| x.greatest(0)),
        ("Tanh", _) => Box::new(|x| x.tanh()),
        ("Sigmoid", _) => Box::new(|x| x.sigmoid()),
        ("Softplus", _) => Box::new(|x| softplus(&x)),
        ("Softsign", _) => Box::new(|x| &x / (x.abs() + 1)),
        ("HardSwish", _) => Box::new(|x| &x * hard_sigmoid(&x, 1.0 / 6.0, 0.5)),
        ("LeakyRelu", &[alpha, ..]) => Box::new(move |x| leaky_relu(&x, alpha)),
        ("Elu", &[alpha, ..]) => Box::new(move |x| elu(&x, alpha)),
        ("Celu", &[alpha, ..]) => Box::new(move |x| celu(x, [alpha])),
        ("Selu", &[alpha, gamma]) => Box::new(move |x| elu(&x, alpha) * gamma),
        ("ThresholdedRelu", &[alpha, ..]) => Box::new(move |x| x.above(alpha).select(&x, 0)),
        ("HardSigmoid", &[alpha, beta]) => Box::new(move |x| hard_sigmoid(&x, alpha, beta)),
        ("Clip", &[low, high]) => Box::new(move |x| x.clamped(low, high)),
        ("ScaledTanh", &[alpha, beta]) => Box::new(move |x| (x * beta).tanh() * alpha),
        ("ParametricSoftplus", &[alpha, beta]) => Box::new(move |x| softplus(&(x * beta)) * alpha),
        (name, _) => bail!("the activation {name} lacks its parameters"),
    })
}

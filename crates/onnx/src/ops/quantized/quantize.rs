//! Conversions between real values and quantised ones.

use crate::ops::math::cast::convert;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", quantize_linear),
    op("DequantizeLinear", dequantize_linear),
    op("DynamicQuantizeLinear", dynamic_quantize_linear),
    op("QuantizeLinear", quantize_linear).domain("com.microsoft"),
    op("DequantizeLinear", dequantize_linear).domain("com.microsoft"),
];

/// Integers with one scale and one zero point, both of rank 0.
pub struct Affine {
    pub values: Value,
    pub scale: Value,
    pub zero_point: Value,
}

impl Affine {
    /// The values less the zero point, as `I32`.
    pub fn centred(&self, cx: &mut Context) -> Value {
        cx.map(&self.values, |value| value.cast(Elem::I32) - self.zero_point.at(&[]).cast(Elem::I32))
    }
}

/// The scale and any zero point of an element.
type Parameters = Box<dyn Fn(&[Index]) -> (Expr, Option<Expr>)>;

/// Inputs 1 and 2, which are given for the whole tensor, along an axis, or for blocks along an axis.
fn parameters(cx: &mut Context, x: &Value) -> Result<Parameters> {
    let scale = cx.input(1)?;
    let zero_point = cx.optional(2)?;
    let block =
        cx.opt_int("block_size").filter(|&size| size != 0).map(|_| cx.positive("block_size")).transpose()?;
    if scale.count().is(1) && (block.is_none() || scale.rank() < x.rank()) {
        cx.ignore(&["axis"]);
        let scale = cx.scalar(1)?;
        let zero_point = cx.optional_scalar(2)?;
        return Ok(Box::new(move |_| (scale.clone(), zero_point.clone())));
    }
    let axis = cx.normal_axis(cx.opt_int("axis").unwrap_or(1), x.rank())?;
    let mut shape = if block.is_some() { x.shape().to_vec() } else { shape![&x.shape()[axis]] };
    block.inspect(|&block| shape[axis] = shape[axis].div_ceil(block));
    cx.expect_shape(&scale, &shape, "the scale")?;
    // One zero point may serve every scale.
    let zero_point = zero_point.map(|zero| if zero.count().is(1) { cx.reshape(&zero, &[]) } else { zero });
    zero_point
        .iter()
        .filter(|zero| zero.rank() > 0)
        .try_for_each(|zero| cx.expect_shape(zero, &shape, "the zero point"))?;
    Ok(Box::new(move |at| {
        let mut place = if block.is_some() { at.to_vec() } else { shape![&at[axis]] };
        block.inspect(|&block| place[axis] = &at[axis] / block);
        (scale.at(&place), zero_point.as_ref().map(|zero| zero.at_broadcast(&place)))
    }))
}

/// An attribute that holds an element type, where 0 stands for none.
fn type_attribute(cx: &Context, name: &str) -> Result<Option<Elem>> {
    cx.opt_int(name).filter(|&code| code != 0).map(|code| crate::types::data_type(code)?.elem()).transpose()
}

fn quantize_linear(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let named = type_attribute(cx, "output_dtype")?;
    let elem = cx.optional(2)?.map(|zero_point| zero_point.elem()).or(named).unwrap_or(Elem::U8);
    ensure!(
        named.is_none_or(|named| named == elem),
        "'output_dtype' differs from the zero point's type, {elem}"
    );
    let is_narrow = (elem.is_int() && elem.bits() <= 16) || (elem.is_float() && elem.bits() <= 8);
    ensure!(is_narrow, "{elem} is not a quantised type");
    let of_scale = Some(cx.input(1)?.elem()).filter(|scale| scale.is_float() && scale.bits() >= 16);
    let precision = type_attribute(cx, "precision")?.or(of_scale).unwrap_or(Elem::F32);
    ensure!(precision.is_float(), "attribute 'precision' must be a float type, not {precision}");
    let parameters = parameters(cx, &x)?;
    let saturate = cx.opt_int("saturate") != Some(0);
    let element = |at: &[Index]| {
        let (scale, zero_point) = parameters(at);
        let steps = (x.at(at).cast(precision) / scale.cast(precision)).cast(precision).widened();
        if elem.is_int() {
            return saturated(steps, zero_point, elem);
        }
        // The zero point of an 8-bit float is 0, and adding it would lose the sign of a zero.
        let shifted = match zero_point {
            Some(zero) if elem.bits() < 8 => steps.clone() + zero.cast(steps.elem()),
            _ => steps,
        };
        convert(&shifted, elem, saturate)
    };
    Ok(cx.compute(elem, x.shape(), element).into())
}

fn dequantize_linear(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let of_scale = Some(cx.input(1)?.elem()).filter(|scale| scale.bits() >= 16);
    let elem = type_attribute(cx, "output_dtype")?.or(of_scale).unwrap_or(Elem::F32);
    ensure!(elem.is_float(), "attribute 'output_dtype' must be a float type, not {elem}");
    let parameters = parameters(cx, &x)?;
    let element = |at: &[Index]| {
        let (scale, zero_point) = parameters(at);
        dequantized(x.at(at), scale, zero_point)
    };
    Ok(cx.compute(elem, x.shape(), element).into())
}

/// Spreads the range of the values, widened to hold 0, over `U8`.
pub fn dynamic_quantize(cx: &mut Context, x: &Value) -> Affine {
    let low =
        cx.compute(Elem::F32, &[], |_| reduce(BinaryOp::Min, x.shape(), |at| x.at(at)).least(0)).at(&[]);
    let high =
        cx.compute(Elem::F32, &[], |_| reduce(BinaryOp::Max, x.shape(), |at| x.at(at)).greatest(0)).at(&[]);
    let scale = cx.compute(Elem::F32, &[], |_| (!high.equals(&low)).select((&high - &low) / 255, 1));
    let zero_point = cx.compute(Elem::U8, &[], |_| saturated(-low / scale.at(&[]), None, Elem::U8));
    let values = cx.map(x, |value| saturated(value / scale.at(&[]), Some(zero_point.at(&[])), Elem::U8));
    Affine { values, scale, zero_point }
}

fn dynamic_quantize_linear(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let Affine { values, scale, zero_point } = dynamic_quantize(cx, &x);
    Ok([values, scale, zero_point].into())
}

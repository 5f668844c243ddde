//! Layers with float data and quantised weights. As in LiteRT, the data is quantised at run time.

use super::activation::nearest_step;
use super::prelude::*;
use kilnc_nn::Grouping;

/// The types of weights that make a layer with float data a hybrid one.
pub const WEIGHT_TYPES: [Elem; 4] = [Elem::I2, Elem::I4, Elem::I8, Elem::U8];

/// Weights as the hybrid kernels read them: old converters gave signed bytes the type UINT8.
pub fn signed_weights<'a>(cx: &mut Context, weights: &Operand<'a>) -> Result<Operand<'a>> {
    if weights.elem() != Elem::U8 {
        return Ok(weights.clone());
    }
    ensure!(
        weights.declared.scales.zero_points.iter().all(|&zero| zero == 0),
        "'{}' has a zero point, but TFLite reads UINT8 weights beside float data as signed bytes",
        weights.declared.name
    );
    let value = match weights.data() {
        Some(data) => Value::constant(
            Tensor::new(Elem::I8, data.shape(), data.iter().map(|byte| byte.cast(Elem::I8)))
                .derived_from(data),
        ),
        None => cx.map(weights, |byte| byte.cast(Elem::I8)),
    };
    Ok(Operand { value, declared: weights.declared })
}

/// Float data as bytes. The positions of the leading axes are groups, and each has its own scale.
pub struct Bytes {
    pub bytes: Value,
    /// It has the leading axes.
    pub scale: Value,
    /// It has the leading axes, or is the scalar 0.
    pub zero: Value,
}

impl Bytes {
    pub fn new(cx: &mut Context, x: &Value, leading_axes: usize, is_asymmetric: bool) -> Bytes {
        let groups = Grouping::new(x.shape(), |axis| axis >= leading_axes);
        let leading = &x.shape()[..leading_axes];
        let mut extreme = |op: BinaryOp, term: fn(Expr) -> Expr| {
            let found = groups.each(cx, op, |at| term(x.at(at)));
            cx.reshape(&found, leading)
        };
        let (width, zero, steps) = if is_asymmetric {
            let low = extreme(BinaryOp::Min, |x| x);
            let high = extreme(BinaryOp::Max, |x| x);
            let width = cx.compute(Elem::F32, leading, |at| high.at(at).greatest(0) - low.at(at).least(0));
            let zero = cx.compute(Elem::I8, leading, |at| {
                let share_below_zero = -low.at(at).least(0) / width.at(at);
                width.at(at).above(0).select(nearest_step(share_below_zero * 255 - 128), 0)
            });
            (width, zero, 255.0)
        } else {
            (extreme(BinaryOp::Max, |x| x.abs()), Value::constant(Tensor::scalar(0i8)), 127.0)
        };
        let scale = cx.map(&width, |width| width.above(0).select(&width / steps, 1));
        let inverse = match is_asymmetric {
            true => cx.map(&scale, |scale| 1.0 / scale),
            false => cx.map(&width, |width| width.above(0).select(steps / width.clone(), 1)),
        };
        let bytes = cx.compute(Elem::I8, x.shape(), |at| {
            let group = &at[..leading_axes];
            let steps = x.at(at) * inverse.at(group) + zero.at_broadcast(group).cast(Elem::F32);
            nearest_step(steps).clamped(-128, 127)
        });
        Bytes { bytes, scale, zero }
    }
}

//! Dropout: the identity, unless `training_mode` is true.

use crate::ops::math::random::uniform;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Dropout", dropout)];

fn dropout(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let is_training = cx.optional_scalar(2)?.unwrap_or(false.into());
    let mask_elem = if cx.opset() < 10 { x.elem() } else { Elem::Bool };
    if is_training.is(0.0) {
        // Before opset 12 a model is run for inference, whatever `is_test` says, as in ONNX Runtime.
        cx.ignore(&["is_test", "ratio", "seed"]);
        cx.ignore_inputs(&[1]);
        let mask = cx.wants(1).then(|| cx.compute(mask_elem, x.shape(), |_| true.into()));
        return Ok([x].into_iter().chain(mask).collect::<Vec<_>>().into());
    }
    let given = cx.optional_scalar(1)?.unwrap_or(Expr::float(Elem::F32, 0.5));
    let ratio = is_training.select(given.cast(x.elem().arithmetic()), 0);
    cx.check(ratio.at_least(0).and(ratio.below(1)), Status::InvalidValue, || {
        "ratio must be from 0 to below 1".into()
    })?;
    let draws = uniform(cx, x.shape())?;
    let mask = cx.map(&draws, |draw| draw.cast(ratio.elem()).at_least(&ratio));
    let y = cx.compute(x.elem(), x.shape(), |at| mask.at(at).select(x.at(at) / (1.0 - ratio), 0));
    Ok([y, mask].into())
}

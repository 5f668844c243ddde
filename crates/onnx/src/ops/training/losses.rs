//! The classification losses, over scores of shape `[N, C, ...]`.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", |cx| {
        let scores = cx.ranked(0, 2..)?;
        Ok(negative_log_likelihood(cx, &scores, scores.elem())?.into())
    }),
    op("SoftmaxCrossEntropyLoss", softmax_cross_entropy),
];

fn softmax_cross_entropy(cx: &mut Context) -> Result<Outputs> {
    let scores = cx.ranked(0, 2..)?;
    let wide = cx.map(&scores, |score| score.widened());
    let logarithms = log_softmax(cx, &wide, 1..2);
    let loss = negative_log_likelihood(cx, &logarithms, scores.elem())?;
    Ok([loss, cx.map(&logarithms, |value| value.cast(scores.elem()))].into())
}

fn negative_log_likelihood(cx: &mut Context, scores: &Value, elem: Elem) -> Result<Value> {
    let targets = cx.input(1)?;
    let weights = cx.optional(2)?;
    let ignored = cx.opt_int("ignore_index");
    let classes = &scores.shape()[1];
    let wide = elem.arithmetic();
    let shape = [&scores.shape()[..1], &scores.shape()[2..]].concat();
    cx.expect_shape(&targets, &shape, "the target")?;
    weights.iter().try_for_each(|weights| cx.expect_shape(weights, &shape![classes], "the weight"))?;
    let counts =
        |at: &[Index]| ignored.map_or(true.into(), |ignored| !targets.at(at).cast(Elem::I64).equals(ignored));
    let is_valid = |at: &[Index]| (!counts(at)).or(targets.at(at).to_index().within(classes));
    cx.check_all(&shape, is_valid, Status::IndexOutOfRange, || {
        format!("a target is not one of the {classes} classes")
    })?;

    let class = |at: &[Index]| targets.at(at).to_index().clamped(0, classes - 1);
    let weight = |at: &[Index]| {
        weights.as_ref().map_or(Expr::float(wide, 1.0), |weights| at!(weights[class(at)]).widened())
    };
    let loss = |at: &[Index]| {
        counts(at).select(-scores.at(&[&at[..1], &[class(at)], &at[1..]].concat()) * weight(at), 0)
    };
    Ok(match cx.choice("reduction", &["mean", "sum", "none"])? {
        "none" => cx.compute(elem, &shape, loss),
        "sum" => cx.compute(elem, &[], |_| sum(&shape, loss)),
        _ => {
            cx.compute(elem, &[], |_| sum(&shape, loss) / sum(&shape, |at| counts(at).select(weight(at), 0)))
        }
    })
}

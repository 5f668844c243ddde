//! LinearRegressor and LinearClassifier.

use super::scores::{Classes, Transform};
use super::{matrix, samples, vector};
use crate::ops::prelude::*;

/// Combines each sample with each row of `rows`: `finish` gets the sum of `term` over the features.
pub(super) fn against_rows(
    cx: &mut Context,
    rows: &Value,
    term: fn(Expr, Expr) -> Expr,
    finish: impl FnOnce(Expr, &Index) -> Expr,
) -> Result<Value> {
    let x = samples(cx)?;
    let features =
        cx.same_extent(&x.shape()[1], &rows.shape()[1], "the features of the input and of the model")?;
    let x = if x.elem() == Elem::F32 { x } else { cx.map(&x, |value| value.cast(Elem::F32)) };
    Ok(cx.compute(Elem::F32, &shape![&x.shape()[0], &rows.shape()[0]], |at| {
        finish(
            sum(&[features], |feature| term(at!(x[&at[0], &feature[0]]), at!(rows[&at[1], &feature[0]]))),
            &at[1],
        )
    }))
}

fn scores(cx: &mut Context, count: usize) -> Result<Value> {
    let coefficients = matrix(cx, "coefficients", count)?;
    let intercepts =
        cx.opt_floats("intercepts").filter(|values| !values.is_empty()).unwrap_or(vec![0.0; count]);
    ensure!(
        intercepts.len() == count,
        "attribute 'intercepts' has {} values for {count} targets",
        intercepts.len()
    );
    let intercepts = vector(Elem::F32, intercepts);
    against_rows(cx, &coefficients, |x, weight| x * weight, |total, target| total + at!(intercepts[target]))
}

pub(super) fn regress(cx: &mut Context) -> Result<Outputs> {
    let scores = scores(cx, cx.positive("targets")? as usize)?;
    Ok(Transform::of(cx)?.apply(cx, &scores, Elem::F32).into())
}

pub(super) fn classify(cx: &mut Context) -> Result<Outputs> {
    // It says how the model was trained; `post_transform` says what follows from that.
    cx.ignore(&["multi_class"]);
    let classes = Classes::of(cx, "classlabels_ints")?;
    let transform = Transform::of(cx)?;
    let count = cx
        .opt_floats("intercepts")
        .map(|values| values.len())
        .filter(|&count| count > 0)
        .unwrap_or(classes.count);
    let scores = scores(cx, count)?;
    if (count, classes.count) == (1, 2) {
        let labels = classes.label(cx, &scores.shape()[0], |sample| at!(scores[sample, 0]).above(0))?;
        return Ok([labels, transform.apply_to_pair(cx, &scores, true).into()].into());
    }
    ensure!(count == classes.count, "there are {count} intercepts and {} labels", classes.count);
    Ok([classes.best(cx, &scores)?, transform.apply(cx, &scores, Elem::F32).into()].into())
}

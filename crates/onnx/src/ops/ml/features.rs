//! Operators that pick, fill in and rescale features, which lie along the last axis.

use super::vector;
use crate::ops::prelude::*;

pub(super) fn extract(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..)?;
    let indices = cx.input(1)?;
    let x = if x.rank() == 1 { cx.reshape(&x, &shape![1, x.count()]) } else { x };
    let (features, outer) = x.shape().split_last().expect("the rank is at least 2");
    let indices = cx.reshape(&indices, &[indices.count()]);
    let position = cx.positions(&indices, features, Negative::CountsFromEnd)?;
    let feature = |at: &[Index]| x.at(&[&at[..outer.len()], &[position(&at[outer.len()..])]].concat());
    Ok(cx.compute(x.elem(), &[outer, indices.shape()].concat(), feature).into())
}

/// The type in which a feature meets an attribute that is a float.
fn real(elem: Elem) -> Elem {
    if elem == Elem::F64 { elem } else { Elem::F32 }
}

pub(super) fn binarize(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let threshold = cx.float("threshold")?;
    Ok(cx.map(&x, |value| value.cast(real(x.elem())).above(threshold).cast(x.elem())).into())
}

/// Joins the inputs' features, each input cut or padded with zeros to its stated number.
pub(super) fn vectorize(cx: &mut Context) -> Result<Outputs> {
    let inputs = cx.inputs(0)?;
    let widths = cx.ints("inputdimensions")?;
    ensure!(
        widths.len() == inputs.len(),
        "inputdimensions has {} values for {} inputs",
        widths.len(),
        inputs.len()
    );
    let mut parts = Vec::new();
    let mut rows = None;
    for (input, width) in inputs.iter().zip(widths) {
        ensure!(
            (0..=kilnc_ir::MAX_EXTENT).contains(&width),
            "a value of inputdimensions is out of range: {width}"
        );
        let (own_rows, features) = input.shape().split_at(usize::from(input.rank() > 1));
        let own_rows = Index::product(own_rows);
        let features = Index::product(features);
        let rows = rows.get_or_insert(own_rows.clone());
        cx.same_extent(rows, &own_rows, "the inputs' numbers of samples")?;
        let input = cx.reshape(input, &shape![own_rows, &features]);
        parts.push(
            cx.compute(Elem::F32, &shape![&*rows, width], |at| {
                at[1].below(&features).select(input.at(at), 0)
            }),
        );
    }
    Ok(cx.concat(&parts, 1).into())
}

/// Checks that an attribute has one value, or one for each feature of `x`.
fn per_feature(cx: &mut Context, attribute: &str, values: Value, x: &Value) -> Result<Value> {
    let features = x.shape().last().cloned().unwrap_or(1.into());
    let cause = || format!("attribute '{attribute}' has {} values for {features} features", values.count());
    cx.check(values.count().equals(1).or(values.count().equals(&features)), Status::ShapeMismatch, cause)?;
    Ok(if values.count().is(1) { cx.reshape(&values, &[]) } else { values })
}

pub(super) fn impute(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    // The input's type picks one pair.
    cx.ignore(&[
        "imputed_value_floats",
        "replaced_value_float",
        "imputed_value_int64s",
        "replaced_value_int64",
    ]);
    let (name, fills, missing) = if x.elem().is_float() {
        let name = "imputed_value_floats";
        (
            name,
            vector(x.elem(), cx.floats(name)?),
            Expr::float(x.elem(), cx.float("replaced_value_float")?.into()),
        )
    } else {
        let name = "imputed_value_int64s";
        (name, vector(x.elem(), cx.ints(name)?), Expr::int(Elem::I64, cx.int("replaced_value_int64")?))
    };
    let fills = per_feature(cx, name, fills, &x)?;
    let imputed = cx.compute(x.elem(), x.shape(), |at| {
        let value = x.at(at);
        let is_missing = value.cast(missing.elem()).equals(&missing).or(missing.is_nan().and(value.is_nan()));
        is_missing.select(fills.at_broadcast(at), value)
    });
    Ok(imputed.into())
}

pub(super) fn normalize(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..=2)?;
    let norm = cx.choice("norm", &["MAX", "L1", "L2"])?;
    let (outer, features) = x.shape().split_at(x.rank() - 1);
    let norms = cx.compute(Elem::F32, outer, |row| {
        let value = |feature: &[Index]| x.at(&[row, feature].concat()).cast(Elem::F32);
        match norm {
            "MAX" => reduce(BinaryOp::Max, features, value),
            "L1" => sum(features, |feature| value(feature).abs()),
            _ => sum(features, |feature| value(feature) * value(feature)).sqrt(),
        }
    });
    let normalized = cx.compute(Elem::F32, x.shape(), |at| {
        let value = x.at(at).cast(Elem::F32);
        let norm = norms.at(&at[..outer.len()]);
        norm.equals(0).select(&value, &value / &norm)
    });
    Ok(normalized.into())
}

pub(super) fn scale(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let mut attribute = |name, neutral| {
        let values = vector(real(x.elem()), cx.opt_floats(name).unwrap_or(vec![neutral]));
        per_feature(cx, name, values, &x)
    };
    let offsets = attribute("offset", 0.0)?;
    let scales = attribute("scale", 1.0)?;
    let scaled =
        |at: &[Index]| (x.at(at).cast(offsets.elem()) - offsets.at_broadcast(at)) * scales.at_broadcast(at);
    Ok(cx.compute(Elem::F32, x.shape(), scaled).into())
}

/// From each row of one matrix to each row of another.
pub(super) fn distances(cx: &mut Context) -> Result<Outputs> {
    let a = cx.ranked(0, 2..=2)?;
    let b = cx.ranked(1, 2..=2)?;
    let is_squared = cx.choice("metric", &["sqeuclidean", "euclidean"])? == "sqeuclidean";
    let width = cx.same_extent(&a.shape()[1], &b.shape()[1], "the numbers of features")?;
    let distances = cx.compute(a.elem(), &shape![&a.shape()[0], &b.shape()[0]], |at| {
        let square = sum(&[width], |k| {
            let difference = at!(a[&at[0], &k[0]]) - at!(b[&at[1], &k[0]]);
            &difference * &difference
        });
        if is_squared { square } else { square.sqrt() }
    });
    Ok(distances.into())
}

//! Reads the classes that a model's output predicts, and those that labels state.

use crate::class_names::normalized;
use crate::compare::describe;
use crate::maps;
use kilnc_ir::{Error, Labels, Port, Result, Scalar, Tensor};
use kilnc_nn::data::Data;

#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    Number(i128),
    Name(Vec<u8>),
}

/// The first of the greatest, or the first NaN, as NumPy's `argmax` has it.
fn best(scores: &[Scalar]) -> usize {
    let beats = |new: f64, old: f64| !old.is_nan() && (new.is_nan() || new > old);
    (0..scores.len())
        .fold(0, |best, n| if beats(scores[n].to_f64(), scores[best].to_f64()) { n } else { best })
}

fn best_of_rows(scores: &Tensor, width: usize, keys: Option<&Labels>) -> Vec<Class> {
    let class = |column: usize| match keys {
        Some(Labels::Ints(keys)) => Class::Number(keys[column].into()),
        Some(Labels::Strings(keys)) => Class::Name(normalized(&keys[column])),
        None => Class::Number(column as i128),
    };
    Vec::from_iter(scores.iter()).chunks(width).map(best).map(class).collect()
}

/// The extent of the last axis that has several elements.
fn width(scores: &Tensor) -> usize {
    scores.shape().iter().rev().copied().find(|&extent| extent > 1).unwrap_or(1)
}

/// The prediction for each label, and that label. Labels are numbers, names, or one-hot rows.
pub fn pairs(port: &Port, output: &Data, labels: &Data) -> Result<Vec<(Class, Class)>> {
    let misfit = || {
        Error::new(format!(
            "labels of {} do not fit the output '{}', {}",
            describe(labels),
            port.name,
            describe(output)
        ))
        .remedy("give one class for each row of scores, or name another output with --label-output")
    };
    let names = |names: &kilnc_nn::data::Strings| {
        Vec::from_iter(names.values.iter().map(|name| Class::Name(normalized(name))))
    };
    let output = &maps::as_rows(output).map_or(output.clone(), Data::Tensor);
    let holds_scores = |tensor: &Tensor| {
        tensor.elem().is_float() || port.quantization.is_some() || tensor.elem().bits() == 8
    };
    let truth = match (labels, output) {
        (Data::Strings(labels), _) => names(labels),
        (Data::Tensor(labels), Data::Tensor(scores))
            if labels.shape().len() > 1
                && width(labels) > 1
                && labels.len() == scores.len()
                && holds_scores(scores) =>
        {
            let is_one_hot =
                |row: &[Scalar]| (row.iter().map(|value| value.to_f64()).sum::<f64>() - 1.0).abs() < 1e-3;
            if !Vec::from_iter(labels.iter()).chunks(width(labels)).all(is_one_hot) {
                return Err(Error::new("the labels have the shape of the scores, but are not one-hot"));
            }
            best_of_rows(
                labels,
                width(labels),
                port.labels.as_ref().filter(|keys| keys.count() == width(labels)),
            )
        }
        (Data::Tensor(labels), _) => {
            let class = |label: Scalar| match label.to_f64().fract() == 0.0 {
                true => Ok(Class::Number(label.to_int())),
                false => Err(Error::new(format!("the label {label} is no class"))
                    .remedy("accuracy needs whole numbers")),
            };
            labels.iter().map(class).collect::<Result<_>>()?
        }
        _ => return Err(misfit()),
    };
    let predicted = match output {
        Data::Strings(predicted) => names(predicted),
        Data::Tensor(values) if values.len() == truth.len() => {
            values.iter().map(|value| decided(port, value)).collect::<Result<_>>()?
        }
        Data::Tensor(scores) if !scores.is_empty() && scores.len() == truth.len() * width(scores) => {
            let classes = width(scores) as i128;
            let keys = port.labels.as_ref();
            let is_unknown = |label: &&Class| {
                keys.is_none() && matches!(label, Class::Number(n) if !(0..classes).contains(n))
            };
            if let Some(Class::Number(label)) = truth.iter().find(is_unknown) {
                return Err(Error::new(format!(
                    "the label {label} is not among the {classes} classes of '{}'",
                    port.name
                ))
                .remedy("classes count from 0"));
            }
            best_of_rows(scores, width(scores), keys)
        }
        _ => return Err(misfit()),
    };
    let is_name = |classes: &[Class]| matches!(classes.first(), Some(Class::Name(_)));
    if predicted.len() != truth.len() || is_name(&predicted) != is_name(&truth) {
        return Err(misfit());
    }
    Ok(predicted.into_iter().zip(truth).collect())
}

/// One number is the class itself, or the probability of class 1.
fn decided(port: &Port, value: Scalar) -> Result<Class> {
    let probability = match port.quantization {
        _ if value.elem().is_float() => value.to_f64(),
        Some(steps) => (value.to_f64() - steps.zero_point as f64) * f64::from(steps.scale),
        None => return Ok(Class::Number(value.to_int())),
    };
    if !(0.0..=1.0).contains(&probability) {
        return Err(Error::new(format!(
            "the output '{}' is {probability}, which is no class and no probability",
            port.name
        ))
        .remedy("name another output with --label-output, or give --labels none"));
    }
    Ok(Class::Number((probability > 0.5).into()))
}

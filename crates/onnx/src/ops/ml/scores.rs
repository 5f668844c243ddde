//! From a model's raw scores, of shape `[samples, classes]`, to its labels and probabilities.

use super::vector;
use crate::ops::movement::ordering::gathered;
use crate::ops::prelude::*;
use kilnc_ir::Labels;
use std::f64::consts::{PI, SQRT_2};

/// A classifier's labels, from whichever of its two attributes is set.
pub(super) struct Classes {
    labels: Labels,
    pub count: usize,
}

impl Classes {
    pub fn of(cx: &Context, integers: &str) -> Result<Classes> {
        let strings = cx.opt_strings("classlabels_strings").unwrap_or_default();
        Ok(match (cx.opt_ints(integers).unwrap_or_default(), strings.len()) {
            (labels, 0) if !labels.is_empty() => {
                Classes { count: labels.len(), labels: Labels::Ints(labels) }
            }
            (labels, count @ 1..) if labels.is_empty() => Classes {
                count,
                labels: Labels::Strings(strings.iter().map(|label| label.to_vec()).collect()),
            },
            _ => bail!("exactly one of the attributes {integers} and classlabels_strings must be set"),
        })
    }

    /// The label of each sample's class.
    pub fn label(
        &self,
        cx: &mut Context,
        samples: &Index,
        class: impl FnOnce(&Index) -> Expr,
    ) -> Result<Operand> {
        let labels: Operand = match &self.labels {
            Labels::Ints(labels) => vector(Elem::I64, labels.iter().copied()).into(),
            Labels::Strings(labels) => StringTensor::constant(&[self.count], labels)?.into(),
        };
        let chosen = cx.compute(Elem::I32, &shape![samples], |at| class(&at[0]));
        gathered(cx, &labels, chosen.shape(), |at| vec![chosen.at(at).to_index().clamped(0, self.count - 1)])
    }

    /// The label with each sample's highest score; the first of equal ones.
    pub fn best(&self, cx: &mut Context, scores: &Value) -> Result<Operand> {
        self.label(cx, &scores.shape()[0], |sample| {
            let start = [Expr::zero(Elem::I32), at!(scores[sample, 0])];
            let best = fold(&scores.shape()[1..], &start, |class, best| {
                let score = at!(scores[sample, &class[0]]);
                let wins = score.above(&best[1]);
                vec![
                    wins.select(Expr::from(&class[0]).cast(Elem::I32), &best[0]),
                    wins.select(score, &best[1]),
                ]
            });
            best[0].clone()
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which scores of zero take no part.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// From the attribute `post_transform`, which TreeEnsemble gives as a number and the others by name.
    pub fn of(cx: &Context) -> Result<Transform> {
        const NAMES: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];
        let all = [
            Transform::None,
            Transform::Softmax,
            Transform::Logistic,
            Transform::SoftmaxZero,
            Transform::Probit,
        ];
        let name = cx.choice("post_transform", &NAMES)?;
        let number = cx
            .opt_int("post_transform")
            .map_or(NAMES.iter().position(|known| *known == name), |n| n.try_into().ok());
        number
            .and_then(|number| all.get(number).copied())
            .ok_or_else(|| Error::new("attribute 'post_transform' is out of range"))
    }

    pub fn apply(self, cx: &mut Context, scores: &Value, elem: Elem) -> Value {
        let function: fn(Expr) -> Expr = match self {
            Transform::None if scores.elem() == elem => return scores.clone(),
            Transform::None => |score| score,
            Transform::Logistic => |score| score.sigmoid(),
            Transform::Probit => probit,
            Transform::Softmax | Transform::SoftmaxZero => return self.softmax(cx, scores, elem),
        };
        cx.map(scores, |score| function(score).cast(elem))
    }

    fn softmax(self, cx: &mut Context, scores: &Value, elem: Elem) -> Value {
        let (samples, classes) = scores.shape().split_at(1);
        let peaks = cx.compute(scores.elem(), samples, |at| {
            reduce(BinaryOp::Max, classes, |class| at!(scores[&at[0], &class[0]]))
        });
        let weights = cx.compute(scores.elem(), scores.shape(), |at| {
            let is_skipped = scores.at(at).abs().at_most(1e-7).and(self == Transform::SoftmaxZero);
            (!is_skipped).select((scores.at(at) - peaks.at(&at[..1])).exp(), 0)
        });
        let totals =
            cx.compute(scores.elem(), samples, |at| sum(classes, |class| at!(weights[&at[0], &class[0]])));
        cx.compute(elem, scores.shape(), |at| weights.at(at) / totals.at(&at[..1]))
    }

    /// The scores of two classes, of which the model computes only the second's. The first gets the
    /// complement of a probability, and the negative of a margin.
    pub fn apply_to_pair(self, cx: &mut Context, scores: &Value, is_probability: bool) -> Value {
        let is_probability = self == Transform::Probit || (is_probability && self == Transform::None);
        let pair = cx.compute(scores.elem(), &shape![&scores.shape()[0], 2], |at| {
            let score = at!(scores[&at[0], 0]);
            at[1].equals(1).select(&score, if is_probability { 1.0 - score.clone() } else { -&score })
        });
        self.apply(cx, &pair, Elem::F32)
    }
}

/// By Winitzki's approximation of the inverse error function, as in ONNX's reference.
fn probit(probability: Expr) -> Expr {
    const SHAPE: f64 = 0.147;
    let x = probability * 2 - 1;
    let logarithm = ((1.0 - x.clone()) * (&x + 1)).log();
    let centre = &logarithm * 0.5 + 2.0 / (PI * SHAPE);
    let magnitude = ((&centre * &centre - logarithm / SHAPE).sqrt() - centre).sqrt() * SQRT_2;
    x.below(0).select(-&magnitude, &magnitude)
}

pub(super) fn zip_map(cx: &mut Context) -> Result<Outputs> {
    let values = super::samples(cx)?;
    let Classes { labels, count } = Classes::of(cx, "classlabels_int64s")?;
    cx.same_extent(&values.shape()[1], &count.into(), "the numbers of scores and labels")?;
    Ok(Operand::Maps { values, labels }.into())
}

//! Statistics that normalisations take from their input. Variance is the mean squared distance from the mean, which
//! keeps its precision under a large offset. Narrow floats are computed in `F32`.

use crate::{Broadcasts, Checks, Result, broadcast_at};
use kilnc_ir::{BinaryOp, Builder, Expr, Index, Value, reduce};

/// Some axes of a tensor. A statistic over them has the tensor's rank, and extent 1 on each.
pub struct Along<'a> {
    pub x: &'a Value,
    pub axes: Vec<usize>,
}

/// What standardises a tensor: `(x - mean) * inverse_deviation`.
pub struct Statistics {
    pub mean: Option<Value>,
    pub inverse_deviation: Value,
}

impl<'a> Along<'a> {
    /// The axes from `first` on.
    pub fn trailing(x: &'a Value, first: usize) -> Along<'a> {
        Along { x, axes: (first..x.rank()).collect() }
    }

    fn extents(&self) -> Vec<Index> {
        self.axes.iter().map(|&axis| self.x.shape()[axis].clone()).collect()
    }

    /// `finish` of the reduction of `term`, which gets an element and its subscripts.
    pub fn statistic(
        &self,
        cx: &mut Builder,
        op: BinaryOp,
        term: impl FnOnce(Expr, &[Index]) -> Expr,
        finish: impl FnOnce(Expr) -> Expr,
    ) -> Value {
        let mut shape = self.x.shape().to_vec();
        for &axis in self.axes.iter() {
            shape[axis] = 1.into();
        }
        cx.compute(self.x.elem().arithmetic(), &shape, |at| {
            finish(reduce(op, &self.extents(), |inner| {
                let mut at = at.to_vec();
                for (&axis, inner) in self.axes.iter().zip(inner) {
                    at[axis] = inner.clone();
                }
                term(self.x.at(&at).widened(), &at)
            }))
        })
    }

    /// `deviation` makes the divisor of the variance. Without `centred`, the mean is taken to be 0.
    pub fn statistics(
        &self,
        cx: &mut Builder,
        centred: bool,
        deviation: impl FnOnce(Expr) -> Expr,
    ) -> Statistics {
        let count = Index::product(&self.extents());
        let mean = centred.then(|| self.statistic(cx, BinaryOp::Add, |x, _| x, |total| total / &count));
        let square = |x, at: &[Index]| {
            let distance = less_mean(x, &mean, at);
            &distance * &distance
        };
        let inverse_deviation =
            self.statistic(cx, BinaryOp::Add, square, |total| 1.0 / deviation(total / &count));
        Statistics { mean, inverse_deviation }
    }
}

fn less_mean(x: Expr, mean: &Option<Value>, at: &[Index]) -> Expr {
    mean.iter().fold(x, |x, mean| x - mean.at(at))
}

impl Statistics {
    /// `at` are subscripts into the statistics.
    pub fn standardized(&self, x: Expr, at: &[Index]) -> Expr {
        less_mean(x.widened(), &self.mean, at) * self.inverse_deviation.at(at)
    }

    /// The standardised tensor times `scale`, plus any `bias`; both broadcast.
    pub fn apply(
        &self,
        cx: &mut impl Checks,
        x: &Value,
        scale: &Value,
        bias: Option<&Value>,
    ) -> Result<Value> {
        let shape = x.shape();
        let wide = x.elem().arithmetic();
        cx.broadcast_to(scale, shape, "the scale")?;
        bias.iter().try_for_each(|bias| cx.broadcast_to(bias, shape, "the bias"))?;
        Ok(cx.compute(scale.elem(), shape, |at| {
            let scaled = self.standardized(x.at(at), at) * broadcast_at(scale, shape, at).cast(wide);
            bias.iter().fold(scaled, |scaled, bias| scaled + broadcast_at(bias, shape, at).cast(wide))
        }))
    }
}

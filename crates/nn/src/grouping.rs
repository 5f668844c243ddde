//! Reductions over some axes of a tensor, and the softmax that is made of them.

use kilnc_ir::{BinaryOp, Builder, Elem, Expr, Index, UnaryOp, Value, fold, reduce};
use std::ops::Range;

/// Each axis of a tensor as a kept part and a reduced part, of which one has extent 1. A subscript is the sum
/// of the two, so the same expression serves when the choice is made at run time.
pub struct Grouping {
    pub kept: Vec<Index>,
    pub reduced: Vec<Index>,
}

impl Grouping {
    pub fn new(shape: &[Index], is_reduced: impl Fn(usize) -> bool) -> Grouping {
        let parts = |(axis, extent): (usize, &Index)| match is_reduced(axis) {
            true => (1.into(), extent.clone()),
            false => (extent.clone(), 1.into()),
        };
        let (kept, reduced) = shape.iter().enumerate().map(parts).unzip();
        Grouping { kept, reduced }
    }

    /// The elements in one group.
    pub fn count(&self) -> Index {
        Index::product(&self.reduced)
    }

    /// Combines a term over the group at a point of `kept`. The term gets subscripts of the whole tensor.
    pub fn reduce(&self, op: BinaryOp, at: &[Index], term: impl FnOnce(&[Index]) -> Expr) -> Expr {
        reduce(op, &self.reduced, |within| {
            term(&at.iter().zip(within).map(|(a, b)| a + b).collect::<Vec<_>>())
        })
    }

    /// A tensor of shape `kept` that holds [`Grouping::reduce`] of each group.
    pub fn each(&self, cx: &mut Builder, op: BinaryOp, term: impl FnOnce(&[Index]) -> Expr) -> Value {
        cx.compute_many(&self.kept, |at| vec![self.reduce(op, at, term)]).remove(0)
    }
}

/// Where a term is greatest (`Max`) or least (`Min`): the first such place, or the last. NaN never wins.
pub fn extreme_position(op: BinaryOp, extent: &Index, last: bool, term: impl Fn(&[Index]) -> Expr) -> Expr {
    let start = op.identity(term(&[0.into()]).elem()).expect("Min and Max have identities");
    let found = fold(std::slice::from_ref(extent), &[start.into(), Expr::zero(Elem::I64)], |k, best| {
        let value = term(k);
        let (low, high) = if op == BinaryOp::Max { (&best[0], &value) } else { (&value, &best[0]) };
        let wins = if last { low.at_most(high) } else { low.below(high) };
        vec![wins.select(&value, &best[0]), wins.select(&k[0], &best[1])]
    });
    found[1].clone()
}

pub fn softmax(cx: &mut Builder, x: &Value, axes: Range<usize>) -> Value {
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let most = groups.each(cx, BinaryOp::Max, |at| x.at(at));
    let powers = cx.compute(most.elem(), x.shape(), |at| (x.at(at) - most.at(at)).exp());
    let total = groups.each(cx, BinaryOp::Add, |at| powers.at(at));
    cx.compute(x.elem(), x.shape(), |at| powers.at(at) / total.at(at))
}

pub fn log_softmax(cx: &mut Builder, x: &Value, axes: Range<usize>) -> Value {
    let groups = Grouping::new(x.shape(), |axis| axes.contains(&axis));
    let most = groups.each(cx, BinaryOp::Max, |at| x.at(at));
    // The greatest element's term is 1. It is kept out of the sum, where it would swallow tiny terms.
    let is_most = |at: &[Index]| x.at(at).equals(most.at(at));
    let rest = groups.each(cx, BinaryOp::Add, |at| (!is_most(at)).select((x.at(at) - most.at(at)).exp(), 0));
    let ties = groups.each(cx, BinaryOp::Add, |at| is_most(at).cast(rest.elem()));
    let logarithm =
        cx.compute(rest.elem(), rest.shape(), |at| (rest.at(at) + (ties.at(at) - 1)).unary(UnaryOp::Log1p));
    cx.compute(x.elem(), x.shape(), |at| x.at(at) - most.at(at) - logarithm.at(at))
}

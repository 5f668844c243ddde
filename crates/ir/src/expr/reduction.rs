//! Reductions over tuples of accumulators.

use super::{BinaryOp, Expr, ExprKind, Local};
use crate::{Index, Rewriter, Var};
use std::rc::Rc;

/// Visits the axes in row-major order, and at each point gives all accumulators their next values at once.
///
/// A schedule may reorder it only if [`Reduction::as_simple`] holds. Extents may use enclosing variables.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reduction {
    pub axes: Vec<Var>,
    pub accumulators: Vec<Accumulator>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Accumulator {
    pub local: Local,
    pub initial: Expr,
    pub next: Expr,
}

impl Reduction {
    /// `(op, term)` for a single accumulator that combines a term by an associative operator.
    pub fn as_simple(&self) -> Option<(BinaryOp, &Expr)> {
        let [Accumulator { local, next, .. }] = &self.accumulators[..] else { return None };
        let ExprKind::Binary(op, so_far, term) = next.kind() else { return None };
        let is_simple =
            op.identity(local.elem()).is_some() && *so_far == local.get() && !term.contains(so_far);
        is_simple.then_some((*op, term))
    }

    /// The final value of each accumulator.
    pub fn results(mut self) -> Vec<Expr> {
        self.axes.retain(|axis| !axis.extent().is(1));
        let is_empty = self.axes.iter().any(|axis| axis.extent().range().max <= 0);
        if is_empty || self.accumulators.iter().all(|a| a.next == a.local.get()) {
            return self.accumulators.into_iter().map(|accumulator| accumulator.initial).collect();
        }
        if self.axes.is_empty() {
            if let Some((op, term)) = self.as_simple()
                && self.accumulators[0].initial.as_const() == op.identity(term.elem())
            {
                return vec![term.clone()];
            }
            let mut once = Rewriter::default();
            for a in self.accumulators.iter() {
                once.set_local(&a.local, a.initial.clone());
            }
            return self.accumulators.iter().map(|accumulator| once.expr(&accumulator.next)).collect();
        }
        let shared = Rc::new(self);
        let result =
            |(n, a): (usize, &Accumulator)| Expr::new(ExprKind::Reduce(shared.clone(), n), a.local.elem());
        shared.accumulators.iter().enumerate().map(result).collect()
    }
}

/// A reduction of a tuple, as ArgMax needs. `step` gets the point and the accumulators so far, and gives the
/// next ones, which are cast to the types of `initial`.
pub fn fold(
    extents: &[Index],
    initial: &[Expr],
    step: impl FnOnce(&[Index], &[Expr]) -> Vec<Expr>,
) -> Vec<Expr> {
    let axes = Var::over(extents);
    let locals: Vec<Local> = initial.iter().map(|value| Local::new(value.elem())).collect();
    let next = step(&Var::indices(&axes), &locals.iter().map(Local::get).collect::<Vec<_>>());
    let accumulators = locals.into_iter().zip(initial).zip(next).map(|((local, initial), next)| {
        Accumulator { next: next.cast(local.elem()), initial: initial.clone(), local }
    });
    Reduction { axes, accumulators: accumulators.collect() }.results()
}

/// Combines a term over a domain by `Add`, `Mul`, `Min`, `Max`, `And`, `Or` or `Xor`, from its identity.
pub fn reduce(op: BinaryOp, extents: &[Index], term: impl FnOnce(&[Index]) -> Expr) -> Expr {
    let axes = Var::over(extents);
    let term = term(&Var::indices(&axes));
    term.reduced_over(op, axes)
}

pub fn sum(extents: &[Index], term: impl FnOnce(&[Index]) -> Expr) -> Expr {
    reduce(BinaryOp::Add, extents, term)
}

impl Expr {
    /// [`reduce`] over variables that the caller made.
    pub fn reduced_over(&self, op: BinaryOp, axes: Vec<Var>) -> Expr {
        let term = self.widened();
        let local = Local::new(term.elem());
        let initial = op.identity(term.elem()).expect("a reduction's operator has an identity").into();
        let next = local.get().binary(op, &term);
        Reduction { axes, accumulators: vec![Accumulator { local, initial, next }] }.results().remove(0)
    }
}

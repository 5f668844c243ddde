//! Index notation with named variables, where the reduction's axes are inferred.

use super::Builder;
use crate::{Atom, BinaryOp, Compute, Expr, ExprKind, Value, Var};

impl Builder {
    /// `out[axes] op= term`: every variable of the term that is not among `axes` is reduced.
    pub fn comprehension(&mut self, axes: &[Var], op: BinaryOp, term: &Expr) -> Value {
        let reduced = term.free_vars().into_iter().filter(|var| !axes.contains(var)).collect();
        self.add_compute(Compute { axes: axes.to_vec(), results: vec![term.reduced_over(op, reduced)] })
            .remove(0)
    }
}

impl Expr {
    /// The variables that no reduction inside binds, in the order they were made.
    pub fn free_vars(&self) -> Vec<Var> {
        let mut used = Vec::new();
        let mut bound = Vec::new();
        for expr in self.all() {
            if let ExprKind::Reduce(reduction, _) = expr.kind() {
                bound.extend_from_slice(&reduction.axes);
            }
            for index in expr.indices() {
                index.any_atom(&mut |atom| {
                    if let Atom::Var(var) = atom {
                        used.push(var.clone());
                    }
                    false
                });
            }
        }
        used.sort();
        used.dedup();
        used.retain(|var| !bound.contains(var));
        used
    }
}

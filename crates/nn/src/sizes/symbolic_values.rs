//! Follows the elements of small integer tensors back to the data that they are computed from.
//!
//! The builder follows what depends on shapes alone. Going further lets two sizes that are read from one
//! element be one symbol, and lets a `Min` or `Clip` on the way give a size its capacity.

use kilnc_ir::{Elem, Expr, ExprKind, Index, Node, NodeKind, Rewriter, Update, Value, Var};
use std::collections::HashMap;

const MOST_ELEMENTS: usize = 64;
const MOST_PARTS: usize = 32;

#[derive(Default)]
pub(super) struct SymbolicValues {
    integers: HashMap<Value, Vec<Expr>>,
    /// Tensors of one bool.
    conditions: HashMap<Value, Expr>,
}

impl SymbolicValues {
    pub(super) fn follow(&mut self, node: &Node) {
        let [output] = &node.outputs[..] else { return };
        if output.elem() == Elem::Bool {
            return self.follow_condition(node, output);
        }
        if !output.elem().is_int() || output.static_shape().is_none() {
            return;
        }
        let Some(count) = output.count().as_usize().filter(|&count| count <= MOST_ELEMENTS) else {
            return;
        };
        let elements = match &node.kind {
            NodeKind::Compute(compute) => {
                Some(points(output.shape(), count).map(|at| compute.result_at(0, &at)).collect())
            }
            NodeKind::Update(update) => assembled(update, output, count),
            _ => None,
        };
        let Some(elements): Option<Vec<Expr>> = elements else { return };
        let short = |(position, element): (usize, &Expr)| {
            let symbolic = self.resolved(element);
            if is_short(&symbolic) { symbolic } else { output.at_flat(position) }
        };
        let symbolic_values = elements.iter().enumerate().map(short).collect();
        self.integers.insert(output.clone(), symbolic_values);
    }

    fn follow_condition(&mut self, node: &Node, output: &Value) {
        let Some(compute) = node.as_compute() else { return };
        if !output.shape().iter().all(|extent| extent.is(1)) {
            return;
        }
        let condition = self.resolved_condition(&compute.result_at(0, &vec![0.into(); output.rank()]));
        // It may be evaluated earlier than the node, before the checks that the node relies on.
        let parts = condition.all();
        let is_in_bounds = parts.iter().filter_map(Expr::as_load).all(|(value, at)| value.holds(at).is(1.0));
        if is_short(&condition) && is_in_bounds {
            self.conditions.insert(output.clone(), condition);
        }
    }

    /// The condition in terms of the oldest tensors that decide it.
    pub(super) fn resolved_condition(&self, condition: &Expr) -> Expr {
        let definition = |value: &Value, _: &[Index]| self.conditions.get(value).cloned();
        self.resolved(&Rewriter::default().on_load(definition).expr(condition))
    }

    /// The expression with the followed elements written out.
    pub(super) fn resolved(&self, expr: &Expr) -> Expr {
        let symbolic = |value: &Value, at: &[Index]| {
            self.integers.get(value)?.get(Index::flatten(at, value.shape()).as_usize()?).cloned()
        };
        Rewriter::default().on_load(symbolic).expr(expr)
    }
}

fn is_short(expr: &Expr) -> bool {
    let parts = expr.all();
    parts.len() <= MOST_PARTS && !parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..)))
}

fn points(shape: &[Index], count: usize) -> impl Iterator<Item = Vec<Index>> {
    (0..count).map(move |position| Index::from(position).unflatten(shape))
}

/// The elements of a concatenation.
fn assembled(update: &Update, output: &Value, count: usize) -> Option<Vec<Expr>> {
    let mut elements = vec![None; count];
    for write in &update.writes {
        let extents = Var::extents(&write.axes);
        let is_plain = update.base.is_none() && write.guard.is(1.0) && !write.is_combining();
        let written = Index::product(&extents).as_usize().filter(|&written| is_plain && written <= count)?;
        for point in points(&extents, written) {
            let mut at_point = Rewriter::binding(&write.axes, &point);
            let position = Index::flatten(&at_point.indices(&write.subscripts), output.shape()).as_usize()?;
            *elements.get_mut(position)? = Some(at_point.expr(&write.value));
        }
    }
    elements.into_iter().collect()
}

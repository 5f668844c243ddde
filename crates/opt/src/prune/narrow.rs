//! Rewrites the nodes and constants of some channels without the idle ones.

use super::channels::{Channels, Dataflow};
use super::{Factors, Pruner};
use kilnc_ir::{Expr, ExprKind, Index, NodeKind, Rewriter, Scalar, Value, Var};
use std::collections::HashMap;

impl Pruner<'_> {
    /// `idle` has the factors of each channel that goes, and `None` for each that stays.
    pub(super) fn rewrite(self, dataflow: &mut Dataflow, idle: &[Option<Factors>]) {
        let Channels { members, sinks, tensors, .. } = &self.channels;
        let kept: Vec<usize> = (0..idle.len()).filter(|&channel| idle[channel].is_none()).collect();
        let narrowed = |(old, &axis): (&Value, &usize)| {
            let mut shape = old.shape().to_vec();
            shape[axis] = kept.len().into();
            (old.clone(), Value::new(old.elem(), &shape))
        };
        let narrowed: HashMap<Value, Value> = tensors.iter().map(narrowed).collect();
        let mut positions: Vec<usize> =
            members.iter().map(|m| m.position).chain(sinks.iter().map(|s| s.position)).collect();
        positions.sort();
        positions.dedup();
        for position in positions {
            let node = &mut self.program.nodes[position];
            let NodeKind::Compute(compute) = &mut node.kind else {
                unreachable!("channels pass through Compute nodes")
            };
            let own_sinks = || sinks.iter().enumerate().filter(|(_, sink)| sink.position == position);
            let mut with_idle = Rewriter::default();
            for (n, sink) in own_sinks() {
                let factors: Vec<Option<Scalar>> =
                    idle.iter().map(|factors| Some(factors.as_ref()?[n])).collect();
                with_idle.set_expr(&sink.sum, sink.weights.added_to(&sink.sum, &sink.axis, &factors));
            }
            let own_axis =
                members.iter().find(|member| member.position == position).map(|member| &member.axis);
            let old: Vec<Var> = own_sinks().map(|(_, sink)| &sink.axis).chain(own_axis).cloned().collect();
            let new: Vec<Var> = old.iter().map(|_| Var::new(kept.len())).collect();
            // One kept channel has the subscript 0, so the constants are cut while their axes can still be told.
            let cut = |value: &Value, at: &[Index]| {
                let Some(data) = value.data() else { return Some(narrowed.get(value)?.at(at)) };
                let is_channel = |&axis: &usize| at[axis].as_var().is_some_and(|var| old.contains(var));
                let mut channel_axes = (0..at.len()).filter(is_channel);
                let mut data = data.taken(channel_axes.next()?, &kept);
                for axis in channel_axes {
                    data = data.taken(axis, &kept);
                }
                Some(Value::constant(data).at(at))
            };
            let result = Rewriter::default().on_load(cut).expr(&with_idle.expr(&compute.results[0]));
            compute.results[0] = renamed(&result, &old, &new);
            if let Some((old, new)) = own_axis.zip(new.last()) {
                for axis in compute.axes.iter_mut().filter(|axis| *axis == old) {
                    *axis = new.clone();
                }
                node.outputs[0] = narrowed[&node.outputs[0]].clone();
            }
        }
        for (old, new) in narrowed.iter() {
            dataflow.replace(old, new);
        }
    }
}

/// The expression with other variables, also where its reductions bind them.
fn renamed(expr: &Expr, old: &[Var], new: &[Var]) -> Expr {
    let mut rewriter = Rewriter::binding(old, &Var::indices(new));
    for part in expr.all().iter().rev() {
        let ExprKind::Reduce(reduction, n) = part.kind() else { continue };
        let mut reduction = kilnc_ir::Reduction::clone(reduction);
        for axis in &mut reduction.axes {
            *axis = old.iter().position(|var| var == axis).map_or(axis.clone(), |n| new[n].clone());
        }
        for accumulator in &mut reduction.accumulators {
            accumulator.initial = rewriter.expr(&accumulator.initial);
            accumulator.next = rewriter.expr(&accumulator.next);
        }
        rewriter.set_expr(part, reduction.results().swap_remove(*n));
    }
    rewriter.expr(expr)
}

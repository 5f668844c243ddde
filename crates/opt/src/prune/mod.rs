//! Removes the channels that the weights show to be idle.
//!
//! A filter of zeros gives a constant channel. That may stay constant through the layers that work channel by
//! channel, and then becomes part of the sums that read it. A channel that those sums weigh by zero alone need not
//! be computed either. Integers stay exact; a float zero no longer turns an infinity into NaN.

mod channels;
mod weights;

use channels::{Channels, Graph, Sink};
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, NodeKind, Program, Rewriter, Scalar, Value, Var};
use std::collections::{HashMap, HashSet};
use weights::Weights;

/// Removing a layer's filters can leave its inputs unread, and removing its inputs can leave filters of zeros.
const ROUNDS: usize = 3;
/// The most steps of a pool over a constant channel that are worked out.
const LARGEST_POOL: usize = 1 << 16;

/// Gives the number of channels. With `exact`, only sums of integers lose any.
pub fn remove_idle_channels(program: &mut Program, exact: bool) -> usize {
    let mut total = 0;
    for _ in 0..ROUNDS {
        let (mut graph, mut seen, before) = (Graph::of(program), HashSet::new(), total);
        for position in (0..program.nodes.len()).rev() {
            if let Some(channels) = Channels::of_filters(&graph, &program.nodes, position, &mut seen) {
                let pruner = Pruner { program, channels, exact };
                total += pruner.remove_idle(&mut graph);
            }
        }
        if total == before {
            break;
        }
    }
    total
}

struct Pruner<'a> {
    program: &'a mut Program,
    channels: Channels,
    exact: bool,
}

/// What the weights of each sink are multiplied by in an idle channel; zero where they are zeros themselves.
type Factors = Vec<Scalar>;

impl Pruner<'_> {
    fn remove_idle(self, graph: &mut Graph) -> usize {
        let count = self.channels.count;
        let mut idle: Vec<Option<Factors>> = (0..count).map(|channel| self.idle_factors(channel)).collect();
        // A part of a vector costs as much as a whole one.
        let granule = 1 << count.trailing_zeros().min(if count >= 32 { 3 } else { 2 });
        let busy = idle.iter().filter(|factors| factors.is_none()).count();
        let kept = busy.max(1).next_multiple_of(granule);
        idle.iter_mut()
            .filter(|factors| factors.is_some())
            .take(kept - busy)
            .for_each(|factors| *factors = None);
        if kept < count {
            self.rewrite(graph, &idle);
        }
        count - kept
    }

    fn may_skip(&self, weights: &Weights) -> bool {
        !self.exact || !weights.elem().is_float()
    }

    fn idle_factors(&self, channel: usize) -> Option<Factors> {
        let mut constants = None;
        let factor = |sink: &Sink| {
            if self.may_skip(&sink.weights) && sink.weights.are_zero_at(&sink.axis, channel) {
                return Some(Scalar::zero(sink.data.elem()));
            }
            let constants: &HashMap<_, _> = constants.get_or_insert_with(|| self.constants(channel));
            // Padding of another value leaves a select, which is no constant.
            let factor = (!constants.is_empty())
                .then(|| at_channel(&sink.axis, channel, constants).expr(&sink.data))?;
            factor.as_const().filter(|factor| factor.to_f64().is_finite() && sink.weights.are_finite())
        };
        self.channels.sinks.iter().map(factor).collect()
    }

    /// The tensors that have one value throughout a channel.
    fn constants(&self, channel: usize) -> HashMap<Value, Scalar> {
        let mut constants = HashMap::new();
        for member in &self.channels.members {
            let node = &self.program.nodes[member.position];
            let (result, mut sums) =
                (&node.as_compute().expect("members are computed").results[0], Vec::new());
            for (part, filter) in &member.reductions {
                let ExprKind::Reduce(reduction, _) = part.kind() else { continue };
                let is_dead =
                    |weights: &Weights| self.may_skip(weights) && weights.are_zero_at(&member.axis, channel);
                let known = |expr: &Expr| {
                    (!constants.is_empty())
                        .then(|| at_channel(&member.axis, channel, &constants).expr(expr).as_const())?
                };
                let initial = &reduction.accumulators[0].initial;
                let value = match filter {
                    Some((data, weights)) => {
                        let is_zero = is_dead(weights)
                            || known(data).is_some_and(|x| !x.is_true() && weights.are_finite());
                        is_zero.then(|| initial.clone())
                    }
                    None => reduction.as_simple().and_then(|(op, term)| {
                        let steps = Index::product(&Var::extents(&reduction.axes)).as_usize()?;
                        let (term, initial) =
                            known(term).zip(initial.as_const()).filter(|_| steps <= LARGEST_POOL)?;
                        Some(pooled(op, initial, term, steps).into())
                    }),
                };
                sums.push(value.map(|value| (part, value)));
            }
            let Some(sums) = sums.into_iter().collect::<Option<Vec<_>>>() else { continue };
            let mut rewriter = at_channel(&member.axis, channel, &constants);
            sums.into_iter().for_each(|(part, value)| rewriter.set_expr(part, value));
            let value = rewriter.expr(result).as_const();
            drop(rewriter);
            constants.extend(value.map(|value| (node.outputs[0].clone(), value)));
        }
        constants
    }

    fn rewrite(self, graph: &mut Graph, idle: &[Option<Factors>]) {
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
                let axes =
                    (0..at.len()).filter(|&axis| at[axis].as_var().is_some_and(|var| old.contains(var)));
                let data =
                    axes.fold(None, |data, axis| Some(data.as_ref().or(value.data())?.taken(axis, &kept)));
                Some(data.map(Value::constant).as_ref().or(narrowed.get(value))?.at(at))
            };
            let result = Rewriter::default().on_load(cut).expr(&with_idle.expr(&compute.results[0]));
            compute.results[0] = renamed(&result, &old, &new);
            if let Some((old, new)) = own_axis.zip(new.last()) {
                compute.axes.iter_mut().filter(|axis| *axis == old).for_each(|axis| *axis = new.clone());
                node.outputs[0] = narrowed[&node.outputs[0]].clone();
            }
        }
        narrowed.iter().for_each(|(old, new)| graph.replace(old, new));
    }
}

fn at_channel<'a>(axis: &Var, channel: usize, constants: &'a HashMap<Value, Scalar>) -> Rewriter<'a> {
    Rewriter::binding(std::slice::from_ref(axis), &[channel.into()])
        .on_load(|value, _| Some((*constants.get(value)?).into()))
}

/// A reduction of one value; a sum of floats is taken at once, as step by step it would drift.
fn pooled(op: BinaryOp, initial: Scalar, term: Scalar, steps: usize) -> Scalar {
    match op {
        BinaryOp::Add => {
            op.apply(initial, BinaryOp::Mul.apply(term, Scalar::from(steps as i64).cast(term.elem())))
        }
        _ => (0..steps).fold(initial, |so_far, _| op.apply(so_far, term)),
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
            (accumulator.initial, accumulator.next) =
                (rewriter.expr(&accumulator.initial), rewriter.expr(&accumulator.next));
        }
        rewriter.set_expr(part, reduction.results().swap_remove(*n));
    }
    rewriter.expr(expr)
}

//! Removes the channels that the weights show to be idle.
//!
//! A filter of zeros gives a constant channel. That may stay constant through the layers that work channel by
//! channel, and then becomes part of the sums that read it. A channel that those sums weigh by zero alone need not
//! be computed either.
//!
//! For integers that is exact. A float zero turns an infinity into NaN, so unread channels stay, and so does one
//! constant channel, which brings the NaNs of all (see [`nans`]). [`IdleWeights::DropAll`] treats floats as integers.

mod channels;
mod nans;
mod narrow;
mod weights;

use crate::IdleWeights;
use crate::uses::point_count;
use channels::{Channels, Dataflow, Member, Sink};
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Program, Rewriter, Scalar, Value, Var};
use nans::Nans;
use std::collections::{HashMap, HashSet};
use weights::Weights;

/// Removing a layer's filters can leave its inputs unread, and removing its inputs can leave filters of zeros.
const ROUNDS: usize = 3;
/// The most steps of a pool over a constant channel that are worked out.
const LARGEST_POOL: usize = 1 << 16;
/// Products of constants up to this can be added ahead, since no order of the sum makes them overflow.
const LARGEST_PRODUCT: f64 = 1e25;

/// Gives the number of channels that were removed.
pub fn remove_idle_channels(program: &mut Program, idle_weights: IdleWeights) -> usize {
    let mut total = 0;
    for _ in 0..ROUNDS {
        let mut dataflow = Dataflow::of(program);
        let mut seen = HashSet::new();
        let before = total;
        for position in (0..program.nodes.len()).rev() {
            if let Some(channels) = Channels::of_filters(&dataflow, &program.nodes, position, &mut seen) {
                let keeps_witness = idle_weights == IdleWeights::DropSafely
                    && Nans::in_channels(&channels, &program.nodes) == Nans::PassedOn;
                let pruner = Pruner { program, channels, idle_weights, keeps_witness };
                total += pruner.remove_idle(&mut dataflow);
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
    idle_weights: IdleWeights,
    /// Whether one idle channel stays, so that the sums still get the NaNs that float filters of zeros give.
    keeps_witness: bool,
}

/// What the weights of each sink are multiplied by in an idle channel; zero where they are zeros themselves.
type Factors = Vec<Scalar>;

/// The tensors that have one value throughout a channel.
type Constants = HashMap<Value, Scalar>;

impl Pruner<'_> {
    fn remove_idle(self, dataflow: &mut Dataflow) -> usize {
        let count = self.channels.count;
        if count == 0 {
            return 0;
        }
        let mut idle: Vec<Option<Factors>> = (0..count).map(|channel| self.idle_factors(channel)).collect();
        // A part of a vector costs as much as a whole one.
        let granule = 1 << count.trailing_zeros().min(if count >= 32 { 3 } else { 2 });
        let busy = idle.iter().filter(|factors| factors.is_none()).count();
        let needed = busy + usize::from(self.keeps_witness);
        let kept = needed.clamp(1, count).next_multiple_of(granule);
        for factors in idle.iter_mut().filter(|factors| factors.is_some()).take(kept - busy) {
            *factors = None;
        }
        if kept < count {
            self.rewrite(dataflow, &idle);
        }
        count - kept
    }

    /// Whether a zero among these weights gives zero, whatever it is multiplied by.
    fn zero_absorbs(&self, weights: &Weights) -> bool {
        !weights.elem().is_float() || self.idle_weights == IdleWeights::DropAll
    }

    fn idle_factors(&self, channel: usize) -> Option<Factors> {
        let mut constants = None;
        let mut factors = Vec::new();
        for sink in &self.channels.sinks {
            if self.zero_absorbs(&sink.weights) && sink.weights.are_zero_at(&sink.axis, channel) {
                factors.push(Scalar::zero(sink.data.elem()));
            } else {
                let constants = constants.get_or_insert_with(|| self.constants(channel));
                factors.push(self.constant_factor(sink, channel, constants)?);
            }
        }
        Some(factors)
    }

    fn constant_factor(&self, sink: &Sink, channel: usize, constants: &Constants) -> Option<Scalar> {
        // Padding of another value leaves a select, which is no constant.
        let factor = self.known(&sink.data, &sink.axis, channel, constants)?;
        let largest_product = factor.to_f64().abs() * sink.weights.largest();
        (largest_product <= LARGEST_PRODUCT).then_some(factor)
    }

    fn constants(&self, channel: usize) -> Constants {
        let mut constants = Constants::new();
        for member in &self.channels.members {
            if let Some(value) = self.constant_result(member, channel, &constants) {
                constants.insert(self.program.nodes[member.position].outputs[0].clone(), value);
            }
        }
        constants
    }

    fn constant_result(&self, member: &Member, channel: usize, constants: &Constants) -> Option<Scalar> {
        let mut rewriter = self.at_channel(&member.axis, channel, constants);
        for (part, filter) in &member.reductions {
            let ExprKind::Reduce(reduction, _) = part.kind() else { continue };
            let initial = reduction.accumulators[0].initial.as_const()?;
            let value = match filter {
                Some((data, weights))
                    if self.adds_nothing(data, weights, &member.axis, channel, constants) =>
                {
                    initial
                }
                Some(_) => return None,
                None => {
                    let (op, term) = reduction.as_simple()?;
                    let steps = point_count(&reduction.axes).as_usize()?;
                    if steps > LARGEST_POOL {
                        return None;
                    }
                    pooled(op, initial, self.known(term, &member.axis, channel, constants)?, steps)
                }
            };
            rewriter.set_expr(part, value.into());
        }
        let compute = self.program.nodes[member.position].as_compute().expect("members are computed");
        rewriter.expr(&compute.results[0]).as_const()
    }

    /// Whether every product of a filter is zero in this channel.
    fn adds_nothing(
        &self,
        data: &Expr,
        weights: &Weights,
        axis: &Var,
        channel: usize,
        constants: &Constants,
    ) -> bool {
        let is_dead = weights.are_zero_at(axis, channel);
        if is_dead && self.zero_absorbs(weights) {
            return true;
        }
        // The witness meets the same infinities only if all filters read the same data.
        if is_dead && self.keeps_witness && !data.uses(axis) {
            return true;
        }
        match self.known(data, axis, channel, constants).map(Scalar::to_f64) {
            Some(0.0) => weights.largest().is_finite(),
            Some(factor) => is_dead && factor.is_finite(),
            None => false,
        }
    }

    /// The value that an expression has throughout a channel, if the constants decide it.
    fn known(&self, expr: &Expr, axis: &Var, channel: usize, constants: &Constants) -> Option<Scalar> {
        if constants.is_empty() {
            return None;
        }
        self.at_channel(axis, channel, constants).expr(expr).as_const()
    }

    /// Replaces only the loads of this channel. In `t + W * t`, the sum reads the other channels of `t` too.
    fn at_channel<'a>(&'a self, axis: &Var, channel: usize, constants: &'a Constants) -> Rewriter<'a> {
        let constant = move |tensor: &Value, at: &[Index]| {
            let value = *constants.get(tensor)?;
            let subscript = &at[self.channels.tensors[tensor]];
            subscript.is(channel as i64).then(|| value.into())
        };
        Rewriter::binding(std::slice::from_ref(axis), &[channel.into()]).on_load(constant)
    }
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

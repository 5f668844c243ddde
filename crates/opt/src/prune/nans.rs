//! Shows that one idle channel can stand for all on inputs that are not finite.
//!
//! A filter of zeros gives NaN wherever it meets an infinity or a NaN, and all such filters of a layer do so at the
//! same places. If every step up to the sums that read the channels passes a NaN on, then one idle channel turns
//! those sums into NaN wherever any would.

use super::channels::Channels;
use super::weights::Weights;
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Node, Value, Var};
use std::collections::HashMap;

/// What becomes of a NaN that a filter of zeros gives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nans {
    /// The expression reads no result of a float filter.
    Absent,
    PassedOn,
    /// It may become a number, and not the same one in each channel.
    MayBeLost,
}

impl Nans {
    pub fn in_channels(channels: &Channels, nodes: &[Node]) -> Nans {
        let mut tensors = HashMap::new();
        let mut worst = Nans::Absent;
        for member in &channels.members {
            let node = &nodes[member.position];
            let result = &node.as_compute().expect("members are computed").results[0];
            let nans = Tracer::new(&tensors, &member.axis).trace(result);
            tensors.insert(node.outputs[0].clone(), nans);
            worst = worst.max(nans);
        }
        for sink in &channels.sinks {
            worst = worst.max(Tracer::new(&tensors, &sink.axis).trace(&sink.data));
        }
        worst
    }
}

struct Tracer<'a> {
    tensors: &'a HashMap<Value, Nans>,
    channel: &'a Var,
    traced: HashMap<Expr, Nans>,
}

impl<'a> Tracer<'a> {
    fn new(tensors: &'a HashMap<Value, Nans>, channel: &'a Var) -> Tracer<'a> {
        Tracer { tensors, channel, traced: HashMap::new() }
    }

    fn trace(&mut self, expr: &Expr) -> Nans {
        if let Some(&known) = self.traced.get(expr) {
            return known;
        }
        let below = expr.children().iter().map(|child| self.trace(child)).max().unwrap_or(Nans::Absent);
        let nans = if below != Nans::Absent && !self.passes_nan_on(expr) {
            Nans::MayBeLost
        } else if expr.elem().is_float() && Weights::of_sum(expr).is_some() {
            below.max(Nans::PassedOn)
        } else if let Some((tensor, _)) = expr.as_load() {
            self.tensors.get(tensor).copied().unwrap_or(Nans::Absent)
        } else {
            below
        };
        self.traced.insert(expr.clone(), nans);
        nans
    }

    /// Whether the operation gives NaN if an operand that it evaluates is NaN.
    fn passes_nan_on(&self, expr: &Expr) -> bool {
        use BinaryOp::*;
        if !matches!(expr.elem(), Elem::F16 | Elem::BF16 | Elem::F32 | Elem::F64) {
            return false;
        }
        match expr.kind() {
            ExprKind::Unary(..) | ExprKind::Cast(_) => true,
            ExprKind::Binary(op, ..) => matches!(op, Add | Sub | Mul | Div | Min | Max),
            ExprKind::Reduce(reduction, _) => reduction.as_simple().is_some(),
            // A condition that reads the channels is a bool, which has lost their NaNs already.
            ExprKind::Select(condition, ..) => !condition.uses(self.channel),
            _ => false,
        }
    }
}

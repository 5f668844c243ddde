//! Flushes only the subnormal weights whose products vanish in the rounding of their filter's bias. That holds for
//! inputs of an ordinary size, and others are computed again with the weights as they were.

use super::count_subnormals;
use crate::input_guard;
use crate::magnitudes::magnitudes;
use crate::scales::is_tabulable;
use crate::uses::{nominal, point_count, replace_nodes, replaced};
use kilnc_ir::{
    BinaryOp, Builder, Compute, Contraction, Elem, Expr, ExprKind, Machine, Node, Program, Value, Var,
    Weighted,
};

/// Within these three limits the lost products add up to about 1e-20, and half the last bit of the bias is 5e-17.
const LARGEST_INPUT_SUM: f64 = 1e15;
const LARGEST_SCALE: f64 = 1e3;
const SMALLEST_BIAS: f64 = 1e-9;

/// The layer's weights are stored twice, which pays only if at least one in this many is flushed.
const WEIGHTS_PER_SUBNORMAL: usize = 10_000;
/// The guard reads the whole input, which pays only if the layer reads each element this often.
const FEWEST_READS: f64 = 4.0;

/// `scale * sum(input * weight) + bias`, where the scale may be missing and the input may be padded with zeros.
struct BiasedSum {
    sum: Expr,
    input: Value,
    weight: Expr,
    bias: Expr,
    terms: f64,
}

/// Gives the number of weights.
pub fn flush_under_guard(program: &mut Program) -> usize {
    let mut total = 0;
    replace_nodes(&mut program.nodes, &mut |node| match guarded(&node) {
        Some((nodes, count)) => {
            total += count;
            nodes
        }
        None => vec![node],
    });
    total
}

/// The nodes that replace this one, and the number of weights that they flush.
fn guarded(node: &Node) -> Option<(Vec<Node>, usize)> {
    let plain = node.as_compute()?;
    let [result] = &plain.results[..] else { return None };
    let parts = result.all();
    let filter = parts.iter().find_map(|part| BiasedSum::with_subnormals(part, &parts))?;
    let reads = filter.terms * nominal(&node.outputs[0].count());
    if reads < FEWEST_READS * nominal(&filter.input.count()) {
        return None;
    }
    let (flushed_weight, count) = filter.flushed_weight()?;

    let flushed_sum = replaced(&filter.sum, &filter.weight, &flushed_weight);
    let flushed_result = replaced(result, &filter.sum, &flushed_sum);

    let mut builder = Builder::default();
    builder.set_origins(node.origins.clone());
    let outer_rank = filter.input.rank().saturating_sub(1);
    let is_ordinary = input_guard::is_ordinary(&mut builder, &filter.input, outer_rank, LARGEST_INPUT_SUM);
    let quick = builder.add_compute(Compute { axes: plain.axes.clone(), results: vec![flushed_result] });
    input_guard::recompute_unless(&mut builder, is_ordinary, &quick[0], plain);
    let mut nodes = builder.into_nodes();
    nodes.last_mut()?.outputs = node.outputs.clone();
    Some((nodes, count))
}

impl BiasedSum {
    /// `parts` are all the parts of the expression that holds the sum.
    fn with_subnormals(sum: &Expr, parts: &[Expr]) -> Option<BiasedSum> {
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let weighted = Contraction::of(reduction).ok()?.weighted().ok()?;
        let Weighted { operand: data, weights: weight, .. } = weighted;
        if !weighted.has_usual_types() || count_subnormals(weighted.data) == 0 {
            return None;
        }
        let load = match data.kind() {
            ExprKind::Select(_, inside, border) if border.is(0.0) => inside,
            _ => data,
        };
        let bias = bias_of(sum, parts)?;
        let is_per_filter = bias.free_vars().iter().all(|axis| weight.uses(axis));
        if !is_per_filter || !is_tabulable(&bias) {
            return None;
        }
        let input = load.as_load()?.0.clone();
        let terms = nominal(&point_count(&reduction.axes));
        Some(BiasedSum { sum: sum.clone(), input, weight: weight.clone(), bias, terms })
    }

    /// A load of the new weights, and how many of them were flushed. `None` if too few were.
    fn flushed_weight(&self) -> Option<(Expr, usize)> {
        let is_subnormal = self.weight.abs().below(f64::from(f32::MIN_POSITIVE));
        let vanishes = is_subnormal.and(self.bias.abs().above(SMALLEST_BIAS));
        let axes = self.weight.free_vars();
        let at = Var::indices(&axes);
        let results = vec![self.weight.clone(), vanishes.select(Expr::zero(Elem::F32), &self.weight)];
        let mut builder = Builder::default();
        let tables = builder.add_compute(Compute { axes, results });
        let mut machine = Machine::default();
        for node in builder.nodes() {
            machine.run_node(node).ok()?;
        }
        let before = machine.tensor(&tables[0]).ok()?;
        let after = machine.tensor(&tables[1]).ok()?;
        let count = count_subnormals(&before) - count_subnormals(&after);
        if count * WEIGHTS_PER_SUBNORMAL < after.len() {
            return None;
        }
        Some((Value::constant(after).at(&at), count))
    }
}

/// What is added to the sum, perhaps after a modest constant scale, if nothing else reads the sum.
fn bias_of(sum: &Expr, parts: &[Expr]) -> Option<Expr> {
    let (step, op, operand) = only_step_after(sum, parts)?;
    let is_scaled = op == BinaryOp::Mul && magnitudes(operand)?.1 <= LARGEST_SCALE;
    let addition = if is_scaled { only_step_after(step, parts)? } else { (step, op, operand) };
    match addition {
        (_, BinaryOp::Add | BinaryOp::Sub, bias) => Some(bias.clone()),
        _ => None,
    }
}

/// The one operation that reads `inner`, its operator, and its other operand.
fn only_step_after<'a>(inner: &Expr, parts: &'a [Expr]) -> Option<(&'a Expr, BinaryOp, &'a Expr)> {
    let readers = Vec::from_iter(parts.iter().filter(|part| part.children().contains(inner)));
    let [step] = readers[..] else { return None };
    let ExprKind::Binary(op, left, right) = step.kind() else { return None };
    Some((step, *op, if left == inner { right } else { left }))
}

//! Runs at compile time the nodes that read only constants, unless their results would take more room.

use crate::bulk_fold;
use crate::uses::{nominal, point_count, reductions_in};
use kilnc_ir::{Elem, Expr, ExprKind, Machine, Node, NodeKind, Program, Rewriter, Tensor, Value};
use std::collections::{BTreeSet, HashSet};

/// Results up to this size are always kept as constants.
const FREE_BYTES: f64 = 256.0;
/// The largest table that is kept in place of the arithmetic that makes it.
const TABLE_BYTES: f64 = 1_048_576.0;
/// Steps of the interpreter that one node may take: a few seconds.
const INTERPRETED_STEPS: f64 = 3e7;

pub fn fold_constants(program: &mut Program) {
    let mut folded = Rewriter::default();
    fold_region(&mut program.nodes, &mut folded);
    program.set_output_values(program.output_values().iter().map(|value| folded.value(value)).collect());
}

fn fold_region(nodes: &mut Vec<Node>, folded: &mut Rewriter) {
    nodes.retain_mut(|node| {
        folded.own_parts(node);
        for region in node.regions_mut() {
            fold_region(&mut region.nodes, folded);
            for result in &mut region.results {
                *result = folded.value(result);
            }
        }
        let Some(results) = evaluated(node) else { return true };
        let is_replaceable = node.reads().iter().any(Value::is_replaceable);
        for (output, tensor) in node.outputs.iter().zip(results) {
            let tensor = if is_replaceable { tensor.into_replaceable() } else { tensor };
            folded.set_value(output, Value::constant(tensor));
        }
        false
    });
}

fn bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> f64 {
    values.into_iter().map(|value| nominal(&value.count()) * value.elem().bytes() as f64).sum()
}

fn evaluated(node: &Node) -> Option<Vec<Tensor>> {
    let own: HashSet<&Value> = match &node.kind {
        NodeKind::Kernel(kernel) => kernel.scratch.iter().chain(&node.outputs).collect(),
        NodeKind::Compute(_) | NodeKind::Update(_) => HashSet::new(),
        _ => return None,
    };
    let reads: BTreeSet<Value> = node.reads().into_iter().filter(|read| !own.contains(read)).collect();
    let is_closed = reads.iter().all(|read| read.data().is_some())
        && node.defines.is_empty()
        && node.symbols().is_empty();
    if !is_closed || node.is_random() || !is_worth_keeping(node, &reads) {
        return None;
    }
    if let Some(results) = node.as_compute().and_then(bulk_fold::evaluate) {
        return Some(results);
    }
    let reductions = node.own_exprs().iter().flat_map(reductions_in).collect::<Vec<_>>();
    let steps: f64 = reductions.iter().map(|reduction| nominal(&point_count(&reduction.axes))).sum();
    let points: f64 = node.outputs.iter().map(|output| nominal(&output.count())).sum();
    if points * steps.max(1.0) > INTERPRETED_STEPS {
        return None;
    }
    let mut machine = Machine::default();
    // A node that faults stays, and reports its status at run time.
    machine.run_node(node).ok()?;
    node.outputs.iter().map(|output| machine.tensor(output).ok()).collect()
}

fn is_worth_keeping(node: &Node, reads: &BTreeSet<Value>) -> bool {
    let made = bytes(&node.outputs);
    let read = bytes(reads);
    let widest = reads.iter().max_by(|a, b| bytes([*a]).total_cmp(&bytes([*b])));
    let is_quantized = widest.is_some_and(|value| value.elem().bytes() == 1 && value.elem() != Elem::Bool);
    let does_arithmetic = Expr::all_in(node.own_exprs()).iter().any(|part| {
        matches!(part.kind(), ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Reduce(..))
            && part.elem() != Elem::Bool
    });
    // Twice the size lets half-precision weights become floats, which is what kernels compute in.
    let is_small = made <= FREE_BYTES.max(2.0 * read);
    let is_useful_table = made <= TABLE_BYTES && does_arithmetic && !is_quantized;
    is_small || is_useful_table
}

//! Finds the WHILE loops that only count. Their steps are known beforehand, and so is the range of each position that
//! is computed from a counter.

use super::prelude::*;
use crate::model::{Node, Subgraph};
use std::collections::HashMap;
use std::rc::Rc;

/// What a loop's body does to one of the values that it is given.
#[derive(Clone)]
pub enum Change {
    None,
    /// It adds 1 to an integer that starts here.
    Counts(Index),
    Other,
}

/// The one element of an integer tensor, if it follows from constants and sizes.
fn known_integer(cx: &Context, value: &Value) -> Option<Index> {
    if !matches!(value.elem(), Elem::I32 | Elem::I64) || !value.count().is(1) {
        return None;
    }
    Some(cx.position(&cx.folded(value.clone()).at_flat(0))).filter(Index::is_size)
}

fn constant_integer(cx: &Context, graph: &Subgraph, tensor: usize) -> Option<Index> {
    if graph.inputs.contains(&tensor) || graph.tensors[tensor].is_variable {
        return None;
    }
    known_integer(cx, &Value::constant(graph.tensors[tensor].data.clone()?))
}

/// The operands of a builtin node with two inputs and one output.
fn operands(node: &Node, operator: &str) -> Option<[usize; 2]> {
    match (&node.inputs[..], &node.outputs[..]) {
        (&[Some(a), Some(b)], [_]) if node.operator == operator && !node.is_custom => Some([a, b]),
        _ => None,
    }
}

fn adds_one(cx: &Context, body: &Subgraph, n: usize, rank: usize) -> bool {
    let Some(node) = body.nodes.iter().find(|node| node.outputs == [body.outputs[n]]) else { return false };
    let Some([a, b]) = operands(node, "ADD") else { return false };
    let activation = NodeOptions::new(node, Rc::default()).and_then(|options| Activation::of(&options));
    let is_one = |tensor: usize| {
        body.tensors[tensor].shape.len() <= rank
            && constant_integer(cx, body, tensor).is_some_and(|step| step.is(1))
    };
    let counter = body.inputs[n];
    activation.is_ok_and(|activation| activation == Activation::NONE)
        && ((a == counter && is_one(b)) || (b == counter && is_one(a)))
}

/// The body has an input and an output for each operand of the loop.
pub fn changes(cx: &Context, body: &Subgraph, operands: &[Operand]) -> Vec<Change> {
    let change = |(n, operand): (usize, &Operand)| {
        if operand.declared.is_resource || body.outputs[n] == body.inputs[n] {
            return Change::None;
        }
        match known_integer(cx, operand) {
            Some(start) if adds_one(cx, body, n, operand.rank()) => Change::Counts(start),
            _ => Change::Other,
        }
    };
    operands.iter().enumerate().map(change).collect()
}

/// The number of steps, if the condition only asks whether counters are below limits that do not change.
pub fn trips(
    cx: &Context,
    condition: &Subgraph,
    operands_of_loop: &[Operand],
    changes: &[Change],
) -> Option<Index> {
    let argument = |tensor: usize| condition.inputs.iter().position(|&input| input == tensor);
    // For how many steps each bool is true.
    let mut true_for: HashMap<usize, Index> = HashMap::new();
    for node in &condition.nodes {
        let steps = if let Some([a, b]) = operands(node, "LOGICAL_AND") {
            true_for.get(&a)?.least(true_for.get(&b)?)
        } else {
            let [counter, limit] = operands(node, "LESS")?;
            let Change::Counts(start) = changes.get(argument(counter)?)? else { return None };
            let limit = match argument(limit) {
                Some(n) if matches!(changes.get(n)?, Change::None) => {
                    known_integer(cx, &operands_of_loop[n])?
                }
                _ => constant_integer(cx, condition, limit)?,
            };
            (limit - start).greatest(0)
        };
        true_for.insert(node.outputs[0], steps);
    }
    true_for.remove(condition.outputs.first()?).filter(|trips| trips.range().max <= kilnc_ir::MAX_EXTENT)
}

//! Moves a Compute into the one loop that reads it, where each iteration needs one slice of it, as a recurrent
//! layer needs one step of its input product.

use crate::liveness::{Liveness, bytes};
use crate::rows::with_row;
use crate::uses::Uses;
use kilnc_ir::{Builder, Expr, Index, Loop, Node, NodeKind, Program, Rewriter, Value};
use std::collections::{BTreeSet, HashMap};

pub fn sink_into_loops(program: &mut Program) {
    let uses = Uses::of(program);
    let liveness = Liveness::of(program);
    let mut readers: HashMap<Value, usize> = HashMap::new();
    for node in &program.nodes {
        for read in node.reads().into_iter().collect::<BTreeSet<_>>() {
            *readers.entry(read).or_default() += 1;
        }
    }
    let mut producers: HashMap<Value, Node> = HashMap::new();
    for node in &mut program.nodes {
        let reads: BTreeSet<Value> = node.reads().into_iter().collect();
        match (&mut node.kind, &node.outputs[..]) {
            (NodeKind::Loop(repeat), results) => {
                let mut sunk = repeat.clone();
                let mut moved = Vec::new();
                for producer in reads.iter().filter_map(|read| producers.get(read)) {
                    if sink(producer, &mut sunk).is_some() {
                        moved.push(producer);
                    }
                }
                if saves_memory(&moved, results, &liveness) {
                    *repeat = sunk;
                }
            }
            (NodeKind::Compute(_), [output]) if readers.get(output) == Some(&1) && !uses.is_whole(output) => {
                producers.insert(output.clone(), node.clone());
            }
            _ => {}
        }
    }
    crate::dead::remove_dead(program);
}

/// Whole, the producers' results are alive with their operands at first, and with the loop's results later. Made in the
/// loop, they vanish, but those two are alive together. The gates of a recurrent layer share one operand, so the
/// producers are judged as one.
fn saves_memory(producers: &[&Node], loop_results: &[Value], liveness: &Liveness) -> bool {
    let saved: u64 = producers.iter().map(|producer| bytes(&producer.outputs[0])).sum();
    let operands = BTreeSet::from_iter(producers.iter().flat_map(|producer| producer.reads()));
    let operand_bytes: u64 = operands.iter().map(|operand| liveness.bytes(operand)).sum();
    let result_bytes: u64 = loop_results.iter().map(bytes).sum();
    2 * operand_bytes.min(result_bytes) <= saved
}

/// `None` if the loop does not read the producer one slice at a time, and so stays as it is.
fn sink(producer: &Node, repeat: &mut Loop) -> Option<()> {
    let whole = &producer.outputs[0];
    let compute = producer.as_compute()?;
    if repeat.body.nodes.iter().any(|node| !node.regions().is_empty()) {
        return None;
    }
    let exprs = Expr::all_in(repeat.body.nodes.iter().flat_map(Node::own_exprs));
    let loads: Vec<&[Index]> =
        exprs.iter().filter_map(Expr::as_load).filter(|load| load.0 == whole).map(|load| load.1).collect();
    let is_step = |at: &Index| {
        let counter = repeat.counter.index();
        (at - &counter).is_known_at_entry() || (at + &counter).is_known_at_entry()
    };
    let (axis, step) =
        loads.first()?.iter().enumerate().find(|(_, at)| at.as_const().is_none() && is_step(at))?;
    let reads_one_slice = loads.iter().all(|at| at[axis] == *step);
    if !reads_one_slice || !step.is_within(&whole.shape()[axis]) {
        return None;
    }
    let with = |at: &[Index], subscript: Index| with_row(at, axis, subscript);
    let mut builder = Builder::default();
    builder.set_origins(producer.origins.clone());
    let slice = builder.compute(whole.elem(), &with(whole.shape(), 1.into()), |at| {
        compute.result_at(0, &with(at, step.clone()))
    });
    let in_slice = |value: &Value, at: &[Index]| (value == whole).then(|| slice.at(&with(at, 0.into())));
    Rewriter::default().on_load(in_slice).region(&mut repeat.body);
    repeat.body.nodes.splice(..0, builder.into_nodes());
    Some(())
}

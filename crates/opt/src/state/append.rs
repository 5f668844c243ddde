//! Lets a growing state take its new entries in place.
//!
//! A model builds the whole of its next state from a copy of the old one, and that is then stored. Here the copy is
//! left out, the other writes go to the state itself, and the model's tensor becomes a view of it.

use kilnc_ir::{Compute, Node, NodeKind, Program, State, Update, Value, Var, Write};
use std::collections::HashMap;

pub fn append_in_place(program: &mut Program) {
    let mut makers = HashMap::new();
    let mut readers = HashMap::<Value, Vec<usize>>::new();
    for (position, node) in program.nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().map(|output| (output.clone(), position)));
        for read in node.reads() {
            readers.entry(read).or_default().push(position);
        }
    }
    let nodes = &program.nodes;
    let mut replacements = HashMap::new();
    let last_failure = nodes.iter().rposition(Node::may_fail);
    for State { before, after, .. } in program.states.iter().filter(|state| state.initial.is_none()) {
        let Some(&stored_at) = makers.get(after) else { continue };
        let Some(&built_at) = stored_whole(&nodes[stored_at]).and_then(|whole| makers.get(&whole)) else {
            continue;
        };
        let built = &nodes[built_at];
        let NodeKind::Update(Update { base: None, writes }) = &built.kind else { continue };
        let Some((copy, added)) = writes.split_first() else { continue };

        let is_copy = copy.guard.is(1.0) && copy.value == before.at(&copy.subscripts);
        let is_done_with = readers[before].iter().all(|&reader| reader <= built_at || reader == stored_at);
        let is_after_failures = last_failure.is_none_or(|failure| built_at > failure);
        if is_copy && is_done_with && is_after_failures && !replacements.contains_key(&built_at) {
            let update = NodeKind::Update(Update { base: Some(before.clone()), writes: added.to_vec() });
            let axes = Var::over(built.outputs[0].shape());
            let view = NodeKind::Compute(Compute { results: vec![after.at(&Var::indices(&axes))], axes });
            let append = Node { kind: update, outputs: vec![after.clone()], ..built.clone() };
            replacements
                .insert(built_at, vec![append, Node { kind: view, origins: Vec::new(), ..built.clone() }]);
            replacements.insert(stored_at, Vec::new());
        }
    }
    if !replacements.is_empty() {
        let old = std::mem::take(&mut program.nodes).into_iter().enumerate();
        program.nodes =
            old.flat_map(|(n, node)| replacements.remove(&n).unwrap_or_else(|| vec![node])).collect();
        crate::fuse::inline_views(program);
    }
}

/// The tensor that a node copies, all of it, to the same subscripts.
fn stored_whole(node: &Node) -> Option<Value> {
    let NodeKind::Update(Update { writes, .. }) = &node.kind else { return None };
    let [Write { axes, guard, subscripts, value, .. }] = &writes[..] else { return None };
    let (source, at) = value.as_load()?;
    let copies_all = guard.is(1.0) && at == subscripts && source.shape() == Var::extents(axes);
    copies_all.then(|| source.clone())
}

//! Runs whatever can fail as early as its operands allow. A call that fails must leave the state whole, so the
//! state is written in place only after the last such node.

use kilnc_ir::{Node, Program, Value};
use std::collections::HashSet;

pub fn run_checks_first(program: &mut Program) {
    if program.states.is_empty() {
        return;
    }
    let mut needed = HashSet::<Value>::new();
    let mut first = Vec::<Node>::new();
    let mut rest = Vec::new();
    for node in std::mem::take(&mut program.nodes).into_iter().rev() {
        // Every node that defines a size may fail, so only tensors need following.
        if node.may_fail() || node.outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(node.reads());
            first.push(node);
        } else {
            rest.push(node);
        }
    }
    program.nodes = rest.into_iter().chain(first).rev().collect();
}

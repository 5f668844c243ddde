//! Gathers the checks of open sizes, which would otherwise stand between the layers and keep them from forming chains.

use kilnc_ir::{Expr, Node, NodeKind, Program, Stmt};
use std::collections::HashSet;

/// Moves each check that reads no tensor up to the last node before it that can fail, and drops those that repeat
/// an earlier one. A call that fails therefore gives the same status as before.
pub fn gather_size_checks(program: &mut Program) {
    let mut checked = HashSet::new();
    let mut infallible = Vec::new();
    for node in std::mem::take(&mut program.nodes) {
        if let Some(condition) = failing_condition(&node)
            && node.reads().is_empty()
        {
            if checked.insert(condition.clone()) {
                program.nodes.push(node);
            }
        } else if node.may_fail() {
            program.nodes.append(&mut infallible);
            program.nodes.push(node);
        } else {
            infallible.push(node);
        }
    }
    program.nodes.append(&mut infallible);
}

/// The condition of a node that does nothing but fail when it holds.
fn failing_condition(node: &Node) -> Option<&Expr> {
    let NodeKind::Kernel(kernel) = &node.kind else { return None };
    let [Stmt::If(condition, then, otherwise)] = &kernel.body[..] else { return None };
    let only_fails = node.has_check() && matches!(then[..], [Stmt::Fail(_)]) && otherwise.is_empty();
    only_fails.then_some(condition)
}

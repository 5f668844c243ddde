//! Computes once what the program computes twice.

use crate::uses::reductions_in;
use kilnc_ir::{Compute, Elem, Expr, Index, Local, Node, Program, Rewriter, Value, Var};
use std::collections::HashMap;

/// A Compute with its variables renamed to standard ones.
type Key = (Vec<Var>, Vec<Expr>);

#[derive(Default)]
struct Finder {
    replaced: Rewriter<'static>,
    /// What each enclosing region has computed so far.
    scopes: Vec<HashMap<Key, Vec<Value>>>,
    /// The standard variables and accumulators, by their position in a node and their extent or type.
    vars: HashMap<(usize, Index), Var>,
    locals: HashMap<(usize, Elem), Local>,
}

pub fn merge_equal_nodes(program: &mut Program) {
    let mut finder = Finder::default();
    finder.region(&mut program.nodes);
    program.set_output_values(
        program.output_values().iter().map(|value| finder.replaced.value(value)).collect(),
    );
}

impl Finder {
    fn region(&mut self, nodes: &mut Vec<Node>) {
        self.scopes.push(HashMap::new());
        nodes.retain_mut(|node| self.is_new(node));
        self.scopes.pop();
    }

    fn is_new(&mut self, node: &mut Node) -> bool {
        self.replaced.own_parts(node);
        for region in node.regions_mut() {
            self.region(&mut region.nodes);
            for result in &mut region.results {
                *result = self.replaced.value(result);
            }
        }
        let Some(key) = node.as_compute().and_then(|compute| self.key(compute)) else { return true };
        if let Some(earlier) = self.scopes.iter().find_map(|scope| scope.get(&key)) {
            for (output, same) in node.outputs.iter().zip(earlier) {
                self.replaced.set_value(output, same.clone());
            }
            return false;
        }
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(key, node.outputs.clone());
        }
        true
    }

    fn key(&mut self, compute: &Compute) -> Option<Key> {
        let reductions: Vec<_> = compute.results.iter().flat_map(reductions_in).collect();
        let mut renamed = Rewriter::default();
        let mut standard = Vec::new();
        for (n, axis) in compute.axes.iter().chain(reductions.iter().flat_map(|r| &r.axes)).enumerate() {
            if !axis.extent().is_size() {
                return None;
            }
            let var = self.vars.entry((n, axis.extent().clone())).or_insert_with(|| Var::new(axis.extent()));
            renamed.set_var(axis, var.index());
            standard.push(var.clone());
        }
        for (n, accumulator) in reductions.iter().flat_map(|reduction| &reduction.accumulators).enumerate() {
            let elem = accumulator.local.elem();
            let local = self.locals.entry((n, elem)).or_insert_with(|| Local::new(elem));
            renamed.set_local(&accumulator.local, local.get());
        }
        standard.truncate(compute.axes.len());
        Some((standard, compute.results.iter().map(|result| renamed.expr(result)).collect()))
    }
}

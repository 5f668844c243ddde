//! Removes the nodes and outputs that nothing needs. Checks stay.

use kilnc_ir::{Index, Node, NodeKind, Program, Symbol, Value};
use std::collections::HashSet;

#[derive(Default)]
struct Needed {
    values: HashSet<Value>,
    symbols: HashSet<Symbol>,
}

pub fn remove_dead(program: &mut Program) {
    let mut needed = Needed::default();
    needed.add(program.output_values());
    needed.sweep(&mut program.nodes);
}

fn enforces_capacity(node: &Node) -> bool {
    node.defines.iter().any(Symbol::is_imposed)
        || node.regions().iter().flat_map(|region| &region.nodes).any(enforces_capacity)
}

impl Needed {
    fn add(&mut self, values: Vec<Value>) {
        self.symbols.extend(values.iter().flat_map(Value::shape).flat_map(Index::symbols));
        self.values.extend(values);
    }

    fn sweep(&mut self, nodes: &mut Vec<Node>) {
        for mut node in std::mem::take(nodes).into_iter().rev() {
            let is_needed = node.has_check()
                || enforces_capacity(&node)
                || node.outputs.iter().any(|output| self.values.contains(output))
                || node.defines.iter().any(|symbol| self.symbols.contains(symbol));
            if is_needed {
                self.drop_unused_outputs(&mut node);
                self.add(node.whole_operands());
                self.symbols.extend(node.defines.iter().filter_map(Symbol::bound).flat_map(Index::symbols));
                for region in node.regions_mut() {
                    self.sweep(&mut region.nodes);
                }
                self.add(node.reads());
                self.symbols.extend(node.symbols());
                nodes.push(node);
            }
        }
        nodes.reverse();
    }

    fn drop_unused_outputs(&self, node: &mut Node) {
        let carried = if let NodeKind::Loop(repeat) = &node.kind { repeat.parameters.len() } else { 0 };
        let sets_sizes = !node.defines.is_empty();
        for n in (carried..node.outputs.len()).rev() {
            if sets_sizes || self.values.contains(&node.outputs[n]) {
                continue;
            }
            match &mut node.kind {
                NodeKind::Compute(compute) => {
                    compute.results.remove(n);
                }
                NodeKind::Update(_) | NodeKind::Kernel(_) => continue,
                _ => {
                    for region in node.regions_mut() {
                        region.results.remove(n);
                    }
                }
            }
            node.outputs.remove(n);
        }
    }
}

//! Rewrites of the IR whose worth depends on the target's vectors and caches.

mod winograd;

use crate::Options;
use kilnc_ir::{Node, Program};

pub fn rewrite_for_target(program: &mut Program, options: &Options) {
    if options.winograd && options.target.has_caches() {
        replace_nodes(&mut program.nodes, &|node| winograd::rewritten(node, options));
    }
}

fn replace_nodes(nodes: &mut Vec<Node>, replacement: &impl Fn(&Node) -> Option<Vec<Node>>) {
    for mut node in std::mem::take(nodes) {
        node.regions_mut().into_iter().for_each(|region| replace_nodes(&mut region.nodes, replacement));
        nodes.extend(replacement(&node).unwrap_or_else(|| vec![node]));
    }
}

//! Rewrites of the IR whose worth depends on the target's vectors and caches.

mod blocking;
mod depth_first;
mod winograd;

use crate::Options;
use kilnc_ir::{Node, Program, Value};

pub fn rewrite_for_target(program: &mut Program, options: &Options) {
    if options.target.has_caches() {
        let outputs = program.output_values();
        rewrite_region(&mut program.nodes, &outputs, options);
        depth_first::stream_large_layers(program, options);
    }
}

fn rewrite_region(nodes: &mut Vec<Node>, results: &[Value], options: &Options) {
    for mut node in std::mem::take(nodes) {
        for region in node.regions_mut() {
            rewrite_region(&mut region.nodes, &region.results, options);
        }
        let replacement = options.winograd.then(|| winograd::rewritten(&node, options)).flatten();
        nodes.extend(replacement.unwrap_or_else(|| vec![node]));
    }
    blocking::block_chains(nodes, results, options);
}

//! Runs layers by rows where their results outgrow the cache, as those of MobileNet's inverted residuals do.

use crate::Options;
use crate::by_rows::{RowChain, run_by_rows};
use crate::uses::{nominal_per_item, weight_bytes};
use kilnc_ir::{Node, Program};

const ROWS_PER_STEP: i64 = 2;

pub fn run_large_layers_by_rows(program: &mut Program, options: &Options) {
    // A row is too little work to share among threads.
    if options.threads > 1 {
        return;
    }
    let cache = options.cache_bytes;

    let is_light_layer =
        |node: &Node| node.as_compute().is_some() && (1..=cache / 8).contains(&weight_bytes(node));
    let is_large = |node: &Node| {
        let output = &node.outputs[0];
        let bytes = nominal_per_item(output.shape()) * output.elem().bytes() as f64;
        bytes > cache as f64 && output.rank() >= 4
    };
    let mut chains = Vec::new();
    let mut start = 0;
    while start < program.nodes.len() {
        let large =
            program.nodes[start..].iter().take_while(|node| is_light_layer(node) && is_large(node)).count();
        // The layer that shrinks the tensor again ends the chain.
        let has_end = large > 0 && program.nodes.get(start + large).is_some_and(is_light_layer);
        let length = large + usize::from(has_end);
        if length > 1 {
            chains.push(RowChain { nodes: start..start + length, rows_per_step: ROWS_PER_STEP });
        }
        start += length.max(1);
    }
    if !chains.is_empty() {
        *program = run_by_rows(program, &chains);
    }
}

//! The pass `block-chains`. It runs a chain of nodes one piece at a time, so that a large intermediate tensor exists
//! only as a piece in the cache.
//!
//! It applies where every node of the chain works on the same slice of its operands. That makes attention
//! one loop over heads and groups of rows, whichever way the model spelled it.

mod chain;
mod cut;
mod rewrite;

use crate::Options;
use chain::PieceChain;
use kilnc_ir::{Builder, Index, Node, Program, Value};
use std::collections::HashMap;

const LONGEST_CHAIN: usize = 12;
/// Each piece reads a node's constants again, which only small ones can afford.
const LARGEST_CONSTANT_BYTES: usize = 16 << 10;

struct Chooser {
    /// The most bytes that a piece of an intermediate tensor should have.
    budget_bytes: i64,
    threads: i64,
    /// Whether the model is called step by step against a growing state, as a language model is.
    is_stepwise: bool,
}

pub fn run_chains_in_pieces(program: &mut Program, options: &Options) {
    let is_stepwise = program.has_growing_state();
    // The pieces of a stepwise model change the order of sums, which the number of threads must not.
    let caches = if is_stepwise { 1 } else { options.threads };
    let budget_bytes = (options.cache_bytes * caches) as i64 * 3 / 8;
    let chooser = Chooser { budget_bytes, threads: options.threads as i64, is_stepwise };
    let outputs = program.output_values();
    chooser.region(&mut program.nodes, &outputs);
}

impl Chooser {
    fn region(&self, nodes: &mut Vec<Node>, results: &[Value]) {
        for region in nodes.iter_mut().flat_map(Node::regions_mut) {
            self.region(&mut region.nodes, &region.results);
        }
        let mut last_use: HashMap<Value, usize> = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            last_use.extend(node.reads().into_iter().map(|read| (read, position)));
        }
        last_use.extend(results.iter().map(|result| (result.clone(), usize::MAX)));

        let mut reversed = Vec::new();
        let mut end = nodes.len();
        while end > 0 {
            if let Some((start, replacement)) = self.replace_last_chain(&nodes[..end], &last_use) {
                reversed.extend(replacement.into_iter().rev());
                end = start;
            } else {
                end -= 1;
                reversed.push(nodes[end].clone());
            }
        }
        *nodes = reversed.into_iter().rev().collect();
    }

    /// Finds the longest chain that ends with the last node. Gives its start, and the nodes that replace it.
    fn replace_last_chain(
        &self,
        nodes: &[Node],
        last_use: &HashMap<Value, usize>,
    ) -> Option<(usize, Vec<Node>)> {
        let (last, earlier) = nodes.split_last()?;
        if !may_join_chain(last) {
            return None;
        }
        let is_read_only_within =
            |node: &Node| last_use.get(&node.outputs[0]).is_some_and(|&at| at < nodes.len());
        let candidates = earlier.iter().rev().take(LONGEST_CHAIN);
        let inner_count =
            candidates.take_while(|node| may_join_chain(node) && is_read_only_within(node)).count();
        for start in earlier.len() - inner_count..earlier.len() {
            // The chain starts where a tensor outgrows both the cache and the chain's result.
            let bytes = likely_bytes(&nodes[start].outputs[0]);
            let is_large = bytes > self.budget_bytes && bytes / 2 >= likely_bytes(&last.outputs[0]);
            if is_large && let Some(replacement) = self.in_pieces(&PieceChain::new(&nodes[start..])) {
                return Some((start, replacement));
            }
        }
        None
    }

    fn in_pieces(&self, chain: &PieceChain) -> Option<Vec<Node>> {
        let mut builder = Builder::default();
        let rows = &chain.axes.last()?.extent;
        if self.is_stepwise && rows.as_const().is_none() {
            let [one_row, many_rows] = [cut::for_one_row(chain), cut::for_many_rows(chain)].map(|cut| {
                builder.begin_region();
                let result = rewrite::add_loops(&mut builder, chain, &cut);
                builder.end_region(result.into_iter().collect())
            });
            builder.branch(rows.equals(1), one_row, many_rows).ok()?;
        } else {
            let cut = cut::for_cache(chain, self.budget_bytes, self.threads)?;
            rewrite::add_loops(&mut builder, chain, &cut)?;
        }
        let mut nodes = builder.into_nodes();
        nodes.last_mut()?.outputs = vec![chain.result().clone()];
        Some(nodes)
    }
}

fn may_join_chain(node: &Node) -> bool {
    let is_light = |read: &Value| read.data().is_none_or(|data| data.bytes().len() <= LARGEST_CONSTANT_BYTES);
    node.as_compute().is_some() && node.outputs.len() == 1 && node.reads().iter().all(is_light)
}

/// An open extent counts as the largest that is likely.
fn likely(extent: &Index) -> i64 {
    extent.range().max.min(4 * extent.nominal()).max(1)
}

fn likely_bytes(value: &Value) -> i64 {
    value.shape().iter().map(likely).fold(value.elem().bytes() as i64, i64::saturating_mul)
}

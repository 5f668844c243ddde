//! The pass `overlap-pieces`. It runs a chain of convolutions along a long sequence, as a vocoder has, one piece at
//! a time, so that the tensors inside the chain take the same little memory at any length.
//!
//! A row of a sequence is too short to be worth a kernel's call, and a ring would break the strides that a register
//! tile needs. So each piece is a dense tensor of many rows, and the few that it shares with its neighbours are
//! computed twice.

mod rewrite;
mod spans;

use crate::Options;
use crate::liveness::{Liveness, bytes};
use crate::uses::{nominal, point_count, reductions_in, weight_bytes};
use kilnc_ir::{Index, Node, Program, Symbol, Value};
use spans::{Span, Spans};
use std::collections::HashSet;

const LONGEST_CHAIN: usize = 64;
/// The rows of the last node in one piece. The usual strides and register tiles divide them.
const PIECE_ROWS: [i64; 8] = [15360, 7680, 3840, 1920, 960, 480, 240, 120];
/// The most work that is done twice, as a share of the chain's.
const MOST_REPEATED_WORK: f64 = 0.08;
/// A tensor is worth cutting if it may be this many times the size of the cache.
const LARGE_IN_CACHES: u64 = 8;

/// Consecutive Compute nodes, of which only the last is read afterwards.
struct OverlapChain {
    start: usize,
    /// The span of each node.
    spans: Vec<Span>,
    /// The bytes of the tensors that earlier nodes must keep whole for the chain.
    operand_bytes: u64,
}

pub fn run_sequences_in_pieces(program: &mut Program, options: &Options) {
    let liveness = Liveness::of(program);
    let finder = ChainFinder { liveness, cache_bytes: options.cache_bytes };
    let mut nodes = std::mem::take(&mut program.nodes);
    let mut reversed = Vec::new();
    while !nodes.is_empty() {
        if let Some(chain) = finder.best_chain(&nodes) {
            let members = nodes.split_off(chain.start);
            reversed.extend(rewrite::as_loop(&members, &chain.spans).into_iter().rev());
        } else {
            reversed.extend(nodes.pop());
        }
    }
    program.nodes = reversed.into_iter().rev().collect();
}

struct ChainFinder {
    liveness: Liveness,
    cache_bytes: usize,
}

impl ChainFinder {
    /// Of the chains that end with the last node, the one that leaves the least memory to the nodes before it.
    fn best_chain(&self, nodes: &[Node]) -> Option<OverlapChain> {
        let is_read_within = |node: &Node| self.liveness.last_use(&node.outputs[0]) < nodes.len();
        let (last, earlier) = nodes.split_last()?;
        if !self.may_join_chain(last) {
            return None;
        }
        let inner = earlier.iter().rev().take(LONGEST_CHAIN);
        let inner =
            Vec::from_iter(inner.take_while(|node| self.may_join_chain(node) && is_read_within(node)));
        if !inner.iter().any(|node| self.is_large(&node.outputs[0])) {
            return None;
        }
        let earliest = earlier.len() - inner.len();
        let chains = PIECE_ROWS.iter().flat_map(|&rows| self.chains_with(nodes, earliest, rows));
        // Of equal chains this takes the first, which has the largest pieces.
        chains.min_by_key(|chain| (chain.operand_bytes, chain.start))
    }

    /// Each piece reads a node's weights again, which pays only while they stay near the cache.
    fn may_join_chain(&self, node: &Node) -> bool {
        node.as_compute().is_some() && node.outputs.len() == 1 && weight_bytes(node) <= 2 * self.cache_bytes
    }

    /// A sequence without a bound counts as large. When it turns out short it is one piece, and no work is repeated.
    fn is_large(&self, value: &Value) -> bool {
        let has_no_bound = |extent: &Index| extent.capacity().symbols().iter().any(Symbol::is_unbounded);
        let is_unbounded_sequence = value.shape().iter().skip(1).any(has_no_bound);
        is_unbounded_sequence
            || spans::bytes_per_item(value) > (LARGE_IN_CACHES * self.cache_bytes as u64) as f64
    }

    /// The chains worth running in pieces of so many rows, that end with the last node and start at `earliest` or later.
    fn chains_with(&self, nodes: &[Node], earliest: usize, rows: i64) -> Vec<OverlapChain> {
        let mut chains = Vec::new();
        let Some(mut wanted) = Spans::of_result(&nodes[nodes.len() - 1].outputs[0], rows) else {
            return chains;
        };
        let mut spans = Vec::new();
        let mut operands = HashSet::new();
        let mut work = 0.0;
        let mut repeated_work = 0.0;
        let mut cuts_large_tensor = false;
        for (start, node) in nodes.iter().enumerate().skip(earliest).rev() {
            let output = &node.outputs[0];
            let Some(span) = wanted.follow(node) else { break };
            let is_inner = start + 1 < nodes.len();
            if is_inner && span.bytes(output) > self.cache_bytes as f64 / 2.0 {
                break;
            }
            spans.insert(0, span);
            operands.remove(output);
            operands.extend(node.reads().into_iter().filter(|read| read.data().is_none()));
            let own_work = operations(node);
            work += own_work;
            repeated_work += own_work * span.repeated_share();
            cuts_large_tensor |= is_inner && self.is_large(output);
            // A chain whose pieces do not overlap has no window, and is left to `block-chains`.
            if cuts_large_tensor && repeated_work > 0.0 && repeated_work <= MOST_REPEATED_WORK * work {
                chains.push(OverlapChain {
                    start,
                    spans: spans.clone(),
                    operand_bytes: operands.iter().map(bytes).sum(),
                });
            }
        }
        chains
    }
}

fn operations(node: &Node) -> f64 {
    let reductions = Vec::from_iter(node.own_exprs().iter().flat_map(reductions_in));
    let terms: f64 = reductions.iter().map(|reduction| nominal(&point_count(&reduction.axes))).sum();
    nominal(&node.outputs[0].count()) * (terms + 1.0)
}

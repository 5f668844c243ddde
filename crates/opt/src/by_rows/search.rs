//! Chooses chains: for each of a falling series of limits on memory, the cheapest that keep within it.

use super::RowChain;
use super::layer::{RowDepth, RowLayer};
use super::timetable::Timetable;
use crate::liveness::{Liveness, bytes};
use kilnc_ir::Program;

const LONGEST_CHAIN: usize = 48;
const NEAR_LEAST: usize = 4;

/// Each limit is this share of the one before.
const LIMIT_STEP: f64 = 0.95;

/// What it costs to start a kernel on one row, in bytes of weights read again.
const ROW_COST: u64 = 256;

pub struct Choice {
    chains: Vec<RowChain>,
    depth: RowDepth,
    /// The most bytes of tensors alive at once. The arena adds scratch memory and gaps, and may share more.
    pub estimated_bytes: u64,
    /// Whether it is among the smallest few of its kind, which are worth trying whatever their estimates say.
    pub is_near_least: bool,
}

impl Choice {
    /// Rewrites the program that it was found for.
    pub fn apply(&self, program: &Program) -> Program {
        super::run_at_depth(program, &self.chains, self.depth)
    }
}

/// One node as it is, or several as a chain.
struct Segment {
    start: usize,
    bytes: u64,
    cost: u64,
}

/// Ways to run a program by rows, from the fastest to the smallest. `counts_interface` says whether the inputs
/// and outputs take memory too.
pub fn choices(program: &Program, counts_interface: bool) -> Vec<Choice> {
    let [outer, innermost] =
        [RowDepth::Outer, RowDepth::Innermost].map(|depth| RowLayer::all(&program.nodes, depth));
    let mut choices = choices_among(&segments(program, &outer, counts_interface), RowDepth::Outer);
    let axis_of = |layer: &Option<RowLayer>| layer.as_ref().map(|layer| layer.axis);
    if !outer.iter().map(axis_of).eq(innermost.iter().map(axis_of)) {
        let least = choices.last().map_or(u64::MAX, |choice| choice.estimated_bytes);
        let slower = choices_among(&segments(program, &innermost, counts_interface), RowDepth::Innermost);
        choices.extend(slower.into_iter().filter(|choice| choice.estimated_bytes < least));
    }
    choices
}

fn choices_among(segments: &[Vec<Segment>], depth: RowDepth) -> Vec<Choice> {
    // The least memory with which the first so many nodes can run.
    let mut least_until = vec![0];
    for ending in segments {
        let peaks = ending.iter().map(|segment| segment.bytes.max(least_until[segment.start]));
        least_until.push(peaks.min().unwrap_or(0));
    }
    let least = least_until[segments.len()];
    let mut choices = Vec::new();
    let mut limit = segments.iter().map(|ending| ending[0].bytes).max().unwrap_or(0);
    while limit > least {
        let choice = cheapest(segments, ((limit as f64 * LIMIT_STEP) as u64).max(least), depth);
        limit = choice.estimated_bytes;
        choices.push(choice);
    }
    for choice in choices.iter_mut().rev().take(NEAR_LEAST) {
        choice.is_near_least = true;
    }
    choices
}

/// For each node, the segments that end with it; the first is the node alone.
fn segments(program: &Program, layers: &[Option<RowLayer>], counts_interface: bool) -> Vec<Vec<Segment>> {
    let liveness = Liveness::of(program).counting_interface(counts_interface);
    let before = liveness.bytes_before_each();
    let costs: Vec<u64> = (program.nodes.iter().zip(layers))
        .map(|(node, layer)| {
            let weights: u64 = node.reads().iter().filter(|read| read.data().is_some()).map(bytes).sum();
            layer.as_ref().map_or(0, |layer| layer.rows as u64 * (ROW_COST + weights))
        })
        .collect();
    let mut segments = Vec::new();
    for (last, node) in program.nodes.iter().enumerate() {
        let mut ending =
            vec![Segment { start: last, bytes: before[last] + liveness.added_by(last, node), cost: 0 }];
        let mut chain: Vec<&RowLayer> = Vec::new();
        for start in (last.saturating_sub(LONGEST_CHAIN - 1)..=last).rev() {
            let Some(layer) = &layers[start] else { break };
            chain.insert(0, layer);
            let escapes = |n: usize| liveness.last_use(chain[n].result()) > last;
            // A longer chain has every pair of layers that this one has.
            let Some(timetable) = Timetable::new(&chain, &escapes, 1) else { break };
            let results = (0..chain.len()).filter(|&n| escapes(n)).map(|n| liveness.bytes(chain[n].result()));
            let bytes = before[start] + results.sum::<u64>() + timetable.buffer_bytes(&chain);
            if start < last {
                ending.push(Segment { start, bytes, cost: costs[start..=last].iter().sum() });
            }
        }
        segments.push(ending);
    }
    segments
}

/// The cheapest choice within a limit, which some choice must keep.
fn cheapest(segments: &[Vec<Segment>], limit: u64, depth: RowDepth) -> Choice {
    // For the first so many nodes: the least cost, and the segment that they then end with.
    let mut best: Vec<Option<(u64, Option<&Segment>)>> = vec![Some((0, None))];
    for ending in segments {
        let fitting = ending.iter().filter(|segment| segment.bytes <= limit);
        let totals =
            fitting.filter_map(|segment| Some((best[segment.start]?.0 + segment.cost, Some(segment))));
        best.push(totals.min_by_key(|(cost, _)| *cost));
    }
    let mut choice = Choice { chains: Vec::new(), depth, estimated_bytes: 0, is_near_least: false };
    let mut end = segments.len();
    while let Some((_, Some(segment))) = best[end] {
        if end - segment.start > 1 {
            choice.chains.push(RowChain { nodes: segment.start..end, rows_per_step: 1 });
        }
        choice.estimated_bytes = choice.estimated_bytes.max(segment.bytes);
        end = segment.start;
    }
    choice.chains.reverse();
    choice
}

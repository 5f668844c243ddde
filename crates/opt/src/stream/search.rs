//! Chooses chains: for each of a falling series of limits on memory, the cheapest that keep within it.

use super::Chain;
use super::layer::Layer;
use super::plan::Plan;
use crate::liveness::{Liveness, bytes};
use kilnc_ir::Program;

const LONGEST_CHAIN: usize = 48;

/// Each limit is this share of the one before.
const LIMIT_STEP: f64 = 0.95;

/// What it costs to start a kernel on one row, in bytes of weights read again.
const ROW_COST: u64 = 256;

pub struct Choice {
    pub chains: Vec<Chain>,
    /// The most bytes of tensors alive at once. The arena adds scratch memory and gaps, and may share more.
    pub estimated_bytes: u64,
}

/// One node as it is, or several as a chain.
struct Segment {
    start: usize,
    bytes: u64,
    cost: u64,
}

/// Ways to stream a program, from the fastest to the smallest. `counts_interface` says whether the inputs
/// and outputs take memory too.
pub fn choices(program: &Program, counts_interface: bool) -> Vec<Choice> {
    let segments = segments(program, counts_interface);
    let mut least = vec![0];
    for ending in &segments {
        least.push(ending.iter().map(|segment| segment.bytes.max(least[segment.start])).min().unwrap_or(0));
    }
    let (least, mut choices) = (least[segments.len()], Vec::new());
    let mut limit = segments.iter().map(|ending| ending[0].bytes).max().unwrap_or(0);
    while limit > least {
        let choice = cheapest(&segments, ((limit as f64 * LIMIT_STEP) as u64).max(least));
        limit = choice.estimated_bytes;
        choices.push(choice);
    }
    choices
}

/// For each node, the segments that end with it; the first is the node alone.
fn segments(program: &Program, counts_interface: bool) -> Vec<Vec<Segment>> {
    let liveness = Liveness::of(program).counting_interface(counts_interface);
    let before = liveness.bytes_before_each();
    let layers = Layer::all(&program.nodes);
    let costs: Vec<u64> = (program.nodes.iter().zip(&layers))
        .map(|(node, layer)| {
            let weights: u64 = node.reads().iter().filter(|read| read.data().is_some()).map(bytes).sum();
            layer.as_ref().map_or(0, |layer| layer.rows as u64 * (ROW_COST + weights))
        })
        .collect();
    let mut segments = Vec::new();
    for (last, node) in program.nodes.iter().enumerate() {
        let mut ending =
            vec![Segment { start: last, bytes: before[last] + liveness.added_by(last, node), cost: 0 }];
        let mut chain: Vec<&Layer> = Vec::new();
        for start in (last.saturating_sub(LONGEST_CHAIN - 1)..=last).rev() {
            let Some(layer) = &layers[start] else { break };
            chain.insert(0, layer);
            let escapes = |n: usize| liveness.last_use(chain[n].result()) > last;
            // A longer chain has every pair of layers that this one has.
            let Some(plan) = Plan::new(&chain, &escapes, 1) else { break };
            let results = (0..chain.len()).filter(|&n| escapes(n)).map(|n| liveness.bytes(chain[n].result()));
            let bytes = before[start] + results.sum::<u64>() + plan.buffer_bytes(&chain);
            ending.extend((start < last).then(|| Segment {
                start,
                bytes,
                cost: costs[start..=last].iter().sum(),
            }));
        }
        segments.push(ending);
    }
    segments
}

/// The limit must be one that some choice keeps.
fn cheapest(segments: &[Vec<Segment>], limit: u64) -> Choice {
    let mut best: Vec<Option<(u64, Option<&Segment>)>> = vec![Some((0, None))];
    for ending in segments {
        let fitting = ending.iter().filter(|segment| segment.bytes <= limit);
        let totals =
            fitting.filter_map(|segment| Some((best[segment.start]?.0 + segment.cost, Some(segment))));
        best.push(totals.min_by_key(|(cost, _)| *cost));
    }
    let (mut choice, mut end) = (Choice { chains: Vec::new(), estimated_bytes: 0 }, segments.len());
    while let Some((_, Some(segment))) = best[end] {
        choice.chains.extend(
            (end - segment.start > 1).then_some(Chain { nodes: segment.start..end, rows_per_step: 1 }),
        );
        choice.estimated_bytes = choice.estimated_bytes.max(segment.bytes);
        end = segment.start;
    }
    choice.chains.reverse();
    choice
}

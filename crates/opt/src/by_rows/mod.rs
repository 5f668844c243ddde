//! Runs chains of layers a few rows at a time, so that the tensors inside a chain never exist whole. The passes
//! `depth-first` (for the cache) and `stream` (for `--ram-budget`) choose the chains.
//!
//! A chain becomes one Loop. In each step every layer makes the rows that its readers are about to need, into
//! a rolling buffer. No element is computed twice, and each by its own expression; only a reduction over all
//! rows is regrouped. It recognises no operator: a tensor's rows follow its operand's, else its outermost axis.

mod layer;
mod rewrite;
mod search;
mod timetable;

pub use search::{Choice, choices};

use crate::liveness::Liveness;
use kilnc_ir::Program;
use layer::{RowDepth, RowLayer};
use std::ops::Range;
use timetable::Timetable;

/// Consecutive nodes of a program's outermost region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowChain {
    pub nodes: Range<usize>,
    /// The rows that the layer with the most makes in a step. The others make proportionally fewer.
    pub rows_per_step: i64,
}

/// Runs each chain by rows. The chains are in order and apart, and one that cannot run so stays as it is.
pub fn run_by_rows(program: &Program, chains: &[RowChain]) -> Program {
    run_at_depth(program, chains, RowDepth::Outer)
}

fn run_at_depth(program: &Program, chains: &[RowChain], depth: RowDepth) -> Program {
    let liveness = Liveness::of(program);
    let mut nodes = Vec::new();
    let mut done = 0;
    let all = RowLayer::all(&program.nodes, depth);
    for RowChain { nodes: range, rows_per_step } in chains {
        let layers: Vec<&RowLayer> =
            all[range.clone()].iter().map(Option::as_ref).collect::<Option<_>>().unwrap_or_default();
        let escapes = |n: usize| liveness.last_use(layers[n].result()) >= range.end;
        if let Some(timetable) = Timetable::new(&layers, &escapes, *rows_per_step) {
            nodes.extend_from_slice(&program.nodes[done..range.start]);
            nodes.extend(rewrite::as_loop(&layers, &timetable));
            done = range.end;
        }
    }
    nodes.extend_from_slice(&program.nodes[done..]);
    Program { nodes, ..program.clone() }
}

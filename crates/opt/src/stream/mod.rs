//! Runs chains of layers a few rows at a time, so that the tensors inside a chain never exist whole.
//!
//! A chain becomes one Loop. In each step every layer makes the rows that its readers are about to need, into
//! a rolling buffer. No element is computed twice, and each by its own expression; only a reduction over all
//! rows is regrouped. It recognises no operator: a tensor's rows follow its operand's, else its outermost axis.

mod layer;
mod plan;
mod rewrite;
mod search;

pub use search::{Choice, choices};

use crate::liveness::Liveness;
use kilnc_ir::Program;
use layer::Layer;
use plan::Plan;
use std::ops::Range;

/// Consecutive nodes of a program's outermost region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub nodes: Range<usize>,
    /// Of the layer with the most rows; the others make proportionally fewer.
    pub rows_per_step: i64,
}

/// Streams the chains, which are in order and apart. One that cannot be streamed stays as it is.
pub fn stream(program: &Program, chains: &[Chain]) -> Program {
    let (liveness, mut nodes, mut done) = (Liveness::of(program), Vec::new(), 0);
    let all = Layer::all(&program.nodes);
    for Chain { nodes: range, rows_per_step } in chains {
        let layers: Vec<&Layer> =
            all[range.clone()].iter().map(Option::as_ref).collect::<Option<_>>().unwrap_or_default();
        let escapes = |n: usize| liveness.last_use(layers[n].result()) >= range.end;
        if let Some(plan) = Plan::new(&layers, &escapes, *rows_per_step) {
            nodes.extend_from_slice(&program.nodes[done..range.start]);
            nodes.extend(rewrite::as_loop(&layers, &plan));
            done = range.end;
        }
    }
    nodes.extend_from_slice(&program.nodes[done..]);
    Program { nodes, ..program.clone() }
}

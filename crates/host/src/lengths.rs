//! The lengths of states with an open axis, and the sizes of inputs that suit them.

use crate::calls;
use kilnc_ir::{Program, StateKind, Symbol};
use kilnc_nn::Interface;
use kilnc_pipeline::Options;
use std::collections::{BTreeMap, BTreeSet};

/// A made-up prompt has several positions, and leaves room for the calls that extend it.
const PROMPT_POSITIONS: i64 = 5;

/// The greatest length that a call may find in a state that it extends.
pub fn capacity(program: &Program) -> Option<usize> {
    let bound = |kind: &StateKind| match kind {
        StateKind::Length { symbol, .. } => Some(symbol.range().max as usize),
        _ => None,
    };
    program.states.iter().filter_map(|state| bound(&state.kind)).min()
}

/// What a measurement assumes for each of the program's states that is a length. Those that a call extends are
/// `grown` long, and the others are full, unless a dimension of the call says otherwise.
pub fn assumed(program: &Program, dims: &[i64], grown: usize) -> Vec<Option<i64>> {
    let mut lengths = Vec::new();
    for state in &program.states {
        let as_dimension = program.dims.iter().position(|dim| dim.name() == state.name).map(|n| dims[n]);
        lengths.push(match state.kind {
            StateKind::Length { .. } => Some(as_dimension.unwrap_or(grown as i64)),
            StateKind::Count { most } => Some(as_dimension.unwrap_or(most)),
            _ => None,
        });
    }
    lengths
}

/// Chooses sizes for made-up inputs, so that entries agree with each other and with their state.
pub struct Sizes {
    /// The lengths that some entry extends.
    growing: BTreeSet<String>,
    /// The dimensions that have nothing to do with those, as an encoder's. Each stays at its bound.
    steady: BTreeSet<String>,
}

impl Sizes {
    pub fn new<'a>(programs: impl Iterator<Item = &'a Program> + Clone) -> Sizes {
        let mut sizes = Sizes { growing: BTreeSet::new(), steady: BTreeSet::new() };
        for state in programs.clone().flat_map(|program| &program.states) {
            if matches!(state.kind, StateKind::Length { .. }) {
                sizes.growing.insert(state.name.clone());
            }
        }
        for program in programs {
            if !sizes.has_growing_length(program) {
                sizes.steady.extend(program.dims.iter().map(|dim| dim.name().to_owned()));
            }
            for state in &program.states {
                if matches!(state.kind, StateKind::Count { .. }) && !sizes.growing.contains(&state.name) {
                    sizes.steady.insert(state.name.clone());
                }
            }
        }
        sizes
    }

    fn has_growing_length(&self, program: &Program) -> bool {
        program.states.iter().any(|state| self.growing.contains(&state.name))
    }

    /// For a call that finds `grown` positions in the states that grow.
    pub fn of(
        &self,
        model: &Interface,
        program: &Program,
        options: &Options,
        grown: usize,
    ) -> BTreeMap<String, usize> {
        let is_steady = |dim: &Symbol| self.steady.contains(dim.name());
        let mut sizes = BTreeMap::new();
        for dim in program.dims.iter().filter(|dim| !dim.is_unbounded()) {
            let range = dim.range();
            if is_steady(dim) {
                sizes.insert(dim.name().to_owned(), range.max as usize);
            } else if !program.has_growing_state() {
                sizes.insert(dim.name().to_owned(), PROMPT_POSITIONS.clamp(range.min, range.max) as usize);
            }
        }
        if program.has_growing_state() {
            let others = calls::sizes_beside_state(model, options, &sizes, |_| grown);
            sizes.extend(others);
        }
        sizes
    }
}

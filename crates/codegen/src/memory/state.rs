//! The state: where it lies at the start of the arena, and how it is reset.

use super::capacity;
use crate::Target;
use crate::lir::{Access, Op, Stmt};
use kilnc_ir::{State, Value, Var};

#[derive(Clone, Debug, Default)]
pub struct StateLayout {
    /// In bytes, of each state's array.
    pub offsets: Vec<u64>,
    /// Whether a reset takes each state's first value from this program. Of a shared state, just one entry gives it.
    pub resets: Vec<bool>,
    pub bytes: u64,
}

impl StateLayout {
    pub fn new(states: &[State], target: &Target) -> StateLayout {
        let mut layout = StateLayout::default();
        for state in states {
            layout.offsets.push(layout.bytes);
            layout.resets.push(true);
            layout.bytes = layout.bytes.saturating_add(StateLayout::room_for(state, target));
        }
        layout
    }

    pub fn room_for(state: &State, target: &Target) -> u64 {
        let bytes = capacity(&state.before).range().max as u64 * state.before.elem().bytes() as u64;
        bytes.next_multiple_of(target.align_bytes)
    }
}

pub fn reset_statements(states: &[State], arrays: &[Value], layout: &StateLayout) -> Vec<Stmt> {
    let mut all = Vec::new();
    for ((state, array), resets) in states.iter().zip(arrays).zip(&layout.resets) {
        if !resets || array.count().is(0) {
            continue;
        }
        let Some(pattern) = &state.initial else { continue };
        let count = array.count();
        let first = pattern.get(0);
        if pattern.len() == 1 && (first.bits() == 0 || first.elem().bytes() == 1) {
            all.push(Stmt::Fill(Access::new(array, 0, count), Op::constant(first, 1)));
            continue;
        }
        let source = Value::constant(pattern.reshaped(vec![pattern.len()]).expect("the count is the same"));
        let turn = Var::new(count.div_ceil(pattern.len()));
        let start = turn.index() * pattern.len();
        let length = (count - &start).least(pattern.len());
        let copy = Stmt::Copy(Access::new(array, start, &length), Access::new(&source, 0, length));
        all.push(Stmt::repeat(&turn, turn.extent().clone(), vec![copy]));
    }
    all
}

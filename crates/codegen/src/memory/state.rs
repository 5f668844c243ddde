//! The state: where it lies at the start of the arena, and how it is reset.

use crate::lir::{Access, Op, Stmt};
use kilnc_ir::{State, Value, Var};

pub struct StateLayout {
    /// In bytes, of each state's array.
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

impl StateLayout {
    pub fn new(arrays: &[Value], align: u64) -> StateLayout {
        let mut layout = StateLayout { offsets: Vec::new(), bytes: 0 };
        for array in arrays {
            layout.offsets.push(layout.bytes);
            layout.bytes +=
                (array.count().range().max as u64 * array.elem().bytes() as u64).next_multiple_of(align);
        }
        layout
    }
}

pub fn reset_statements(states: &[State], arrays: &[Value]) -> Vec<Stmt> {
    let mut all = Vec::new();
    for (state, array) in states.iter().zip(arrays).filter(|(_, array)| !array.count().is(0)) {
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

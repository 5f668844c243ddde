//! What a model keeps between calls: resource variables, variable tensors, and the buffers of signal operators.

use kilnc_ir::{Index, Result, Scalar, State, StateKind, Tensor, Value, ensure};
use kilnc_nn::types::list;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// By the number that its handle holds.
    Resource(usize),
    /// By subgraph and tensor.
    Tensor(usize, usize),
    /// By subgraph, node, and a number of the operator's.
    Buffer(usize, usize, usize),
}

#[derive(Default)]
pub struct Variables {
    states: BTreeMap<Key, State>,
    /// The values of those that this call has written so far, outside any region.
    written: BTreeMap<Key, Value>,
    /// The writes of each branch or loop body that is being lowered, outermost first.
    written_in_regions: Vec<BTreeMap<Key, Value>>,
    /// The name of each resource.
    pub resources: Vec<String>,
    /// Whether TFLite Micro comes this far in the call, once a `CIRCULAR_BUFFER` may have ended it.
    pub is_reached: Option<kilnc_ir::Expr>,
}

impl Variables {
    /// Makes the variable if it is new, with `initial` over and over as its elements after a reset.
    pub fn declare(&mut self, key: Key, name: &str, shape: &[Index], initial: Tensor) -> Result<()> {
        let elem = initial.elem();
        let state = self.states.entry(key).or_insert_with(|| {
            let is_uniform = !initial.is_empty() && initial.iter().all(|element| element == initial.get(0));
            let initial = Some(if is_uniform { Tensor::scalar(initial.get(0)) } else { initial })
                .filter(|data| !data.is_empty());
            let before = Value::new(elem, shape);
            let kind =
                if matches!(key, Key::Resource(_)) { StateKind::Resource } else { StateKind::Variable };
            State { name: name.into(), kind, after: before.clone(), before, initial }
        });
        let own = &state.before;
        ensure!(
            (own.elem(), own.shape()) == (elem, shape),
            "the variable '{name}' is both {}{} and {elem}{}",
            own.elem(),
            list(own.shape()),
            list(shape)
        );
        Ok(())
    }

    pub fn exists(&self, key: Key) -> bool {
        self.states.contains_key(&key)
    }

    /// The value now, of one that was declared.
    pub fn value(&self, key: Key) -> Value {
        let mut innermost_first = self.written_in_regions.iter().rev().chain([&self.written]);
        let written = innermost_first.find_map(|written| written.get(&key));
        written.unwrap_or(&self.states[&key].before).clone()
    }

    pub fn write(&mut self, key: Key, value: Value) {
        self.written_in_regions.last_mut().unwrap_or(&mut self.written).insert(key, value);
    }

    /// Keeps the writes that follow apart, until [`Variables::end_region`] gives them.
    pub fn begin_region(&mut self) {
        self.written_in_regions.push(BTreeMap::new());
    }

    pub fn end_region(&mut self) -> BTreeMap<Key, Value> {
        self.written_in_regions.pop().expect("a region was begun")
    }

    pub fn into_states(mut self) -> Vec<State> {
        let finished = |(key, state): (Key, State)| State {
            after: self.written.remove(&key).unwrap_or(state.after),
            ..state
        };
        self.states.into_iter().map(finished).collect()
    }
}

impl crate::model::Declaration {
    /// What a variable of this type holds after a reset. TFLite Micro gives only bytes their zero point.
    pub fn reset_value(&self) -> Tensor {
        let zero =
            self.affine().map_or(0, |affine| if self.elem == kilnc_ir::Elem::I8 { affine.zero } else { 0 });
        Tensor::scalar(Scalar::from(zero).cast(self.elem))
    }
}

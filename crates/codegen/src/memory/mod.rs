//! Where tensors live: which share an array, and where each array lies in the arena.

mod arena;
mod sharing;
mod stack;
mod state;

pub use arena::{ArenaPlan, Lifetimes, plan_arena};
pub use sharing::assign_places;
pub use stack::stack_bytes;
pub use state::{StateLayout, reset_statements};

use kilnc_ir::{Index, Rewriter, Value};
use std::cell::RefCell;
use std::collections::HashMap;

/// A tensor's elements within a flat array.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub array: Value,
    pub offset: Index,
    pub strides: Vec<Index>,
}

impl Place {
    pub fn dense(array: &Value, offset: Index, value: &Value) -> Place {
        Place { array: array.clone(), offset, strides: Index::strides(value.shape()) }
    }

    /// In an array of its own.
    pub fn apart(value: &Value) -> Place {
        let array = match value.data().and_then(|data| data.reshaped(vec![data.len()])) {
            Some(flat) => Value::constant(flat),
            None => Value::new(value.elem(), &[capacity(value)]),
        };
        Place::dense(&array, 0.into(), value)
    }

    pub fn position(&self, subscripts: &[Index]) -> Index {
        Index::offset(subscripts, &self.strides) + &self.offset
    }
}

/// The most elements that a tensor can have, in terms of the open dimensions.
pub fn capacity(value: &Value) -> Index {
    value.shape().iter().fold(Index::from(1), |product, extent| product * extent.capacity())
}

#[derive(Default)]
pub struct Places {
    assigned: RefCell<HashMap<Value, Place>>,
    /// The arrays of the program's input values and output values.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

impl Places {
    /// A tensor that shares with no other gets its array when it is first asked for.
    pub fn of(&self, value: &Value) -> Place {
        self.assigned.borrow_mut().entry(value.clone()).or_insert_with(|| Place::apart(value)).clone()
    }

    /// Rewrites loads from tensors into loads from their arrays.
    pub fn flattener(&self) -> Rewriter<'_> {
        Rewriter::default().on_load(|value, at| {
            value.at(at).as_load()?;
            let place = self.of(value);
            Some(place.array.at(&[place.position(at)]))
        })
    }

    fn is_assigned(&self, value: &Value) -> bool {
        self.assigned.borrow().contains_key(value)
    }

    fn assign(&self, value: &Value, place: Place) {
        self.assigned.borrow_mut().insert(value.clone(), place);
    }
}

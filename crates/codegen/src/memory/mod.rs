//! Where tensors live: which share an array, and where each array lies in the arena.

mod arena;
mod sharing;
mod stack;
mod state;

pub use arena::{ArenaPlan, Lifetimes, plan_arena};
pub use sharing::assign_places;
pub use stack::{MOST_SHARED_SIZES, stack_bytes};
pub use state::{StateLayout, reset_statements};

use kilnc_ir::{Index, Rewriter, Tensor, Value};
use std::cell::RefCell;
use std::collections::HashMap;

/// Longer constants are weights, which are packed anyway, and not numbers for each channel.
const LONGEST_PADDED_CONSTANT: usize = 1024;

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

    /// In an array of its own. A small constant is filled up with zeros to a multiple of `padding` elements.
    fn apart(value: &Value, padding: usize) -> Place {
        let array = match value.data() {
            Some(data) => Value::constant(flat_and_padded(data, padding)),
            None => Value::new(value.elem(), &[capacity(value)]),
        };
        Place::dense(&array, 0.into(), value)
    }

    pub fn position(&self, subscripts: &[Index]) -> Index {
        Index::offset(subscripts, &self.strides) + &self.offset
    }
}

fn flat_and_padded(data: &Tensor, padding: usize) -> Tensor {
    let mut length = data.len();
    let mut bytes = data.bytes().clone();
    if (2..=LONGEST_PADDED_CONSTANT).contains(&length) && padding > 1 {
        length = length.next_multiple_of(padding);
        let mut padded = bytes.to_vec();
        padded.resize(length * data.elem().bytes(), 0);
        bytes = padded.into();
    }
    Tensor::from_bytes(data.elem(), vec![length], bytes)
        .expect("the bytes are whole elements")
        .derived_from(data)
}

/// The most elements that a tensor can have, in terms of the open dimensions.
pub fn capacity(value: &Value) -> Index {
    value.shape().iter().fold(Index::from(1), |product, extent| product * extent.capacity())
}

#[derive(Default)]
pub struct Places {
    assigned: RefCell<HashMap<Value, Place>>,
    /// With whole vectors, a tile loads the bias and the scales of its last columns with no mask.
    constant_padding: usize,
    /// The arrays of the program's input values and output values.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

impl Places {
    /// A tensor that shares with no other gets its array when it is first asked for.
    pub fn of(&self, value: &Value) -> Place {
        self.assigned
            .borrow_mut()
            .entry(value.clone())
            .or_insert_with(|| Place::apart(value, self.constant_padding))
            .clone()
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

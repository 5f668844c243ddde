//! Where tensors live: which share an array, and where each array lies in the arena.

mod arena;
mod budget;
mod sharing;
mod stack;
mod states;

pub use arena::{ArenaPlan, Lifetime, Lifetimes, plan_arena};
pub use budget::fit;
pub use sharing::assign_places;
pub use states::{shared_states, stage_old_states};

use crate::entry::{Module, build_module};
use crate::{Error, Options};

use kilnc_ir::{Index, Program, Rewriter, Value};
use std::cell::RefCell;
use std::collections::HashMap;

/// A program as loop IR, with all the memory that it needs.
pub struct Layout {
    pub module: Module,
    pub plan: ArenaPlan,
    pub stack_bytes: u64,
}

impl Layout {
    pub fn new(program: &Program, options: &Options) -> Result<Layout, Error> {
        let module = build_module(program.clone(), options)?;
        let plan = plan_arena(&module.temporaries, options.target.arena_align());
        let offsets_bytes = match &plan {
            ArenaPlan::Slots { .. } if options.io_in_arena => {
                return Err(Error(
                    "--io-in-arena needs a bound on every open dimension; give --max-dim or --input-dim"
                        .into(),
                ));
            }
            ArenaPlan::Slots { sizes, .. } => 16 * (sizes.len() as u64 + 8),
            ArenaPlan::Fixed { .. } => 0,
        };
        Ok(Layout { stack_bytes: stack::stack_bytes(&module, options.target) + offsets_bytes, module, plan })
    }

    /// The arena and the stack, if the arena's size is fixed.
    pub fn ram_bytes(&self) -> Option<u64> {
        match self.plan {
            ArenaPlan::Fixed { total_bytes, .. } => Some(total_bytes + self.stack_bytes),
            ArenaPlan::Slots { .. } => None,
        }
    }

    /// Where one of the caller's buffers lies, if that is in the arena.
    pub fn offset_of(&self, array: &Value) -> Option<u64> {
        let ArenaPlan::Fixed { offsets, .. } = &self.plan else { return None };
        let mut buffers = self.module.temporaries[..self.module.buffers_in_arena].iter();
        Some(offsets[buffers.position(|lifetime| lifetime.array == *array)?])
    }
}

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
    /// The caller's buffers, in the order of the program's.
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

//! The loop of a recurrent layer.

use crate::{Checks, Result};
use kilnc_ir::{Index, LoopStart, Value};

/// The steps of a sequence, in the order that a layer takes them.
pub struct Recurrence {
    pub steps: Index,
    pub is_reversed: bool,
}

impl Recurrence {
    /// The turn of the loop that takes a step. It is also the step that a turn takes.
    pub fn turn(&self, step: &Index) -> Index {
        if self.is_reversed { &self.steps - 1 - step } else { step.clone() }
    }

    /// `next` gets a step and the states. It gives the next states, of the same types and shapes, and then any items
    /// to keep. The results are the last states, and then a stack of each item by [`Recurrence::turn`].
    pub fn run<C: Checks>(
        &self,
        cx: &mut C,
        initial: &[Value],
        next: impl FnOnce(&mut C, &Index, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if self.steps.is(1) {
            let mut results = next(cx, &0.into(), initial)?;
            for item in results.iter_mut().skip(initial.len()) {
                *item = cx.reshape(item, &[&[1.into()], item.shape()].concat());
            }
            return Ok(results);
        }
        let start = LoopStart::new(&self.steps, initial);
        cx.begin_region();
        let results = next(cx, &self.turn(&start.counter.index()), &start.parameters);
        let mut body = cx.end_region(Vec::new());
        body.results = results?;
        Ok(cx.add_loop(start, body)?)
    }
}

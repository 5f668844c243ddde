//! Builds a Loop node whose carried values may change shape. The body is lowered on trial until the forms
//! of what it takes and what it gives agree.

use super::growth::{Fixpoint, InnerLoops};
use super::{Context, Operand, StorageType};
use crate::{Error, Result, ensure};
use kilnc_ir::{Elem, Expr, Index, LoopStart, Value};
use kilnc_nn::sizes::{MOST_ROUNDS, Sizing, add_parameter, useful_trips};

/// What one iteration gives.
pub struct Step {
    /// Whether another may follow.
    pub proceeds: Expr,
    pub carried: Vec<Operand>,
    /// Tensors to stack.
    pub items: Vec<Operand>,
}

impl Context<'_> {
    /// Runs `body` up to `trips` times, if `starts` holds. Gives the last carried values and then the stacks,
    /// which are taken to be the node's outputs where capacities are sought.
    pub fn iterate(
        &mut self,
        trips: &Index,
        starts: Expr,
        initial: &[Operand],
        body: impl FnMut(&mut Self, &Index, Vec<Operand>) -> Result<Step>,
    ) -> Result<Vec<Operand>> {
        let mut fixpoint = Fixpoint::new(useful_trips(self, trips), initial)?;
        let mut siblings = self.inner_loops.take();
        let mut inner = InnerLoops::default();
        let key = siblings.as_mut().map(|siblings| siblings.next_key(self.node().outputs.clone()));
        if let Some(earlier) =
            siblings.as_mut().zip(key.as_ref()).and_then(|(all, key)| all.settled.remove(key))
        {
            fixpoint.resume(earlier.0);
            inner = earlier.1;
        }
        self.inner_loops = Some(inner);
        let outputs = self.settle(trips, starts, initial, &mut fixpoint, body);
        let inner = std::mem::replace(&mut self.inner_loops, siblings).unwrap_or_default();
        if let Some((siblings, key)) = self.inner_loops.as_mut().zip(key) {
            siblings.settled.insert(key, (fixpoint, inner));
        }
        outputs
    }

    fn settle(
        &mut self,
        trips: &Index,
        starts: Expr,
        initial: &[Operand],
        fixpoint: &mut Fixpoint,
        mut body: impl FnMut(&mut Self, &Index, Vec<Operand>) -> Result<Step>,
    ) -> Result<Vec<Operand>> {
        for _ in 0..MOST_ROUNDS {
            for inner in self.inner_loops.iter_mut() {
                inner.met.clear();
            }
            let warnings = self.warnings.len();
            let (prelude, mut start) =
                self.region(|cx| cx.loop_start(trips, initial, &fixpoint.storage_types))?;
            let (mut region, step) = self.region(|cx| {
                let parameters = fixpoint.parameters(cx, &start.parameters)?;
                body(cx, &start.counter.index(), parameters)
            })?;
            ensure!(step.carried.len() >= initial.len(), "the body gives fewer values than the loop carries");
            if !fixpoint.settles(self, &step.carried)? {
                self.warnings.truncate(warnings);
                continue;
            }
            self.inline(prelude);
            let is_conditional = !starts.is(1.0) || !step.proceeds.is(1.0);
            if is_conditional {
                start.condition = Some(start.parameters.len());
                start.initial.push(self.compute(Elem::Bool, &[], |_| starts));
                start.parameters.push(Value::new(Elem::Bool, &[]));
            }
            if !step.items.is_empty() && (is_conditional || !trips.is_known_at_entry()) {
                let stated = (0..step.items.len()).find_map(|n| self.stated_capacity(initial.len() + n, 0));
                let unbounded = stated.is_none() && useful_trips(self, trips).is_none();
                start.stack_capacity =
                    if unbounded { Some(self.capacity(initial.len(), 0)?) } else { stated };
            }
            self.finish_region(&mut region, |cx| {
                let mut results = cx.flatten_all(&step.carried, &fixpoint.storage_types)?;
                results
                    .extend(is_conditional.then(|| cx.compute(Elem::Bool, &[], |_| step.proceeds.clone())));
                for item in &step.items {
                    item.shape()?;
                    results.extend(item.storage().into_iter().cloned());
                }
                Ok(results)
            })?;
            let mut values = self.add_loop(start, region)?.into_iter();
            let mut outputs = Vec::new();
            for (storage_type, last) in fixpoint.storage_types.iter().zip(&step.carried) {
                let output = self.rebuild(storage_type, &mut values)?;
                outputs.push(if matches!(last, Operand::Optional(_)) {
                    output
                } else {
                    self.unwrapped(output)?
                });
            }
            let mut values = values.skip(is_conditional.into());
            for item in &step.items {
                outputs.push(self.rebuild(&StorageType::of(item)?, &mut values)?);
            }
            return Ok(outputs);
        }
        Err(Error::new("the shapes of the carried values do not settle")
            .remedy("carry values of a fixed shape"))
    }

    pub fn flatten_all(&mut self, operands: &[Operand], storage_types: &[StorageType]) -> Result<Vec<Value>> {
        let parts = operands
            .iter()
            .zip(storage_types)
            .map(|(operand, storage_type)| self.flatten(operand, storage_type));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn loop_start(
        &mut self,
        trips: &Index,
        initial: &[Operand],
        storage_types: &[StorageType],
    ) -> Result<LoopStart> {
        let mut start = LoopStart::new(trips, &[]);
        for (operand, storage_type) in initial.iter().zip(storage_types) {
            for (part, value) in self.flatten(operand, storage_type)?.into_iter().enumerate() {
                let extents = if part < storage_type.dense_parts() && storage_type.length.is_none() {
                    storage_type.extents()
                } else {
                    &[]
                };
                add_parameter(self, &mut start, value, extents)?;
            }
        }
        Ok(start)
    }
}

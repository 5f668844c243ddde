//! Builds a Loop node whose carried values may change shape. The body is lowered on trial until the forms
//! of what it takes and what it gives agree.

use super::sizes::flag_extent;
use super::storage_type::Capacity;
use super::{Context, Extent, Operand, Optional, Sequence, StorageType};
use crate::{Error, Result, ensure};
use kilnc_ir::{Elem, Expr, Index, LoopStart, Symbol, Value};
use kilnc_nn::Checks;
use std::collections::BTreeMap;

/// Every capacity settles in a few rounds, and each may wait for another's.
const MOST_ROUNDS: usize = 64;

/// A constant trip count above this stands for "until the condition fails".
const PLAUSIBLE_TRIPS: i64 = 1 << 20;

/// What one iteration gives.
pub struct Step {
    /// Whether another may follow.
    pub proceeds: Expr,
    pub carried: Vec<Operand>,
    /// Tensors to stack.
    pub items: Vec<Operand>,
}

/// How one capacity has behaved so far.
#[derive(Clone)]
enum Growth {
    /// It grew once, which may be all.
    Once,
    /// It has room for this step in every iteration.
    Linear(Index),
    /// The step itself grew, perhaps because another capacity did.
    Uneven,
    /// It is what the user or the interface says, and is checked at run time.
    Stated,
}

struct Fixpoint {
    /// The most iterations, where that is a useful bound.
    trips: Option<Index>,
    storage_types: Vec<StorageType>,
    /// With each, whether it has been uneven before.
    growth: BTreeMap<(usize, Capacity), (Growth, bool)>,
}

impl Context<'_> {
    /// Runs `body` up to `trips` times, if `starts` holds. Gives the last carried values and then the stacks,
    /// which are taken to be the node's outputs where capacities are sought.
    pub fn iterate(
        &mut self,
        trips: &Index,
        starts: Expr,
        initial: &[Operand],
        mut body: impl FnMut(&mut Self, &Index, Vec<Operand>) -> Result<Step>,
    ) -> Result<Vec<Operand>> {
        let is_bounded = trips.as_const().map_or(self.has_capacity(trips), |trips| trips <= PLAUSIBLE_TRIPS);
        let storage_types = initial.iter().map(StorageType::of).collect::<Result<_>>()?;
        let mut fixpoint =
            Fixpoint { trips: is_bounded.then(|| trips.capacity()), storage_types, growth: BTreeMap::new() };
        for _ in 0..MOST_ROUNDS {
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
                let unbounded = stated.is_none() && !is_bounded;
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
                let mut shape = value.shape().to_vec();
                let extents = if part < storage_type.dense_parts() && storage_type.length.is_none() {
                    storage_type.extents()
                } else {
                    &[]
                };
                for (place, extent) in shape.iter_mut().zip(extents) {
                    if let Extent::UpTo(room) = extent {
                        start.varying.push(Symbol::derived(room.greatest(1)));
                        *place = start.varying[start.varying.len() - 1].index();
                    }
                }
                self.check_limits(value.elem(), &shape)?;
                start.parameters.push(Value::new(value.elem(), &shape));
                start.initial.push(value);
            }
        }
        Ok(start)
    }
}

impl Fixpoint {
    /// The carried values as the body sees them.
    fn parameters(&self, cx: &mut Context, values: &[Value]) -> Result<Vec<Operand>> {
        let mut values = values.iter().cloned();
        let parameter = |(n, storage_type): (usize, &StorageType)| {
            let mut operand = cx.rebuild(storage_type, &mut values)?;
            let inner = match &mut operand {
                Operand::Optional(Optional { payload: Some(payload), .. }) => &mut **payload,
                other => other,
            };
            if let Operand::Sequence(Sequence::Stored(stored)) = inner {
                let growth = self.growth.get(&(n, Capacity::Length));
                stored.keeps_capacity = matches!(growth, Some((Growth::Linear(_) | Growth::Stated, _)));
            }
            Ok(operand)
        };
        self.storage_types.iter().enumerate().map(parameter).collect()
    }

    /// Widens the forms to hold what an iteration gave. True if they already did.
    fn settles(&mut self, cx: &mut Context, results: &[Operand]) -> Result<bool> {
        let mut settled = true;
        for (n, result) in results.iter().enumerate().take(self.storage_types.len()) {
            let mut old = self.storage_types[n].clone();
            let mut new = old
                .join(&StorageType::of(result)?)
                .map_err(|error| error.note(format!("in carried value {n}")))?;
            let before: BTreeMap<Capacity, &mut Index> = old.capacities().into_iter().collect();
            for (kind, capacity) in new.capacities() {
                if let Some(before) = before.get(&kind).filter(|before| !capacity.is_at_most(before)) {
                    *capacity = self.widened(cx, n, kind, before, capacity)?;
                } else if let Some(before) = before.get(&kind) {
                    *capacity = (*before).clone();
                }
            }
            settled &= new == self.storage_types[n];
            self.storage_types[n] = new;
        }
        Ok(settled)
    }

    /// The next capacity to try, when an iteration that starts from `before` needs `needed`.
    fn widened(
        &mut self,
        cx: &mut Context,
        n: usize,
        kind: Capacity,
        before: &Index,
        needed: &Index,
    ) -> Result<Index> {
        let step = needed - before;
        let stated = match kind {
            Capacity::Axis(axis) if self.storage_types[n].length.is_none() => cx.stated_capacity(n, axis),
            _ => None,
        };
        let (history, was_uneven) = self.growth.get(&(n, kind)).cloned().unzip();
        let was_uneven = was_uneven == Some(true);
        let (growth, capacity) = match (history, &self.trips, stated) {
            (None, ..) => (Growth::Once, needed.clone()),
            (Some(Growth::Stated), ..) => return Ok(before.clone()),
            (Some(Growth::Linear(usual)), ..) if step.is_at_most(&usual) => return Ok(before.clone()),
            (_, _, Some(stated)) => (Growth::Stated, stated.greatest(before)),
            (Some(Growth::Linear(_)), ..) if !was_uneven => (Growth::Uneven, needed.clone()),
            (Some(Growth::Once | Growth::Uneven), Some(trips), _) => {
                (Growth::Linear(step.clone()), before + step * trips)
            }
            _ => {
                let limit = match kind {
                    Capacity::Length => flag_extent(cx.options.max_sequence_length),
                    Capacity::Width => flag_extent(cx.options.max_string_bytes),
                    Capacity::Axis(axis) => cx.capacity(n, axis)?,
                };
                (Growth::Stated, limit.greatest(before))
            }
        };
        self.growth.insert((n, kind), (growth.clone(), was_uneven || matches!(growth, Growth::Uneven)));
        Ok(capacity)
    }
}

//! Finds the storage of a loop's carried values, from what trials of its body give.

use super::sizes::flag_extent;
use super::storage_type::Capacity;
use super::{Context, Extent, Operand, Optional, Sequence, StorageType};
use crate::Result;
use kilnc_ir::{Index, Value};
use std::collections::{BTreeMap, HashMap};

/// What the loops inside a body settled on in its last trial. Each starts from there in the next, or a nest of loops
/// would take the product of their trials.
#[derive(Default)]
pub(super) struct InnerLoops {
    pub settled: HashMap<LoopKey, (Fixpoint, InnerLoops)>,
    /// How often this trial has met a node with these outputs.
    pub met: HashMap<Vec<String>, usize>,
}

type LoopKey = (Vec<String>, usize);

impl InnerLoops {
    pub fn next_key(&mut self, outputs: Vec<String>) -> LoopKey {
        let count = self.met.entry(outputs.clone()).or_default();
        *count += 1;
        (outputs, *count)
    }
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

pub(super) struct Fixpoint {
    /// The most iterations, where that is a useful bound.
    trips: Option<Index>,
    pub storage_types: Vec<StorageType>,
    /// With each, whether it has been uneven before.
    growth: BTreeMap<(usize, Capacity), (Growth, bool)>,
}

impl Fixpoint {
    pub fn new(trips: Option<Index>, initial: &[Operand]) -> Result<Fixpoint> {
        let storage_types = initial.iter().map(StorageType::of).collect::<Result<_>>()?;
        Ok(Fixpoint { trips, storage_types, growth: BTreeMap::new() })
    }

    /// Expects what changed in an earlier trial of the same loop to change in the same way.
    pub fn resume(&mut self, earlier: Fixpoint) {
        for (n, (now, before)) in self.storage_types.iter_mut().zip(earlier.storage_types).enumerate() {
            let mut start = now.clone();
            let mut expected = before.clone().unscoped();
            // An extent that did not change may be another one now.
            if let Some(own) = now.axes.as_ref().filter(|own| own.len() == before.extents().len()) {
                let pick = |(own, before): (&Extent, &Extent)| match before {
                    Extent::Same(_) => own.clone(),
                    Extent::UpTo(_) => before.clone(),
                };
                expected.axes = Some(own.iter().zip(before.extents()).map(pick).collect());
            }
            let Ok(joined) = now.join(&expected) else { continue };
            *now = joined;
            let mut first: BTreeMap<Capacity, Index> = start
                .room()
                .iter()
                .enumerate()
                .map(|(axis, room)| (Capacity::Axis(axis), room.capacity()))
                .collect();
            first.extend(start.capacities().into_iter().map(|(kind, capacity)| (kind, capacity.clone())));
            for (kind, capacity) in now.capacities() {
                match (earlier.growth.get(&(n, kind)), &self.trips, first.get(&kind)) {
                    (Some((Growth::Linear(step), _)), Some(trips), Some(first)) => {
                        *capacity = first + step * (trips + 1)
                    }
                    (Some((Growth::Stated, _)), ..) => {}
                    _ => continue,
                }
                self.growth.insert((n, kind), (earlier.growth[&(n, kind)].0.clone(), false));
            }
        }
    }

    /// The carried values as the body sees them.
    pub fn parameters(&self, cx: &mut Context, values: &[Value]) -> Result<Vec<Operand>> {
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
    pub fn settles(&mut self, cx: &mut Context, results: &[Operand]) -> Result<bool> {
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

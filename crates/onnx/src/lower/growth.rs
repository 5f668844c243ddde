//! Finds the storage of a loop's carried values, from what trials of its body give.

use super::storage_type::Capacity;
use super::{Context, Extent, Operand, Optional, Sequence, StorageType};
use crate::Result;
use kilnc_ir::{Index, Value};
use kilnc_nn::sizes::{Growths, Sizing, flag_extent};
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

pub(super) struct Fixpoint {
    pub storage_types: Vec<StorageType>,
    growths: Growths<(usize, Capacity)>,
}

impl Fixpoint {
    pub fn new(trips: Option<Index>, initial: &[Operand]) -> Result<Fixpoint> {
        let storage_types = initial.iter().map(StorageType::of).collect::<Result<_>>()?;
        Ok(Fixpoint { storage_types, growths: Growths::new(trips) })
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
                self.growths.resume(&earlier.growths, (n, kind), first.get(&kind), capacity);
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
                stored.keeps_capacity = self.growths.is_final((n, Capacity::Length));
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
        let stated = match kind {
            Capacity::Axis(axis) if self.storage_types[n].length.is_none() => cx.stated_capacity(n, axis),
            _ => None,
        };
        self.growths.widened((n, kind), before, needed, stated, || match kind {
            Capacity::Length => Ok(flag_extent(cx.options.max_sequence_length)),
            Capacity::Width => Ok(flag_extent(cx.options.max_string_bytes)),
            Capacity::Axis(axis) => cx.capacity(n, axis),
        })
    }
}

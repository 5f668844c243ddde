//! Finds the capacities of a loop's carried values. A front end lowers the body on trial, until the shapes of what it
//! takes and what it gives agree.

use super::Sizing;
use crate::Result;
use kilnc_ir::{Index, LoopStart, Symbol, Value};
use std::collections::BTreeMap;

/// Every capacity settles in a few rounds, and each may wait for another's.
pub const MOST_ROUNDS: usize = 64;

/// A constant trip count above this stands for "until the condition fails".
const PLAUSIBLE_TRIPS: i64 = 1 << 20;

/// An axis of the values that share one piece of storage.
#[derive(Clone, PartialEq)]
pub enum Extent {
    Same(Index),
    /// Varies, up to a capacity in which only open dimensions occur.
    UpTo(Index),
}

impl Extent {
    pub fn room(&self) -> &Index {
        let (Extent::Same(room) | Extent::UpTo(room)) = self;
        room
    }

    pub fn join(&self, other: &Extent) -> Extent {
        match self == other {
            true => self.clone(),
            false => Extent::UpTo(self.room().capacity().greatest(other.room().capacity())),
        }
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

/// The most iterations, where that is a useful bound.
pub fn useful_trips(cx: &impl Sizing, trips: &Index) -> Option<Index> {
    let is_useful = trips.as_const().map_or(cx.has_capacity(trips), |trips| trips <= PLAUSIBLE_TRIPS);
    is_useful.then(|| trips.capacity())
}

/// Adds a carried value to a loop. The axes past `extents` keep their extent.
pub fn add_parameter(
    cx: &impl Sizing,
    start: &mut LoopStart,
    initial: Value,
    extents: &[Extent],
) -> Result<()> {
    let mut shape = initial.shape().to_vec();
    for (place, extent) in shape.iter_mut().zip(extents) {
        if let Extent::UpTo(room) = extent {
            let symbol = Symbol::derived(room.greatest(1));
            *place = symbol.index();
            start.varying.push(symbol);
        }
    }
    cx.check_limits(initial.elem(), &shape)?;
    start.parameters.push(Value::new(initial.elem(), &shape));
    start.initial.push(initial);
    Ok(())
}

/// How the capacities of one loop have grown in the trials so far. The front end gives each a key.
pub struct Growths<Key> {
    /// See [`useful_trips`].
    trips: Option<Index>,
    /// With each, whether it has been uneven before.
    histories: BTreeMap<Key, (Growth, bool)>,
}

impl<Key: Ord + Copy> Growths<Key> {
    pub fn new(trips: Option<Index>) -> Growths<Key> {
        Growths { trips, histories: BTreeMap::new() }
    }

    /// Whether a capacity already has room for every iteration, so that the body need not add to it.
    pub fn is_final(&self, key: Key) -> bool {
        matches!(self.histories.get(&key), Some((Growth::Linear(_) | Growth::Stated, _)))
    }

    /// Expects a capacity that starts at `first` to grow as it did in an earlier trial of the same loop.
    pub fn resume(&mut self, earlier: &Growths<Key>, key: Key, first: Option<&Index>, capacity: &mut Index) {
        let Some((growth, _)) = earlier.histories.get(&key) else { return };
        match (growth, &self.trips, first) {
            (Growth::Linear(step), Some(trips), Some(first)) => *capacity = first + step * (trips + 1),
            (Growth::Stated, ..) => {}
            _ => return,
        }
        self.histories.insert(key, (growth.clone(), false));
    }

    /// The next capacity to try, when an iteration that starts from `before` needs `needed`. `limit` gives the
    /// capacity where none is stated and the growth has no bound.
    pub fn widened(
        &mut self,
        key: Key,
        before: &Index,
        needed: &Index,
        stated: Option<Index>,
        limit: impl FnOnce() -> Result<Index>,
    ) -> Result<Index> {
        let step = needed - before;
        let (history, was_uneven) = self.histories.get(&key).cloned().unzip();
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
            _ => (Growth::Stated, limit()?.greatest(before)),
        };
        self.histories.insert(key, (growth.clone(), was_uneven || matches!(growth, Growth::Uneven)));
        Ok(capacity)
    }
}

//! Gives each temporary array an offset in the arena, so that no two that are alive together overlap.

use crate::lir::Lifetime;
use kilnc_ir::{Index, Symbol, Value};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The sum of all lifetimes, in steps, above which only the quick planner runs. The search takes time in
/// proportion to it, which is quadratic when many arrays are alive together.
const SEARCH_LIMIT: usize = 1 << 19;

/// Records lifetimes as the entry point is written.
#[derive(Default)]
pub struct Lifetimes {
    pub all: Vec<Lifetime>,
    positions: HashMap<Value, usize>,
    /// The step and the array of each touch.
    touches: Vec<(usize, usize)>,
    pub step: usize,
}

impl Lifetimes {
    pub fn touch(&mut self, array: &Value) {
        let position = *self.positions.entry(array.clone()).or_insert(self.all.len());
        self.touches.push((self.step, position));
        match self.all.get_mut(position) {
            Some(lifetime) => lifetime.last = self.step,
            None => self.all.push(Lifetime { array: array.clone(), first: self.step, last: self.step }),
        }
    }

    /// What a loop uses from outside must last through all its iterations.
    pub fn close_loop(&mut self, first_step: usize) {
        for &(_, position) in self.touches.iter().rev().take_while(|(step, _)| *step >= first_step) {
            if self.all[position].first < first_step {
                self.all[position].last = self.step;
            }
        }
    }
}

pub enum ArenaPlan {
    /// An offset in bytes for each array.
    Fixed { offsets: Vec<u64>, total_bytes: u64 },
    /// For sizes without a bound: a slot for each array, and the bytes of each slot. Slots lie back to back.
    Slots { slots: Vec<usize>, sizes: Vec<Index> },
}

pub fn plan_arena(lifetimes: &[Lifetime], align: u64) -> ArenaPlan {
    if lifetimes.iter().any(|lifetime| lifetime.size_bytes().symbols().iter().any(Symbol::is_unbounded)) {
        return plan_slots(lifetimes);
    }
    let sizes: Vec<u64> =
        lifetimes.iter().map(|l| l.greatest_bytes().min(1 << 40).next_multiple_of(align)).collect();
    let floor = peak_bytes(lifetimes, &sizes);
    let priorities: [&dyn Fn(usize) -> (u64, u64); 4] = [
        &|n| (sizes[n], (lifetimes[n].last - lifetimes[n].first) as u64),
        &|n| (sizes[n].saturating_mul((lifetimes[n].last - lifetimes[n].first + 1) as u64), 0),
        &|n| (u64::MAX - lifetimes[n].first as u64, sizes[n]),
        &|n| (lifetimes[n].last as u64, sizes[n]),
    ];
    let total_of =
        |offsets: &[u64]| offsets.iter().zip(&sizes).map(|(offset, size)| offset + size).max().unwrap_or(0);
    let swept = sweep(lifetimes, &sizes);
    let mut best = (total_of(&swept), swept);
    let work: usize = lifetimes.iter().map(|lifetime| lifetime.last - lifetime.first).sum();
    for (priority, prefers_ends) in
        [false, true].iter().flat_map(|&ends| priorities.iter().map(move |p| (p, ends)))
    {
        if best.0 == floor || work > SEARCH_LIMIT {
            break;
        }
        let mut order: Vec<usize> = (0..lifetimes.len()).collect();
        order.sort_by_key(|&n| Reverse(priority(n)));
        let offsets = fit(lifetimes, &sizes, &order, prefers_ends.then_some(floor));
        if total_of(&offsets) < best.0 {
            best = (total_of(&offsets), offsets);
        }
    }
    let (total_bytes, offsets) = best;
    assert!(is_disjoint(lifetimes, &offsets), "the arena plan lets two live arrays overlap");
    ArenaPlan::Fixed { offsets, total_bytes }
}

/// The most bytes that are alive at one step: no plan can be smaller.
fn peak_bytes(lifetimes: &[Lifetime], sizes: &[u64]) -> u64 {
    let mut changes: BTreeMap<usize, i128> = BTreeMap::new();
    for (lifetime, &size) in lifetimes.iter().zip(sizes) {
        *changes.entry(lifetime.first).or_default() += i128::from(size);
        *changes.entry(lifetime.last + 1).or_default() -= i128::from(size);
    }
    let live = changes.values().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0) as u64
}

/// Goes through the steps as an allocator would, giving each array the smallest gap that holds it.
fn sweep(lifetimes: &[Lifetime], sizes: &[u64]) -> Vec<u64> {
    let events = lifetimes.iter().enumerate().flat_map(|(n, l)| [(l.first, true, n), (l.last + 1, false, n)]);
    let events: BTreeSet<_> = events.filter(|&(_, _, n)| sizes[n] > 0).collect();
    let mut by_start = BTreeMap::from([(0, u64::MAX)]);
    let mut by_size = BTreeSet::from([(u64::MAX, 0)]);
    let mut offsets = vec![0; lifetimes.len()];
    for (_, begins, n) in events {
        let mut start = offsets[n];
        let mut size = sizes[n];
        let mut taken = Vec::new();
        if begins {
            let &(room, gap) = by_size.range((size, 0)..).next().expect("the last gap has no end");
            taken.push((gap, room));
            offsets[n] = gap;
            start = gap + size;
            size = room - size;
        } else {
            let before = by_start.range(..start).next_back().filter(|(gap, room)| *gap + *room == start);
            taken.extend(
                before
                    .into_iter()
                    .chain(by_start.get_key_value(&(start + size)))
                    .map(|(&gap, &room)| (gap, room)),
            );
            (start, size) =
                taken.iter().fold((start, size), |(start, size), &(gap, room)| (start.min(gap), size + room));
        }
        for (gap, room) in taken {
            by_start.remove(&gap);
            by_size.remove(&(room, gap));
        }
        if size > 0 {
            by_start.insert(start, size);
            by_size.insert((size, start));
        }
    }
    offsets
}

/// Puts each array in the lowest gap that holds it. With a `ceiling`, an array that cannot lie at the bottom
/// goes right under that if it can, which lets a chain of layers alternate between the two ends.
fn fit(lifetimes: &[Lifetime], sizes: &[u64], order: &[usize], ceiling: Option<u64>) -> Vec<u64> {
    let steps = lifetimes.iter().map(|lifetime| lifetime.last + 1).max().unwrap_or(0);
    let mut alive_at = vec![Vec::new(); steps];
    let mut starting_at = vec![Vec::new(); steps];
    let mut offsets = vec![0; lifetimes.len()];
    for &n in order {
        let Lifetime { first, last, .. } = lifetimes[n];
        let neighbours = alive_at[first].iter().chain(starting_at[first + 1..=last].iter().flatten());
        let mut taken: Vec<(u64, u64)> = neighbours.copied().collect();
        taken.sort_unstable();
        let mut offset = 0;
        for &(start, end) in &taken {
            if start < offset + sizes[n] {
                offset = offset.max(end);
            }
        }
        if let Some(top) = ceiling.and_then(|ceiling| ceiling.checked_sub(sizes[n]))
            && offset > 0
            && taken.iter().all(|&(start, end)| end <= top || start >= top + sizes[n])
        {
            offset = top;
        }
        offsets[n] = offset;
        starting_at[first].push((offset, offset + sizes[n]));
        for alive in alive_at[first..=last].iter_mut() {
            alive.push((offset, offset + sizes[n]));
        }
    }
    offsets
}

/// Replays a plan step by step, sharing nothing with the planner.
fn is_disjoint(lifetimes: &[Lifetime], offsets: &[u64]) -> bool {
    let mut events = Vec::new();
    for (lifetime, &offset) in
        lifetimes.iter().zip(offsets).filter(|(l, _)| (1..1 << 40).contains(&l.greatest_bytes()))
    {
        let end = offset + lifetime.greatest_bytes();
        events.extend([(lifetime.first, true, offset, end), (lifetime.last + 1, false, offset, end)]);
    }
    events.sort_unstable();
    let mut live = BTreeMap::new();
    for (_, begins, start, end) in events {
        if begins {
            let overlaps = live.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start);
            if overlaps || live.insert(start, end).is_some() {
                return false;
            }
        } else if live.remove(&start).is_none() {
            return false;
        }
    }
    true
}

/// Lifetimes come in the order of their first steps.
fn plan_slots(lifetimes: &[Lifetime]) -> ArenaPlan {
    let mut sizes = Vec::<Index>::new();
    let mut busy_until = Vec::new();
    let mut slots = Vec::new();
    for lifetime in lifetimes {
        let size = lifetime.size_bytes();
        let free = (0..sizes.len()).filter(|&slot| busy_until[slot] < lifetime.first);
        let misfit = |&slot: &usize| (sizes[slot] != size, sizes[slot].nominal().abs_diff(size.nominal()));
        let slot = free.min_by_key(misfit).unwrap_or(sizes.len());
        if slot == sizes.len() {
            sizes.push(size);
            busy_until.push(lifetime.last);
        } else {
            sizes[slot] = sizes[slot].greatest(size);
            busy_until[slot] = lifetime.last;
        }
        slots.push(slot);
    }
    ArenaPlan::Slots { slots, sizes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::Elem;

    fn lifetimes(spans: &[(i64, usize, usize)]) -> Vec<Lifetime> {
        spans
            .iter()
            .map(|&(n, first, last)| Lifetime { array: Value::new(Elem::U8, &[n.into()]), first, last })
            .collect()
    }

    #[test]
    fn a_chain_reaches_its_floor() {
        let chain = lifetimes(&[(6, 0, 1), (4, 1, 2), (5, 2, 3), (3, 3, 4), (7, 4, 5)]);
        assert!(matches!(plan_arena(&chain, 1), ArenaPlan::Fixed { total_bytes: 10, .. }));
    }

    #[test]
    fn the_quick_planner_joins_freed_neighbours() {
        let arrays = lifetimes(&[(4, 0, 1), (4, 0, 2), (4, 0, 1), (1, 0, 9), (12, 3, 4), (3, 2, 2)]);
        assert_eq!(sweep(&arrays, &[4, 4, 4, 1, 12, 3]), [0, 4, 8, 12, 0, 0]);
    }

    #[test]
    fn the_checker_sees_an_overlap() {
        let pair = lifetimes(&[(8, 0, 1), (8, 1, 2)]);
        assert!(is_disjoint(&pair, &[0, 8]));
        assert!(!is_disjoint(&pair, &[0, 7]));
        assert!(!is_disjoint(&pair, &[4, 0]));
    }
}

//! Counts a kernel's multiply-accumulates (MACs) over one run of the program, through the loops and branches around it.

use crate::lir::Kernel;
use kilnc_ir::{Index, Loop, Symbol};
use std::collections::BTreeMap;

/// Where data decides how often a loop runs, a bound past this comes from the range of a type, and says nothing of
/// the work.
const MOST_PLAUSIBLE_TRIPS: i64 = 1 << 20;

#[derive(Clone)]
pub struct Work {
    /// Over all the iterations of the loops around the kernel, but over one of a loop with no bound.
    pub macs: Index,
    /// Then `macs` is only a bound, even at given sizes.
    pub depends_on_data: bool,
    pub is_in_unbounded_loop: bool,
    /// Whether it lies in the arm of a branch that does less than the other. No run does both.
    pub is_in_lighter_arm: bool,
}

impl Work {
    /// The MACs at the greatest sizes, if those have a bound.
    pub fn greatest(&self) -> Option<u64> {
        if self.macs.symbols().iter().any(Symbol::is_unbounded) {
            return None;
        }
        Some(self.macs.range().max.max(0) as u64)
    }
}

/// How often a region runs in one run of the program.
#[derive(Clone)]
pub struct Repeats {
    most: Index,
    is_in_loop: bool,
    depends_on_data: bool,
    is_unbounded: bool,
}

impl Repeats {
    pub fn once() -> Repeats {
        Repeats { most: 1.into(), is_in_loop: false, depends_on_data: false, is_unbounded: false }
    }

    pub fn in_body_of(&self, repeat: &Loop) -> Repeats {
        let trips = repeat.count.as_ref().map_or(repeat.trips.clone(), Symbol::index).capacity();
        let depends_on_data = repeat.condition.is_some() || !repeat.trips.is_known_at_entry();
        let is_unbounded =
            depends_on_data && trips.as_const().is_some_and(|most| most > MOST_PLAUSIBLE_TRIPS);
        Repeats {
            most: if is_unbounded { self.most.clone() } else { &self.most * trips },
            is_in_loop: true,
            depends_on_data: self.depends_on_data || depends_on_data,
            is_unbounded: self.is_unbounded || is_unbounded,
        }
    }

    /// Within a loop, data decides in how many of the iterations an arm runs.
    pub fn in_arm(&self) -> Repeats {
        Repeats { depends_on_data: self.depends_on_data || self.is_in_loop, ..self.clone() }
    }

    /// The count at typical sizes.
    pub fn nominal(&self) -> f64 {
        self.most.nominal().max(0) as f64
    }

    /// The work of a kernel in this region that does `macs` in one call.
    pub fn work(&self, macs: &Index) -> Work {
        Work {
            macs: macs.capacity() * &self.most,
            depends_on_data: self.depends_on_data || !macs.is_known_at_entry(),
            is_in_unbounded_loop: self.is_unbounded && !macs.is(0),
            is_in_lighter_arm: false,
        }
    }
}

/// Takes the kernels of a branch's two arms, and leaves those of the one with less work out of the total.
pub fn mark_lighter_arm(then: &mut [Kernel], otherwise: &mut [Kernel]) {
    let lighter = if weight(then) < weight(otherwise) { then } else { otherwise };
    for kernel in lighter {
        kernel.work.is_in_lighter_arm = true;
    }
}

/// An arm with no bound outweighs any other.
fn weight(arm: &[Kernel]) -> (bool, u64) {
    let counted = || arm.iter().map(|kernel| &kernel.work).filter(|work| !work.is_in_lighter_arm);
    let macs = counted().map(|work| work.greatest().unwrap_or(u64::MAX)).fold(0, u64::saturating_add);
    (counted().any(|work| work.is_in_unbounded_loop), macs)
}

/// A layer that runs a few rows at a time computes each element once, so it does what it did when whole. A count by
/// trips would not see the steps that it sits out, nor a sum that is spread over the steps.
pub fn take_from_whole(streamed: &mut [Kernel], whole: &[Kernel]) {
    let mut layers: BTreeMap<_, (Vec<&Work>, Vec<&mut Work>)> = BTreeMap::new();
    for kernel in whole {
        layers.entry(&kernel.origins).or_default().0.push(&kernel.work);
    }
    for Kernel { origins, work, .. } in streamed {
        layers.entry(origins).or_default().1.push(work);
    }
    for (before, mut after) in layers.into_values() {
        if before.len() == after.len() {
            for (work, whole) in after.into_iter().zip(before) {
                work.clone_from(whole);
            }
        } else if !after.is_empty() {
            // Streaming has split a kernel of these nodes, so the first that multiplies stands for all.
            let busy = after.iter().position(|work| !work.macs.is(0)).unwrap_or(0);
            for work in &mut after {
                work.macs = 0.into();
            }
            after[busy].macs = before.iter().fold(Index::from(0), |sum, work| sum + &work.macs);
        }
    }
}

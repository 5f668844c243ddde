//! Gives a kernel a body for each level of the target that gains from one.

use crate::lir::{LevelBody, OpKind, Stmt, arrays_in, has_op};
use crate::memory::Places;
use crate::schedule::{Scheduled, schedule_level};
use crate::{Options, Target};
use kilnc_ir::Node;

/// A kernel that takes fewer cycles than this in a run is not worth the text of more bodies.
const FEWEST_CYCLES_FOR_VECTORS: f64 = 200.0;

/// A node, and how the target itself computes it.
pub struct Base<'a> {
    pub node: &'a Node,
    pub places: &'a Places,
    pub options: &'a Options,
    pub scheduled: &'a Scheduled,
    /// How often it is called in one run.
    pub calls: f64,
}

impl Base<'_> {
    /// The best level first.
    pub fn level_bodies(&self) -> Vec<LevelBody> {
        if self.options.target.chooses_by_macros() {
            self.for_each_width()
        } else {
            self.for_each_processor()
        }
    }

    /// A build with wide vectors also has the narrower ones, so each body must beat the one before it.
    fn for_each_width(&self) -> Vec<LevelBody> {
        let mut least_cycles = self.scheduled.cycles();
        let mut bodies = Vec::new();
        // A schedule of the user's is for the scalar body, and other bodies would hide it.
        let mut tunings = self.scheduled.nests.iter().filter_map(|nest| nest.tuning.as_ref());
        let is_users = tunings.any(|tuning| tuning.is_from_file);
        if is_users || least_cycles * self.calls < FEWEST_CYCLES_FOR_VECTORS {
            return bodies;
        }
        for &(number, target) in self.options.target.levels.iter().rev() {
            let Some(level) = self.scheduled_for(target).filter(|level| has_vectors(&level.body)) else {
                break;
            };
            if level.cycles() < least_cycles {
                least_cycles = level.cycles();
                bodies.insert(0, LevelBody { number, target, body: level.body });
            }
        }
        bodies
    }

    fn for_each_processor(&self) -> Vec<LevelBody> {
        let base = self.options.target;
        let body = &self.scheduled.body;
        let mut bodies = Vec::new();
        for (position, &(number, target)) in base.levels.iter().enumerate() {
            let mut lesser = base.levels[position + 1..].iter().map(|(_, level)| *level).chain([base]);
            let only_adds_dots =
                lesser.any(|other| other.lanes == target.lanes && other.has_fma == target.has_fma);
            let gains = if only_adds_dots {
                has_op(body, |op| matches!(op.kind, OpKind::Dot(dot, ..) if target.adds_primitive(dot.name)))
            } else {
                has_vectors(body) || (target.lanes == base.lanes && has_op(body, |op| op.elem.is_float()))
            };
            if !gains {
                continue;
            }
            let costs_of = |target: &Target| Vec::from_iter(target.dots.iter().map(|dot| dot.cost.per_sum));
            let own = if target.lanes == base.lanes && costs_of(target) == costs_of(base) {
                Some(body.clone())
            } else {
                self.scheduled_for(target).map(|level| level.body)
            };
            bodies.extend(own.map(|body| LevelBody { number, target, body }));
        }
        bodies
    }

    /// `None` where it would bring a second copy of any weights.
    fn scheduled_for(&self, level: &'static Target) -> Option<Scheduled> {
        let scheduled = schedule_level(self.node, self.places, self.options, level, self.scheduled).ok()?;
        let known = arrays_in([&self.scheduled.body]);
        let is_shared = |array: &kilnc_ir::Value| {
            array.data().is_none()
                || known.iter().any(|(other, _)| other == array || other.data() == array.data())
        };
        arrays_in([&scheduled.body]).iter().all(|(array, _)| is_shared(array)).then_some(scheduled)
    }
}

fn has_vectors(body: &[Stmt]) -> bool {
    has_op(body, |op| op.lanes > 1)
}

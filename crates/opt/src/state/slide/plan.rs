//! The rows of a sliding tensor that a call computes, and those that it keeps.

use super::layer::Sliding;
use crate::rows::Rows;

pub struct RowPlan {
    /// The rows to compute, in order and apart: those that the padding at the start touches, and the new ones.
    pub slabs: Vec<Rows>,
    /// The rows to keep. `None` if each reader finds all that it needs in one slab.
    pub ring: Option<Rows>,
}

pub fn holds(outer: &Rows, inner: &Rows) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn common(a: &Rows, b: &Rows) -> Rows {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The shortest range that holds all the rows. `None` if there are none.
pub fn hull(all: impl Iterator<Item = Rows>) -> Option<Rows> {
    all.filter(|rows| !rows.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

impl RowPlan {
    /// For an input, whose new rows are given.
    pub fn for_window(Sliding { shift, steady, .. }: &Sliding, needs: &[Rows]) -> RowPlan {
        let fresh = steady.end - shift..steady.end;
        let oldest = needs.iter().map(|need| need.start).min().filter(|&oldest| oldest < fresh.start);
        RowPlan { ring: oldest.map(|oldest| oldest..steady.end), slabs: vec![fresh] }
    }

    pub fn for_layer(Sliding { shift, steady, .. }: &Sliding, needs: &[Rows]) -> RowPlan {
        let Some(all) = hull(needs.iter().cloned()) else { return RowPlan { slabs: Vec::new(), ring: None } };
        let within = |part: Rows| hull(needs.iter().map(|need| common(need, &part)));
        let newest = within(steady.clone()).map_or(steady.end, |needed| needed.end);
        // What earlier calls have computed, so that this one need not.
        let known = steady.start..newest - shift;
        if known.is_empty() {
            return RowPlan { slabs: vec![all], ring: None };
        }
        let fresh = known.end..newest;
        let needs_of_known = needs.iter().filter(|need| !common(need, &known).is_empty());
        let ring = hull(needs_of_known.cloned()).and_then(|rows| hull([rows, fresh.clone()].into_iter()));
        let before_known = within(0..known.start);
        let mut after_known = within(known.end..all.end);
        if ring.is_some() {
            // Later calls will read the fresh rows from the ring, even if this one does not.
            after_known = hull(after_known.into_iter().chain([fresh]));
        }
        RowPlan { slabs: before_known.into_iter().chain(after_known).collect(), ring }
    }
}

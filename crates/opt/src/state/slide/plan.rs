//! The rows of a sliding tensor that a call computes, and those that it keeps.

use super::layer::{Rows, Sliding};

pub struct Plan {
    /// In order and apart: what the padding at the start touches, and what is new.
    pub bands: Vec<Rows>,
    /// `None` if each reader finds all that it needs in one band.
    pub ring: Option<Rows>,
}

pub fn holds(outer: &Rows, inner: &Rows) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn common(a: &Rows, b: &Rows) -> Rows {
    a.start.max(b.start)..a.end.min(b.end)
}

pub fn hull(all: impl Iterator<Item = Rows>) -> Option<Rows> {
    all.filter(|rows| !rows.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

impl Plan {
    /// For an input, whose new rows are given.
    pub fn for_window(Sliding { shift, steady, .. }: &Sliding, needs: &[Rows]) -> Plan {
        let fresh = steady.end - shift..steady.end;
        let oldest = needs.iter().map(|need| need.start).min().filter(|&oldest| oldest < fresh.start);
        Plan { ring: oldest.map(|oldest| oldest..steady.end), bands: vec![fresh] }
    }

    pub fn for_layer(Sliding { shift, steady, .. }: &Sliding, needs: &[Rows]) -> Plan {
        let Some(all) = hull(needs.iter().cloned()) else { return Plan { bands: Vec::new(), ring: None } };
        let within = |part: Rows| hull(needs.iter().map(|need| common(need, &part)));
        let newest = within(steady.clone()).map_or(steady.end, |needed| needed.end);
        // What earlier calls have computed, so that this one need not.
        let known = steady.start..newest - shift;
        if known.is_empty() {
            return Plan { bands: vec![all], ring: None };
        }
        let fresh = known.end..newest;
        let historic = hull(needs.iter().filter(|need| !common(need, &known).is_empty()).cloned());
        let ring = historic.and_then(|rows| hull([rows, fresh.clone()].into_iter()));
        let last = hull(within(known.end..all.end).into_iter().chain(ring.iter().map(|_| fresh.clone())));
        Plan { bands: within(0..known.start).into_iter().chain(last).collect(), ring }
    }
}

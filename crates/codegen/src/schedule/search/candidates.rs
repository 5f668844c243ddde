//! Lists the schedules that are worth timing against a given one.

use super::order::{self, Reuse};
use super::{Placed, Search, memory};
use crate::schedule::tile::FULL_TILE_ACCUMULATORS;
use crate::schedule::value::{Interleave, Layout, LoopLevel, Panel, Schedule, TileSize};
use std::collections::HashSet;

/// The sizes of tile that are listed for one layout.
const SIZES_PER_LAYOUT: usize = 8;
/// Each further size of one layout ranks as if it took this much longer, so that other layouts come early too.
const SAME_LAYOUT_FACTOR: f64 = 1.06;
/// The sizes of a band that are tried, in second-level caches.
const BAND_CACHES: [f64; 3] = [0.06, 0.5, 2.0];

#[derive(Clone, Debug)]
pub struct Candidate {
    pub schedule: Schedule,
    /// The cost model's cycles, as a multiple of those of the schedule in use.
    pub estimate: f64,
}

impl Search<'_> {
    /// Other tiles and variations of the present one in turn, each the most promising first.
    pub fn candidates(&self, present: &Schedule) -> Vec<Candidate> {
        let mut tiles = self.other_tiles(self.cycles(present)).into_iter();
        let mut variations = self.variations(present).into_iter();
        let mut listed = Vec::new();
        while tiles.len() + variations.len() > 0 {
            listed.extend(tiles.next());
            listed.extend(variations.next().map(|schedule| Candidate { schedule, estimate: 1.0 }));
        }
        let mut seen = HashSet::from([present.clone()]);
        listed.retain(|candidate| seen.insert(candidate.schedule.clone()));
        listed
    }

    fn other_tiles(&self, present_cycles: f64) -> Vec<Candidate> {
        let mut ranked = Vec::new();
        for placed in self.all_placed() {
            let estimate =
                |size: TileSize| placed.fit.workload.cycles(size, self.target.costs) / present_cycles;
            let mut sizes = Vec::from_iter(placed.fit.sizes.iter().map(|&size| (estimate(size), size)));
            sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Equal estimates come from sizes that cut the nest into the same tiles.
            sizes.dedup_by_key(|(estimate, _)| *estimate);
            for (n, &(estimate, size)) in sizes.iter().take(SIZES_PER_LAYOUT).enumerate() {
                let rank = estimate * SAME_LAYOUT_FACTOR.powi(n as i32);
                ranked.push((rank, Candidate { schedule: self.completed(&placed, size), estimate }));
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// The same tile, with one of the choices changed that the cost model does not see.
    fn variations(&self, present: &Schedule) -> Vec<Schedule> {
        let mut variations = self.other_orders(present);
        for panel in [Panel::None, Panel::Columns, Panel::Rows] {
            let microkernel = self.placed(present).microkernel;
            if panel != present.layout.panel
                && let Some(placed) = Placed::new(microkernel, Layout { panel, ..present.layout })
            {
                variations.push(self.completed(&placed, present.size));
            }
        }
        let mut vary = |change: &dyn Fn(&mut Schedule)| {
            let mut varied = present.clone();
            change(&mut varied);
            variations.push(varied);
        };
        if present.size.rows * present.size.registers >= FULL_TILE_ACCUMULATORS {
            vary(&|schedule| schedule.unrolls = !present.unrolls);
        }
        if present.size.rows > 1 {
            vary(&|schedule| schedule.shares_window = !present.shares_window);
        }
        if self.target.caches.is_some() {
            if memory::can_prefetch(self.nest, present) {
                vary(&|schedule| schedule.prefetches = !present.prefetches);
            }
            if memory::has_room_for_strips(present, self.target) {
                vary(&|schedule| schedule.interleave = Interleave::Strips);
            }
            for interleave in [Interleave::None, Interleave::Steps, Interleave::Rows] {
                vary(&|schedule| schedule.interleave = interleave);
            }
        }
        for threads in present.order.iter().copied().map(Some).chain([None]) {
            vary(&|schedule| schedule.threads = threads);
        }
        variations.retain(|varied| self.check(varied).is_ok());
        variations
    }

    fn other_orders(&self, present: &Schedule) -> Vec<Schedule> {
        let nest = self.nest;
        let layout = &present.layout;
        let mut orders = Vec::new();
        match Reuse::of(nest, layout) {
            Some(reuse) => {
                orders.extend([reuse.rows_outside(), reuse.columns_outside(None)]);
                for share in BAND_CACHES {
                    let band_bytes = self.target.caches.map(|caches| share * caches.second_bytes as f64);
                    orders
                        .push(reuse.columns_outside(
                            band_bytes.and_then(|bytes| reuse.rows_in(bytes, nest, layout)),
                        ));
                }
            }
            None if layout.row_axis.is_some() && layout.column_axis.is_some() => {
                orders.extend([order::rows_outside(nest, layout), order::columns_before_rows(nest, layout)]);
            }
            None => {}
        }
        let reordered = |order: Vec<LoopLevel>| {
            let mut schedule = Schedule { order, ..present.clone() };
            schedule.prefetches &= memory::can_prefetch(nest, &schedule);
            if present.threads.is_some() {
                schedule.threads = order::most_even_level(nest, &schedule, self.threads);
            }
            schedule
        };
        orders.into_iter().map(reordered).collect()
    }
}

//! Finds schedules for a nest: the one that the cost model prefers, and others that are worth timing.

mod candidates;
mod check;
mod memory;
mod order;

pub use candidates::Candidate;

use super::microkernel::{self, Applicable, Fit, Microkernel};
use super::nest::{Nest, nominal_points};
use super::value::{INTERLEAVED_PARTS, Interleave, Lanes, Layout, Panel, Schedule, TileSize};
use crate::Target;
use order::Reuse;

/// Tiles come in order of preference, so a later one must take no more than this share of the best one's cycles.
const CLEARLY_BETTER: f64 = 0.995;
/// Instructions below which waking the other threads costs more than they save.
const SMALLEST_SHARED_WORK: f64 = 60_000.0;
/// A tile that never has more than one row is this wide, to leave registers for interleaved strips.
const REGISTERS_OF_A_STRIP: usize = 2;
/// A tile of one row needs no code for the rows at the borders, or for those that are left over.
const REGISTERS_OF_A_COLD_TILE: usize = 4;

pub struct Search<'a> {
    pub nest: &'a Nest,
    pub target: &'static Target,
    pub threads: usize,
    /// Instructions below which the nest stays on one thread.
    pub smallest_shared_work: f64,
    /// Whether the nest hardly ever runs, so that its code should be small.
    pub is_cold: bool,
    /// Where the hook must be called often, tiles with more points than this are a last resort.
    pub most_tile_points: Option<u64>,
    pub applicable: Applicable<'a>,
}

/// A microkernel with a layout that fits.
struct Placed<'a> {
    microkernel: &'a dyn Microkernel,
    layout: Layout,
    fit: Fit,
}

impl<'a> Search<'a> {
    pub fn new(nest: &'a Nest, target: &'static Target, threads: usize) -> Search<'a> {
        Search {
            nest,
            target,
            threads,
            smallest_shared_work: SMALLEST_SHARED_WORK,
            is_cold: false,
            most_tile_points: None,
            applicable: microkernel::applicable(nest, target),
        }
    }

    /// The schedule with the fewest estimated cycles.
    pub fn best(&self) -> Schedule {
        let all = self.all_placed();
        let mut best: Option<(f64, &Placed, TileSize)> = None;
        let excess_of_all = all.iter().flat_map(|placed| {
            self.sizes_of(placed).into_iter().map(|size| self.excess_points(&placed.layout, size))
        });
        let least_excess = excess_of_all.min().unwrap_or(0);
        for placed in &all {
            for size in self.sizes_of(placed) {
                if self.excess_points(&placed.layout, size) > least_excess {
                    continue;
                }
                let cycles = placed.fit.workload.cycles(size, self.target.costs);
                if best.is_none_or(|(least, ..)| cycles < least * CLEARLY_BETTER) {
                    best = Some((cycles, placed, size));
                }
            }
        }
        let (_, placed, size) = best.expect("scalar loops fit every nest");
        self.for_one_row(placed).unwrap_or_else(|| self.completed(placed, size))
    }

    /// By how many points a tile is too large for the hook.
    fn excess_points(&self, layout: &Layout, size: TileSize) -> u64 {
        let points = (size.rows * size.registers * layout.columns_per_register()) as u64;
        self.most_tile_points.map_or(0, |most| points.saturating_sub(most))
    }

    /// The sizes of tile that are worth comparing.
    fn sizes_of(&self, placed: &Placed) -> Vec<TileSize> {
        let mut sizes = placed.fit.sizes.clone();
        let is_small = |size: &TileSize| size.rows == 1 && size.registers <= REGISTERS_OF_A_COLD_TILE;
        if self.is_cold && sizes.iter().any(is_small) {
            sizes.retain(is_small);
        }
        sizes
    }

    /// One row of a large layer is as slow as memory whatever its tile, so it takes the one that reads memory best.
    fn for_one_row(&self, placed: &Placed) -> Option<Schedule> {
        let size = TileSize { rows: 1, registers: REGISTERS_OF_A_STRIP };
        if placed.layout.row_axis.is_some() || !placed.fit.sizes.contains(&size) {
            return None;
        }
        Some(self.completed(placed, size)).filter(|schedule| schedule.interleave == Interleave::Strips)
    }

    /// The schedule for a level with wider vectors. It has the narrow one's columns, so that both pack the weights
    /// alike, and the rows that suit those.
    pub fn widened(&self, narrow: &Schedule) -> Schedule {
        let has_weights = self.nest.fold.as_ref().is_some_and(|fold| !fold.packable_loads().is_empty());
        let mut layout = narrow.layout;
        if layout.lanes != Lanes::None {
            layout.width = self.target.lanes;
        }
        let placed = self
            .microkernel_named(&narrow.microkernel)
            .and_then(|microkernel| Placed::new(microkernel, layout));
        let (true, Some(placed)) = (has_weights, placed) else {
            return self.best();
        };
        let registers = narrow.columns().div_ceil(layout.columns_per_register());
        let cycles = |size: &TileSize| placed.fit.workload.cycles(*size, self.target.costs);
        let sizes = self
            .sizes_of(&placed)
            .into_iter()
            .filter(|size| size.registers == registers || !placed.fit.packs_columns);
        let excess = |size: &TileSize| self.excess_points(&layout, *size);
        let best = sizes.min_by(|a, b| excess(a).cmp(&excess(b)).then(cycles(a).total_cmp(&cycles(b))));
        self.completed(&placed, best.unwrap_or(TileSize { rows: narrow.size.rows, registers }))
    }

    pub fn microkernel_named(&self, name: &str) -> Option<&dyn Microkernel> {
        self.applicable.microkernels.iter().map(Box::as_ref).find(|microkernel| microkernel.name() == name)
    }

    /// The estimate for a schedule that fits.
    pub fn cycles(&self, schedule: &Schedule) -> f64 {
        self.placed(schedule).fit.workload.cycles(schedule.size, self.target.costs)
    }

    /// Whether any tile is possible but plain scalar loops.
    pub fn has_choices(&self) -> bool {
        let microkernels = &self.applicable.microkernels;
        microkernels.len() > 1 || microkernels[0].layouts().len() > 1
    }

    /// Whether any tile of a dot instruction can lie on the nest.
    pub fn has_dot_tile(&self) -> bool {
        self.all_placed().iter().any(|placed| placed.microkernel.uses_dot() && !placed.fit.sizes.is_empty())
    }

    fn placed(&self, schedule: &Schedule) -> Placed<'_> {
        let microkernel = self.microkernel_named(&schedule.microkernel);
        microkernel
            .and_then(|microkernel| Placed::new(microkernel, schedule.layout))
            .expect("the schedule fits")
    }

    fn all_placed(&self) -> Vec<Placed<'_>> {
        let mut all = Vec::new();
        for microkernel in self.applicable.microkernels.iter().map(Box::as_ref) {
            all.extend(
                microkernel.layouts().into_iter().filter_map(|layout| Placed::new(microkernel, layout)),
            );
        }
        all
    }

    /// Makes the choices that the cost model does not see, each by a rule of its own.
    fn completed(&self, Placed { microkernel, layout, fit }: &Placed, size: TileSize) -> Schedule {
        let Search { nest, target, threads, .. } = *self;
        let keeps_rows = fit.prefers_rows_outside || layout.panel == Panel::Rows;
        let order = match Reuse::of(nest, layout) {
            Some(reuse) if !keeps_rows => reuse.best_order(nest, layout, target),
            None if layout.panel == Panel::Columns => order::columns_before_rows(nest, layout),
            _ => order::rows_outside(nest, layout),
        };
        let mut schedule = Schedule {
            microkernel: microkernel.name().into(),
            layout: *layout,
            size,
            order,
            threads: None,
            interleave: Interleave::None,
            prefetches: false,
            shares_window: fit.allows.shared_window && size.rows > 1,
            unrolls: fit.allows.unroll && layout.lanes != Lanes::None && target.costs.unrolls_full_tiles,
        };
        schedule.interleave = memory::best_interleave(nest, &schedule, &fit.allows, target);
        let of_strips = TileSize { rows: INTERLEAVED_PARTS, ..size };
        if schedule.interleave == Interleave::Strips && self.excess_points(layout, of_strips) > 0 {
            schedule.interleave = Interleave::None;
        }
        schedule.prefetches = fit.allows.prefetch && memory::prefetch_pays(nest, &schedule, target);
        if threads > 1 && nominal_points(&nest.axes) * fit.scalar_instructions >= self.smallest_shared_work {
            schedule.threads = order::most_even_level(nest, &schedule, threads);
        }
        schedule
    }
}

impl<'a> Placed<'a> {
    fn new(microkernel: &'a dyn Microkernel, layout: Layout) -> Option<Placed<'a>> {
        Some(Placed { microkernel, layout, fit: microkernel.fit(&layout)? })
    }
}

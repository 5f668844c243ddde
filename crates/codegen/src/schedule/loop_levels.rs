//! The iterations of the loops around a tile, as they follow from a schedule.

use super::nest::Nest;
use super::stretches::{self, Stretch};
use super::value::{LoopLevel, Panel, Schedule};
use kilnc_ir::{Index, Var};

pub struct LoopLevels {
    pub rows: Vec<Stretch>,
    pub columns: Vec<Stretch>,
    pub bands: Option<Bands>,
}

pub struct Bands {
    /// Runs over the bands.
    pub band: Var,
    /// The level of which each band takes a part.
    pub divided: LoopLevel,
}

impl LoopLevels {
    pub fn of(nest: &Nest, schedule: &Schedule) -> LoopLevels {
        let Schedule { layout, size, .. } = schedule;
        let columns = match layout.column(nest) {
            Some(axis) => stretches::columns(axis.extent(), size.registers, layout.columns_per_register()),
            None => vec![Stretch::single()],
        };
        let rows = match layout.row(nest) {
            Some(axis) => row_stretches(nest, schedule, axis),
            None => vec![Stretch::single()],
        };
        LoopLevels { rows, columns, bands: Bands::of(nest, schedule) }
    }

    /// The variable of a level that is a single loop.
    pub fn variable<'a>(&'a self, nest: &'a Nest, level: LoopLevel) -> Option<&'a Var> {
        match level {
            LoopLevel::Axis(position) => Some(&nest.axes[position]),
            LoopLevel::Bands(_) => self.bands.as_ref().map(|bands| &bands.band),
            LoopLevel::Rows | LoopLevel::Columns => None,
        }
    }
}

fn row_stretches(nest: &Nest, schedule: &Schedule, axis: &Var) -> Vec<Stretch> {
    let mut guards = match &nest.fold {
        // A panel of rows holds their padding, so its tiles meet no guard.
        Some(fold) if schedule.layout.panel != Panel::Rows => fold.guard.conjuncts(),
        _ => Vec::new(),
    };
    guards.retain(|part| part.uses(axis));
    stretches::rows(axis, schedule.size.rows, &guards)
}

impl Bands {
    fn of(nest: &Nest, schedule: &Schedule) -> Option<Bands> {
        let (level, rows_per_band) = schedule.order.iter().find_map(|&level| match level {
            LoopLevel::Bands(rows) => Some((level, rows)),
            _ => None,
        })?;
        let inside = schedule.levels_inside(level);
        let divided = *inside.iter().find(|&&level| level != LoopLevel::Columns)?;
        // The count follows an open size, so that few rows are one band and many do not outgrow the cache.
        let count = rows_within(nest, schedule.layout.row(nest), inside).div_ceil(rows_per_band);
        Some(Bands { band: Var::new(count), divided })
    }
}

/// The rows that these levels pass over, where each point of an axis counts as one.
pub fn rows_within(nest: &Nest, row: Option<&Var>, levels: &[LoopLevel]) -> Index {
    let axes = levels.iter().filter_map(|level| match level {
        LoopLevel::Axis(position) => Some(&nest.axes[*position]),
        LoopLevel::Rows => row,
        LoopLevel::Columns | LoopLevel::Bands(_) => None,
    });
    Index::product(axes.map(Var::extent))
}

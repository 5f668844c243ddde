//! The iterations of the loops around a tile, as they follow from a schedule.

use super::nest::Nest;
use super::pieces::{self, Piece};
use super::value::{Level, Panel, Schedule};
use kilnc_ir::{Index, Var};

pub struct Levels {
    pub rows: Vec<Piece>,
    pub columns: Vec<Piece>,
    pub bands: Option<Bands>,
}

pub struct Bands {
    /// Runs over the bands.
    pub band: Var,
    /// The level of which each band takes a part.
    pub divided: Level,
}

impl Levels {
    pub fn of(nest: &Nest, schedule: &Schedule) -> Levels {
        let Schedule { layout, size, .. } = schedule;
        let columns = match layout.column(nest) {
            Some(axis) => pieces::columns(axis.extent(), size.registers, layout.columns_per_register()),
            None => vec![Piece::single()],
        };
        let rows = match layout.row(nest) {
            Some(axis) => row_pieces(nest, schedule, axis),
            None => vec![Piece::single()],
        };
        Levels { rows, columns, bands: Bands::of(nest, schedule) }
    }

    /// The variable of a level that is a single loop.
    pub fn variable<'a>(&'a self, nest: &'a Nest, level: Level) -> Option<&'a Var> {
        match level {
            Level::Axis(position) => Some(&nest.axes[position]),
            Level::Bands(_) => self.bands.as_ref().map(|bands| &bands.band),
            Level::Rows | Level::Columns => None,
        }
    }
}

fn row_pieces(nest: &Nest, schedule: &Schedule, axis: &Var) -> Vec<Piece> {
    let mut guards = match &nest.fold {
        // A panel of rows holds their padding, so its tiles meet no guard.
        Some(fold) if schedule.layout.panel != Panel::Rows => fold.guard.conjuncts(),
        _ => Vec::new(),
    };
    guards.retain(|part| part.uses(axis));
    pieces::rows(axis, schedule.size.rows, &guards)
}

impl Bands {
    fn of(nest: &Nest, schedule: &Schedule) -> Option<Bands> {
        let (level, rows_per_band) = schedule.order.iter().find_map(|&level| match level {
            Level::Bands(rows) => Some((level, rows)),
            _ => None,
        })?;
        let inside = schedule.levels_inside(level);
        let divided = *inside.iter().find(|&&level| level != Level::Columns)?;
        // The count follows an open size, so that few rows are one band and many do not outgrow the cache.
        let count = rows_within(nest, schedule.layout.row(nest), inside).div_ceil(rows_per_band);
        Some(Bands { band: Var::new(count), divided })
    }
}

/// The rows that these levels pass over, where each point of an axis counts as one.
pub fn rows_within(nest: &Nest, row: Option<&Var>, levels: &[Level]) -> Index {
    let axes = levels.iter().filter_map(|level| match level {
        Level::Axis(position) => Some(&nest.axes[*position]),
        Level::Rows => row,
        Level::Columns | Level::Bands(_) => None,
    });
    Index::product(axes.map(Var::extent))
}

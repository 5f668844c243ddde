//! Chooses the order of the loops around a nest's tiles, and which of them the threads divide.

use crate::Target;
use crate::schedule::loop_levels::{LoopLevels, rows_within};
use crate::schedule::nest::{Nest, nominal_points, varies_along};
use crate::schedule::stretches::Stretch;
use crate::schedule::value::{Layout, LoopLevel, Panel, Schedule};
use kilnc_ir::{Expr, Var};

/// The size of a band of rows, in second-level caches. Each band reads the columns again, which costs little while
/// they are near, in the third level, and much when they come from memory.
const BAND_CACHES_IF_NEAR: f64 = 0.5;
const BAND_CACHES_IF_FAR: f64 = 2.0;
const NEAR_CACHES: f64 = 4.0;
/// The share of the threads' time that must be work for a level to count as dividing well.
const EVEN_ENOUGH: f64 = 0.9;

/// Every other axis outside the rows, and the columns innermost.
pub fn rows_outside(nest: &Nest, layout: &Layout) -> Vec<LoopLevel> {
    layout
        .other_axes(nest)
        .into_iter()
        .map(LoopLevel::Axis)
        .chain([LoopLevel::Rows, LoopLevel::Columns])
        .collect()
}

/// Every other axis outside the columns, and the rows innermost.
pub fn columns_before_rows(nest: &Nest, layout: &Layout) -> Vec<LoopLevel> {
    layout
        .other_axes(nest)
        .into_iter()
        .map(LoopLevel::Axis)
        .chain([LoopLevel::Columns, LoopLevel::Rows])
        .collect()
}

/// A product of an operand that varies by row and one that varies by column. Whichever loop is inside reads its
/// operand again and again.
pub struct Reuse {
    /// The other axes that the columns' operand varies along, and those that it does not.
    outer: Vec<LoopLevel>,
    inner: Vec<LoopLevel>,
    /// Of each operand, at one point of the outer axes.
    row_bytes: f64,
    column_bytes: f64,
}

impl Reuse {
    pub fn of(nest: &Nest, layout: &Layout) -> Option<Reuse> {
        let fold = nest.fold.as_ref()?;
        let row = layout.row(nest);
        let column = layout.column(nest);
        let is_by_column = |part: &&Expr| varies_along(part, column) && !varies_along(part, row);
        let is_by_row = |part: &&Expr| varies_along(part, row) && !varies_along(part, column);
        let loads = fold.loads();
        let by_row = loads.iter().find(is_by_row)?;
        let by_column = match layout.panel {
            Panel::Columns => fold.column_factor(row?, column?)?,
            _ => loads.iter().find(is_by_column)?,
        };
        let (outer, inner): (Vec<usize>, Vec<usize>) =
            layout.other_axes(nest).into_iter().partition(|&position| by_column.uses(&nest.axes[position]));
        let bytes = |operand: &Expr| {
            let mut axes: Vec<Var> = operand.free_vars();
            axes.retain(|axis| outer.iter().all(|&position| nest.axes[position] != *axis));
            let whole =
                operand.as_load().map_or(f64::INFINITY, |(array, _)| array.shape()[0].nominal() as f64);
            nominal_points(&axes).min(whole) * operand.elem().bytes() as f64
        };
        Some(Reuse {
            row_bytes: bytes(by_row),
            column_bytes: bytes(by_column),
            outer: outer.into_iter().map(LoopLevel::Axis).collect(),
            inner: inner.into_iter().map(LoopLevel::Axis).collect(),
        })
    }

    /// Keeps in the cache whichever operand is read again.
    pub fn best_order(&self, nest: &Nest, layout: &Layout, target: &Target) -> Vec<LoopLevel> {
        let caches = target.caches_or_typical();
        let crowds_second_level = self.column_bytes > caches.second_bytes as f64 / 2.0;
        let outgrows_first_level = self.column_bytes > caches.first_bytes as f64;
        let is_larger = self.column_bytes > self.row_bytes;
        if layout.panel == Panel::Columns || crowds_second_level || (outgrows_first_level && is_larger) {
            self.columns_outside(self.rows_per_band(nest, layout, target))
        } else {
            self.rows_outside()
        }
    }

    pub fn rows_outside(&self) -> Vec<LoopLevel> {
        [&self.outer[..], &self.inner, &[LoopLevel::Rows, LoopLevel::Columns]].concat()
    }

    pub fn columns_outside(&self, rows_per_band: Option<usize>) -> Vec<LoopLevel> {
        let bands = Vec::from_iter(rows_per_band.map(LoopLevel::Bands));
        [&self.outer[..], &bands, &[LoopLevel::Columns], &self.inner, &[LoopLevel::Rows]].concat()
    }

    /// The rows whose operand takes about this many bytes; `None` if that is all of them.
    pub fn rows_in(&self, bytes: f64, nest: &Nest, layout: &Layout) -> Option<usize> {
        let all_rows = rows_within(nest, layout.row(nest), &[&self.inner[..], &[LoopLevel::Rows]].concat());
        let rows = (all_rows.nominal() as f64 * bytes / self.row_bytes.max(1.0)).clamp(1.0, 1e9) as usize;
        let bands = all_rows.div_ceil(rows);
        (bands.range().max > 1 && bands.is_size()).then_some(rows)
    }

    fn rows_per_band(&self, nest: &Nest, layout: &Layout, target: &Target) -> Option<usize> {
        let cache_bytes = target.caches?.second_bytes as f64;
        let is_near = self.column_bytes <= NEAR_CACHES * cache_bytes;
        self.rows_in(
            cache_bytes * if is_near { BAND_CACHES_IF_NEAR } else { BAND_CACHES_IF_FAR },
            nest,
            layout,
        )
    }
}

/// The outermost level whose iterations divide well among the threads, else the one that divides best.
pub fn most_even_level(nest: &Nest, schedule: &Schedule, threads: usize) -> Option<LoopLevel> {
    let levels = LoopLevels::of(nest, schedule);
    let evenness = |level: LoopLevel| {
        let count_and_size =
            |stretch: &Stretch| (stretch.tile.extent().nominal() as f64, stretch.size.nominal() as f64);
        let loops: Vec<(f64, f64)> = match levels.variable(nest, level) {
            Some(variable) => vec![(variable.extent().nominal() as f64, 1.0)],
            None if level == LoopLevel::Rows => levels.rows.iter().map(count_and_size).collect(),
            None => levels.columns.iter().map(count_and_size).collect(),
        };
        let time_on =
            |threads: f64| loops.iter().map(|(count, size)| (count / threads).ceil() * size).sum::<f64>();
        time_on(1.0) / (time_on(threads as f64) * threads as f64)
    };
    let order = schedule.order.iter().copied();
    let outermost_even = order.clone().find(|&level| evenness(level) > EVEN_ENOUGH);
    outermost_even.or_else(|| order.rev().max_by(|&a, &b| evenness(a).total_cmp(&evenness(b))))
}

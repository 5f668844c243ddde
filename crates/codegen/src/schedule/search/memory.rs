//! Chooses how a product that is as slow as memory reads it, as do those for one token of a language model.
//!
//! A core reads memory half as fast again from several places at once. So one row of a large layer takes strips of
//! columns that lie far apart, which are the strips that many rows use. And a long cache is read in several parts.

use crate::Target;
use crate::schedule::microkernel::Allowed;
use crate::schedule::nest::{Fold, Nest, nominal_points, varies_along};
use crate::schedule::value::{INTERLEAVED_PARTS, Interleave, LoopLevel, Schedule};
use kilnc_ir::{BinaryOp, Expr, Var};

/// The weights from which a product counts as large. Small layers with open rows are often part of a large model;
/// with one row, they are often the whole of a small one.
const FEWEST_WEIGHTS_FOR_OPEN_ROWS: f64 = 65536.0;
const FEWEST_WEIGHTS_FOR_ONE_ROW: f64 = 262144.0;

/// The elements of the largest constant that varies by column.
pub fn weight_count(nest: &Nest, schedule: &Schedule) -> f64 {
    let loads = nest.fold.iter().flat_map(Fold::packable_loads);
    let weights = loads.filter(|load| varies_along(load, schedule.layout.column(nest)));
    weights.map(|load| nominal_points(&load.free_vars())).fold(0.0, f64::max)
}

pub fn best_interleave(nest: &Nest, schedule: &Schedule, allowed: &Allowed, target: &Target) -> Interleave {
    let (Some(fold), Some(caches)) = (&nest.fold, target.caches) else {
        return Interleave::None;
    };
    let row = schedule.layout.row(nest);
    let is_long = |axis: &Var| is_long_cache(nest, fold, schedule, axis, caches.second_bytes);
    let pays = |interleave: &Interleave| match interleave {
        Interleave::Strips => {
            let fewest =
                if row.is_some() { FEWEST_WEIGHTS_FOR_OPEN_ROWS } else { FEWEST_WEIGHTS_FOR_ONE_ROW };
            has_room_for_strips(schedule, target) && weight_count(nest, schedule) >= fewest
        }
        Interleave::Rows => row.is_some_and(is_long),
        Interleave::Steps => is_long(&fold.axes[0]),
        Interleave::None => false,
    };
    allowed.interleaves.iter().copied().find(pays).unwrap_or(Interleave::None)
}

pub fn has_room_for_strips(schedule: &Schedule, target: &Target) -> bool {
    schedule.size.registers * INTERLEAVED_PARTS < target.registers
}

/// Whether an open axis runs through an operand that may outgrow the cache, and that only one tile reads.
fn is_long_cache(nest: &Nest, fold: &Fold, schedule: &Schedule, axis: &Var, cache_bytes: usize) -> bool {
    let Some((left, right)) = fold.term.as_binary(BinaryOp::Mul) else { return false };
    if left == right || !fold.guard.is(1.0) || axis.extent().as_const().is_some() {
        return false;
    }
    let fits_one_tile = |other: &Var| {
        let spanned = if Some(other) == schedule.layout.row(nest) {
            schedule.size.rows
        } else if Some(other) == schedule.layout.column(nest) {
            schedule.columns()
        } else {
            1
        };
        other.extent().range().max <= spanned as i64
    };
    [left, right].into_iter().any(|factor: &Expr| {
        let is_variable = factor.as_load().is_some_and(|(array, _)| array.data().is_none());
        let bytes = nominal_points(&factor.free_vars()) * factor.elem().bytes() as f64;
        let is_read_once = nest.axes.iter().all(|other| factor.uses(other) || fits_one_tile(other));
        is_variable && factor.uses(axis) && is_read_once && bytes >= cache_bytes as f64 / 4.0
    })
}

/// Whether rows pass over each strip of weights, so that they can fetch the next meanwhile.
pub fn can_prefetch(nest: &Nest, schedule: &Schedule) -> bool {
    let has_rows_inside = schedule.levels_inside(LoopLevel::Columns).contains(&LoopLevel::Rows);
    has_rows_inside && schedule.layout.row_axis.is_some() && weight_count(nest, schedule) > 0.0
}

/// Weights count as four bytes each: narrower ones are consumed that much faster.
pub fn prefetch_pays(nest: &Nest, schedule: &Schedule, target: &Target) -> bool {
    let Some(caches) = target.caches else { return false };
    can_prefetch(nest, schedule) && 4.0 * weight_count(nest, schedule) >= caches.second_bytes as f64 / 2.0
}

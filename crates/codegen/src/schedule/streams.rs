//! Products that are as slow as memory, as are those for one token of a language model.
//!
//! A core reads memory half as fast again from several places at once. So one row of a large layer takes strips of
//! columns that lie far apart, which are the strips that many rows use. And a long cache is read in several parts.

use super::emit_tile::Tile;
use super::nest::{Nest, nominal_points};
use super::shape::{Lanes, Tiling};
use crate::Target;
use crate::lower::Emitter;
use kilnc_ir::{BinaryOp, Expr, Index, Var};

pub const STREAMS: usize = 4;

/// The weights from which a product counts as large: where its rows are open, and where it has just one. Small layers
/// with open rows are often part of a large model; with one row, they are often the whole of a small one.
const FEWEST_WEIGHTS: [i64; 2] = [1 << 16, 1 << 18];

/// When the nest is such a product.
pub fn condition(nest: &Nest, tiling: &Tiling, target: &Target) -> Expr {
    let (Some(fold), Some(column), Lanes::Columns, None, Some(_)) =
        (&nest.fold, &tiling.column_axis, tiling.lanes, tiling.dot, target.caches)
    else {
        return false.into();
    };
    let (parts, others) = (fold.term.all(), nest.axes.iter().filter(|&axis| axis != column));
    let weights = parts.iter().filter(|part| part.uses(column) && part.constant_position().is_some());
    let count =
        weights.map(|load| Index::product(&Var::extents(&load.free_vars())).nominal()).max().unwrap_or(0);
    let is_plain =
        fold.guard.is(1.0) && tiling.registers * STREAMS < target.registers && others.eq(&tiling.row_axis);
    let rows = tiling.row_axis.as_ref().map_or(1.into(), |row| row.extent().clone());
    rows.equals(1).and(is_plain && count >= FEWEST_WEIGHTS[usize::from(rows.is(1))])
}

/// Whether an open axis runs through an operand that may outgrow the cache, and that only one tile reads.
pub fn is_long_cache(nest: &Nest, tiling: &Tiling, axis: &Var, target: &Target) -> bool {
    let (Some(fold), Some([_, cache_bytes])) = (&nest.fold, target.caches) else { return false };
    let is_read_once = |load: &Expr| {
        let tile = |other: &Var| match Some(other) {
            other if other == tiling.row_axis.as_ref() => tiling.rows,
            other if other == tiling.column_axis.as_ref() => tiling.registers * tiling.register_width(),
            _ => 1,
        };
        nest.axes.iter().all(|other| load.uses(other) || other.extent().range().max <= tile(other) as i64)
    };
    let is_long = |load: &Expr| {
        let bytes = nominal_points(&load.free_vars()) * load.elem().bytes() as f64;
        load.as_load().is_some_and(|(array, _)| array.data().is_none())
            && load.uses(axis)
            && bytes >= cache_bytes as f64 / 4.0
    };
    let factors = fold
        .term
        .as_binary(BinaryOp::Mul)
        .filter(|(a, b)| a != b && fold.guard.is(1.0) && tiling.dot.is_none());
    axis.extent().as_const().is_none()
        && factors.is_some_and(|(a, b)| [a, b].into_iter().any(|load| is_long(load) && is_read_once(load)))
}

/// Makes room for the streams in a tile that never has more than one row.
pub fn narrowed(nest: &Nest, tiling: Tiling, target: &Target) -> Tiling {
    let narrow = Tiling { registers: 2, ..tiling.clone() };
    if condition(nest, &narrow, target).is(1.0) { narrow } else { tiling }
}

/// The nest has no axes but its strips and their columns. `thread` has the variable that divides the strips, if any.
pub fn emit(
    emitter: &mut Emitter,
    nest: &Nest,
    (strips, column): (&Var, &Var),
    width: usize,
    thread: &[Var],
) {
    let (length, rest) = (strips.extent() / STREAMS, strips.extent() % STREAMS);
    let whole = (Var::new(&length), Var::new(STREAMS), 0.into(), length.clone());
    for (step, stream, first, distance) in
        [whole, (Var::new(rest.least(1)), Var::new(rest), length * STREAMS, 1.into())]
    {
        if !step.extent().is(0) {
            let nest = nest.at(strips, stream.index() * distance + &step + first);
            emitter.repeat_part(&step, thread, |emitter| {
                Tile::new(&nest, &stream, column, Lanes::Columns, width).emit(emitter)
            });
        }
    }
}

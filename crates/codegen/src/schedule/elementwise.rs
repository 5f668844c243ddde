//! Emits a nest that has no fold, on the present thread, within the loops of another.

use super::emit_tile::Tile;
use super::nest::Nest;
use super::pieces::{self, Piece};
use super::shape::Tiling;
use crate::Target;
use crate::lower::Emitter;
use kilnc_ir::Var;

pub fn emit(emitter: &mut Emitter, nest: &Nest, target: &Target) {
    let Tiling { lanes, column_axis, width, .. } = Tiling::choose(nest, target);
    let outer: Vec<Var> =
        nest.axes.iter().filter(|&axis| Some(axis) != column_axis.as_ref()).cloned().collect();
    let pieces =
        column_axis.as_ref().map_or(vec![Piece::single()], |axis| pieces::columns(axis.extent(), 1, width));
    emitter.repeat_over(&outer, &mut |emitter| {
        for piece in &pieces {
            let (row, column) = (Var::new(1), Var::new(&piece.size));
            let nest =
                column_axis.as_ref().map_or(nest.clone(), |axis| nest.at(axis, piece.first() + &column));
            emitter
                .repeat(&piece.tile, |emitter| Tile::new(&nest, &row, &column, lanes, width).emit(emitter));
        }
    });
}

//! The order of the loops around a nest's tiles, and which of them the threads divide.

use super::nest::{Nest, nominal_points};
use super::pieces::Piece;
use super::shape::Tiling;
use crate::Target;
use kilnc_ir::{Expr, Index, Var};

/// The size of a block of rows, in second-level caches. Each block reads the columns again, which costs little while
/// they are near, in the third level, and much when they come from memory.
const ROW_BLOCK_CACHES: [f64; 2] = [0.5, 2.0];
const NEAR_CACHES: f64 = 4.0;

#[derive(Clone, PartialEq)]
pub enum Level {
    Axis(Var),
    Columns,
    Rows,
}

/// Keeps in the cache whichever operand is read again: the columns' while rows pass by, or the rows'.
pub fn order_levels(
    nest: &Nest,
    tiling: &Tiling,
    target: &Target,
    panel: Option<&Expr>,
    keeps_rows: bool,
) -> (Vec<Level>, Option<(Var, Level)>) {
    let (row, column) = (tiling.row_axis.as_ref(), tiling.column_axis.as_ref());
    let others = nest.axes.iter().filter(|&axis| Some(axis) != row && Some(axis) != column);
    let parts = nest.fold.iter().flat_map(|fold| fold.term.all());
    let loads: Vec<Expr> = parts.filter(|part| part.as_load().is_some()).collect();
    let uses = |load: &Expr, axis: Option<&Var>| axis.is_some_and(|axis| load.uses(axis));
    let by_column = panel.or(loads.iter().find(|load| uses(load, column) && !uses(load, row)));
    let by_row = loads.iter().find(|load| uses(load, row) && !uses(load, column));
    let Some((by_column, by_row)) = by_column.zip(by_row).filter(|_| !keeps_rows) else {
        return (others.cloned().map(Level::Axis).chain([Level::Rows, Level::Columns]).collect(), None);
    };
    let (outer, inner): (Vec<Var>, Vec<Var>) = others.cloned().partition(|axis| by_column.uses(axis));
    let bytes = |operand: &Expr| {
        let axes: Vec<Var> = operand.free_vars().into_iter().filter(|axis| !outer.contains(axis)).collect();
        let whole = operand.as_load().map_or(f64::INFINITY, |(array, _)| array.shape()[0].nominal() as f64);
        nominal_points(&axes).min(whole) * operand.elem().bytes() as f64
    };
    let (column_bytes, row_bytes) = (bytes(by_column), bytes(by_row));
    let columns_first = panel.is_some()
        || column_bytes > target.cache_bytes()[1] as f64 / 2.0
        || (column_bytes > target.cache_bytes()[0] as f64 && row_bytes < column_bytes);
    let mut levels: Vec<Level> = outer.iter().cloned().map(Level::Axis).collect();
    // The count follows an open size, so that few rows are one block and many do not outgrow the cache.
    let rows = Index::product(
        nest.axes.iter().filter(|axis| by_row.uses(axis) && !outer.contains(axis)).map(Var::extent),
    );
    let cache_bytes = target.cache_bytes()[1] as f64;
    let block_bytes = cache_bytes * ROW_BLOCK_CACHES[usize::from(column_bytes > NEAR_CACHES * cache_bytes)];
    let block_count =
        rows.div_ceil((rows.nominal() as f64 * block_bytes / row_bytes.max(1.0)).clamp(1.0, 1e9) as i64);
    let divided = inner.first().map_or(Level::Rows, |axis| Level::Axis(axis.clone()));
    let blocks =
        (columns_first && target.caches.is_some() && block_count.range().max > 1 && block_count.is_size())
            .then(|| (Var::new(block_count), divided));
    levels.extend(blocks.iter().map(|(block, _)| Level::Axis(block.clone())));
    levels.extend(columns_first.then_some(Level::Columns));
    levels.extend(inner.into_iter().map(Level::Axis).chain([Level::Rows]));
    levels.extend((!columns_first).then_some(Level::Columns));
    (levels, blocks)
}

/// The outermost level whose iterations divide well among the threads, else the one that divides best.
pub fn most_even_level(levels: &[Level], rows: &[Piece], columns: &[Piece], threads: usize) -> Option<Level> {
    let evenness = |level: &Level| {
        let sizes = |piece: &Piece| (piece.tile.extent().nominal(), piece.size.nominal());
        let runs: Vec<(i64, i64)> = match level {
            Level::Axis(axis) => vec![(axis.extent().nominal(), 1)],
            Level::Columns => columns.iter().map(sizes).collect(),
            Level::Rows => rows.iter().map(sizes).collect(),
        };
        let work = |threads: f64| {
            runs.iter().map(|&(count, size)| (count as f64 / threads).ceil() * size as f64).sum::<f64>()
        };
        work(1.0) / (work(threads as f64) * threads as f64)
    };
    let best = || levels.iter().rev().max_by(|a, b| evenness(a).total_cmp(&evenness(b)));
    levels.iter().find(|level| evenness(level) > 0.9).or_else(best).cloned()
}

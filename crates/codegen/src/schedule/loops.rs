//! Emits the loops around the tiles of a nest: their order, the packing of operands, and the split among threads.

use super::block::Blocks;
use super::cost_model::{Lanes, Tiling, panel_operand, window_of};
use super::emit_tile::Tile;
use super::nest::{Nest, Store, nominal_points};
use super::pack::pack_constants;
use super::panel::RowPanel;
use super::pieces::{self, Piece};
use super::product::Product;
use crate::lir::{Access, Loop, Stmt};
use crate::lower::Emitter;
use crate::target::{Form, Target};
use kilnc_ir::{Expr, ExprKind, Index, Rewriter, UnaryOp, Value, Var};

/// Instructions below which waking the other threads costs more than they save.
const SMALLEST_SHARED_WORK: f64 = 60_000.0;
/// The size of a block of rows, in second-level caches. Rows stream well from the third level, but not from memory.
const ROW_BLOCK_CACHES: f64 = 2.0;
/// Elements from which a plain copy is left to `memcpy`.
const SHORTEST_BULK_COPY: i64 = 64;

/// The tiles of one width, with the nest specialised to them.
struct Columns {
    piece: Piece,
    column: Var,
    nest: Nest,
    /// Fills the panel that the tiles of one column read.
    panel: Option<Nest>,
}

#[derive(Clone, PartialEq)]
enum Level {
    Axis(Var),
    Columns,
    Rows,
}

pub struct Loops {
    target: &'static Target,
    tiling: Tiling,
    levels: Vec<Level>,
    columns: Vec<Columns>,
    rows: Vec<Piece>,
    slides: bool,
    /// The thread's number, and the level whose iterations are divided.
    split: Option<(Var, Level)>,
    /// The number of the block of rows that all columns pass over before the next, and the level that it divides.
    blocks: Option<(Var, Level)>,
    /// With the level at whose iterations it is filled.
    row_panel: Option<(RowPanel, Level)>,
    inner_loops: Option<Blocks>,
}

/// Emits a nest, and says how it is scheduled.
pub fn emit_nest(emitter: &mut Emitter, nest: &Nest, target: &'static Target, threads: usize) -> String {
    if emit_bulk_copy(emitter, nest) {
        return "copy".into();
    }
    let loops = Loops::new(nest, target, threads);
    let panels = loops.columns.iter().flat_map(|columns| &columns.panel);
    emitter.padded_arrays.extend(panels.map(|panel| panel.stores[0].array.clone()));
    // One rounding less can move a value across a step, as in the coordinates of a resampling.
    emitter.fuses_products = !nest.exprs().iter().any(is_step_function);
    match &loops.split {
        Some((thread, _)) => {
            let (body, ()) = emitter.nested(|emitter| loops.emit(emitter, &loops.levels, None, None));
            emitter.push(Stmt::For(Loop {
                var: thread.clone(),
                start: 0.into(),
                end: threads.into(),
                parallel: true,
                body,
            }));
        }
        None => loops.emit(emitter, &loops.levels, None, None),
    }
    let Tiling { rows, registers, lanes, dot, group, .. } = loops.tiling;
    if let Some(dot) = dot {
        let columns = if lanes == Lanes::Columns { registers * target.lanes } else { group };
        return format!("{rows}x{columns} integer dot products ({})", dot.name);
    }
    match (lanes, nest.fold.is_some()) {
        (Lanes::Unused, _) if rows * registers == 1 => "scalar loops".into(),
        (Lanes::Reduction, _) => format!("{rows}x{registers} vector reductions"),
        (_, true) => format!("{rows}x{} register tiles", registers * loops.tiling.register_width()),
        (_, false) => "vector loops".into(),
    }
}

fn is_step_function(expr: &Expr) -> bool {
    match expr.kind() {
        ExprKind::Unary(op, _) => (UnaryOp::Floor..=UnaryOp::RoundAway).contains(op),
        ExprKind::Binary(op, a, _) => op.is_comparison() && a.elem().is_float(),
        ExprKind::Cast(a) | ExprKind::Bitcast(a) => a.elem().is_float() && !expr.elem().is_float(),
        _ => false,
    }
}

fn emit_bulk_copy(emitter: &mut Emitter, nest: &Nest) -> bool {
    let ([Store { array, at, value }], Some((axis, outer))) = (&nest.stores[..], nest.axes.split_last())
    else {
        return false;
    };
    let Some((source, from)) = value.as_load() else { return false };
    let is_contiguous = |at: &Index| at.stride(axis).is_some_and(|stride| stride.is(1));
    if !is_contiguous(at)
        || !is_contiguous(&from[0])
        || axis.extent().nominal() < SHORTEST_BULK_COPY
        || source == array
    {
        return false;
    }
    emitter.repeat_over(outer, &mut |emitter| {
        let [to, from] = [(array, at), (source, &from[0])]
            .map(|(a, at)| Access::new(a, emitter.index(&(at - axis)), axis.extent()));
        emitter.push(Stmt::Copy(to, from));
    });
    true
}

impl Loops {
    fn new(nest: &Nest, target: &'static Target, threads: usize) -> Loops {
        let tiling = Tiling::choose(nest, target);
        let panel = nest.fold.as_ref().and_then(|fold| panel_operand(nest, fold, &tiling));
        let product = nest.fold.as_ref().zip(tiling.dot).and_then(|(fold, dot)| Product::of(fold, dot));
        let copies_rows = product.is_some_and(|product| !product.runs(tiling.row_axis.as_ref()).is_direct);
        let keeps_rows = copies_rows || tiling.dot.is_some_and(|dot| dot.inner_loop().is_some());
        let (levels, blocks) = order_levels(nest, &tiling, target, panel.as_ref(), keeps_rows);
        let rows = match (&tiling.row_axis, &nest.fold) {
            (Some(axis), Some(fold)) => {
                let guards: Vec<Expr> = fold
                    .guard
                    .conjuncts()
                    .into_iter()
                    .filter(|part| part.uses(axis) && tiling.dot.is_none())
                    .collect();
                pieces::rows(axis, tiling.rows, &guards)
            }
            _ => vec![Piece::single()],
        };
        let slides = match (&nest.fold, &tiling.row_axis, &tiling.column_axis) {
            (Some(fold), Some(row), Some(column))
                if tiling.lanes == Lanes::Columns && tiling.rows > 1 && tiling.dot.is_none() =>
            {
                let parts = fold.term.all();
                parts
                    .iter()
                    .filter_map(Expr::as_load)
                    .any(|(_, at)| at[0].uses(column) && window_of(&at[0], row, fold).is_some())
            }
            _ => false,
        };
        let column_pieces = match &tiling.column_axis {
            Some(axis) => pieces::columns(axis.extent(), tiling.registers, tiling.register_width()),
            None => vec![Piece::single()],
        };
        let mut loops = Loops {
            target,
            tiling,
            levels,
            columns: Vec::new(),
            rows,
            slides,
            split: None,
            blocks,
            row_panel: None,
            inner_loops: None,
        };
        let work =
            nominal_points(&nest.axes) * nest.fold.as_ref().map_or(4.0, |fold| nominal_points(&fold.axes));
        if threads > 1
            && work / loops.tiling.dot.map_or(1, |dot| dot.types.depth.min(4)) as f64 >= SMALLEST_SHARED_WORK
        {
            loops.split =
                loops.most_even_level(&column_pieces, threads).map(|level| (Var::new(threads), level));
        }
        loops.columns =
            column_pieces.into_iter().map(|piece| loops.specialised(nest, piece, panel.as_ref())).collect();
        loops
    }

    /// The outermost level whose iterations divide well among the threads, else the one that divides best.
    fn most_even_level(&self, columns: &[Piece], threads: usize) -> Option<Level> {
        let evenness = |level: &Level| {
            let share = |count: &Index, size: &Index| {
                let (count, size) = (count.nominal() as f64, size.nominal() as f64);
                (count * size, (count / threads as f64).ceil() * size)
            };
            let parts: Vec<(f64, f64)> = match level {
                Level::Axis(axis) => vec![share(axis.extent(), &1.into())],
                Level::Columns => {
                    columns.iter().map(|piece| share(piece.tile.extent(), &piece.size)).collect()
                }
                Level::Rows => {
                    self.rows.iter().map(|piece| share(piece.tile.extent(), &piece.size)).collect()
                }
            };
            parts.iter().map(|part| part.0).sum::<f64>()
                / parts.iter().map(|part| part.1 * threads as f64).sum::<f64>()
        };
        let best = || self.levels.iter().rev().max_by(|a, b| evenness(a).total_cmp(&evenness(b)));
        self.levels.iter().find(|level| evenness(level) > 0.9).or_else(best).cloned()
    }

    fn specialised(&mut self, nest: &Nest, piece: Piece, panel: Option<&Expr>) -> Columns {
        let column = Var::new(&piece.size);
        let mut nest = match &self.tiling.column_axis {
            Some(axis) => nest.at(axis, piece.first() + &column),
            None => nest.clone(),
        };
        let Some(fold) = &mut nest.fold else { return Columns { piece, column, nest, panel: None } };
        let width = self.tiling.register_width();
        let mut order: Vec<Var> =
            nest.axes.iter().filter(|&a| Some(a) != self.tiling.row_axis.as_ref()).cloned().collect();
        order.push(piece.tile.clone());
        if let Some(dot) = self.tiling.dot {
            let arranged =
                Product::of(fold, dot).and_then(|product| self.arranged(&nest, &product, &order, &column));
            return Columns {
                piece,
                column,
                nest: arranged.expect("a product stays one in each piece"),
                panel: None,
            };
        }
        match (self.tiling.lanes, fold.axes.clone().split_last()) {
            (Lanes::Reduction, Some((innermost, outer))) => {
                order.extend(self.tiling.row_axis.iter().chain([&column]).chain(outer).cloned());
                pack_constants(fold, &order, innermost, 1);
            }
            _ => {
                order.extend(fold.axes.iter().cloned());
                pack_constants(fold, &order, &column, width);
            }
        }
        let factors = fold.term.as_binary(kilnc_ir::BinaryOp::Mul).filter(|_| panel.is_some());
        let is_panel = |factor: &&Expr| {
            self.tiling.row_axis.as_ref().is_some_and(|row| !factor.uses(row)) && factor.uses(&column)
        };
        let panel = factors.and_then(|(a, b)| [b, a].into_iter().find(is_panel)).cloned().map(|operand| {
            let thread = self.split.iter().map(|(thread, _)| thread.clone());
            let axes: Vec<Var> =
                thread.chain(fold.axes.iter().filter(|axis| operand.uses(axis)).cloned()).collect();
            let mut shape = Var::extents(&axes);
            shape.push(Index::from((piece.size.range().max as usize).next_multiple_of(width)));
            let array = Value::new(operand.elem(), &[Index::product(&shape).capacity()]);
            let at = Index::flatten(&[Var::indices(&axes), vec![column.index()]].concat(), &shape);
            let mut rewriter = Rewriter::default();
            rewriter.set_expr(&operand, array.at(std::slice::from_ref(&at)));
            fold.term = rewriter.expr(&fold.term);
            let axes = axes[usize::from(self.split.is_some())..].to_vec();
            Nest { axes, fold: None, stores: vec![Store { array, at, value: operand }] }
        });
        Columns { piece, column, nest, panel }
    }

    /// The first piece of the columns also makes the working arrays that all share.
    fn arranged(&mut self, nest: &Nest, product: &Product, order: &[Var], column: &Var) -> Option<Nest> {
        let (runs, columns) = (product.runs(self.tiling.row_axis.as_ref()), column.extent().as_usize()?);
        let thread = self.split.as_ref().map_or(Var::new(1), |(thread, _)| thread.clone());
        if !runs.is_direct && self.row_panel.is_none() {
            let (mut axes, mut length, mut level) = (product.reduced.clone(), runs.padded, Level::Rows);
            if matches!(product.dot.form, Form::Channels { .. }) {
                axes.push(column.clone());
                (length, level) = (length * columns, Level::Columns);
            }
            let most_rows = self.rows.iter().map(|piece| piece.size.nominal() as usize).max()?;
            self.row_panel =
                Some((RowPanel::new(product.operand.clone(), axes, &thread, most_rows, length), level));
        }
        let operand = product.operand.element.elem();
        self.inner_loops =
            self.inner_loops.take().or_else(|| Blocks::new(&self.tiling, operand, runs.padded, &thread));
        let width = self.tiling.register_width();
        let strip =
            if self.inner_loops.is_some() { self.tiling.group } else { columns.next_multiple_of(width) };
        product.arranged(nest, &runs, order, (column, strip), self.row_panel.as_ref().map(|(panel, _)| panel))
    }

    fn fill_rows(&self, emitter: &mut Emitter, level: &Level, rows: Option<&Piece>) {
        if let Some(((panel, _), rows)) = self.row_panel.as_ref().filter(|(_, own)| own == level).zip(rows) {
            panel.fill(emitter, self.tiling.row_axis.as_ref(), rows, self.target);
        }
    }

    fn emit(&self, emitter: &mut Emitter, levels: &[Level], columns: Option<&Columns>, rows: Option<&Piece>) {
        let Some((level, inner)) = levels.split_first() else {
            let (columns, rows) = columns.zip(rows).expect("the levels include columns and rows");
            return self.emit_tile(emitter, columns, rows);
        };
        match level {
            Level::Axis(axis) => self.repeat(emitter, level, axis, |e| self.emit(e, inner, columns, rows)),
            Level::Rows => {
                for piece in &self.rows {
                    self.repeat(emitter, level, &piece.tile, |emitter| {
                        self.fill_rows(emitter, level, Some(piece));
                        self.emit(emitter, inner, columns, Some(piece));
                    });
                }
            }
            Level::Columns => {
                for columns in &self.columns {
                    self.repeat(emitter, level, &columns.piece.tile, |emitter| {
                        if let Some(panel) = &columns.panel {
                            let row = Var::new(1);
                            let tile =
                                Tile::new(panel, &row, &columns.column, self.tiling.lanes, self.tiling.width);
                            emitter.repeat_over(&panel.axes, &mut |emitter| tile.emit(emitter));
                        }
                        self.fill_rows(emitter, level, rows);
                        self.emit(emitter, inner, Some(columns), rows);
                    });
                }
            }
        }
    }

    fn repeat(&self, emitter: &mut Emitter, level: &Level, var: &Var, body: impl FnOnce(&mut Emitter)) {
        let dividing = self.blocks.iter().chain(&self.split).filter(|(_, divided)| divided == level);
        let parts: Vec<Var> = dividing.map(|(part, _)| part.clone()).collect();
        if parts.is_empty() {
            return emitter.repeat(var, body);
        }
        let (part, count) = (
            Index::flatten(&Var::indices(&parts), &Var::extents(&parts)),
            Index::product(&Var::extents(&parts)),
        );
        let [start, end] = [&part + 0, part + 1].map(|boundary| var.extent() * boundary / &count);
        let (body, ()) = emitter.nested(body);
        emitter.push(Stmt::For(Loop { var: var.clone(), start, end, parallel: false, body }));
    }

    fn emit_tile(&self, emitter: &mut Emitter, columns: &Columns, rows: &Piece) {
        let row = Var::new(&rows.size);
        let mut here = Rewriter::default();
        self.tiling.row_axis.iter().for_each(|axis| here.set_var(axis, rows.first() + &row));
        self.row_panel.iter().for_each(|(panel, _)| here.set_var(&panel.row, row.index()));
        let nest = columns.nest.rewritten(&mut here);
        let is_pinned = rows.first().as_const().is_some()
            && self.tiling.row_axis.as_ref().is_none_or(|a| a.extent().as_const().is_some());
        let prefetch = self.next_panel_slice(columns, rows);
        let (dot, slides) = (self.tiling.dot.filter(|dot| dot.rows().is_some()), self.slides);
        let plain = Tile::new(&nest, &row, &columns.column, self.tiling.lanes, self.tiling.width);
        match &self.inner_loops {
            Some(blocks) => blocks.emit(emitter, &plain, self.target),
            None => Tile { slides, is_pinned, prefetch, dot, ..plain }.emit(emitter),
        }
    }

    /// Weights too large for the cache come from memory once per panel. Each tile fetches its share of the next
    /// panel, so that the transfer spreads over all the work on this one.
    fn next_panel_slice(&self, columns: &Columns, rows: &Piece) -> Option<Expr> {
        let (fold, row_axis) = columns.nest.fold.as_ref().zip(self.tiling.row_axis.as_ref())?;
        let inner = self.levels.iter().skip_while(|level| **level != Level::Columns).skip(1);
        let mut row_axes: Vec<Var> = inner
            .clone()
            .filter_map(|level| if let Level::Axis(a) = level { Some(a.clone()) } else { None })
            .collect();
        if self.target.caches.is_none()
            || self.tiling.lanes != Lanes::Columns
            || self.tiling.dot.is_some()
            || inner.count() == 0
        {
            return None;
        }
        let parts = fold.term.all();
        let (array, at) = parts
            .iter()
            .filter_map(Expr::as_load)
            .find(|(array, at)| array.data().is_some() && at[0].uses(&columns.column))?;
        let (width, steps) = (
            at[0].stride(fold.axes.last()?)?.as_const()?,
            Index::product(&Var::extents(&fold.axes)).as_const()?,
        );
        let corner = Rewriter::binding(
            &[&fold.axes[..], std::slice::from_ref(&columns.column)].concat(),
            &vec![0.into(); fold.axes.len() + 1],
        )
        .index(&at[0]);
        let mut first_row = Var::indices(&row_axes);
        first_row.push(rows.first());
        row_axes.push(row_axis.clone());
        // With open sizes, fetching too far ahead costs less than leaving part of the panel behind.
        let is_fixed = row_axes.iter().all(|axis| axis.extent().as_const().is_some());
        let all_rows = nominal_points(&row_axes).clamp(1.0, if is_fixed { f64::MAX } else { 128.0 }) as i64;
        let per_step = (width * rows.size.as_const()? + all_rows - 1) / all_rows;
        let start = corner
            + width * steps
            + Index::flatten(&first_row, &Var::extents(&row_axes)) * (width * steps / all_rows);
        let is_far = array.shape()[0].nominal() * 4 >= self.target.cache_bytes()[1] as i64 / 2;
        (is_far && per_step <= 16).then(|| {
            array.at(&[
                start + Index::flatten(&Var::indices(&fold.axes), &Var::extents(&fold.axes)) * per_step
            ])
        })
    }
}

/// Keeps in the cache whichever operand is read again: the columns' while rows pass by, or the rows'.
fn order_levels(
    nest: &Nest,
    tiling: &Tiling,
    target: &'static Target,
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
    // A size that is open may be far smaller than it is assumed to be, and then blocks only cost.
    let is_fixed = nest.axes.iter().all(|axis| axis.extent().as_const().is_some());
    let block_count = (row_bytes / (ROW_BLOCK_CACHES * target.cache_bytes()[1] as f64)).ceil() as i64;
    let divided = inner.first().map_or(Level::Rows, |axis| Level::Axis(axis.clone()));
    let blocks = (columns_first && is_fixed && target.caches.is_some() && block_count > 1)
        .then(|| (Var::new(block_count), divided));
    levels.extend(blocks.iter().map(|(block, _)| Level::Axis(block.clone())));
    levels.extend(columns_first.then_some(Level::Columns));
    levels.extend(inner.into_iter().map(Level::Axis).chain([Level::Rows]));
    levels.extend((!columns_first).then_some(Level::Columns));
    (levels, blocks)
}

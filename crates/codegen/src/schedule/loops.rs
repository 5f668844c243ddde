//! Emits the loops around the tiles of a nest: their order, the packing of operands, and the split among threads.

use super::block::Blocks;
use super::emit_tile::Tile;
use super::nest::{Nest, Store, nominal_points};
use super::order::{Level, most_even_level, order_levels};
use super::pack::pack_constants;
use super::panel::{RowPanel, column_panel};
use super::pieces::{self, Piece};
use super::product::Product;
use super::scaled_blocks::BlockProduct;
use super::shape::{Lanes, Tiling, panel_operand, window_of};
use super::streams;
use crate::lir::{Access, Loop, Manner, Stmt};
use crate::lower::Emitter;
use crate::target::{Form, Target};
use kilnc_ir::{Expr, ExprKind, Index, Rewriter, UnaryOp, Value, Var};

/// Instructions below which waking the other threads costs more than they save.
const SMALLEST_SHARED_WORK: f64 = 60_000.0;
/// Elements from which a plain copy is left to `memcpy`.
const SHORTEST_BULK_COPY: i64 = 64;

/// The tiles of one width, with the nest specialised to them.
struct Columns {
    piece: Piece,
    column: Var,
    nest: Nest,
    /// The nest that fills the panel which the tiles of one column read, and the term that does without it.
    panel: Option<(Nest, Expr)>,
}

pub struct Loops {
    target: &'static Target,
    tiling: Tiling,
    levels: Vec<Level>,
    columns: Vec<Columns>,
    rows: Vec<Piece>,
    slides: bool,
    /// Whether the rows of a tile, and the steps of its reduction, are taken from places far apart.
    scatters: [bool; 2],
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
    let is_one_row = streams::condition(nest, &loops.tiling, target);
    let emit_all = |emitter: &mut Emitter| {
        emitter.either(
            &is_one_row,
            |emitter| loops.emit_one_row(emitter),
            |emitter| loops.emit(emitter, &loops.levels, None, None),
        )
    };
    let panels = loops.columns.iter().flat_map(|columns| &columns.panel);
    emitter.padded_arrays.extend(panels.map(|(panel, _)| panel.stores[0].array.clone()));
    // One rounding less can move a value across a step, as in the coordinates of a resampling.
    emitter.fuses_products = !nest.exprs().iter().any(is_step_function);
    match &loops.split {
        Some((thread, _)) => {
            let (body, ()) = emitter.nested(emit_all);
            let (var, start, end) = (thread.clone(), 0.into(), threads.into());
            emitter.push(Stmt::For(Loop { var, start, end, manner: Manner::Parallel, body }));
        }
        None => emit_all(emitter),
    }
    let Tiling { rows, registers, lanes, dot, group, .. } = loops.tiling;
    if let Some(dot) = dot.or(loops.tiling.block_dot.map(|block| &block.dot)) {
        let columns = if lanes == Lanes::Columns { registers * target.lanes } else { group };
        let kind = if dot.types.operands[0].is_float() { "register tiles" } else { "integer dot products" };
        return format!("{rows}x{columns} {kind} ({})", dot.name);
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
        // A dot instruction meets no guard, and has no window to slide.
        let plain = nest.fold.as_ref().filter(|_| tiling.dot.is_none());
        let (row, column) = (tiling.row_axis.as_ref(), tiling.column_axis.as_ref());
        let rows = row.map_or(vec![Piece::single()], |axis| {
            let guards = plain.iter().flat_map(|fold| fold.guard.conjuncts()).filter(|part| part.uses(axis));
            pieces::rows(axis, tiling.rows, &Vec::from_iter(guards))
        });
        let slides = plain.zip(row.zip(column)).is_some_and(|(fold, (row, column))| {
            let slides =
                |(_, at): (&Value, &[Index])| at[0].uses(column) && window_of(&at[0], row, fold).is_some();
            tiling.lanes == Lanes::Columns
                && tiling.rows > 1
                && fold.term.all().iter().filter_map(Expr::as_load).any(slides)
        });
        let width = tiling.register_width();
        let column_pieces = column
            .map_or(vec![Piece::single()], |axis| pieces::columns(axis.extent(), tiling.registers, width));
        let terms = nest.fold.as_ref().map_or(4.0, |fold| nominal_points(&fold.axes))
            * tiling.block_dot.map_or(1.0, |_| 8.0);
        let work =
            nominal_points(&nest.axes) * terms / tiling.dot.map_or(1, |dot| dot.types.depth.min(4)) as f64;
        let shared = (threads > 1 && work >= SMALLEST_SHARED_WORK)
            .then(|| most_even_level(&levels, &rows, &column_pieces, threads));
        let split = shared.flatten().map(|level| (Var::new(threads), level));
        let reduced = nest.fold.as_ref().and_then(|fold| fold.axes.first().filter(|_| fold.axes.len() == 1));
        let scatters = [(row, Lanes::Reduction), (reduced, Lanes::Columns)].map(|(axis, lanes)| {
            tiling.lanes == lanes
                && axis.is_some_and(|axis| streams::is_long_cache(nest, &tiling, axis, target))
        });
        let (columns, row_panel, inner_loops) = Default::default();
        let mut loops = Loops {
            target,
            tiling,
            levels,
            columns,
            rows,
            slides,
            scatters,
            split,
            blocks,
            row_panel,
            inner_loops,
        };
        loops.columns =
            column_pieces.into_iter().map(|piece| loops.specialised(nest, piece, panel.as_ref())).collect();
        loops
    }

    fn specialised(&mut self, nest: &Nest, piece: Piece, panel: Option<&Expr>) -> Columns {
        let column = Var::new(&piece.size);
        let mut nest = match &self.tiling.column_axis {
            Some(axis) => nest.at(axis, piece.first() + &column),
            None => nest.clone(),
        };
        let Some(fold) = &mut nest.fold else { return Columns { piece, column, nest, panel: None } };
        let (width, padding) = (self.tiling.register_width(), self.padding());
        let mut order: Vec<Var> =
            nest.axes.iter().filter(|&a| Some(a) != self.tiling.row_axis.as_ref()).cloned().collect();
        order.push(piece.tile.clone());
        if let Some(dot) = self.tiling.dot {
            let nest =
                Product::of(fold, dot).and_then(|product| self.arranged(&nest, &product, &order, &column));
            return Columns { piece, column, nest: nest.expect("each piece is a product"), panel: None };
        }
        if self.tiling.block_dot.is_some() {
            let arranged = BlockProduct::of(fold, self.target)
                .and_then(|product| product.arrange(fold, &order, &column, padding));
            arranged.expect("each piece is a product");
            return Columns { piece, column, nest, panel: None };
        }
        match (self.tiling.lanes, fold.axes.clone().split_last()) {
            (Lanes::Reduction, Some((innermost, outer))) => {
                order.extend(self.tiling.row_axis.iter().chain([&column]).chain(outer).cloned());
                pack_constants(fold, &order, innermost, 1);
            }
            _ => {
                order.extend(fold.axes.iter().cloned());
                pack_constants(fold, &order, &column, padding);
            }
        }
        let factors = fold.term.as_binary(kilnc_ir::BinaryOp::Mul).filter(|_| panel.is_some());
        let is_panel = |factor: &&Expr| {
            self.tiling.row_axis.as_ref().is_some_and(|row| !factor.uses(row)) && factor.uses(&column)
        };
        let operand = factors.and_then(|(a, b)| [b, a].into_iter().find(is_panel)).cloned();
        let direct = fold.term.clone();
        let panel =
            operand.map(|operand| (column_panel(fold, operand, &self.thread(), &column, width), direct));
        Columns { piece, column, nest, panel }
    }

    /// Packed columns are filled up to a multiple of this.
    fn padding(&self) -> usize {
        if self.tiling.lanes == Lanes::Columns { self.tiling.width.max(self.target.strip) } else { 1 }
    }

    fn thread(&self) -> Var {
        self.split.as_ref().map_or(Var::new(1), |(thread, _)| thread.clone())
    }

    /// The first piece of the columns also makes the working arrays that all share.
    fn arranged(&mut self, nest: &Nest, product: &Product, order: &[Var], column: &Var) -> Option<Nest> {
        let (runs, columns) = (product.runs(self.tiling.row_axis.as_ref()), column.extent().as_usize()?);
        let thread = self.thread();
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
        let elems = [product.operand.element.elem(), product.weights_elem()];
        self.inner_loops =
            self.inner_loops.take().or_else(|| Blocks::new(&self.tiling, elems, runs.padded, &thread));
        let strip = if self.inner_loops.is_some() {
            self.tiling.group
        } else {
            columns.next_multiple_of(self.padding())
        };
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
                        if let Some((panel, _)) = &columns.panel {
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
        emitter.repeat_part(var, &parts, body);
    }

    fn emit_one_row(&self, emitter: &mut Emitter) {
        let thread = Vec::from_iter(self.split.iter().map(|(thread, _)| thread.clone()));
        for Columns { piece, column, nest, panel } in &self.columns {
            let mut nest = nest.clone();
            nest.fold.iter_mut().zip(panel).for_each(|(fold, (_, direct))| fold.term = direct.clone());
            let nest = self.tiling.row_axis.iter().fold(nest, |nest, row| nest.at(row, 0.into()));
            streams::emit(emitter, &nest, (&piece.tile, column), self.tiling.width, &thread);
        }
    }

    fn emit_tile(&self, emitter: &mut Emitter, columns: &Columns, rows: &Piece) {
        let row = Var::new(&rows.size);
        let mut here = Rewriter::default();
        let place = if self.scatters[0] {
            row.index() * rows.tile.extent() + &rows.tile + &rows.start
        } else {
            rows.first() + &row
        };
        self.tiling.row_axis.iter().for_each(|axis| here.set_var(axis, place.clone()));
        self.row_panel.iter().for_each(|(panel, _)| here.set_var(&panel.row, row.index()));
        let nest = columns.nest.rewritten(&mut here);
        let is_pinned = rows.first().as_const().is_some()
            && self.tiling.row_axis.as_ref().is_none_or(|a| a.extent().as_const().is_some());
        let prefetch = self.next_panel_slice(columns, rows);
        let (dot, slides) = (self.tiling.dot.filter(|dot| dot.rows().is_some()), self.slides);
        let plain = Tile::new(&nest, &row, &columns.column, self.tiling.lanes, self.tiling.width);
        match &self.inner_loops {
            Some(blocks) => blocks.emit(emitter, &plain, self.target),
            None => Tile { slides, interleaves: self.scatters[1], is_pinned, prefetch, dot, ..plain }
                .emit(emitter),
        }
    }

    /// Weights too large for the cache come from memory once per panel. Each tile fetches its share of the next
    /// panel, so that the transfer spreads over all the work on this one.
    fn next_panel_slice(&self, columns: &Columns, rows: &Piece) -> Option<Expr> {
        let (fold, row_axis) = columns.nest.fold.as_ref().zip(self.tiling.row_axis.as_ref())?;
        let inner = self.levels.iter().skip_while(|level| **level != Level::Columns).skip(1);
        let as_axis = |level: &Level| if let Level::Axis(axis) = level { Some(axis.clone()) } else { None };
        let mut row_axes: Vec<Var> = inner.clone().filter_map(as_axis).collect();
        let [_, cache_bytes] =
            self.target.caches.filter(|_| self.tiling.lanes == Lanes::Columns && inner.count() > 0)?;
        let is_panel =
            |(array, at): &(&Value, &[Index])| array.data().is_some() && at[0].uses(&columns.column);
        let (parts, axes) = (fold.term.all(), &fold.axes[..fold.axes.len() - self.tiling.dot.iter().len()]);
        let (array, at) = parts.iter().filter_map(Expr::as_load).find(is_panel)?;
        let width = at[0].stride(axes.last()?)?.as_const()?;
        let (steps, bytes) = (Index::product(&Var::extents(axes)).as_const()?, array.elem().bytes() as i64);
        let corner = [&fold.axes[..], std::slice::from_ref(&columns.column)].concat();
        let corner = Rewriter::at_origin(&corner).index(&at[0]);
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
        let is_far = array.shape()[0].nominal() * 4 >= cache_bytes as i64 / 2;
        let step = Index::flatten(&Var::indices(axes), &Var::extents(axes));
        (is_far && per_step * bytes <= 64).then(|| array.at(&[start + step * per_step]))
    }
}

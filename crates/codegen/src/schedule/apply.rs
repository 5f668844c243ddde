//! Turns a nest and a schedule that fits it into loop IR. It makes no choice of its own.

use super::hook_pieces::greatest_points;
use super::loop_levels::LoopLevels;
use super::microkernel::{ArrangedStretch, Arrangement, ColumnStretch, Microkernel, PackedWeights, Setting};
use super::nest::{Nest, nominal_points, position_in};
use super::stretches::Stretch;
use super::tile::{Stepping, Tile};
use super::value::{INTERLEAVED_PARTS, Interleave, LoopLevel, Schedule};
use crate::Target;
use crate::lir::{Loop, LoopKind, Stmt};
use crate::lower::Emitter;
use kilnc_ir::{Expr, ExprKind, Index, Rewriter, UnaryOp, Var};

/// One prefetch instruction fetches one line of the cache.
const CACHE_LINE_BYTES: i64 = 64;
/// With open sizes, a strip's prefetches are spread over this many rows at most. Fetching too far ahead costs less
/// than leaving part of the strip behind.
const MOST_OPEN_ROWS: f64 = 128.0;

pub fn apply(
    emitter: &mut Emitter,
    nest: &Nest,
    schedule: &Schedule,
    microkernel: &dyn Microkernel,
    target: &Target,
    threads: usize,
    packed: &PackedWeights,
) {
    let levels = LoopLevels::of(nest, schedule);
    let thread = Var::new(if schedule.threads.is_some() { threads } else { 1 });
    let stretches =
        Vec::from_iter(levels.columns.iter().map(|stretch| column_stretch(nest, schedule, stretch)));
    let most_rows = levels.rows.iter().map(|stretch| stretch.size.nominal() as usize).max().unwrap_or(1);
    // Each thread has a stack of its own.
    let owner = if target.stack_panel_bytes().is_some() { Var::new(1) } else { thread.clone() };
    let arrangement =
        microkernel.arrange(&Setting { schedule, thread: &owner, most_rows, stretches: &stretches, packed });
    let panels = arrangement.stretches.iter().filter_map(|columns| columns.column_panel.as_ref());
    emitter.padded_arrays.extend(panels.map(|panel| panel.array().clone()));
    // One rounding less can move a value across a step, as in the coordinates of a resampling.
    emitter.fuses_products = !nest.exprs().iter().any(is_step_function);

    let loops = Loops { nest, schedule, target, levels, thread, stretches, arrangement };
    if schedule.threads.is_none() {
        return loops.emit(emitter);
    }
    let (body, ()) = emitter.nested(|emitter| loops.emit(emitter));
    let start = 0.into();
    let end = threads.into();
    emitter.push(Stmt::For(Loop { var: loops.thread, start, end, kind: LoopKind::Parallel, body }));
}

fn column_stretch(nest: &Nest, schedule: &Schedule, stretch: &Stretch) -> ColumnStretch {
    let column = Var::new(&stretch.size);
    let specialised = match schedule.layout.column(nest) {
        Some(axis) => nest.at(axis, stretch.first() + &column),
        None => nest.clone(),
    };
    let other_axes = schedule.layout.other_axes(nest).into_iter().map(|position| nest.axes[position].clone());
    let packing_order = other_axes.chain([stretch.tile.clone()]).collect();
    ColumnStretch { stretch: stretch.clone(), column, nest: specialised, packing_order }
}

fn write_tile(emitter: &mut Emitter, arranged: &ArrangedStretch, tile: &Tile) {
    emitter.begin_piece(greatest_points(&[tile.row.clone(), tile.column.clone()]));
    (arranged.writer)(emitter, tile);
}

fn is_step_function(expr: &Expr) -> bool {
    match expr.kind() {
        ExprKind::Unary(op, _) => (UnaryOp::Floor..=UnaryOp::RoundAway).contains(op),
        ExprKind::Binary(op, a, _) => op.is_comparison() && a.elem().is_float(),
        ExprKind::Cast(a) | ExprKind::Bitcast(a) => a.elem().is_float() && !expr.elem().is_float(),
        _ => false,
    }
}

struct Loops<'a> {
    nest: &'a Nest,
    schedule: &'a Schedule,
    target: &'a Target,
    levels: LoopLevels,
    thread: Var,
    stretches: Vec<ColumnStretch>,
    arrangement: Arrangement,
}

/// The stretches of tiles that the levels outside have entered.
#[derive(Clone, Copy, Default)]
struct Entered<'a> {
    rows: Option<&'a Stretch>,
    columns: Option<(&'a ColumnStretch, &'a ArrangedStretch)>,
}

impl Loops<'_> {
    fn row_axis(&self) -> Option<&Var> {
        self.schedule.layout.row(self.nest)
    }

    fn column_stretches(&self) -> impl Iterator<Item = (&ColumnStretch, &ArrangedStretch)> {
        self.stretches.iter().zip(&self.arrangement.stretches)
    }

    fn emit(&self, emitter: &mut Emitter) {
        if self.target.stack_panel_bytes().is_some() {
            let by_column =
                self.arrangement.stretches.iter().filter_map(|columns| columns.column_panel.as_ref());
            let by_row = self.arrangement.row_panel.iter();
            for array in by_column.map(|panel| panel.array()).chain(by_row.map(|panel| panel.array())) {
                emitter.push(Stmt::StackArray(array.clone()));
            }
        }
        let takes_strips = match self.row_axis() {
            _ if self.schedule.interleave != Interleave::Strips => false.into(),
            Some(axis) => axis.extent().equals(1),
            None => true.into(),
        };
        emitter.either(
            &takes_strips,
            |emitter| self.emit_interleaved_strips(emitter),
            |emitter| self.emit_levels(emitter, &self.schedule.order, Entered::default()),
        );
    }

    fn emit_levels(&self, emitter: &mut Emitter, levels: &[LoopLevel], entered: Entered) {
        let Some((&level, inner)) = levels.split_first() else {
            let (columns, arranged) = entered.columns.expect("the order has the columns");
            return self.emit_tile(emitter, columns, arranged, entered.rows.expect("the order has the rows"));
        };
        if let Some(variable) = self.levels.variable(self.nest, level) {
            return self
                .repeat(emitter, level, variable, |emitter| self.emit_levels(emitter, inner, entered));
        }
        let enter = |emitter: &mut Emitter, stretch: &Stretch, entered: Entered| {
            self.repeat(emitter, level, &stretch.tile, |emitter| {
                self.fill_panels(emitter, level, entered);
                self.emit_levels(emitter, inner, entered);
            });
        };
        if level == LoopLevel::Rows {
            for stretch in &self.levels.rows {
                enter(emitter, stretch, Entered { rows: Some(stretch), ..entered });
            }
        } else {
            for (columns, arranged) in self.column_stretches() {
                enter(emitter, &columns.stretch, Entered { columns: Some((columns, arranged)), ..entered });
            }
        }
    }

    /// A loop over the part of the variable's range that belongs to the present band and thread.
    fn repeat(
        &self,
        emitter: &mut Emitter,
        level: LoopLevel,
        variable: &Var,
        body: impl FnOnce(&mut Emitter),
    ) {
        let mut parts = Vec::new();
        if let Some(bands) = &self.levels.bands
            && bands.divided == level
        {
            parts.push(bands.band.clone());
        }
        if self.schedule.threads == Some(level) {
            parts.push(self.thread.clone());
        }
        emitter.repeat_part(variable, &parts, body);
    }

    fn fill_panels(&self, emitter: &mut Emitter, level: LoopLevel, entered: Entered) {
        if level == LoopLevel::Columns
            && let Some((columns, arranged)) = entered.columns
            && let Some(panel) = &arranged.column_panel
        {
            panel.fill(emitter, &columns.column, self.schedule.layout.width);
        }
        if let Some(panel) = &self.arrangement.row_panel
            && panel.level == level
        {
            let rows = entered.rows.expect("the rows are outside their panel");
            panel.fill(emitter, self.row_axis(), rows, self.target);
        }
    }

    fn emit_tile(
        &self,
        emitter: &mut Emitter,
        columns: &ColumnStretch,
        arranged: &ArrangedStretch,
        rows: &Stretch,
    ) {
        let Schedule { layout, interleave, .. } = self.schedule;
        let row = Var::new(&rows.size);
        let mut here = Rewriter::default();
        if let Some(axis) = self.row_axis() {
            let position = match interleave {
                Interleave::Rows => row.index() * rows.tile.extent() + &rows.tile + &rows.start,
                _ => rows.first() + &row,
            };
            here.set_var(axis, position);
        }
        if let Some(panel) = &self.arrangement.row_panel {
            here.set_var(&panel.row, row.index());
        }
        let nest = arranged.nest.rewritten(&mut here);
        let has_fixed_rows = self.row_axis().is_none_or(|axis| axis.extent().as_const().is_some());
        let tile = Tile {
            steps: Stepping {
                shares_window: self.schedule.shares_window,
                interleaves: *interleave == Interleave::Steps,
                unrolls: self.schedule.unrolls,
                is_unrolled_by_hand: self.target.costs.unrolls_by_hand,
            },
            unrolled_rescaling: self.target.costs.unrolled_rescaling,
            is_pinned: has_fixed_rows && rows.first().as_const().is_some(),
            prefetch: if self.schedule.prefetches { self.prefetched(columns, arranged, rows) } else { None },
            ..Tile::new(&nest, &row, &columns.column, layout.lanes, layout.width)
        };
        write_tile(emitter, arranged, &tile);
    }

    /// With one row, the rows of a tile are strips of columns that lie far apart.
    fn emit_interleaved_strips(&self, emitter: &mut Emitter) {
        let layout = &self.schedule.layout;
        let thread = Vec::from_iter(self.schedule.threads.map(|_| self.thread.clone()));
        for (columns, arranged) in self.column_stretches() {
            let mut nest = arranged.nest.clone();
            // One row cannot reuse a panel.
            if let (Some(fold), Some(panel)) = (&mut nest.fold, &arranged.column_panel) {
                fold.term = panel.direct_term.clone();
            }
            if let Some(axis) = self.row_axis() {
                nest = nest.at(axis, 0.into());
            }
            let mut emit_strips = |step: Var, part: &Var, strip: Index| {
                if step.extent().is(0) {
                    return;
                }
                let nest = nest.at(&columns.stretch.tile, strip);
                let steps = Stepping { unrolls: self.schedule.unrolls, ..Stepping::default() };
                let tile = Tile {
                    steps,
                    unrolled_rescaling: self.target.costs.unrolled_rescaling,
                    ..Tile::new(&nest, part, &columns.column, layout.lanes, layout.width)
                };
                emitter.repeat_part(&step, &thread, |emitter| write_tile(emitter, arranged, &tile));
            };
            let distance = columns.stretch.tile.extent() / INTERLEAVED_PARTS;
            let step = Var::new(&distance);
            let part = Var::new(INTERLEAVED_PARTS);
            // The strips that are left over make one more tile.
            let rest = columns.stretch.tile.extent() % INTERLEAVED_PARTS;
            let last_step = Var::new(rest.least(1));
            let last_part = Var::new(rest);
            emit_strips(step.clone(), &part, part.index() * &distance + &step);
            emit_strips(last_step, &last_part, distance * INTERLEAVED_PARTS + &last_part);
        }
    }

    /// The element of the next strip of weights that a tile fetches at each step of its reduction.
    ///
    /// Weights too large for the cache come from memory once for each strip. Each tile fetches its share of the next,
    /// so that the transfer spreads over all the work on this one. `None` where a share is more than a line a step.
    fn prefetched(
        &self,
        columns: &ColumnStretch,
        arranged: &ArrangedStretch,
        rows: &Stretch,
    ) -> Option<Expr> {
        let fold = arranged.nest.fold.as_ref()?;
        let loads = fold.loads();
        let mut arrays = loads.iter().filter_map(Expr::as_load);
        let (weights, at) =
            arrays.find(|(array, at)| array.data().is_some() && at[0].uses(&columns.column))?;
        let step_axes = &fold.axes[..fold.axes.len() - self.arrangement.own_axes];
        let step_length = at[0].stride(step_axes.last()?)?.as_const()?;
        let strip_length = step_length * Index::product(&Var::extents(step_axes)).as_const()?;
        let within_strip = [&fold.axes[..], std::slice::from_ref(&columns.column)].concat();
        let next_strip = Rewriter::at_origin(&within_strip).index(&at[0]) + strip_length;

        let (first_row, row_count) = self.place_among_rows(rows)?;
        let share = (step_length * rows.size.as_const()? + row_count - 1) / row_count;
        if share * weights.elem().bytes() as i64 > CACHE_LINE_BYTES {
            return None;
        }
        Some(
            weights
                .at(&[next_strip + first_row * (strip_length / row_count) + position_in(step_axes) * share]),
        )
    }

    /// The number of the tile's first row among all that read one strip, and how many those are.
    fn place_among_rows(&self, rows: &Stretch) -> Option<(Index, i64)> {
        let mut axes = Vec::new();
        for level in self.schedule.levels_inside(LoopLevel::Columns) {
            if let LoopLevel::Axis(position) = level {
                axes.push(self.nest.axes[*position].clone());
            }
        }
        let mut point = Var::indices(&axes);
        point.push(rows.first());
        axes.push(self.row_axis()?.clone());
        let mut count = nominal_points(&axes).max(1.0);
        if axes.iter().any(|axis| axis.extent().as_const().is_none()) {
            count = count.min(MOST_OPEN_ROWS);
        }
        Some((Index::flatten(&point, &Var::extents(&axes)), count as i64))
    }
}

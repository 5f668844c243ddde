//! Emits one register tile: its accumulators, their reduction, and the stores with whatever is fused to them.

use super::accumulate::{Accumulation, Contribution, loosest_removed};
use super::nest::{Nest, Store};
use super::scaled_blocks::BlockSum;
use super::shape::Lanes;
use crate::lir::{Op, OpKind, Reg, Stmt};
use crate::lower::{Emitter, long_sums};
use crate::target::Dot;
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Rewriter, Value, Var};

/// Operations in an epilogue past which it runs in a loop, in place of once per accumulator.
const LONGEST_UNROLLED_EPILOGUE: usize = 16;
/// Rescaling an integer sum takes about this many by itself.
const RESCALING_OPERATIONS: usize = 14;

const FEWEST_HOISTED_GUARDS: usize = 4;

pub struct Tile<'a> {
    /// Its only free axes are `row` and `column`, which count from the tile's corner.
    pub nest: &'a Nest,
    pub row: &'a Var,
    pub column: &'a Var,
    pub lanes: Lanes,
    pub width: usize,
    pub slides: bool,
    pub interleaves: bool,
    /// Whether the tile's position along the rows is known, so that its guards fold.
    pub is_pinned: bool,
    /// An element to fetch into the cache at each step of the reduction.
    pub prefetch: Option<Expr>,
    /// A vector instruction for the fold's last axis.
    pub dot: Option<&'static Dot>,
}

/// The columns of one register.
struct Strip {
    column: Index,
    lane: Option<Var>,
}

impl<'a> Tile<'a> {
    pub fn new(nest: &'a Nest, row: &'a Var, column: &'a Var, lanes: Lanes, width: usize) -> Tile<'a> {
        Tile {
            nest,
            row,
            column,
            lanes,
            width,
            slides: false,
            interleaves: false,
            is_pinned: false,
            prefetch: None,
            dot: None,
        }
    }

    pub fn emit(&self, emitter: &mut Emitter) {
        let rows = self.row.extent().as_usize().expect("a tile has a fixed number of rows");
        let Some(fold) = &self.nest.fold else {
            return emitter.with_width(self.width, |emitter| self.emit_elementwise(emitter));
        };
        let strips = self.strips(emitter);
        let identity = Expr::from(fold.op.identity(fold.term.elem()).expect("a fold has an identity"));
        let shared_lane = (self.lanes == Lanes::Reduction).then(|| emitter.new_lane(self.width));
        let mut cells: Vec<(usize, usize, Reg)> = Vec::new();
        // An instruction on two rows repeats the last where their number is odd.
        let together = self.dot.and_then(Dot::rows).unwrap_or(1);
        for row in 0..rows.next_multiple_of(together) {
            for (n, strip) in strips.iter().enumerate() {
                cells.push((
                    row,
                    n,
                    emitter.declare(&identity, strip.lane.as_ref().or(shared_lane.as_ref())),
                ));
            }
        }
        let mut order = cells.clone();
        if self.slides || strips.len() > rows {
            // The operand of the inner direction stays in registers, so that must be the shorter one.
            order.sort_by_key(|&(row, strip, _)| (strip, row));
        }
        let contribution = |(row, strip, accumulator): (usize, usize, Reg)| {
            let mut cell = self.cell(row.min(rows - 1).into(), &strips[strip]);
            let guard = cell.expr(&fold.guard);
            (!guard.is(0.0)).then(|| Contribution {
                accumulator,
                cell: (row, strip),
                guard: guard.conjuncts(),
                term: cell.expr(&fold.term),
                partial: None,
                prefetch: None,
            })
        };
        let lanes = if shared_lane.is_some() { self.width } else { 1 };
        let unrolls_guards = self.is_pinned && !fold.guard.uses(self.column);
        let dot = self.dot.zip(fold.axes.last());
        let block_length = long_sums::block_length(fold.op, &fold.term, &fold.axes, lanes);
        let accumulation = Accumulation {
            op: fold.op,
            lanes,
            slides: self.slides,
            interleaves: self.interleaves,
            unrolls_guards,
            block_length,
            dot,
        };
        let mut contributions: Vec<Contribution> = order.into_iter().filter_map(contribution).collect();
        if let Some(middle) = contributions.len().checked_sub(1).map(|last| last / 2) {
            contributions[middle].prefetch = self.prefetch.clone();
        }
        match &fold.block {
            Some(block) => {
                let by_row = Vec::from_iter(
                    (0..rows).map(|row| block.rewritten(&mut self.cell(row.into(), &strips[0]))),
                );
                let lanes = Vec::from_iter(strips.iter().filter_map(|strip| strip.lane.clone()));
                emitter.repeat(&fold.axes[0], |emitter| {
                    BlockSum::emit(emitter, &by_row, &lanes, &contributions)
                });
            }
            None => {
                accumulation.emit(emitter, &fold.axes[..fold.axes.len() - dot.iter().len()], contributions)
            }
        }

        if let Some(dot) = self.dot.filter(|_| together > 1) {
            let held = cells.clone();
            cells.retain(|(row, ..)| *row < rows);
            for (row, strip, reg) in &mut cells {
                let mates =
                    held.iter().filter(|other| (other.0 / together, other.1) == (*row / together, *strip));
                let kind =
                    OpKind::DotResult(dot, *row % together, mates.map(|other| other.2.get()).collect());
                *reg = emitter.declare(&identity, strips[*strip].lane.as_ref());
                emitter.push(Stmt::Set(reg.clone(), Op { kind, ..reg.get() }));
            }
        }
        if shared_lane.is_some() {
            for (_, _, reg) in &mut cells {
                let total = Reg::new(fold.term.elem(), 1);
                let across = Op::scalar(OpKind::Across(fold.op, reg.get().into()), fold.term.elem());
                emitter.push(Stmt::Let(total.clone(), across));
                *reg = total;
            }
        }
        if rows > 1 && self.has_long_epilogue() {
            return self.finish_in_loop(emitter, &strips, &cells);
        }
        for (row, strip, reg) in &cells {
            emitter.isolated(|emitter| {
                self.store(emitter, (*row).into(), &strips[*strip], Some(reg.local.get()))
            });
        }
    }

    /// Where several loads have guards of their own, one test sends the inner points down a path with none.
    fn emit_elementwise(&self, emitter: &mut Emitter) {
        let strips = self.strips(emitter);
        let store_all = |tile: &Tile, emitter: &mut Emitter| {
            strips.iter().for_each(|s| tile.store(emitter, 0.into(), s, None))
        };
        let mut guards = self.nest.exprs();
        guards.retain(|part| matches!(part.kind(), ExprKind::NonNegative(at) if !at.reads_data() && !at.uses(self.column)));
        if self.nest.exprs().iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..))) {
            guards.clear();
        }
        if guards.len() < FEWEST_HOISTED_GUARDS {
            return store_all(self, emitter);
        }
        let mut all_true = Rewriter::default();
        guards.iter().for_each(|guard| all_true.set_expr(guard, true.into()));
        let inner = Tile { nest: &self.nest.rewritten(&mut all_true), prefetch: None, ..*self };
        emitter.either(
            &loosest_removed(&Expr::every(guards)),
            |e| store_all(&inner, e),
            |e| store_all(self, e),
        );
    }

    fn strips(&self, emitter: &mut Emitter) -> Vec<Strip> {
        let columns = self.column.extent();
        if self.lanes != Lanes::Columns {
            return (0..columns.range().max).map(|n| Strip { column: n.into(), lane: None }).collect();
        }
        let whole = emitter.new_lane(self.width);
        let strip = |first: i64| {
            let count = (columns - first).least(self.width);
            let lane = if count.is(self.width as i64) { whole.clone() } else { emitter.new_lane(count) };
            Strip { column: lane.index() + first, lane: Some(lane) }
        };
        (0..columns.range().max).step_by(self.width).map(strip).collect()
    }

    fn cell(&self, row: Index, strip: &Strip) -> Rewriter<'static> {
        Rewriter::binding(&[self.row.clone(), self.column.clone()], &[row, strip.column.clone()])
    }

    fn has_long_epilogue(&self) -> bool {
        let parts = Expr::all_in(self.nest.stores.iter().map(|store| store.value.clone()));
        let is_costly = |part: &Expr| match part.kind() {
            ExprKind::Unary(op, _) => op.is_costly(),
            kind => matches!(kind, ExprKind::Reduce(..) | ExprKind::Binary(BinaryOp::Pow, ..)),
        };
        let is_rescaled =
            self.width > 1 && parts.iter().any(|part| matches!(part.kind(), ExprKind::Bitcast(_)));
        parts.len() > LONGEST_UNROLLED_EPILOGUE + usize::from(is_rescaled) * RESCALING_OPERATIONS
            || parts.iter().any(is_costly)
    }

    fn finish_in_loop(&self, emitter: &mut Emitter, strips: &[Strip], cells: &[(usize, usize, Reg)]) {
        let (elem, lanes) = (cells[0].2.local.elem(), cells[0].2.lanes);
        let spilled = Value::new(elem, &[(cells.len() * lanes).into()]);
        emitter.push(Stmt::StackArray(spilled.clone()));
        for (n, (_, _, reg)) in cells.iter().enumerate() {
            emitter.push(Stmt::Store(crate::lir::Access::new(&spilled, n * lanes, lanes), reg.get()));
        }
        emitter.repeat(self.row, |emitter| {
            for (n, strip) in strips.iter().enumerate() {
                let first = (self.row.index() * strips.len() + n) * lanes;
                let result = spilled.at(&[strip.lane.as_ref().map_or(first.clone(), |lane| &first + lane)]);
                emitter.isolated(|emitter| self.store(emitter, self.row.index(), strip, Some(result)));
            }
        });
    }

    fn store(&self, emitter: &mut Emitter, row: Index, strip: &Strip, result: Option<Expr>) {
        let mut cell = self.cell(row, strip);
        if let Some((fold, result)) = self.nest.fold.as_ref().zip(result) {
            cell.set_local(&fold.result, result);
        }
        let stores: Vec<Store> = self
            .nest
            .stores
            .iter()
            .map(|store| Store {
                array: store.array.clone(),
                at: cell.index(&store.at),
                value: cell.expr(&store.value),
            })
            .collect();
        emitter.expect(stores.iter().map(|store| store.value.clone()));
        // A store may overwrite an operand of the next, so all values come first.
        let mut values = Vec::new();
        for store in &stores {
            let value = emitter.value(&store.value);
            values.push(match value.kind {
                _ if stores.len() == 1 => value,
                // A store narrows for free.
                OpKind::Cast(wide) => Op { kind: OpKind::Cast(emitter.named(*wide).into()), ..value },
                _ => emitter.named(value),
            });
        }
        for (store, value) in stores.iter().zip(values) {
            emitter.store(&store.array, &store.at, value, strip.lane.as_ref());
        }
    }
}

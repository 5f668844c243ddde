//! The microkernel for weights that are quantised in blocks: a float sum, each of whose terms scales an integer one.
//!
//! A tile holds both kinds of accumulator. Weights of four bits are unpacked in registers, once for all its rows.

use super::pack::{Packing, Positions, axes_of, in_pairs_of_steps, pack_constants};
use super::{
    Allowed, ArrangedStretch, Arrangement, ColumnStretch, Fit, Microkernel, Setting, can_interleave_strips,
    layouts_over_axes, packed_multiple,
};
use crate::lir::{Access, Op, OpKind, Reg, Stmt};
use crate::lower::{Emitter, is_vector_elem};
use crate::schedule::cost::{Traffic, Workload};
use crate::schedule::nest::{Fold, Nest, is_contiguous, nominal_points, position_in, varies_along};
use crate::schedule::tile::{Contribution, Slot, Tile};
use crate::schedule::value::{Interleave, Lanes, Layout, Panel, Schedule, TileSize};
use crate::target::{Dot, Target};
use kilnc_ir::{BinaryOp, Contraction, Elem, Expr, ExprKind, Index, Local, Rewriter, Scalar, Value, Var};

/// The terms of a block that are written out; a longer one is a loop.
const UNROLLED_TERMS: usize = 32;
/// How far ahead a tile of several rows fetches weights, which the first of a strip's tiles would else wait for.
const AHEAD_BYTES: usize = 4096;
/// Every tile has this many, so that a prompt and a single token pack the weights alike.
const REGISTERS: usize = 2;
/// The instructions that convert a block's sum, scale it and add it.
const SCALING_INSTRUCTIONS: f64 = 3.0;

pub struct GroupedDot<'a> {
    nest: &'a Nest,
    fold: &'a Fold,
    target: &'static Target,
    dot: &'static Dot,
    narrow_terms: Option<usize>,
    block: Block,
}

/// The integer sum within a fold's term.
struct Block {
    sum: Expr,
    axis: Var,
    terms: usize,
    /// The loads of the two factors.
    operand: Expr,
    weights: Expr,
}

impl Block {
    fn of(fold: &Fold) -> Option<Block> {
        let mut sums = fold.term.all();
        sums.retain(|part| matches!(part.kind(), ExprKind::Reduce(..)));
        let [sum] = &sums[..] else { return None };
        let contraction = Contraction::of_sum(sum).ok()?;
        let [axis] = contraction.axes else { return None };
        let weighted = contraction.weighted().ok()?;
        let operand = weighted.operand.before_widening();
        let (_, at) = operand.as_load()?;
        if !is_contiguous(&at[0], axis) {
            return None;
        }
        Some(Block {
            sum: sum.clone(),
            axis: axis.clone(),
            terms: axis.extent().as_usize()?,
            operand: operand.clone(),
            weights: weighted.weights.clone(),
        })
    }

    fn suits(&self, dot: &Dot) -> bool {
        let data = self.weights.as_load().and_then(|(array, _)| array.data());
        let has_types = self.sum.elem() == dot.types.sum
            && dot.types.operands.contains(&self.operand.elem())
            && data.is_some_and(|data| dot.types.is_exact_for(data));
        // A byte of nibbles holds two steps.
        let has_whole_steps = self.terms.is_multiple_of(2 * dot.types.depth);
        let has_whole_turns = self.terms < UNROLLED_TERMS || self.terms.is_multiple_of(UNROLLED_TERMS);
        has_types && has_whole_steps && has_whole_turns
    }
}

impl<'a> GroupedDot<'a> {
    pub fn of(
        nest: &'a Nest,
        fold: &'a Fold,
        dot: &'static Dot,
        narrow_terms: Option<usize>,
        target: &'static Target,
    ) -> Option<GroupedDot<'a>> {
        let is_float_sum = fold.op == BinaryOp::Add && fold.term.elem() == Elem::F32 && fold.axes.len() == 1;
        if !is_float_sum || !fold.guard.is(1.0) {
            return None;
        }
        // The integer sums are taken ahead of the term, where no select could guard their loads.
        if fold.term.all().iter().any(|part| matches!(part.kind(), ExprKind::Select(..))) {
            return None;
        }
        let block = Block::of(fold).filter(|block| block.suits(dot))?;
        Some(GroupedDot { nest, fold, target, dot, narrow_terms, block })
    }

    /// Packs the weights and their scales, and makes the term read the block's sum from a register.
    fn arrange_stretch(&self, tiles: &ColumnStretch, multiple: usize) -> ArrangedStretch {
        let mut nest = tiles.nest.clone();
        let fold = nest.fold.as_mut().expect("a stretch keeps the nest's fold");
        let block = Block::of(fold).expect("a stretch keeps the integer sum");
        let order = [&tiles.packing_order[..], &fold.axes].concat();
        let outer = axes_of(&block.weights, &order);
        let positions =
            Positions::of(&block.weights, &outer, std::slice::from_ref(&block.axis), &tiles.column);
        let Positions { starts, steps, columns } = positions.expect("the weights use only the nest's axes");
        let data =
            block.weights.as_load().and_then(|(array, _)| array.data()).expect("the weights are constant");

        let depth = self.dot.types.depth;
        let strip = columns.len().next_multiple_of(multiple);
        let steps = Vec::from_iter(steps.into_iter().map(Some));
        let mut weights =
            Packing { starts: &starts, steps: &steps, columns: &columns, strip, depth }.apply(data);
        let steps_per_byte = if data.elem() == Elem::U4 { 2 } else { 1 };
        if steps_per_byte == 2 {
            let nibbles = weights.data().expect("packing gives a constant");
            weights = in_pairs_of_steps(nibbles, block.terms / depth, strip * depth, Elem::U8);
        }

        let sum = Local::new(self.dot.types.sum);
        let mut from_register = Rewriter::default();
        from_register.set_expr(&block.sum, sum.get());
        fold.term = from_register.expr(&fold.term);
        pack_constants(fold, &order, &tiles.column, multiple);
        let (operand, at) = block.operand.as_load().expect("the operand is a load");
        let operand_start = Rewriter::at_origin(std::slice::from_ref(&block.axis)).index(&at[0]);
        fold.starts = vec![operand_start, position_in(&outer) * (block.terms * strip / steps_per_byte)];
        let sums = BlockSums {
            dot: self.dot,
            narrow_terms: self.narrow_terms,
            sum,
            terms: block.terms,
            operand: operand.clone(),
            weights,
            strip,
            steps_per_byte,
        };
        ArrangedStretch {
            nest,
            column_panel: None,
            writer: Box::new(move |emitter, tile| sums.emit_tile(emitter, tile)),
        }
    }
}

impl Microkernel for GroupedDot<'_> {
    fn name(&self) -> &'static str {
        self.dot.name
    }

    fn layouts(&self) -> Vec<Layout> {
        layouts_over_axes(self.nest, Lanes::Columns, self.target)
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        let column = layout.column(self.nest)?;
        let Block { operand, weights, terms, .. } = &self.block;
        let has_vectors = layout.lanes == Lanes::Columns && layout.width == self.target.lanes;
        let shares_factors =
            weights.uses(column) && !operand.uses(column) && !varies_along(weights, layout.row(self.nest));
        let stores_vectors = self.nest.stores.iter().all(|store| is_vector_elem(store.array.elem()));
        if !has_vectors || !shares_factors || !stores_vectors || layout.panel != Panel::None {
            return None;
        }
        let instructions = (terms / self.dot.types.depth) as f64;
        let cost = self.dot.cost;
        let mut workload = Workload::new(self.nest, layout, self.target);
        workload.arithmetic = instructions * cost.per_sum + SCALING_INSTRUCTIONS;
        workload.traffic = vec![
            Traffic::per_row(instructions * cost.per_row),
            Traffic::per_column(instructions * cost.per_column),
        ];
        // Each accumulator has an integer one beside it, and the unpacked weights need room too.
        let most_rows = if self.target.registers > 16 { 6 } else { 4 };
        let sizes =
            (1..=workload.rows.min(most_rows)).rev().map(|rows| TileSize { rows, registers: REGISTERS });
        let mut allows = Allowed::default();
        if can_interleave_strips(self.nest, self.fold, layout) {
            allows.interleaves.push(Interleave::Strips);
        }
        Some(Fit {
            sizes: sizes.collect(),
            workload,
            scalar_instructions: nominal_points(&self.fold.axes) * *terms as f64
                / self.dot.types.depth as f64,
            packs_columns: true,
            prefers_rows_outside: false,
            allows,
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let multiple = packed_multiple(&setting.schedule.layout, self.target);
        Arrangement {
            stretches: setting.stretches.iter().map(|tiles| self.arrange_stretch(tiles, multiple)).collect(),
            row_panel: None,
            own_axes: 0,
        }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        self.dot.describe(schedule.size.rows, schedule.columns())
    }
}

/// The integer sums of an arranged nest. Its fold's `starts` are the block's first operand and first byte of weights.
struct BlockSums {
    dot: &'static Dot,
    narrow_terms: Option<usize>,
    /// The term reads a block's sum from here.
    sum: Local,
    terms: usize,
    operand: Value,
    weights: Value,
    /// The columns that lie side by side.
    strip: usize,
    /// Steps of the instruction in one byte.
    steps_per_byte: usize,
}

/// Where the present block starts for one row of a tile.
struct RowStart {
    row: usize,
    operand: Index,
    weights: Index,
}

/// Rows that read the same weights, and their accumulators.
struct SharingRows<'a> {
    starts: &'a [RowStart],
    slots: &'a [Slot],
    contributions: Vec<&'a Contribution>,
}

impl BlockSums {
    fn emit_tile(&self, emitter: &mut Emitter, tile: &Tile) {
        let fold = tile.fold();
        let accumulators = tile.declare_accumulators(emitter, tile.rows());
        let contributions = tile.contributions(&accumulators);
        let start_of = |row: usize| {
            let mut here = tile.at(row.into(), &accumulators.slots[0]);
            RowStart { row, operand: here.index(&fold.starts[0]), weights: here.index(&fold.starts[1]) }
        };
        let all_starts = Vec::from_iter((0..tile.rows()).map(start_of));
        emitter.repeat(&fold.axes[0], |emitter| {
            // The rows of a tile of interleaved strips each have weights of their own.
            for starts in all_starts.chunk_by(|a, b| a.weights == b.weights) {
                let is_own =
                    |one: &&Contribution| starts.iter().any(|start| start.row == one.accumulator.row);
                let contributions = contributions.iter().filter(is_own).collect();
                self.emit_block(emitter, &SharingRows { starts, slots: &accumulators.slots, contributions });
            }
        });
        tile.finish(emitter, &accumulators);
    }

    /// One step of the fold.
    fn emit_block(&self, emitter: &mut Emitter, rows: &SharingRows) {
        let zero = Expr::zero(self.dot.types.sum);
        let declare_sums = |emitter: &mut Emitter| -> Vec<Reg> {
            let lanes = rows.contributions.iter().map(|one| rows.slots[one.accumulator.slot].lane.as_ref());
            lanes.map(|lane| emitter.declare(&zero, lane)).collect()
        };
        let totals = declare_sums(emitter);
        let turn_terms = self.terms.min(self.narrow_terms.unwrap_or(UNROLLED_TERMS));
        let turn = Var::new(self.terms / turn_terms);
        let emit_turn = |emitter: &mut Emitter, sums: &[Reg]| {
            for term in (0..turn_terms).step_by(self.dot.types.depth * self.steps_per_byte) {
                self.emit_dots(emitter, turn.index() * turn_terms + term, rows, sums);
            }
        };
        emitter.repeat(&turn, |emitter| {
            if self.narrow_terms.is_none() {
                return emit_turn(emitter, &totals);
            }
            let narrow_sums = declare_sums(emitter);
            emit_turn(emitter, &narrow_sums);
            for (total, narrow) in totals.iter().zip(narrow_sums) {
                let widened = Op { kind: OpKind::DotResult(self.dot, 0, vec![narrow.get()]), ..narrow.get() };
                emitter.push(Stmt::Set(total.clone(), total.get().binary(BinaryOp::Add, widened)));
            }
        });
        for (one, total) in rows.contributions.iter().zip(totals) {
            let mut with_sum = Rewriter::default();
            with_sum.set_local(&self.sum, total.local.get());
            let reg = &one.accumulator.reg;
            let next = emitter.accumulated(BinaryOp::Add, reg.get(), &with_sum.expr(&one.term));
            emitter.push(Stmt::Set(reg.clone(), next));
        }
    }

    /// The steps whose weights share their bytes, from the block's term `first` on.
    fn emit_dots(&self, emitter: &mut Emitter, first: Index, rows: &SharingRows, sums: &[Reg]) {
        let depth = self.dot.types.depth;
        let lanes = sums[0].lanes * depth;
        let packed = self.load_weights(emitter, &first, rows, lanes);
        for step in 0..self.steps_per_byte {
            let weights = Vec::from_iter(packed.iter().map(|bytes| self.unpack(emitter, bytes, step)));
            for start in rows.starts {
                let run = Access::new(
                    &self.operand,
                    emitter.index(&(&start.operand + &first + step * depth)),
                    depth,
                );
                let operand =
                    emitter.named(Op { kind: OpKind::Runs(vec![run]), elem: self.operand.elem(), lanes });
                for (one, sum) in rows.contributions.iter().zip(sums) {
                    if one.accumulator.row == start.row {
                        let operands =
                            vec![sum.get(), operand.clone(), weights[one.accumulator.slot].clone()];
                        emitter.push(Stmt::Set(
                            sum.clone(),
                            Op { kind: OpKind::Dot(self.dot, 0, operands), ..sum.get() },
                        ));
                    }
                }
            }
        }
    }

    /// One vector for each slot of the tile.
    fn load_weights(
        &self,
        emitter: &mut Emitter,
        first: &Index,
        rows: &SharingRows,
        lanes: usize,
    ) -> Vec<Op> {
        let start = &rows.starts[0].weights + first / self.steps_per_byte * self.strip;
        let mut vectors = Vec::new();
        for slot in 0..rows.slots.len() {
            let at = emitter.index(&(&start + slot * lanes));
            if slot == 0 && rows.starts.len() > 1 {
                emitter.push(Stmt::Prefetch(Access::new(&self.weights, &at + AHEAD_BYTES, 1)));
            }
            let kind = OpKind::Load(Access::new(&self.weights, at, lanes));
            vectors.push(emitter.named(Op { kind, elem: self.weights.elem(), lanes }));
        }
        vectors
    }

    fn unpack(&self, emitter: &mut Emitter, bytes: &Op, step: usize) -> Op {
        let splat = |value: u8| Op::constant(Scalar::from_int(bytes.elem, value.into()), bytes.lanes);
        match step {
            _ if self.steps_per_byte == 1 => bytes.clone(),
            0 => emitter.named(bytes.clone().binary(BinaryOp::And, splat(15))),
            _ => emitter.named(bytes.clone().binary(BinaryOp::Shr, splat(4))),
        }
    }
}

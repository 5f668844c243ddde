//! Products whose weights are quantised in blocks: a float sum, each of whose terms scales an integer one.
//!
//! A tile holds both kinds of accumulator. Weights of four bits are unpacked in registers, once for all its rows.

use super::accumulate::Contribution;
use super::nest::{Fold, Nest};
use super::pack::{Packing, pack_constants};
use super::shape::{Lanes, Tiling};
use crate::lir::{Access, Op, OpKind, Reg, Stmt};
use crate::lower::{Emitter, is_vector_elem};
use crate::target::{BlockDot, Target};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Local, Rewriter, Scalar, Tensor, Value, Var};

/// The terms of a block that are written out; a longer one is a loop.
const UNROLLED_TERMS: usize = 32;

/// How far ahead a tile of several rows fetches weights, which the first of a strip's tiles would else wait for.
const AHEAD_BYTES: usize = 4096;

/// The integer sum in a fold's term, as it was found.
pub struct BlockProduct {
    dot: &'static BlockDot,
    sum: Expr,
    axis: Var,
    operand: Expr,
    weights: Expr,
}

/// The same with its weights packed. The term reads it from `result`.
#[derive(Clone)]
pub struct BlockSum {
    dot: &'static BlockDot,
    result: Local,
    terms: usize,
    /// The first element of the block.
    operand: Expr,
    /// The first byte of the block, for all the tile's columns.
    weights: (Value, Index),
    /// The columns that lie side by side.
    strip: usize,
    /// Steps of the instruction in one byte.
    steps_per_byte: usize,
}

fn widened_load(factor: &Expr) -> Option<Expr> {
    match factor.kind() {
        ExprKind::Cast(inner) if inner.as_load().is_some() => Some(inner.clone()),
        ExprKind::Cast(inner) if matches!(inner.kind(), ExprKind::Cast(load) if load.elem().is_storage()) => {
            widened_load(inner)
        }
        _ => None,
    }
}

impl BlockProduct {
    pub fn of(fold: &Fold, target: &Target) -> Option<BlockProduct> {
        let sums = Vec::from_iter(
            fold.term.all().into_iter().filter(|part| matches!(part.kind(), ExprKind::Reduce(..))),
        );
        let ([sum], [_], BinaryOp::Add) = (&sums[..], &fold.axes[..], fold.op) else { return None };
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let ([axis], (BinaryOp::Add, term)) = (&reduction.axes[..], reduction.as_simple()?) else {
            return None;
        };
        let (a, b) = term
            .as_binary(BinaryOp::Mul)
            .filter(|_| term.elem() == Elem::I32 && reduction.accumulators[0].initial.is(0.0))?;
        let (operand, weights) = (widened_load(a)?, widened_load(b)?);
        let (terms, data) = (axis.extent().as_usize()?, weights.as_load()?.0.data()?);
        let suits = |block: &&BlockDot| {
            let types = &block.dot.types;
            types.is_exact_for(data)
                && types.operands.contains(&operand.elem())
                && terms % (2 * types.depth) == 0
        };
        let is_dense = operand.as_load()?.1[0].stride(axis)?.is(1) && weights.constant_position().is_some();
        let is_plain = fold.guard.is(1.0)
            && fold.term.elem() == Elem::F32
            && fold.term.all().iter().all(|part| !matches!(part.kind(), ExprKind::Select(..)));
        let dot =
            target.block_dots.iter().find(suits).filter(|_| {
                is_dense && is_plain && (terms < UNROLLED_TERMS || terms % UNROLLED_TERMS == 0)
            })?;
        Some(BlockProduct { dot, sum: sum.clone(), axis: axis.clone(), operand, weights })
    }

    /// Two vectors of columns, and as many rows as leave room for their weights.
    pub fn tiling(&self, nest: &Nest, target: &Target) -> Option<Tiling> {
        let column =
            nest.axes.iter().rev().find(|axis| self.weights.uses(axis) && !self.operand.uses(axis))?;
        let row = nest
            .axes
            .iter()
            .filter(|axis| !self.weights.uses(axis))
            .max_by_key(|axis| axis.extent().nominal());
        nest.stores.iter().all(|store| is_vector_elem(store.array.elem())).then(|| Tiling {
            lanes: Lanes::Columns,
            column_axis: Some(column.clone()),
            registers: 2,
            row_axis: row.cloned(),
            rows: row.map_or(1, |_| if target.registers > 16 { 6 } else { 4 }),
            width: target.lanes,
            block_dot: Some(self.dot),
            ..Tiling::default()
        })
    }

    /// Packs the weights and their scales, by `order` and in strips of columns.
    pub fn arrange(&self, fold: &mut Fold, order: &[Var], column: &Var, padding: usize) -> Option<()> {
        let order = [order, &fold.axes].concat();
        let outer: Vec<Var> = order.iter().filter(|axis| self.weights.uses(axis)).cloned().collect();
        let (starts, offsets) = self
            .weights
            .constant_position()?
            .starts_and_steps(&outer, &[self.axis.clone(), column.clone()])?;
        let (terms, data) = (self.axis.extent().as_usize()?, self.weights.as_load()?.0.data()?);
        let columns = &offsets[..offsets.len() / terms];
        let steps = Vec::from_iter(offsets.iter().step_by(columns.len()).map(|&step| Some(step)));
        let (strip, depth) = (columns.len().next_multiple_of(padding), self.dot.dot.types.depth);
        let mut packed = Packing { starts: &starts, steps: &steps, columns, strip, depth }.apply(data);
        let steps_per_byte = if data.elem() == Elem::U4 { 2 } else { 1 };
        if steps_per_byte == 2 {
            let pairs =
                packed.data()?.bytes().chunks(2 * strip * depth).map(|pair| pair.split_at(strip * depth));
            let bytes = Vec::from_iter(
                pairs.flat_map(|(low, high)| low.iter().zip(high).map(|(low, high)| low & 15 | high << 4)),
            );
            packed = Value::constant(Tensor::from_bytes(Elem::U8, vec![bytes.len()], bytes)?);
        }

        let (result, mut rewriter) = (Local::new(Elem::I32), Rewriter::default());
        rewriter.set_expr(&self.sum, result.get());
        fold.term = rewriter.expr(&fold.term);
        pack_constants(fold, &order, column, padding);
        let block = Index::flatten(&Var::indices(&outer), &Var::extents(&outer));
        let weights = (packed, block * (terms * strip / steps_per_byte));
        let operand = Rewriter::at_origin(std::slice::from_ref(&self.axis)).expr(&self.operand);
        fold.block = Some(BlockSum { dot: self.dot, result, terms, operand, weights, strip, steps_per_byte });
        Some(())
    }
}

impl BlockSum {
    pub fn rewritten(&self, rewriter: &mut Rewriter) -> BlockSum {
        let weights = (self.weights.0.clone(), rewriter.index(&self.weights.1));
        BlockSum { operand: rewriter.expr(&self.operand), weights, ..self.clone() }
    }

    /// One step of the fold, with the sum of each row and the lanes of each strip.
    pub fn emit(emitter: &mut Emitter, rows: &[BlockSum], lanes: &[Var], all: &[Contribution]) {
        let numbered = Vec::from_iter(rows.iter().enumerate());
        for sharing in numbered.chunk_by(|(_, a), (_, b)| a.weights == b.weights) {
            let operands = Vec::from_iter(sharing.iter().map(|(row, sum)| (*row, sum.operand.clone())));
            let own = Vec::from_iter(
                all.iter().filter(|one| operands.iter().any(|(row, _)| *row == one.cell.0)).cloned(),
            );
            sharing[0].1.emit_rows(emitter, &operands, lanes, &own);
        }
    }

    /// For rows that share their weights, each with its number and the start of its block.
    fn emit_rows(
        &self,
        emitter: &mut Emitter,
        operands: &[(usize, Expr)],
        lanes: &[Var],
        all: &[Contribution],
    ) {
        let zero = Expr::zero(Elem::I32);
        let declare = |emitter: &mut Emitter| {
            Vec::from_iter(all.iter().map(|one| emitter.declare(&zero, Some(&lanes[one.cell.1]))))
        };
        let (totals, length) = (declare(emitter), self.terms.min(self.dot.span.unwrap_or(UNROLLED_TERMS)));
        let part = Var::new(self.terms / length);
        emitter.repeat(&part, |emitter| {
            let sums = if self.dot.span.is_some() { declare(emitter) } else { totals.clone() };
            for step in (0..length).step_by(self.dot.dot.types.depth * self.steps_per_byte) {
                self.emit_dots(emitter, part.index() * length + step, operands, &sums, lanes.len(), all);
            }
            for (total, sum) in totals.iter().zip(&sums).filter(|(total, sum)| total != sum) {
                let wide = Op { kind: OpKind::DotResult(&self.dot.dot, 0, vec![sum.get()]), ..sum.get() };
                emitter.push(Stmt::Set(total.clone(), total.get().binary(BinaryOp::Add, wide)));
            }
        });
        for (one, total) in all.iter().zip(totals) {
            let mut with_sum = Rewriter::default();
            with_sum.set_local(&self.result, total.local.get());
            let next = emitter.accumulated(BinaryOp::Add, one.accumulator.get(), &with_sum.expr(&one.term));
            emitter.push(Stmt::Set(one.accumulator.clone(), next));
        }
    }

    /// The steps whose weights share their bytes, from the term `first` on.
    fn emit_dots(
        &self,
        emitter: &mut Emitter,
        first: Index,
        operands: &[(usize, Expr)],
        sums: &[Reg],
        strips: usize,
        all: &[Contribution],
    ) {
        let (dot, width, depth) = (&self.dot.dot, sums[0].lanes, self.dot.dot.types.depth);
        let start = |load: &Expr| {
            load.as_load()
                .map(|(array, at)| (array.clone(), at[0].clone()))
                .expect("a block starts at a load")
        };
        let ((weights, block), count) = (self.weights.clone(), width * depth);
        let byte = |value: u8| Op::constant(Scalar::from_int(weights.elem(), value.into()), count);
        let mut load = |strip: usize| {
            let at = emitter.index(&(&block + &first / self.steps_per_byte * self.strip + strip * count));
            if strip == 0 && operands.len() > 1 {
                emitter.push(Stmt::Prefetch(Access::new(&weights, &at + AHEAD_BYTES, 1)));
            }
            emitter.named(Op {
                kind: OpKind::Load(Access::new(&weights, at, count)),
                elem: weights.elem(),
                lanes: count,
            })
        };
        let loaded = Vec::from_iter((0..strips).map(&mut load));
        for step in 0..self.steps_per_byte {
            let unpack = |packed: &Op| match (self.steps_per_byte, step) {
                (1, _) => packed.clone(),
                (_, 0) => emitter.named(packed.clone().binary(BinaryOp::And, byte(15))),
                _ => emitter.named(packed.clone().binary(BinaryOp::Shr, byte(4))),
            };
            let unpacked = Vec::from_iter(loaded.iter().map(unpack));
            for (row, (array, at)) in operands.iter().map(|(row, load)| (*row, start(load))) {
                let run = Access::new(&array, emitter.index(&(at + &first + step * depth)), depth);
                let run =
                    emitter.named(Op { kind: OpKind::Runs(vec![run]), elem: array.elem(), lanes: count });
                for (one, sum) in all.iter().zip(sums).filter(|(one, _)| one.cell.0 == row) {
                    let kind =
                        OpKind::Dot(dot, 0, vec![sum.get(), run.clone(), unpacked[one.cell.1].clone()]);
                    emitter.push(Stmt::Set(sum.clone(), Op { kind, ..sum.get() }));
                }
            }
        }
    }
}

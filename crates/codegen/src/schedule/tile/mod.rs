//! Emits one register tile: its accumulators, their reduction, and the stores with whatever is fused to them.
//!
//! [`Tile::emit`] does all three with plain arithmetic. A microkernel with an instruction of its own takes the first
//! and the last step from here.

mod accumulate;
mod joined;
mod stores;

pub use accumulate::{Accumulation, Contribution, FULL_TILE_ACCUMULATORS};

use super::nest::{Fold, Nest};
use super::value::Lanes;
use crate::lir::{Op, OpKind, Reg, Stmt};
use crate::lower::{Emitter, long_sums};
use kilnc_ir::{Expr, Index, Rewriter, Var};

#[derive(Clone)]
pub struct Tile<'a> {
    /// Its only free axes are `row` and `column`, which count from the tile's corner.
    pub nest: &'a Nest,
    pub row: &'a Var,
    pub column: &'a Var,
    pub lanes: Lanes,
    pub width: usize,
    pub steps: Stepping,
    /// Whether the tile's position along the rows is known, so that its guards fold.
    pub is_pinned: bool,
    /// The target's [`Costs::unrolled_rescaling`](crate::target::Costs::unrolled_rescaling).
    pub unrolled_rescaling: usize,
    /// An element to fetch into the cache at each step of the reduction.
    pub prefetch: Option<Expr>,
}

/// What the schedule says about the loop over the reduction.
#[derive(Clone, Copy, Default)]
pub struct Stepping {
    /// Neighbouring rows read the same elements at different steps of the innermost axis.
    pub shares_window: bool,
    /// Each turn of the loop takes a step from each of several parts of the axis.
    pub interleaves: bool,
    pub unrolls: bool,
    /// Whether the steps are then written out, and not left to the C compiler.
    pub is_unrolled_by_hand: bool,
}

/// The columns that one register of each row holds.
pub struct Slot {
    /// Counts from the tile's first column.
    pub column: Index,
    /// Runs over those columns, if they are the lanes of a vector.
    pub lane: Option<Var>,
}

#[derive(Clone)]
pub struct Accumulator {
    pub row: usize,
    pub slot: usize,
    pub reg: Reg,
}

/// The accumulators of a tile, row by row.
pub struct Accumulators {
    pub slots: Vec<Slot>,
    pub all: Vec<Accumulator>,
}

impl<'a> Tile<'a> {
    pub fn new(nest: &'a Nest, row: &'a Var, column: &'a Var, lanes: Lanes, width: usize) -> Tile<'a> {
        Tile {
            nest,
            row,
            column,
            lanes,
            width,
            steps: Stepping::default(),
            is_pinned: false,
            unrolled_rescaling: 0,
            prefetch: None,
        }
    }

    pub fn rows(&self) -> usize {
        self.row.extent().as_usize().expect("a tile has a fixed number of rows")
    }

    pub fn fold(&self) -> &'a Fold {
        self.nest.fold.as_ref().expect("a tile with accumulators has a fold")
    }

    pub fn emit(&self, emitter: &mut Emitter) {
        let Some(fold) = &self.nest.fold else {
            return self.emit_elementwise(emitter);
        };
        let mut accumulators = self.declare_accumulators(emitter, self.rows());
        self.accumulation().emit(emitter, &fold.axes, self.contributions(&accumulators));
        if self.lanes == Lanes::Reduction {
            for accumulator in &mut accumulators.all {
                accumulator.reg = combine_lanes(emitter, fold, &accumulator.reg);
            }
        }
        self.finish(emitter, &accumulators);
    }

    /// Declares them for `rows` rows. Any past the tile's own repeat its last.
    pub fn declare_accumulators(&self, emitter: &mut Emitter, rows: usize) -> Accumulators {
        let fold = self.fold();
        let slots = self.slots(emitter);
        let identity = Expr::from(fold.op.identity(fold.term.elem()).expect("a fold has an identity"));
        let reduced_lane = (self.lanes == Lanes::Reduction).then(|| emitter.new_lane(self.width));
        let mut all = Vec::new();
        for row in 0..rows {
            for (slot, Slot { lane, .. }) in slots.iter().enumerate() {
                let reg = emitter.declare(&identity, lane.as_ref().or(reduced_lane.as_ref()));
                all.push(Accumulator { row, slot, reg });
            }
        }
        Accumulators { slots, all }
    }

    /// What each accumulator takes at a step of the reduction, in the order in which they should take it.
    pub fn contributions(&self, accumulators: &Accumulators) -> Vec<Contribution> {
        let fold = self.fold();
        let mut in_order = accumulators.all.clone();
        if self.steps.shares_window || accumulators.slots.len() > self.rows() {
            // The operand of the inner direction stays in registers, so that must be the shorter one.
            in_order.sort_by_key(|accumulator| (accumulator.slot, accumulator.row));
        }
        let mut contributions = Vec::new();
        for accumulator in in_order {
            let row = accumulator.row.min(self.rows() - 1);
            let mut here = self.at(row.into(), &accumulators.slots[accumulator.slot]);
            let guard = here.expr(&fold.guard);
            if !guard.is(0.0) {
                let term = here.expr(&fold.term);
                let guard = guard.conjuncts();
                contributions.push(Contribution { accumulator, guard, term, partial: None, prefetch: None });
            }
        }
        // In the middle of a step, the prefetch delays no load that the first products wait for.
        let middle = contributions.len().saturating_sub(1) / 2;
        if let Some(contribution) = contributions.get_mut(middle) {
            contribution.prefetch = self.prefetch.clone();
        }
        contributions
    }

    pub fn accumulation(&self) -> Accumulation<'static> {
        let fold = self.fold();
        let lanes = if self.lanes == Lanes::Reduction { self.width } else { 1 };
        Accumulation {
            op: fold.op,
            lanes,
            steps: self.steps,
            unrolls_guards: self.is_pinned && !fold.guard.uses(self.column),
            chunk_length: long_sums::chunk_length(fold.op, &fold.term, &fold.axes, lanes),
            own_step: None,
        }
    }

    /// Places the nest's expressions at one row and one slot of the tile.
    pub fn at(&self, row: Index, slot: &Slot) -> Rewriter<'static> {
        Rewriter::binding(&[self.row.clone(), self.column.clone()], &[row, slot.column.clone()])
    }

    fn slots(&self, emitter: &mut Emitter) -> Vec<Slot> {
        let columns = self.column.extent();
        if self.lanes != Lanes::Columns {
            return (0..columns.range().max).map(|n| Slot { column: n.into(), lane: None }).collect();
        }
        let all_lanes = emitter.new_lane(self.width);
        let slot = |first: i64| {
            let count = (columns - first).least(self.width);
            let lane = if count.is(self.width as i64) { all_lanes.clone() } else { emitter.new_lane(count) };
            Slot { column: lane.index() + first, lane: Some(lane) }
        };
        (0..columns.range().max).step_by(self.width).map(slot).collect()
    }
}

fn combine_lanes(emitter: &mut Emitter, fold: &Fold, vector: &Reg) -> Reg {
    let total = Reg::new(fold.term.elem(), 1);
    let across = Op::scalar(OpKind::Across(fold.op, vector.get().into()), fold.term.elem());
    emitter.push(Stmt::Let(total.clone(), across));
    total
}

//! Emits the reduction of a whole tile as one loop nest, so that its accumulators share their loads.

use super::{Accumulator, Stepping};
use crate::lir::{Access, Op, Reg, Stmt};
use crate::lower::Emitter;
use crate::lower::long_sums::{self, Cut};
use crate::schedule::nest::{WIDEST_WINDOW, indices_in, merged};
use crate::schedule::stretches;
use crate::schedule::value::INTERLEAVED_PARTS;
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Rewriter, Scalar, Var};

/// The most updates of accumulators that are written out in place of a loop, and the most steps.
const MOST_WRITTEN_UPDATES: usize = 48;
const MOST_WRITTEN_STEPS: i64 = 4;
/// Asking the C compiler to unroll a shorter loop costs more in code than it saves.
const SHORTEST_UNROLLED_LOOP: i64 = 64;
/// This many accumulators keep two multipliers busy, so that the loop's own instructions start to count.
pub const FULL_TILE_ACCUMULATORS: usize = 10;

/// One accumulator's part of the reduction.
#[derive(Clone)]
pub struct Contribution {
    pub accumulator: Accumulator,
    /// The term counts where all of these hold.
    pub guard: Vec<Expr>,
    pub term: Expr,
    /// A lane variable past whose extent the lanes must keep their value.
    pub partial: Option<Var>,
    /// A load that is only to bring its element into the cache, and may be out of bounds.
    pub prefetch: Option<Expr>,
}

/// Emits one step of the reduction for all accumulators.
pub type Step<'a> = &'a dyn Fn(&mut Emitter, &[Contribution]);

#[derive(Clone, Copy)]
pub struct Accumulation<'a> {
    pub op: BinaryOp,
    /// The lanes that share the innermost axis; 1 if that axis is not vectorised.
    pub lanes: usize,
    pub steps: Stepping,
    /// Whether a guard that differs between accumulators may be resolved by unrolling.
    pub unrolls_guards: bool,
    /// The terms of a chunk of a long sum, until the loop over the chunks has been emitted.
    pub chunk_length: Option<i64>,
    /// A microkernel's own instructions, in place of plain arithmetic.
    pub own_step: Option<Step<'a>>,
}

impl Contribution {
    pub fn emit_prefetch(&self, emitter: &mut Emitter) {
        if let Some((array, at)) = self.prefetch.as_ref().and_then(Expr::as_load) {
            emitter.push(Stmt::Prefetch(Access::new(array, &at[0], 1)));
        }
    }

    fn exprs(&self) -> impl Iterator<Item = Expr> {
        self.guard.iter().chain([&self.term]).chain(&self.prefetch).cloned()
    }
}

/// Leaves out those whose guard the rewrite makes false.
fn rewritten(all: &[Contribution], rewriter: &mut Rewriter) -> Vec<Contribution> {
    let mut kept = Vec::new();
    for one in all {
        let guard = rewriter.expr(&Expr::every(one.guard.iter().cloned()));
        if !guard.is(0.0) {
            kept.push(Contribution {
                guard: guard.conjuncts(),
                term: rewriter.expr(&one.term),
                prefetch: one.prefetch.as_ref().map(|load| rewriter.expr(load)),
                ..one.clone()
            });
        }
    }
    kept
}

fn at_step(all: &[Contribution], axis: &Var, step: impl Into<Index>) -> Vec<Contribution> {
    rewritten(all, &mut Rewriter::binding(std::slice::from_ref(axis), &[step.into()]))
}

fn remove_guards(all: &mut [Contribution], settled: &[Expr]) {
    for one in all {
        one.guard.retain(|part| !settled.contains(part));
    }
}

impl Accumulation<'_> {
    /// Emits the loops over `axes`, and tests each guard as far out as it can be.
    pub fn emit(self, emitter: &mut Emitter, axes: &[Var], mut all: Vec<Contribution>) {
        let Some(first) = all.first() else { return };
        let mut common = first.guard.clone();
        common.retain(|part| all.iter().all(|one| one.guard.contains(part)));
        let mut testable = common.clone();
        testable.retain(|part| axes.iter().all(|axis| !part.uses(axis)) && emitter.lane_of(part).is_none());
        remove_guards(&mut all, &testable);
        emitter.when(&Expr::every(testable), |emitter| {
            // An uneven guard differs between the accumulators, or between the lanes of one.
            let mut uneven: Vec<Expr> = all.iter().flat_map(|one| one.guard.clone()).collect();
            uneven.retain(|part| !common.contains(part) || emitter.lane_of(part).is_some());
            if uneven.is_empty() || axes.is_empty() || self.unrolls_guards {
                self.emit_loops(emitter, axes, all, &uneven);
            } else {
                self.emit_inside_or_edge(emitter, axes, all, &uneven);
            }
        });
    }

    /// Tests once whether the whole tile is clear of the uneven guards, which most tiles are.
    fn emit_inside_or_edge(
        self,
        emitter: &mut Emitter,
        axes: &[Var],
        all: Vec<Contribution>,
        uneven: &[Expr],
    ) {
        let mut vars = axes.to_vec();
        vars.extend(uneven.iter().filter_map(|part| emitter.lane_of(part)));
        let is_inside = match emitter.holds_throughout(&Expr::every(uneven.iter().cloned()), &vars) {
            Some(condition) if emitter.lane_of(&condition).is_none() => loosest_removed(&condition),
            _ => false.into(),
        };
        let mut unguarded = all.clone();
        remove_guards(&mut unguarded, uneven);
        let tested = Accumulation { unrolls_guards: true, ..self };
        emitter.either(
            &is_inside,
            |emitter| tested.emit_loops(emitter, axes, unguarded, &[]),
            |emitter| tested.emit_loops(emitter, axes, all, &[]),
        );
    }

    fn emit_loops(self, emitter: &mut Emitter, axes: &[Var], mut all: Vec<Contribution>, uneven: &[Expr]) {
        let mut axes = axes.to_vec();
        if axes.len() > 1 && !self.steps.shares_window {
            let parts = Expr::all_in(all.iter().flat_map(Contribution::exprs));
            let mut rewriter = Rewriter::default();
            axes = merged(&axes, &indices_in(&parts), &mut rewriter);
            all = rewritten(&all, &mut rewriter);
        }
        let Some((axis, inner)) = axes.split_first() else {
            return self.emit_step(emitter, &all);
        };
        let is_innermost = inner.is_empty();
        let is_guarded = uneven.iter().any(|part| part.uses(axis));
        let short_extent = axis.extent().as_const().filter(|&extent| extent <= WIDEST_WINDOW);

        // A short axis that may be written out is not cut into chunks.
        let stays_whole = short_extent.is_some() && (is_guarded || is_innermost);
        if !stays_whole
            && let Some(length) = self.chunk_length
            && let Some(cut) = long_sums::cut(&axes, self.lanes, length)
        {
            return self.emit_chunks(emitter, cut, inner, &all);
        }
        if is_innermost && self.lanes > 1 {
            return self.emit_across_lanes(emitter, axis, &all);
        }
        if let Some(extent) = short_extent {
            let is_small =
                extent <= MOST_WRITTEN_STEPS && extent as usize * all.len() <= MOST_WRITTEN_UPDATES;
            if is_innermost && (self.steps.shares_window || is_guarded || is_small) {
                return self.write_out(emitter, axis, extent, &all);
            }
            if is_guarded {
                return self.emit_segments(emitter, axis, extent, inner, &all);
            }
        } else if self.steps.interleaves {
            return self.emit_interleaved(emitter, axis, &all);
        }
        // A step of dot products is so quick that the loop's own instructions count.
        if is_innermost && self.own_step.is_some() && 2 * all.len() <= MOST_WRITTEN_UPDATES {
            return self.emit_in_pairs(emitter, axis, &all);
        }
        let has_whole_turns = axis.extent().as_const().is_some_and(|extent| extent % MOST_WRITTEN_STEPS == 0);
        if is_innermost && self.steps.is_unrolled_by_hand && self.unrolls(&all) && has_whole_turns {
            let turn = Var::new(axis.extent() / MOST_WRITTEN_STEPS);
            let step = Var::new(MOST_WRITTEN_STEPS);
            let part = at_step(&all, axis, turn.index() * MOST_WRITTEN_STEPS + &step);
            return emitter
                .repeat(&turn, |emitter| self.write_out(emitter, &step, MOST_WRITTEN_STEPS, &part));
        }
        let is_long = axis.extent().nominal() >= SHORTEST_UNROLLED_LOOP;
        if is_innermost && is_long && self.unrolls(&all) {
            emitter.repeat_unrolled(axis, |emitter| self.emit(emitter, inner, all));
        } else {
            emitter.repeat(axis, |emitter| self.emit(emitter, inner, all));
        }
    }

    /// Only a tile that keeps the multipliers busy, with no test between them, gains from it.
    fn unrolls(&self, all: &[Contribution]) -> bool {
        let is_plain_product =
            |one: &Contribution| one.guard.is_empty() && one.term.as_binary(BinaryOp::Mul).is_some();
        self.steps.unrolls && all.len() >= FULL_TILE_ACCUMULATORS && all.iter().all(is_plain_product)
    }

    fn write_out(self, emitter: &mut Emitter, axis: &Var, extent: i64, all: &[Contribution]) {
        let steps: Vec<Vec<Contribution>> = (0..extent).map(|step| at_step(all, axis, step)).collect();
        if self.steps.shares_window {
            // Finishing one accumulator at a time keeps few loaded elements alive.
            let mut together = steps.concat();
            together
                .sort_by_key(|one| all.iter().position(|other| other.accumulator.reg == one.accumulator.reg));
            return self.emit(emitter, &[], together);
        }
        for (n, step) in steps.into_iter().enumerate() {
            if n > 0 && self.unrolls(&step) {
                emitter.push(Stmt::Fence);
            }
            self.emit(emitter, &[], step);
        }
    }

    fn emit_interleaved(self, emitter: &mut Emitter, axis: &Var, all: &[Contribution]) {
        let turn = Var::new(axis.extent() / INTERLEAVED_PARTS);
        let rest = Var::new(axis.extent() % INTERLEAVED_PARTS);
        let emit_at = |emitter: &mut Emitter, step: Index| self.emit(emitter, &[], at_step(all, axis, step));
        emitter.repeat(&turn, |emitter| {
            for part in 0..INTERLEAVED_PARTS {
                emit_at(emitter, turn.extent() * part + &turn);
            }
        });
        emitter.repeat(&rest, |emitter| emit_at(emitter, turn.extent() * INTERLEAVED_PARTS + &rest));
    }

    fn emit_in_pairs(self, emitter: &mut Emitter, axis: &Var, all: &[Contribution]) {
        for stretch in stretches::columns(axis.extent(), 2, 1) {
            let step = Var::new(&stretch.size);
            let part = at_step(all, axis, stretch.first() + &step);
            emitter.repeat(&stretch.tile, |emitter| self.emit(emitter, &[step], part));
        }
    }

    /// Each chunk is summed from zero in registers of its own, and then added to the accumulators.
    fn emit_chunks(self, emitter: &mut Emitter, mut cut: Cut, inner: &[Var], all: &[Contribution]) {
        let mut all = rewritten(all, &mut cut.rewriter);
        emitter.repeat(&cut.chunk, |emitter| {
            let mut additions = Vec::new();
            for one in &mut all {
                let part = Reg::new(one.term.elem(), one.accumulator.reg.lanes);
                emitter
                    .push(Stmt::Let(part.clone(), Op::constant(Scalar::zero(one.term.elem()), part.lanes)));
                let total = std::mem::replace(&mut one.accumulator.reg, part.clone());
                additions.push(Stmt::Set(total.clone(), total.get().binary(BinaryOp::Add, part.get())));
            }
            Accumulation { chunk_length: None, ..self }.emit(emitter, &outside(cut.step, inner), all);
            for addition in additions {
                emitter.push(addition);
            }
        });
    }

    /// Cuts the axis where the set of accumulators that take part changes.
    fn emit_segments(
        self,
        emitter: &mut Emitter,
        axis: &Var,
        extent: i64,
        inner: &[Var],
        all: &[Contribution],
    ) {
        let taking_part = |step: i64| -> Vec<(Reg, Vec<Expr>)> {
            at_step(all, axis, step).into_iter().map(|one| (one.accumulator.reg, one.guard)).collect()
        };
        let steps: Vec<i64> = (0..extent).collect();
        for segment in steps.chunk_by(|&a, &b| taking_part(a) == taking_part(b)) {
            let step = Var::new(segment.len());
            let mut part = at_step(all, axis, step.index() + segment[0]);
            // Intervals may not show what each single step did, and the same cut must not be tried again.
            let settled = taking_part(segment[0]);
            part.retain(|one| settled.iter().any(|(reg, _)| *reg == one.accumulator.reg));
            for (one, (_, guard)) in part.iter_mut().zip(settled) {
                one.guard = guard;
            }
            self.emit(emitter, &outside(step, inner), part);
        }
    }

    fn emit_across_lanes(self, emitter: &mut Emitter, axis: &Var, all: &[Contribution]) {
        for stretch in stretches::columns(axis.extent(), 1, self.lanes) {
            let lane = emitter.new_lane(&stretch.size);
            let mut part = at_step(all, axis, stretch.first() + &lane);
            if !stretch.size.is(self.lanes as i64) {
                for one in &mut part {
                    one.partial = Some(lane.clone());
                }
            }
            emitter.repeat(&stretch.tile, |emitter| self.emit_step(emitter, &part));
        }
    }

    fn emit_step(self, emitter: &mut Emitter, all: &[Contribution]) {
        if let Some(own_step) = self.own_step {
            return own_step(emitter, all);
        }
        emitter.expect(all.iter().map(|one| one.term.clone()));
        for one in all {
            one.emit_prefetch(emitter);
            self.emit_update(emitter, one);
        }
    }

    /// A guard that varies by lane selects the term, and any other skips the update.
    fn emit_update(self, emitter: &mut Emitter, one: &Contribution) {
        let (by_lane, uniform): (Vec<Expr>, Vec<Expr>) =
            one.guard.iter().cloned().partition(|part| emitter.lane_of(part).is_some());
        let identity = self.op.identity(one.term.elem()).expect("the operator of a fold has an identity");
        let term = Expr::every(by_lane).select(&one.term, identity);
        let reg = &one.accumulator.reg;
        let update = |emitter: &mut Emitter| {
            let mut next = emitter.accumulated(self.op, reg.get(), &term);
            if let Some(lane) = &one.partial {
                next = emitter.lanes_in_use(lane).select(next, reg.get());
            }
            emitter.push(Stmt::Set(reg.clone(), next));
        };
        if uniform.is_empty() { update(emitter) } else { emitter.when(&Expr::every(uniform), update) }
    }
}

/// The axes with one more outside them, unless that has a single step.
fn outside(outer: Var, inner: &[Var]) -> Vec<Var> {
    if outer.extent().is(1) { inner.to_vec() } else { [&[outer], inner].concat() }
}

/// Drops each inequality that another one implies.
pub fn loosest_removed(condition: &Expr) -> Expr {
    let implies = |a: &Expr, b: &Expr| match (a.kind(), b.kind()) {
        (ExprKind::NonNegative(a), ExprKind::NonNegative(b)) => a.is_at_most(b),
        _ => a == b,
    };
    let mut kept: Vec<Expr> = Vec::new();
    for part in condition.conjuncts() {
        if !kept.iter().any(|other| implies(other, &part)) {
            kept.retain(|other| !implies(&part, other));
            kept.push(part);
        }
    }
    Expr::every(kept)
}

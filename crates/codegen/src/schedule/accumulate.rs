//! Emits the reduction of a whole tile as one loop nest, so that its accumulators share their loads.

use super::nest::{indices_in, merged, widened_factors};
use super::shape::WIDEST_WINDOW;
use super::streams::STREAMS;
use crate::lir::{Access, Op, OpKind, Reg, Stmt};
use crate::lower::Emitter;
use crate::lower::long_sums::{self, Cut};
use crate::target::Dot;
use kilnc_ir::{BinaryOp, Expr, Index, Rewriter, Scalar, Value, Var};
use std::collections::HashMap;

/// Accumulator updates in one loop body, up to which a short innermost loop is unrolled.
const UNROLLED_UPDATES: usize = 48;

const SHORTEST_UNROLLED_LOOP: i64 = 64;

/// One accumulator's part of the reduction.
#[derive(Clone)]
pub struct Contribution {
    pub accumulator: Reg,
    /// Its row and strip in the tile.
    pub cell: (usize, usize),
    pub guard: Vec<Expr>,
    pub term: Expr,
    /// A lane variable past whose extent the lanes must keep their value.
    pub partial: Option<Var>,
    /// A load that is only to bring its element into the cache, and may be out of bounds.
    pub prefetch: Option<Expr>,
}

#[derive(Clone, Copy)]
pub struct Accumulation<'a> {
    pub op: BinaryOp,
    /// The lanes that share the innermost axis; 1 if that axis is not vectorised.
    pub lanes: usize,
    /// Whether neighbouring accumulators read the same elements at different steps of the innermost axis.
    pub slides: bool,
    /// Whether each turn of the loop takes a step from each of several parts of the axis.
    pub interleaves: bool,
    /// Whether a guard that differs between accumulators may be resolved by unrolling.
    pub unrolls_guards: bool,
    /// The terms of a partial sum, until the loop that starts those has been emitted.
    pub block_length: Option<i64>,
    /// An instruction, and the axis of the terms that it sums by itself.
    pub dot: Option<(&'static Dot, &'a Var)>,
}

fn at(all: &[Contribution], rewriter: &mut Rewriter) -> Vec<Contribution> {
    let rewrite = |one: &Contribution| {
        let guard = rewriter.expr(&Expr::every(one.guard.iter().cloned()));
        (!guard.is(0.0)).then(|| Contribution {
            guard: guard.conjuncts(),
            term: rewriter.expr(&one.term),
            prefetch: one.prefetch.as_ref().map(|load| rewriter.expr(load)),
            ..one.clone()
        })
    };
    all.iter().filter_map(rewrite).collect()
}

/// Whether wide vectors keep both multipliers busy, with no test between them.
fn is_full_tile(all: &[Contribution]) -> bool {
    all.len() >= 10
        && all.iter().all(|one| {
            one.accumulator.lanes >= 8 && one.guard.is_empty() && one.term.as_binary(BinaryOp::Mul).is_some()
        })
}

fn at_value(all: &[Contribution], axis: &Var, value: impl Into<Index>) -> Vec<Contribution> {
    at(all, &mut Rewriter::binding(std::slice::from_ref(axis), &[value.into()]))
}

impl Accumulation<'_> {
    pub fn emit(self, emitter: &mut Emitter, axes: &[Var], mut all: Vec<Contribution>) {
        let Some(first) = all.first() else { return };
        let common: Vec<Expr> = first
            .guard
            .iter()
            .filter(|&part| all.iter().all(|one| one.guard.contains(part)))
            .cloned()
            .collect();
        let mut ready = common.clone();
        ready.retain(|part| axes.iter().all(|axis| !part.uses(axis)) && emitter.lane_of(part).is_none());
        all.iter_mut().for_each(|one| one.guard.retain(|part| !ready.contains(part)));
        emitter.when(&Expr::every(ready), |emitter| {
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
        let clear =
            emitter.holds_throughout(&Expr::every(uneven.iter().cloned()), &vars).unwrap_or(false.into());
        let clear = if emitter.lane_of(&clear).is_some() { false.into() } else { loosest_removed(&clear) };
        let mut inside = all.clone();
        inside.iter_mut().for_each(|one| one.guard.retain(|part| !uneven.contains(part)));
        let resolved = Accumulation { unrolls_guards: true, ..self };
        emitter.either(
            &clear,
            |e| resolved.emit_loops(e, axes, inside, &[]),
            |e| resolved.emit_loops(e, axes, all, &[]),
        );
    }

    fn emit_loops(self, emitter: &mut Emitter, axes: &[Var], all: Vec<Contribution>, uneven: &[Expr]) {
        let (mut axes, mut all) = (axes.to_vec(), all);
        if axes.len() > 1 && !self.slides {
            let parts = Expr::all_in(
                all.iter().flat_map(|one| one.guard.iter().chain([&one.term]).chain(&one.prefetch)).cloned(),
            );
            let mut rewriter = Rewriter::default();
            axes = merged(&axes, &indices_in(&parts), &mut rewriter);
            all = at(&all, &mut rewriter);
        }
        let Some((axis, inner)) = axes.split_first() else { return self.emit_updates(emitter, &all) };
        let short = axis.extent().as_const().filter(|&extent| extent <= WIDEST_WINDOW);
        let is_guarded = uneven.iter().any(|part| part.uses(axis));
        let length = self.block_length.filter(|_| short.is_none() || !(is_guarded || inner.is_empty()));
        if let Some(cut) = length.and_then(|length| long_sums::cut(&axes, self.lanes, length)) {
            return self.emit_blocks(emitter, cut, inner, &all);
        } else if inner.is_empty() && self.lanes > 1 {
            return self.emit_across_lanes(emitter, axis, &all);
        }
        let is_small = |extent: i64| extent as usize * all.len() <= UNROLLED_UPDATES && extent <= 4;
        match short {
            Some(extent) if inner.is_empty() && (self.slides || is_guarded || is_small(extent)) => {
                let mut steps: Vec<Vec<Contribution>> =
                    (0..extent).map(|step| at_value(&all, axis, step)).collect();
                if self.slides {
                    // Finishing one accumulator at a time keeps few loaded elements alive.
                    let position =
                        |one: &Contribution| all.iter().position(|x| x.accumulator == one.accumulator);
                    steps = vec![steps.concat()];
                    steps[0].sort_by_key(position);
                }
                for (n, step) in steps.into_iter().enumerate() {
                    if n > 0 && self.dot.is_none() && is_full_tile(&step) {
                        emitter.push(Stmt::Fence);
                    }
                    self.emit(emitter, &[], step);
                }
            }
            Some(extent) if is_guarded => self.emit_segments(emitter, axis, extent, inner, &all),
            None if self.interleaves => {
                let (turn, rest) = (Var::new(axis.extent() / STREAMS), Var::new(axis.extent() % STREAMS));
                let step =
                    |emitter: &mut Emitter, at: Index| self.emit(emitter, &[], at_value(&all, axis, at));
                emitter.repeat(&turn, |emitter| {
                    (0..STREAMS).for_each(|part| step(emitter, turn.extent() * part + &turn))
                });
                emitter.repeat(&rest, |emitter| step(emitter, turn.extent() * STREAMS + &rest));
            }
            // A step of dot products is so quick that the loop's own instructions count.
            _ if self.dot.is_some() && inner.is_empty() && 2 * all.len() <= UNROLLED_UPDATES => {
                for piece in super::pieces::columns(axis.extent(), 2, 1) {
                    let step = Var::new(&piece.size);
                    let part = at_value(&all, axis, piece.first() + &step);
                    emitter.repeat(&piece.tile, |emitter| self.emit(emitter, &[step], part));
                }
            }
            _ if inner.is_empty()
                && self.dot.is_none()
                && axis.extent().nominal() >= SHORTEST_UNROLLED_LOOP
                && is_full_tile(&all) =>
            {
                emitter.repeat_unrolled(axis, |emitter| self.emit(emitter, inner, all))
            }
            _ => emitter.repeat(axis, |emitter| self.emit(emitter, inner, all)),
        }
    }

    fn emit_blocks(self, emitter: &mut Emitter, mut cut: Cut, inner: &[Var], all: &[Contribution]) {
        let mut all = at(all, &mut cut.rewriter);
        emitter.repeat(&cut.block, |emitter| {
            let mut sums = Vec::new();
            for one in &mut all {
                let part = Reg::new(one.term.elem(), one.accumulator.lanes);
                emitter
                    .push(Stmt::Let(part.clone(), Op::constant(Scalar::zero(one.term.elem()), part.lanes)));
                let total = std::mem::replace(&mut one.accumulator, part.clone());
                sums.push(Stmt::Set(total.clone(), total.get().binary(BinaryOp::Add, part.get())));
            }
            let steps = Some(cut.step).filter(|step| !step.extent().is(1));
            let axes: Vec<Var> = steps.into_iter().chain(inner.to_vec()).collect();
            Accumulation { block_length: None, ..self }.emit(emitter, &axes, all);
            sums.into_iter().for_each(|sum| emitter.push(sum));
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
            at_value(all, axis, step).into_iter().map(|one| (one.accumulator, one.guard)).collect()
        };
        let steps: Vec<i64> = (0..extent).collect();
        for segment in steps.chunk_by(|&a, &b| taking_part(a) == taking_part(b)) {
            let step = Var::new(segment.len());
            let axes: Vec<Var> =
                [step.clone()].into_iter().filter(|_| segment.len() > 1).chain(inner.to_vec()).collect();
            let mut part = at_value(all, axis, step.index() + segment[0]);
            // Intervals may not show what each single step did, and the same cut must not be tried again.
            let settled = taking_part(segment[0]);
            part.retain(|one| settled.iter().any(|(accumulator, _)| *accumulator == one.accumulator));
            part.iter_mut().zip(settled).for_each(|(one, (_, guard))| one.guard = guard);
            self.emit(emitter, &axes, part);
        }
    }

    fn emit_across_lanes(self, emitter: &mut Emitter, axis: &Var, all: &[Contribution]) {
        for piece in super::pieces::columns(axis.extent(), 1, self.lanes) {
            let lane = emitter.new_lane(&piece.size);
            let mut part = at_value(all, axis, piece.first() + &lane);
            if !piece.size.is(self.lanes as i64) {
                part.iter_mut().for_each(|one| one.partial = Some(lane.clone()));
            }
            emitter.repeat(&piece.tile, |emitter| self.emit_updates(emitter, &part));
        }
    }

    fn emit_prefetch(emitter: &mut Emitter, load: &Option<Expr>) {
        if let Some((array, at)) = load.as_ref().and_then(Expr::as_load) {
            emitter.push(Stmt::Prefetch(Access::new(array, &at[0], 1)));
        }
    }

    fn emit_dots(emitter: &mut Emitter, dot: &'static Dot, own: &Var, all: &[Contribution]) {
        let (rows, mut loaded) = (dot.rows().unwrap_or(1), HashMap::new());
        let starts = |one: &Contribution| {
            let vars: Vec<Var> = emitter.lane_of(&one.term).into_iter().chain([own.clone()]).collect();
            let mut corner = Rewriter::at_origin(&vars);
            (one.cell, widened_factors(&one.term).map(|(array, at)| (array.clone(), corner.index(at))))
        };
        let starts: HashMap<_, _> = all.iter().map(starts).collect();
        for Contribution { accumulator, cell: (row, strip), prefetch, .. } in all {
            Self::emit_prefetch(emitter, prefetch);
            let [(array, _), (weights, first)] = &starts[&(*row, *strip)];
            let lanes = accumulator.lanes * 4 / array.elem().bytes();
            let mut load = |array: &Value, at: Vec<Index>, count: usize| {
                let op = loaded.entry((array.clone(), at.clone())).or_insert_with(|| {
                    let mut runs: Vec<Access> =
                        at.iter().map(|at| Access::new(array, emitter.index(at), count)).collect();
                    let kind = if count == lanes { OpKind::Load(runs.remove(0)) } else { OpKind::Runs(runs) };
                    emitter.named(Op { kind, elem: array.elem(), lanes })
                });
                op.clone()
            };
            let runs = (0..rows).map(|n| starts[&(row / rows * rows + n, *strip)][0].1.clone()).collect();
            let mut operands = vec![accumulator.get(), load(array, runs, dot.types.depth)];
            let parts = (0..accumulator.lanes * dot.types.depth).step_by(lanes);
            operands.extend(parts.map(|offset| load(weights, vec![first + offset], lanes)));
            let kind = OpKind::Dot(dot, row % rows, operands);
            emitter.push(Stmt::Set(accumulator.clone(), Op { kind, ..accumulator.get() }));
        }
    }

    fn emit_updates(self, emitter: &mut Emitter, all: &[Contribution]) {
        if let Some((dot, own)) = self.dot {
            return Self::emit_dots(emitter, dot, own, all);
        }
        emitter.expect(all.iter().map(|one| one.term.clone()));
        for Contribution { accumulator, guard, term, partial, prefetch, .. } in all {
            Self::emit_prefetch(emitter, prefetch);
            let (varying, uniform): (Vec<Expr>, Vec<Expr>) =
                guard.iter().cloned().partition(|part| emitter.lane_of(part).is_some());
            let identity = self.op.identity(term.elem()).expect("the operator of a fold has an identity");
            let term = Expr::every(varying).select(term, identity);
            let update = |emitter: &mut Emitter| {
                let mut next: Op = emitter.accumulated(self.op, accumulator.get(), &term);
                if let Some(lane) = partial {
                    next = emitter.lanes_in_use(lane).select(next, accumulator.get());
                }
                emitter.push(Stmt::Set(accumulator.clone(), next));
            };
            if uniform.is_empty() { update(emitter) } else { emitter.when(&Expr::every(uniform), update) }
        }
    }
}

/// Drops each inequality that another one implies.
pub fn loosest_removed(condition: &Expr) -> Expr {
    let mut kept: Vec<Expr> = Vec::new();
    let implies = |a: &Expr, b: &Expr| match (a.kind(), b.kind()) {
        (kilnc_ir::ExprKind::NonNegative(a), kilnc_ir::ExprKind::NonNegative(b)) => a.is_at_most(b),
        _ => a == b,
    };
    for part in condition.conjuncts() {
        if !kept.iter().any(|other| implies(other, &part)) {
            kept.retain(|other| !implies(&part, other));
            kept.push(part);
        }
    }
    Expr::every(kept)
}

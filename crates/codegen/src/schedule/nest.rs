//! A loop nest over flat arrays, and the normal form in which schedules look at it.

use kilnc_ir::{
    Atom, BinaryOp, Contraction, Expr, ExprKind, Index, Local, NotAContraction, Rewriter, Value, Var,
};
use std::cmp::Reverse;
use std::collections::HashSet;

/// The widest window that is unrolled so that neighbouring rows share their loads.
pub const WIDEST_WINDOW: i64 = 7;

/// Stores at every point of the axes. The points are independent: no two touch an element that one writes.
#[derive(Clone)]
pub struct Nest {
    pub axes: Vec<Var>,
    pub fold: Option<Fold>,
    pub stores: Vec<Store>,
}

#[derive(Clone)]
pub struct Store {
    pub array: Value,
    pub at: Index,
    pub value: Expr,
}

/// The nest's main reduction, which may be reordered. The stores read its result from `result`.
#[derive(Clone)]
pub struct Fold {
    pub op: BinaryOp,
    pub axes: Vec<Var>,
    /// Where this is false the term changes nothing, and must not be evaluated.
    pub guard: Expr,
    pub term: Expr,
    pub result: Local,
    /// Where the operands start that a microkernel loads by itself. They follow every rewrite of the nest.
    pub starts: Vec<Index>,
    /// Whether its weights are packed in one way whatever the schedule, so that other kernels can read them too.
    pub has_fixed_layout: bool,
}

/// A load that slides along the rows, as in a depthwise convolution.
#[derive(Clone, Copy)]
pub struct Window {
    /// The steps of the fold's last axis.
    pub width: i64,
    /// How many of those the next row lies ahead.
    pub step: i64,
}

/// The points of the axes, at typical sizes.
pub fn nominal_points(axes: &[Var]) -> f64 {
    axes.iter().map(|axis| axis.extent().nominal() as f64).product()
}

/// The typical extent of an axis that a tile may lack.
pub fn nominal_extent(axis: Option<&Var>) -> usize {
    axis.map_or(1, |axis| axis.extent().nominal().max(1) as usize)
}

/// Whether an expression varies along an axis that a tile may lack.
pub fn varies_along(expr: &Expr, axis: Option<&Var>) -> bool {
    axis.is_some_and(|axis| expr.uses(axis))
}

/// Whether one step of the axis moves to the next element.
pub fn is_contiguous(at: &Index, axis: &Var) -> bool {
    at.stride(axis).is_some_and(|stride| stride.is(1))
}

impl Store {
    pub fn rewritten(&self, rewriter: &mut Rewriter) -> Store {
        Store { array: self.array.clone(), at: rewriter.index(&self.at), value: rewriter.expr(&self.value) }
    }
}

impl Fold {
    pub fn contraction(&self) -> Result<Contraction<'_>, NotAContraction> {
        Contraction::of_term(self.op, &self.axes, &self.term)
    }

    pub fn loads(&self) -> Vec<Expr> {
        self.term.all().into_iter().filter(|part| part.as_load().is_some()).collect()
    }

    /// The loads of constants that can be laid out again in any order.
    pub fn packable_loads(&self) -> Vec<Expr> {
        self.term.all().into_iter().filter(|part| part.constant_position().is_some()).collect()
    }

    /// The factor of a product that varies by column, and is the same for all rows.
    pub fn column_factor(&self, row: &Var, column: &Var) -> Option<&Expr> {
        let (left, right) = self.term.as_binary(BinaryOp::Mul)?;
        [right, left].into_iter().find(|factor| factor.uses(column) && !factor.uses(row))
    }

    /// How the load at this position slides along the rows, if it does.
    pub fn window_of(&self, at: &Index, row: &Var) -> Option<Window> {
        let axis = self.axes.last()?;
        let width = axis.extent().as_const()?;
        let row_stride = at.stride(row)?;
        if width > WIDEST_WINDOW || row_stride.is(0) {
            return None;
        }
        let stride = at.stride(axis)?;
        let step = (1..width).find(|&step| &stride * step == row_stride)?;
        Some(Window { width, step })
    }

    fn rewritten(&self, rewriter: &mut Rewriter) -> Fold {
        Fold {
            guard: rewriter.expr(&self.guard),
            term: rewriter.expr(&self.term),
            starts: rewriter.indices(&self.starts),
            ..self.clone()
        }
    }

    /// Orders the axes as the first operand that is no constant lies in memory.
    fn order_axes(&mut self) {
        for load in self.loads() {
            if let Some((array, at)) = load.as_load()
                && array.data().is_none()
            {
                self.axes.sort_by_cached_key(|axis| Reverse(distance(&at[0], axis)));
                return;
            }
        }
    }
}

impl Nest {
    /// Splits axes that are divided, orders them as memory is, and merges those that are contiguous everywhere.
    pub fn new(mut axes: Vec<Var>, stores: Vec<Store>) -> Nest {
        axes.retain(|axis| !axis.extent().is(1));
        let mut nest = Nest { axes, fold: None, stores };
        nest.extract_fold();
        while let Some(split) = nest.with_an_axis_split() {
            nest = split;
        }
        let written = nest.stores[0].at.clone();
        nest.axes.sort_by_cached_key(|axis| Reverse(distance(&written, axis)));
        if let Some(fold) = &mut nest.fold {
            fold.order_axes();
        }
        let mut rewriter = Rewriter::default();
        nest.axes = merged(&nest.axes, &nest.indices(), &mut rewriter);
        nest.rewritten(&mut rewriter)
    }

    pub fn rewritten(&self, rewriter: &mut Rewriter) -> Nest {
        let stores = self.stores.iter().map(|store| store.rewritten(rewriter)).collect();
        let fold = self.fold.as_ref().map(|fold| fold.rewritten(rewriter));
        Nest { axes: self.axes.clone(), fold, stores }
    }

    /// The nest with a value for one axis, which is no longer among its axes.
    pub fn at(&self, axis: &Var, value: Index) -> Nest {
        let mut nest = self.rewritten(&mut Rewriter::binding(std::slice::from_ref(axis), &[value]));
        nest.axes.retain(|other| other != axis);
        nest
    }

    /// Every part of the values that are stored. With a fold, they are its epilogue.
    pub fn stored_parts(&self) -> Vec<Expr> {
        Expr::all_in(self.stores.iter().map(|store| store.value.clone()))
    }

    /// Every part of the nest.
    pub fn exprs(&self) -> Vec<Expr> {
        let of_stores = self.stores.iter().flat_map(|store| [Expr::from(&store.at), store.value.clone()]);
        let of_fold = self.fold.iter().flat_map(|fold| [fold.guard.clone(), fold.term.clone()]);
        Expr::all_in(of_stores.chain(of_fold))
    }

    fn indices(&self) -> Vec<Index> {
        indices_in(&self.exprs())
    }

    /// Takes out the first reduction over loads that may be reordered and that no condition guards.
    fn extract_fold(&mut self) {
        let mut pending: Vec<Expr> = self.stores.iter().map(|store| store.value.clone()).collect();
        let mut seen = HashSet::new();
        while let Some(expr) = pending.pop() {
            if !seen.insert(expr.clone()) {
                continue;
            }
            match expr.kind() {
                ExprKind::Select(condition, ..) => pending.push(condition.clone()),
                ExprKind::Reduce(reduction, _) => {
                    let Some((op, term)) = reduction.as_simple() else { continue };
                    let is_box = reduction.axes.iter().all(|axis| axis.extent().is_size());
                    if !is_box || !reads_memory(term) {
                        continue;
                    }
                    let result = Local::new(term.elem());
                    let (guard, term) = unguarded(op, term);
                    let mut rewriter = Rewriter::default();
                    rewriter
                        .set_expr(&expr, with_initial(op, &reduction.accumulators[0].initial, result.get()));
                    *self = self.rewritten(&mut rewriter);
                    let axes = reduction.axes.clone();
                    self.fold = Some(Fold {
                        op,
                        axes,
                        guard,
                        term,
                        result,
                        starts: Vec::new(),
                        has_fixed_layout: false,
                    });
                    return;
                }
                // A quantised layer may end by looking its result up in a table, so only constants are entered.
                ExprKind::Load(array, _) if array.data().is_none() => {}
                ExprKind::Index(_) | ExprKind::NonNegative(_) => {}
                _ => pending.extend(expr.children().into_iter().rev()),
            }
        }
    }

    /// Writes one axis as `outer * factor + inner`, where that frees `outer` of a division.
    fn with_an_axis_split(&self) -> Option<Nest> {
        let all_divisions = divisions(&self.indices());
        let fold_axes = self.fold.iter().flat_map(|fold| &fold.axes);
        for axis in self.axes.iter().chain(fold_axes) {
            let involved =
                Vec::from_iter(all_divisions.iter().filter(|division| division.dividend.uses(axis)));
            for factor in involved.iter().filter_map(|division| division.period_along(axis)) {
                let outer = Var::new(axis.extent() / &factor);
                let inner = Var::new(factor);
                let split = self.split(axis, &outer, &inner);
                let remaining = divisions(&split.indices());
                if remaining.iter().filter(|division| division.dividend.uses(&outer)).count() < involved.len()
                {
                    return Some(split);
                }
            }
        }
        None
    }

    fn split(&self, axis: &Var, outer: &Var, inner: &Var) -> Nest {
        let joined = outer.index() * inner.extent() + inner;
        let mut split = self.rewritten(&mut Rewriter::binding(std::slice::from_ref(axis), &[joined]));
        let replace_in = |axes: &mut Vec<Var>| {
            if let Some(position) = axes.iter().position(|other| other == axis) {
                axes.splice(position..=position, [outer.clone(), inner.clone()]);
            }
        };
        replace_in(&mut split.axes);
        if let Some(fold) = &mut split.fold {
            replace_in(&mut fold.axes);
        }
        split
    }
}

fn reads_memory(expr: &Expr) -> bool {
    expr.all().iter().any(|part| part.as_load().is_some())
}

fn with_initial(op: BinaryOp, initial: &Expr, result: Expr) -> Expr {
    if initial.as_const() == op.identity(result.elem()) { result } else { initial.binary(op, &result) }
}

/// `(guard, core)` where the term is `core` under the guard, and the reduction's identity elsewhere.
fn unguarded(op: BinaryOp, term: &Expr) -> (Expr, Expr) {
    let identity = op.identity(term.elem());
    match term.kind() {
        ExprKind::Select(guard, core, otherwise) if otherwise.as_const() == identity => {
            let (inner_guard, inner) = unguarded(op, core);
            // The inner guard may only be evaluated under the outer one, unless it reads nothing.
            if reads_memory(&inner_guard) {
                (guard.clone(), core.clone())
            } else {
                (guard.and(inner_guard), inner)
            }
        }
        ExprKind::Cast(inner) if op == BinaryOp::Add => {
            let (guard, core) = unguarded(op, inner);
            (guard, core.cast(term.elem()))
        }
        ExprKind::Binary(BinaryOp::Mul, left, right) if op == BinaryOp::Add => {
            let (left_guard, left_core) = unguarded(op, left);
            let (right_guard, right_core) = unguarded(op, right);
            // Zero times infinity is NaN, so padding may be skipped only beside finite weights.
            if !left_guard.is(1.0) && is_finite(right) {
                (left_guard, left_core * right)
            } else if !right_guard.is(1.0) && is_finite(left) {
                (right_guard, left * right_core)
            } else {
                (true.into(), term.clone())
            }
        }
        _ => (true.into(), term.clone()),
    }
}

fn is_finite(expr: &Expr) -> bool {
    match expr.kind() {
        _ if !expr.elem().is_float() => true,
        ExprKind::Const(value) => value.to_f64().is_finite(),
        ExprKind::Load(array, _) => array.data().is_some_and(kilnc_ir::Tensor::is_finite),
        ExprKind::Cast(inner) => inner.elem().bytes() <= expr.elem().bytes() && is_finite(inner),
        _ => false,
    }
}

pub fn indices_in(exprs: &[Expr]) -> Vec<Index> {
    exprs.iter().flat_map(Expr::indices).cloned().collect()
}

/// A quotient or a remainder in a subscript.
struct Division {
    dividend: Index,
    divisor: Index,
}

impl Division {
    /// The steps of the axis after which the quotient rises by one, if they divide the axis into several runs.
    fn period_along(&self, axis: &Var) -> Option<Index> {
        let stride = self.dividend.stride(axis).filter(|stride| stride.range().min > 0)?;
        let period = &self.divisor / &stride;
        let is_even = self.divisor.is_multiple_of(&stride) && axis.extent().is_multiple_of(&period);
        let is_proper = period.is_size() && !period.is(1) && period != *axis.extent();
        (is_even && is_proper).then_some(period)
    }
}

fn divisions(indices: &[Index]) -> Vec<Division> {
    let mut found = Vec::new();
    for index in indices {
        index.any_atom(&mut |atom| {
            if let Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) = atom {
                found.push(Division { dividend: dividend.clone(), divisor: divisor.clone() });
            }
            false
        });
    }
    found
}

/// How far one step of the axis moves in memory; irregular or no movement counts as the farthest.
fn distance(at: &Index, axis: &Var) -> i64 {
    at.stride(axis).map(|stride| stride.nominal().abs()).filter(|&step| step > 0).unwrap_or(i64::MAX)
}

/// Merges neighbouring axes along which every index moves as along one, and tells the rewriter.
pub fn merged(axes: &[Var], indices: &[Index], rewriter: &mut Rewriter) -> Vec<Var> {
    let continues = |outer: &Var, inner: &Var| {
        indices.iter().all(|index| match (index.stride(outer), index.stride(inner)) {
            (Some(far), Some(near)) => far == near * inner.extent(),
            _ => false,
        })
    };
    let join = |run: &[Var]| match run {
        [only] => only.clone(),
        _ => {
            let whole = Var::new(Index::product(run.iter().map(Var::extent)));
            // Every index moves along the whole as it did along the last axis.
            for (n, axis) in run.iter().enumerate() {
                rewriter.set_var(axis, if n + 1 == run.len() { whole.index() } else { 0.into() });
            }
            whole
        }
    };
    axes.chunk_by(continues).map(join).collect()
}

/// The row-major position of a point of the axes.
pub fn position_in(axes: &[Var]) -> Index {
    Index::flatten(&Var::indices(axes), &Var::extents(axes))
}

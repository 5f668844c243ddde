//! A loop nest over flat arrays, and the normal form in which schedules look at it.

use super::scaled_blocks::BlockSum;
use kilnc_ir::{Atom, BinaryOp, Expr, ExprKind, Index, Local, Rewriter, Value, Var};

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
    /// An integer sum that each term scales.
    pub block: Option<BlockSum>,
}

/// The arrays and positions of a term that was arranged for a dot instruction: the operand's, then the weights'.
pub fn widened_factors(term: &Expr) -> [(&Value, &Index); 2] {
    fn load(factor: &Expr) -> Option<(&Value, &Index)> {
        match factor.kind() {
            ExprKind::Load(array, at) => Some((array, &at[0])),
            ExprKind::Cast(inner) | ExprKind::Binary(_, inner, _) => load(inner),
            _ => None,
        }
    }
    let factors = term.as_binary(BinaryOp::Mul).and_then(|(a, b)| Some([load(a)?, load(b)?]));
    factors.expect("the term is a product of two widened loads")
}

pub fn nominal_points(axes: &[Var]) -> f64 {
    axes.iter().map(|axis| axis.extent().nominal() as f64).product()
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
        nest.axes.sort_by_cached_key(|axis| std::cmp::Reverse(distance(&written, axis)));
        if let Some(fold) = &mut nest.fold {
            let streamed = fold.term.all().into_iter().find_map(|part| {
                part.as_load().filter(|(array, _)| array.data().is_none()).map(|(_, at)| at[0].clone())
            });
            if let Some(streamed) = streamed {
                fold.axes.sort_by_cached_key(|axis| std::cmp::Reverse(distance(&streamed, axis)));
            }
        }
        let indices = nest.indices();
        let mut rewriter = Rewriter::default();
        nest.axes = merged(&nest.axes, &indices, &mut rewriter);
        nest.rewritten(&mut rewriter)
    }

    pub fn rewritten(&self, rewriter: &mut Rewriter) -> Nest {
        let store = |store: &Store| Store {
            array: store.array.clone(),
            at: rewriter.index(&store.at),
            value: rewriter.expr(&store.value),
        };
        let stores = self.stores.iter().map(store).collect();
        let fold = self.fold.as_ref().map(|fold| Fold {
            guard: rewriter.expr(&fold.guard),
            term: rewriter.expr(&fold.term),
            block: fold.block.as_ref().map(|block| block.rewritten(rewriter)),
            ..fold.clone()
        });
        Nest { axes: self.axes.clone(), fold, stores }
    }

    /// The nest with a value for one axis, which is no longer among its axes.
    pub fn at(&self, axis: &Var, value: Index) -> Nest {
        let mut nest = self.rewritten(&mut Rewriter::binding(std::slice::from_ref(axis), &[value]));
        nest.axes.retain(|other| other != axis);
        nest
    }

    pub fn exprs(&self) -> Vec<Expr> {
        let stores = self.stores.iter().flat_map(|store| [Expr::from(&store.at), store.value.clone()]);
        Expr::all_in(stores.chain(self.fold.iter().flat_map(|fold| [fold.guard.clone(), fold.term.clone()])))
    }

    fn indices(&self) -> Vec<Index> {
        indices_in(&self.exprs())
    }

    /// Takes out the first reduction over loads that may be reordered and that no condition guards.
    fn extract_fold(&mut self) {
        let mut pending: Vec<Expr> = self.stores.iter().map(|store| store.value.clone()).collect();
        let mut seen = std::collections::HashSet::new();
        while let Some(expr) = pending.pop() {
            match expr.kind() {
                _ if !seen.insert(expr.clone()) => {}
                ExprKind::Select(condition, ..) => pending.push(condition.clone()),
                ExprKind::Reduce(reduction, _) => {
                    let Some((op, term)) = reduction.as_simple() else { continue };
                    let is_box = reduction.axes.iter().all(|axis| axis.extent().is_size());
                    if !is_box || term.all().iter().all(|part| part.as_load().is_none()) {
                        continue;
                    }
                    let (result, (guard, term)) = (Local::new(term.elem()), unguarded(op, term));
                    let mut rewriter = Rewriter::default();
                    rewriter
                        .set_expr(&expr, with_initial(op, &reduction.accumulators[0].initial, result.get()));
                    *self = self.rewritten(&mut rewriter);
                    self.fold =
                        Some(Fold { op, axes: reduction.axes.clone(), guard, term, result, block: None });
                    return;
                }
                // A quantised layer may end by looking its result up in a table.
                ExprKind::Load(array, _) if array.data().is_none() => {}
                ExprKind::Index(_) | ExprKind::NonNegative(_) => {}
                _ => pending.extend(expr.children().into_iter().rev()),
            }
        }
    }

    /// Writes one axis as `outer * factor + inner`, where that frees `outer` of a division.
    fn with_an_axis_split(&self) -> Option<Nest> {
        let before = divisions(&self.indices());
        let fold_axes = self.fold.iter().flat_map(|fold| &fold.axes);
        for axis in self.axes.iter().chain(fold_axes) {
            let involved = before.iter().filter(|(dividend, _)| dividend.uses(axis));
            for (dividend, divisor) in involved.clone() {
                let Some(stride) = dividend.stride(axis).filter(|stride| stride.range().min > 0) else {
                    continue;
                };
                let factor = divisor / &stride;
                let divides = divisor.is_multiple_of(&stride) && axis.extent().is_multiple_of(&factor);
                if !divides || !factor.is_size() || factor.is(1) || factor == *axis.extent() {
                    continue;
                }
                let (outer, inner) = (Var::new(axis.extent() / &factor), Var::new(&factor));
                let joined = outer.index() * &factor + &inner;
                let mut split = self.rewritten(&mut Rewriter::binding(std::slice::from_ref(axis), &[joined]));
                let after = divisions(&split.indices());
                if after.iter().filter(|(dividend, _)| dividend.uses(&outer)).count()
                    < involved.clone().count()
                {
                    for axes in
                        [&mut split.axes].into_iter().chain(split.fold.iter_mut().map(|f| &mut f.axes))
                    {
                        if let Some(position) = axes.iter().position(|other| other == axis) {
                            axes.splice(position..=position, [outer.clone(), inner.clone()]);
                        }
                    }
                    return Some(split);
                }
            }
        }
        None
    }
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
            match inner_guard.all().iter().any(|part| part.as_load().is_some()) {
                true => (guard.clone(), core.clone()),
                false => (guard.and(inner_guard), inner),
            }
        }
        ExprKind::Cast(inner) if op == BinaryOp::Add => {
            let (guard, core) = unguarded(op, inner);
            (guard, core.cast(term.elem()))
        }
        ExprKind::Binary(BinaryOp::Mul, a, b) if op == BinaryOp::Add => {
            let ((guard_a, core_a), (guard_b, core_b)) = (unguarded(op, a), unguarded(op, b));
            // Zero times infinity is NaN, so padding may be skipped only beside finite weights.
            match (guard_a.is(1.0), guard_b.is(1.0)) {
                (false, _) if is_finite(b) => (guard_a, core_a * b),
                (_, false) if is_finite(a) => (guard_b, a * core_b),
                _ => (true.into(), term.clone()),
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

fn divisions(indices: &[Index]) -> Vec<(Index, Index)> {
    let mut found = Vec::new();
    for index in indices {
        index.any_atom(&mut |atom| {
            if let Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) = atom {
                found.push((dividend.clone(), divisor.clone()));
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
            for (n, axis) in run.iter().enumerate() {
                rewriter.set_var(axis, if n + 1 == run.len() { whole.index() } else { 0.into() });
            }
            whole
        }
    };
    axes.chunk_by(continues).map(join).collect()
}

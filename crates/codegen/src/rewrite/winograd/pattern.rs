//! Finds the three-tap windows of a contraction with constant weights.

use kilnc_ir::{BinaryOp, Compute, Elem, Expr, ExprKind, Index, Value, Var};

/// One subscript of the data is `axis + tap + origin`, and the weights follow `tap` but not `axis`.
pub struct Window {
    pub axis: Var,
    pub tap: Var,
    pub subscript: usize,
    pub origin: Index,
    /// Conditions on the position `axis + tap`, past which the data counts as zero.
    pub guards: Vec<Expr>,
}

pub struct Convolution {
    pub sum: Expr,
    pub data: Value,
    pub at: Vec<Index>,
    pub weight: Expr,
    /// In the order of the data's subscripts.
    pub windows: Vec<Window>,
    /// The reduced axes and the guards that belong to no window.
    pub reduced: Vec<Var>,
    pub guards: Vec<Expr>,
}

impl Convolution {
    pub fn find(compute: &Compute) -> Option<Convolution> {
        let [result] = &compute.results[..] else { return None };
        let parts = result.all();
        let mut sums = parts.iter().filter(|part| matches!(part.kind(), ExprKind::Reduce(..)));
        let sum = sums.next().filter(|sum| sum.elem() == Elem::F32 && sums.next().is_none())?;
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let (BinaryOp::Add, term) = reduction.as_simple()? else { return None };
        let (a, b) = term.as_binary(BinaryOp::Mul).filter(|_| reduction.accumulators[0].initial.is(0.0))?;
        let is_weight = |factor: &Expr| crate::schedule::is_packable(&flat_load(factor));
        let (padded, weight) = [(a, b), (b, a)].into_iter().find(|(_, weight)| is_weight(weight))?;
        let (mut guards, load) = match padded.kind() {
            ExprKind::Select(guard, load, border) if border.is(0.0) => (guard.conjuncts(), load),
            _ => (Vec::new(), padded),
        };
        let (data, at) = load.as_load()?;
        let is_guarded = |part: &Expr| matches!(part.kind(), ExprKind::Select(_, a, b) if a.contains(sum) || b.contains(sum));
        if at.iter().any(Index::reads_data) || !reduction.axes.iter().all(|axis| axis.extent().is_size()) {
            return None;
        }
        if parts.iter().any(is_guarded)
            && !data.holds(at).conjuncts().iter().all(|needed| guards.contains(needed))
        {
            return None;
        }
        let mut windows = Vec::new();
        // The last subscript is left for the vectors to run along.
        let last = data.shape().iter().rposition(|extent| !extent.is(1))?;
        for subscript in 0..last {
            let taps = reduction.axes.iter().filter(|tap| tap.extent().is(3) && weight.uses(tap));
            let mut pairs = taps.flat_map(|tap| compute.axes.iter().map(move |axis| (axis, tap)));
            let Some((axis, tap)) = pairs.find(|(axis, tap)| (&at[subscript] - *axis - *tap).is_size())
            else {
                continue;
            };
            let is_involved = |index: &Index| index.uses(axis) || index.uses(tap);
            let (own, others): (Vec<Expr>, Vec<Expr>) =
                guards.iter().cloned().partition(|g| g.uses(axis) || g.uses(tap));
            let is_on_position = |guard: &Expr| match guard.kind() {
                ExprKind::NonNegative(index) => {
                    (index - axis - tap).is_size() || (index + axis + tap).is_size()
                }
                _ => false,
            };
            let is_apart = !weight.uses(axis) && at.iter().filter(|at| is_involved(at)).count() == 1;
            if is_apart && windows.len() < 2 && own.iter().all(is_on_position) {
                let origin = &at[subscript] - axis - tap;
                windows.push(Window { axis: axis.clone(), tap: tap.clone(), subscript, origin, guards: own });
                guards = others;
            }
        }
        let reduced =
            reduction.axes.iter().filter(|axis| windows.iter().all(|w| w.tap != **axis)).cloned().collect();
        let (sum, data, at, weight) = (sum.clone(), data.clone(), at.to_vec(), weight.clone());
        (!windows.is_empty()).then_some(Convolution { sum, data, at, weight, windows, reduced, guards })
    }
}

/// A load from a constant as one from its flat array; anything else as it is.
pub fn flat_load(expr: &Expr) -> Expr {
    match expr.as_load() {
        Some((value, at)) if value.data().is_some() => {
            let place = crate::memory::Place::apart(value);
            place.array.at(&[place.position(at)])
        }
        _ => expr.clone(),
    }
}

//! Finds the three-tap windows of a contraction with constant weights.

use crate::byte_operand::Operand;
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
    /// The term is `offset` plus the data, or plus the border in the padding. Both are zero for floats.
    pub offset: i64,
    pub border: Expr,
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
        let sum =
            sums.next().filter(|sum| matches!(sum.elem(), Elem::F32 | Elem::I32) && sums.next().is_none())?;
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let (BinaryOp::Add, term) = reduction.as_simple()? else { return None };
        let (a, b) = term.as_binary(BinaryOp::Mul).filter(|_| reduction.accumulators[0].initial.is(0.0))?;
        let as_weight = |factor: &Expr| {
            let load = match factor.kind() {
                ExprKind::Cast(load) if sum.elem() == Elem::I32 && load.elem().bytes() <= 2 => load,
                _ => Some(factor).filter(|_| sum.elem() == Elem::F32)?,
            };
            load.constant_position().map(|_| load.clone())
        };
        let (padded, weight) =
            [(a, b), (b, a)].into_iter().find_map(|(data, weight)| Some((data, as_weight(weight)?)))?;
        let (guard, load, offset, border) = match padded.kind() {
            _ if sum.elem() == Elem::I32 => {
                let Operand { source, at, padding, offset } = Operand::of(padded)?;
                let (guard, border) = padding.unwrap_or((true.into(), Expr::int(Elem::I32, -offset)));
                (guard, source.at(&at), offset, border)
            }
            ExprKind::Select(guard, load, border) if border.is(0.0) => {
                (guard.clone(), load.clone(), 0, border.clone())
            }
            _ => (true.into(), padded.clone(), 0, Expr::zero(Elem::F32)),
        };
        let ((data, at), mut guards) = (load.as_load()?, guard.conjuncts());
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
        let (sum, data, at) = (sum.clone(), data.clone(), at.to_vec());
        // The other guards leave out whole products, which suits a border of zeros only.
        let suits = !windows.is_empty() && (guards.is_empty() || border.is(-offset as f64));
        suits.then_some(Convolution { sum, data, at, weight, offset, border, windows, reduced, guards })
    }

    pub fn is_integer(&self) -> bool {
        self.sum.elem() == Elem::I32
    }

    /// The type of the transformed input and weights.
    pub fn factor_elem(&self) -> Elem {
        if self.is_integer() { Elem::I16 } else { Elem::F32 }
    }
}

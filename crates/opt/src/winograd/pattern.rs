//! Finds the three-tap windows of a contraction with constant weights.

use crate::byte_operand::ByteOperand;
use crate::uses::is_reduction;
use kilnc_ir::{Compute, Contraction, Elem, Expr, ExprKind, Index, Value, Var};

/// A transform along a third axis would take more registers than any target has.
const MOST_WINDOWS: usize = 2;

/// One subscript of the data is `axis + tap + origin`, and the weights follow `tap` but not `axis`.
#[derive(Clone)]
pub struct Window {
    pub axis: Var,
    pub tap: Var,
    pub subscript: usize,
    pub origin: Index,
    /// Conditions on the position `axis + tap`, past which the data counts as zero.
    pub guards: Vec<Expr>,
}

#[derive(Clone)]
pub struct Convolution {
    pub sum: Expr,
    pub data: Value,
    pub at: Vec<Index>,
    pub weight: Expr,
    /// The term is `offset` plus the data, or plus the border in the padding. Both are zero for floats.
    pub offset: i64,
    pub border: Expr,
    /// The windows, in the order of the data's subscripts.
    pub windows: Vec<Window>,
    /// The reduced axes and the guards that belong to no window.
    pub reduced: Vec<Var>,
    pub guards: Vec<Expr>,
}

impl Convolution {
    pub fn find(compute: &Compute) -> Option<Convolution> {
        let [result] = &compute.results[..] else { return None };
        let parts = result.all();
        let sums = Vec::from_iter(parts.iter().filter(|part| is_reduction(part)));
        let [sum] = sums[..] else { return None };
        let contraction = Contraction::of_sum(sum).ok()?;
        let weighted = contraction.weighted().ok()?;
        if !weighted.has_usual_types() || !contraction.axes.iter().all(|axis| axis.extent().is_size()) {
            return None;
        }
        let mut conv =
            Convolution::without_windows(sum, weighted.operand, weighted.weights, contraction.axes)?;

        // The sum will run outside any `select` around it, so its own guards must keep it in bounds.
        let guards_sum = |part: &Expr| match part.kind() {
            ExprKind::Select(_, then, otherwise) => then.contains(sum) || otherwise.contains(sum),
            _ => false,
        };
        let guards_itself =
            conv.data.holds(&conv.at).conjuncts().iter().all(|needed| conv.guards.contains(needed));
        if conv.at.iter().any(Index::reads_data) || (parts.iter().any(guards_sum) && !guards_itself) {
            return None;
        }

        // The last subscript is left for the vectors to run along.
        let last = conv.data.shape().iter().rposition(|extent| !extent.is(1))?;
        for subscript in 0..last {
            if conv.windows.len() < MOST_WINDOWS
                && let Some(window) = conv.window_at(subscript, &compute.axes)
            {
                conv.guards.retain(|guard| !window.guards.contains(guard));
                conv.reduced.retain(|axis| *axis != window.tap);
                conv.windows.push(window);
            }
        }
        // The other guards leave out whole products, which suits a border of zeros only.
        let border_suits = conv.guards.is_empty() || conv.border.is(-conv.offset as f64);
        if conv.windows.is_empty() || !border_suits {
            return None;
        }
        Some(conv)
    }

    fn without_windows(sum: &Expr, operand: &Expr, weight: &Expr, reduced: &[Var]) -> Option<Convolution> {
        let mut load = operand.clone();
        let mut padding = (Expr::from(true), Expr::zero(Elem::F32));
        let mut offset = 0;
        if sum.elem() == Elem::I32 {
            let bytes = ByteOperand::of(operand)?;
            load = bytes.source.at(&bytes.at);
            offset = bytes.offset;
            padding = bytes.padding.unwrap_or((true.into(), Expr::int(Elem::I32, -offset)));
        } else if let ExprKind::Select(guard, inside, border) = operand.kind()
            && border.is(0.0)
        {
            load = inside.clone();
            padding = (guard.clone(), border.clone());
        }
        let (data, at) = load.as_load()?;
        let (guard, border) = padding;
        Some(Convolution {
            sum: sum.clone(),
            data: data.clone(),
            at: at.to_vec(),
            weight: weight.clone(),
            offset,
            border,
            windows: Vec::new(),
            reduced: reduced.to_vec(),
            guards: guard.conjuncts(),
        })
    }

    /// The window that slides along one subscript of the data, if it is the only one to use its axis and its tap.
    fn window_at(&self, subscript: usize, axes: &[Var]) -> Option<Window> {
        let at = &self.at[subscript];
        let taps = self.reduced.iter().filter(|tap| tap.extent().is(3) && self.weight.uses(tap));
        let mut pairs = taps.flat_map(|tap| axes.iter().map(move |axis| (axis, tap)));
        let (axis, tap) = pairs.find(|(axis, tap)| (at - *axis - *tap).is_size())?;
        let users = self.at.iter().filter(|at| at.uses(axis) || at.uses(tap)).count();
        if self.weight.uses(axis) || users != 1 {
            return None;
        }
        let guards =
            Vec::from_iter(self.guards.iter().filter(|guard| guard.uses(axis) || guard.uses(tap)).cloned());
        let bounds_position = |guard: &Expr| match guard.kind() {
            ExprKind::NonNegative(index) => (index - axis - tap).is_size() || (index + axis + tap).is_size(),
            _ => false,
        };
        if !guards.iter().all(bounds_position) {
            return None;
        }
        Some(Window { axis: axis.clone(), tap: tap.clone(), subscript, origin: at - axis - tap, guards })
    }

    pub fn is_integer(&self) -> bool {
        self.sum.elem() == Elem::I32
    }

    /// The type of the transformed input and weights.
    pub fn factor_elem(&self) -> Elem {
        if self.is_integer() { Elem::I16 } else { Elem::F32 }
    }
}

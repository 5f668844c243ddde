//! Lays one row's operands side by side: for a convolution, the window of one pixel with its padding.

use super::super::loops::emit_nest;
use super::super::nest::{Nest, Store};
use super::call;
use crate::Target;
use crate::lir::Routine;
use crate::lower::Emitter;
use kilnc_ir::{Expr, ExprKind, Index, Rewriter, Value, Var};

/// Runs of a window that are copied by straight code, not by a loop.
const MOST_UNROLLED_RUNS: usize = 4;

/// `element` where the guard holds, and `padding` elsewhere.
pub struct Operand {
    pub guard: Expr,
    pub element: Expr,
    pub padding: Expr,
}

/// Stores the operand at each point of `axes`, densely from `start` on.
pub fn fill(
    emitter: &mut Emitter,
    operand: &Operand,
    axes: &[Var],
    panel: &Value,
    start: &Index,
    target: Target,
) {
    let Operand { guard, element: operand, padding } = operand;
    let to = start + Index::flatten(&Var::indices(axes), &Var::extents(axes));
    let is_steady = !axes.iter().any(|axis| padding.uses(axis));
    let window =
        operand.as_load().map(|(array, at)| Window { axes, array, from: &at[0], panel, to: &to, padding });
    match window.filter(|window| is_steady && window.run(&true.into()).1 > 1) {
        Some(window) => {
            match everywhere(guard, axes).filter(|_| window.run(&true.into()).1 > window.run(guard).1) {
                // Away from the borders the runs are longer, and need no test.
                Some(is_inside) => {
                    emitter.either(&is_inside, |e| window.copy(e, &true.into()), |e| window.copy(e, guard))
                }
                None => window.copy(emitter, guard),
            }
        }
        None => {
            let store = Store { array: panel.clone(), at: to.clone(), value: guard.select(operand, padding) };
            emit_nest(emitter, &Nest::new(axes.to_vec(), vec![store]), target, 1);
        }
    }
}

/// The condition that the guard holds at every point of the axes, if its parts are affine in them.
fn everywhere(guard: &Expr, axes: &[Var]) -> Option<Expr> {
    let at_worst = |part: &Expr| {
        let ExprKind::NonNegative(index) = part.kind() else { return None };
        let least = axes.iter().try_fold(index.clone(), |least, axis| {
            let stride = index.stride(axis)?.as_const()?;
            Some(least - axis.index() * stride + (axis.extent() - 1) * stride.min(0))
        });
        Some(Expr::nonnegative(least?))
    };
    guard.conjuncts().iter().map(at_worst).collect::<Option<Vec<_>>>().map(Expr::every)
}

struct Window<'a> {
    axes: &'a [Var],
    array: &'a Value,
    from: &'a Index,
    panel: &'a Value,
    to: &'a Index,
    padding: &'a Expr,
}

impl Window<'_> {
    /// The outer axes, and the length of the run that the others cover in memory under one value of the guard.
    fn run(&self, guard: &Expr) -> (&[Var], usize) {
        let (mut outer, mut length) = (self.axes, 1);
        while let Some((axis, rest)) = outer.split_last()
            && self.from.stride(axis).is_some_and(|stride| stride.is(length as i64))
            && !guard.uses(axis)
        {
            (outer, length) = (rest, length * axis.extent().as_usize().expect("the depth is a constant"));
        }
        (outer, length)
    }

    fn copy(&self, emitter: &mut Emitter, guard: &Expr) {
        let (outer, length) = self.run(guard);
        let emit_run = |emitter: &mut Emitter, point: &[Index]| {
            let inner = vec![Index::from(0); self.axes.len() - outer.len()];
            let mut rewriter = Rewriter::binding(self.axes, &[point, &inner].concat());
            let (to, from) =
                ((self.panel, rewriter.index(self.to), true), (self.array, rewriter.index(self.from), false));
            emitter.either(
                &rewriter.expr(guard),
                |emitter| call(emitter, Routine::Copy(length), &[to.clone(), from], &[]),
                |emitter| {
                    call(
                        emitter,
                        Routine::Fill(length),
                        std::slice::from_ref(&to),
                        &[self.padding.to_index()],
                    )
                },
            );
        };
        let extents = Var::extents(outer);
        match Index::product(&extents).as_usize().filter(|&runs| runs <= MOST_UNROLLED_RUNS) {
            Some(runs) => (0..runs).for_each(|run| emit_run(emitter, &Index::from(run).unflatten(&extents))),
            None => emitter.repeat_over(outer, &mut |emitter| emit_run(emitter, &Var::indices(outer))),
        }
    }
}

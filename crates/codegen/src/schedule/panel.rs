//! Panels: copies of an operand, converted and side by side in the order in which tiles read them.

use super::elementwise;
use super::nest::{Fold, Nest, Store};
use super::pieces::Piece;
use crate::Target;
use crate::lir::{Access, Stmt};
use crate::lower::Emitter;
use kilnc_ir::{Expr, Index, Rewriter, Value, Var};

/// Runs of a window that are copied by straight code, not by a loop.
const MOST_UNROLLED_RUNS: usize = 4;

/// `element` where the guard holds, and `padding` elsewhere.
#[derive(Clone)]
pub struct Operand {
    pub guard: Expr,
    pub element: Expr,
    pub padding: Expr,
}

/// The operand for each row of a tile: in a convolution, the window of one pixel with its padding.
pub struct RowPanel {
    operand: Operand,
    /// Those that one row covers.
    axes: Vec<Var>,
    array: Value,
    /// Counts from the tile's first row.
    pub row: Var,
    start: Index,
}

impl RowPanel {
    /// Each thread gets `rows` rows of `length` elements.
    pub fn new(operand: Operand, axes: Vec<Var>, thread: &Var, rows: usize, length: usize) -> RowPanel {
        let (array, row) =
            (Value::new(operand.element.elem(), &[thread.extent() * (rows * length)]), Var::new(rows));
        RowPanel { start: (thread.index() * rows + &row) * length, operand, axes, array, row }
    }

    pub fn at(&self, position: Index) -> Expr {
        self.array.at(&[&self.start + position])
    }

    pub fn fill(&self, emitter: &mut Emitter, row_axis: Option<&Var>, rows: &Piece, target: &Target) {
        let (row, Operand { guard, element, padding }, axes) =
            (Var::new(&rows.size), &self.operand, &self.axes);
        let mut here = Rewriter::binding(std::slice::from_ref(&self.row), &[row.index()]);
        row_axis.into_iter().for_each(|axis| here.set_var(axis, rows.first() + &row));
        let [guard, element, padding] = [guard, element, padding].map(|part| here.expr(part));
        let to = here.index(&self.start) + Index::flatten(&Var::indices(axes), &Var::extents(axes));
        let is_even = !axes.iter().any(|axis| padding.uses(axis));
        let window = element.as_load().filter(|_| is_even).map(|(array, at)| Window {
            axes,
            array,
            from: &at[0],
            panel: &self.array,
            to: &to,
            padding: &padding,
        });
        emitter.repeat(&row, |emitter| match window.filter(|window| window.run(&true.into()) > 1) {
            // Away from the borders the runs are longer, and need no test.
            Some(window) => match emitter
                .holds_throughout(&guard, axes)
                .filter(|_| window.run(&true.into()) > window.run(&guard))
            {
                Some(is_inside) => {
                    emitter.either(&is_inside, |e| window.copy(e, &true.into()), |e| window.copy(e, &guard))
                }
                None => window.copy(emitter, &guard),
            },
            None => {
                let store = Store {
                    array: self.array.clone(),
                    at: to.clone(),
                    value: guard.select(&element, &padding),
                };
                elementwise::emit(emitter, &Nest::new(axes.clone(), vec![store]), target);
            }
        });
    }
}

/// Makes the fold read an operand from a panel of one tile's columns, each step padded to whole vectors. Gives the
/// nest that fills it.
pub fn column_panel(fold: &mut Fold, operand: Expr, thread: &Var, column: &Var, width: usize) -> Nest {
    let axes: Vec<Var> = fold.axes.iter().filter(|axis| operand.uses(axis)).cloned().collect();
    let all = [std::slice::from_ref(thread), &axes].concat();
    let row = (column.extent().range().max as usize).next_multiple_of(width);
    let array = Value::new(operand.elem(), &[(Index::product(&Var::extents(&all)) * row).capacity()]);
    let at = Index::flatten(&Var::indices(&all), &Var::extents(&all)) * row + column;
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(&operand, array.at(std::slice::from_ref(&at)));
    fold.term = rewriter.expr(&fold.term);
    Nest { axes, fold: None, stores: vec![Store { array, at, value: operand }] }
}

/// The outer axes, and the length of the run that the others cover in memory under one value of the guard.
pub fn dense_run<'a>(at: &Index, axes: &'a [Var], guard: &Expr) -> (&'a [Var], usize) {
    let (mut outer, mut length) = (axes, 1);
    while let Some((axis, rest)) = outer.split_last()
        && let Some(extent) = axis.extent().as_usize()
        && at.stride(axis).is_some_and(|stride| stride.is(length as i64))
        && !guard.uses(axis)
    {
        (outer, length) = (rest, length * extent);
    }
    (outer, length)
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
    fn run(&self, guard: &Expr) -> usize {
        dense_run(self.from, self.axes, guard).1
    }

    fn copy(&self, emitter: &mut Emitter, guard: &Expr) {
        let (outer, length) = dense_run(self.from, self.axes, guard);
        let emit_run = |emitter: &mut Emitter, point: &[Index]| {
            let mut rewriter = Rewriter::at_origin(self.axes);
            outer.iter().zip(point).for_each(|(axis, at)| rewriter.set_var(axis, at.clone()));
            let (to, from) =
                (Access::new(self.panel, rewriter.index(self.to), length), rewriter.index(self.from));
            emitter.either(
                &rewriter.expr(guard),
                |emitter| {
                    let from = Access::new(self.array, emitter.index(&from), length);
                    emitter.push(Stmt::Copy(to.clone(), from));
                },
                |emitter| {
                    let (padding, step) = (emitter.value(self.padding), Var::new(length));
                    if padding.elem.bytes() == 1
                        || self.padding.as_const().is_some_and(|value| value.bits() == 0)
                    {
                        return emitter.push(Stmt::Fill(to.clone(), padding));
                    }
                    emitter
                        .repeat(&step, |emitter| emitter.store(self.panel, &(&to.at + &step), padding, None));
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

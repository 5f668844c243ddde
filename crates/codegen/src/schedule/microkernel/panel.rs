//! Panels: copies of an operand, converted and side by side in the order in which tiles read them.

use super::elementwise::Elementwise;
use super::pack::axes_of;
use crate::Target;
use crate::lir::{Access, Stmt};
use crate::lower::Emitter;
use crate::schedule::nest::{Fold, Nest, Store, position_in};
use crate::schedule::stretches::Stretch;
use crate::schedule::tile::Tile;
use crate::schedule::value::{Lanes, LoopLevel};
use kilnc_ir::{Expr, Index, Rewriter, Value, Var};

/// Runs of a window that are copied by straight code, not by a loop.
const MOST_UNROLLED_RUNS: usize = 4;

/// `element` where the guard holds, and `padding` elsewhere.
#[derive(Clone)]
pub struct Padded {
    pub guard: Expr,
    pub element: Expr,
    pub padding: Expr,
}

impl Padded {
    pub fn rewritten(&self, rewriter: &mut Rewriter) -> Padded {
        Padded {
            guard: rewriter.expr(&self.guard),
            element: rewriter.expr(&self.element),
            padding: rewriter.expr(&self.padding),
        }
    }
}

/// The operand for each row of a tile: in a convolution, the window of one pixel with its padding.
pub struct RowPanel {
    operand: Padded,
    /// Those that one row covers.
    axes: Vec<Var>,
    array: Value,
    /// Counts from the tile's first row.
    pub row: Var,
    start: Index,
    /// The panel is filled at each iteration of this level.
    pub level: LoopLevel,
}

impl RowPanel {
    /// Each thread gets `rows` rows of `length` elements.
    pub fn new(operand: Padded, axes: Vec<Var>, thread: &Var, rows: usize, length: usize) -> RowPanel {
        let array = Value::new(operand.element.elem(), &[thread.extent() * (rows * length)]);
        let row = Var::new(rows);
        let start = (thread.index() * rows + &row) * length;
        RowPanel { operand, axes, array, row, start, level: LoopLevel::Rows }
    }

    pub fn array(&self) -> &Value {
        &self.array
    }

    pub fn at(&self, position: Index) -> Expr {
        self.array.at(&[&self.start + position])
    }

    pub fn fill(&self, emitter: &mut Emitter, row_axis: Option<&Var>, rows: &Stretch, target: &Target) {
        let row = Var::new(&rows.size);
        let mut here = Rewriter::binding(std::slice::from_ref(&self.row), &[row.index()]);
        if let Some(axis) = row_axis {
            here.set_var(axis, rows.first() + &row);
        }
        let Padded { guard, element, padding } = self.operand.rewritten(&mut here);
        let to = here.index(&self.start) + position_in(&self.axes);
        let has_one_padding = self.axes.iter().all(|axis| !padding.uses(axis));
        emitter.repeat(&row, |emitter| {
            if has_one_padding && let Some((array, at)) = element.as_load() {
                let copy = RunCopy {
                    axes: &self.axes,
                    array,
                    from: &at[0],
                    panel: &self.array,
                    to: &to,
                    padding: &padding,
                };
                if copy.run_length(&true.into()) > 1 {
                    return copy.emit(emitter, &guard);
                }
            }
            let store =
                Store { array: self.array.clone(), at: to.clone(), value: guard.select(&element, &padding) };
            Elementwise { nest: &Nest::new(self.axes.clone(), vec![store]), target }.emit(emitter);
        });
    }
}

/// The operand for the columns of one tile, each step padded to whole vectors.
pub struct ColumnPanel {
    /// The nest that fills it.
    filling: Nest,
    /// The fold's term as it was without the panel.
    pub direct_term: Expr,
}

impl ColumnPanel {
    /// Makes the fold read the operand from a new panel.
    pub fn new(fold: &mut Fold, operand: Expr, thread: &Var, column: &Var, width: usize) -> ColumnPanel {
        let axes = axes_of(&operand, &fold.axes);
        let with_thread = [std::slice::from_ref(thread), &axes].concat();
        let step_length = (column.extent().range().max as usize).next_multiple_of(width);
        let length = Index::product(&Var::extents(&with_thread)) * step_length;
        let array = Value::new(operand.elem(), &[length.capacity()]);
        let at = position_in(&with_thread) * step_length + column;
        let mut from_panel = Rewriter::default();
        from_panel.set_expr(&operand, array.at(std::slice::from_ref(&at)));
        let direct_term = fold.term.clone();
        fold.term = from_panel.expr(&direct_term);
        let filling = Nest { axes, fold: None, stores: vec![Store { array, at, value: operand }] };
        ColumnPanel { filling, direct_term }
    }

    pub fn array(&self) -> &Value {
        &self.filling.stores[0].array
    }

    pub fn fill(&self, emitter: &mut Emitter, column: &Var, width: usize) {
        let row = Var::new(1);
        let tile = Tile::new(&self.filling, &row, column, Lanes::Columns, width);
        emitter.repeat_over(&self.filling.axes, &mut |emitter| tile.emit(emitter));
    }
}

/// The outer axes, and the length of the run that the others cover in memory under one value of the guard.
pub fn dense_run<'a>(at: &Index, axes: &'a [Var], guard: &Expr) -> (&'a [Var], usize) {
    let mut outer = axes;
    let mut length = 1;
    while let Some((axis, rest)) = outer.split_last()
        && let Some(extent) = axis.extent().as_usize()
        && at.stride(axis).is_some_and(|stride| stride.is(length as i64))
        && !guard.uses(axis)
    {
        outer = rest;
        length *= extent;
    }
    (outer, length)
}

/// Fills one row of a panel by copying runs of elements as they are.
struct RunCopy<'a> {
    axes: &'a [Var],
    array: &'a Value,
    from: &'a Index,
    panel: &'a Value,
    to: &'a Index,
    padding: &'a Expr,
}

impl RunCopy<'_> {
    fn run_length(&self, guard: &Expr) -> usize {
        dense_run(self.from, self.axes, guard).1
    }

    /// Away from the borders the runs may be longer, and need no test.
    fn emit(&self, emitter: &mut Emitter, guard: &Expr) {
        let unguarded = Expr::from(true);
        let gains = self.run_length(&unguarded) > self.run_length(guard);
        match emitter.holds_throughout(guard, self.axes) {
            Some(is_inside) if gains => emitter.either(
                &is_inside,
                |emitter| self.emit_runs(emitter, &unguarded),
                |emitter| self.emit_runs(emitter, guard),
            ),
            _ => self.emit_runs(emitter, guard),
        }
    }

    fn emit_runs(&self, emitter: &mut Emitter, guard: &Expr) {
        let (outer, length) = dense_run(self.from, self.axes, guard);
        let emit_run = |emitter: &mut Emitter, point: &[Index]| {
            let mut here = Rewriter::at_origin(self.axes);
            for (axis, at) in outer.iter().zip(point) {
                here.set_var(axis, at.clone());
            }
            let to = Access::new(self.panel, here.index(self.to), length);
            let from = here.index(self.from);
            let copy = |emitter: &mut Emitter| {
                let from = Access::new(self.array, emitter.index(&from), length);
                emitter.push(Stmt::Copy(to.clone(), from));
            };
            emitter.either(&here.expr(guard), copy, |emitter| self.emit_padding(emitter, &to));
        };
        let extents = Var::extents(outer);
        match Index::product(&extents).as_usize() {
            Some(runs) if runs <= MOST_UNROLLED_RUNS => {
                for run in 0..runs {
                    emit_run(emitter, &Index::from(run).unflatten(&extents));
                }
            }
            _ => emitter.repeat_over(outer, &mut |emitter| emit_run(emitter, &Var::indices(outer))),
        }
    }

    fn emit_padding(&self, emitter: &mut Emitter, to: &Access) {
        let padding = emitter.value(self.padding);
        let is_zero = self.padding.as_const().is_some_and(|value| value.bits() == 0);
        if is_zero || padding.elem.bytes() == 1 {
            return emitter.push(Stmt::Fill(to.clone(), padding));
        }
        let step = Var::new(&to.count);
        emitter.repeat(&step, |emitter| emitter.store(self.panel, &(&to.at + &step), padding, None));
    }
}

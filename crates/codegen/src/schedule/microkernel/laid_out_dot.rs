//! The microkernel of a dot instruction for two variable factors, which a pass has laid out as the instruction reads them.

use super::vector_dot::Instruction;
use super::{Allowed, Arrangement, Fit, Microkernel, Setting, layouts_over_axes};
use crate::schedule::cost::{Traffic, Workload};
use crate::schedule::nest::{Fold, Nest, is_contiguous, varies_along};
use crate::schedule::value::{Lanes, Layout, Panel, Schedule};
use crate::target::Target;
use kilnc_ir::{Elem, Expr, Var};

pub struct LaidOutDot<'a> {
    nest: &'a Nest,
    target: &'static Target,
    instruction: Instruction,
    /// The load that the columns share, and the one that the rows share.
    operand: &'a Expr,
    weights: &'a Expr,
}

impl<'a> LaidOutDot<'a> {
    /// `None` unless the fold's last axis holds the terms of one instruction, side by side in both factors.
    pub fn of(
        nest: &'a Nest,
        fold: &'a Fold,
        instruction: Instruction,
        target: &'static Target,
    ) -> Option<LaidOutDot<'a>> {
        let types = instruction.dot.types;
        let contraction = fold.contraction().ok()?;
        let own_axis = fold.axes.last()?;
        let is_one_step = own_axis.extent().is(types.depth as i64) && fold.guard.is(1.0);
        if !is_one_step || contraction.elem() != types.sum || types.largest_weight.is_finite() {
            return None;
        }
        let lies_ready = |factor: &Expr, elems: &[Elem]| match factor.as_load() {
            Some((array, at)) => {
                array.data().is_none() && elems.contains(&array.elem()) && is_contiguous(&at[0], own_axis)
            }
            None => false,
        };
        let [operand, weights] = contraction.factors().map(Expr::before_widening);
        let is_whole_bytes = weights.elem().bits() >= 8;
        if is_whole_bytes && lies_ready(operand, types.operands) && lies_ready(weights, types.weights) {
            return Some(LaidOutDot { nest, target, instruction, operand, weights });
        }
        None
    }

    /// Whether the weights of neighbouring columns follow each other, so that a whole vector of them can be loaded.
    fn has_vectors_along(&self, column: &Var) -> bool {
        let (array, at) = self.weights.as_load().expect("the weights are a load");
        let depth = self.instruction.dot.types.depth;
        let lanes = self.target.lanes;
        let follows = at[0].stride(column).is_some_and(|stride| stride.is(depth as i64));
        let has_no_empty_lanes = column.extent().is_multiple_of(&lanes.into());
        follows && (has_no_empty_lanes || (&at[0] + (lanes - 1) * depth).is_within(&array.shape()[0]))
    }
}

impl Microkernel for LaidOutDot<'_> {
    fn name(&self) -> &'static str {
        self.instruction.dot.name
    }

    fn layouts(&self) -> Vec<Layout> {
        layouts_over_axes(self.nest, Lanes::Columns, self.target)
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        let has_vectors = layout.lanes == Lanes::Columns && layout.width == self.target.lanes;
        let column = layout.column(self.nest)?;
        let is_shared = !self.operand.uses(column) && !varies_along(self.weights, layout.row(self.nest));
        if !has_vectors || layout.panel != Panel::None || !is_shared || !self.has_vectors_along(column) {
            return None;
        }
        let dot = self.instruction.dot;
        let mut workload = Workload::new(self.nest, layout, self.target);
        workload.steps /= dot.types.depth as f64;
        workload.arithmetic = dot.cost.per_sum;
        workload.traffic = vec![Traffic::per_row(dot.cost.per_row), Traffic::per_column(dot.cost.per_column)];
        workload.granule.rows = self.instruction.rows;
        Some(Fit {
            sizes: self.instruction.register_file(self.target, 1).sizes(&workload),
            scalar_instructions: workload.steps,
            workload,
            packs_columns: false,
            prefers_rows_outside: false,
            allows: Allowed::default(),
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let stretches = setting.stretches.iter().map(|tiles| self.instruction.arranged(tiles.nest.clone()));
        Arrangement { stretches: stretches.collect(), row_panel: None, own_axes: 1 }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        self.instruction.dot.describe(schedule.size.rows, schedule.columns())
    }
}

//! The microkernel of integer products in ISO C: one plain loop over a dense row, for a few columns.

use super::product::Product;
use super::{Allowed, ArrangedStretch, Arrangement, Fit, Microkernel, Setting, layouts_over_axes};
use crate::Target;
use crate::schedule::nest::{Fold, Nest};
use crate::schedule::value::{Lanes, Layout, Schedule, TileSize};
use kilnc_ir::{Rewriter, Var};

pub struct DotLoop<'a> {
    pub nest: &'a Nest,
    pub product: Product,
    pub target: &'static Target,
    /// The sums that share one pass over a row.
    pub columns: usize,
}

impl Microkernel for DotLoop<'_> {
    fn name(&self) -> &'static str {
        self.product.dot.name
    }

    fn layouts(&self) -> Vec<Layout> {
        let layouts = layouts_over_axes(self.nest, Lanes::None, self.target);
        layouts.into_iter().map(|layout| self.product.with_best_panel(self.nest, layout)).collect()
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        if layout.lanes != Lanes::None || !self.product.suits(self.nest, layout) {
            return None;
        }
        let runs = self.product.runs(self.nest, layout)?;
        let workload = self.product.workload(self.nest, layout, &runs, self.target);
        Some(Fit {
            sizes: vec![TileSize { rows: 1, registers: workload.registers.min(self.columns) }],
            workload,
            scalar_instructions: self.product.scalar_instructions(),
            packs_columns: true,
            prefers_rows_outside: false,
            allows: Allowed::default(),
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let (nests, row_panel) = self.product.arrange(self.nest, setting, |columns| columns);
        Arrangement {
            stretches: nests.into_iter().map(in_double_steps).map(ArrangedStretch::plain).collect(),
            row_panel,
            own_axes: 1,
        }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        self.product.dot.describe(schedule.size.rows, self.columns)
    }
}

/// Takes two steps in each turn of the loop where they come out even, which halves the loop's own instructions.
fn in_double_steps(nest: Nest) -> Nest {
    let fold = nest.fold.as_ref().expect("a product has a fold");
    let [step, own] = &fold.axes[..] else { return nest };
    if !step.extent().is_multiple_of(&2.into()) {
        return nest;
    }
    let depth = own.extent().nominal() as usize;
    let turn = Var::new(step.extent() / 2);
    let term = Var::new(2 * depth);
    let places = [turn.index() * 2 + term.index() / depth, term.index() % depth];
    let rewritten = Rewriter::binding(&fold.axes, &places).expr(&fold.term);
    let mut axes = vec![turn, term];
    axes.retain(|axis| !axis.extent().is(1));
    Nest { fold: Some(Fold { axes, term: rewritten, ..fold.clone() }), ..nest.clone() }
}

//! The microkernel of a dot instruction whose sums are the lanes of a vector, one for each column.

use super::product::{Product, arranged_factors};
use super::{
    Allowed, ArrangedStretch, Arrangement, Fit, Microkernel, RegisterFile, Setting, layouts_over_axes,
    packed_multiple,
};
use crate::lir::{Access, Op, OpKind, Stmt};
use crate::lower::Emitter;
use crate::schedule::nest::Nest;
use crate::schedule::tile::{Accumulation, Accumulator, Accumulators, Contribution, Tile};
use crate::schedule::value::{Lanes, Layout, Schedule};
use crate::target::{Dot, Target};
use kilnc_ir::{Expr, Index, Rewriter, Value, Var};
use std::collections::HashMap;

pub struct VectorDot<'a> {
    pub nest: &'a Nest,
    pub product: Product,
    pub target: &'static Target,
    pub instruction: Instruction,
}

impl Microkernel for VectorDot<'_> {
    fn name(&self) -> &'static str {
        self.product.dot.name
    }

    fn layouts(&self) -> Vec<Layout> {
        let layouts = layouts_over_axes(self.nest, Lanes::Columns, self.target);
        layouts.into_iter().map(|layout| self.product.with_best_panel(self.nest, layout)).collect()
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        let has_vectors = layout.lanes == Lanes::Columns && layout.width == self.target.lanes;
        if !has_vectors || !self.product.suits(self.nest, layout) {
            return None;
        }
        let runs = self.product.runs(self.nest, layout)?;
        let mut workload = self.product.workload(self.nest, layout, &runs, self.target);
        workload.granule.rows = self.instruction.rows;
        let multiple = packed_multiple(layout, self.target) / layout.width;
        let mut sizes = self.instruction.register_file(self.target, multiple).sizes(&workload);
        if let Some(fixed) = self.product.fixed_layout(self.nest) {
            sizes.retain(|&size| fixed.suits_tile(self.nest, layout, size));
        }
        if let Some(limit_bytes) = self.target.stack_panel_bytes() {
            sizes.retain(|size| size.rows * runs.padded * self.product.operand_elem().bytes() <= limit_bytes);
        }
        Some(Fit {
            sizes,
            workload,
            scalar_instructions: self.product.scalar_instructions(),
            packs_columns: true,
            prefers_rows_outside: false,
            allows: Allowed { prefetch: true, ..Allowed::default() },
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let multiple = packed_multiple(&setting.schedule.layout, self.target);
        let (nests, row_panel) =
            self.product.arrange(self.nest, setting, |columns| columns.next_multiple_of(multiple));
        let stretches = nests.into_iter().map(|nest| self.instruction.arranged(nest)).collect();
        Arrangement { stretches, row_panel, own_axes: 1 }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        self.product.dot.describe(schedule.size.rows, schedule.columns())
    }
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub dot: &'static Dot,
    /// The rows that it computes at once.
    pub rows: usize,
    pub spare_registers: usize,
}

/// Where one accumulator's factors start, at a step.
struct Starts {
    operand: (Value, Index),
    weights: (Value, Index),
}

impl Instruction {
    /// The accumulators of a row come in multiples of `multiple`.
    pub(super) fn register_file(self, target: &Target, multiple: usize) -> RegisterFile {
        let available = target.registers - self.spare_registers;
        RegisterFile { available, window: None, multiple, is_scalar: false }
    }

    /// For a nest whose fold ends in the instruction's own axis.
    pub fn arranged(self, nest: Nest) -> ArrangedStretch {
        let writer = Box::new(move |emitter: &mut Emitter, tile: &Tile| self.emit_tile(emitter, tile));
        ArrangedStretch { nest, column_panel: None, writer }
    }

    fn emit_tile(self, emitter: &mut Emitter, tile: &Tile) {
        let (own_axis, step_axes) = tile.fold().axes.split_last().expect("the instruction has an axis");
        let mut accumulators = tile.declare_accumulators(emitter, tile.rows().next_multiple_of(self.rows));
        let step = |emitter: &mut Emitter, all: &[Contribution]| self.emit_step(emitter, own_axis, all);
        let accumulation = Accumulation { own_step: Some(&step), ..tile.accumulation() };
        accumulation.emit(emitter, step_axes, tile.contributions(&accumulators));
        if self.rows > 1 {
            accumulators.all = self.separate_rows(emitter, &accumulators, tile.rows());
        }
        tile.finish(emitter, &accumulators);
    }

    fn emit_step(self, emitter: &mut Emitter, own_axis: &Var, all: &[Contribution]) {
        let depth = self.dot.types.depth;
        let mut starts = HashMap::new();
        for Contribution { accumulator, term, .. } in all {
            starts.insert((accumulator.row, accumulator.slot), Starts::of(emitter, term, own_axis));
        }
        let mut loads = SharedLoads::default();
        for one in all {
            one.emit_prefetch(emitter);
            let Accumulator { row, slot, reg } = &one.accumulator;
            let Starts { operand: (operand, _), weights: (weights, first_weight) } = &starts[&(*row, *slot)];
            // A register holds this many elements of the operand's type, and the weights are widened to match.
            let lanes = reg.lanes * 4 / operand.elem().bytes();
            let first_row = row - row % self.rows;
            let runs = (first_row..first_row + self.rows).map(|row| starts[&(row, *slot)].operand.1.clone());
            let mut operands = vec![reg.get(), loads.get(emitter, operand, runs.collect(), depth, lanes)];
            for offset in (0..reg.lanes * depth).step_by(lanes) {
                operands.push(loads.get(emitter, weights, vec![first_weight + offset], lanes, lanes));
            }
            let kind = OpKind::Dot(self.dot, row % self.rows, operands);
            emitter.push(Stmt::Set(reg.clone(), Op { kind, ..reg.get() }));
        }
    }

    /// The rows of one instruction may lie mixed in their registers. This gives each of the first `rows` its own.
    fn separate_rows(self, emitter: &mut Emitter, mixed: &Accumulators, rows: usize) -> Vec<Accumulator> {
        let mut separate = Vec::new();
        for &Accumulator { row, slot, .. } in mixed.all.iter().filter(|accumulator| accumulator.row < rows) {
            let is_mate =
                |other: &&Accumulator| other.slot == slot && other.row / self.rows == row / self.rows;
            let mates = mixed.all.iter().filter(is_mate).map(|mate| mate.reg.get()).collect();
            let reg = emitter.declare(&Expr::zero(self.dot.types.sum), mixed.slots[slot].lane.as_ref());
            let kind = OpKind::DotResult(self.dot, row % self.rows, mates);
            emitter.push(Stmt::Set(reg.clone(), Op { kind, ..reg.get() }));
            separate.push(Accumulator { row, slot, reg });
        }
        separate
    }
}

impl Starts {
    fn of(emitter: &mut Emitter, term: &Expr, own_axis: &Var) -> Starts {
        let within_step = Vec::from_iter(emitter.lane_of(term).into_iter().chain([own_axis.clone()]));
        let mut at_first = Rewriter::at_origin(&within_step);
        let [operand, weights] =
            arranged_factors(term).map(|(array, at)| (array.clone(), at_first.index(at)));
        Starts { operand, weights }
    }
}

/// The vectors that one step has loaded, by their array and the starts of their runs.
#[derive(Default)]
struct SharedLoads(HashMap<(Value, Vec<Index>), Op>);

impl SharedLoads {
    /// A vector of `lanes` that repeats runs of `length` elements.
    fn get(
        &mut self,
        emitter: &mut Emitter,
        array: &Value,
        starts: Vec<Index>,
        length: usize,
        lanes: usize,
    ) -> Op {
        let load = |(_, starts): &(Value, Vec<Index>)| {
            let mut runs =
                Vec::from_iter(starts.iter().map(|at| Access::new(array, emitter.index(at), length)));
            let kind = if length == lanes { OpKind::Load(runs.remove(0)) } else { OpKind::Runs(runs) };
            emitter.named(Op { kind, elem: array.elem(), lanes })
        };
        self.0.entry((array.clone(), starts)).or_insert_with_key(load).clone()
    }
}

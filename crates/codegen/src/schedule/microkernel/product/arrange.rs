//! Packs a product's weights for its instruction, and rewrites its nest to read those and any panel.

use super::{Product, Runs};
use crate::schedule::microkernel::fixed_layout::PackedWeights;
use crate::schedule::microkernel::pack::{Packing, Positions, axes_of, in_pairs_of_steps};
use crate::schedule::microkernel::panel::RowPanel;
use crate::schedule::microkernel::{ColumnStretch, Setting};
use crate::schedule::nest::{Fold, Nest, position_in};
use crate::schedule::value::{LoopLevel, Panel};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Rewriter, Tensor, Value, Var};

impl Product {
    /// The nest of each stretch with packed weights, and the panel that they share. `strip_for` gives the columns that lie
    /// side by side, for those of a tile.
    pub fn arrange(
        &self,
        nest: &Nest,
        setting: &Setting,
        strip_for: impl Fn(usize) -> usize,
    ) -> (Vec<Nest>, Option<RowPanel>) {
        let layout = &setting.schedule.layout;
        let runs = self.runs(nest, layout).expect("the layout fits");
        let axis = layout.column(nest).expect("a product has columns");
        let products = Vec::from_iter(setting.stretches.iter().map(|tiles| self.specialised(axis, tiles)));
        let panel = (layout.panel == Panel::Rows).then(|| products[0].row_panel(&runs, setting));
        let arranged = |(product, tiles): (&Product, &ColumnStretch)| {
            let columns = tiles.column.extent().as_usize().expect("constant weights have fixed columns");
            let weights = match self.fixed_layout(nest) {
                Some(fixed) => Weights {
                    column: tiles.stretch.first() + &tiles.column,
                    shared: Some(setting.packed),
                    ..self.weights_over(&fixed.outer, axis, fixed.strip)
                },
                None => {
                    let outer = axes_of(&product.weights, &tiles.packing_order);
                    product.weights_over(&outer, &tiles.column, strip_for(columns))
                }
            };
            product.arranged(tiles, &runs, &weights, panel.as_ref())
        };
        (products.iter().zip(setting.stretches).map(arranged).collect(), panel)
    }

    fn specialised(&self, axis: &Var, tiles: &ColumnStretch) -> Product {
        let mut here =
            Rewriter::binding(std::slice::from_ref(axis), &[tiles.stretch.first() + &tiles.column]);
        Product {
            operand: self.operand.rewritten(&mut here),
            weights: here.expr(&self.weights),
            ..self.clone()
        }
    }

    fn row_panel(&self, runs: &Runs, setting: &Setting) -> RowPanel {
        let panel_over = |axes, length| {
            RowPanel::new(self.operand.clone(), axes, setting.thread, setting.most_rows, length)
        };
        if !self.is_by_channel() {
            return panel_over(self.reduced.clone(), runs.padded);
        }
        // Such tiles divide the columns evenly, so there is only one stretch.
        let column = &setting.stretches[0].column;
        let axes = [&self.reduced[..], std::slice::from_ref(column)].concat();
        let mut panel = panel_over(axes, runs.padded * setting.schedule.columns());
        panel.level = LoopLevel::Columns;
        panel
    }

    fn weights_over(&self, outer: &[Var], column: &Var, strip: usize) -> Weights<'_> {
        let (array, _) = self.weights.as_load().expect("the weights are a load");
        let positions = Positions::of(&self.weights, outer, &self.reduced, column);
        Weights {
            array,
            data: array.data().expect("the weights are constant"),
            positions: positions.expect("the weights use only the nest's axes"),
            start: position_in(outer),
            column: column.index(),
            strip,
            shared: None,
        }
    }

    /// The fold's last axis becomes the instruction's own, along which both factors lie dense.
    fn arranged(
        &self,
        tiles: &ColumnStretch,
        runs: &Runs,
        weights: &Weights,
        panel: Option<&RowPanel>,
    ) -> Nest {
        let depth = self.dot.types.depth;
        let steps =
            Steps { outer: runs.outer.clone(), in_run: Var::new(runs.padded / depth), own: Var::new(depth) };
        let weight = weights.packed(runs, &steps);
        let operand = self.operand_at(
            position_in(&[steps.in_run.clone(), steps.own.clone()]),
            runs,
            &tiles.column,
            panel,
        );

        let fold = tiles.nest.fold.as_ref().expect("a product has a fold");
        let mut corrected = Rewriter::default();
        let mut result = fold.result.get();
        if self.shift != 0 {
            result = result + weights.totals_times(-self.shift);
        }
        if let Some(zero_point) = &self.zero_point {
            result = result + zero_point * weights.totals_times(-1);
        }
        corrected.set_local(&fold.result, result);
        let mut axes = [steps.outer, vec![steps.in_run, steps.own]].concat();
        axes.retain(|axis| !axis.extent().is(1));
        let term = operand.cast(self.dot.types.sum) * weight.cast(self.dot.types.sum);
        let fold = Fold { axes, guard: true.into(), term, ..fold.clone() };
        Nest { fold: Some(fold), ..tiles.nest.rewritten(&mut corrected) }
    }

    /// The operand for a term of the present run.
    fn operand_at(&self, term: Index, runs: &Runs, column: &Var, panel: Option<&RowPanel>) -> Expr {
        match panel {
            Some(panel) if self.is_by_channel() => panel.at(term * column.extent() + column),
            Some(panel) => panel.at(term),
            None => {
                let (array, at) = self.operand.element.as_load().expect("an operand with no panel is a load");
                let run_start = &at[0] - position_in(&self.reduced[runs.outer.len()..]);
                array.at(&[run_start + term])
            }
        }
    }
}

/// The axes of an arranged reduction.
struct Steps {
    outer: Vec<Var>,
    /// Over the instructions of one run.
    in_run: Var,
    /// Over the terms of one instruction.
    own: Var,
}

/// The weights that one stretch of columns reads.
struct Weights<'a> {
    array: &'a Value,
    data: &'a Tensor,
    positions: Positions,
    /// The present one of the positions' starts.
    start: Index,
    /// The present one of its columns.
    column: Index,
    /// The columns that lie side by side.
    strip: usize,
    /// Where the layout is fixed.
    shared: Option<&'a PackedWeights>,
}

impl Weights<'_> {
    /// Packs them in strips, with zeros after each run, and gives the load of the present one.
    fn packed(&self, runs: &Runs, steps: &Steps) -> Expr {
        let strip = self.strip;
        let Positions { starts, columns, .. } = &self.positions;
        let mut padded: Vec<Option<i64>> = Vec::new();
        for run in self.positions.steps.chunks(runs.terms) {
            padded.extend((0..runs.padded).map(|n| run.get(n).copied()));
        }
        let depth = steps.own.extent().nominal() as usize;
        let packing = Packing { starts, steps: &padded, columns, strip, depth };
        let packed = match self.shared {
            Some(shared) => shared.get(self.array, &packing),
            None => packing.apply(self.data),
        };

        let strip_number = &self.start * columns.len().div_ceil(strip) + &self.column / strip;
        let position = |steps_in_strip: usize, step: Index| {
            ((&strip_number * steps_in_strip + step) * strip + &self.column % strip) * depth + &steps.own
        };
        let step = position_in(&[&steps.outer[..], std::slice::from_ref(&steps.in_run)].concat());
        let step_count = padded.len() / depth;
        if self.data.elem() != Elem::I4 {
            return packed.at(&[position(step_count, step)]);
        }
        let nibbles = packed.data().expect("packing gives a constant");
        let bytes = in_pairs_of_steps(nibbles, step_count, strip * depth, Elem::I8);
        let byte = bytes.at(&[position(step_count.div_ceil(2), &step / 2)]);
        // The step's nibble moves to the top of a word, and comes back down with its sign.
        (byte.cast(Elem::I32) << (Index::from(28) - step % 2 * 4)) >> 28
    }

    /// The present column's sum of weights, times a factor.
    fn totals_times(&self, factor: i64) -> Expr {
        let Positions { starts, steps, columns } = &self.positions;
        let mut totals = Vec::new();
        for start in starts {
            for column in columns {
                let total: i64 =
                    steps.iter().map(|step| self.data.integer((start + column + step) as usize)).sum();
                totals.push(total.wrapping_mul(factor));
            }
        }
        Value::constant(Tensor::vector(Elem::I32, totals).derived_from(self.data))
            .at(&[&self.start * columns.len() + &self.column])
    }
}

/// The arrays and positions of an arranged term: the operand's, then the weights'.
pub fn arranged_factors(term: &Expr) -> [(&Value, &Index); 2] {
    fn load_in(factor: &Expr) -> (&Value, &Index) {
        match factor.kind() {
            ExprKind::Load(array, at) => (array, &at[0]),
            ExprKind::Cast(inner) | ExprKind::Binary(_, inner, _) => load_in(inner),
            _ => unreachable!("an arranged factor is a widened load"),
        }
    }
    let (operand, weight) = term.as_binary(BinaryOp::Mul).expect("an arranged term is a product");
    [load_in(operand), load_in(weight)]
}

//! The microkernel of a microcontroller's own inner loop, which computes several tiles side by side in one call.
//!
//! That loop takes every register, and on Helium its sums are scalars. So they go to memory, and the nest's stores
//! follow as an elementwise nest, in vectors. The schedule's `registers` count the columns of one call.

use super::elementwise::Elementwise;
use super::product::{Product, arranged_factors};
use super::{Allowed, ArrangedStretch, Arrangement, Fit, Microkernel, Setting, layouts_over_axes};
use crate::lir::{self, Access, Stmt};
use crate::lower::Emitter;
use crate::schedule::cost::{Traffic, epilogue_cycles};
use crate::schedule::nest::{Nest, Store, nominal_extent};
use crate::schedule::tile::Tile;
use crate::schedule::value::{Lanes, Layout, Schedule, TileSize};
use crate::target::{Form, InnerLoopWriter, Target, TileRow};
use kilnc_ir::{Elem, Index, Rewriter, Value, Var};

/// The most columns of one call, and the most bytes of its panel if each column has operands of its own. RAM is what
/// is scarce on these targets, and a larger call would only save its start.
const MOST_COLUMNS: usize = 64;
const MOST_CHANNEL_PANEL_BYTES: usize = 640;
/// Operations in an epilogue past which its rows do not fit in the registers together.
const MOST_SHARED_OPERATIONS: usize = 20;
/// An inner loop saves and restores every register.
const CALL_INSTRUCTIONS: f64 = 30.0;

pub struct Assembly<'a> {
    pub nest: &'a Nest,
    pub product: Product,
    pub target: &'static Target,
    pub inner_loop: InnerLoopWriter,
}

impl Assembly<'_> {
    /// The tile that fills the registers, with one column in each.
    fn register_tile(&self, layout: &Layout) -> TileSize {
        match self.product.dot.form {
            Form::Assembly { tile: [rows, columns], .. } if layout.row_axis.is_some() => {
                TileSize { rows, registers: columns }
            }
            Form::Assembly { columns_of_one_row: widths, .. } => {
                let columns = nominal_extent(layout.column(self.nest));
                let dividing = widths.iter().find(|&&width| columns.is_multiple_of(width));
                TileSize { rows: 1, registers: *dividing.or(widths.last()).expect("there is a width") }
            }
            Form::Channels { columns, .. } => TileSize { rows: 1, registers: columns },
            _ => unreachable!("only these forms have an inner loop"),
        }
    }

    /// The numbers of columns that one call may take, the most first.
    fn call_widths(&self, columns: usize, tile: TileSize) -> Vec<usize> {
        let whole_tiles =
            (tile.registers..=MOST_COLUMNS).rev().filter(|width| width.is_multiple_of(tile.registers));
        if matches!(self.product.dot.form, Form::Channels { .. }) {
            let fits = |width: &usize| {
                columns.is_multiple_of(*width) && width * self.product.terms <= MOST_CHANNEL_PANEL_BYTES
            };
            return whole_tiles.filter(fits).collect();
        }
        let widest = columns.min(MOST_COLUMNS / tile.registers * tile.registers);
        let narrower =
            whole_tiles.filter(|&width| width < widest && (width / tile.registers).is_power_of_two());
        [widest].into_iter().chain(narrower).collect()
    }
}

impl Microkernel for Assembly<'_> {
    fn name(&self) -> &'static str {
        self.product.dot.name
    }

    fn layouts(&self) -> Vec<Layout> {
        let layouts = layouts_over_axes(self.nest, Lanes::None, self.target);
        layouts.into_iter().map(|layout| self.product.with_best_panel(self.nest, layout)).collect()
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        let tile = self.register_tile(layout);
        let has_idle_rows = tile.rows == 1 && layout.row_axis.is_some();
        if layout.lanes != Lanes::None || has_idle_rows || !self.product.suits(self.nest, layout) {
            return None;
        }
        let runs = self.product.runs(self.nest, layout)?;
        let costs = self.target.costs;
        let cost = self.product.dot.cost;
        let mut workload = self.product.workload(self.nest, layout, &runs, self.target);
        workload.granule.registers = tile.registers;
        // Each tile of a call loads the rows anew.
        let row_loads = Traffic { by_column: true, ..Traffic::per_row(cost.per_row / tile.registers as f64) };
        workload.traffic = vec![row_loads, Traffic::per_column(cost.per_column)];
        workload.call_cycles = CALL_INSTRUCTIONS * costs.arithmetic;
        let lanes = self.target.lanes;
        let lane_axis = if lanes > 1 { layout.column(self.nest) } else { None };
        let vector_epilogue = epilogue_cycles(self.nest, lane_axis, lanes, costs);
        workload.epilogue_cycles = costs.store + (costs.load_interference + vector_epilogue) / lanes as f64;
        workload.spill_cycles = 0.0;

        let mut sizes = Vec::new();
        for registers in self.call_widths(workload.registers, tile) {
            sizes.extend((1..=tile.rows.min(workload.rows)).rev().map(|rows| TileSize { rows, registers }));
        }
        Some(Fit {
            sizes,
            workload,
            scalar_instructions: self.product.scalar_instructions(),
            packs_columns: true,
            prefers_rows_outside: true,
            allows: Allowed::default(),
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let Schedule { layout, size, .. } = setting.schedule;
        let columns = self.register_tile(layout).registers;
        let (nests, row_panel) = self.product.arrange(self.nest, setting, |_| columns);
        let length = self.product.runs(self.nest, layout).expect("the layout fits").padded;
        let largest = TileRow {
            operand: self.product.operand_elem(),
            weights: self.product.weights_elem(),
            rows: size.rows,
            columns,
            tile_count: size.registers.div_ceil(columns),
            length,
            row_stride: length,
        };
        let for_each_thread = |elem, count: usize| Value::new(elem, &[setting.thread.extent() * count]);
        let calls = Calls {
            target: self.target,
            inner_loop: self.inner_loop,
            largest,
            thread: setting.thread.clone(),
            sums: for_each_thread(self.product.dot.types.sum, largest.rows * largest.tile_count * columns),
            scratch: for_each_thread(Elem::U32, (self.inner_loop)(&largest).scratch_words),
        };
        let arranged = |nest| {
            let calls = calls.clone();
            ArrangedStretch {
                nest,
                column_panel: None,
                writer: Box::new(move |emitter, tile| calls.emit(emitter, tile)),
            }
        };
        Arrangement { stretches: nests.into_iter().map(arranged).collect(), row_panel, own_axes: 1 }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        self.product.dot.describe(schedule.size.rows, self.register_tile(&schedule.layout).registers)
    }
}

/// What all the calls of a nest's inner loop share.
#[derive(Clone)]
struct Calls {
    target: &'static Target,
    inner_loop: InnerLoopWriter,
    /// The other calls have fewer rows or tiles.
    largest: TileRow,
    thread: Var,
    sums: Value,
    scratch: Value,
}

impl Calls {
    /// `whole` spans all the columns of the call.
    fn emit(&self, emitter: &mut Emitter, whole: &Tile) {
        let tile_count = (whole.column.extent().nominal() as usize).div_ceil(self.largest.columns);
        let first_sum = self.own_part(&self.sums) + whole.row.index() * (tile_count * self.largest.columns);
        let meaning = self.meaning(emitter, whole, tile_count, &first_sum);

        let fold = whole.fold();
        let [(operand, operand_at), (weights, weight_at)] = arranged_factors(&fold.term);
        let row_stride =
            operand_at.stride(whole.row).and_then(|stride| stride.as_usize()).expect("rows lie evenly");
        let code = (self.inner_loop)(&TileRow { rows: whole.rows(), tile_count, row_stride, ..self.largest });
        let mut at_corner =
            Rewriter::at_origin(&[&fold.axes[..], &[whole.row.clone(), whole.column.clone()]].concat());
        let mut starts = vec![
            (operand, at_corner.index(operand_at)),
            (weights, at_corner.index(weight_at)),
            (&self.sums, self.own_part(&self.sums)),
        ];
        if code.scratch_words > 0 {
            starts.push((&self.scratch, self.own_part(&self.scratch)));
        }
        let starts = starts.iter().map(|(array, at)| Access::new(array, emitter.index(at), 1)).collect();
        emitter.push(Stmt::Override(lir::Override { code, starts, meaning }));
        self.emit_epilogue(emitter, whole, &first_sum);
    }

    /// Where the present thread's part of an array starts.
    fn own_part(&self, array: &Value) -> Index {
        self.thread.index() * (array.count() / self.thread.extent())
    }

    /// What the inner loop computes, as loop IR.
    fn meaning(
        &self,
        emitter: &mut Emitter,
        whole: &Tile,
        tile_count: usize,
        first_sum: &Index,
    ) -> Vec<Stmt> {
        let tile_number = Var::new(tile_count);
        let in_tile = Var::new(self.largest.columns);
        let column = tile_number.index() * self.largest.columns + &in_tile;
        let store =
            Store { array: self.sums.clone(), at: first_sum + &column, value: whole.fold().result.get() };
        let nest = Nest { stores: vec![store], ..whole.nest.at(whole.column, column) };
        let tile = Tile::new(&nest, whole.row, &in_tile, Lanes::None, 1);
        emitter.nested(|emitter| emitter.repeat(&tile_number, |emitter| tile.emit(emitter))).0
    }

    fn emit_epilogue(&self, emitter: &mut Emitter, whole: &Tile, first_sum: &Index) {
        let mut from_memory = Rewriter::default();
        from_memory.set_local(&whole.fold().result, self.sums.at(&[first_sum + whole.column]));
        let stores = whole.nest.stores.iter().map(|store| store.rewritten(&mut from_memory)).collect();
        let one_row = Nest { axes: vec![whole.column.clone()], fold: None, stores };
        if whole.nest.stored_parts().len() > MOST_SHARED_OPERATIONS {
            return emitter.repeat(whole.row, |emitter| {
                Elementwise { nest: &one_row, target: self.target }.emit(emitter)
            });
        }
        // The rows share what belongs to a column, such as its scale.
        let stores = (0..whole.rows()).flat_map(|row| one_row.at(whole.row, row.into()).stores).collect();
        Elementwise { nest: &Nest { stores, ..one_row }, target: self.target }.emit(emitter);
    }
}

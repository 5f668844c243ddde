//! Estimates the cycles of a nest from what its tiles do and from the target's own costs.
//!
//! A microkernel describes its work as a [`Workload`]. Nothing here knows which microkernel that was.

use super::nest::{Nest, Window, is_contiguous, nominal_extent, nominal_points};
use super::stretches::balanced;
use super::value::{Lanes, Layout, TileSize};
use crate::lower::{has_vector_form, is_vector_elem};
use crate::target::{Costs, Target};
use kilnc_ir::{BinaryOp, Expr, ExprKind, Var};

/// Each further kind of tile is more code to compile and to keep in the cache.
const UNEVEN_TILES_FACTOR: f64 = 1.01;

/// For a bias, the bounds of an activation, and what is being computed.
const EPILOGUE_REGISTERS: usize = 5;

/// How one operand of the reduction is loaded at each step.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub by_row: bool,
    pub by_column: bool,
    /// The load instructions for one register of it.
    pub loads: f64,
    /// The arithmetic that prepares that register, such as a conversion.
    pub arithmetic: f64,
    pub window: Option<Window>,
    /// Whether it is too large for the first-level cache.
    pub is_far: bool,
}

impl Traffic {
    pub fn per_row(loads: f64) -> Traffic {
        Traffic { by_row: true, by_column: false, loads, arithmetic: 0.0, window: None, is_far: false }
    }

    pub fn per_column(loads: f64) -> Traffic {
        Traffic { by_row: false, by_column: true, ..Traffic::per_row(loads) }
    }

    /// The registers of it that one step of a tile loads.
    fn registers(&self, rows: f64, registers: f64) -> f64 {
        let down_the_rows = match self.window {
            Some(Window { width, step }) => (rows * step as f64 + (width - step) as f64) / width as f64,
            None if self.by_row => rows,
            None => 1.0,
        };
        if self.by_column { down_the_rows * registers } else { down_the_rows }
    }
}

/// The work of a nest whose tiles have one layout, for any size of tile.
pub struct Workload {
    pub rows: usize,
    /// The accumulators that cover one row. One with empty lanes costs as much as a full one.
    pub registers: usize,
    /// The points of the axes that the tile does not span.
    pub repeats: f64,
    /// The steps of the reduction.
    pub steps: f64,
    pub traffic: Vec<Traffic>,
    /// The instructions that each accumulator takes at a step, apart from loads.
    pub arithmetic: f64,
    /// Whether each step is under a test for the padding.
    pub is_guarded: bool,
    /// A tile computes a multiple of this size, whether or not it needs it all.
    pub granule: TileSize,
    /// The cycles to finish and store one accumulator.
    pub epilogue_cycles: f64,
    /// The rows that share one vector for that.
    pub joined_rows: usize,
    /// What a row's last accumulator takes more, where it has empty lanes.
    pub partial_cycles: f64,
    /// What each accumulator takes more in a tile of several rows, whose epilogue is a loop.
    pub spill_cycles: f64,
    /// The most accumulators that leave registers for the epilogue.
    pub roomy_accumulators: f64,
    /// The cycles to enter and leave one tile, beyond the target's usual ones.
    pub call_cycles: f64,
    /// The cycles to fill all the panels of the rows.
    pub copy_cycles: f64,
}

impl Workload {
    /// The tiles and their epilogue, with a reduction that as yet does nothing.
    pub fn new(nest: &Nest, layout: &Layout, target: &Target) -> Workload {
        let costs = target.costs;
        let rows = nominal_extent(layout.row(nest));
        let columns = nominal_extent(layout.column(nest));
        let per_register = layout.columns_per_register();
        let lane_axis = if layout.lanes == Lanes::Columns { layout.column(nest) } else { None };
        let joined_rows = match (&nest.fold, layout.row(nest), lane_axis) {
            (Some(_), Some(row), Some(column)) => nest.rows_in_a_vector(row, column, layout.width),
            _ => 1,
        };
        let has_empty_lanes = !(columns * joined_rows).is_multiple_of(per_register);
        let spills = nest.fold.is_some() && nest.has_long_epilogue(costs.unrolled_rescaling);
        Workload {
            rows,
            registers: columns.div_ceil(per_register),
            repeats: nominal_points(&nest.axes) / (rows * columns) as f64,
            steps: nest.fold.as_ref().map_or(0.0, |fold| nominal_points(&fold.axes)),
            traffic: Vec::new(),
            arithmetic: 0.0,
            is_guarded: false,
            granule: TileSize::SINGLE,
            epilogue_cycles: epilogue_cycles(nest, lane_axis, layout.width, costs),
            joined_rows,
            partial_cycles: if has_empty_lanes {
                costs.partial_vector * nest.stores.len() as f64
            } else {
                0.0
            },
            spill_cycles: if spills { costs.spill } else { 0.0 },
            roomy_accumulators: target.registers.saturating_sub(EPILOGUE_REGISTERS) as f64,
            call_cycles: 0.0,
            copy_cycles: 0.0,
        }
    }

    /// The cycles of the whole nest.
    pub fn cycles(&self, size: TileSize, costs: &Costs) -> f64 {
        let full_tiles = self.registers / size.registers;
        let rest = self.registers % size.registers;
        let mut cycles = self.rows as f64 * self.partial_cycles;
        for (rows, row_tiles) in balanced(self.rows, size.rows) {
            let mut across = full_tiles as f64 * self.tile_cycles(TileSize { rows, ..size }, costs);
            if rest > 0 {
                across += self.tile_cycles(TileSize { rows, registers: rest }, costs);
            }
            cycles += row_tiles as f64 * across;
        }
        if rest > 0 {
            cycles *= UNEVEN_TILES_FACTOR;
        }
        cycles * self.repeats + self.copy_cycles
    }

    fn tile_cycles(&self, size: TileSize, costs: &Costs) -> f64 {
        let rows = size.rows.next_multiple_of(self.granule.rows) as f64;
        let registers = size.registers.next_multiple_of(self.granule.registers) as f64;
        let spill = if size.rows > 1 { self.spill_cycles } else { 0.0 };
        let crowding = if rows * registers > self.roomy_accumulators { costs.crowding } else { 0.0 };
        let computed_rows = rows as usize;
        let finished_rows = (computed_rows / self.joined_rows + computed_rows % self.joined_rows) as f64;
        let joining = (rows - finished_rows) * costs.arithmetic;
        let epilogue =
            registers * (finished_rows * (self.epilogue_cycles + spill) + rows * crowding) + joining;
        if self.steps == 0.0 {
            return epilogue;
        }
        self.steps * self.step_cycles(rows, registers, costs) + epilogue + costs.tile + self.call_cycles
    }

    fn step_cycles(&self, rows: f64, registers: f64, costs: &Costs) -> f64 {
        let accumulators = rows * registers;
        let mut instructions = accumulators * self.arithmetic;
        let mut loads = 0.0;
        let mut far_loads = 0.0;
        for operand in &self.traffic {
            let count = operand.registers(rows, registers);
            loads += count * operand.loads;
            instructions += count * operand.arithmetic;
            if operand.is_far {
                far_loads += count;
            }
        }
        let arithmetic = instructions * costs.arithmetic;
        let slowest_unit =
            arithmetic.max(loads * costs.load).max(far_loads * costs.far_load).max(costs.latency);
        let may_stall = accumulators < costs.busy_accumulators && self.steps > costs.overlapped_steps;
        let stalls = if may_stall { costs.stall } else { 0.0 };
        let guard = if self.is_guarded { costs.guard } else { 0.0 };
        slowest_unit + loads * costs.load_interference + costs.step + guard + stalls
    }
}

/// The cycles of the stores for one accumulator. That is a vector of `width` along `lane_axis`, if one is given.
pub fn epilogue_cycles(nest: &Nest, lane_axis: Option<&Var>, width: usize, costs: &Costs) -> f64 {
    let lane_by_lane = costs.lane_move * width as f64;
    let mut cycles = 0.0;
    let mut leaves_vectors = false;
    for part in nest.stored_parts() {
        let is_by_lane = lane_axis.is_some_and(|axis| goes_lane_by_lane(&part, axis));
        cycles += operation_cycles(&part, costs) * if is_by_lane { width as f64 } else { 1.0 };
        leaves_vectors |= is_by_lane;
    }
    if leaves_vectors {
        cycles += lane_by_lane;
    }
    for store in &nest.stores {
        cycles += match lane_axis {
            Some(axis) if !is_contiguous(&store.at, axis) || !is_vector_elem(store.array.elem()) => {
                lane_by_lane
            }
            _ => costs.store,
        };
    }
    cycles
}

/// Whether the operation at the root has no vector form along the axis.
pub fn goes_lane_by_lane(part: &Expr, axis: &Var) -> bool {
    if !part.uses(axis) {
        return false;
    }
    match part.as_load() {
        Some((_, at)) => !is_contiguous(&at[0], axis),
        None => !has_vector_form(part),
    }
}

fn operation_cycles(part: &Expr, costs: &Costs) -> f64 {
    match part.kind() {
        ExprKind::Const(_) | ExprKind::Local(_) => 0.0,
        ExprKind::Unary(op, _) if op.is_costly() => costs.function,
        ExprKind::Binary(BinaryOp::Pow, ..) => costs.function,
        ExprKind::Reduce(reduction, _) => {
            nominal_points(&reduction.axes) * costs.latency.max(costs.arithmetic)
        }
        _ => costs.arithmetic,
    }
}

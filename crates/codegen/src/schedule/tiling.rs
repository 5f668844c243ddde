//! Chooses the register tile of a nest, by estimating the cycles of each candidate from shapes and the target.

use super::nest::{Fold, Nest, nominal_points};
use crate::Target;
use crate::lower::{has_vector_form, is_vector_elem};
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Var};

/// Cycles before an accumulator can be used again. With two units, eight accumulators keep a core busy.
const LATENCY: f64 = 4.0;
/// Arithmetic instructions, and also loads, that start in one cycle.
const ISSUE_WIDTH: f64 = 2.0;
/// Cycles per vector that streams from the second-level cache.
const FAR_LOAD_CYCLES: f64 = 2.1;
/// The widest window that is unrolled so that neighbouring rows share their loads.
pub const WIDEST_WINDOW: i64 = 7;
/// Rows that must reuse an operand before copying it into a panel pays.
const PANEL_REUSE: f64 = 8.0;
/// A reduction of fewer operations than this is not worth the code of a tile.
const SMALLEST_TILED_WORK: f64 = 48.0;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Lanes {
    /// Scalar code.
    Unused,
    /// Each lane is one column.
    Columns,
    /// The lanes share the innermost reduced axis, and are combined at the end.
    Reduction,
}

/// A tile holds `rows` by `registers` accumulators.
#[derive(Clone)]
pub struct Tiling {
    pub lanes: Lanes,
    pub column_axis: Option<Var>,
    pub registers: usize,
    pub row_axis: Option<Var>,
    pub rows: usize,
}

/// How one load of the reduction moves along a candidate's axes.
struct Operand {
    by_row: bool,
    by_column: bool,
    /// Load slots for one register of it.
    cost: f64,
    /// `(width, step)` of a window that slides along the rows.
    window: Option<(f64, f64)>,
    /// Whether it is too large for the first-level cache.
    is_far: bool,
}

impl Tiling {
    pub fn choose(nest: &Nest, target: Target) -> Tiling {
        let plain = Tiling { lanes: Lanes::Unused, column_axis: None, registers: 1, row_axis: None, rows: 1 };
        let width = target.lanes();
        let Some(fold) = &nest.fold else {
            let column = nest.axes.last().filter(|axis| width > 1 && suits_elementwise(nest, axis, width));
            return column.map_or(plain.clone(), |axis| Tiling {
                lanes: Lanes::Columns,
                column_axis: Some(axis.clone()),
                ..plain
            });
        };
        let is_tiny = nominal_points(&nest.axes) * nominal_points(&fold.axes) < SMALLEST_TILED_WORK;
        let parts = fold.term.all();
        if is_tiny || parts.len() > 40 || parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..)))
        {
            return plain;
        }
        let mut best = (f64::INFINITY, plain);
        let axes = || nest.axes.iter().rev().take(4).cloned().map(Some).chain([None]);
        for lanes in [Lanes::Columns, Lanes::Reduction, Lanes::Unused] {
            for (column_axis, row_axis) in
                axes().flat_map(|column| axes().map(move |row| (column.clone(), row)))
            {
                let shape = Tiling { lanes, column_axis, registers: 1, row_axis, rows: 1 };
                let Some(model) = Model::new(nest, fold, &shape, target) else { continue };
                for (rows, registers) in model.sizes() {
                    let cycles = model.cycles(rows, registers);
                    // Candidates come in order of preference, so a later one must be clearly better.
                    if cycles < best.0 * 0.995 {
                        best = (cycles, Tiling { rows, registers, ..shape.clone() });
                    }
                }
            }
        }
        best.1
    }

    /// Columns in one register.
    pub fn register_width(&self, target: Target) -> usize {
        if self.lanes == Lanes::Columns { target.lanes() } else { 1 }
    }
}

fn suits_elementwise(nest: &Nest, axis: &Var, width: usize) -> bool {
    let is_contiguous = |store: &super::nest::Store| store.at.stride(axis).is_some_and(|stride| stride.is(1));
    let only_gathers = |store: &super::nest::Store| {
        store.value.as_load().is_some_and(|(_, at)| at[0].stride(axis).is_none())
    };
    nest.stores
        .iter()
        .all(|store| is_contiguous(store) && is_vector_elem(store.array.elem()) && !only_gathers(store))
        && axis.extent().nominal() * 2 >= width as i64
        && nest.stores.iter().all(|store| has_vector_form(&store.value) || !store.value.uses(axis))
}

/// The reduced axis along which a load slides with the rows, as in a depthwise convolution, and its step.
pub fn window_of(at: &Index, row: &Var, fold: &Fold) -> Option<(Var, i64)> {
    let row_stride = at.stride(row).filter(|stride| !stride.is(0))?;
    let axis = fold.axes.last()?;
    let (width, stride) = (axis.extent().as_const()?, at.stride(axis)?);
    let step = (1..width.min(WIDEST_WINDOW)).find(|&step| &stride * step == row_stride)?;
    (width <= WIDEST_WINDOW).then(|| (axis.clone(), step))
}

/// Whether a constant can be laid out again in any order of these variables.
pub fn is_packable(load: &Expr) -> bool {
    load.as_load().is_some_and(|(array, at)| {
        let is_plain = |term: &kilnc_ir::Term| match &term.factors[..] {
            [kilnc_ir::Atom::Var(var)] => var.extent().as_const().is_some(),
            _ => false,
        };
        let points: f64 = at[0].atoms().map(|atom| atom.range().max as f64 + 1.0).product();
        array.data().is_some_and(|data| points <= data.len() as f64)
            && at[0].terms().iter().all(is_plain)
            && at[0].is_within(&array.shape()[0])
    })
}

/// The factor of a product that is the same for all rows and that is better read from a copied panel.
pub fn panel_operand(nest: &Nest, fold: &Fold, tiling: &Tiling) -> Option<Expr> {
    let (row, column) = (tiling.row_axis.as_ref()?, tiling.column_axis.as_ref()?);
    let (a, b) = fold.term.as_binary(BinaryOp::Mul).filter(|_| tiling.lanes == Lanes::Columns)?;
    let operand = [b, a].into_iter().find(|factor| factor.uses(column) && !factor.uses(row))?;
    let reusing: Vec<Var> = nest.axes.iter().filter(|axis| !operand.uses(axis)).cloned().collect();
    let reuse = nominal_points(&reusing);
    let is_slow = match operand.as_load() {
        _ if is_packable(operand) => false,
        Some((_, at)) if at[0].stride(column).is_some_and(|stride| stride.is(1)) => {
            // Long rows put a panel's lines into few cache sets.
            let step =
                fold.axes.last().and_then(|axis| at[0].stride(axis)).map_or(0, |stride| stride.nominal());
            reuse >= 4.0 * PANEL_REUSE && step as f64 * nominal_points(&fold.axes) > 16384.0
        }
        _ => true,
    };
    // The panel is filled outside the guard, so nothing in it may need one.
    let is_safe = fold.guard.is(1.0)
        || operand
            .all()
            .iter()
            .filter_map(Expr::as_load)
            .all(|(array, at)| at[0].is_within(&array.shape()[0]));
    (is_slow && is_safe && reuse >= PANEL_REUSE).then(|| operand.clone())
}

/// What the stores add to each accumulator, be that one element or a vector of them.
fn epilogue_cycles(nest: &Nest) -> f64 {
    let cycles = |part: &Expr| match part.kind() {
        ExprKind::Unary(op, _) if op.is_costly() => 15.0,
        ExprKind::Const(_) | ExprKind::Local(_) => 0.0,
        _ => 1.0 / ISSUE_WIDTH,
    };
    Expr::all_in(nest.stores.iter().map(|store| store.value.clone())).iter().map(cycles).sum()
}

struct Model {
    operands: Vec<Operand>,
    /// Instructions that each accumulator costs per step, apart from loads.
    arithmetic: f64,
    rows: usize,
    columns: usize,
    register_width: usize,
    available: usize,
    tiles_of_other_axes: f64,
    steps: f64,
    /// Cycles to finish and store one accumulator.
    finish: f64,
}

impl Model {
    fn new(nest: &Nest, fold: &Fold, shape: &Tiling, target: Target) -> Option<Model> {
        let (row, column) = (shape.row_axis.as_ref(), shape.column_axis.as_ref());
        let width = target.lanes() as f64;
        let lane_axis = match shape.lanes {
            _ if row.is_some() && row == column => return None,
            Lanes::Unused => None,
            _ if width == 1.0 || !is_vector_elem(fold.term.elem()) => return None,
            Lanes::Columns if nest.stores.iter().any(|store| !is_vector_elem(store.array.elem())) => {
                return None;
            }
            Lanes::Columns => Some(column?),
            Lanes::Reduction => Some(fold.axes.last()?),
        };
        let uses = |expr: &Expr, axis: Option<&Var>| axis.is_some_and(|axis| expr.uses(axis));
        let panel = panel_operand(nest, fold, shape);
        let mut parts = fold.term.all();
        parts.retain(|part| panel.as_ref().is_none_or(|panel| !panel.contains(part)));
        let is_far = |load: &Expr| {
            let swept: Vec<Var> =
                fold.axes.iter().chain(row).chain(column).filter(|axis| load.uses(axis)).cloned().collect();
            let whole = load.as_load().map_or(0, |(array, _)| array.shape()[0].nominal()) as f64;
            let is_sliding = swept.iter().any(|axis| Some(axis) == row) && !is_packable(load);
            !is_sliding && nominal_points(&swept).min(whole) * 4.0 > target.cache_bytes()[0] as f64
        };
        let (mut operands, mut arithmetic) = (Vec::new(), 0.0);
        for part in &parts {
            let (by_row, by_column, by_lane) = (uses(part, row), uses(part, column), uses(part, lane_axis));
            if let Some((_, at)) = part.as_load() {
                let is_contiguous =
                    lane_axis.and_then(|axis| at[0].stride(axis)).is_some_and(|stride| stride.is(1));
                let is_gathered = by_lane
                    && !is_contiguous
                    && !(is_packable(part) && (!by_row || shape.lanes == Lanes::Reduction));
                let window = row
                    .and_then(|row| window_of(&at[0], row, fold))
                    .filter(|_| by_column && shape.lanes == Lanes::Columns);
                let window = window.map(|(axis, step)| (axis.extent().nominal() as f64, step as f64));
                operands.push(Operand {
                    by_row,
                    by_column,
                    cost: if is_gathered { 2.0 * width } else { 1.0 },
                    window,
                    is_far: by_lane && (!by_row || shape.lanes == Lanes::Reduction) && is_far(part),
                });
            } else if by_lane && !has_vector_form(part) {
                arithmetic += 4.0 * width;
            } else if (by_row || row.is_none())
                && (by_column || column.is_none())
                && !part.children().is_empty()
            {
                arithmetic += 1.0;
            }
        }
        let extent = |axis: Option<&Var>| axis.map_or(1, |axis| axis.extent().nominal().max(1) as usize);
        if panel.is_some() {
            let cost = 1.0 + 2.0 * width * 6.0 / extent(row) as f64;
            operands.push(Operand { by_row: false, by_column: true, cost, window: None, is_far: false });
        }
        if uses(&fold.guard, lane_axis) {
            // The tiles at the edges go lane by lane.
            arithmetic += 1.0 + 8.0 * width * width / extent(lane_axis) as f64;
        }
        let mut steps = nominal_points(&fold.axes);
        let is_scattered =
            |axis: &Var| nest.stores.iter().any(|s| !s.at.stride(axis).is_some_and(|stride| stride.is(1)));
        let finish = match (shape.lanes, lane_axis) {
            (Lanes::Columns, Some(axis)) if is_scattered(axis) => 2.0 * width,
            (Lanes::Reduction, _) => {
                let length = extent(lane_axis) as f64;
                steps *= (length / width).ceil() / length;
                6.0
            }
            _ => 1.0,
        };
        Some(Model {
            operands,
            arithmetic: f64::max(arithmetic, 1.0),
            rows: extent(row),
            columns: extent(column),
            register_width: shape.register_width(target),
            available: target.registers(),
            tiles_of_other_axes: nominal_points(&nest.axes) / (extent(row) * extent(column)) as f64,
            steps,
            finish: finish + epilogue_cycles(nest),
        })
    }

    /// The tiles that fit in the registers.
    fn sizes(&self) -> Vec<(usize, usize)> {
        let most_registers = self.columns.div_ceil(self.register_width).min(12);
        let all = (1..=most_registers)
            .flat_map(|registers| (1..=self.rows.min(14)).map(move |rows| (rows, registers)));
        let fits = |&(rows, registers): &(usize, usize)| {
            let window = self.operands.iter().find_map(|operand| operand.window);
            let held = match window {
                Some((width, _)) if rows > 1 => width as usize + 2,
                _ => rows.min(registers),
            };
            // C compilers turn scalar tiles into vectors when their width is a power of two.
            let is_regular =
                self.register_width > 1 || registers.is_power_of_two() || registers == self.columns;
            is_regular && rows * registers + held < self.available
        };
        all.filter(fits).collect()
    }

    fn cycles(&self, rows: usize, registers: usize) -> f64 {
        let all_registers = self.columns.div_ceil(self.register_width);
        let mut cycles = 0.0;
        for (rows, row_tiles) in balanced(self.rows, rows) {
            for (registers, column_tiles) in
                [(registers, all_registers / registers), (all_registers % registers, 1)]
            {
                if registers > 0 {
                    cycles +=
                        (row_tiles * column_tiles) as f64 * self.tile_cycles(rows as f64, registers as f64);
                }
            }
        }
        // Each further kind of tile is more code to compile and to keep in the cache.
        let variety = if all_registers.is_multiple_of(registers) { 1.0 } else { 1.01 };
        cycles * self.tiles_of_other_axes * variety
    }

    fn tile_cycles(&self, rows: f64, registers: f64) -> f64 {
        let count = |operand: &Operand| {
            let per_column = match operand.window {
                Some((width, step)) => (rows * step + width - step) / width,
                None if operand.by_row => rows,
                None => 1.0,
            };
            per_column * if operand.by_column { registers } else { 1.0 }
        };
        let loads: f64 = self.operands.iter().map(|operand| operand.cost * count(operand)).sum();
        let far: f64 = self.operands.iter().filter(|operand| operand.is_far).map(count).sum();
        let arithmetic = rows * registers * self.arithmetic;
        let bound = (loads.max(arithmetic) / ISSUE_WIDTH).max(LATENCY).max(far * FAR_LOAD_CYCLES);
        // No core reaches its bound when every unit is close to it, so less work is still better.
        let step = bound + 0.1 * (loads + 2.0) + if rows * registers < 10.0 { 0.3 } else { 0.0 };
        step * self.steps + rows * registers * self.finish + 8.0
    }
}

/// `(size, count)` of tiles of at most `largest` that cover an extent, and differ in size by one at most.
pub fn balanced(extent: usize, largest: usize) -> Vec<(usize, usize)> {
    let tiles = extent.div_ceil(largest).max(1);
    let (size, larger) = (extent / tiles, extent % tiles);
    [(size + 1, larger), (size, tiles - larger)]
        .into_iter()
        .filter(|&(size, count)| size * count > 0)
        .collect()
}

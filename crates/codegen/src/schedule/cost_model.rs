//! Chooses the register tile of a nest, by estimating the cycles of each candidate from shapes and the target.

use super::nest::{Fold, Nest, Store, nominal_points};
use super::pieces::balanced;
use super::product::Product;
use super::scaled_blocks::BlockProduct;
use super::shape::{Lanes, Tiling, panel_operand, window_of};
use super::streams;
use crate::lower::{has_narrow_form, has_vector_form, is_vector_elem};
use crate::target::{Form, Target};
use kilnc_ir::{Expr, ExprKind, Var};

/// Cycles before an accumulator can be used again. With two units, eight accumulators keep a core busy.
const LATENCY: f64 = 4.0;
/// Arithmetic instructions, and also loads, that start in one cycle.
const ISSUE_WIDTH: f64 = 2.0;
/// Cycles per vector that streams from the second-level cache.
const FAR_LOAD_CYCLES: f64 = 2.1;
/// A reduction of fewer operations than this is not worth the code of a tile.
const SMALLEST_TILED_WORK: f64 = 48.0;
/// The columns of a block of tiles, and the bytes of its panel if each column has operands of its own. RAM is what
/// is scarce where there are blocks, and a larger one would only save their start.
const BLOCK_COLUMNS: usize = 64;
const BLOCK_PANEL_BYTES: usize = 640;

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
    pub fn choose(nest: &Nest, target: &Target) -> Tiling {
        match nest.fold.as_ref().zip(target.follows) {
            Some((fold, leader)) if fold.term.all().iter().any(is_packable) => {
                Tiling::choose(nest, leader).widened(nest, fold, target)
            }
            _ => streams::narrowed(nest, Tiling::fastest(nest, target), target),
        }
    }

    /// The same columns in wider registers, so that the weights are packed alike, and the rows that suit those.
    fn widened(self, nest: &Nest, fold: &Fold, target: &Target) -> Tiling {
        let columns = self.registers * self.register_width();
        let shape = Tiling { width: target.lanes, ..self };
        let registers = columns.div_ceil(shape.register_width());
        let model = match shape.dot.and_then(|dot| Product::of(fold, dot)) {
            Some(product) => Model::of_dots(nest, &product, &shape, target),
            None => Model::new(nest, fold, &shape, target).filter(|_| shape.block_dot.is_none()),
        };
        let best = model.and_then(|model| {
            let cycles = |size: &(usize, usize)| model.cycles(size.0, size.1);
            let sizes = model.sizes().into_iter().filter(|size| size.1 == registers || !model.packs_columns);
            sizes.min_by(|a, b| cycles(a).total_cmp(&cycles(b)))
        });
        let (rows, registers) = best.unwrap_or((shape.rows, registers));
        Tiling { rows, registers, ..shape }
    }

    fn fastest(nest: &Nest, target: &Target) -> Tiling {
        let width = target.lanes;
        let plain = Tiling { width, registers: 1, rows: 1, ..Tiling::default() };
        let Some(fold) = &nest.fold else {
            let column = nest.axes.last().filter(|axis| width > 1 && suits_elementwise(nest, axis, width));
            return column.map_or(plain.clone(), |axis| Tiling {
                lanes: Lanes::Columns,
                column_axis: Some(axis.clone()),
                width: narrow_width(nest, axis, width).unwrap_or(width),
                ..plain
            });
        };
        if let Some(tiling) = BlockProduct::of(fold, target).and_then(|product| product.tiling(nest, target))
        {
            return tiling;
        }
        let is_tiny = nominal_points(&nest.axes) * nominal_points(&fold.axes) < SMALLEST_TILED_WORK;
        let parts = fold.term.all();
        if is_tiny || parts.len() > 40 || parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..)))
        {
            return plain;
        }
        let products: Vec<Product> = target.dots.iter().filter_map(|dot| Product::of(fold, dot)).collect();
        if let Some(fixed) = products.iter().find_map(|product| plain.for_scalar_sums(nest, product)) {
            return fixed;
        }
        let mut best = (f64::INFINITY, plain.clone());
        let axes = || nest.axes.iter().rev().take(4).cloned().map(Some).chain([None]);
        let kinds = [Lanes::Columns, Lanes::Reduction, Lanes::Unused].map(|lanes| (lanes, None));
        for (lanes, product) in products.iter().map(|product| (Lanes::Columns, Some(product))).chain(kinds) {
            for (column_axis, row_axis) in
                axes().flat_map(|column| axes().map(move |row| (column.clone(), row)))
            {
                let shape =
                    Tiling { lanes, column_axis, row_axis, dot: product.map(|product| product.dot), ..plain };
                let model = match product {
                    Some(product) => Model::of_dots(nest, product, &shape, target),
                    None => Model::new(nest, fold, &shape, target),
                };
                let Some(model) = model else { continue };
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

    /// An instruction whose sums are scalars comes with the one tile that fits the registers, and has no rival.
    fn for_scalar_sums(&self, nest: &Nest, product: &Product) -> Option<Tiling> {
        let column = nest.axes.iter().rev().find(|axis| product.suits_columns(axis))?;
        let (columns, mut row) = (column.extent().as_usize()?, None);
        let ([rows, group], registers) = match product.dot.form {
            Form::Vector { .. } => return None,
            Form::Scalar { tiles, inner_loop } => {
                // The innermost axis keeps neighbouring rows close, unless it is too short to fill a tile.
                let rows = nest.axes.iter().filter(|axis| product.suits_rows(axis));
                row = rows.max_by_key(|axis| axis.extent().nominal().min(4));
                // One row of floats shares nothing, and a few columns would be mostly padding.
                if product.operand.element.elem().is_float()
                    && (row.is_none() || columns < tiles[1][1] / 2 + 2)
                {
                    return None;
                }
                let tile = tiles[usize::from(row.is_some())];
                (tile, columns.min(if inner_loop.is_some() { BLOCK_COLUMNS } else { tile[1] }))
            }
            Form::Channels { group, .. } => {
                let fits = |size: &usize| columns % size == 0 && size * product.terms <= BLOCK_PANEL_BYTES;
                ([1, group], (group..=BLOCK_COLUMNS).step_by(group).filter(fits).last()?)
            }
        };
        let (column_axis, row_axis) = (Some(column.clone()), row.cloned());
        Some(Tiling { column_axis, registers, row_axis, rows, dot: Some(product.dot), group, ..*self })
    }
}

fn extent(axis: Option<&Var>) -> usize {
    axis.map_or(1, |axis| axis.extent().nominal().max(1) as usize)
}

fn is_contiguous(store: &Store, axis: &Var) -> bool {
    store.at.stride(axis).is_some_and(|stride| stride.is(1))
}

/// The lanes of a vector of the stores' own narrow type, if the whole nest can be computed in such vectors.
fn narrow_width(nest: &Nest, axis: &Var, width: usize) -> Option<usize> {
    let bytes = Some(nest.stores[0].array.elem().bytes()).filter(|&bytes| bytes < 4)?;
    let parts = Expr::all_in(nest.stores.iter().map(|store| store.value.clone()));
    let suits = axis.extent().is_multiple_of(&(4 * width / bytes).into())
        && nest.stores.iter().all(|store| store.array.elem().bytes() == bytes && store.array.elem().is_int())
        && parts.iter().all(|part| has_narrow_form(part, bytes, axis) || !part.uses(axis));
    suits.then_some(4 * width / bytes)
}

fn suits_elementwise(nest: &Nest, axis: &Var, width: usize) -> bool {
    let only_gathers =
        |store: &Store| store.value.as_load().is_some_and(|(_, at)| at[0].stride(axis).is_none());
    nest.stores
        .iter()
        .all(|store| is_contiguous(store, axis) && is_vector_elem(store.array.elem()) && !only_gathers(store))
        && axis.extent().nominal() * 2 >= width as i64
        && nest.stores.iter().all(|store| has_vector_form(&store.value) || !store.value.uses(axis))
}

fn is_packable(load: &Expr) -> bool {
    load.constant_position().is_some()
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
    /// Rows that one instruction computes, whether or not the tile has them.
    row_multiple: usize,
    /// Cycles to fill the panels of the rows.
    copying: f64,
    /// Whether the columns of a tile decide how a constant is packed.
    packs_columns: bool,
    /// The columns of every tile but the last are a multiple of this.
    strip: usize,
}

impl Model {
    fn new(nest: &Nest, fold: &Fold, shape: &Tiling, target: &Target) -> Option<Model> {
        let (row, column) = (shape.row_axis.as_ref(), shape.column_axis.as_ref());
        let width = target.lanes as f64;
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
        if panel.is_some() {
            let cost = 1.0 + 2.0 * width * 6.0 / extent(row) as f64;
            operands.push(Operand { by_row: false, by_column: true, cost, window: None, is_far: false });
        }
        if uses(&fold.guard, lane_axis) {
            // The tiles at the edges go lane by lane.
            arithmetic += 1.0 + 8.0 * width * width / extent(lane_axis) as f64;
        }
        let packs_columns = fold
            .term
            .all()
            .iter()
            .any(|part| is_packable(part) && (uses(part, column) || shape.lanes == Lanes::Reduction));
        let mut steps = nominal_points(&fold.axes);
        let is_scattered = |axis: &Var| !nest.stores.iter().all(|store| is_contiguous(store, axis));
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
            register_width: shape.register_width(),
            available: target
                .float_registers
                .filter(|_| fold.term.elem().is_float())
                .unwrap_or(target.registers),
            tiles_of_other_axes: nominal_points(&nest.axes) / (extent(row) * extent(column)) as f64,
            steps,
            finish: finish + epilogue_cycles(nest),
            row_multiple: 1,
            copying: 0.0,
            packs_columns,
            strip: if packs_columns && shape.lanes == Lanes::Columns { target.strip } else { 1 },
        })
    }

    fn of_dots(nest: &Nest, product: &Product, shape: &Tiling, target: &Target) -> Option<Model> {
        let Form::Vector { rows, slots, spare } = product.dot.form else { return None };
        let (row, column) = (shape.row_axis.as_ref(), shape.column_axis.as_ref()?);
        if !product.suits_columns(column) || row.is_some_and(|row| !product.suits_rows(row)) {
            return None;
        }
        let (runs, [row_count, columns]) = (product.runs(row), [row, Some(column)].map(extent));
        let operand =
            |by_row: bool, cost| Operand { by_row, by_column: !by_row, cost, window: None, is_far: false };
        let is_vector = |store: &Store| is_vector_elem(store.array.elem()) && is_contiguous(store, column);
        let all_rows = nominal_points(&nest.axes) / columns as f64;
        Some(Model {
            operands: vec![operand(true, 1.0), operand(false, rows as f64)],
            arithmetic: slots,
            rows: row_count,
            columns,
            register_width: target.lanes,
            available: target.registers - spare,
            tiles_of_other_axes: all_rows / row_count as f64,
            steps: runs.padded_terms() / product.dot.types.depth as f64,
            finish: epilogue_cycles(nest)
                + if nest.stores.iter().all(is_vector) { 1.0 } else { 2.0 * target.lanes as f64 },
            row_multiple: rows,
            copying: if runs.is_direct { 0.0 } else { all_rows * (runs.padded as f64 / 2.0 + 8.0) },
            packs_columns: true,
            strip: target.strip,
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
            let columns = registers * self.register_width;
            is_regular
                && (columns.is_multiple_of(self.strip) || columns >= self.columns)
                && rows.next_multiple_of(self.row_multiple) * registers + held < self.available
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
                    cycles += (row_tiles * column_tiles) as f64
                        * self.tile_cycles(rows.next_multiple_of(self.row_multiple) as f64, registers as f64);
                }
            }
        }
        // Each further kind of tile is more code to compile and to keep in the cache.
        let variety = if all_registers.is_multiple_of(registers) { 1.0 } else { 1.01 };
        cycles * self.tiles_of_other_axes * variety + self.copying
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

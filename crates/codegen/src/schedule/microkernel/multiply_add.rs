//! The microkernel of any fold: each accumulator takes its term by plain arithmetic.
//!
//! Matrix products, convolutions, depthwise layers, pools and row reductions are all layouts of it.

use super::fixed_layout::{FixedLayout, with_fixed_layouts};
use super::pack::{axes_of, pack_constants};
use super::{
    Allowed, ArrangedStretch, Arrangement, ColumnPanel, ColumnStretch, Fit, Microkernel, RegisterFile,
    Setting, can_interleave_strips, layouts_over_axes, packed_multiple,
};
use crate::lower::{has_vector_form, is_vector_elem};
use crate::schedule::cost::{Traffic, Workload};
use crate::schedule::nest::{
    Fold, Nest, Window, is_contiguous, nominal_extent, nominal_points, varies_along,
};
use crate::schedule::value::{Interleave, Lanes, Layout, Panel, Schedule, TileSize};
use crate::target::{Costs, Target};
use kilnc_ir::{BinaryOp, Expr, ExprKind, Var};

/// Rows that must reuse an operand before copying it into a panel pays.
const PANEL_REUSE: f64 = 8.0;
/// The same for an operand that is already contiguous, and only conflicts in the cache.
const CONTIGUOUS_PANEL_REUSE: f64 = 32.0;
/// The elements that an operand's steps must span before their lines crowd into few cache sets.
const CONFLICTING_SPAN: f64 = 16384.0;

/// The instructions for each lane of a vector that is loaded lane by lane, that is computed so, and that is copied
/// into a panel.
const GATHERED_LANE: f64 = 2.0;
const COMPUTED_LANE: f64 = 4.0;
const COPIED_LANE: f64 = 12.0;
/// The same for each lane of a vector that a guard cuts through, at each of the two edges.
const EDGE_LANE: f64 = 4.0;

/// The instructions of a maximum or minimum of floats, which must pass on a NaN. In scalars that takes branches.
const SCALAR_EXTREME: f64 = 12.0;
const VECTOR_EXTREME: f64 = 4.0;

pub struct MultiplyAdd<'a> {
    pub nest: &'a Nest,
    pub fold: &'a Fold,
    pub target: &'static Target,
    /// Without tiles it has only scalar loops.
    pub has_tiles: bool,
}

/// The axes of a layout.
#[derive(Clone, Copy)]
struct Axes<'a> {
    row: Option<&'a Var>,
    column: Option<&'a Var>,
    lane: Option<&'a Var>,
}

impl<'a> MultiplyAdd<'a> {
    /// `None` if the layout's vectors cannot hold the nest's types.
    fn axes(&self, layout: &Layout) -> Option<Axes<'a>> {
        let column = layout.column(self.nest);
        let stores_vectors = self.nest.stores.iter().all(|store| is_vector_elem(store.array.elem()));
        let lane = match layout.lanes {
            Lanes::None => None,
            _ if layout.width != self.target.lanes || layout.width == 1 => return None,
            _ if !is_vector_elem(self.fold.term.elem()) => return None,
            Lanes::Columns if !stores_vectors => return None,
            Lanes::Columns => Some(column?),
            Lanes::Reduction => Some(self.fold.axes.last()?),
        };
        Some(Axes { row: layout.row(self.nest), column, lane })
    }

    /// The operand that a panel could hold.
    fn panel_operand(&self, layout: &Layout) -> Option<&'a Expr> {
        if layout.lanes != Lanes::Columns {
            return None;
        }
        let operand = self.fold.column_factor(layout.row(self.nest)?, layout.column(self.nest)?)?;
        // The panel is filled outside the guard, so nothing in it may need one.
        let is_in_bounds =
            |part: &Expr| part.as_load().is_none_or(|(array, at)| at[0].is_within(&array.shape()[0]));
        let is_safe = self.fold.guard.is(1.0) || operand.all().iter().all(is_in_bounds);
        // A plain constant is packed when compiling, which is better.
        (is_safe && operand.constant_position().is_none()).then_some(operand)
    }

    fn has_room_for_panel(&self, operand: &Expr, columns: usize) -> bool {
        let Some(limit_bytes) = self.target.stack_panel_bytes() else { return true };
        let steps: f64 =
            axes_of(operand, &self.fold.axes).iter().map(|axis| axis.extent().range().max as f64).product();
        steps * (columns * operand.elem().bytes()) as f64 <= limit_bytes as f64
    }

    fn fixed_layout(&self, load: &Expr) -> Option<FixedLayout<'a>> {
        if self.fold.has_fixed_layout { FixedLayout::of(self.nest, load) } else { None }
    }

    fn panel_pays(&self, layout: &Layout) -> bool {
        let (Some(operand), Some(column)) = (self.panel_operand(layout), layout.column(self.nest)) else {
            return false;
        };
        if !self.has_room_for_panel(operand, layout.width) {
            return false;
        }
        let reusing = Vec::from_iter(self.nest.axes.iter().filter(|axis| !operand.uses(axis)).cloned());
        let reuse = nominal_points(&reusing);
        match operand.as_load() {
            Some((_, at)) if is_contiguous(&at[0], column) => {
                let stride = self.fold.axes.last().and_then(|axis| at[0].stride(axis));
                let span =
                    stride.map_or(0, |stride| stride.nominal()) as f64 * nominal_points(&self.fold.axes);
                reuse >= CONTIGUOUS_PANEL_REUSE && span > CONFLICTING_SPAN
            }
            _ => reuse >= PANEL_REUSE,
        }
    }

    fn workload(&self, layout: &Layout, axes: Axes, panel: Option<&Expr>) -> Workload {
        let width = layout.width as f64;
        let mut workload = Workload::new(self.nest, layout, self.target);
        let costs = self.target.costs;
        let mut parts = self.fold.term.all();
        parts.retain(|part| panel.is_none_or(|panel| !panel.contains(part)));
        let (loads, mut operations): (Vec<Expr>, Vec<Expr>) =
            parts.into_iter().partition(|part| part.as_load().is_some());
        for load in &loads {
            // What depends on one load alone is computed once for all the accumulators that share the load.
            let prepares = |part: &mut Expr| *part != self.fold.term && loads_in(part) == [load.clone()];
            let preparation =
                operations.extract_if(.., prepares).map(|part| instructions(&part, axes, width, costs)).sum();
            workload.traffic.push(Traffic { arithmetic: preparation, ..self.traffic(load, layout, axes) });
        }
        // What is the same for a whole row or column of the tile is too little to count.
        operations.retain(|part| [axes.row, axes.column].into_iter().flatten().all(|axis| part.uses(axis)));
        workload.arithmetic = operations.iter().map(|part| instructions(part, axes, width, costs)).sum();
        if let Ok(product) = self.fold.contraction() {
            let each = if product.elem().is_int() { costs.integer_product } else { costs.float_product };
            workload.arithmetic += each - 1.0;
        }
        if matches!(self.fold.op, BinaryOp::Max | BinaryOp::Min) && self.fold.term.elem().is_float() {
            workload.arithmetic += if layout.lanes == Lanes::None { SCALAR_EXTREME } else { VECTOR_EXTREME };
        }
        if panel.is_some() {
            let share_of_copy = COPIED_LANE * width / workload.rows as f64;
            workload.traffic.push(Traffic::per_column(1.0 + share_of_copy));
        }
        workload.is_guarded = !self.fold.guard.is(1.0);
        if varies_along(&self.fold.guard, axes.lane) {
            let vectors = nominal_extent(axes.lane) as f64 / width;
            workload.arithmetic += 1.0 + 2.0 * EDGE_LANE * width / vectors;
        }
        workload.arithmetic = workload.arithmetic.max(1.0);
        if layout.lanes == Lanes::Reduction {
            let length = nominal_extent(axes.lane) as f64;
            workload.steps *= (length / width).ceil() / length;
            workload.epilogue_cycles += costs.combine_lanes;
        }
        workload
    }

    fn traffic(&self, load: &Expr, layout: &Layout, axes: Axes) -> Traffic {
        let at = &load.as_load().expect("it is a load").1[0];
        let by_row = varies_along(load, axes.row);
        let by_column = varies_along(load, axes.column);
        let by_lane = varies_along(load, axes.lane);
        // Such a load can be packed for the lanes, and no later row of the tile finds it in the cache.
        let is_swept = by_lane && (!by_row || layout.lanes == Lanes::Reduction);
        let is_packed = is_swept && load.constant_position().is_some() && !self.fold.has_fixed_layout;
        let lies_side_by_side = match self.fixed_layout(load) {
            Some(fixed) => fixed.suits_lanes(self.nest, layout),
            None => is_packed || axes.lane.is_some_and(|axis| is_contiguous(at, axis)),
        };
        let is_gathered = by_lane && !lies_side_by_side;
        let window = match axes.row {
            Some(row) if by_column && layout.lanes == Lanes::Columns => self.fold.window_of(at, row),
            _ => None,
        };
        Traffic {
            by_row,
            by_column,
            loads: if is_gathered {
                GATHERED_LANE * layout.width as f64
            } else {
                1.0 + self.target.costs.addressing
            },
            arithmetic: 0.0,
            window,
            is_far: is_swept && self.outgrows_cache(load, axes),
        }
    }

    fn outgrows_cache(&self, load: &Expr, axes: Axes) -> bool {
        let Some((array, _)) = load.as_load() else { return false };
        // Each row of a variable operand is read just after it was written or read.
        if varies_along(load, axes.row) && load.constant_position().is_none() {
            return false;
        }
        let spanned = self.fold.axes.iter().chain(axes.row).chain(axes.column);
        let swept = Vec::from_iter(spanned.filter(|axis| load.uses(axis)).cloned());
        let elements = nominal_points(&swept).min(array.shape()[0].nominal() as f64);
        4.0 * elements > self.target.caches_or_typical().first_bytes as f64
    }

    fn allowed(&self, layout: &Layout, has_window: bool) -> Allowed {
        let mut interleaves = Vec::new();
        if can_interleave_strips(self.nest, self.fold, layout) {
            interleaves.push(Interleave::Strips);
        }
        if layout.lanes == Lanes::Reduction && layout.row_axis.is_some() {
            interleaves.push(Interleave::Rows);
        }
        if layout.lanes == Lanes::Columns && self.fold.axes.len() == 1 {
            interleaves.push(Interleave::Steps);
        }
        Allowed {
            prefetch: layout.lanes == Lanes::Columns,
            shared_window: has_window,
            unroll: layout.lanes != Lanes::None,
            interleaves,
        }
    }

    fn arrange_stretch(&self, tiles: &ColumnStretch, setting: &Setting) -> ArrangedStretch {
        let layout = &setting.schedule.layout;
        let row = layout.row(self.nest);
        let mut arranged = ArrangedStretch::plain(tiles.nest.clone());
        if self.fold.has_fixed_layout && self.has_tiles {
            let whole = with_fixed_layouts(self.nest, self.fold, setting.packed);
            arranged.nest = match layout.column(self.nest) {
                Some(axis) => whole.at(axis, tiles.stretch.first() + &tiles.column),
                None => whole,
            };
        }
        let fold = arranged.nest.fold.as_mut().expect("a stretch keeps the nest's fold");
        let mut order = tiles.packing_order.clone();
        match self.fold.axes.split_last() {
            _ if self.fold.has_fixed_layout => {}
            Some((innermost, outer)) if layout.lanes == Lanes::Reduction => {
                order.extend(row.into_iter().chain([&tiles.column]).chain(outer).cloned());
                pack_constants(fold, &order, innermost, 1);
            }
            _ => {
                order.extend(self.fold.axes.iter().cloned());
                pack_constants(fold, &order, &tiles.column, packed_multiple(layout, self.target));
            }
        }
        // In a stretch of one column the factor no longer varies, and needs no panel.
        if layout.panel == Panel::Columns
            && let Some(row) = row
            && let Some(operand) = fold.column_factor(row, &tiles.column).cloned()
        {
            arranged.column_panel =
                Some(ColumnPanel::new(fold, operand, setting.thread, &tiles.column, layout.width));
        }
        arranged
    }
}

fn loads_in(expr: &Expr) -> Vec<Expr> {
    expr.all().into_iter().filter(|part| part.as_load().is_some()).collect()
}

/// Those of the operation at the root, for one register.
fn instructions(part: &Expr, axes: Axes, width: f64, costs: &Costs) -> f64 {
    if varies_along(part, axes.lane) && !has_vector_form(part) {
        return COMPUTED_LANE * width;
    }
    match part.kind() {
        _ if part.children().is_empty() => 0.0,
        // A load widens an integer by itself.
        ExprKind::Cast(load) if load.as_load().is_some() && part.elem().is_int() => 0.0,
        ExprKind::Unary(op, _) if op.is_costly() => costs.function / costs.arithmetic,
        ExprKind::Reduce(reduction, _) => nominal_points(&reduction.axes) * part.all().len() as f64,
        _ => 1.0,
    }
}

impl Microkernel for MultiplyAdd<'_> {
    fn name(&self) -> &'static str {
        "multiply_add"
    }

    fn layouts(&self) -> Vec<Layout> {
        if !self.has_tiles {
            return vec![Layout::SCALAR];
        }
        let kinds = [Lanes::Columns, Lanes::Reduction, Lanes::None];
        let mut layouts = kinds.map(|lanes| layouts_over_axes(self.nest, lanes, self.target)).concat();
        for layout in &mut layouts {
            if self.panel_pays(layout) {
                layout.panel = Panel::Columns;
            }
        }
        layouts
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        if !self.has_tiles && *layout != Layout::SCALAR {
            return None;
        }
        let axes = self.axes(layout)?;
        let panel = match layout.panel {
            Panel::None => None,
            Panel::Columns => Some(self.panel_operand(layout)?),
            Panel::Rows => return None,
        };
        let workload = self.workload(layout, axes, panel);
        let window = workload.traffic.iter().find_map(|operand| operand.window);
        let is_packed = |load: &Expr| varies_along(load, axes.column) || layout.lanes == Lanes::Reduction;
        let packs_columns = self.fold.packable_loads().iter().any(is_packed);
        let register_file = RegisterFile {
            available: self.target.registers_for(self.fold.term.elem()),
            // The window's weights stay in registers, beside the element that is loaded and its product.
            window: window.map(|Window { width, .. }| width as usize + 2),
            multiple: if packs_columns {
                packed_multiple(layout, self.target) / layout.columns_per_register()
            } else {
                1
            },
            is_scalar: layout.lanes != Lanes::Columns,
        };
        let mut sizes = register_file.sizes(&workload);
        for fixed in self.fold.packable_loads().iter().filter_map(|load| self.fixed_layout(load)) {
            sizes.retain(|&size| fixed.suits_tile(self.nest, layout, size));
        }
        if let Some(operand) = panel {
            sizes.retain(|size| self.has_room_for_panel(operand, size.registers * layout.width));
        }
        Some(Fit {
            sizes,
            workload,
            scalar_instructions: nominal_points(&self.fold.axes),
            packs_columns,
            prefers_rows_outside: false,
            allows: self.allowed(layout, window.is_some()),
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let stretches = setting.stretches.iter().map(|tiles| self.arrange_stretch(tiles, setting)).collect();
        Arrangement { stretches, row_panel: None, own_axes: 0 }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        let TileSize { rows, registers } = schedule.size;
        match schedule.layout.lanes {
            Lanes::None if schedule.size == TileSize::SINGLE => "scalar loops".into(),
            Lanes::Reduction => format!("{rows}x{registers} vector reductions"),
            _ => format!("{rows}x{} register tiles", schedule.columns()),
        }
    }

    fn uses_dot(&self) -> bool {
        false
    }
}

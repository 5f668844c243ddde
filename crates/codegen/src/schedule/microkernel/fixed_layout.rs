//! The one way in which weights are packed whatever their tiles are, so that several kernels can read one copy: the
//! levels of a target that differ in width, several entries, or an embedding and the product that is tied to it.
//!
//! The columns are the innermost axis of the nest that the weights vary along. They lie in strips of the widest
//! vector, so a scalar tile reads a part of a strip and a wide one reads several.

use super::pack::{Packing, Positions, axes_of};
use crate::schedule::nest::{Fold, Nest, position_in};
use crate::schedule::value::{Lanes, Layout, TileSize};
use kilnc_ir::{Expr, Index, Rewriter, Tensor, Value, Var};
use std::cell::RefCell;
use std::collections::HashMap;

const WIDEST_VECTOR: usize = 16;
/// Up to this many columns that do not fill their strips make one strip, as zeros would take too much room.
const MOST_UNPADDED_COLUMNS: usize = 256;
/// Fewer columns than this cannot fill a vector, so each lies whole and the lanes run along it.
const FEWEST_COLUMNS_SIDE_BY_SIDE: usize = 4;

/// The packed weights of one kernel, so that its levels pack them once.
#[derive(Default)]
pub struct PackedWeights(RefCell<HashMap<Recipe, Value>>);

#[derive(PartialEq, Eq, Hash)]
struct Recipe {
    source: Value,
    starts: Vec<i64>,
    steps: Vec<Option<i64>>,
    columns: Vec<i64>,
    depth: usize,
}

impl PackedWeights {
    /// Zeros follow the last strip, so that a whole vector can be loaded from any column.
    pub fn get(&self, source: &Value, packing: &Packing) -> Value {
        let Packing { starts, steps, columns, strip, depth } = *packing;
        let recipe = Recipe {
            source: source.clone(),
            starts: starts.to_vec(),
            steps: steps.to_vec(),
            columns: columns.to_vec(),
            depth,
        };
        let slack = (strip.next_multiple_of(WIDEST_VECTOR) - strip) * depth;
        let pack = || packing.apply_with_slack(source.data().expect("the weights are constant"), slack);
        self.0.borrow_mut().entry(recipe).or_insert_with(pack).clone()
    }
}

/// How one constant of a fold lies.
pub struct FixedLayout<'a> {
    pub column: &'a Var,
    /// The other axes of the nest that it varies along.
    pub outer: Vec<Var>,
    /// The columns that lie side by side.
    pub strip: usize,
    columns: usize,
}

impl<'a> FixedLayout<'a> {
    /// For a dot instruction, whose lanes are always columns. `None` if all points of the nest share the constant.
    pub fn for_dots(nest: &'a Nest, load: &Expr) -> Option<FixedLayout<'a>> {
        let column = nest.axes.iter().rfind(|axis| load.uses(axis))?;
        let columns = column.extent().as_usize()?;
        let mut outer = axes_of(load, &nest.axes);
        outer.pop();
        Some(FixedLayout {
            column,
            outer,
            strip: if has_strips(columns) { WIDEST_VECTOR } else { columns },
            columns,
        })
    }

    pub fn of(nest: &'a Nest, load: &Expr) -> Option<FixedLayout<'a>> {
        load.constant_position()?;
        let mut fixed = FixedLayout::for_dots(nest, load)?;
        if fixed.columns < FEWEST_COLUMNS_SIDE_BY_SIDE {
            fixed.strip = 1;
        }
        Some(fixed)
    }

    /// Whether the lanes of the layout find their weights side by side.
    pub fn suits_lanes(&self, nest: &Nest, layout: &Layout) -> bool {
        match layout.lanes {
            Lanes::Reduction => self.strip == 1,
            _ => self.strip > 1 && layout.column(nest) == Some(self.column),
        }
    }

    /// Whether each weight of a tile lies at a fixed distance from its first, which one across strips may not.
    pub fn suits_tile(&self, nest: &Nest, layout: &Layout, size: TileSize) -> bool {
        if self.strip == 1 || self.strip == self.columns {
            return true;
        }
        if layout.column(nest) == Some(self.column) {
            let columns = size.registers * layout.columns_per_register();
            return self.strip.is_multiple_of(columns) || columns.is_multiple_of(self.strip);
        }
        layout.row(nest) != Some(self.column) || size.rows == 1
    }

    /// The same element of the packed constant.
    fn packed(&self, load: &Expr, fold: &Fold, weights: &PackedWeights) -> Option<Expr> {
        let reduced = axes_of(load, &fold.axes);
        let Positions { starts, steps, columns } = Positions::of(load, &self.outer, &reduced, self.column)?;
        let steps = Vec::from_iter(steps.into_iter().map(Some));
        let strip = self.strip;
        let packing = Packing { starts: &starts, steps: &steps, columns: &columns, strip, depth: 1 };
        let array = weights.get(load.as_load()?.0, &packing);
        let strip_number =
            position_in(&self.outer) * self.columns.div_ceil(strip) + self.column.index() / strip;
        let step = strip_number * steps.len() + position_in(&reduced);
        Some(array.at(&[step * strip + self.column.index() % strip]))
    }
}

/// A matrix in the fixed layout of a product, for a kernel that looks its elements up.
pub struct PackedTable {
    array: Value,
    column_axis: usize,
    steps: usize,
}

impl PackedTable {
    /// `None` if the product does not lay its columns in whole strips.
    pub fn new(matrix: &Tensor, column_axis: usize) -> Option<PackedTable> {
        let strides = [matrix.shape()[1], 1];
        let positions =
            |axis: usize| Vec::from_iter((0..matrix.shape()[axis]).map(|n| (n * strides[axis]) as i64));
        let columns = positions(column_axis);
        if !has_strips(columns.len()) {
            return None;
        }
        let steps = Vec::from_iter(positions(1 - column_axis).into_iter().map(Some));
        let packing =
            Packing { starts: &[0], steps: &steps, columns: &columns, strip: WIDEST_VECTOR, depth: 1 };
        Some(PackedTable { array: packing.apply(matrix), column_axis, steps: steps.len() })
    }

    pub fn at(&self, subscripts: &[Index]) -> Expr {
        let column = &subscripts[self.column_axis];
        let step = column / WIDEST_VECTOR * self.steps + &subscripts[1 - self.column_axis];
        self.array.at(&[step * WIDEST_VECTOR + column % WIDEST_VECTOR])
    }
}

fn has_strips(columns: usize) -> bool {
    columns.is_multiple_of(WIDEST_VECTOR) || columns > MOST_UNPADDED_COLUMNS
}

/// The nest with the constants of its fold in their fixed layouts.
pub fn with_fixed_layouts(nest: &Nest, fold: &Fold, weights: &PackedWeights) -> Nest {
    let mut rewriter = Rewriter::default();
    for load in fold.packable_loads() {
        if let Some(packed) =
            FixedLayout::of(nest, &load).and_then(|fixed| fixed.packed(&load, fold, weights))
        {
            rewriter.set_expr(&load, packed);
        }
    }
    Nest { fold: Some(Fold { term: rewriter.expr(&fold.term), ..fold.clone() }), ..nest.clone() }
}

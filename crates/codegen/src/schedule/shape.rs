//! The shape of a nest's register tile, and what follows from it for the operands.

use super::nest::{Fold, Nest, nominal_points};
use crate::target::{BlockDot, Dot};
use kilnc_ir::{BinaryOp, Expr, Index, Var};

/// The widest window that is unrolled so that neighbouring rows share their loads.
pub const WIDEST_WINDOW: i64 = 7;
/// Rows that must reuse an operand before copying it into a panel pays.
const PANEL_REUSE: f64 = 8.0;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Lanes {
    /// Scalar code.
    #[default]
    Unused,
    /// Each lane is one column.
    Columns,
    /// The lanes share the innermost reduced axis, and are combined at the end.
    Reduction,
}

/// A tile holds `rows` by `registers` accumulators.
#[derive(Clone, Default)]
pub struct Tiling {
    pub lanes: Lanes,
    pub column_axis: Option<Var>,
    pub registers: usize,
    pub row_axis: Option<Var>,
    pub rows: usize,
    /// The lanes of a vector.
    pub width: usize,
    pub dot: Option<&'static Dot>,
    pub block_dot: Option<&'static BlockDot>,
    /// With a target's inner loop, `registers` counts the columns of a block, and this those of each of its tiles.
    pub group: usize,
}

impl Tiling {
    /// Columns in one register.
    pub fn register_width(&self) -> usize {
        if self.lanes == Lanes::Columns { self.width } else { 1 }
    }
}

/// The reduced axis along which a load slides with the rows, as in a depthwise convolution, and its step.
pub fn window_of(at: &Index, row: &Var, fold: &Fold) -> Option<(Var, i64)> {
    let row_stride = at.stride(row).filter(|stride| !stride.is(0))?;
    let axis = fold.axes.last()?;
    let (width, stride) = (axis.extent().as_const()?, at.stride(axis)?);
    let step = (1..width.min(WIDEST_WINDOW)).find(|&step| &stride * step == row_stride)?;
    (width <= WIDEST_WINDOW).then(|| (axis.clone(), step))
}

/// The factor of a product that is the same for all rows and that is better read from a copied panel.
pub fn panel_operand(nest: &Nest, fold: &Fold, tiling: &Tiling) -> Option<Expr> {
    let (row, column) = (
        tiling.row_axis.as_ref()?,
        tiling.column_axis.as_ref().filter(|_| tiling.dot.is_none() && tiling.block_dot.is_none())?,
    );
    let (a, b) = fold.term.as_binary(BinaryOp::Mul).filter(|_| tiling.lanes == Lanes::Columns)?;
    let operand = [b, a].into_iter().find(|factor| factor.uses(column) && !factor.uses(row))?;
    let reusing: Vec<Var> = nest.axes.iter().filter(|axis| !operand.uses(axis)).cloned().collect();
    let reuse = nominal_points(&reusing);
    let is_slow = match operand.as_load() {
        _ if operand.constant_position().is_some() => false,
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

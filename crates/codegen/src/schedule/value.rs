//! A schedule: every choice about how one nest is computed, as plain data.
//!
//! It names the nest's axes by their positions, so it can be stored, and applied to any nest of the same structure.

use super::nest::Nest;
use kilnc_ir::Var;

/// The places in memory that an interleaved tile reads at once.
pub const INTERLEAVED_PARTS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// The name of the microkernel that computes a tile.
    pub(crate) microkernel: String,
    pub(crate) layout: Layout,
    pub(crate) size: TileSize,
    /// The loops around a tile, the outermost first.
    pub(crate) order: Vec<LoopLevel>,
    /// The loop whose iterations the threads divide.
    pub(crate) threads: Option<LoopLevel>,
    pub(crate) interleave: Interleave,
    /// Whether each tile fetches a share of the next strip of weights into the cache.
    pub(crate) prefetches: bool,
    /// Whether neighbouring rows share the loads of a window that slides along them.
    pub(crate) shares_window: bool,
    /// Whether the C compiler is asked to unroll the reduction of the large tiles.
    pub(crate) unrolls: bool,
}

/// How a tile lies on a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub lanes: Lanes,
    /// The lanes of a vector; 1 in scalar code.
    pub width: usize,
    pub row_axis: Option<usize>,
    pub column_axis: Option<usize>,
    pub panel: Panel,
}

/// What the lanes of a vector run along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lanes {
    /// Scalar code.
    None,
    /// Each lane is one column.
    Columns,
    /// The lanes share the innermost reduced axis, and are combined at the end.
    Reduction,
}

/// The operand that is copied into a panel before tiles read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Panel {
    None,
    /// The factor that varies by column, which all rows then share.
    Columns,
    /// The factor that varies by row, with its padding.
    Rows,
}

/// A tile holds `rows` by `registers` accumulators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileSize {
    pub rows: usize,
    pub registers: usize,
}

/// One of the loops around a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopLevel {
    /// An axis that is neither the rows' nor the columns'.
    Axis(usize),
    Rows,
    Columns,
    /// Bands of about this many rows, which stay in the cache while all columns pass over them. The bands divide the
    /// next level that is not the columns', and each level from there on counts towards their rows.
    Bands(usize),
}

/// What is taken from several places far apart, because a core reads memory faster that way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Interleave {
    None,
    /// The strips of weights, in a call that has just one row.
    Strips,
    /// The rows of a tile.
    Rows,
    /// The steps of the reduction.
    Steps,
}

impl Layout {
    /// One element at a time.
    pub const SCALAR: Layout =
        Layout { lanes: Lanes::None, width: 1, row_axis: None, column_axis: None, panel: Panel::None };

    pub fn row<'a>(&self, nest: &'a Nest) -> Option<&'a Var> {
        self.row_axis.map(|position| &nest.axes[position])
    }

    pub fn column<'a>(&self, nest: &'a Nest) -> Option<&'a Var> {
        self.column_axis.map(|position| &nest.axes[position])
    }

    /// The positions of the axes that the tile does not span.
    pub fn other_axes(&self, nest: &Nest) -> Vec<usize> {
        let is_spanned =
            |position: usize| self.row_axis == Some(position) || self.column_axis == Some(position);
        (0..nest.axes.len()).filter(|&position| !is_spanned(position)).collect()
    }

    /// The columns that one accumulator holds.
    pub fn columns_per_register(&self) -> usize {
        if self.lanes == Lanes::Columns { self.width } else { 1 }
    }
}

impl TileSize {
    pub const SINGLE: TileSize = TileSize { rows: 1, registers: 1 };
}

impl Schedule {
    /// The columns of a full tile.
    pub(crate) fn columns(&self) -> usize {
        self.size.registers * self.layout.columns_per_register()
    }

    /// The levels inside the one given.
    pub(crate) fn levels_inside(&self, outer: LoopLevel) -> &[LoopLevel] {
        match self.order.iter().position(|&level| level == outer) {
            Some(position) => &self.order[position + 1..],
            None => &[],
        }
    }
}

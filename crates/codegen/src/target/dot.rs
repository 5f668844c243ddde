//! Dot instructions: sums of products of narrow integers, exact in 32 bits. One that can saturate is used only on
//! weights that prove it will not.
//!
//! Weights lie as `[step][column][depth]`, where a step is `depth` terms of the reduction. Those of four bits
//! lie two steps to a byte, the first in the low half. Floats have an "instruction" where they need an inner loop.

use kilnc_ir::{DotTypes, Elem};

pub struct Dot {
    /// Of the microkernel in a schedule, and for a form with vectors also of its primitive.
    pub name: &'static str,
    pub types: DotTypes,
    pub(crate) form: Form,
    pub(crate) cost: DotCost,
}

/// The instructions that one step of a tile takes.
#[derive(Clone, Copy)]
pub struct DotCost {
    /// Arithmetic, for each accumulator.
    pub per_sum: f64,
    /// Loading and unpacking, for each row and for each register of columns.
    pub per_row: f64,
    pub per_column: f64,
}

impl DotCost {
    /// For an instruction whose factors take one load each.
    pub const fn per_sum(per_sum: f64) -> DotCost {
        DotCost { per_sum, per_row: 1.0, per_column: 1.0 }
    }
}

/// Which microkernel emits the instruction.
#[derive(Clone, Copy)]
pub enum Form {
    /// Each lane of a vector of sums is a column.
    Vector {
        /// Those that one operand holds. With two, the primitive `NAME_result` gives the sums of each at the end.
        rows: usize,
        /// Those that it needs besides its operands.
        spare_registers: usize,
    },
    /// The same for one row, on weights that are quantised in blocks.
    Grouped {
        /// Where its sums are narrower than 32 bits: the terms that they hold, after which `NAME_result` widens them.
        narrow_terms: Option<usize>,
    },
    /// A plain loop in C over a whole row, a step of the depth at a time, for this many columns at once.
    Loop { columns: usize },
    /// A loop of the target's own, whose sums are scalars.
    Assembly {
        /// The rows and columns that fill the registers.
        tile: [usize; 2],
        /// The first of these that divides a layer's columns is taken, or else the last.
        columns_of_one_row: &'static [usize],
        inner_loop: InnerLoopWriter,
    },
    /// The same where each column has operands of its own, which lie as `[step][column]`. A tile has one row.
    Channels { columns: usize, inner_loop: InnerLoopWriter },
}

impl Dot {
    pub fn is_for_blocks(&self) -> bool {
        matches!(self.form, Form::Grouped { .. })
    }

    /// The rows that one operand holds, in a form with vectors.
    pub(crate) fn vector_rows(&self) -> Option<usize> {
        match self.form {
            Form::Vector { rows, .. } => Some(rows),
            Form::Grouped { .. } => Some(1),
            _ => None,
        }
    }

    /// A tile in a few words, for the report.
    pub(crate) fn describe(&self, rows: usize, columns: usize) -> String {
        let kind = if self.types.sum.is_float() { "register tiles" } else { "integer dot products" };
        format!("{rows}x{columns} {kind} ({})", self.name)
    }
}

pub type InnerLoopWriter = fn(&TileRow) -> InnerLoop;

/// Tiles side by side, whose sums go to memory as `[row][tile][column]`.
#[derive(Clone, Copy)]
pub struct TileRow {
    pub operand: Elem,
    pub weights: Elem,
    /// Of one tile.
    pub rows: usize,
    pub columns: usize,
    pub tile_count: usize,
    /// Terms of a sum: a multiple of the depth.
    pub length: usize,
    /// Elements between the operands of one row and the next.
    pub row_stride: usize,
}

impl TileRow {
    pub fn has_nibbles(&self) -> bool {
        self.weights == Elem::I4
    }

    pub fn row_bytes(&self) -> usize {
        self.row_stride * self.operand.bytes()
    }
}

/// The body of a C function of `x`, `w`, `sums` and, if it has any, `scratch`, that computes a row of tiles.
#[derive(Clone)]
pub struct InnerLoop {
    pub body: String,
    pub scratch_words: usize,
}

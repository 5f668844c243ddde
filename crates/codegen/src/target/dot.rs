//! Dot instructions: sums of products of narrow integers, exact in 32 bits. One that can saturate is used only on
//! weights that prove it will not.
//!
//! Weights lie as `[step][column][depth]`, where a step is `depth` terms of the reduction. Those of four bits
//! lie two steps to a byte, the first in the low half. Floats have an "instruction" where they need an inner loop.

use kilnc_ir::{DotTypes, Elem};

pub struct Dot {
    /// Of the instruction, and for a vector form also of its primitive.
    pub name: &'static str,
    pub types: DotTypes,
    pub(crate) form: Form,
}

impl Dot {
    pub(crate) fn inner_loop(&self) -> Option<Override> {
        match self.form {
            Form::Vector { .. } => None,
            Form::Scalar { inner_loop, .. } => inner_loop,
            Form::Channels { inner_loop, .. } => Some(inner_loop),
        }
    }

    /// Those of a vector form.
    pub(crate) fn rows(&self) -> Option<usize> {
        if let Form::Vector { rows, .. } = self.form { Some(rows) } else { None }
    }
}

/// An instruction in vector form for weights that are quantised in blocks. Those of four bits lie two steps to a byte.
pub struct BlockDot {
    pub dot: Dot,
    /// Where its sums are narrower than 32 bits: the terms that they hold, after which `NAME_result` widens them.
    pub(crate) span: Option<usize>,
}

pub enum Form {
    /// Each lane of a vector of sums is a column.
    Vector {
        /// Those that one operand holds. With two, the primitive `NAME_result` gives the sums of each at the end.
        rows: usize,
        /// The cost for one vector of sums, in multiply-adds of floats.
        slots: f64,
        /// Registers that it needs besides its operands.
        spare: usize,
    },
    /// Each sum is a scalar. `tiles` are the rows and columns that fit in the registers, for one row and for more.
    /// Without an inner loop of the target's, a step is the whole row, padded to a multiple of the depth.
    Scalar { tiles: [[usize; 2]; 2], inner_loop: Option<Override> },
    /// Each column has operands of its own, which lie as `[step][column]`. A tile is one row of `group` columns.
    Channels { group: usize, inner_loop: Override },
}

pub type Override = fn(&Block) -> InnerLoop;

/// Tiles side by side, whose sums go to memory as `[row][group][column]`.
#[derive(Clone, Copy)]
pub struct Block {
    pub operand: Elem,
    pub weights: Elem,
    pub rows: usize,
    /// In a group.
    pub columns: usize,
    pub groups: usize,
    /// Terms of a sum: a multiple of the depth.
    pub length: usize,
    /// Elements between the operands of one row and the next.
    pub row_stride: usize,
}

impl Block {
    pub fn has_nibbles(&self) -> bool {
        self.weights == Elem::I4
    }

    pub fn row_bytes(&self) -> usize {
        self.row_stride * self.operand.bytes()
    }
}

/// The body of a C function of `x`, `w`, `sums` and, if it has any, `scratch`, that computes a block.
#[derive(Clone)]
pub struct InnerLoop {
    pub body: String,
    pub scratch_words: usize,
}

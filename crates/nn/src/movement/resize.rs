//! Resizing without interpolation. Which element is nearest hangs on the last bit of each format's own formula.

use super::prelude::*;

/// Where the positions of a resized axis come from.
pub enum Nearest {
    /// Each element is repeated this many times.
    Repeats(i64),
    /// A vector of positions in the input, which may lie outside it.
    Table(Value),
}

impl Nearest {
    /// The subscript in an input of this extent. It is safe wherever it is used.
    pub fn subscript(&self, at: &Index, extent: &Index) -> Index {
        match self {
            Nearest::Repeats(repeats) => at / *repeats,
            Nearest::Table(table) => at!(table[at]).to_index().clamped(0, extent - 1),
        }
    }
}

/// `sources` has the number of each axis that changes.
pub fn resized_to_nearest(
    cx: &mut impl Sizing,
    x: &Value,
    shape: &[Index],
    sources: &[(usize, Nearest)],
) -> Value {
    cx.compute(x.elem(), shape, |at| {
        let mut source = at.to_vec();
        for (axis, nearest) in sources {
            source[*axis] = nearest.subscript(&at[*axis], &x.shape()[*axis]);
        }
        x.at(&source)
    })
}

//! Chooses the size of a chain's pieces.

use super::chain::{PieceChain, SharedAxis};
use super::{likely, likely_bytes};
use kilnc_ir::Index;

/// The rows of a piece are a multiple of this, which whole register tiles divide.
const ROW_MULTIPLE: i64 = 12;
/// The rows of a piece where vectors run along them.
const ROWS_IN_LANES: i64 = 16;

/// How a chain is cut along its first shared axes. The others stay whole.
#[derive(Default)]
pub struct Cut {
    /// The extent of a piece along each axis that is cut.
    pub sizes: Vec<i64>,
    /// The number of pieces along each axis that is cut.
    pub counts: Vec<Index>,
    /// Whether the last of those axes, the rows, is the innermost in every piece.
    pub has_rows_last: bool,
}

impl Cut {
    fn push(&mut self, axis: &SharedAxis, size: i64) {
        self.sizes.push(size);
        self.counts.push(axis.extent.div_ceil(size));
    }
}

/// Cuts one axis after another until the largest intermediate piece fits the budget.
pub fn for_cache(chain: &PieceChain, budget_bytes: i64, threads: i64) -> Option<Cut> {
    let mut piece_bytes = chain.intermediates().map(likely_bytes).max()?;
    let mut cut = Cut::default();
    for (n, axis) in chain.axes.iter().enumerate() {
        if piece_bytes <= budget_bytes {
            break;
        }
        let slice_bytes = piece_bytes / likely(&axis.extent);
        let most = budget_bytes / slice_bytes.max(1);
        let is_last = n + 1 == chain.axes.len();
        let least = if is_last { group_size(chain, axis) } else { size_for_threads(axis, most, threads) };
        let size = (most / ROW_MULTIPLE * ROW_MULTIPLE).max(least);
        piece_bytes = slice_bytes * size;
        cut.push(axis, size);
    }
    if cut.sizes.is_empty() {
        return None;
    }
    Some(cut)
}

/// Whole heads for each thread keep its data in its own cache, and make fewer barriers.
fn size_for_threads(axis: &SharedAxis, most: i64, threads: i64) -> i64 {
    if threads == 1 {
        return 1;
    }
    let shares_evenly = |&size: &i64| size % threads == 0 && axis.extent.is_multiple_of(&size.into());
    (1..=most.min(ROW_MULTIPLE)).rfind(shares_evenly).unwrap_or(1)
}

/// A step of one row against a long state. The heads that share a part of the state form one piece, so that the
/// part is read once.
pub fn for_one_row(chain: &PieceChain) -> Cut {
    let mut cut = Cut::default();
    for axis in &chain.axes[..chain.axes.len() - 1] {
        cut.push(axis, group_size(chain, axis));
    }
    cut.sizes.push(1);
    cut.counts.push(1.into());
    cut
}

/// A prompt of many rows against a long state. The rows lie in the lanes of vectors, so that the state is read as it
/// lies and never transposed.
pub fn for_many_rows(chain: &PieceChain) -> Cut {
    let mut cut = Cut { has_rows_last: true, ..Cut::default() };
    for (n, axis) in chain.axes.iter().enumerate() {
        let is_rows = n + 1 == chain.axes.len();
        cut.push(axis, if is_rows { ROWS_IN_LANES } else { 1 });
    }
    cut
}

fn group_size(chain: &PieceChain, axis: &SharedAxis) -> i64 {
    match chain.neighbours_sharing_an_operand(axis) {
        Some(neighbours) if neighbours <= ROW_MULTIPLE => neighbours,
        _ => 1,
    }
}

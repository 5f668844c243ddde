//! Operators that move elements, with sizes, axes and positions that may be known only at run time. A size that is
//! read from data takes its capacity as an axis of the node's first output, unless a function says otherwise.

mod axes;
mod cumulative;
mod gather;
mod pad;
mod range;
mod rearrange;
mod reshape;
mod resize;
mod selection;
mod slice;

pub use axes::{extent_along, for_axis, groups_along, membership, squeezed, unsqueezed, without_axes};
pub use cumulative::{Direction, running_totals};
pub use gather::{SliceTargets, gathered, slice_targets};
pub use pad::{Border, extended, padded_shape, shifted};
pub use range::range_length;
pub use rearrange::{expanded, joined, reversed_sequences, tiled};
pub use reshape::{Zero, reshaped};
pub use resize::{Nearest, resized_to_nearest};
pub use selection::{Distinct, distinct, positions_where, subscripts_where};
pub use slice::{Run, part, parts, sliced, split};

use kilnc_ir::Index;

mod prelude {
    pub(super) use super::replaced;
    pub(super) use crate::sizes::Sizing;
    pub(super) use crate::types::list;
    pub(super) use crate::{Negative, Result, choose, wrapped};
    pub(super) use kilnc_ir::{Elem, Expr, Index, Status, Value, at, ensure_shapes, shape};
}

/// The subscripts or extents with the one on `axis` replaced.
pub fn replaced(all: &[Index], axis: usize, by: impl Into<Index>) -> Vec<Index> {
    [&all[..axis], &[by.into()], &all[axis + 1..]].concat()
}

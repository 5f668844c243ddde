//! The stated limits. Each is well above real use, and a refusal names the one that was passed.

use crate::{Error, Result};
pub use kilnc_nn::limits::*;

/// Subgraphs inside one another. The protobuf decoder stops at 100 messages, and a subgraph takes three.
pub const GRAPH_NESTING: usize = 30;

/// Subgraphs and function calls inside one another.
pub const CALL_NESTING: usize = 64;

/// Ways in which the ranks of the values that are alive at once may combine.
pub const RANK_CASES: usize = 128;

/// Bytes of all sparse tensors together once they are dense, and of one constant's strings once padded.
pub const DENSIFIED_BYTES: u64 = 1 << 30;

/// Columns of the row that CastMap makes of a sparse map.
pub const MAP_COLUMNS: i64 = 1 << 20;

pub fn check_nesting(depth: usize) -> Result<()> {
    if depth <= CALL_NESTING {
        return Ok(());
    }
    Err(Error::new(format!("functions and subgraphs are nested deeper than the limit of {CALL_NESTING}"))
        .remedy("inline the functions, as onnx.inliner does"))
}

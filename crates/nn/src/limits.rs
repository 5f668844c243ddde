//! The stated limits that every format shares.

use crate::{Error, Result};

/// Axes of one tensor.
pub const RANK: usize = 32;

/// Nodes after every function call is expanded.
pub const EXPANDED_NODES: u64 = 2_000_000;

/// Bytes of one tensor.
pub const TENSOR_BYTES: u64 = 1 << 36;

/// Terms in the formulas that give a tensor's shape from the open dimensions.
pub const SHAPE_TERMS: usize = 1000;

pub fn check_rank(rank: usize) -> Result<()> {
    if rank <= RANK {
        return Ok(());
    }
    Err(Error::new(format!("rank {rank} exceeds the limit of {RANK}"))
        .remedy("merge some axes with a Reshape"))
}

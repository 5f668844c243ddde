//! The stated limits that every format shares.

use crate::{Error, Result};
use kilnc_ir::MAX_EXTENT;

/// Axes of one tensor.
pub const RANK: usize = 32;

/// Nodes after every function call is expanded.
pub const EXPANDED_NODES: u64 = 2_000_000;

/// Bytes of one tensor.
pub const TENSOR_BYTES: u64 = 1 << 36;

/// Elements of an operand or attribute that holds a shape, axes or the sizes of parts.
pub const LIST_ELEMENTS: usize = 1 << 16;

/// Terms in the formulas that give a tensor's shape from the open dimensions.
pub const SHAPE_TERMS: usize = 1000;

pub fn check_rank(rank: usize) -> Result<()> {
    if rank <= RANK {
        return Ok(());
    }
    Err(Error::new(format!("rank {rank} exceeds the limit of {RANK}"))
        .remedy("merge some axes with a Reshape"))
}

/// The size that a flag gives a dimension.
pub fn check_flag(flag: &str, dimension: &str, size: u64) -> Result<()> {
    if size <= MAX_EXTENT as u64 {
        return Ok(());
    }
    Err(Error::new(format!("{flag} {dimension}={size} exceeds the limit of {MAX_EXTENT}"))
        .remedy("give a smaller size"))
}

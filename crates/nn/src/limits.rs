//! The stated limits that every format shares.

/// Axes of one tensor.
pub const RANK: usize = 32;

/// Nodes after every function call is expanded.
pub const EXPANDED_NODES: u64 = 2_000_000;

/// Bytes of one tensor.
pub const TENSOR_BYTES: u64 = 1 << 36;

//! What a compilation made: sizes, kernels and the arena plan.

use kilnc_ir::Origin;

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// `None` if an open dimension has no bound; `NAME_arena_bytes(dims...)` then gives it.
    pub arena_bytes: Option<u64>,
    pub arena_align: u64,
    /// Constants in the C file.
    pub embedded_weight_bytes: u64,
    /// Constants in the weight file, which take as much static RAM once loaded.
    pub external_weight_bytes: u64,
    /// The calls of the entry point, in order.
    pub kernels: Vec<KernelReport>,
    /// Empty if the arena's size is not fixed.
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Debug)]
pub struct KernelReport {
    /// The C function; calls that do the same work on different data share one.
    pub function: String,
    /// How it is scheduled, in a few words.
    pub schedule: String,
    pub origins: Vec<Origin>,
    /// Multiply-accumulates of one run of the program, at the greatest sizes; `None` if those have no bound.
    pub macs: Option<u64>,
    pub weight_bytes: u64,
}

/// A part of the arena, and the first and last of [`Report::kernels`] during which it is in use.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub offset_bytes: u64,
    pub bytes: u64,
    pub first_kernel: usize,
    pub last_kernel: usize,
}

impl Report {
    pub fn macs(&self) -> Option<u64> {
        self.kernels.iter().try_fold(0u64, |sum, kernel| Some(sum.saturating_add(kernel.macs?)))
    }
}

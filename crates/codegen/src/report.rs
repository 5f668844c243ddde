//! What a compilation made: sizes, kernels and the arena plan.

use crate::lir::Kernel;
use crate::memory::ArenaPlan;
use crate::{MemoryPlan, Target};
use kilnc_ir::Origin;
use std::collections::HashMap;

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// `None` if it depends on a dimension with no bound; `NAME_arena_bytes(dims...)` then gives it.
    pub arena_bytes: Option<u64>,
    pub arena_align: u64,
    /// The state starts the arena.
    pub state_bytes: u64,
    /// Of each of the program's states.
    pub state_offsets: Vec<u64>,
    /// A bound on the stack that one run takes, on one thread.
    pub stack_bytes: u64,
    /// With the inputs and outputs in the arena, the offset of each of their buffers, in the order of the parameters.
    pub buffer_offsets: Vec<u64>,
    /// Constants in the C file.
    pub embedded_weight_bytes: u64,
    /// Constants in the weight file, which take as much static RAM once loaded.
    pub external_weight_bytes: u64,
    /// The calls of the entry point, in order.
    pub kernels: Vec<KernelReport>,
    /// Empty if the arena's size is not fixed. What is only copied between two kernels is left out.
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Debug)]
pub struct KernelReport {
    /// The C function; calls that do the same work on different data share one.
    pub function: String,
    /// How it is scheduled, in a few words.
    pub schedule: String,
    pub origins: Vec<Origin>,
    /// Multiply-accumulates of one run of the program, at the greatest sizes; `None` if those have no bound. Of a
    /// loop with no bound, one iteration is counted.
    pub macs_per_pass: Option<u64>,
    pub is_in_unbounded_loop: bool,
    /// Whether it lies in the arm of a branch that does less than the other.
    pub is_in_lighter_arm: bool,
    pub weight_bytes: u64,
}

impl KernelReport {
    /// The most multiply-accumulates of one run of the program, if they have a bound.
    pub fn macs(&self) -> Option<u64> {
        if self.is_in_unbounded_loop { None } else { self.macs_per_pass }
    }
}

/// A part of the arena, and the first and last of [`Report::kernels`] during which it is in use.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub offset_bytes: u64,
    pub bytes: u64,
    pub first_kernel: usize,
    pub last_kernel: usize,
    /// The first kernel that writes it for a node of the model; else `first_kernel`.
    pub writer: usize,
}

impl Report {
    pub(crate) fn new(plan: &MemoryPlan, functions: impl Iterator<Item = String>, target: &Target) -> Report {
        let MemoryPlan { module, state, arena, stack_bytes } = plan;
        let kernel = |(kernel, function): (&Kernel, String)| KernelReport {
            function,
            schedule: kernel.description.clone(),
            origins: kernel.origins.iter().map(|origin| Origin::clone(origin)).collect(),
            macs_per_pass: kernel.work.greatest(),
            is_in_unbounded_loop: kernel.work.is_in_unbounded_loop,
            is_in_lighter_arm: kernel.work.is_in_lighter_arm,
            weight_bytes: kernel
                .arrays()
                .iter()
                .filter_map(|(array, _)| Some(array.data()?.bytes().len() as u64))
                .sum(),
        };
        let kernels = module.kernels.iter().zip(functions).map(kernel).collect();
        let mut report = Report {
            arena_align: target.align_bytes,
            kernels,
            stack_bytes: *stack_bytes,
            state_bytes: state.bytes,
            state_offsets: state.offsets.clone(),
            ..Report::default()
        };
        report.buffer_offsets =
            module.inputs.iter().chain(&module.outputs).filter_map(|array| plan.offset_of(array)).collect();
        if let ArenaPlan::Fixed { offsets, total_bytes } = arena {
            let kernels_before = |step: usize| module.kernels.partition_point(|kernel| kernel.step < step);
            let mut writers = HashMap::new();
            for (n, kernel) in
                module.kernels.iter().enumerate().rev().filter(|(_, kernel)| !kernel.origins.is_empty())
            {
                writers.extend(
                    kernel
                        .arrays()
                        .into_iter()
                        .filter(|(_, is_written)| *is_written)
                        .map(|(array, _)| (array, n)),
                );
            }
            report.arena_bytes = Some(*total_bytes);
            for (lifetime, &offset_bytes) in module.temporaries.iter().zip(offsets) {
                // Copies take steps too, so a lifetime may begin or end between two kernels.
                let kernels = kernels_before(lifetime.first)..kernels_before(lifetime.last + 1);
                if kernels.is_empty() {
                    continue;
                }
                report.allocations.push(Allocation {
                    offset_bytes,
                    bytes: lifetime.greatest_bytes(),
                    first_kernel: kernels.start,
                    last_kernel: kernels.end - 1,
                    writer: writers.get(&lifetime.array).copied().unwrap_or(kernels.start),
                });
            }
        }
        report
    }

    /// The most multiply-accumulates of one run, if they have a bound.
    pub fn macs(&self) -> Option<u64> {
        self.total(KernelReport::macs)
    }

    /// The same, if each loop with no bound runs once.
    pub fn macs_per_pass(&self) -> Option<u64> {
        self.total(|kernel| kernel.macs_per_pass)
    }

    fn total(&self, count: impl Fn(&KernelReport) -> Option<u64>) -> Option<u64> {
        let mut total = 0u64;
        for kernel in &self.kernels {
            let macs = count(kernel)?;
            if !kernel.is_in_lighter_arm {
                total = total.saturating_add(macs);
            }
        }
        Some(total)
    }
}

//! What a compilation made: sizes, kernels and the arena plan.

use crate::lir::Kernel;
use crate::memory::ArenaPlan;
use crate::{MemoryPlan, NestReport, Target};
use kilnc_ir::Origin;
use std::collections::HashMap;

/// A kernel that misses the target's best code is reported from this share of the estimated time on. It must also
/// take long enough to be noticed.
const SMALLEST_REPORTED_SHARE: f64 = 0.03;
const FEWEST_REPORTED_CYCLES: f64 = 2000.0;

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// `None` if it depends on a dimension with no bound; `NAME_arena_bytes(dims...)` then gives it.
    pub arena_bytes: Option<u64>,
    pub arena_align: u64,
    /// The state starts the arena.
    pub state_bytes: u64,
    /// Of each of the program's states.
    pub state_offsets: Vec<u64>,
    /// A cautious estimate of the stack that one run takes, on one thread.
    pub stack_bytes: u64,
    /// The same where the C compiler's macros show no vectors, if any kernel has a body for them.
    pub scalar_stack_bytes: Option<u64>,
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
    pub nests: Vec<NestReport>,
    /// How often it is called in one run, at typical sizes.
    pub nominal_calls: f64,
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

/// A kernel with a real share of the work that is slower than the target allows.
#[derive(Clone, Debug)]
pub struct Miss {
    /// Its position among [`Report::kernels`].
    pub kernel: usize,
    pub cause: String,
    /// The cost model's estimate of its share of a run, from 0 to 1.
    pub share: f64,
}

impl Miss {
    pub fn percent(&self) -> u32 {
        (100.0 * self.share).round().max(1.0) as u32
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
        let MemoryPlan { module, state, arena, stack_bytes, base_stack_bytes, .. } = plan;
        let has_levels = module.kernels.iter().any(|kernel| !kernel.levels.is_empty());
        let kernel = |(kernel, function): (&Kernel, String)| KernelReport {
            function,
            schedule: kernel.description(),
            nests: kernel.nests.clone(),
            nominal_calls: kernel.nominal_calls,
            origins: kernel.origins.iter().map(|origin| Origin::clone(origin)).collect(),
            macs_per_pass: kernel.work.greatest(),
            is_in_unbounded_loop: kernel.work.is_in_unbounded_loop,
            is_in_lighter_arm: kernel.work.is_in_lighter_arm,
            weight_bytes: crate::lir::arrays_in([&kernel.body])
                .iter()
                .filter_map(|(array, _)| Some(array.data()?.bytes().len() as u64))
                .sum(),
        };
        let kernels = module.kernels.iter().zip(functions).map(kernel).collect();
        let mut report = Report {
            arena_align: target.align_bytes,
            kernels,
            stack_bytes: *stack_bytes,
            scalar_stack_bytes: (has_levels && target.chooses_by_macros()).then_some(*base_stack_bytes),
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

    /// The misses, the greatest first. Many small kernels count together where they miss for the same cause.
    pub fn misses(&self) -> Vec<Miss> {
        let mut total = 0.0;
        let mut by_cause: HashMap<&str, f64> = HashMap::new();
        let mut found = Vec::new();
        for (number, kernel) in self.kernels.iter().enumerate() {
            let cycles = |nest: &NestReport| nest.cycles * kernel.nominal_calls;
            total += kernel.nests.iter().map(cycles).sum::<f64>();
            let missing = kernel.nests.iter().filter_map(|nest| Some((nest.miss.as_deref()?, cycles(nest))));
            if let Some((cause, _)) = missing.clone().max_by(|a, b| a.1.total_cmp(&b.1)) {
                let missed_cycles: f64 = missing.map(|(_, cycles)| cycles).sum();
                *by_cause.entry(cause).or_default() += missed_cycles;
                found.push((number, cause, missed_cycles));
            }
        }
        let fewest_cycles = FEWEST_REPORTED_CYCLES.max(SMALLEST_REPORTED_SHARE * total);
        // Of those that count together, each must still be worth a line.
        found
            .retain(|(_, cause, cycles)| by_cause[cause] >= fewest_cycles && *cycles >= fewest_cycles / 10.0);
        found.sort_by(|a, b| b.2.total_cmp(&a.2));
        let miss = |(kernel, cause, cycles): (usize, &str, f64)| Miss {
            kernel,
            cause: cause.into(),
            share: cycles / total,
        };
        found.into_iter().map(miss).collect()
    }

    /// How many of the kernels that have a choice of schedules took one from the file, and how many there are.
    pub fn matched_kernels(&self) -> (usize, usize) {
        let tunings = |kernel: &KernelReport| {
            Vec::from_iter(kernel.nests.iter().filter_map(|nest| nest.tuning.clone()))
        };
        let with_choice =
            Vec::from_iter(self.kernels.iter().map(tunings).filter(|tunings| !tunings.is_empty()));
        let matched = with_choice.iter().filter(|tunings| tunings.iter().any(|tuning| tuning.is_from_file));
        (matched.count(), with_choice.len())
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

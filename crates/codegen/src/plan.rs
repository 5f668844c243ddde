//! A program as loop IR, with all the memory that it needs.

use crate::entry::build_module;
use crate::lir::{self, Module};
use crate::memory::{ArenaPlan, StateLayout, plan_arena, stack_bytes};
use crate::{Error, Options, SharedWeights};
use kilnc_ir::{Origin, Program, RunError, Symbol, Tensor, Value};
use std::collections::HashMap;

/// The largest arena that is accepted, far above what any real model needs.
const ARENA_LIMIT_BYTES: u64 = 64 << 30;

pub struct MemoryPlan {
    /// What the module was made of.
    pub(crate) program: Program,
    pub(crate) module: Module,
    pub(crate) state: StateLayout,
    /// Its offsets and size count the state.
    pub(crate) arena: ArenaPlan,
    /// On the level that takes the most.
    pub stack_bytes: u64,
    /// The same for a build that has no levels.
    pub(crate) base_stack_bytes: u64,
}

impl MemoryPlan {
    pub fn new(program: &Program, options: &Options) -> Result<MemoryPlan, Error> {
        if options.hook_every.is_some() && options.threads > 1 {
            return Err(Error::new("--hook-every cannot cut a kernel that runs on several threads").remedy(
                "leave out --threads, or leave out --hook-every to have the hook called between kernels",
            ));
        }
        let target = options.target;
        let state = options.state_layout.clone().unwrap_or_else(|| StateLayout::new(&program.states, target));
        let shared = options.shared_weights.clone().unwrap_or_else(|| SharedWeights::of(&[program]).into());
        let program = shared.with_packed_tables(program);
        let module =
            build_module(&program, &state, &Options { shared_weights: Some(shared), ..options.clone() })?;
        let bodies = module.kernels.iter().map(|kernel| &kernel.body).chain([&module.entry, &module.reset]);
        let levels = module.kernels.iter().flat_map(|kernel| &kernel.levels);
        let levels = levels.map(|level| (&level.body, level.target));
        for (body, target) in bodies.map(|body| (body, target)).chain(levels) {
            lir::verify(body, target).unwrap_or_else(|fault| panic!("invalid loop IR: {fault}"));
        }
        let mut arena = plan_arena(&module.temporaries, target.align_bytes);
        if let ArenaPlan::Fixed { offsets, total_bytes } = &mut arena {
            for bytes in offsets.iter_mut().chain([total_bytes]) {
                *bytes += state.bytes;
            }
        }
        let offsets_bytes = match &arena {
            ArenaPlan::Slots { .. } if options.io_in_arena => {
                return Err(Error::new("--io-in-arena needs a bound on every open dimension")
                    .remedy("give --max-dim or --input-dim"));
            }
            ArenaPlan::Slots { sizes, .. } => 16 * (sizes.len() as u64 + 8),
            ArenaPlan::Fixed { .. } => 0,
        };
        Ok(MemoryPlan {
            stack_bytes: stack_bytes(&module, target, true) + offsets_bytes,
            base_stack_bytes: stack_bytes(&module, target, false) + offsets_bytes,
            program,
            module,
            state,
            arena,
        })
    }

    /// The arena and the stack, if the arena's size is fixed.
    pub fn ram_bytes(&self) -> Option<u64> {
        match self.arena {
            ArenaPlan::Fixed { total_bytes, .. } => Some(total_bytes + self.stack_bytes),
            ArenaPlan::Slots { .. } => None,
        }
    }

    /// The nodes that run while the most bytes are alive.
    pub fn peak(&self) -> Vec<&Origin> {
        let Module { kernels, temporaries, .. } = &self.module;
        let alive = |step: usize| -> u64 {
            let lifetimes =
                temporaries.iter().filter(|lifetime| (lifetime.first..=lifetime.last).contains(&step));
            lifetimes.map(|lifetime| lifetime.greatest_bytes()).sum()
        };
        let peak = kernels.iter().map(|kernel| alive(kernel.step)).max();
        let at_peak = kernels.iter().filter(|kernel| Some(alive(kernel.step)) == peak);
        at_peak.flat_map(|kernel| &kernel.origins).map(|origin| &**origin).collect()
    }

    /// Corrects the counts of a streamed program by those of the program that it was made of.
    pub fn take_macs_from(&mut self, whole: &MemoryPlan) {
        crate::work::take_from_whole(&mut self.module.kernels, &whole.module.kernels);
    }

    /// Each kernel's MACs at these sizes of the open dimensions, unless they also depend on data.
    pub fn macs_at(&self, dims: &HashMap<Symbol, i64>) -> Vec<Option<u64>> {
        let count = |kernel: &lir::Kernel| {
            if kernel.work.depends_on_data {
                return None;
            }
            kernel.work.macs.evaluate(&|dim| dims.get(dim).copied())?.try_into().ok()
        };
        self.module.kernels.iter().map(count).collect()
    }

    /// Runs the loop IR, as [`kilnc_ir::interpret`] runs the program.
    pub fn interpret(&self, dims: HashMap<Symbol, i64>, inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
        lir::interpret(&self.module, dims, inputs)
    }

    /// Interprets the program as [`kilnc_ir::interpret`] does, and shows each result that a kernel stores. `observe`
    /// takes the kernel's number, and the result's position among that kernel's.
    pub fn interpret_kernels(
        &self,
        dims: &[i64],
        inputs: &[Tensor],
        observe: &mut dyn FnMut(usize, usize, &Tensor),
    ) -> Result<Vec<Tensor>, RunError> {
        let mut writers = HashMap::new();
        for (number, kernel) in self.module.kernels.iter().enumerate() {
            for (position, (value, _)) in kernel.results.iter().enumerate() {
                writers.insert(value, (number, position));
            }
        }
        kilnc_ir::interpret_observed(&self.program, dims, inputs, &mut |value, tensor| {
            if let Some(&(kernel, position)) = writers.get(value) {
                observe(kernel, position, tensor);
            }
        })
    }

    /// Where one of the caller's buffers lies, if that is in the arena.
    pub(crate) fn offset_of(&self, array: &Value) -> Option<u64> {
        let ArenaPlan::Fixed { offsets, .. } = &self.arena else { return None };
        let mut buffers = self.module.temporaries[..self.module.buffers_in_arena].iter();
        Some(offsets[buffers.position(|lifetime| lifetime.array == *array)?])
    }

    pub(crate) fn check_size(&self, options: &Options) -> Result<(), Error> {
        let limit_bytes = if options.target.pointer_bytes == Some(4) { 2 << 30 } else { ARENA_LIMIT_BYTES };
        if self.state.bytes >= limit_bytes {
            let bytes = self.state.bytes;
            let limit = limit_bytes >> 30;
            return Err(Error::new(format!("the state takes {bytes} bytes, and the limit is {limit} GiB"))
                .remedy("lower --max-dim"));
        }
        let largest = self.module.temporaries.iter().max_by_key(|lifetime| lifetime.greatest_bytes());
        let Some(largest) = largest else { return Ok(()) };
        if self.ram_bytes().is_none_or(|bytes| bytes < limit_bytes) {
            return Ok(());
        }
        let kernel = self.module.kernels.iter().find(|kernel| kernel.step >= largest.first);
        let node = kernel.and_then(|kernel| kernel.origins.last());
        let limit = limit_bytes >> 30;
        let bytes = largest.greatest_bytes();
        Err(Error::new(format!(
            "the arena would exceed the limit of {limit} GiB: a tensor needs room for {bytes} bytes"
        ))
        .in_origin(node)
        .remedy("pin or lower the sizes that it depends on (--input-dim, --max-dim)"))
    }
}

/// The loop IR, with each kernel's schedules.
impl std::fmt::Display for MemoryPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.module.fmt(f)
    }
}

//! Internal to kilnc: schedules IR, plans its memory and prints C.
//!
//! For a model named `m`, the C has `int m_run(void *arena, int dims..., const T *inputs..., T *outputs...)`
//! with one pointer per buffer of each port, `size_t m_arena_bytes(int dims...)`, `M_ARENA_ALIGN`,
//! `_Bool m_load(const char *path)`, and, where every dimension is bounded, `M_ARENA_BYTES` and `void m(...)`.

mod c;
mod entry;
mod lir;
mod lower;
mod memory;
mod report;
mod rewrite;
mod schedule;
mod target;

pub use c::WeightFile;
pub use c::{ImageLibrary, check_model_name, model_name_from};
pub use report::{Allocation, KernelReport, Report};
pub use target::Target;

use kilnc_ir::Program;

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// The prefix of every symbol; it must pass [`check_model_name`].
    pub model_name: String,
    /// Weights past this many bytes in all go to a file; 0 is never. `None` leaves it to the target.
    pub large_weight_threshold: Option<u64>,
    /// More than 1 adds OpenMP pragmas.
    pub threads: usize,
    /// Whether 3x3 convolutions may use Winograd's algorithm, which rounds differently.
    pub winograd: bool,
    /// Calls `void NAME_profile(int kernel)`, which the user defines, before each of [`Report::kernels`], and
    /// with -1 after it.
    pub profile: bool,
    /// Uses no intrinsic, so that a target's schedules can be checked on any host.
    pub generic_vectors: bool,
    /// What decodes the image formats other than BMP and PNM. A program that decodes must say, even if none.
    pub image_libraries: Option<Vec<ImageLibrary>>,
    /// Puts the embedded constants in [`Generated::data`].
    pub data_file: bool,
    /// Cuts each constant short after this many elements, which makes the C fit to read but not to build.
    pub truncate_weights_after: Option<usize>,
    /// The most bytes of arena and stack.
    pub ram_budget: Option<u64>,
    /// Gives the inputs and outputs places in the arena.
    pub io_in_arena: bool,
    /// The names of an input and an output that may be one buffer.
    pub shared_states: Vec<(String, String)>,
    pub overlap: Overlap,
}

/// Whether the caller's outputs may overlap its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    Forbidden,
    /// Forbidden, and the entry points say so with `restrict`.
    Restricted,
    Allowed,
}

const DEFAULT_WEIGHT_THRESHOLD: u64 = 4 << 20;

impl Options {
    /// A microcontroller has no files, so it gets a weight file only on request.
    fn weight_threshold(&self) -> u64 {
        let default = if self.target.is_microcontroller() { 0 } else { DEFAULT_WEIGHT_THRESHOLD };
        self.large_weight_threshold.unwrap_or(default)
    }
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::Portable,
            model_name: "model".into(),
            large_weight_threshold: None,
            threads: 1,
            winograd: true,
            profile: false,
            generic_vectors: false,
            image_libraries: None,
            data_file: false,
            truncate_weights_after: None,
            ram_budget: None,
            io_in_arena: false,
            shared_states: Vec::new(),
            overlap: Overlap::Forbidden,
        }
    }
}

pub struct Generated {
    /// Stands alone: it does not include the header.
    pub source: String,
    pub header: String,
    /// A second C file, with the constants that the source declares.
    pub data: Option<String>,
    /// The contents of `NAME.bin`.
    pub weights: Option<WeightFile>,
    pub report: Report,
}

/// A program that cannot be compiled, with the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The largest arena that is accepted, far above what any real model needs.
const ARENA_LIMIT_BYTES: u64 = 64 << 30;

pub fn generate(program: &Program, options: &Options) -> Result<Generated, Error> {
    check_model_name(&options.model_name)?;
    let mut rewritten = program.clone();
    rewrite::rewrite_for_target(&mut rewritten, options);
    let mut layout = memory::Layout::new(&rewritten, options)?;
    drop(rewritten);
    c::check_image_libraries(&layout.module, options)?;
    let limit_bytes = if options.target.pointer_bytes() == Some(4) { 2 << 30 } else { ARENA_LIMIT_BYTES };
    if layout.ram_bytes() >= Some(limit_bytes) {
        return Err(too_large(&layout.module, limit_bytes));
    }
    if let Some(budget) = options.ram_budget {
        if layout.ram_bytes() > Some(budget) {
            // The rewrites for speed take memory.
            let plain = memory::Layout::new(program, options)?;
            layout = std::cmp::min_by_key(layout, plain, memory::Layout::ram_bytes);
        }
        layout = memory::fit(program, options, layout, budget)?;
    }
    Ok(c::print(program, &layout, options))
}

fn too_large(module: &entry::Module, limit_bytes: u64) -> Error {
    let largest = module.temporaries.iter().max_by_key(|lifetime| lifetime.greatest_bytes());
    let kernel =
        largest.and_then(|largest| module.kernels.iter().find(|kernel| kernel.step >= largest.first));
    let node = kernel.and_then(|kernel| kernel.origins.last());
    Error(format!(
        "the arena would exceed the limit of {} GiB: {} needs room for {} bytes; pin or lower the sizes that it \
         depends on (--input-dim, --max-dim)",
        limit_bytes >> 30,
        node.map_or("a tensor".into(), |node| format!(
            "{} node {:?}",
            node.operator.escape_debug(),
            node.name
        )),
        largest.map_or(0, |largest| largest.greatest_bytes()),
    ))
}

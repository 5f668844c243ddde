//! Internal to kilnc: schedules IR, plans its memory and prints C.
//!
//! For a model named `m`, the C has `int m_run(void *arena, int dims..., const T *inputs..., T *outputs...)`
//! with one pointer per buffer of each port, `size_t m_arena_bytes(int dims...)`, `M_ARENA_ALIGN`,
//! `_Bool m_load(const char *path)`, and, where every dimension is bounded, `M_ARENA_BYTES` and `int m(...)`. One
//! with state also has `void m_reset(void *arena)` and `M_STATE_BYTES`.

mod c;
mod entry;
mod levels;
mod lir;
mod lower;
mod memory;
mod plan;
mod report;
mod schedule;
mod shared_weights;
mod target;
mod work;

pub use c::{BufferParameter, Formula, ListedFile, RunFunction};
pub use c::{GoldenCall, GoldenOutput, ImageLibrary, check_model_name, model_name_from};
pub use c::{Structure, WeightFile};
pub use memory::StateLayout;
pub use plan::MemoryPlan;
pub use report::{Allocation, KernelReport, Miss, Report};
pub use schedule::{Candidate, Change, Key, NestReport, Schedule, Schedules, Tuning};
pub use shared_weights::SharedWeights;
pub use target::{Board, Emulation, Instruction, Target, TargetName, Timing};

use kilnc_ir::{Error, Program};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Options {
    pub target: &'static Target,
    /// The prefix of every symbol; it must pass [`check_model_name`].
    pub model_name: String,
    /// Weights past this many bytes in all go to a file; 0 is never. `None` leaves it to the target.
    pub large_weight_threshold: Option<u64>,
    /// Puts exactly the replaceable constants in the file, and lets the C take any file of its structure.
    pub replaceable_weights: bool,
    /// More than 1 adds OpenMP pragmas.
    pub threads: usize,
    /// For tests: the threads also divide work that is too small to gain from them.
    pub threads_share_all_work: bool,
    /// Calls `void NAME_profile(int kernel)`, which the user defines, before each of [`Report::kernels`], and
    /// with -1 after it.
    pub profile: bool,
    /// Calls `void NAME_trace(int kernel, int result, const void *bytes, size_t size)`, which the user defines, with
    /// each run of what a kernel of the first entry has stored. It changes no kernel, and no place in the arena.
    pub trace: bool,
    /// Cuts kernels, so that at most this many multiply-accumulates lie between two calls of the hook.
    pub hook_every: Option<u32>,
    /// What decodes the image formats other than BMP and PNM. A program that decodes must say, even if none.
    pub image_libraries: Option<Vec<ImageLibrary>>,
    /// Puts the embedded constants in [`Generated::data`].
    pub data_file: bool,
    /// Cuts each constant short after this many elements, which makes the C fit to read but not to build.
    pub truncate_weights_after: Option<usize>,
    /// Gives the inputs and outputs places in the arena.
    pub io_in_arena: bool,
    pub overlap: Overlap,
    /// With any, the C has a self-test that makes these calls.
    pub self_test: Vec<GoldenCall>,
    /// Schedules to use in place of the cost model's, where they match.
    pub schedules: Option<Arc<Schedules>>,
    /// With `schedules`, the report also lists what else is worth timing.
    pub lists_candidates: bool,
    /// For one of several entries: where its states lie among those of all.
    pub state_layout: Option<StateLayout>,
    /// For one of several entries: the weights that others read too.
    pub shared_weights: Option<Arc<SharedWeights>>,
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
        let default = if self.target.is_bare_metal { 0 } else { DEFAULT_WEIGHT_THRESHOLD };
        self.large_weight_threshold.unwrap_or(default)
    }
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::portable(),
            model_name: "model".into(),
            large_weight_threshold: None,
            replaceable_weights: false,
            threads: 1,
            threads_share_all_work: false,
            profile: false,
            trace: false,
            hook_every: None,
            image_libraries: None,
            data_file: false,
            truncate_weights_after: None,
            io_in_arena: false,
            overlap: Overlap::Forbidden,
            self_test: Vec::new(),
            schedules: None,
            lists_candidates: false,
            state_layout: None,
            shared_weights: None,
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
    /// With replaceable weights, what a file must have been made for.
    pub structure: Option<Structure>,
    /// Of the first entry, but for the arena, the stack and the weights, which are those of all.
    pub report: Report,
    /// The same for each further entry.
    pub further_reports: Vec<Report>,
}

impl Generated {
    /// One for each entry.
    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        [&self.report].into_iter().chain(&self.further_reports)
    }
}

/// The names under which a program is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryName {
    /// With one, it is `NAME_ENTRY_run`.
    pub entry: Option<String>,
    /// Whether it is `NAME_run`. Only the first program can be.
    pub is_main: bool,
}

impl EntryName {
    pub const MAIN: EntryName = EntryName { entry: None, is_main: true };

    /// Makes the error name the entry, if it has a name.
    pub fn blamed_for(&self, error: Error) -> Error {
        match &self.entry {
            Some(name) => error.at(format!("entry '{name}'")),
            None => error,
        }
    }

    /// What the entry's own symbols start with. A signature's name may hold any text.
    pub fn prefix(&self, model: &str) -> Option<String> {
        let entry = self.entry.as_ref()?;
        Some(format!("{model}_{}", entry.replace(|c: char| !c.is_ascii_alphanumeric(), "_")))
    }
}

/// One of the programs of a C file, with the plan that was made of it.
#[derive(Clone, Copy)]
pub struct EntryPoint<'a> {
    pub name: &'a EntryName,
    pub program: &'a Program,
    pub plan: &'a MemoryPlan,
}

/// Prints the plan that was made of the program with these options.
pub fn generate(program: &Program, plan: &MemoryPlan, options: &Options) -> Result<Generated, Error> {
    generate_entries(&[EntryPoint { name: &EntryName::MAIN, program, plan }], options)
}

/// Prints several programs as one C file. They share the arena, the state and the weights.
pub fn generate_entries(entries: &[EntryPoint], options: &Options) -> Result<Generated, Error> {
    check_model_name(&options.model_name)?;
    c::check_external_functions(entries, &options.model_name)?;
    for entry in entries {
        let check = || {
            c::check_image_libraries(&entry.plan.module, options)?;
            if entry.name.entry.is_some() && entry.plan.ram_bytes().is_none() {
                return Err(Error::new("entries share one arena, so each open dimension needs a bound")
                    .remedy("give --max-dim or --input-dim"));
            }
            entry.plan.check_size(options)
        };
        check().map_err(|error| entry.name.blamed_for(error))?;
    }
    Ok(c::print(entries, options))
}

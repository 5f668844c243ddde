//! Internal to kilnc: schedules IR, plans its memory and prints C.
//!
//! For a model named `m`, the C has `int m_run(void *arena, int dims..., const T *inputs..., T *outputs...)`
//! with one pointer per buffer of each port, `size_t m_arena_bytes(int dims...)`, `M_ARENA_ALIGN`,
//! `_Bool m_load(const char *path)`, and, where every dimension is bounded, `M_ARENA_BYTES` and `void m(...)`.

mod report;
mod target;

pub use report::{Allocation, KernelReport, Report};
pub use target::Target;

use kilnc_ir::Program;

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// The prefix of every symbol; it must pass [`is_valid_model_name`].
    pub model_name: String,
    /// Weights past this many bytes in all go to a file; 0 is never.
    pub large_weight_threshold: u64,
    /// More than 1 adds OpenMP pragmas.
    pub threads: usize,
    /// Whether 3x3 convolutions may use Winograd's algorithm, which rounds differently.
    pub winograd: bool,
    /// Calls `void NAME_profile(int kernel)`, which the user defines, before each of [`Report::kernels`], and
    /// with -1 after it.
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::Portable,
            model_name: "model".into(),
            large_weight_threshold: 4 << 20,
            threads: 1,
            winograd: true,
            profile: false,
        }
    }
}

pub struct Generated {
    /// Stands alone: it does not include the header.
    pub source: String,
    pub header: String,
    /// The contents of `NAME.bin`.
    pub weights: Option<Vec<u8>>,
    pub report: Report,
}

/// A program that cannot be compiled, with the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Whether a name can prefix the generated symbols.
pub fn is_valid_model_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The valid model name nearest to a file's stem.
pub fn model_name_from(stem: &str) -> String {
    let name: String = stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if is_valid_model_name(&name) { name } else { format!("model_{name}") }
}

pub fn generate(_program: &Program, _options: &Options) -> Result<Generated, Error> {
    Err(Error("this build has no C back end".into()))
}

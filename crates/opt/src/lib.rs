//! Internal to kilnc: rewrites of the IR. It knows nothing of ONNX or C, and of a target only a few numbers.
//!
//! Each pass keeps the program's interface and its results, up to the rounding of reordered float arithmetic.
//! Start at [`PASSES`].

mod accumulation;
mod bulk_fold;
pub mod by_rows;
mod byte_operand;
mod copies;
mod cse;
mod dead;
mod depth_first;
mod fold;
mod fuse;
mod guarded_padding;
mod halves;
mod input_guard;
mod last;
mod layout;
mod liveness;
pub mod lookup_tables;
mod magnitudes;
mod narrow;
mod order;
mod overlap;
mod pack_subbyte;
mod padding;
mod passes;
mod pieces;
mod prune;
mod quantize;
mod rows;
mod scales;
mod shrink;
mod size_checks;
mod staging;
pub mod state;

mod subnormals;
#[cfg(test)]
mod tests;
mod two_activations;
mod uses;
mod winograd;

pub use accumulation::{round_half_sums, widen_sums};
pub use last::keep_last_position;
pub use passes::{InvalidIr, Optimized, PASSES, Removed, optimize};

use kilnc_ir::DotTypes;

/// What becomes of float weights that are zero or subnormal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdleWeights {
    Keep,
    /// They are left out where no input can show it by more than rounding.
    #[default]
    DropSafely,
    /// Zero times an infinity or a NaN counts as zero, and so does every subnormal weight.
    DropAll,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Whether quantised layers rescale their sums with integers only, not with floats.
    pub fixed_point: bool,
    pub idle_weights: IdleWeights,
    pub numbers: kilnc_ir::Numbers,
    /// Whether 3x3 convolutions may use Winograd's algorithm, which rounds differently.
    pub winograd: bool,
    pub threads: usize,
    /// Whether it pays to take more memory for fewer operations, and not the reverse.
    pub spends_memory: bool,
    /// The number of floats in a vector register.
    pub lanes: usize,
    /// The size of one core's second-level cache.
    pub cache_bytes: usize,
    /// The types that the target's dot instructions multiply, in order of preference.
    pub dots: Vec<DotTypes>,
    /// Whether some of the target's processors emulate the instruction for bytes with the one for 16-bit words.
    pub may_lack_byte_dot: bool,
    /// The dot instructions for weights that are quantised in blocks, in order of preference.
    pub block_dots: Vec<DotTypes>,
}

/// The default is a scalar processor with little memory.
impl Default for Options {
    fn default() -> Options {
        Options {
            fixed_point: false,
            idle_weights: IdleWeights::default(),
            numbers: Default::default(),
            winograd: true,
            threads: 1,
            spends_memory: false,
            lanes: 1,
            cache_bytes: 512 << 10,
            dots: Vec::new(),
            may_lack_byte_dot: false,
            block_dots: Vec::new(),
        }
    }
}

impl Options {
    /// Whether bytes of any value are best multiplied as 16-bit words, so that words cost no more.
    fn multiplies_words(&self) -> bool {
        self.dots
            .iter()
            .find(|dot| dot.largest_weight >= 128.0)
            .is_some_and(|dot| dot.weights.contains(&kilnc_ir::Elem::I16))
    }
}

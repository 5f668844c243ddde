//! Internal to kilnc: target-independent IR optimisations. It knows nothing of ONNX or C.
//!
//! Each pass keeps the program's interface and its results, up to the rounding of reordered float arithmetic.

mod accumulation;
mod block_fold;
mod dead;
mod fold;
mod fuse;
mod halves;
mod layout;
mod liveness;
mod magnitudes;
mod narrow;
mod order;
mod padding;
mod quantize;
mod repeats;
mod scales;
mod shrink;
pub mod stream;
mod uses;

pub use accumulation::{round_half_sums, widen_sums};
pub use dead::remove_dead;
pub use fold::fold_constants;
pub use halves::hold_halves_in_floats;
pub use liveness::may_overwrite;
pub use shrink::shrink;

use kilnc_ir::Program;

/// Rounds of fusion. A tensor with two readers can be fused only once those have merged into one.
const FUSION_ROUNDS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether quantised layers rescale their sums with integers only, not with floats.
    pub fixed_point: bool,
}

/// Gives a program with the same interface and results that does less work.
pub fn optimize(mut program: Program, options: &Options) -> Program {
    let passes = &mut program;
    remove_dead(passes);
    fuse::inline_views(passes);
    repeats::remove_repeats(passes);
    quantize::compute_in_integers(passes, options.fixed_point);
    remove_dead(passes);
    fold_constants(passes);
    for _ in 0..FUSION_ROUNDS {
        remove_dead(passes);
        if !fuse::fuse_producers(passes) {
            break;
        }
    }
    remove_dead(passes);
    scales::fold_scales_into_weights(passes);
    fold_constants(passes);
    padding::materialize_wide_padding(passes);
    layout::choose_layouts(passes);
    remove_dead(passes);
    narrow::pack_narrow_constants(passes);
    order::order_for_low_peak(passes);
    program
}

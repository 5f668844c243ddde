//! The one list of passes. The IR is verified after each.

use crate::dead::remove_dead;
use crate::fold::fold_constants;
use crate::*;
use kilnc_ir::{Program, VerifyError};

pub struct Pass {
    pub name: &'static str,
    applies: fn(&Options) -> bool,
    run: fn(&mut Program, &Options, &mut Findings),
}

const fn pass(name: &'static str, run: fn(&mut Program, &Options, &mut Findings)) -> Pass {
    Pass { name, applies: |_| true, run }
}

impl Pass {
    const fn when(self, applies: fn(&Options) -> bool) -> Pass {
        Pass { applies, ..self }
    }

    pub(crate) fn apply(
        &self,
        program: &mut Program,
        options: &Options,
        findings: &mut Findings,
    ) -> Result<(), InvalidIr> {
        if !(self.applies)(options) {
            return Ok(());
        }
        (self.run)(program, options, findings);
        remove_dead(program);
        kilnc_ir::verify(program).map_err(|cause| InvalidIr { pass: self.name, cause })
    }
}

/// A pass may leave nodes that nothing reads. They are removed after each.
pub const PASSES: &[Pass] = &[
    pass("remove-dead", |_, _, _| {}),
    pass("inline-views", |program, _, _| fuse::inline_views(program)),
    pass("checks-first", |program, _, _| {
        size_checks::gather_size_checks(program);
        state::run_checks_first(program);
    }),
    pass("append-in-place", |program, _, _| {
        state::append_in_place(program);
        state::unscale_caches(program);
    }),
    pass("cse", |program, _, _| cse::merge_equal_nodes(program)),
    pass("integers", |program, options, _| quantize::compute_in_integers(program, options)),
    pass("fold-constants", |program, _, _| fold_constants(program)),
    pass("fuse", |program, _, _| fuse::fuse_producers(program)),
    pass("flush-subnormals", |program, _, found| {
        found.removed.subnormal_weights = subnormals::flush(program)
    })
    .when(|options| options.idle_weights == IdleWeights::DropAll),
    pass("fold-scales", |program, _, _| {
        scales::fold_scales_into_weights(program);
        fold_constants(program);
    }),
    pass("prune-channels", |program, options, found| {
        found.removed.channels = prune::remove_idle_channels(program, options.idle_weights)
    })
    .when(|options| !options.numbers.are_replaceable()),
    pass("pad-wide-windows", |program, _, _| padding::materialize_wide_padding(program)),
    pass("layout", |program, options, _| layout::choose_layouts(program, options)),
    pass("slide", |program, _, found| found.sliding = state::slide_windows(program)),
    pass("narrow", |program, _, _| narrow::compute_only_what_is_read(program)),
    pass("guard-padding", |program, _, _| {
        guarded_padding::read_padding_under_guards(program);
        fold_constants(program);
    })
    .when(|options| !options.spends_memory),
    pass("match-signs", |program, options, _| staging::match_signs(program, options)),
    pass("pack-subbyte", |program, options, _| pack_subbyte::pack_constants(program, options)),
    pass("order", |program, _, _| order::order_for_low_peak(program)),
    pass(LAST_PLAIN_PASS, |program, _, _| copies::stage_replaced_values(program)),
    pass("widen-halves", |program, _, _| halves::hold_halves_in_floats(program))
        .when(|options| options.spends_memory),
    pass("guard-subnormals", |program, _, found| {
        found.removed.subnormal_weights = subnormals::flush_under_guard(program)
    })
    .when(|options| options.spends_memory && options.idle_weights == IdleWeights::DropSafely),
    pass("overlap-pieces", |program, options, _| overlap::run_sequences_in_pieces(program, options))
        .when(|options| options.spends_memory),
    pass("winograd", |program, options, _| winograd::rewrite_convolutions(program, options))
        .when(|options| options.spends_memory && options.winograd),
    pass("lay-out-factors", |program, options, _| two_activations::lay_out_factors(program, options))
        .when(|options| options.spends_memory),
    pass("stage-operands", |program, options, _| staging::stage_operands(program, options))
        .when(|options| options.spends_memory),
    pass("depth-first", |program, options, _| depth_first::run_large_layers_by_rows(program, options))
        .when(|options| options.spends_memory),
    pass("block-chains", |program, options, _| pieces::run_chains_in_pieces(program, options)),
    pass("shrink", |program, _, _| shrink::shrink(program)).when(|options| !options.spends_memory),
];

/// Up to this pass each layer is one node, which is the form that [`by_rows`] takes.
const LAST_PLAIN_PASS: &str = "stage-copies";

pub struct Optimized {
    pub program: Program,
    /// The program before the passes that trade memory against time. A budget for RAM starts from it.
    pub plain: Program,
    pub removed: Removed,
    pub sliding: state::SlideReport,
}

#[derive(Default)]
pub(crate) struct Findings {
    removed: Removed,
    sliding: state::SlideReport,
}

/// What the weights showed to be idle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removed {
    /// Each is counted once, however many layers it passes through.
    pub channels: usize,
    pub subnormal_weights: usize,
}

#[derive(Debug)]
pub struct InvalidIr {
    pub pass: &'static str,
    pub cause: VerifyError,
}

/// Gives a program with the same interface and results that does less work. `observe` sees it after each pass.
pub fn optimize(
    mut program: Program,
    options: &Options,
    observe: &mut dyn FnMut(&str, &Program),
) -> Result<Optimized, InvalidIr> {
    let mut plain = Program::default();
    let mut findings = Findings::default();
    for pass in PASSES {
        pass.apply(&mut program, options, &mut findings)?;
        observe(pass.name, &program);
        if pass.name == LAST_PLAIN_PASS {
            plain = program.clone();
        }
    }
    Ok(Optimized { program, plain, removed: findings.removed, sliding: findings.sliding })
}

//! ISO C99, for any compiler and processor. The other targets start from this one.

use super::costs::OUT_OF_ORDER;
use super::{Bodies, Costs, Dialect, Dot, DotCost, Form, TYPICAL_CACHES, Target};
use kilnc_ir::{DotTypes, Elem};

pub const C99: Dialect = Dialect {
    is_gnu: false,
    intrinsics: "",
    features: "",
    holds_loads: false,
    prelude: "",
    level_macros: None,
    vectors: None,
    predicate: None,
    primitives: &[],
    primitives_if: &[],
    scalars: &[],
    has_own_math: false,
    copy: |_| None,
    fill: |_| None,
};

pub const PLAIN: Target = Target {
    name: "portable",
    condition: super::condition::ANYWHERE,
    lanes: 1,
    // Of 32 scalar ones, or for a compiler that vectorises.
    registers: 22,
    float_registers: None,
    pointer_bytes: None,
    align_bytes: 8,
    caches: None,
    // Its code may be for a microcontroller, where size counts.
    costs: &Costs { unrolled_rescaling: 0, ..OUT_OF_ORDER },
    spends_memory: false,
    is_bare_metal: false,
    has_threads: true,
    has_fma: false,
    fuses_scalars: false,
    prefers_fixed_point: false,
    // The weights lie in pairs, as the instructions of the levels with vectors take them.
    byte_dot_test: None,
    dots: &[Dot {
        name: "loop",
        types: DotTypes::new(&[Elem::I8, Elem::U8], 2),
        form: Form::Loop { columns: 4 },
        cost: DotCost::per_sum(0.5),
    }],
    c: C99,
    levels: &[],
    strip_multiple: 1,
    has_fixed_layout: false,
    runs_here: || true,
    timing: None,
    emulation: None,
};

/// What is left of `portable` without vectors.
pub const SCALAR: Target = Target { has_fixed_layout: true, ..PLAIN };

/// For a processor that has no fused multiply-add, whose `fmaf` is slow.
pub const UNFUSED: Bodies = bodies! { fma "return a * b + c;"; };

/// An application processor with vectors.
pub const HOST: Target = Target {
    pointer_bytes: Some(8),
    align_bytes: 64,
    caches: Some(TYPICAL_CACHES),
    costs: &OUT_OF_ORDER,
    spends_memory: true,
    has_fma: true,
    c: Dialect { is_gnu: true, prelude: HOST_PRELUDE, ..C99 },
    ..PLAIN
};

/// See tests/compilers/predictive_commoning.c.
const HOST_PRELUDE: &str = include_str!("host_prelude.c");

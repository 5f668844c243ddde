//! x86-64 with AVX2 and FMA or with AVX-512, each with or without VNNI; and with whichever the processor has.

use super::avx::{ANY_WIDTH, AVX2, AVX512, OPAQUE, VNNI_256, VNNI_512, WITHOUT_VNNI};
use super::costs::OUT_OF_ORDER;
use super::portable::{HOST, UNFUSED};
use super::{Caches, Costs, Dialect, Dot, DotCost, Form, TYPICAL_CACHES, Target, rounding, sse2};
use kilnc_ir::{DotTypes, Elem};

macro_rules! detected {
    ($($feature:tt),*) => {
        || {
            #[cfg(target_arch = "x86_64")]
            return true $(&& is_x86_feature_detected!($feature))*;
            #[cfg(not(target_arch = "x86_64"))]
            return false;
        }
    };
}

/// It saturates where a pair of products passes 16 bits, which weights of seven bits rule out. Adding the pairs
/// takes a multiplication by ones.
const VPMADDUBSW: Dot = Dot {
    name: "vpmaddubsw",
    types: DotTypes { largest_weight: 64.0, ..DotTypes::new(&[Elem::U8], 4) },
    form: Form::Vector { rows: 1, spare_registers: 1 },
    cost: DotCost::per_sum(2.0),
};

/// Bytes are widened as they are loaded.
pub const VPMADDWD: Dot = Dot {
    name: "vpmaddwd",
    types: DotTypes { weights: &[Elem::I8, Elem::I16], ..DotTypes::new(&[Elem::I16], 2) },
    form: Form::Vector { rows: 1, spare_registers: 1 },
    cost: DotCost::per_sum(1.35),
};

const VPDPBUSD: Dot = Dot {
    name: "vpdpbusd",
    types: DotTypes::new(&[Elem::U8], 4),
    form: Form::Vector { rows: 1, spare_registers: 0 },
    cost: DotCost::per_sum(1.0),
};

/// The weights are the unsigned operand. Sixteen of their products with bytes fit the 16 bits of a pair's sum.
const NIBBLES: Dot = Dot {
    name: "vpmaddubsw_nibbles",
    types: DotTypes { weights: &[Elem::U4], ..DotTypes::new(&[Elem::I8], 4) },
    form: Form::Grouped { narrow_terms: Some(32) },
    cost: DotCost::per_sum(1.35),
};

const UNSIGNED_WEIGHTS: Dot = Dot {
    name: "vpdpbusd_swapped",
    types: DotTypes { weights: &[Elem::U4, Elem::U8], ..DotTypes::new(&[Elem::I8], 4) },
    form: Form::Grouped { narrow_terms: None },
    ..VPDPBUSD
};

/// Fitted on AMD Zen 3.
const COSTS: Costs =
    Costs { overlapped_steps: 32.0, crowding: 0.7, unrolls_full_tiles: true, ..OUT_OF_ORDER };

/// See tests/compilers/windows_spills.c.
macro_rules! prelude {
    ($($file:literal),*) => {
        concat!(include_str!("host_prelude.c"), include_str!("x86_windows.c") $(, include_str!($file))*)
    };
}

pub const V3: Target = Target {
    name: "x86-64-v3",
    condition: super::condition::x86_64_with("defined(__AVX2__) && defined(__FMA__)"),
    lanes: 8,
    registers: 16,
    costs: &COSTS,
    dots: &[VPMADDUBSW, VPMADDWD, NIBBLES, Dot { form: Form::Grouped { narrow_terms: None }, ..VPMADDWD }],
    c: Dialect {
        intrinsics: "#include <immintrin.h>\n",
        features: "avx2,fma",
        holds_loads: true,
        prelude: prelude!(),
        vectors: Some(["__m256", "__m256i"]),
        primitives: &[AVX2, ANY_WIDTH, OPAQUE],
        ..HOST.c
    },
    runs_here: detected!("avx2", "fma"),
    ..HOST
};

pub const V3_VNNI: Target = Target {
    name: "x86-64-v3+vnni",
    condition: super::condition::x86_64_with("defined(__AVXVNNI__) && defined(__FMA__)"),
    dots: &[VPDPBUSD, UNSIGNED_WEIGHTS],
    c: Dialect { features: "avx2,fma,avxvnni", ..V3.c },
    runs_here: detected!("avx2", "fma", "avxvnni"),
    ..V3
};

pub const V4: Target = Target {
    name: "x86-64-v4",
    condition: super::condition::x86_64_with(
        "defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)",
    ),
    lanes: 16,
    registers: 32,
    caches: Some(Caches { second_bytes: 1 << 20, ..TYPICAL_CACHES }),
    c: Dialect {
        features: "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl",
        vectors: Some(["__m512", "__m512i"]),
        predicate: Some("__mmask16"),
        primitives: &[AVX512, ANY_WIDTH, OPAQUE],
        ..V3.c
    },
    runs_here: detected!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
    ..V3
};

pub const V4_VNNI: Target = Target {
    name: "x86-64-v4+vnni",
    condition: super::condition::x86_64_with(
        "defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && defined(__AVX512VNNI__)",
    ),
    dots: &[VPDPBUSD, UNSIGNED_WEIGHTS],
    c: Dialect { features: "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", ..V4.c },
    runs_here: detected!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"),
    ..V4
};

/// All levels pack bytes for `vpdpbusd`. Without it, the even and the odd bytes are widened in registers of their own.
const WIDENED_VPDPBUSD: Dot =
    Dot { form: Form::Vector { rows: 1, spare_registers: 5 }, cost: DotCost::per_sum(3.0), ..VPDPBUSD };

/// It is priced above that, so that it takes only the operands and weights that are no bytes.
const WORDS: Dot = Dot { cost: DotCost::per_sum(2.5), ..VPMADDWD };
const WORDS_IN_BLOCKS: Dot = Dot { form: Form::Grouped { narrow_terms: None }, ..VPMADDWD };

const DOTS_WITHOUT_VNNI: &[Dot] = &[VPMADDUBSW, WIDENED_VPDPBUSD, WORDS, NIBBLES, WORDS_IN_BLOCKS];
const DOTS_WITH_VNNI: &[Dot] =
    &[Dot { name: VPMADDUBSW.name, ..VPDPBUSD }, VPDPBUSD, WORDS, NIBBLES, WORDS_IN_BLOCKS];

const LEVEL_3: Target = Target {
    strip_multiple: V4.lanes,
    dots: DOTS_WITHOUT_VNNI,
    c: Dialect { primitives: &[WITHOUT_VNNI, AVX2, ANY_WIDTH, OPAQUE], ..V3.c },
    ..V3
};

const LEVEL_4: Target = Target {
    dots: DOTS_WITHOUT_VNNI,
    c: Dialect { primitives: &[WITHOUT_VNNI, AVX512, ANY_WIDTH, OPAQUE], ..V4.c },
    ..V4
};

const LEVEL_5: Target = Target {
    strip_multiple: V4.lanes,
    dots: DOTS_WITH_VNNI,
    c: Dialect {
        primitives: &[VNNI_256, AVX2, ANY_WIDTH, OPAQUE],
        primitives_if: &[("defined(KC_LACKS_AVX_VNNI)", WITHOUT_VNNI)],
        ..V3_VNNI.c
    },
    ..V3_VNNI
};

const LEVEL_6: Target = Target {
    dots: DOTS_WITH_VNNI,
    c: Dialect { primitives: &[VNNI_512, AVX512, ANY_WIDTH, OPAQUE], ..V4_VNNI.c },
    ..V4_VNNI
};

pub const ANY: Target = Target {
    name: "x86-64",
    condition: super::condition::X86_64,
    has_fma: false,
    byte_dot_test: Some("kc_has_vnni()"),
    levels: &[(6, &LEVEL_6), (4, &LEVEL_4), (5, &LEVEL_5), (3, &LEVEL_3)],
    c: Dialect {
        intrinsics: sse2::INTRINSICS,
        holds_loads: true,
        prelude: prelude!("x86_level.c"),
        vectors: Some(sse2::VECTORS),
        primitives: &[sse2::SSE2, rounding::BY_ADDITION, OPAQUE],
        scalars: UNFUSED,
        ..HOST.c
    },
    runs_here: detected!("sse2"),
    ..LEVEL_3
};

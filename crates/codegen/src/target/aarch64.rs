//! 64-bit Arm with NEON. The base uses the dot instructions that the C compiler's flags allow, and its levels those
//! that it finds at run time. A feature uses its own with no flag.

use super::costs::OUT_OF_ORDER;
use super::portable::HOST;
use super::{Bodies, Costs, Dialect, Dot, DotCost, Emulation, Form, Target};
use kilnc_ir::{DotTypes, Elem};

macro_rules! detected {
    ($feature:tt) => {
        || {
            #[cfg(target_arch = "aarch64")]
            return std::arch::is_aarch64_feature_detected!($feature);
            #[cfg(not(target_arch = "aarch64"))]
            return false;
        }
    };
}

const SDOT: Dot = Dot {
    name: "sdot",
    types: DotTypes::new(&[Elem::I8], 4),
    form: Form::Vector { rows: 1, spare_registers: 0 },
    cost: DotCost::per_sum(1.0),
};

/// One instruction sums two rows by two columns. So a pair of registers holds its two rows interleaved.
const SMMLA: Dot = Dot {
    name: "smmla",
    types: DotTypes::new(&[Elem::I8], 8),
    form: Form::Vector { rows: 2, spare_registers: 4 },
    cost: DotCost { per_column: 2.0, ..DotCost::per_sum(1.0) },
};

const SDOT_ON_BLOCKS: Dot = Dot {
    types: DotTypes { weights: &[Elem::U4, Elem::I8], ..SDOT.types },
    form: Form::Grouped { narrow_terms: None },
    ..SDOT
};

pub const QEMU: Emulation = Emulation {
    compiler: "aarch64-linux-gnu-gcc",
    compiler_packages: "gcc-aarch64-linux-gnu",
    flags: "-static",
    refused_flag: None,
    emulator: "qemu-aarch64",
    emulator_package: "qemu-user",
    emulator_flags: &[],
    board: None,
};

pub const PRELUDE: &str = concat!(include_str!("host_prelude.c"), include_str!("arm_prelude.c"));

const PLAIN: Target = Target {
    name: "aarch64",
    condition: super::condition::AARCH64,
    lanes: 4,
    registers: 32,
    costs: &Costs { unrolls_full_tiles: true, unrolls_by_hand: true, ..OUT_OF_ORDER },
    dots: &[SDOT, SMMLA, SDOT_ON_BLOCKS],
    c: Dialect { intrinsics: "#include <arm_neon.h>\n", prelude: PRELUDE, primitives: &[BASE], ..HOST.c },
    runs_here: detected!("neon"),
    emulation: Some(QEMU),
    ..HOST
};

pub const NEON: Target = Target {
    levels: &[(3, &LEVEL_3), (2, &LEVEL_2)],
    // Without the instructions, the factors are first sorted into pairs, in registers of their own.
    dots: &[
        Dot { form: Form::Vector { rows: 1, spare_registers: 6 }, ..SDOT },
        Dot { form: Form::Vector { rows: 2, spare_registers: 10 }, ..SMMLA },
        SDOT_ON_BLOCKS,
    ],
    c: Dialect {
        prelude: concat!(
            include_str!("host_prelude.c"),
            include_str!("arm_prelude.c"),
            include_str!("aarch64_level.c")
        ),
        ..PLAIN.c
    },
    ..PLAIN
};

const LEVEL_2: Target = Target {
    c: Dialect { primitives: &[ENCODED_SDOT, BASE], ..PLAIN.c },
    runs_here: detected!("dotprod"),
    ..PLAIN
};

const LEVEL_3: Target = Target {
    c: Dialect { primitives: &[ENCODED_SMMLA, ENCODED_SDOT, BASE], ..PLAIN.c },
    runs_here: detected!("i8mm"),
    ..PLAIN
};

/// GCC's intrinsics for the features also need Armv8.2, which its attribute cannot add without lowering `-march`.
macro_rules! with_feature {
    ($feature:literal, $features:literal) => {
        Dialect {
            intrinsics: concat!(
                "#if !defined(__clang__) && !defined(__ARM_FEATURE_",
                $feature,
                ")\n",
                "#pragma GCC target(\"arch=armv8.2-a",
                $features,
                "\")\n#endif\n#include <arm_neon.h>\n"
            ),
            features: $features,
            primitives: &[FEATURES, BASE],
            ..PLAIN.c
        }
    };
}

pub const DOTPROD: Target = Target {
    name: "aarch64+dotprod",
    condition: super::condition::aarch64_with("defined(__ARM_FEATURE_DOTPROD)"),
    dots: &[SDOT, SDOT_ON_BLOCKS],
    c: with_feature!("DOTPROD", "+dotprod"),
    runs_here: detected!("dotprod"),
    ..PLAIN
};

pub const I8MM: Target = Target {
    name: "aarch64+i8mm",
    condition: super::condition::aarch64_with(
        "defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_MATMUL_INT8)",
    ),
    c: with_feature!("MATMUL_INT8", "+dotprod+i8mm"),
    runs_here: detected!("i8mm"),
    ..PLAIN
};

const FEATURES: Bodies = bodies! {
    sdot "return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b);";
    smmla "return vmmlaq_s32(sum, (int8x16_t)a, (int8x16_t)(row ? high : low));";
    smmla_result "return (I)(row ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));";
};

const ENCODED_SDOT: Bodies = bodies! {
    sdot "KC_ENCODED(0x4E809400, sum, a, b);\nreturn sum;";
    // The four encodings take each word of `a` in turn.
    smmla "I first = vuzp1q_s32(low, high), second = vuzp2q_s32(low, high);\n\
        if (row == 0) {\n\
        \x20   KC_ENCODED(0x4F80E000, sum, first, a);\n\
        \x20   KC_ENCODED(0x4FA0E000, sum, second, a);\n\
        } else {\n\
        \x20   KC_ENCODED(0x4F80E800, sum, first, a);\n\
        \x20   KC_ENCODED(0x4FA0E800, sum, second, a);\n\
        }\n\
        return sum;";
    smmla_result "return row ? b : a;";
};

const ENCODED_SMMLA: Bodies = bodies! {
    smmla "I weights = row ? high : low;\nKC_ENCODED(0x4E80A400, sum, a, weights);\nreturn sum;";
    smmla_result "return (I)(row ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));";
};

pub const BASE: Bodies = bodies! {
    load_f32 "return vld1q_f32(p);";
    store_f32 "vst1q_f32(p, a);";
    load_i16 "return vmovl_s16(vld1_s16(p));";
    store_i16 "vst1_s16(p, vmovn_s32(a));";
    load_i8 "uint32_t word;\nkc_memcpy(&word, p, 4);\nreturn vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))));";
    store_u8
        "int16x4_t words = vmovn_s32(a);\nint8x8_t bytes = vmovn_s16(vcombine_s16(words, words));\nkc_memcpy(p, &bytes, 4);";
    // The hold keeps GCC from moving sums between registers in an unrolled loop.
    fma "c = vfmaq_f32(c, a, b);\n#ifndef __clang__\n__asm__(\"\" : \"+w\"(c));\n#endif\nreturn c;";
    at_least "return vmaxq_f32(a, bound);";
    at_most "return vminq_f32(a, bound);";
    max_f32 "return vmaxq_f32(a, b);";
    min_f32 "return vminq_f32(a, b);";
    max_i32 "return vmaxq_s32(a, b);";
    min_i32 "return vminq_s32(a, b);";
    mul_high "int32x4_t p = (int32x4_t)a, q = (int32x4_t)b;\n\
        return (I)vuzp2q_s32((int32x4_t)vmull_s32(vget_low_s32(p), vget_low_s32(q)), (int32x4_t)vmull_high_s32(p, q));";
    or_lanes_bool "return vminvq_s32(a) != 0;";
    sqrt "return vsqrtq_f32(a);";
    roundeven "return vrndnq_f32(a);";
    floor "return vrndmq_f32(a);";
    ceil "return vrndpq_f32(a);";
    trunc "return vrndq_f32(a);";
    load_i8_as_i16 "return (I)vmovl_s8(vld1_s8(p));";
    load_u8_as_i16 "return (I)vmovl_u8(vld1_u8(p));";
    join "return (I)vcombine_s8(vld1_s8(p), vld1_s8(q));";
    sdot "int8x16_t x = (int8x16_t)a, w = (int8x16_t)b;\n\
        #ifdef __ARM_FEATURE_DOTPROD\n\
        return vdotq_s32(sum, x, w);\n\
        #else\n\
        int16x4_t pairs = vget_low_s16((int16x8_t)x);\n\
        int8x16_t first = (int8x16_t)vuzp1q_s16((int16x8_t)w, (int16x8_t)w), last = (int8x16_t)vuzp2q_s16((int16x8_t)w, (int16x8_t)w);\n\
        sum = vpadalq_s16(sum, vmull_s8(vget_low_s8(first), (int8x8_t)vdup_lane_s16(pairs, 0)));\n\
        return vpadalq_s16(sum, vmull_s8(vget_low_s8(last), (int8x8_t)vdup_lane_s16(pairs, 1)));\n\
        #endif";
    smmla "#ifdef __ARM_FEATURE_MATMUL_INT8\n\
        return vmmlaq_s32(sum, (int8x16_t)a, (int8x16_t)(row ? high : low));\n\
        #else\n\
        int8x16_t first = (int8x16_t)vuzp1q_s32(low, high), second = (int8x16_t)vuzp2q_s32(low, high);\n\
        #ifdef __ARM_FEATURE_DOTPROD\n\
        int8x16_t x = (int8x16_t)a;\n\
        return row ? vdotq_laneq_s32(vdotq_laneq_s32(sum, first, x, 2), second, x, 3)\n\
        \x20   : vdotq_laneq_s32(vdotq_laneq_s32(sum, first, x, 0), second, x, 1);\n\
        #else\n\
        int16x8_t x = (int16x8_t)a;\n\
        int8x16_t even = (int8x16_t)vuzp1q_s16((int16x8_t)first, (int16x8_t)second);\n\
        int8x16_t odd = (int8x16_t)vuzp2q_s16((int16x8_t)first, (int16x8_t)second);\n\
        sum = vpadalq_s16(sum, vmull_s8(vget_low_s8(even), (int8x8_t)vdup_n_s16(x[4 * row])));\n\
        sum = vpadalq_s16(sum, vmull_s8(vget_low_s8(odd), (int8x8_t)vdup_n_s16(x[4 * row + 1])));\n\
        sum = vpadalq_s16(sum, vmull_high_s8(even, (int8x16_t)vdupq_n_s16(x[4 * row + 2])));\n\
        return vpadalq_s16(sum, vmull_high_s8(odd, (int8x16_t)vdupq_n_s16(x[4 * row + 3])));\n\
        #endif\n\
        #endif";
    smmla_result "#ifdef __ARM_FEATURE_MATMUL_INT8\n\
        return (I)(row ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));\n\
        #else\n\
        return row ? b : a;\n\
        #endif";
};

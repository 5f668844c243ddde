//! 32-bit Arm application cores with NEON.

use super::portable::HOST;
use super::{Bodies, Dialect, Dot, DotCost, Emulation, Form, Target, aarch64, condition, rounding};
use kilnc_ir::{DotTypes, Elem};

/// Two products of bytes fit in 16 bits, unless both are of -128 and -128.
const VMLAL: Dot = Dot {
    name: "vmlal",
    types: DotTypes { largest_weight: 127.0, ..DotTypes::new(&[Elem::I8], 4) },
    form: Form::Vector { rows: 1, spare_registers: 2 },
    cost: DotCost::per_sum(3.0),
};

const VMULL: Dot =
    Dot { name: "vmull", types: DotTypes::new(&[Elem::I8], 4), cost: DotCost::per_sum(4.0), ..VMLAL };

const VMULL_WORDS: Dot = Dot {
    name: "vmull_words",
    types: DotTypes { weights: &[Elem::I8, Elem::I16], ..DotTypes::new(&[Elem::I16], 2) },
    cost: DotCost::per_sum(2.5),
    ..VMLAL
};

const VMULL_ON_BLOCKS: Dot = Dot {
    types: DotTypes { weights: &[Elem::U4, Elem::I8], ..VMULL.types },
    form: Form::Grouped { narrow_terms: None },
    ..VMULL
};

pub const NEON: Target = Target {
    name: "armv7-neon",
    condition: condition::ARMV7_NEON,
    lanes: 4,
    registers: 16,
    pointer_bytes: Some(4),
    dots: &[VMLAL, VMULL, VMULL_WORDS, VMULL_ON_BLOCKS],
    c: Dialect {
        intrinsics: "#include <arm_neon.h>\n",
        prelude: aarch64::PRELUDE,
        primitives: &[PRIMITIVES, rounding::BY_ADDITION],
        // Without the instruction, the library's function is very slow.
        scalars: bodies! {
            fma "#ifdef __ARM_FEATURE_FMA\nreturn __builtin_fmaf(a, b, c);\n#else\nreturn a * b + c;\n#endif";
        },
        ..HOST.c
    },
    runs_here: || cfg!(all(target_arch = "arm", target_feature = "neon")),
    emulation: Some(Emulation {
        compiler: "arm-linux-gnueabihf-gcc",
        compiler_packages: "gcc-arm-linux-gnueabihf",
        flags: "-mfpu=neon-vfpv4 -static",
        emulator: "qemu-arm",
        ..aarch64::QEMU
    }),
    ..HOST
};

/// As NEON flushes subnormals, GCC computes GNU C's vectors of floats lane by lane. So each needs an intrinsic.
const PRIMITIVES: Bodies = bodies! {
    splat_f32 "return (F)vdupq_n_f32(a);";
    splat_i32 "return (I)vdupq_n_s32(a);";
    load_f32 "return (F)vld1q_f32(p);";
    store_f32 "vst1q_f32(p, (float32x4_t)a);";
    load_i32 "return (I)vld1q_s32(p);";
    store_i32 "vst1q_s32(p, (int32x4_t)a);";
    load_narrow "return (I)vld1q_s8((const int8_t *)p);";
    store_narrow "vst1q_s8((int8_t *)p, (int8x16_t)a);";
    load_i16 "return (I)vmovl_s16(vld1_s16(p));";
    store_i16 "vst1_s16(p, vmovn_s32((int32x4_t)a));";
    load_i8 "uint32_t word;\nkc_memcpy(&word, p, 4);\n\
        return (I)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(word))));";
    store_u8 "int16x4_t words = vmovn_s32((int32x4_t)a);\n\
        uint32_t word = vget_lane_u32((uint32x2_t)vmovn_s16(vcombine_s16(words, words)), 0);\nkc_memcpy(p, &word, 4);";
    load_i8_as_i16 "return (I)vmovl_s8(vld1_s8(p));";
    load_u8_as_i16 "return (I)vmovl_u8(vld1_u8(p));";
    add_f32 "return (F)vaddq_f32((float32x4_t)a, (float32x4_t)b);";
    sub_f32 "return (F)vsubq_f32((float32x4_t)a, (float32x4_t)b);";
    mul_f32 "return (F)vmulq_f32((float32x4_t)a, (float32x4_t)b);";
    fma "#ifdef __ARM_FEATURE_FMA\nreturn (F)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);\n\
        #else\nreturn (F)vmlaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);\n#endif";
    to_f32 "return (F)vcvtq_f32_s32((int32x4_t)a);";
    truncated "return (I)vcvtq_s32_f32((float32x4_t)a);";
    to_i32 "return @truncated(a);";
    equal_f32 "return (I)vceqq_f32((float32x4_t)a, (float32x4_t)b);";
    less_f32 "return (I)vcltq_f32((float32x4_t)a, (float32x4_t)b);";
    lessequal_f32 "return (I)vcleq_f32((float32x4_t)a, (float32x4_t)b);";
    select_i32 "return (I)vbslq_s32((uint32x4_t)p, (int32x4_t)a, (int32x4_t)b);";
    max_f32 "return (F)vmaxq_f32((float32x4_t)a, (float32x4_t)b);";
    min_f32 "return (F)vminq_f32((float32x4_t)a, (float32x4_t)b);";
    at_least "return @max_f32(a, bound);";
    at_most "return @min_f32(a, bound);";
    max_i32 "return (I)vmaxq_s32((int32x4_t)a, (int32x4_t)b);";
    min_i32 "return (I)vminq_s32((int32x4_t)a, (int32x4_t)b);";
    mul_high "int32x4_t p = (int32x4_t)a, q = (int32x4_t)b;\n\
        return (I)vcombine_s32(vshrn_n_s64(vmull_s32(vget_low_s32(p), vget_low_s32(q)), 32),\n\
        \x20   vshrn_n_s64(vmull_s32(vget_high_s32(p), vget_high_s32(q)), 32));";
    // The first two terms of each column go to one half of a register, and the last two to the other.
    vmlal "int16x4x2_t w = vuzp_s16(vget_low_s16((int16x8_t)b), vget_high_s16((int16x8_t)b));\n\
        int16x4_t x = vget_low_s16((int16x8_t)a);\n\
        int16x8_t first = vmull_s8((int8x8_t)vdup_lane_s16(x, 0), (int8x8_t)w.val[0]);\n\
        return (I)vpadalq_s16((int32x4_t)sum, vmlal_s8(first, (int8x8_t)vdup_lane_s16(x, 1), (int8x8_t)w.val[1]));";
    vmull "int16x4x2_t w = vuzp_s16(vget_low_s16((int16x8_t)b), vget_high_s16((int16x8_t)b));\n\
        int16x4_t x = vget_low_s16((int16x8_t)a);\n\
        int32x4_t first = vpadalq_s16((int32x4_t)sum, vmull_s8((int8x8_t)vdup_lane_s16(x, 0), (int8x8_t)w.val[0]));\n\
        return (I)vpadalq_s16(first, vmull_s8((int8x8_t)vdup_lane_s16(x, 1), (int8x8_t)w.val[1]));";
    vmull_words "int16x4x2_t w = vuzp_s16(vget_low_s16((int16x8_t)b), vget_high_s16((int16x8_t)b));\n\
        int16x4_t x = vget_low_s16((int16x8_t)a);\n\
        return (I)vmlal_lane_s16(vmlal_lane_s16((int32x4_t)sum, w.val[0], x, 0), w.val[1], x, 1);";
};

//! The Cortex-M55, and the M85: Helium with floats, and `vmladava` on 16 bytes.

use super::costs::IN_ORDER;
use super::helium_loops::{vfma, vmladava, vmull, vmull_in_pairs};
use super::thumb::{self, CORTEX_M, MPS3, QEMU, covering};
use super::{Bodies, Costs, Dialect, Dot, DotCost, Emulation, Form, Target};
use kilnc_ir::{DotTypes, Elem};

/// Only the even registers can accumulate.
const VMLADAVA: Dot = Dot {
    name: "vmladava",
    types: DotTypes { weights: &[Elem::I8, Elem::I4], ..DotTypes::new(&[Elem::I8], 16) },
    form: Form::Assembly { tile: [3, 2], columns_of_one_row: &[4], inner_loop: vmladava },
    cost: DotCost { per_sum: 1.0, per_row: 1.0, per_column: 1.0 },
};

/// A vector copies sixteen bytes, and a loop needs no branch. In compiled code, each widening load needs its
/// address in a register of its own.
const COSTS: Costs = Costs { integer_product: 4.0, copied_element: 0.15, step: 2.0, ..IN_ORDER };

pub const CORTEX_M55: Target = Target {
    name: "cortex-m55",
    condition: super::condition::HELIUM,
    lanes: 4,
    costs: &COSTS,
    has_fma: true,
    fuses_scalars: true,
    dots: &[
        VMLADAVA,
        Dot { types: DotTypes::new(&[Elem::I16], 8), ..VMLADAVA },
        // Two products of bytes fit in 16 bits, unless both are of -128 and -128.
        Dot {
            name: "vmull_pairs",
            types: DotTypes { largest_weight: 127.0, ..DotTypes::new(&[Elem::I8], 1) },
            form: Form::Channels { columns: 16, inner_loop: vmull_in_pairs },
            cost: DotCost { per_sum: 0.45, per_row: 1.5, per_column: 0.0625 },
        },
        Dot {
            name: "vmull",
            types: DotTypes::new(&[Elem::I8, Elem::U8, Elem::I16], 1),
            form: Form::Channels { columns: 8, inner_loop: vmull },
            cost: DotCost { per_sum: 0.5, per_row: 1.0, per_column: 0.125 },
        },
        Dot {
            name: "vfma",
            types: DotTypes {
                weights: &[Elem::F32, Elem::F16],
                sum: Elem::F32,
                ..DotTypes::new(&[Elem::F32], 1)
            },
            form: Form::Assembly { tile: [3, 8], columns_of_one_row: &[8], inner_loop: vfma },
            cost: DotCost { per_sum: 0.25, per_row: 0.5, per_column: 0.25 },
        },
    ],
    c: Dialect {
        intrinsics: "#include <arm_mve.h>\n",
        predicate: Some("mve_pred16_t"),
        primitives: &[HELIUM],
        scalars: bodies! {
            fma thumb::FMA;
            f16_to_f32 "float value;\n__asm__(\"vcvtb.f32.f16 %0, %1\" : \"=t\"(value) : \"t\"((uint32_t)a));\nreturn value;";
            f32_to_f16 "uint32_t bits;\n__asm__(\"vcvtb.f16.f32 %0, %1\" : \"=t\"(bits) : \"t\"(a));\nreturn (uint16_t)bits;";
        },
        copy: |bytes| {
            let piece =
                |at| format!("vstrbq_s8((int8_t *)to + {at}, vldrbq_s8((const int8_t *)from + {at}));");
            if bytes >= 16 { Some(covering(bytes, 16, piece)) } else { thumb::copy(bytes) }
        },
        fill: |bytes| {
            let piece = |at| format!("vstrbq_u8((uint8_t *)to + {at}, vdupq_n_u8(byte));");
            if bytes >= 16 { Some(covering(bytes, 16, piece)) } else { thumb::fill(bytes) }
        },
        ..CORTEX_M.c
    },
    emulation: Some(Emulation {
        flags: "-mcpu=cortex-m55 -mfloat-abi=hard",
        refused_flag: Some([
            "-mfloat-abi=soft",
            "turns off Helium, which this target needs; use -mfloat-abi=softfp, which has the same calling convention",
        ]),
        board: Some(MPS3),
        ..QEMU
    }),
    ..CORTEX_M
};

/// It has the M55's instructions and its beats of 64 bits, so it takes the same choices. GCC 12 lacks its name.
pub const CORTEX_M85: Target = Target { name: "cortex-m85", ..CORTEX_M55 };

/// GCC 12 miscompiles code with predicates that it can see into, be they from GNU C's comparisons or from
/// intrinsics (tests/compilers/helium_masks.c), and takes a predicated store to write all its lanes
/// (helium_predicated_store.c). So it gets assembly, and clang gets the intrinsic. Between two blocks a predicate
/// waits in a general register, as GCC cannot always reload `p0` (helium_predicate_reload.c).
macro_rules! predicated {
    ($intrinsic:expr, $assembly:expr) => {
        concat!("#ifdef __clang__\n", $intrinsic, "\n#else\n", $assembly, "\n#endif")
    };
}

/// Helium's own "less" holds for NaN, so all are written as `b` against `a`.
macro_rules! comparison {
    ($intrinsic:literal, $vector:literal, $instruction:literal) => {
        predicated!(
            concat!("return ", $intrinsic, "((", $vector, ")b, (", $vector, ")a);"),
            concat!(
                "P p;\n__asm__(\"",
                $instruction,
                ", %q1, %q2\\n\\tvmrs %0, p0\" : \"=r\"(p) : \"w\"(b), \"w\"(a) : \"p0\");\nreturn p;"
            )
        )
    };
}

/// The instructions order the zeros, but drop a NaN.
macro_rules! extremum {
    ($instruction:literal) => {
        predicated!(
            concat!(
                "F r = (F)",
                $instruction,
                "q_f32((float32x4_t)a, (float32x4_t)b);\n",
                "return @select_f32(@equal_f32(a, a), @select_f32(@equal_f32(b, b), r, b), a);"
            ),
            concat!(
                "F r;\n__asm__(\"",
                $instruction,
                ".f32 %q0, %q1, %q2\\n\\t\"\n",
                "    \"vcmp.f32 eq, %q2, %q2\\n\\tvpsel %q0, %q0, %q2\\n\\t\"\n",
                "    \"vcmp.f32 eq, %q1, %q1\\n\\tvpsel %q0, %q0, %q1\"\n",
                "    : \"=&w\"(r) : \"w\"(a), \"w\"(b) : \"p0\");\nreturn r;"
            )
        )
    };
}

const HELIUM: Bodies = bodies! {
    splat_f32 "return (F)vdupq_n_f32(a);";
    splat_i32 "return (I)vdupq_n_s32(a);";
    load_f32 "return (F)vldrwq_f32(p);";
    store_f32 "vstrwq_f32(p, (float32x4_t)a);";
    load_narrow "return (I)vldrbq_s8((const int8_t *)p);";
    store_narrow "vstrbq_s8((int8_t *)p, (int8x16_t)a);";
    load_i32 "return (I)vldrwq_s32(p);";
    store_i32 "vstrwq_s32(p, (int32x4_t)a);";
    // GCC 12 takes the intrinsics that widen or narrow to touch one byte, and reorders other accesses past them:
    // tests/compilers/helium_widening.c.
    load_i8 "I r;\n__asm__(\"vldrb.s32 %q0, [%1]\" : \"=w\"(r) : \"l\"(p), \"m\"(*(const int8_t(*)[4])p));\nreturn r;";
    load_u8 "I r;\n__asm__(\"vldrb.u32 %q0, [%1]\" : \"=w\"(r) : \"l\"(p), \"m\"(*(const uint8_t(*)[4])p));\nreturn r;";
    load_i16 "I r;\n__asm__(\"vldrh.s32 %q0, [%1]\" : \"=w\"(r) : \"l\"(p), \"m\"(*(const int16_t(*)[4])p));\nreturn r;";
    store_i16 "__asm__(\"vstrh.32 %q1, [%2]\" : \"=m\"(*(int16_t(*)[4])p) : \"w\"(a), \"l\"(p));";
    store_u8 "__asm__(\"vstrb.32 %q1, [%2]\" : \"=m\"(*(uint8_t(*)[4])p) : \"w\"(a), \"l\"(p));";
    // Unless it is volatile, an `asm` that names no memory operand is moved out of loops, whatever it clobbers.
    load_some_f32 predicated!("return (F)vldrwq_z_f32(p, vctp32q((uint32_t)count));",
        "F r;\n__asm__ __volatile__(\"vctp.32 %2\\n\\tvpst\\n\\tvldrwt.32 %q0, [%1]\" : \"=w\"(r) : \"r\"(p), \"r\"(count) : \"p0\", \"memory\");\nreturn r;");
    store_some_f32 predicated!("vstrwq_p_f32(p, (float32x4_t)a, vctp32q((uint32_t)count));",
        "__asm__ __volatile__(\"vctp.32 %2\\n\\tvpst\\n\\tvstrwt.32 %q0, [%1]\" : : \"w\"(a), \"r\"(p), \"r\"(count) : \"p0\", \"memory\");");
    mask "return @select_i32(p, @splat_i32(-1), @splat_i32(0));";
    test "return @less_i32(mask, @splat_i32(0));";
    select_i32 predicated!("return (I)vpselq_s32((int32x4_t)a, (int32x4_t)b, p);",
        "I r;\n__asm__(\"vmsr p0, %3\\n\\tvpsel %q0, %q1, %q2\" : \"=w\"(r) : \"w\"(a), \"w\"(b), \"r\"(p) : \"p0\");\nreturn r;");
    equal_i32 comparison!("vcmpeqq_s32", "int32x4_t", "vcmp.i32 eq");
    less_i32 comparison!("vcmpgtq_s32", "int32x4_t", "vcmp.s32 gt");
    lessequal_i32 comparison!("vcmpgeq_s32", "int32x4_t", "vcmp.s32 ge");
    equal_f32 comparison!("vcmpeqq_f32", "float32x4_t", "vcmp.f32 eq");
    less_f32 comparison!("vcmpgtq_f32", "float32x4_t", "vcmp.f32 gt");
    lessequal_f32 comparison!("vcmpgeq_f32", "float32x4_t", "vcmp.f32 ge");
    max_f32 extremum!("vmaxnm");
    min_f32 extremum!("vminnm");
    fma "return (F)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);";
    // GCC converts GNU C's vectors lane by lane, through the stack.
    to_f32 "return (F)vcvtq_f32_s32((int32x4_t)a);";
    truncated "return (I)vcvtq_s32_f32((float32x4_t)a);";
    max_i32 "return (I)vmaxq_s32((int32x4_t)a, (int32x4_t)b);";
    min_i32 "return (I)vminq_s32((int32x4_t)a, (int32x4_t)b);";
    mul_high "return (I)vmulhq_s32((int32x4_t)a, (int32x4_t)b);";
    roundeven "return (F)vrndnq_f32((float32x4_t)a);";
    floor "return (F)vrndmq_f32((float32x4_t)a);";
    ceil "return (F)vrndpq_f32((float32x4_t)a);";
    trunc "return (F)vrndq_f32((float32x4_t)a);";
};

//! The Cortex-M55, and the M85: Helium with floats, and `vmladava` on 16 bytes.

use super::thumb::{self, CORTEX_M, MIB, QEMU, UNROLLED_STEPS, assembly, covering, offset, store_sums};
use super::{Block, Board, Bodies, Dialect, Dot, Emulation, Form, InnerLoop, Target, each};
use kilnc_ir::{DotTypes, Elem};

pub const CORTEX_M55: Target = Target {
    name: "cortex-m55",
    lanes: 4,
    dots: &[
        // Only the even registers can accumulate.
        Dot {
            name: "vmladava",
            types: DotTypes::new(&[Elem::I8], 16),
            form: Form::Scalar { tiles: [[1, 4], [3, 2]], inner_loop: Some(vmladava) },
        },
        Dot {
            name: "vmull",
            types: DotTypes::new(&[Elem::I8, Elem::U8], 1),
            form: Form::Channels { group: 8, inner_loop: vmull },
        },
    ],
    c: Dialect {
        intrinsics: "#include <arm_mve.h>\n",
        predicate: Some("mve_pred16_t"),
        primitives: &[HELIUM],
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
            "turns off Helium, which cortex-m55 code needs; use -mfloat-abi=softfp, which has the same calling convention",
        ]),
        board: Some(Board {
            model: "mps3-an547",
            flash: (0x6000_0000, 64 * MIB),
            ram: (0x6400_0000, 64 * MIB),
        }),
        ..QEMU
    }),
    ..CORTEX_M
};

/// GCC 12 miscompiles code with predicates that it can see into, be they from GNU C's comparisons or from
/// intrinsics (tests/compilers/helium_masks.c), and takes a predicated store to write all its lanes
/// (helium_predicated_store.c). So it gets assembly, and clang gets the intrinsic.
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
                ", %q1, %q2\" : \"=Up\"(p) : \"w\"(b), \"w\"(a));\nreturn p;"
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
    load_some_f32 predicated!("return (F)vldrwq_z_f32(p, vctp32q((uint32_t)count));",
        "F r;\n__asm__(\"vctp.32 %2\\n\\tvpst\\n\\tvldrwt.32 %q0, [%1]\" : \"=w\"(r) : \"r\"(p), \"r\"(count) : \"p0\", \"memory\");\nreturn r;");
    store_some_f32 predicated!("vstrwq_p_f32(p, (float32x4_t)a, vctp32q((uint32_t)count));",
        "__asm__ __volatile__(\"vctp.32 %2\\n\\tvpst\\n\\tvstrwt.32 %q0, [%1]\" : : \"w\"(a), \"r\"(p), \"r\"(count) : \"p0\", \"memory\");");
    mask "return @select_i32(p, @splat_i32(-1), @splat_i32(0));";
    test "return @less_i32(mask, @splat_i32(0));";
    select_i32 predicated!("return (I)vpselq_s32((int32x4_t)a, (int32x4_t)b, p);",
        "I r;\n__asm__(\"vpsel %q0, %q1, %q2\" : \"=w\"(r) : \"w\"(a), \"w\"(b), \"Up\"(p));\nreturn r;");
    equal_i32 comparison!("vcmpeqq_s32", "int32x4_t", "vcmp.i32 eq");
    less_i32 comparison!("vcmpgtq_s32", "int32x4_t", "vcmp.s32 gt");
    lessequal_i32 comparison!("vcmpgeq_s32", "int32x4_t", "vcmp.s32 ge");
    equal_f32 comparison!("vcmpeqq_f32", "float32x4_t", "vcmp.f32 eq");
    less_f32 comparison!("vcmpgtq_f32", "float32x4_t", "vcmp.f32 gt");
    lessequal_f32 comparison!("vcmpgeq_f32", "float32x4_t", "vcmp.f32 ge");
    // The instructions order the zeros, but drop a NaN.
    max_f32
        "F r = (F)vmaxnmq_f32((float32x4_t)a, (float32x4_t)b);\nreturn @select_f32(@equal_f32(a, a), @select_f32(@equal_f32(b, b), r, b), a);";
    min_f32
        "F r = (F)vminnmq_f32((float32x4_t)a, (float32x4_t)b);\nreturn @select_f32(@equal_f32(a, a), @select_f32(@equal_f32(b, b), r, b), a);";
    fma "return (F)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);";
    max_i32 "return (I)vmaxq_s32((int32x4_t)a, (int32x4_t)b);";
    min_i32 "return (I)vminq_s32((int32x4_t)a, (int32x4_t)b);";
    mul_high "return (I)vmulhq_s32((int32x4_t)a, (int32x4_t)b);";
    roundeven "return (F)vrndnq_f32((float32x4_t)a);";
    floor "return (F)vrndmq_f32((float32x4_t)a);";
    ceil "return (F)vrndpq_f32((float32x4_t)a);";
    trunc "return (F)vrndq_f32((float32x4_t)a);";
};

const OPERANDS: &[&str] = &["x", "w", "sums"];
const VECTORS: &str = r#""q0", "q1", "q2", "q3", "#;

/// Uses `q0` to `q3` only, which a function need not preserve, unless more let the rows stay in registers.
fn vmladava(block: &Block) -> InnerLoop {
    let (Block { rows, columns, groups, row_stride: stride, .. }, steps) = (*block, block.length / 16);
    let (pointers, sums) =
        (&["r3", "r5", "r7"][..rows], &["r0", "r2", "r4", "r6", "r8", "r10"][..rows * columns]);
    let is_held = rows * steps <= 7;
    let load = |register: usize, pointer: &str| format!("vldrb.8 q{register}, [{pointer}], #16\n");
    // Loads alternate with products, so that the two overlap on silicon.
    let step = |number: usize| {
        let product = |column: usize, row: usize| {
            let register = 1 + row + if is_held { number * rows } else { 0 };
            let fetch = if column == 0 && !is_held { load(register, pointers[row]) } else { String::new() };
            format!(
                "{fetch}vmladav{}.s8 {}, q{register}, q0\n",
                if number == 0 { "" } else { "a" },
                sums[row * columns + column]
            )
        };
        each(columns, |column| load(0, "r1") + &each(rows, |row| product(column, row)))
    };
    let passes = if steps > 2 * UNROLLED_STEPS { (steps - 1) / UNROLLED_STEPS } else { 0 };
    let mut body = each(steps - passes * UNROLLED_STEPS, step);
    if passes > 0 {
        body +=
            &format!("movw lr, #{passes}\ndls lr, lr\n2:\n{}le lr, 2b\n", each(UNROLLED_STEPS, |_| step(1)));
    }
    body += &store_sums(sums, "r9", block);
    let mut start = format!("mov r9, r2\nmov r11, #{groups}\n")
        + &each(rows, |row| offset(pointers[row], "r0", (row * stride) as i64, "r12"));
    match is_held {
        true => {
            start += &each(steps, |number| each(rows, |row| load(1 + number * rows + row, pointers[row])))
        }
        false => {
            body += &each(rows, |row| offset(pointers[row], pointers[row], -(block.length as i64), "r12"))
        }
    }
    let groups = match passes {
        0 => format!("dls lr, r11\n1:\n{body}le lr, 1b\n"),
        _ => format!("1:\n{body}subs r11, r11, #1\nbne 1b\n"),
    };
    let [save, restore] = ["vpush {d8-d15}\n", "vpop {d8-d15}\n"]
        .map(|text| if is_held && rows * steps > 3 { text } else { "" });
    let instructions = format!("{save}{start}{groups}{restore}");
    InnerLoop { body: assembly(OPERANDS, "r4-r11, lr", VECTORS, &instructions), scratch_words: 0 }
}

/// Helium's widening loads reach only 127 bytes from one of eight registers, which starves compiled code.
/// Eight channels at a time as 16-bit lanes. The even and the odd ones are summed apart, and stored interleaved.
fn vmull(&Block { operand: elem, length: taps, columns, groups, .. }: &Block) -> InnerLoop {
    let count = columns * groups;
    let sign = if elem.is_unsigned_int() { 'u' } else { 's' };
    let tap = |number: usize| {
        let products = match number {
            0 => "vmullb.s16 q0, q2, q3\nvmullt.s16 q1, q2, q3\n",
            _ => "vmullb.s16 q4, q2, q3\nvadd.i32 q0, q0, q4\nvmullt.s16 q4, q2, q3\nvadd.i32 q1, q1, q4\n",
        };
        format!("vldrb.{sign}16 q2, [r0], #{count}\nvldrb.s16 q3, [r1], #8\n{products}")
    };
    let instructions = format!(
        "vpush {{d8-d9}}\nmovs r4, #{}\ndls lr, r4\n1:\n{}vst20.32 {{q0, q1}}, [r2]\n{}vst21.32 {{q0, q1}}, [r2]!\nle lr, 1b\nvpop {{d8-d9}}\n",
        groups,
        each(taps, tap),
        offset("r0", "r0", columns as i64 - (taps * count) as i64, "r3"),
    );
    InnerLoop { body: assembly(OPERANDS, "r4, lr", VECTORS, &instructions), scratch_words: 0 }
}

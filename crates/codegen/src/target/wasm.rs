//! WebAssembly with its 128-bit vectors. It has no fused multiply-add.

use super::portable::{HOST, UNFUSED};
use super::{Bodies, Dialect, Dot, DotCost, Emulation, Form, Target};
use kilnc_ir::{DotTypes, Elem};

/// Bytes are widened as they are loaded.
pub const DOT_I16X8: Dot = Dot {
    name: "dot_i16x8",
    types: DotTypes { weights: &[Elem::I8, Elem::I16], ..DotTypes::new(&[Elem::I16], 2) },
    form: Form::Vector { rows: 1, spare_registers: 1 },
    cost: DotCost::per_sum(1.0),
};

const RUN_IN_NODE: &str = r#"const wasi = new (require("node:wasi").WASI)({
    version: "preview1", args: process.argv.slice(1), preopens: { ".": "." }, returnOnExit: true,
});
WebAssembly.instantiate(require("node:fs").readFileSync(process.argv[1]), { wasi_snapshot_preview1: wasi.wasiImport })
    .then(({ instance }) => process.exit(wasi.start(instance)));"#;

pub const SIMD128: Target = Target {
    name: "wasm-simd128",
    condition: super::condition::WASM,
    lanes: 4,
    // What an engine on x86-64 leaves, less one for a product.
    registers: 13,
    pointer_bytes: Some(4),
    align_bytes: 16,
    dots: &[DOT_I16X8, Dot { form: Form::Grouped { narrow_terms: None }, ..DOT_I16X8 }],
    c: Dialect {
        intrinsics: "#include <wasm_simd128.h>\n",
        features: "simd128",
        primitives: &[PRIMITIVES],
        scalars: UNFUSED,
        ..HOST.c
    },
    has_threads: false,
    has_fma: false,
    runs_here: || false,
    emulation: Some(Emulation {
        compiler: "clang",
        compiler_packages: "clang, lld, wasi-libc and libclang-rt-dev-wasm32",
        flags: "--target=wasm32-wasi",
        refused_flag: None,
        emulator: "node",
        emulator_package: "nodejs",
        emulator_flags: &["--no-warnings", "--no-liftoff", "-e", RUN_IN_NODE],
        board: None,
    }),
    ..HOST
};

pub const PRIMITIVES: Bodies = bodies! {
    splat_f32 "return (F)wasm_f32x4_splat(a);";
    load_i16 "return wasm_i32x4_load16x4(p);";
    store_i16 "wasm_v128_store64_lane(p, wasm_i16x8_shuffle(a, a, 0, 2, 4, 6, 0, 2, 4, 6), 0);";
    load_i8 "return wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p)));";
    store_u8 "wasm_v128_store32_lane(p, wasm_i8x16_shuffle(a, a, 0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0);";
    load_i8_as_i16 "return wasm_i16x8_load8x8(p);";
    load_u8_as_i16 "return wasm_u16x8_load8x8(p);";
    prefetch "(void)p;";
    select_i32 "return wasm_v128_bitselect(a, b, p);";
    or_lanes_bool "return wasm_v128_any_true(a);";
    at_least "return (F)wasm_f32x4_pmax((I)a, (I)bound);";
    at_most "return (F)wasm_f32x4_pmin((I)a, (I)bound);";
    // The sum turns -0 into +0. Clang takes a comparison and a mask for `pmax` alone.
    rectify "return @at_least(a, @splat_f32(0)) + 0.0f;";
    max_f32 "return (F)wasm_f32x4_max((I)a, (I)b);";
    min_f32 "return (F)wasm_f32x4_min((I)a, (I)b);";
    max_i32 "return wasm_i32x4_max(a, b);";
    min_i32 "return wasm_i32x4_min(a, b);";
    mul_high "return wasm_i32x4_shuffle(wasm_i64x2_extmul_low_i32x4(a, b), wasm_i64x2_extmul_high_i32x4(a, b), 1, 3, 5, 7);";
    truncated "return wasm_i32x4_trunc_sat_f32x4((I)a);";
    to_i32 "return @truncated(a);";
    sqrt "return (F)wasm_f32x4_sqrt((I)a);";
    roundeven "return (F)wasm_f32x4_nearest((I)a);";
    floor "return (F)wasm_f32x4_floor((I)a);";
    ceil "return (F)wasm_f32x4_ceil((I)a);";
    trunc "return (F)wasm_f32x4_trunc((I)a);";
    dot_i16x8 "return @add_u32(sum, wasm_i32x4_dot_i16x8(a, b));";
};

//! Weights that are quantised in blocks: right on every target, packed, and multiplied as integers where that is allowed.

use crate::cases;
use kilnc::Options;
use kilnc_conformance::{self as conformance, Executor};
use serde_json::Value as Json;

/// `[bits, block, depth, columns, accuracy level]`, with any zero points.
fn product(name: &str, [bits, block, depth, columns, level]: [usize; 5], has_zeros: bool) -> String {
    let (blocks, zeros) = (depth.div_ceil(block), if has_zeros { ", z" } else { "" });
    format!(
        "== {name}\nweights b s z\ndim M = 1 | 9\nflags --max-dim M=64
        (float[M,{depth}] a, uint8[{columns},{blocks},{}] b, float[{columns},{blocks}] s, uint8[{columns},{}] z) => (y) {{
          y = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits}, block_size = {block}, accuracy_level = {level}>(a, b, s{zeros})
        }}\n",
        block * bits / 8,
        (blocks * bits).div_ceil(8)
    )
}

const DEQUANTIZED: &str = "== dequantized
weights w s
dim M = 1 | 9
(float[M,64] a, int8[64,40] w, float[2,40] s) => (y) {
  narrow = Cast<to = 22>(w)
  wide = DequantizeLinear<axis = 0, block_size = 32>(narrow, s)
  y = MatMul(a, wide)
}
";

#[test]
fn every_form_matches_onnx_runtime() {
    let text = [
        product("nibbles", [4, 32, 96, 40, 4], false),
        product("long_blocks", [4, 128, 200, 19, 4], true),
        product("short_blocks", [4, 16, 48, 33, 4], true),
        product("bytes", [8, 32, 64, 24, 4], true),
        product("floats", [4, 32, 64, 40, 0], true),
        DEQUANTIZED.into(),
        // The greatest sums that narrow accumulators must hold.
        product("extremes", [4, 64, 128, 16, 4], false)
            .replace("weights", "feed a = -np.ones(shape)\nfeed b = np.full(shape, 255)\nweights"),
    ];
    let folder = cases::write(&text.concat());
    let all = conformance::cases(folder.path());
    cases::assert_pass(
        &all,
        &[Executor::Interpreter, Executor::AllLoops, Executor::Native, Executor::InTurn],
    );
}

/// These are large enough for one row to be read in streams.
#[test]
fn one_row_of_a_large_layer_is_right() {
    let plain =
        "== plain\nweights w\ndim M = 1 | 2\n(float[M,96] a, float[96,700] w) => (y) { y = MatMul(a, w) }\n";
    let folder = cases::write(
        &[
            product("integers", [4, 32, 96, 700, 4], false),
            product("floats", [4, 32, 96, 700, 0], false),
            plain.into(),
        ]
        .concat(),
    );
    cases::assert_pass(&conformance::cases(folder.path()), &[Executor::Native, Executor::Threads]);
}

#[test]
fn four_bits_stay_packed_and_use_the_dot_instructions() {
    let folder = cases::write(
        &[product("integers", [4, 32, 256, 256, 4], false), product("floats", [4, 32, 256, 256, 0], false)]
            .concat(),
    );
    for (target, instruction) in
        [("x86-64-v3", "vpmaddubsw"), ("x86-64-v4+vnni", "vpdpbusd"), ("aarch64", "sdot"), ("portable", "")]
    {
        for case in conformance::cases(folder.path()) {
            let compiled =
                kilnc::compile(case.join("model.onnx"), &Options::new().target_named(target).unwrap())
                    .unwrap();
            let report: Json = serde_json::from_str(compiled.report()).unwrap();
            let packed = 256 * 256 / 2 + 256 * 8 * 4;
            assert!(report["embedded_weight_bytes"].as_u64().unwrap() <= packed + packed / 20, "{target}");
            let is_integer =
                report["kernels"].to_string().contains(&format!("integer dot products ({instruction}"));
            assert_eq!(is_integer, case.ends_with("integers") && target != "portable", "{target}");
        }
    }
}

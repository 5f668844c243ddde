//! What each target's schedules and instructions do for a model, beyond being right.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::{Options, Target};
use kilnc_conformance::{self as conformance, Executor};
use serde_json::Value as Json;

const LAYERS: &str = "weights w v
== two_products
(int8[8,64] x, int8[1,64] row, int8[64,32] w) => (y, z) {
  y = MatMulInteger(x, w)
  z = MatMulInteger(row, w)
}
== seven_bits
feed w = random.integers(-64, 65, shape)
(uint8[8,64] x, int8[64,32] w) => (y) { y = MatMulInteger(x, w) }
== floats
(float[1,34,34,16] t, float[16,16,3,3] w) => (y) {
  x = Transpose<perm = [0, 3, 1, 2]>(t)
  y = Conv(x, w)
}
== bytes
(int8[1,34,34,16] t, int8[16,16,3,3] w) => (y) {
  x = Transpose<perm = [0, 3, 1, 2]>(t)
  y = ConvInteger(x, w)
}
== attention
(float[8,128,16] x) => (y) {
  t = Transpose<perm = [0, 2, 1]>(x)
  scores = MatMul(x, t)
  p = Softmax(scores)
  y = MatMul(p, x)
}
";

fn report(sandbox: &Sandbox, case: &str, options: &Options) -> Json {
    let compiled = kilnc::compile(sandbox.path(case).join("model.onnx"), options).unwrap();
    serde_json::from_str(compiled.report()).unwrap()
}

#[test]
fn the_object_code_has_the_dot_instructions() {
    let sandbox = Sandbox::with_cases(LAYERS);
    let (arm, x86) = ("aarch64-linux-gnu-", "x86_64-linux-gnu-");
    for (case, target, tools, flags, instructions) in [
        ("two_products", "aarch64", arm, "-march=armv8.6-a", &["sdot", "smmla"][..]),
        ("two_products", "aarch64", arm, "-march=armv8.2-a+dotprod", &["sdot"]),
        ("two_products", "aarch64", arm, "", &["sdot", "smmla", "smull"]),
        ("two_products", "x86-64", x86, "", &["{vex} vpdpbusd", "\tvpdpbusd", "vpmaddwd"]),
        ("two_products", "aarch64+dotprod", arm, "", &["sdot"]),
        ("two_products", "aarch64+i8mm", arm, "", &["sdot", "smmla"]),
        ("two_products", "x86-64-v3", x86, "", &["vpmaddwd"]),
        ("seven_bits", "x86-64-v3", x86, "", &["vpmaddubsw"]),
        ("two_products", "x86-64-v3+vnni", x86, "", &["vpdpbusd", "ymm"]),
        ("two_products", "x86-64-v4", x86, "", &["vpmaddwd", "zmm"]),
        ("two_products", "x86-64-v4+vnni", x86, "", &["vpdpbusd", "zmm"]),
    ] {
        sandbox.ok(&format!("kilnc compile {case}/model.onnx m.c --target {target}"));
        let clang = format!("clang-19 --target={}", tools.trim_end_matches('-'));
        for compiler in [format!("{tools}gcc"), clang] {
            sandbox.ok(&format!("{compiler} -O2 -Wall -Wextra -Werror {flags} -c m.c"));
            let code = sandbox.ok(&format!("{tools}objdump -d m.o")).stdout;
            instructions.iter().for_each(|instruction| assert_holds(&code, instruction));
            assert_eq!(code.contains("vpmaddubsw"), case == "seven_bits", "it saturates on whole bytes");
        }
    }
}

#[test]
fn float_networks_are_right_in_the_wide_intrinsics() {
    let folder = cases::write(&crate::random_graphs::networks("40..46").concat());
    cases::assert_pass(&conformance::cases(folder.path()), &[Executor::Target("x86-64-v4")]);
}

#[test]
fn winograd_quarters_the_products_unless_it_is_turned_off() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for case in ["floats", "bytes"] {
        let macs = |winograd| {
            report(&sandbox, case, &Options::new().target(Target::X86_64V3).winograd(winograd))["macs"]
                .as_u64()
        };
        assert_eq!([false, true].map(macs), [Some(32 * 32 * 2304), Some(32 * 32 * 2304 / 4)], "{case}");
    }
}

#[test]
fn attention_scores_never_exist_whole() {
    let report = report(&Sandbox::with_cases(LAYERS), "attention", &Options::new().target(Target::X86_64V3));
    assert!(report["arena_bytes"].as_u64().unwrap() < 2 * 128 * 128 * 4);
}

#[test]
fn the_crate_takes_every_name_of_a_target() {
    let sandbox = Sandbox::with_cases(LAYERS);
    let options = Options::new().target_named("x86-64-v4+vnni").unwrap();
    assert_eq!(report(&sandbox, "seven_bits", &options)["target"], "x86-64-v4+vnni");
    assert_holds(&Options::new().target_named("z80").unwrap_err().to_string(), "aarch64+i8mm");
}

#[test]
fn the_crate_finds_the_target_of_a_rust_platform() {
    let sandbox = Sandbox::with_cases(LAYERS);
    for (triple, target) in [
        ("x86_64-unknown-linux-gnu", "x86-64"),
        ("aarch64-apple-darwin", "aarch64"),
        ("thumbv7em-none-eabihf", "cortex-m4"),
        ("x86_64-unknown-none", "portable"),
        ("powerpc64le-unknown-linux-gnu", "portable"),
    ] {
        assert_eq!(
            report(&sandbox, "seven_bits", &Options::new().target_for_triple(triple))["target"],
            target
        );
    }
}

#[test]
fn portable_uses_the_vectors_that_the_compilers_macros_show() {
    let sandbox = Sandbox::with_cases(LAYERS);
    sandbox.ok("kilnc compile two_products/model.onnx m.c");
    let strict = "-std=c99 -pedantic -Wall -Wextra -Werror -O1 -S -o -";
    for (compiler, instruction) in [
        ("x86_64-linux-gnu-gcc", "pmaddwd"),
        ("x86_64-linux-gnu-gcc -march=x86-64-v3", "ymm"),
        ("clang-19 --target=x86_64-linux-gnu -march=x86-64-v4", "zmm"),
        ("aarch64-linux-gnu-gcc", "smull2"),
        ("clang-19 --target=wasm32-wasi -msimd128", "i32x4.dot_i16x8_s"),
    ] {
        assert_holds(&sandbox.ok(&format!("{compiler} {strict} m.c")).stdout, instruction);
    }
    assert!(
        !sandbox.ok(&format!("x86_64-linux-gnu-gcc -DKILNC_LANES=1 {strict} m.c")).stdout.contains("pmaddwd")
    );
    assert_holds(&sandbox.ok("kilnc compile floats/model.onnx").stderr, "--target native");
}

#[test]
fn the_ir_is_dumped_after_any_pass() {
    let sandbox = Sandbox::with_cases(LAYERS);
    let dumped = |passes: &str| {
        sandbox.ok(&format!("kilnc compile bytes/model.onnx -q --target x86-64-v3 {passes}")).stderr
    };
    let (before, after) = (dumped("--dump-after order"), dumped("--dump-after winograd"));
    assert_holds(&before, "# The IR after order\ninput \"t\"");
    assert!(!before.contains("i16[") && after.contains("i16[36, "), "{before}{after}");
    assert_eq!(dumped("--dump-after all").matches("# The IR after").count(), kilnc_opt::PASSES.len());
    sandbox.fails("kilnc compile bytes/model.onnx --dump-after nothing", 2, "prune-channels");
}

#[test]
fn bench_counts_the_instructions_of_an_emulated_application_core() {
    let sandbox = Sandbox::with_digits();
    let finished = sandbox.ok("kilnc bench model.onnx --target armv7-neon --json");
    let result: serde_json::Value = serde_json::from_str(finished.stderr.lines().last().unwrap()).unwrap();
    // The model has 88,000 products, and an instruction takes four at most.
    assert!((22_000..200_000).contains(&result["instructions"].as_u64().unwrap()), "{result}");
    assert_holds(&finished.stdout, "per MAC");
}

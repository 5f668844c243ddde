//! Signatures, cuts, models in C arrays, and the runtime that `verify` and `bench` choose for a `.tflite` file.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::Options;
use serde_json::{Value as Json, json};
use std::fs;

fn tflite_files() -> Sandbox {
    Sandbox::around(cases::generate("tflite_parts.py", ""))
}

fn report(sandbox: &Sandbox, model: &str, options: Options) -> Json {
    serde_json::from_str(kilnc::compile(sandbox.path(model), &options).unwrap().report()).unwrap()
}

#[test]
fn one_signature_can_be_compiled_alone() {
    let sandbox = tflite_files();
    let model = "signatures/model.tflite";
    assert_eq!(report(&sandbox, model, Options::new())["outputs"][0]["shape"], json!([3]));
    assert_eq!(
        report(&sandbox, model, Options::new().signature("second"))["outputs"][0]["shape"],
        json!([5])
    );
    let verdict = sandbox.ok(&format!("kilnc verify {model} --signature second --runtime litert")).stderr;
    assert_holds(&verdict, "verified: the C matches LiteRT");
    sandbox.fails(&format!("kilnc compile {model} --signature broken"), 1, "is a Flex operator");
    sandbox.fails(
        &format!("kilnc compile {model} --signature third"),
        1,
        "it has 'first', 'second', 'broken'",
    );
    sandbox.fails("kilnc inspect $DIGITS/model.onnx --signature first", 1, "an ONNX model has no signatures");
}

#[test]
fn each_signature_is_an_entry_unless_it_is_refused() {
    let sandbox = tflite_files();
    let summary = sandbox.ok("kilnc compile signatures/model.tflite m.c").stderr;
    assert_holds(&summary, "m_first_run, which is also m_run");
    assert_holds(&summary, "the signature 'broken' is left out");
    let verdict =
        sandbox.ok("kilnc verify signatures/model.tflite --call second,first --runtime litert").stderr;
    assert_holds(&verdict, "call 1, of second");
    assert_holds(&verdict, "verified: the C matches LiteRT");
}

#[test]
fn signatures_share_their_variables() {
    let sandbox = tflite_files();
    sandbox.ok("kilnc compile tally/model.tflite m.c");
    sandbox.assert_runs(
        "static m_arena_t arena;
        float x[2] = {1, 2}, y[2];
        m_reset(&arena);
        assert(m_add_run(&arena, x, y) == 0 && m_add_run(&arena, x, y) == 0 && y[1] == 24);
        assert(m_scale_run(&arena, x, y) == 0 && y[0] == 12 && y[1] == 48);
        m_reset(&arena);
        assert(m_scale_run(&arena, x, y) == 0 && y[1] == 40);",
    );
    assert_holds(&sandbox.ok("kilnc verify tally/model.tflite --call add,scale").stderr, "share variables");
}

#[test]
fn a_cut_drops_what_follows_it_but_keeps_the_writes_of_its_state() {
    let sandbox = tflite_files();
    sandbox.fails("kilnc compile cut/model.tflite", 1, "strings are not supported");
    let verdict = sandbox.ok("kilnc verify cut/model.tflite --cut-at t:3 --runtime litert").stderr;
    assert_holds(&verdict, "verified: the C matches LiteRT");
    // The runtime is given the same nodes, so only this shows that the write is among them.
    assert_holds(&sandbox.ok("kilnc inspect cut/model.tflite --cut-at t:3").stdout, "NEG");
    sandbox.fails("kilnc compile cut/model.tflite --cut-at T:3", 1, "such as 't:3'");
    sandbox.fails("kilnc compile cut/model.tflite --cut-at t:3 --cut-at t:3", 1, "twice");
}

#[test]
fn a_cut_of_an_onnx_model_is_verified_without_what_follows_it() {
    let sandbox = Sandbox::with_cases(
        "== cut
        refused Mystery
        (float[3] x, bool c) => (float[3] y) {
          a = Tanh(x)
          b = Neg(a)
          d = If(c) <then_branch = t () => (float[3] p) { p = Abs(b) }, else_branch = e () => (float[3] q) { q = Exp(x) }>
          y = com.example.Mystery(d)
        }",
    );
    let outputs = &report(&sandbox, "cut/model.onnx", Options::new().cut_at("d").cut_at("a"))["outputs"];
    assert_eq!(
        [&outputs[0]["name"], &outputs[1]["name"], &outputs[2]],
        [&json!("d"), &json!("a"), &Json::Null]
    );
    for flags in ["", "--per-node-accuracy", "--runtime onnx-reference"] {
        let verdict = sandbox.ok(&format!("kilnc verify cut/model.onnx --cut-at d --seed 1 {flags}")).stderr;
        assert_holds(&verdict, "verified: the C matches");
    }
    sandbox.fails("kilnc compile cut/model.onnx --cut-at p", 1, "the model has no such value");
}

#[test]
fn a_c_array_gives_the_c_of_its_file_and_loses_no_source() {
    let sandbox = tflite_files();
    let bytes = fs::read(sandbox.path("signatures/model.tflite")).unwrap();
    let numbers = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:#04x}"))).join(",\r\n");
    let source =
        format!("alignas(8) const unsigned char g[] = {{{numbers}}};\r\nint g_len = {};", bytes.len());
    let header = "extern const unsigned char g[];";
    fs::write(sandbox.path("net.cc"), &source).unwrap();
    fs::write(sandbox.path("net.h"), header).unwrap();
    fs::write(sandbox.path("half.cc"), &source[..source.len() / 2]).unwrap();

    let expected = kilnc::compile_bytes(bytes, &Options::new()).unwrap();
    assert_eq!(kilnc::compile_bytes(source, &Options::new()).unwrap().source(), expected.source());
    sandbox.ok("kilnc compile net.cc --model-name model");
    assert_eq!(sandbox.read("net_kilnc.c"), expected.source());
    sandbox.fails("kilnc compile net.cc net.c", 1, "would be overwritten");
    assert_eq!(sandbox.read("net.h"), header);
    assert_holds(&sandbox.ok("kilnc verify net.cc").stderr, "verified: the C matches");
    sandbox.fails("kilnc compile net.h", 1, "not the header that only declares it");
    sandbox.fails("kilnc compile half.cc", 1, "the array 'g' is cut off");
}

#[test]
fn verify_finds_kernels_that_run_the_file_and_bench_times_litert() {
    let sandbox = tflite_files();
    let references = [
        ("sparse_weights", "LiteRT's"),
        ("blocks", "LiteRT's optimised kernels"),
        ("transposed_with_bias", "LiteRT with XNNPACK"),
    ];
    for (case, reference) in references {
        let verdict = sandbox.ok(&format!("kilnc verify {case}/model.tflite")).stderr;
        assert_holds(&verdict, &format!("verified: the C matches {reference}"));
    }
    let verdict = sandbox.ok("kilnc verify blocks/model.tflite --max-dim t:0:0=3").stderr;
    assert_holds(&verdict, "f32[3, 256]");
    assert_holds(&verdict, "verified: the C matches LiteRT");
    let table = sandbox.ok("kilnc bench signatures/model.tflite --signature second --seconds 0.01").stdout;
    assert_holds(&table, "LiteRT with XNNPACK");
    assert_holds(&table, "times as long");
}

#[test]
fn blocks_stay_packed_and_use_the_dot_instructions() {
    let sandbox = tflite_files();
    for (target, instruction) in [("x86-64-v3", "vpmaddubsw"), ("aarch64+dotprod", "sdot")] {
        let report = report(&sandbox, "blocks/model.tflite", Options::new().target_named(target).unwrap());
        let packed = 256 * 256 / 2 + 256 * 8 * 4;
        assert!(report["embedded_weight_bytes"].as_u64().unwrap() <= packed + packed / 20, "{target}");
        assert_holds(&report["kernels"].to_string(), &format!("integer dot products ({instruction}"));
    }
}

#[test]
fn a_users_op_gives_the_shape_that_the_file_lacks() {
    let sandbox = tflite_files();
    let definition = "op Twice(X: T[...], factor: T, out Y: T[...]) { Y[...] = factor * X[...] }";
    fs::write(sandbox.path("my.ops"), definition).unwrap();
    sandbox.ok("kilnc compile undeclared/model.tflite twice.c --ops my.ops --report report.json");
    let report: Json = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    assert_eq!(report["outputs"][0]["shape"], json!([2, 3]));
}

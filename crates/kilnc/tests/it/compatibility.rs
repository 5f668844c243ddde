//! The flags that let the command lines of emx-onnx-cgen work unchanged.

use crate::command::{Sandbox, assert_holds, names_in};
use serde_json::{Value as Json, json};
use std::fs;

const STRICT_CC: &str = "cc -std=c99 -pedantic -Wall -Wextra -Werror";

const SMALL: &str = r#"
== m
(float[2,2] x, int64[2] i) => (float[2,2] "y\"??/", int64[2] j) <float[2] w = {0.5, -8}> {
    t = Add(x, w)
    "y\"??/" = Relu(t)
    j = Neg(i)
}
"#;

#[test]
fn a_testbench_prints_the_outputs() {
    let sandbox = Sandbox::with_cases(SMALL);
    let floats = [1f32, 2.0, 3.5, 9.0].map(f32::to_le_bytes).concat();
    fs::write(sandbox.path("in"), [floats, [5i64, -6].map(i64::to_le_bytes).concat()].concat()).unwrap();
    let printed = |flags: &str, files: &str| {
        sandbox.ok(&format!("kilnc compile m/model.onnx m.c {flags}"));
        sandbox.ok(&format!("{STRICT_CC} {files} -lm -o bench"));
        sandbox.ok("./bench");
        sandbox.ok("./bench in").stdout
    };
    let outputs: Json = serde_json::from_str(&printed("--emit-testbench", "m.c")).unwrap();
    assert_eq!(
        outputs["outputs"]["y\"??/"],
        json!({ "shape": [2, 2], "data": [["0x1.8p+0", "0x0p+0"], ["0x1p+2", "0x1p+0"]] })
    );
    assert_eq!(outputs["outputs"]["j"]["data"], json!([-5, 6]));
    let text = printed("--testbench-file tb.c --testbench-output-format txt", "m.c tb.c");
    assert_eq!(text, "y\"??/:\n[\"0x1.8p+0\" \"0x0p+0\"]\n[\"0x1p+2\" \"0x1p+0\"]\n\nj:\n-5\n6\n");
    assert_holds(
        &printed("--emit-testbench --testbench-output-format txt-emmtrix:5", "m.c"),
        "#ULP5 j[1] = 0x1.8p+2\n",
    );
    fs::write(sandbox.path("in"), "x").unwrap();
    sandbox.fails("./bench in", 1, "too short");
}

#[test]
fn constants_can_move_to_a_file_or_be_cut_short() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx digits.c --emit-data-file");
    let arrays = |file: &str| sandbox.read(file).matches("KC_WEIGHTS_SECTION = {").count();
    assert!(arrays("digits_data.c") > 0 && arrays("digits.c") == 0);
    sandbox.ok(&format!("{STRICT_CC} -I. $DIGITS/main.c digits.c digits_data.c -lm -o digits"));
    assert_holds(&sandbox.ok("./digits").stdout, "a 7, ");
    sandbox.ok("kilnc compile model.onnx short.c --truncate-weights-after 3");
    assert!(
        sandbox.read("short.c").lines().any(|line| line.ends_with(" ...") && line.matches(',').count() == 3)
    );
}

#[test]
fn inferred_shapes_are_reported() {
    let sandbox = Sandbox::with_cases(SMALL);
    sandbox.ok("kilnc compile -B m model.onnx --shape-inference-json s.json");
    assert!(sandbox.path("m/model.c").exists());
    let tensors = &serde_json::from_str::<Json>(&sandbox.read("s.json")).unwrap()["tensors"];
    let (matrix, vector) =
        (json!({ "dtype": "float", "dims": [2, 2] }), json!({ "dtype": "int64", "dims": [2] }));
    assert_eq!(tensors["t"], json!({ "kind": "internal", "model": null, "inferred": matrix }));
    assert_eq!(tensors["j"], json!({ "kind": "output", "model": vector, "inferred": vector }));
}

#[test]
fn wide_sums_keep_what_narrow_ones_lose() {
    let sandbox = Sandbox::with_cases(
        "== m\nfeed x = [2**30] + [1] * 99 + [-2**30]\nexpect y = [99]\n(float[101] x) => (float[1] y) { y = ReduceSum(x) }",
    );
    sandbox.fails("kilnc verify m/model.onnx", 1, "out of tolerance");
    sandbox.ok("kilnc verify m/model.onnx --fp32-accumulation-strategy fp64 --max-ulp 0");
    sandbox.ok("kilnc verify $DIGITS/model.onnx --fp32-accumulation-strategy fp64 --target native");
}

#[test]
fn half_sums_can_be_rounded_after_each_term() {
    // Past 2048, float16 counts in steps of 2.
    let case = |name, total| {
        format!(
            "== {name}\nfeed x = [[2048] + [1] * 40]\nfeed w = np.ones(shape)\nexpect y = [[{total}]]\nexpect z = [[{total}] * 9]
            (float16[1,41] x, float16[41,9] w) => (float16[1,1] y, float16[1,9] z) {{ y = ReduceSum(x) z = MatMul(x, w) }}\n"
        )
    };
    let sandbox = Sandbox::with_cases(&(case("wide", 2088) + &case("narrow", 2048)));
    for target in ["portable", "native"] {
        let verify = format!("kilnc verify --target {target} --max-ulp 0 --fp16-accumulation-strategy");
        sandbox.ok(&format!("{verify} fp32 wide/model.onnx"));
        sandbox.ok(&format!("{verify} simple narrow/model.onnx"));
    }
}

#[test]
fn buffers_can_be_restricted_or_allowed_to_overlap() {
    let sandbox = Sandbox::with_cases("== m\n(float[2,3] x) => (float[3,2] y) { y = Transpose(x) }");
    let main = "#include \"m.h\"\n#include <stdio.h>\n#include \"m.c\"
        int main(void) {
            float x[6] = {1, 2, 3, 4, 5, 6}, apart[6], *y = OUTPUT;
            m((const float (*)[3])x, (float (*)[2])y);
            (void)apart;
            for (int i = 0; i < 6; i++) printf(\"%g\", y[i]);
        }\n";
    fs::write(sandbox.path("main.c"), main).unwrap();
    for (flag, output, entry) in [
        ("--restrict-arrays", "apart", "int m(const float input0_x[restrict 2][3], "),
        ("--restrict-arrays --no-restrict-arrays", "x", "int m(const float input0_x[2][3], "),
    ] {
        sandbox.ok(&format!("kilnc compile m/model.onnx m.c {flag}"));
        assert_holds(&sandbox.read("m.c"), entry);
        sandbox.ok(&format!("{STRICT_CC} -O2 -DOUTPUT={output} main.c -o main"));
        assert_eq!(sandbox.ok("./main").stdout, "142536");
    }
    sandbox.ok("kilnc verify $DIGITS/model.onnx --no-restrict-arrays --sanitize");
    sandbox.fails("kilnc compile m/model.onnx --restrict-arrays --io-in-arena", 2, "cannot be used with");
}

#[test]
fn drift_is_traced_to_its_first_node() {
    // The reference evaluator divides by the root of a variance that has lost all its digits.
    let sandbox = Sandbox::with_cases(
        "== m\nopset 13\nfeed x = 3000 + random.random(shape)\n(float[1,1,4,4] x) => (z) {
            [copy] a = Abs(x)
            [norm] b = MeanVarianceNormalization(a)
            [last] z = Neg(b)
        }",
    );
    let line = "kilnc verify m/model.onnx --per-node-accuracy --runtime onnx-reference";
    sandbox.fails(line, 1, "the first to leave tolerance is node 'norm' (MeanVarianceNormalization)");
    let table = sandbox.ok("kilnc verify $DIGITS/model.onnx --per-node-accuracy").stderr;
    assert_holds(&table, "ONNX Runtime");
    assert_holds(&table, "node 'relu2' (Relu)");
}

#[test]
fn per_node_values_are_those_of_the_c_that_compile_writes() {
    let sandbox = Sandbox::with_digits();
    for model in ["model.onnx", "$DIGITS/../digits_int8/model.onnx"] {
        sandbox.ok(&format!("kilnc compile {model} m.c --model-name model --target cortex-m4"));
        let flags = "--model-name model --target cortex-m4 --per-node-accuracy --temp-dir kept";
        let table = sandbox.ok(&format!("kilnc verify {model} {flags}")).stderr;
        let code = |file: &str| {
            let source = sandbox.read(file);
            let lines = source.lines().filter(|line| !line.is_empty() && !line.contains("model_trace("));
            Vec::from_iter(lines.map(String::from))
        };
        let folder = std::fs::read_dir(sandbox.path("kept")).unwrap().next().unwrap().unwrap().path();
        assert!(code(&folder.join("model.c").to_string_lossy()) == code("m.c"));
        std::fs::remove_dir_all(folder).unwrap();
        // The convolutions' results lie with their channels last.
        let is_stored_image =
            |row: &&str| row.starts_with("  ok") && row.matches(", ").count() >= 3 && row.contains("[1, ");
        assert!(table.lines().filter(is_stored_image).count() >= 2, "{table}");
        assert_holds(&table, "(Conv), by the interpreter");
    }
}

#[test]
fn tolerance_in_epsilons_and_checksums() {
    let sandbox = Sandbox::with_cases(
        "== m\nfeed x = [0]\nexpect y = [1e-6]\n(float[1] x) => (float[1] y) { y = Abs(x) }",
    );
    let verify = "kilnc verify --model-base-dir m model.onnx --test-data-dir test_data_set_0";
    sandbox.ok(&format!("{verify} --max-ulp 100 --atol-eps 9"));
    sandbox.fails(&format!("{verify} --max-ulp 100 --atol-eps 8"), 1, "out of tolerance");

    sandbox.ok("kilnc compile m/model.onnx");
    let checksum = sandbox.ok("sha256sum m/model.c").stdout[..64].to_owned();
    assert_holds(&sandbox.ok(&format!("{verify} --expected-checksum {checksum}")).stderr, "CHECKSUM");
    sandbox.fails(&format!("{verify} --expected-checksum 00"), 1, &checksum);
}

#[test]
fn the_build_folder_can_be_chosen_and_kept() {
    let sandbox = Sandbox::with_cases(SMALL);
    sandbox.ok("kilnc verify m/model.onnx --temp-dir exact");
    sandbox.ok("kilnc verify m/model.onnx --temp-dir checked --sanitize");
    let is_sanitized = |root| {
        let folder = &names_in(&sandbox.path(root))[0];
        sandbox.ok(&format!("nm {root}/{folder}/driver")).stdout.contains("__asan_init")
    };
    assert_eq!(["exact", "checked"].map(is_sanitized), [false, true]);
    sandbox.ok("kilnc verify m/model.onnx --temp-dir-root root");
    assert_eq!(names_in(&sandbox.path("root")).len(), 0);
    let message = sandbox.ok("kilnc verify m/model.onnx --temp-dir-root root --keep-temp-dir").stderr;
    assert_holds(&message, &names_in(&sandbox.path("root"))[0]);
}

#[test]
fn messages_and_flags_without_effect() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails("kilnc compile none.onnx --color always", 1, "\x1b[1m\x1b[31merror:\x1b[0m");
    assert_holds(
        &sandbox.ok("kilnc compile model.onnx a/m.c --verbose --color never").stderr,
        "optimising: ",
    );
    let inert = "--large-temp-threshold 0 --replicate-ort-bugs ";
    let notes = sandbox.ok(&format!("kilnc compile model.onnx b/m.c --quiet {inert}")).stderr;
    assert_eq!(notes.lines().filter(|line| line.contains("has no effect")).count(), 2);
    assert_eq!(sandbox.read("a/m.c"), sandbox.read("b/m.c"));
}

//! Each command and flag, used as intended.

use crate::command::{HAS_SANITIZERS, Sandbox, assert_holds, names_in};
use std::fs;

const OPEN: &str = "
== open
dim N = 3 | 5
(float[N,4] x, int64[N] ids) => (y) <float[7,1] table = {1, 2, 3, 4, 5, 6, 7}> {
    rows = Gather(table, ids)
    y = Mul(x, rows)
}
feed ids = random.integers(0, 7, shape)
";

#[test]
fn the_example_program_recognises_its_digit() {
    let sandbox = Sandbox::with_digits();
    let summary = sandbox.ok("kilnc compile model.onnx digits.c").stderr;
    assert_holds(&summary, "wrote digits.c, digits.h");
    assert_holds(&summary, "88.1 k in");
    for cc in ["cc -std=c99 -pedantic -Wall -Wextra -Werror", "clang-19 -std=c99 -Wall -Werror", "tcc"] {
        sandbox.ok(&format!("{cc} -I. $DIGITS/main.c digits.c -lm -o digits"));
        assert_holds(&sandbox.ok("./digits").stdout, "a 7, ");
    }
}

#[test]
fn output_is_reproducible_and_paths_may_be_awkward() {
    let sandbox = Sandbox::with_digits();
    fs::rename(sandbox.path("model.onnx"), sandbox.path("mein größtes.onnx")).unwrap();
    assert_eq!(sandbox.ok("kilnc compile 'mein größtes.onnx' --quiet --model-name net").stderr, "");
    sandbox.ok("kilnc compile 'mein größtes.onnx' 'new folder/net.c'");
    assert_eq!(sandbox.read("mein größtes.c"), sandbox.read("new folder/net.c"));
    assert_holds(&sandbox.read("mein größtes.h"), "net_run(");
    sandbox.ok("kilnc verify 'mein größtes.onnx'");
}

#[test]
fn large_weights_go_to_a_file() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("kilnc compile model.onnx out/a.c --model-name net --large-weight-threshold 1K");
    assert_eq!(names_in(&sandbox.path("out")), ["a.c", "a.h", "net.bin"]);
    sandbox.ok("kilnc verify $DIGITS/model.onnx --large-weight-threshold 1K");
}

#[test]
fn report_and_ir() {
    let sandbox = Sandbox::with_cases(OPEN);
    sandbox.ok("kilnc compile open/model.onnx m.txt --emit ir --report r.json --max-dim N=6");
    assert_eq!(sandbox.files(), ["m.txt", "open", "r.json"]);
    assert_holds(&sandbox.read("m.txt"), "Gather");
    let report: serde_json::Value = serde_json::from_str(&sandbox.read("r.json")).unwrap();
    assert_eq!(report["version"], 1);
    assert_eq!(report["dims"][0]["max"], 6);
    assert_eq!(report["outputs"][0]["shape"], serde_json::json!(["N", 4]));
    assert!(report["arena_bytes"].is_u64());
}

#[test]
fn verify_says_which_reference_it_used() {
    let sandbox = Sandbox::with_digits();
    let sanitized = "kilnc verify $DIGITS/model.onnx --sanitize";
    if HAS_SANITIZERS {
        assert_holds(&sandbox.ok(sanitized).stderr, "against the test data");
    } else {
        sandbox.fails(sanitized, 1, "has no sanitizers");
    }
    assert_holds(&sandbox.ok("kilnc verify model.onnx --target native").stderr, "against ONNX Runtime");
    assert_holds(
        &sandbox.ok("kilnc verify model.onnx --runtime interpreter --seed 3").stderr,
        "interpreter, on random inputs (seed 3)",
    );

    // A Python without the package stands for a machine without ONNX Runtime.
    let finished = sandbox.finish(
        sandbox.command("kilnc verify model.onnx").env("PYTHONHOME", "none").env("ORT_DYLIB_PATH", ""),
    );
    assert_eq!(finished.status, Some(0));
    let verdict = |messages: &str| messages.lines().last().unwrap().to_owned();
    assert_holds(
        &verdict(&finished.stderr),
        "self-check only: the C matches kilnc's own interpreter; no outside",
    );
    let messages = sandbox.ok("kilnc verify $DIGITS/model.onnx").stderr;
    assert_eq!(verdict(&messages), "verified: the C matches the test data");
}

#[test]
fn a_flag_counts_even_where_it_equals_its_default() {
    let sandbox = Sandbox::with_cases(
        "== wide\nweights w\n(float[1,1025] x, float[1025,1024] w) => (y) { y = MatMul(x, w) }",
    );
    let compile = "kilnc compile wide/model.onnx --target cortex-m4 --truncate-weights-after 1";
    sandbox.ok(compile);
    assert!(!sandbox.path("wide/model.bin").exists());
    sandbox.ok(&format!("{compile} --large-weight-threshold 4M"));
    assert!(sandbox.path("wide/model.bin").exists());
}

#[test]
fn data_raises_no_capacity() {
    let sandbox = Sandbox::with_cases(
        "== text\nfeed s = ['a' * 300]\n(string[1] s) => (string[1] t) { t = Identity(s) }
        == list\nfeed s = [[1]]\n(seq(float[1]) s) => (int64 n) { n = SequenceLength(s) }",
    );
    sandbox.fails("kilnc verify text/model.onnx", 1, "raise --max-string-bytes");
    sandbox.ok("kilnc verify text/model.onnx --max-string-bytes 300");
    let save = "import numpy as np, onnx; \
        open('s.pb', 'wb').write(onnx.numpy_helper.from_list([np.ones(1, 'f')] * 33).SerializeToString())";
    sandbox.ok(&format!("python3 -c \"{save}\""));
    let run = "kilnc run list/model.onnx --input s.pb";
    sandbox.fails(run, 1, "raise --max-sequence-length");
    assert_holds(&sandbox.ok(&format!("{run} --max-sequence-length 33")).stdout, "33");
}

#[test]
fn an_input_with_an_initializer_cannot_be_fed() {
    let sandbox = Sandbox::with_digits();
    let script = r#"
import numpy as np, onnx, onnx.parser, os
text = '<ir_version: 10, opset_import: ["": 21]> g (float[1] w = {2}, float[1] x) => (float[1] y) { y = Mul(x, w) }'
onnx.save(onnx.parser.parse_model(text), "model.onnx")
for folder, w, names in ("same", 2, "wxy"), ("other", 5, "wxy"), ("unnamed", 5, [""] * 3):
    os.mkdir(folder)
    for file, name, value in zip(["input_0", "input_1", "output_0"], names, [w, 3, 3 * w]):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([value]), name), f"{folder}/{file}.pb")
"#;
    fs::write(sandbox.path("make.py"), script).unwrap();
    sandbox.ok("python3 make.py");
    sandbox.ok("kilnc verify model.onnx --test-data-dir same");
    for line in [
        "run model.onnx --input x=other/input_1.pb --input w=other/input_0.pb",
        "verify model.onnx --test-data-dir other",
        "verify model.onnx --test-data-dir unnamed",
        "bench model.onnx --input-range w=0:1",
    ] {
        sandbox.fails(
            &format!("kilnc {line}"),
            1,
            "'w' has an initializer, so it is compiled as a constant and cannot",
        );
    }
}

#[test]
fn verify_rejects_wrong_expectations_within_the_chosen_tolerance() {
    let sandbox =
        Sandbox::with_cases("== off\nexpect y = x + 0.01\n(float[9] x) => (float[9] y) { y = Identity(x) }");
    sandbox.fails("kilnc verify off/model.onnx", 1, "output 'y': 9 of 9 values are out of tolerance");
    sandbox.fails("kilnc verify off/model.onnx --max-ulp 100", 1, "out of tolerance");
    sandbox.ok("kilnc verify off/model.onnx --atol 0.02");
    sandbox.ok("kilnc verify off/model.onnx --rtol 1000");
    sandbox.ok("kilnc verify off/model.onnx --test-data-inputs-only --max-ulp 0");
    fs::write(sandbox.path("off/data.json"), r#"{"atol": 0.02}"#).unwrap();
    sandbox.ok("kilnc verify off/model.onnx --test-data-dir off/test_data_set_0");
}

#[test]
fn open_dimensions_come_from_the_data() {
    let sandbox = Sandbox::with_cases(OPEN);
    let messages = sandbox.ok("kilnc verify open/model.onnx").stderr;
    assert!(messages.contains("f32[3, 4]") && messages.contains("f32[5, 4]"), "{messages}");
    sandbox.fails("kilnc verify open/model.onnx --max-dim N=4", 1, "status 1");
    sandbox.fails(
        "kilnc verify open/model.onnx --input-dim N=3",
        1,
        "the data is f32[5, 4], but the model takes f32[3, 4]",
    );
    assert_holds(
        &sandbox.ok("kilnc verify open/model.onnx --seed 1 --input-dim x:0=50").stderr,
        "f32[50, 4]",
    );
    sandbox.fails("kilnc verify open/model.onnx --input-range ids=7:9", 1, "status 2");
}

/// The C that a command builds, and its messages.
fn built_c(sandbox: &Sandbox, line: &str) -> (String, String) {
    let messages = sandbox.ok(&format!("{line} --temp-dir kept")).stderr;
    let folder = messages.lines().find_map(|line| line.strip_prefix("note: the build is kept in ")).unwrap();
    (fs::read_to_string(format!("{folder}/model.c")).unwrap(), messages)
}

#[test]
fn every_command_builds_the_c_that_compile_writes() {
    let sandbox = Sandbox::with_cases(OPEN);
    let inputs = "--input x=open/test_data_set_0/input_0.pb --input ids=open/test_data_set_0/input_1.pb";
    for flags in ["--target portable", "--target native --max-dim N=9"] {
        sandbox.ok(&format!("kilnc compile open/model.onnx {flags}"));
        for command in ["verify", "run", "bench --seconds 0"] {
            let (source, _) = built_c(&sandbox, &format!("kilnc {command} open/model.onnx {inputs} {flags}"));
            assert!(source == sandbox.read("open/model.c"), "{command} {flags}");
        }
    }
}

#[test]
fn the_flags_that_compile_lacks_are_named() {
    let sandbox = Sandbox::with_cases(
        "== m\nfeed s = [[1], [2, 3]]\n(seq(float[N]) s) => (int64 n) { n = SequenceLength(s) }",
    );
    sandbox.fails("kilnc compile m/model.onnx", 1, "has no bound");
    let (source, messages) = built_c(&sandbox, "kilnc verify m/model.onnx");
    let flags = messages.lines().find_map(|line| line.split_once("which fit the data: ")).unwrap().1;
    sandbox.ok(&format!("kilnc compile m/model.onnx {flags}"));
    assert!(source == sandbox.read("m/model.c"), "{flags}");
}

#[test]
fn run_exchanges_files_with_numpy() {
    let sandbox = Sandbox::with_cases(OPEN);
    let save =
        "import numpy as np; np.save('x', np.arange(8, dtype='f').reshape(4, 2).T); np.save('i', [6, 1])";
    sandbox.ok(&format!("python3 -c \"{save}\""));
    let run = "kilnc run open/model.onnx --input x=x.npy --input ids=i.npy";
    assert_holds(&sandbox.ok(run).stdout, "0.0 14.0 28.0 42.0 2.0 6.0 10.0 14.0");
    sandbox.ok(&format!("{run} --output-dir out"));
    let loaded = sandbox.ok("python3 -c \"import numpy as np; print(np.load('out/y.npy').tolist())\"").stdout;
    assert_eq!(loaded, "[[0.0, 14.0, 28.0, 42.0], [2.0, 6.0, 10.0, 14.0]]\n");

    sandbox.ok(&format!("{run} --output-dir out --output-format pb"));
    fs::copy(sandbox.path("x.npy"), sandbox.path("out/input_0.npy")).unwrap();
    fs::copy(sandbox.path("i.npy"), sandbox.path("out/input_1.npy")).unwrap();
    sandbox.ok("kilnc verify open/model.onnx --test-data-dir out");

    sandbox.fails("kilnc run open/model.onnx --input x=x.npy", 1, "add --input ids=FILE");
    sandbox.fails("kilnc run open/model.onnx --input z=x.npy", 1, "its inputs are 'x', 'ids'");
    sandbox.fails("kilnc run open/model.onnx --input x=x.npy --input ids=x.npy", 1, "the model takes i64[");
}

#[test]
fn bench_and_inspect_name_the_nodes() {
    let sandbox = Sandbox::with_digits();
    let timings = sandbox.ok("kilnc bench model.onnx --seconds 0.05").stdout;
    ["ONNX Runtime", "times as long", "GFLOP/s", "Conv + Relu (conv2)"]
        .iter()
        .for_each(|part| assert_holds(&timings, part));
    let facts = sandbox.ok("kilnc inspect model.onnx --kernels").stdout;
    ["opset 17", "2  Conv", "f32[1, 1, 8, 8]", "arena", "Conv + Relu (conv2)"]
        .iter()
        .for_each(|part| assert_holds(&facts, part));
}

#[test]
fn version_and_completions() {
    let sandbox = Sandbox::with_digits();
    assert_eq!(sandbox.ok("kilnc --version").stdout, format!("kilnc {}\n", env!("CARGO_PKG_VERSION")));
    assert_holds(&sandbox.ok("kilnc completions bash").stdout, "--input-dim");
}

#[test]
fn the_page_draws_the_arena_and_keeps_names_as_text() {
    let sandbox = Sandbox::with_cases(
        "== m\n(float[4,4] \"<b>\") => (y) { [\"</table>\"] t = MatMul(\"<b>\", \"<b>\") y = MatMul(t, t) }",
    );
    sandbox.ok("kilnc inspect m/model.onnx --html page.html");
    let page = sandbox.read("page.html");
    ["&lt;b&gt;", "&lt;/table&gt;", "<title>64 B at offset 0, kernels 0 to 1"]
        .iter()
        .for_each(|part| assert_holds(&page, part));
    assert!(!page.contains("<b>"));
}

#[test]
fn gcc_keeps_a_kernel_whose_addresses_it_bases_on_null() {
    // Sanitizers hide this, so it is not among the operator models.
    let sandbox = Sandbox::with_cases(
        "== m\nweights words kinds places\nfeed j = np.ones(shape)\natol 1e-2
        (int64[2,9] i, int64[2,9] j, float16[10,384] words, float16[2,384] kinds, float16[9,384] places) => (y) {
            a = Gather(words, i)
            b = Gather(kinds, j)
            c = Add(a, b)
            d = Add(c, places)
            mean = ReduceMean(d)
            e = Sub(d, mean)
            y = Cast<to = 1>(e)
        }",
    );
    sandbox.ok("kilnc verify m/model.onnx --target native --large-weight-threshold 1");
}

#[test]
fn an_absent_output_is_verified_by_the_interpreter() {
    let sandbox = Sandbox::with_cases(
        "== m\nrefused\n(float[2] x) => (optional(float[2]) y) { y = Optional<type = float[2]>() }",
    );
    let messages = sandbox.ok("kilnc verify m/model.onnx").stderr;
    assert_holds(&messages, "an optional output cannot be passed");
    assert_holds(&messages, "against kilnc's own interpreter");
}

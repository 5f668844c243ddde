//! `kilnc tune`, `--schedules`, and what the commands say of kernels that miss the target's best code.

use crate::command::{Sandbox, assert_holds};
use serde_json::Value;
use std::fs;

const MODELS: &str = "weights w v
== layers
(float[12,24] x, float[24,16] w, float[16,8] v) => (y) {
  product = MatMul(x, w)
  hidden = Relu(product)
  y = MatMul(hidden, v)
}
== doubles
(double[64,64] x, double[64,64] w) => (y) { y = MatMul(x, w) }
";

const SCALAR_LOOPS: &str = "multiply_add rows=1 registers=1 lanes=1 panel=none order=i0,i1,rows,columns threads=none \
    interleave=none prefetch=no window=no unroll=no";

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

/// Writes `slow.txt`, which gives each kernel plain loops, so that tuning has something sure to beat.
fn write_slow_schedules(sandbox: &Sandbox, target: &str) {
    sandbox.ok(&format!("kilnc compile layers/model.onnx m.loops --emit loops --target {target}"));
    let loops = read(sandbox, "m.loops");
    let keys = loops.lines().filter_map(|line| line.strip_prefix("# ")?.split(' ').next());
    let lines = String::from_iter(keys.map(|key| format!("{key} {SCALAR_LOOPS}\n")));
    fs::write(sandbox.path("slow.txt"), format!("# mine\nkilnc schedules 1\ntarget {target}\n{lines}end\n"))
        .unwrap();
}

#[test]
fn counted_instructions_replace_slow_schedules_and_the_file_gives_the_same_right_c() {
    let sandbox = Sandbox::with_cases(MODELS);
    write_slow_schedules(&sandbox, "cortex-m55");
    let flags = "--target cortex-m55 --schedules slow.txt";
    let slow = sandbox.ok(&format!("kilnc inspect layers/model.onnx --kernels {flags}")).stdout;
    assert_holds(&slow, "2 from the file, 0 from the cost model");
    assert_eq!(slow.matches("scalar loops").count(), 2);

    let tuned = sandbox.ok(&format!("kilnc tune layers/model.onnx --seconds 0 {flags}"));
    assert_holds(&tuned.stdout, "times as fast");
    let file = read(&sandbox, "slow.txt");
    assert!(file.starts_with("# mine\n") && !file.contains(SCALAR_LOOPS), "{file}");
    for folder in ["one", "two"] {
        sandbox.ok(&format!("kilnc compile layers/model.onnx {folder}/m.c {flags}"));
    }
    assert_eq!(read(&sandbox, "one/m.c"), read(&sandbox, "two/m.c"));
    assert_holds(&sandbox.ok(&format!("kilnc verify layers/model.onnx {flags}")).stderr, "verified");
}

/// What wins by the clock is not asserted.
#[test]
fn tuning_on_this_machine_writes_a_file_that_compiles() {
    let sandbox = Sandbox::with_cases(MODELS);
    let tuned = sandbox.ok("kilnc tune layers/model.onnx --schedules new/here.txt --seconds 0");
    assert_holds(&tuned.stderr, "after 2 candidates");
    let verified = sandbox.ok("kilnc verify layers/model.onnx --target native --schedules new/here.txt");
    assert_holds(&verified.stderr, "verified");
}

#[test]
fn the_summary_says_when_the_file_is_for_another_target() {
    let sandbox = Sandbox::with_cases(MODELS);
    write_slow_schedules(&sandbox, "aarch64");
    let compiled = sandbox.ok("kilnc compile layers/model.onnx m.c --schedules slow.txt");
    assert_holds(&compiled.stderr, "0 from the file, 2 from the cost model; the file is for aarch64");
}

#[test]
fn no_other_file_is_written_over_and_a_damaged_one_is_refused() {
    let sandbox = Sandbox::with_cases(MODELS);
    fs::write(sandbox.path("notes.txt"), "my notes\n").unwrap();
    sandbox.fails("kilnc tune layers/model.onnx --schedules notes.txt", 1, "no file of schedules");
    assert_eq!(read(&sandbox, "notes.txt"), "my notes\n");
    sandbox.fails("kilnc tune layers/model.onnx", 2, "--schedules");
    sandbox.fails("kilnc tune layers/model.onnx --schedules s.txt --target wasm-simd128", 1, "emulator");
    sandbox.fails("kilnc compile layers/model.onnx m.c --schedules absent.txt", 1, "absent.txt");

    write_slow_schedules(&sandbox, "portable");
    sandbox.fails(
        "kilnc compile layers/model.onnx m.c --schedules slow.txt --report slow.txt",
        1,
        "slow.txt",
    );
    fs::write(sandbox.path("slow.txt"), read(&sandbox, "slow.txt").replacen("rows=1", "rows=x", 1)).unwrap();
    sandbox.fails("kilnc compile layers/model.onnx m.c --schedules slow.txt", 1, "line 4");
}

#[test]
fn the_library_reads_a_file_that_windows_saved() {
    let sandbox = Sandbox::with_cases(MODELS);
    write_slow_schedules(&sandbox, "portable");
    let saved = format!("\u{feff}{}", read(&sandbox, "slow.txt").replace('\n', "\r\n"));
    fs::write(sandbox.path("slow.txt"), saved).unwrap();
    let options = kilnc::Options::new().schedules(sandbox.path("slow.txt")).unwrap();
    let compiled = kilnc::compile(sandbox.path("layers/model.onnx"), &options).unwrap();
    assert!(compiled.typed_report().kernels.iter().all(|kernel| kernel.schedule == "scalar loops"));
}

#[test]
fn a_scalar_kernel_is_named_with_its_cause() {
    let sandbox = Sandbox::with_cases(MODELS);
    let cause = "it is scalar: no vector holds f64";
    let compiled = sandbox.ok("kilnc compile doubles/model.onnx m.c --target aarch64 --report m.json");
    assert_holds(&compiled.stderr, &format!("about 100% of the time: {cause}"));
    let report: Value = serde_json::from_str(&read(&sandbox, "m.json")).unwrap();
    assert_eq!(report["kernels"][0]["miss"], serde_json::json!({ "cause": cause, "percent": 100 }));
    assert_holds(
        &sandbox.ok("kilnc inspect doubles/model.onnx --target aarch64 --kernels").stdout,
        "100%  kc_matmul_0",
    );
    assert!(!sandbox.ok("kilnc compile layers/model.onnx m.c --target aarch64").stderr.contains("slow"));
}

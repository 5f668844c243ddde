//! The figures of work and memory that the report, `inspect` and `bench` give.

use crate::command::{Sandbox, assert_holds};
use kilnc::{Options, Target};
use serde_json::Value as Json;

/// Each product takes 512 MACs.
const FLOW: &str = "weights w
== while
(float[8,8] x, float[8,8] w) => (y) <bool yes = {1}, int64 last = {9}> {
  y = Loop(\"\", yes, x) <body = g (int64 i, bool c, float[8,8] h) => (bool more, float[8,8] next) {
    more = Less(i, last)
    next = MatMul(h, w)
  }>
}
== counted
(float[8,8] x, float[8,8] w) => (y) <int64 ten = {10}> {
  start = MatMul(x, w)
  last = Loop(ten, \"\", start) <body = g (int64 i, bool c, float[8,8] h) => (bool more, float[8,8] next) {
    more = Identity(c)
    next = MatMul(h, w)
  }>
  y = MatMul(last, start)
}
== branch
(float[8,8] x, float[8,8] w, bool c) => (y) {
  h = MatMul(x, w)
  either = If(c) <
    then_branch = a () => (float[8,8] once) { once = MatMul(h, w) },
    else_branch = b () => (float[8,8] twice) { t = MatMul(h, h)  twice = MatMul(t, t) }>
  y = MatMul(either, either)
}
";

fn report(sandbox: &Sandbox, case: &str, options: &Options) -> Option<Json> {
    let compiled = kilnc::compile(sandbox.path(case).join("model.onnx"), options).ok()?;
    Some(serde_json::from_str(compiled.report()).unwrap())
}

#[test]
fn macs_follow_loops_and_branches() {
    let sandbox = Sandbox::with_cases(FLOW);
    let macs = |case| report(&sandbox, case, &Options::new()).unwrap()["macs"].as_u64();
    assert_eq!(["while", "counted", "branch"].map(macs), [None, Some(12 * 512), Some(4 * 512)]);
    let facts = sandbox.ok("kilnc inspect while/model.onnx --kernels").stdout;
    assert_holds(&facts, "depend on how long a loop runs: 512 with one step");
    assert_holds(&facts, "512 a step");
}

#[test]
fn what_is_alive_together_never_overlaps() {
    let sandbox = Sandbox::with_cases(FLOW);
    for case in ["while", "counted", "branch"] {
        let report = report(&sandbox, case, &Options::new().io_in_arena(true)).unwrap();
        let field = |part: &Json, name: &str| part[name].as_u64().unwrap();
        let parts = report["allocations"].as_array().unwrap();
        assert!(parts.len() > 1);
        for (position, one) in parts.iter().enumerate() {
            for other in &parts[..position] {
                let is_apart = |a: &Json, b: &Json| {
                    field(a, "last_kernel") < field(b, "first_kernel")
                        || field(a, "offset_bytes") + field(a, "bytes") <= field(b, "offset_bytes")
                };
                assert!(is_apart(one, other) || is_apart(other, one), "{case}: {one} and {other}");
            }
        }
    }
}

#[test]
fn a_budget_changes_no_macs() {
    let sandbox = Sandbox::with_cases(
        "== m\nweights a b c
        (float[1,2,24,16] x, float[8,2,3,3] a, float[8,8,3,3] b, float[1408,4] c) => (y) {
          h = Conv<pads = [1, 1, 1, 1]>(x, a)
          g = Conv<pads = [0, 1, 0, 1], strides = [1, 2]>(h, b)
          f = Flatten(g)
          y = MatMul(f, c)
        }",
    );
    let mut options = Options::new().target(Target::CortexM4);
    let mut plans = 0;
    // Each budget is a byte less than the plan before takes.
    while let Some(report) = report(&sandbox, "m", &options) {
        assert_eq!(report["macs"], 24 * 16 * 8 * 18 + 22 * 8 * 8 * 72 + 1408 * 4, "plan {plans}");
        let ram_bytes = report["arena_bytes"].as_u64().unwrap() + report["stack_bytes"].as_u64().unwrap();
        options = options.ram_budget(ram_bytes - 1);
        plans += 1;
    }
    assert!(plans > 1, "no budget made the layers run by rows");
}

#[test]
fn bench_counts_the_macs_of_its_inputs_and_not_of_the_bound() {
    let sandbox = Sandbox::with_cases(
        "== m\ndim N = 4\nweights w\n(float[N,16] x, float[16,16] w) => (y) { y = MatMul(x, w) }",
    );
    let line =
        "kilnc bench m/model.onnx --target cortex-m4 --max-dim N=400 --input m/test_data_set_0/input_0.pb";
    let table = sandbox.ok(line).stdout;
    let row = Vec::from_iter(table.lines().find(|row| row.contains("MatMul")).unwrap().split_whitespace());
    let instructions: f64 = row[1].replace(',', "").parse().unwrap();
    let per_mac: f64 = row[2].parse().unwrap();
    assert!((per_mac - instructions / 1024.0).abs() < 0.01, "{table}");
}

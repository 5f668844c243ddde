//! RAM: budgets, the stack bound, and buffers that share memory.

use crate::cases;
use crate::command::Sandbox;
use kilnc::{Options, Target};
use kilnc_conformance as conformance;
use kilnc_ir::{Scalar, Tensor, Value};
use kilnc_opt::by_rows::{RowChain, run_by_rows};
use serde_json::Value as Json;
use std::path::Path;
use std::process::Command;

/// Chains whose layers differ in how they read rows.
const CHAINS: &str = "weights a b c d
== branches
(float[1,3,27,20] x, float[8,3,3,3] a, float[4,8,5,3] b, float[4,8,1,1] c, float[6,8,3,3] d) => (y) {
  h = Conv<pads = [1, 1, 1, 1]>(x, a)
  left = Conv<pads = [4, 1, 4, 1], dilations = [2, 1]>(h, b)
  right = Conv(h, c)
  both = Concat<axis = 1>(left, right)
  pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(both)
  last = Conv<strides = [3, 1]>(pooled, d)
  y = GlobalMaxPool(last)
}
== down_and_up
(float[1,2,30,16] x, float[8,2,3,3] a, float[8,8,3,3] b, float[8,8,3,3] c, float[1,8,3,3] d) => (y, middle)
    <float[4] twice = {1, 1, 2, 2}> {
  h = Conv<pads = [1, 1, 1, 1]>(x, a)
  middle = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(h, b)
  up = Resize<mode = \"linear\">(middle, \"\", twice)
  again = Conv<pads = [1, 1, 1, 1]>(up, c)
  joined = Add(again, h)
  y = Conv(joined, d)
}
== rows_of_a_matrix
(float[40,8] x, float[8,64] a, float[64,8] b) => (y) {
  h = MatMul(x, a)
  p = Softmax(h)
  y = MatMul(p, b)
}
";

const QUANTIZED_CHAIN: &str = "== quantized
weights a b c
atol 1
feed a = random.integers(-60, 60, shape)
feed c = random.integers(-60, 60, shape)
(int8[1,3,24,12] x, int8[16,3,3,3] a, int8[16,1,3,3] b, int8[6,16,1,1] c) => (y)
    <float s = {0.5}, float t = {0.001953125}, int8 z = {-5}, int8 none = {0}> {
  wide = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, a, t, none, s, z)
  mixed = QLinearConv<group = 16, pads = [1, 1, 1, 1]>(wide, s, z, b, t, none, s, z)
  y = QLinearConv<strides = [2, 2]>(mixed, s, z, c, t, none, s, z)
}
";

const OPEN_CHAIN: &str = "== open_height
weights a b c
dim H = 37 | 1 | 8
flags --max-dim H=200 --ram-budget 20000
(float[1,2,H,16] x, float[8,2,3,3] a, float[8,8,3,3] b, float[1,8,1,1] c) => (y) {
  h = Conv<pads = [1, 1, 1, 1]>(x, a)
  lower = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(h, b)
  y = Conv(lower, c)
}
";

fn ram_bytes(model: &Path, options: &Options) -> u64 {
    let report: Json = serde_json::from_str(kilnc::compile(model, options).unwrap().report()).unwrap();
    report["arena_bytes"].as_u64().unwrap() + report["stack_bytes"].as_u64().unwrap()
}

/// The least budget that the refusal names, which the case is then compiled under.
fn squeeze(case: &Path, target: Target) -> u64 {
    let (model, options) = (case.join("model.onnx"), Options::new().target(target));
    let refusal = kilnc::compile(&model, &options.clone().ram_budget(1)).unwrap_err().to_string();
    let least =
        refusal.split("--ram-budget ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok()).unwrap();
    assert!(ram_bytes(&model, &options.ram_budget(least)) <= least);
    let mut data: Json = serde_json::from_slice(&std::fs::read(case.join("data.json")).unwrap()).unwrap();
    data["flags"].as_array_mut().unwrap().extend(["--ram-budget".into(), least.to_string().into()]);
    std::fs::write(case.join("data.json"), data.to_string()).unwrap();
    least
}

#[test]
fn chains_are_right_in_a_fraction_of_the_memory() {
    let folder = cases::write(CHAINS);
    let all = conformance::cases(folder.path());
    for case in &all {
        let (whole, least) =
            (ram_bytes(&case.join("model.onnx"), &Options::new()), squeeze(case, Target::Portable));
        assert!(2 * least < whole, "{}: {least} of {whole} bytes", case.display());
    }
    cases::assert_pass(&all, &[conformance::Executor::Portable]);
}

#[test]
fn random_networks_are_right_under_their_least_budgets() {
    let folder = cases::write(&crate::random_graphs::networks("0..12").concat());
    let all = conformance::cases(folder.path());
    for case in &all {
        squeeze(case, Target::Portable);
    }
    cases::assert_pass(&all, &[conformance::Executor::Portable]);
}

/// The executors of the boards also measure the stack.
#[test]
fn budgets_hold_on_cortex_m() {
    for (target, name, seeds) in
        [(Target::CortexM4, "cortex-m4", "12..15"), (Target::CortexM55, "cortex-m55", "15..18")]
    {
        let folder =
            cases::write(&[crate::random_graphs::networks(seeds).concat(), QUANTIZED_CHAIN.into()].concat());
        let all = conformance::cases(folder.path());
        for case in &all {
            squeeze(case, target);
        }
        cases::assert_pass(&all, &[conformance::Executor::Target(name)]);
    }
}

#[test]
fn a_pad_with_the_zero_point_takes_no_memory() {
    let folder = cases::write(
        "== padded\nweights w v\natol 1
        (int8[1,8,24,24] x, int8[8,1,3,3] w, int8[4,8,3,3] v) => (y, sums)
            <float s = {0.5}, float t = {0.002}, int8 z = {-5}, int8 other = {9}, int8 none = {0},
             int64[8] pads = {0, 0, 0, 1, 0, 0, 1, 1}> {
          padded = Pad(x, pads, z)
          y = QLinearConv<group = 8, strides = [2, 2]>(padded, s, z, w, t, none, s, z)
          again = Pad(x, pads, other)
          sums = ConvInteger(again, v, z)
        }",
    );
    let all = conformance::cases(folder.path());
    let bytes = ram_bytes(&all[0].join("model.onnx"), &Options::new().target(Target::CortexM4));
    assert!(bytes < 8 * 25 * 26, "{bytes}");
    cases::assert_pass(&all, &[conformance::Executor::AllLoops, conformance::Executor::Target("cortex-m4")]);
}

/// A detector's head has its anchors last, and a softmax across the bins of each.
#[test]
fn a_chain_may_run_along_the_innermost_axis() {
    let folder = cases::write(
        "== head\nweights a b
        (float[2,400] x, float[64,2] a, float[4,64] b) => (y) {
          bins = MatMul(a, x)
          shares = Softmax<axis = 0>(bins)
          y = MatMul(b, shares)
        }",
    );
    let all = conformance::cases(folder.path());
    let least = squeeze(&all[0], Target::Portable);
    assert!(least < 64 * 400, "{least}");
    cases::assert_pass(&all, &[conformance::Executor::Portable]);
}

#[test]
fn a_tight_budget_takes_smaller_tiles() {
    let sandbox = Sandbox::with_cases(
        "== m\nweights w\n(int8[6,600] x, int8[600,8] w) => (y) { y = MatMulInteger(x, w) }",
    );
    let model = sandbox.path("m/model.onnx");
    let options = Options::new().target(Target::CortexM4);
    let least = squeeze(&sandbox.path("m"), Target::CortexM4);
    assert!(least + 1000 < ram_bytes(&model, &options), "{least}");
    cases::assert_pass(&[sandbox.path("m")], &[conformance::Executor::Target("cortex-m4")]);
}

#[test]
fn the_summary_names_a_budget_that_fits() {
    let sandbox = Sandbox::with_cases(CHAINS);
    let compile = "kilnc compile branches/model.onnx --target cortex-m4";
    let summary = sandbox.ok(compile).stderr;
    let (_, advice) = summary.split_once("--ram-budget can go as low as ").unwrap();
    let (low, _) = advice.split_once(',').unwrap();
    assert!(!sandbox.ok(&format!("{compile} --ram-budget {low}")).stderr.contains("as low as"));
}

#[test]
fn a_budget_runs_an_open_number_of_rows_through_rings() {
    let folder = cases::write(OPEN_CHAIN);
    cases::assert_pass(&conformance::cases(folder.path()), &[conformance::Executor::Portable]);
}

#[test]
fn nested_loops_write_the_parts_of_a_result_where_it_lies() {
    let sandbox = Sandbox::with_cases(
        "== attention
        (float[4,4,256,8] q, float[4,4,8,256] k, float[4,4,256,8] v) => (y) {
          scores = MatMul(q, k)
          shares = Softmax(scores)
          y = MatMul(shares, v)
        }",
    );
    sandbox.ok("kilnc compile attention/model.onnx m.ir --emit ir");
    assert_eq!(sandbox.read("m.ir").matches("loop(").count(), 3);
    sandbox.ok("kilnc compile attention/model.onnx m.c");
    let source = sandbox.read("m.c");
    let (_, entry) = source.rsplit_once("int m_run(").unwrap();
    assert!(!entry.contains("memcpy") && !entry.contains("memmove"), "{entry}");
}

fn defined(header: &str, name: &str) -> u64 {
    header
        .split(&format!("#define {name} "))
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn the_stack_bound_covers_the_compilers_frames() {
    let sandbox = Sandbox::with_cases(CHAINS);
    let budgets = [Options::new(), Options::new().target(Target::Native), Options::new().ram_budget(20000)];
    for (options, level) in budgets.iter().zip(["-Os", "-O2", "-O2"]) {
        kilnc::compile(sandbox.path("branches/model.onnx"), options)
            .unwrap()
            .write(sandbox.path("m.c"))
            .unwrap();
        sandbox.ok(&format!("cc {level} -fstack-usage -c m.c"));
        let usage = sandbox.read("m.su");
        let frames = |kernels: bool| {
            let lines = usage.lines().filter(move |line| line.contains(":kc_") == kernels);
            lines.map(|line| line.split('\t').nth(1).unwrap().parse::<u64>().unwrap())
        };
        let deepest = frames(false).sum::<u64>() + frames(true).max().unwrap();
        assert!(deepest <= defined(&sandbox.read("m.h"), "MODEL_STACK_BYTES"), "{usage}");
    }
}

#[test]
fn a_state_is_updated_in_place_and_in_named_sections() {
    let sandbox = Sandbox::with_cases(
        "== counter
        (float[64] s, float[64] x) => (float[64] t, float[64] y) <float[1] half = {0.5}> {
          t = Add(s, x)
          y = Mul(t, half)
        }",
    );
    let program = r#"#include "m.h"
        int main(void) {
            static m_arena_t arena;
            float state[64] = {0}, x[64] = {3}, y[64];
        #ifdef M_INPUT0_OFFSET
            for (int step = 0; step < 4; step++) {
                *(float *)(arena.u8 + M_INPUT1_OFFSET) = x[0];
                if (m_run(&arena, NULL, NULL, NULL, NULL)) return 2;
            }
            state[0] = *(float *)(arena.u8 + M_OUTPUT0_OFFSET);
            y[0] = *(float *)(arena.u8 + M_OUTPUT1_OFFSET);
        #else
            for (int step = 0; step < 4; step++) if (m_run(&arena, state, x, state, y) || M_ARENA_BYTES) return 2;
        #endif
            return state[0] != 12 || y[0] != 6;
        }"#;
    std::fs::write(sandbox.path("main.c"), program).unwrap();
    for flags in ["", " --io-in-arena"] {
        sandbox.ok(&format!("kilnc compile counter/model.onnx m.c --share-state s=t{flags}"));
        sandbox.ok("cc -Wall -Werror '-DM_ARENA_SECTION=\".fast_ram\"' main.c m.c -lm -o main");
        assert!(Command::new(sandbox.path("main")).status().unwrap().success(), "{flags}");
        assert!(std::fs::read(sandbox.path("main")).unwrap().windows(9).any(|name| name == b".fast_ram"));
    }
}

/// Whatever chain is asked for, not only those that a budget would pick.
#[test]
fn any_chain_keeps_the_results() {
    let folder = cases::write(&crate::random_graphs::networks("0..24").concat());
    let (mut random, mut streamed) = (fastrand::Rng::with_seed(0), 0);
    for case in conformance::cases(folder.path()) {
        let model = kilnc_onnx::Model::read(std::fs::read(case.join("model.onnx")).unwrap(), None).unwrap();
        let lowered =
            kilnc_nn::FrontEnd::lower(&model, &Default::default(), &kilnc_nn::NoCustomOps).unwrap().program;
        let program = kilnc_opt::optimize(lowered, &Default::default(), &mut |_, _| {}).unwrap().plain;
        let input = |value: &Value| {
            let shape = value.static_shape().unwrap();
            Tensor::new(value.elem(), &shape, (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5))
        };
        let inputs: Vec<Tensor> = program.input_values().iter().map(input).collect();
        let expected = kilnc_ir::interpret(&program, &[], &inputs).unwrap();
        for rows_per_step in 1..=3 {
            let start = random.usize(..program.nodes.len().div_ceil(2).max(1));
            let chains = (start + 2..=program.nodes.len())
                .rev()
                .map(|end| RowChain { nodes: start..end, rows_per_step });
            let mut programs = chains.map(|chain| run_by_rows(&program, &[chain]));
            let Some(looped) =
                programs.find(|looped| looped.nodes.iter().any(|node| !node.regions().is_empty()))
            else {
                continue;
            };
            kilnc_ir::verify(&looped).unwrap();
            for (got, expected) in kilnc_ir::interpret(&looped, &[], &inputs).unwrap().iter().zip(&expected) {
                let tolerance = 1e-5 * expected.iter().map(|value| value.to_f64().abs()).fold(1.0, f64::max);
                let is_close =
                    |(a, b): (Scalar, Scalar)| a == b || (a.to_f64() - b.to_f64()).abs() <= tolerance;
                assert!(
                    got.iter().zip(expected.iter()).all(is_close),
                    "{}: from node {start}",
                    case.display()
                );
            }
            streamed += 1;
        }
    }
    assert!(streamed >= 12, "{streamed}");
}

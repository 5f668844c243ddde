//! What is left out because of the weights' values.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::{self as conformance, Executor};

/// `a` has filters of zeros, whose channels pass through the depthwise `b`; `c` reads only some channels.
fn network(name: &str, random: &mut fastrand::Rng, is_integer: bool) -> String {
    let channels = [5, 12, 16, 40][random.usize(..4)];
    let mut some = || format!("(random.random({channels}) < {})", [0.0, 0.3, 0.7, 1.0][random.usize(..4)]);
    let (live, read) = (some(), some());
    let mut window =
        || [("1,1", "0, 0, 0, 0"), ("3,3", "1, 1, 1, 1"), ("3,3", "0, 0, 0, 0")][random.usize(..3)];
    let ((middle, middle_pads), (last, last_pads)) = (window(), window());
    // Below zero, a dead filter's channel equals the padding; above, it differs.
    let bias = ["-abs", "abs", "+"][random.usize(..3)];
    let (kind, values, unit) = if is_integer {
        ("int8", "random.integers(-60, 61, shape)", 300)
    } else {
        ("float", "random.uniform(-1, 1, shape)", 1)
    };
    let head = format!(
        "== {name}\nweights a b c d e\nfeed a = {values} * {live}[:, None, None, None]\nfeed b = {values}
        feed c = {values} * {read}[:, None, None]\nfeed d = {bias}(random.uniform(-{unit}, {unit}, shape))
        feed e = {bias}(random.uniform(-{unit}, {unit}, shape))\n"
    );
    let sums = if is_integer { "int32" } else { kind };
    let inputs = format!(
        "({kind}[1,3,7,6] x, {kind}[{channels},3,1,1] a, {kind}[{channels},1,{middle}] b, {kind}[6,{channels},{last}] c, \
         {sums}[{channels}] d, {sums}[{channels}] e) => (y)"
    );
    let (middle, last) =
        (format!("<group = {channels}, pads = [{middle_pads}]>"), format!("<pads = [{last_pads}]>"));
    if is_integer {
        // Powers of two keep the rescaling exact, so the results must be equal.
        return format!(
            "{head}flags --requantize float --exact-weights
            {inputs} <float s = {{1}}, float t = {{0.015625}}, int8 z = {{-128}}, int8 none = {{0}}> {{
              p = QLinearConv(x, s, none, a, t, none, s, z, d)
              q = QLinearConv{middle}(p, s, z, b, t, none, s, z, e)
              y = ConvInteger{last}(q, c, z)
            }}\n"
        );
    }
    format!(
        "{head}atol 1e-4\n{inputs} {{
          p = Conv(x, a, d)
          r = Relu(p)
          q = Conv{middle}(r, b, e)
          joined = Add(q, {})
          t = Relu(joined)
          y = Conv{last}(t, c)
        }}\n",
        if middle.contains("[1, 1") { "r" } else { "q" }
    )
}

#[test]
fn pruned_networks_keep_their_results() {
    let mut random = fastrand::Rng::with_seed(0);
    let text: String = (0..60).map(|n| network(&format!("seed_{n}"), &mut random, n % 2 == 0)).collect();
    let folder = cases::write(&text);
    let all = conformance::cases(folder.path());
    cases::assert_pass(&all, &[Executor::Optimized, Executor::Loops]);
    let is_pruned = |case: &&std::path::PathBuf| {
        let compiled = kilnc::compile(case.join("model.onnx"), &kilnc::Options::new()).unwrap();
        !compiled.report().contains("\"channels\": 0")
    };
    assert!(all.iter().filter(is_pruned).count() >= 30);
}

const IDLE: &str = "weights a c
== dead
feed x = np.resize([1, inf], shape)
feed a = np.ones(shape) * (np.arange(16) < 4)
feed c = np.ones(shape)
(float[1,2] x, float[2,16] a, float[16,3] c) => (y) {
  h = MatMul(x, a)
  y = MatMul(h, c)
}
== tiny
atol 0
feed x = np.full(shape, 1e30)
feed a = np.full(shape, 1e-40)
(float[1,8] x, float[8,8] a) => (y) { y = MatMul(x, a) }
";

#[test]
fn the_summary_says_what_was_removed_and_exact_weights_keeps_it() {
    let sandbox = Sandbox::with_cases(IDLE);
    for (case, removed) in [("dead", "12 dead or unread channels"), ("tiny", "64 subnormal weights")] {
        assert_holds(&sandbox.ok(&format!("kilnc compile {case}/model.onnx")).stderr, removed);
        assert!(
            !sandbox
                .ok(&format!("kilnc compile {case}/model.onnx --exact-weights"))
                .stderr
                .contains("removed")
        );
        // The inputs are those on which it shows.
        sandbox.ok(&format!("kilnc verify {case}/model.onnx --exact-weights"));
        sandbox.fails(&format!("kilnc verify {case}/model.onnx"), 1, "--exact-weights");
    }
}

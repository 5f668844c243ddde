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

/// `t` has dead channels. It is joined with a layer on itself, and one matrix may serve twice.
fn network_with_a_skip(name: &str, random: &mut fastrand::Rng, is_integer: bool) -> String {
    let join = ["Add", "Mul", "Max"][random.usize(..3)];
    let inner = ["b", "a"][random.usize(..2)];
    let kind = if is_integer { "int8" } else { "float" };
    let head = format!(
        "== {name}\nweights a b c\nflags --requantize float\nfeed x = random.integers(-3, 4, shape)
        feed a = random.integers(-2, 3, shape) * (np.arange(16) % 4 == 1)
        feed b = random.integers(-1, 2, shape)\nfeed c = random.integers(-3, 4, shape)
        ({kind}[2,16] x, {kind}[16,16] a, {kind}[16,16] b, {kind}[16,3] c) => (y)"
    );
    if is_integer {
        return format!(
            "{head} <float s = {{1}}, int8 z = {{0}}> {{
              t = QLinearMatMul(x, s, z, a, s, z, s, z)
              u = QLinearMatMul(t, s, z, {inner}, s, z, s, z)
              real_t = DequantizeLinear(t, s, z)
              real_u = DequantizeLinear(u, s, z)
              joined = {join}(real_t, real_u)
              bytes = QuantizeLinear(joined, s, z)
              y = MatMulInteger(bytes, c)
            }}\n"
        );
    }
    format!(
        "{head} {{
          h = MatMul(x, a)
          t = Relu(h)
          u = MatMul(t, {inner})
          joined = {join}(t, u)
          y = MatMul(joined, c)
        }}\n"
    )
}

#[test]
fn pruned_networks_keep_their_results() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut text = String::new();
    for n in 0..76 {
        let make = if n < 60 { network } else { network_with_a_skip };
        text += &make(&format!("seed_{n}"), &mut random, n % 2 == 0);
    }
    let folder = cases::write(&text);
    let all = conformance::cases(folder.path());
    cases::assert_pass(&all, &[Executor::Optimized, Executor::Loops]);
    let options = kilnc::Options::new().inexact_weights(true);
    let is_pruned = |case: &&std::path::PathBuf| {
        let compiled = kilnc::compile(case.join("model.onnx"), &options).unwrap();
        !compiled.report().contains("\"channels\": 0")
    };
    assert!(all.iter().filter(is_pruned).count() >= 30);
}

/// The inputs are those on which a missing weight shows.
const IDLE: &str = "weights a b c
== dead
feed x = np.resize([1, inf], shape) | np.resize([1, nan], shape) | np.full(shape, 1e30)
feed a = np.ones(shape) * (np.arange(16) < 4)
feed c = np.ones(shape)
(float[1,2] x, float[2,16] a, float[16,3] c) => (y) {
  h = MatMul(x, a)
  y = MatMul(h, c)
}
== unread
feed x = np.full(shape, 1e30)
feed a = np.ones(shape) * np.where(np.arange(16) < 4, 1, 1e20)
feed c = np.ones(shape) * (np.arange(16) < 4)[:, None]
(float[1,2] x, float[2,16] a, float[16,3] c) => (y) {
  h = MatMul(x, a)
  y = MatMul(h, c)
}
== tiny
atol 0
feed x = np.full(shape, 1e30)
feed a = np.full(shape, 1e-40)
(float[1,8] x, float[8,8] a) => (y) { y = MatMul(x, a) }
== tiny_with_a_bias
atol 0
feed x = np.full(shape, 1e37) | np.resize([1, inf], shape) | np.ones(shape)
feed a = np.full(shape, 1e-40)
feed b = np.full(shape, 1e-3)
(float[1,8] x, float[8,8] a, float[8] b) => (y) { y = Gemm(x, a, b) }
";

#[test]
fn idle_weights_change_no_result_unless_the_user_allows_it() {
    let sandbox = Sandbox::with_cases(IDLE);
    let expectations = [
        ("dead", Some("8 dead or unread channels"), "12 dead or unread channels"),
        ("unread", None, "12 dead or unread channels"),
        ("tiny", None, "64 subnormal weights"),
        ("tiny_with_a_bias", Some("64 subnormal weights"), "64 subnormal weights"),
    ];
    for (case, by_default, on_request) in expectations {
        let model = format!("{case}/model.onnx --target x86-64-v3");
        let summary = |flag: &str| sandbox.ok(&format!("kilnc compile {model} {flag}")).stderr;
        match by_default {
            Some(removed) => assert_holds(&summary(""), removed),
            None => assert!(!summary("").contains("removed")),
        }
        assert!(!summary("--exact-weights").contains("removed"));
        assert_holds(&summary("--inexact-weights"), on_request);

        sandbox.ok(&format!("kilnc verify {case}/model.onnx --target native"));
        sandbox.fails(
            &format!("kilnc verify {case}/model.onnx --inexact-weights"),
            1,
            "--inexact-weights left out",
        );
    }
}

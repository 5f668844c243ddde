//! Flash: `--flash-budget`, and what the commands count as flash.

use crate::boards::figure;
use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::{self as conformance, Executor};

/// Each layer has 4,096 weights, of 4 and of 32 values.
const CLUSTERED: &str = "weights a b
flags --flash-budget 4000
== bytes
feed a = random.choice([-90, -7, 0, 55], shape)
feed b = random.integers(-16, 16, shape) * 7
(int8[1,16,6,6] x, int8[16,16,4,4] a, int8[3,64] row, int8[64,64] b) => (y, z) {
  y = ConvInteger<pads = [1, 1, 1, 1]>(x, a)
  z = MatMulInteger(row, b)
}
== floats
feed a = random.choice([-0.9, -0.07, 0.0, 0.55], shape)
feed b = random.integers(-16, 16, shape) / 7
(float[1,16,6,6] x, float[16,16,4,4] a, float[3,64] row, float[64,64] b) => (y, z) {
  y = Conv<pads = [1, 1, 1, 1]>(x, a)
  z = MatMul(row, b)
}
";

const PLAIN: &str = "== m\nweights w\n(float[1,64] x, float[64,64] w) => (y) { y = MatMul(x, w) }";

fn constant_bytes(sandbox: &Sandbox, flags: &str) -> u64 {
    sandbox.ok(&format!("kilnc compile bytes/model.onnx m.c --target cortex-m4 {flags}"));
    figure(&sandbox.read("m.h"), "#define M_WEIGHT_BYTES")
}

#[test]
fn weights_behind_tables_are_right() {
    let folder = cases::write(CLUSTERED);
    let executors = [Executor::AllLoops, Executor::Native, Executor::Target("cortex-m4")];
    cases::assert_pass(&conformance::cases(folder.path()), &executors);
}

#[test]
fn a_budget_packs_no_more_than_it_must() {
    let sandbox = Sandbox::with_cases(CLUSTERED);
    let plain = constant_bytes(&sandbox, "--model-name m");
    assert_eq!(constant_bytes(&sandbox, &format!("--model-name m --flash-budget {plain}")), plain);
    let one_packed = constant_bytes(&sandbox, &format!("--model-name m --flash-budget {}", plain - 1));
    let least = 4096 * 2 / 8 + 4 + 4096 * 5 / 8 + 32;
    assert!(least < one_packed && one_packed < plain, "{one_packed} of {plain}");
    assert_eq!(constant_bytes(&sandbox, &format!("--model-name m --flash-budget {least}")), least);
    let too_little =
        format!("kilnc compile bytes/model.onnx --target cortex-m4 --flash-budget {}", least - 1);
    sandbox.fails(&too_little, 1, &format!("the least that fits is --flash-budget {least};"));
}

#[test]
fn a_budget_that_cannot_help_is_refused() {
    let sandbox = Sandbox::with_cases(PLAIN);
    sandbox.fails(
        "kilnc compile m/model.onnx --flash-budget 8K",
        1,
        "no weights have so few distinct values",
    );
    let two_entries = "kilnc compile --entry a=m/model.onnx --entry b=m/model.onnx --output m.c";
    sandbox.fails(&format!("{two_entries} --flash-budget 8K"), 1, "one entry point");
}

#[test]
fn a_weight_file_counts_as_flash_and_code_comes_on_top() {
    let sandbox = Sandbox::with_cases(PLAIN);
    assert_holds(&sandbox.ok("kilnc compile m/model.onnx").stderr, "the code comes on top");
    let counts = sandbox.ok("kilnc bench m/model.onnx --target cortex-m4 --large-weight-threshold 1").stdout;
    assert!(figure(&counts, "flash") > 64 * 64 * 4, "{counts}");
    assert!(figure(&counts, "RAM") < 1024, "{counts}");
}

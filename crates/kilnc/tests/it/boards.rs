//! `verify` and `bench` on emulated processors.

use crate::command::{Sandbox, assert_holds};

const MODEL: &str = "$DIGITS/../digits_int8/model.onnx";

/// The number that follows a label at the start of a line.
fn figure(text: &str, label: &str) -> u64 {
    let line = text.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
    line.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn the_int8_example_is_right_and_small_on_each_core() {
    let sandbox = Sandbox::with_digits();
    for core in ["cortex-m4", "cortex-m55"] {
        let verdict = sandbox.ok(&format!("kilnc verify {MODEL} --target {core}")).stderr;
        let counts = sandbox.ok(&format!("kilnc bench {MODEL} --target {core}")).stdout;
        assert_holds(&counts, "per MAC");
        assert_eq!(figure(&verdict, "instructions"), figure(&counts, "instructions"));
        // It has 88,064 MACs and 9,872 weights; in float, its arena takes 6 KiB and its weights 39 KiB.
        assert!((88_064 / 16..88_064 * 4).contains(&figure(&counts, "instructions")), "{counts}");
        assert!((1024..4096).contains(&figure(&counts, "RAM")), "{counts}");
        assert!((9872..24_000).contains(&figure(&counts, "flash")), "{counts}");
    }
}

#[test]
fn aarch64_is_verified_anywhere() {
    Sandbox::with_digits().ok("kilnc verify $DIGITS/model.onnx --target aarch64");
}

#[test]
fn a_missing_tool_is_named_with_its_package() {
    let sandbox = Sandbox::with_digits();
    let without_tools = |flags: &str| {
        let line = format!("kilnc verify {MODEL} --target cortex-m4 {flags}");
        sandbox.finish(sandbox.command(&line).env("PATH", sandbox.path("nowhere"))).stderr
    };
    assert_holds(&without_tools(""), "`arm-none-eabi-gcc` was not found; install Debian's gcc-arm-none-eabi");
    assert_holds(&without_tools("--cc /bin/true"), "install Debian's qemu-system-arm");
}

#[test]
fn the_summary_names_what_stays_in_float() {
    let sandbox = Sandbox::with_cases(
        "== m\n(int8[4,4] x) => (y) <float s = {0.1}, int8 z = {0}> {
            real = DequantizeLinear(x, s, z)
            [left] d = Det(real)
            y = QuantizeLinear(d, s, z)
        }",
    );
    assert_holds(&sandbox.ok("kilnc compile m/model.onnx").stderr, "in float  Det (left)");
    assert!(!sandbox.ok("kilnc compile $DIGITS/model.onnx m.c").stderr.contains("in float"));
}

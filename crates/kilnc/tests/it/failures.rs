//! When something outside the model goes wrong, the message is clear and nothing is left behind.

use crate::command::{Sandbox, assert_holds, names_in};
use std::fs;

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails("kilnc", 2, "Usage");
    sandbox.fails("kilnc compile model.onnx --target z80", 2, "x86-64-v3");
    sandbox.fails("kilnc compile model.onnx --input-dim batch", 2, "NAME=SIZE");
    sandbox.fails("kilnc compile model.onnx --model-name my-net", 2, "try --model-name my_net");
    sandbox.fails("kilnc verify model.onnx --atol nan", 2, "not negative");
}

#[test]
fn a_failed_compilation_leaves_earlier_output_whole() {
    let sandbox = Sandbox::with_digits();
    fs::write(sandbox.path("a.c"), "earlier").unwrap();
    fs::create_dir(sandbox.path("a.h")).unwrap();
    sandbox.fails("kilnc compile missing.onnx a.c", 1, "missing.onnx");
    sandbox.fails("kilnc compile model.onnx a.c", 1, "cannot write a.h: it is a folder");
    sandbox.fails("kilnc compile model.onnx b.h", 1, "two outputs have this name");
    sandbox.fails("kilnc compile model.onnx ./model.onnx", 1, "would be overwritten");
    #[cfg(target_os = "linux")]
    sandbox.fails("kilnc compile model.onnx b.c --report /dev/full", 1, "No space left");
    assert_eq!(sandbox.files(), ["a.c", "a.h", "model.onnx"]);
    assert_eq!(sandbox.read("a.c"), "earlier");
}

#[test]
fn every_refusal_has_a_remedy_and_a_newer_format_a_warning() {
    let sandbox = Sandbox::with_cases(
        "== read\nrefused\n(float[2] x) => (z) { y = Neg(x) }
        == lowered\nrefused\n(float[2] x) => (int64[2] y) { y = Softmax<axis = 1.5>(x) }
        == newer\n(float[2] x) => (y) { y = Neg(x) }",
    );
    sandbox.fails("kilnc compile read/model.onnx", 1, "help: check the model");
    sandbox.fails("kilnc compile lowered/model.onnx", 1, "help: check the model");
    // The last value of a protobuf field counts, and field 1 is the IR version.
    let model = fs::read(sandbox.path("newer/model.onnx")).unwrap();
    fs::write(sandbox.path("newer/model.onnx"), [model, vec![8, 99]].concat()).unwrap();
    assert_holds(
        &sandbox.ok("kilnc compile newer/model.onnx").stderr,
        "warning: the model has IR version 99",
    );
}

#[test]
fn a_missing_or_failing_tool_is_named() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails("kilnc verify model.onnx --cc no-such-cc", 1, "`no-such-cc` was not found; install");
    sandbox.fails("kilnc verify model.onnx --cc 'cc --no-such-flag'", 1, "no-such-flag");
    assert_holds(
        &sandbox.finish(sandbox.command("kilnc verify model.onnx").env("CC", "other-cc")).stderr,
        "`other-cc`",
    );
    let finished =
        sandbox.finish(sandbox.command("kilnc verify model.onnx").env("ORT_DYLIB_PATH", "./none.so"));
    assert_eq!(finished.status, Some(1));
    assert_holds(&finished.stderr, "cannot load ONNX Runtime");
}

/// A compiler whose product is a shell script.
#[cfg(unix)]
fn fake_compiler(sandbox: &Sandbox, product: &str) -> String {
    fs::write(sandbox.path("cc.sh"), format!("printf '#!/bin/sh\\n{product}\\n' > driver; chmod +x driver"))
        .unwrap();
    format!("kilnc verify model.onnx --cc 'sh {}'", sandbox.path("cc.sh").display())
}

#[cfg(unix)]
#[test]
fn a_crash_or_a_hang_is_reported() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails(&fake_compiler(&sandbox, "kill -SEGV $$"), 1, "the built model crashed (signal: 11");
    sandbox.fails(&(fake_compiler(&sandbox, "sleep 600") + " --timeout 2"), 1, "did not finish in 2 s");
}

#[cfg(unix)]
#[test]
fn an_interrupt_leaves_no_litter() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails(&fake_compiler(&sandbox, "kill -INT $PPID; sleep 600"), 130, "interrupted");
    assert_eq!(names_in(sandbox.temporaries.path()), [""; 0]);
}

//! When something outside the model goes wrong, the message is clear and nothing is left behind.

use crate::cases;
use crate::command::{CC, Sandbox, assert_holds, names_in};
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

/// The cases of `tests/models` that must be refused, each with the directives that its file shares.
fn refused_cases() -> String {
    let mut text = String::new();
    for file in fs::read_dir(cases::repository().join("crates/kilnc/tests/models")).unwrap() {
        let subject = format!("\n{}", fs::read_to_string(file.unwrap().path()).unwrap());
        let mut parts = subject.split("\n== ");
        let shared = parts.next().unwrap();
        for case in parts.filter(|case| case.contains("\nrefused")) {
            let (name, body) = case.split_once('\n').unwrap();
            text += &format!("== {name}\n{shared}\n{body}\n");
        }
    }
    text
}

#[test]
fn every_refusal_has_a_remedy() {
    let sandbox = Sandbox::with_cases(&refused_cases());
    let names = sandbox.files();
    assert!(names.len() >= 30, "{names:?}");
    for name in &names {
        let settings: serde_json::Value =
            serde_json::from_str(&sandbox.read(&format!("{name}/data.json"))).unwrap();
        let flags = settings["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
        let finished =
            sandbox.finish(sandbox.command(&format!("kilnc compile {name}/model.onnx")).args(flags));
        assert_eq!(finished.status, Some(1), "{name}: {}", finished.stderr);
        assert_holds(&finished.stderr, settings["refused"].as_str().unwrap());
        assert_holds(&finished.stderr, "\n  help: ");
        assert_eq!(names_in(&sandbox.path(name)), ["data.json", "model.onnx"]);
    }
    assert_eq!(sandbox.files(), names);
}

#[test]
fn an_input_with_an_initializer_gives_a_warning() {
    let sandbox = Sandbox::with_cases(
        "== frozen\n(float[1] x, float[1] w = {2}) => (y) { y = Mul(x, w) }
        == plain\n(float[1] x) => (y) <float[1] w = {2}> { y = Mul(x, w) }",
    );
    let warned = sandbox.ok("kilnc compile frozen/model.onnx").stderr;
    assert_holds(&warned, "warning: input 'w' has an initializer, so it is compiled as a constant");
    assert!(!sandbox.ok("kilnc compile plain/model.onnx").stderr.contains("warning"));
}

#[test]
fn a_newer_format_gives_a_warning() {
    let sandbox = Sandbox::with_cases("== newer\n(float[2] x) => (y) { y = Neg(x) }");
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
    sandbox.fails(
        "kilnc verify model.onnx --cc no-such-cc",
        1,
        &format!("`no-such-cc` was not found\n  help: {}", if cfg!(windows) { "put" } else { "install" }),
    );
    sandbox.fails(&format!("kilnc verify model.onnx --cc '{CC} --no-such-flag'"), 1, "no-such-flag");
    sandbox.fails("kilnc verify model.onnx --cc 'CL.exe /nologo'", 1, "help: name MinGW's gcc or clang");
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
fn a_compiler_without_openmp_gets_a_remedy() {
    let sandbox = Sandbox::with_digits();
    // These are the words of Apple's clang.
    fs::write(sandbox.path("cc.sh"), "echo \"clang: error: unsupported option '-fopenmp'\"; exit 1").unwrap();
    sandbox.fails(
        "kilnc verify model.onnx --target native --threads 2 --cc 'sh ./cc.sh'",
        1,
        "leave --threads out",
    );
}

#[cfg(unix)]
#[test]
fn an_interrupt_leaves_no_file() {
    let sandbox = Sandbox::with_digits();
    sandbox.fails(&fake_compiler(&sandbox, "kill -INT $PPID; sleep 600"), 130, "interrupted");
    assert_eq!(names_in(sandbox.temporaries.path()), [""; 0]);
}

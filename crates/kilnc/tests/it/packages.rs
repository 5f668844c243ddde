//! `--package`, and the Rust bindings.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const SMALL: &str = "
== small
weights w v
(float[1,6] x, float[6,5] w, float[5,3] v) => (y) {
    hidden = MatMul(x, w) active = Relu(hidden) scores = MatMul(active, v) y = Softmax(scores) }
";

#[test]
fn an_arduino_library_passes_its_self_test_on_an_avr() {
    let sandbox = Sandbox::with_cases(SMALL);
    sandbox.ok("kilnc compile small/model.onnx libraries/net --package arduino");
    fs::create_dir(sandbox.path("build")).unwrap();
    // Debian's core needs a macro that its compiler defines only for C.
    sandbox.ok(&format!(
        "arduino-builder -compile -hardware /usr/share/arduino-builder -hardware /usr/share/arduino/hardware \
         -tools /usr/bin -fqbn arduino:avr:uno -prefs compiler.cpp.extra_flags=-DDECIMAL_DIG=9 \
         -libraries libraries -build-path '{}' libraries/net/examples/Check/Check.ino",
        sandbox.path("build").display()
    ));
    let mut emulate = sandbox.command("timeout 60 simavr -m atmega328p -f 16000000 build/Check.ino.elf");
    let mut board = emulate.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(board.stderr.take().unwrap()).lines().map(Result::unwrap);
    let verdict = lines.find(|line| line.contains("self-test"));
    // A sketch never ends.
    sandbox.ok(&format!("sh -c 'kill {}'", board.id()));
    board.wait().unwrap();
    assert_holds(&verdict.unwrap(), "The self-test passes.");
}

#[test]
fn the_examples_of_the_other_tools_pass_on_the_host() {
    let sandbox = Sandbox::with_cases(SMALL);
    fs::write(sandbox.path("start.c"), "void app_main(void);\nint main(void) { app_main(); }").unwrap();
    for (tool, main) in [
        ("zephyr", "zephyr/samples/check/src/main.c"),
        ("esp-idf", "esp-idf/examples/check/main/main.c start.c"),
    ] {
        sandbox.ok(&format!("kilnc compile small/model.onnx {tool} --package {tool} --model-name net"));
        sandbox.ok(&format!("cc -Wall -Werror -I{tool}/src {tool}/src/net.c {main} -lm -o check"));
        assert_holds(&sandbox.ok("sh -c ./check").stdout, "The self-test passes.");
    }
    assert_holds(&sandbox.read("zephyr/samples/check/prj.conf"), "CONFIG_NET=y");
    sandbox.ok("kilnc compile small/model.onnx net --package platformio");
    let manifest: serde_json::Value = serde_json::from_str(&sandbox.read("net/library.json")).unwrap();
    assert_eq!(manifest["headers"], "net.h");
}

#[test]
fn a_package_replaces_no_file_of_the_users() {
    let sandbox = Sandbox::with_cases(SMALL);
    fs::write(sandbox.path("Cargo.toml"), "mine").unwrap();
    sandbox.fails("kilnc compile small/model.onnx . --package cargo", 1, "name a new folder");
    assert_eq!(sandbox.files(), ["Cargo.toml", "small"]);

    sandbox.ok("kilnc compile small/model.onnx net --package arduino");
    fs::write(sandbox.path("net/library.properties"), "edited").unwrap();
    assert_holds(
        &sandbox.ok("kilnc compile small/model.onnx net --package arduino").stderr,
        "is kept as it is",
    );
    assert_eq!(sandbox.read("net/library.properties"), "edited");
}

/// Builds the package `net` as a `no_std` library, and runs these statements with it.
fn assert_runs_in_rust(sandbox: &Sandbox, body: &str) {
    fs::write(sandbox.path("main.rs"), format!("use net::*;\nfn main() {{ {body} }}")).unwrap();
    sandbox.ok("cc -c -fPIC net/src/net.c -o net.o");
    sandbox.ok("clippy-driver --edition 2021 -D warnings --crate-type lib --crate-name net net/src/lib.rs");
    sandbox.ok("rustc --edition 2024 --extern net=libnet.rlib -C link-arg=net.o -C link-arg=-lm -C link-arg=-lc main.rs");
    sandbox.ok("sh -c ./main");
}

#[test]
fn the_bindings_check_the_slices_of_open_sizes() {
    let sandbox = Sandbox::with_cases(
        "== open\ndim N = 3\n(float[N,2] x) => (y) { twice = Concat<axis = 0>(x, x) y = Softmax(twice) }",
    );
    sandbox.ok("kilnc compile open/model.onnx net --package cargo");
    assert_runs_in_rust(
        &sandbox,
        "let mut model = Model::new();
        let mut y = vec![0.0; 4000];
        for rows in [1, 1000, 0] {
            assert_eq!(model.run(rows, &vec![7.0; 2 * rows], &mut y), Ok(()));
        }
        assert_eq!(y[3999], 0.5);
        assert_eq!(model.run(2, &[0.0; 3], &mut y), Err(Error::WrongLength));
        assert_eq!(model.run(2, &[0.0; 4], &mut y[..7]), Err(Error::WrongLength));
        assert_eq!(model.run(usize::MAX, &[], &mut y), Err(Error::DimOutOfRange));",
    );
}

#[test]
fn the_bindings_have_entries_state_and_the_weight_file() {
    let sandbox = Sandbox::around(cases::generate("entry_models.py", ""));
    sandbox.ok(
        "kilnc compile --output net --package cargo --large-weight-threshold 1 \
         --entry encode=encode.onnx --entry start=start.onnx --entry step=step.onnx --last logits:0 \
         --state memory=encoded --state past_*_*=present_*_* --max-dim frames=6 --max-dim prompt=8 --max-dim past=10",
    );
    assert_runs_in_rust(
        &sandbox,
        "let mut model = Model::new();
        let [mut first, mut again] = [[[0.0; 96]]; 2];
        model.run_encode(1, &[0.5; 48]).unwrap();
        model.run_start(2, &[1, 2], &mut first).unwrap();
        model.run_step(&[3], &mut first).unwrap();
        assert_eq!(model.run_step(&[96], &mut again), Err(Error::IndexOutOfRange));
        model.truncate(2).unwrap();
        model.clone().run_step(&[3], &mut again).unwrap();
        assert!(first == again && first[0][0] != 0.0);
        model.reset();
        assert_eq!(model.truncate(1), Err(Error::DimOutOfRange));",
    );
}

#[test]
fn doubles_stop_the_build_where_they_are_floats() {
    let sandbox = Sandbox::with_cases("== wide\n(double[3] x) => (y) { y = Mul(x, x) }");
    sandbox.ok("kilnc compile wide/model.onnx m.c");
    sandbox.fails("avr-gcc -mmcu=atmega328p -std=c99 -c m.c", 1, "doubles of 64 bits");
}

//! No output replaces a file that was read, or another output, however its path is spelt.

use crate::command::{Sandbox, assert_holds, names_in};
use kilnc::ops::OpLibrary;
use kilnc::{ErrorKind, Options};
use std::env::consts::EXE_SUFFIX;
use std::fs;

const OPS: &str = "op Twice(X: T[...], out Y: T[...]) { Y[...] = 2 * X[...] }";
const SMALL: &str = "== m\n(float[2] x) => (float[2] y) { y = Neg(x) }";

/// The digits example, with its weights in `model.bin`.
fn with_external_data() -> Sandbox {
    let sandbox = Sandbox::with_digits();
    let save = "save_as_external_data=True, location='model.bin'";
    sandbox
        .ok(&format!("python3 -c \"import onnx; onnx.save(onnx.load('model.onnx'), 'model.onnx', {save})\""));
    sandbox
}

/// Each line is refused, and leaves the sandbox as it was.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, message: &str, lines: &[&str]) {
    let contents =
        || Vec::from_iter(sandbox.files().into_iter().map(|n| (fs::read(sandbox.path(&n)).ok(), n)));
    let before = contents();
    for line in lines {
        sandbox.fails(line, 1, message);
        assert!(contents() == before, "{line}");
    }
}

#[cfg(unix)]
#[test]
fn the_model_and_its_data_are_spared() {
    let sandbox = with_external_data();
    for line in ["ln -s model.bin soft.h", "ln model.bin hard.h", "ln -s . here", "ln model.onnx t_data.c"] {
        sandbox.ok(line);
    }
    let lines = [
        "kilnc compile model.onnx --large-weight-threshold 1K",
        "kilnc compile model.onnx here/a.c --model-name model --large-weight-threshold 1K",
        "kilnc compile model.onnx soft.c",
        "kilnc compile model.onnx hard.c",
        "kilnc compile model.onnx t.c --emit-data-file",
        "kilnc compile model.onnx new/../model.bin --emit ir",
        "kilnc compile model.onnx a.c --report ./model.bin",
        "kilnc compile model.onnx a.c --testbench-file model.bin",
        "kilnc compile model.onnx a.c --shape-inference-json model.bin",
        "kilnc inspect model.onnx --html model.bin",
    ];
    assert_refused(&sandbox, "would be overwritten\n  help: choose another output path", &lines);
    sandbox.ok("kilnc compile model.onnx --large-weight-threshold 1K --model-name net");
    sandbox.ok("kilnc compile model.onnx");
}

#[test]
fn op_files_are_spared() {
    let sandbox = Sandbox::with_digits();
    fs::write(sandbox.path("ops.h"), OPS).unwrap();
    let lines = [
        "kilnc compile model.onnx ops.c --ops ops.h",
        "kilnc inspect model.onnx --ops ops.h --html ops.h",
        "kilnc op compile ops.h Twice ops.c --type X=f32[2]",
    ];
    assert_refused(&sandbox, "would be overwritten", &lines);
}

#[test]
fn the_inputs_of_a_run_are_spared() {
    let sandbox = Sandbox::with_cases(SMALL);
    let save = "import numpy as np, onnx; np.save('y', np.ones(2, 'f')); \
        t = onnx.numpy_helper.from_array(np.ones(2, 'f')); open('output_0.pb', 'wb').write(t.raw_data); \
        onnx.external_data_helper.set_external_data(t, 'output_0.pb'); t.ClearField('raw_data'); \
        open('x.pb', 'wb').write(t.SerializeToString())";
    sandbox.ok(&format!("python3 -c \"{save}\""));
    let lines = [
        "kilnc run m/model.onnx --input y.npy --output-dir .",
        "kilnc run m/model.onnx --input x.pb --output-dir . --output-format pb",
    ];
    assert_refused(&sandbox, "would be overwritten", &lines);
}

#[test]
fn test_data_and_the_samples_of_a_data_set_are_spared() {
    let sandbox = Sandbox::with_cases("== m\n(float[2] x) => (float[2] p) { p = Neg(x) }");
    let save = "import numpy as np, os; os.makedirs('classes/0'); \
        [np.save(name, np.ones(2, 'f')) for name in ['a', 'p', 'z', 'classes/0/p']]";
    sandbox.ok(&format!("python3 -c \"{save}\""));
    let self_test = "kilnc compile m/model.onnx a.c --self-test --self-test-data m";
    let lines = [
        &format!("{self_test} --report m/test_data_set_0/input_0.pb"),
        &format!("{self_test} --testbench-file m/test_data_set_0/output_0.pb"),
        "kilnc run m/model.onnx --data . --output-dir .",
        "kilnc run m/model.onnx --data classes --output-dir classes/0",
    ];
    assert_refused(&sandbox, "would be overwritten", &lines);
}

#[cfg(target_os = "linux")]
#[test]
fn a_redirected_stream_keeps_what_it_holds() {
    let sandbox = Sandbox::with_digits();
    let shell =
        |script: &str| format!("sh -c '{script}' '{} compile model.onnx'", env!("CARGO_BIN_EXE_kilnc"));
    // A link of the test's own stands for /dev/stdout, which a failure would replace.
    sandbox.ok("ln -s /proc/self/fd/1 stdout");
    let script = "echo before; $0 a.c --report stdout; $0 a.c --report /dev/fd/1; $0 stdout; echo after";
    sandbox.ok(&shell(&format!("echo earlier > log; ({script}) >> log; ({script}) > new")));
    let log = sandbox.read("log");
    assert_eq!(log, format!("earlier\n{}", sandbox.read("new")));
    assert!(log.starts_with("earlier\nbefore\n{") && log.ends_with("after\n"));
    assert_eq!(log.matches("\"compiler\"").count(), 2);
    assert_eq!(sandbox.files(), ["a.c", "a.h", "log", "model.onnx", "new", "stdout"]);
    assert!(sandbox.path("stdout").is_symlink());

    fs::remove_file(sandbox.path("stdout")).unwrap();
    assert_refused(&sandbox, "would be overwritten", &[&shell("$0 a.c --report /dev/fd/1 >> model.onnx")]);
    assert_refused(&sandbox, "two outputs have this name", &[&shell("$0 a.c --report /dev/fd/1 >> a.h")]);
}

#[cfg(unix)]
#[test]
fn a_link_to_nothing_stays_a_link() {
    let sandbox = Sandbox::with_digits();
    sandbox.ok("ln -s target.json link");
    sandbox.ok("kilnc compile model.onnx --report link");
    assert!(sandbox.path("link").is_symlink());
    assert_holds(&sandbox.read("target.json"), "arena_bytes");
}

#[cfg(unix)]
#[test]
fn two_outputs_are_never_one_file() {
    let sandbox = Sandbox::with_digits();
    fs::write(sandbox.path("a.c"), "earlier").unwrap();
    for line in ["ln a.c hard", "ln -s a.c soft", "ln -s . here"] {
        sandbox.ok(line);
    }
    let lines = ["hard", "soft", "here/a.h", "new/../a.h", "a.h/report.json"]
        .map(|report| format!("kilnc compile model.onnx a.c --report {report}"));
    assert_refused(&sandbox, "two outputs have this name", &lines.each_ref().map(String::as_str));
}

#[cfg(any(windows, target_os = "macos"))]
#[test]
fn case_makes_no_other_file() {
    let sandbox = with_external_data();
    assert_refused(&sandbox, "would be overwritten", &["kilnc compile model.onnx a.c --report MODEL.BIN"]);
    assert_refused(&sandbox, "two outputs have this name", &["kilnc compile model.onnx a.c --report A.H"]);
}

#[cfg(windows)]
#[test]
fn windows_paths_and_devices_are_understood() {
    let sandbox = with_external_data();
    let lines = [
        r"kilnc compile model.onnx a.c --report 'new\..\model.bin'",
        "kilnc compile model.onnx a.c --report model.bin.",
        &format!("kilnc compile model.onnx a.c --report '{}'", sandbox.path("model.bin").display()),
    ];
    assert_refused(&sandbox, "would be overwritten", &lines);
    sandbox.ok(r"kilnc compile '.\model.onnx' 'new folder\a.c' --report NUL");
    assert_eq!(names_in(&sandbox.path("new folder")), ["a.c", "a.h"]);
    assert_eq!(sandbox.files(), ["model.bin", "model.onnx", "new folder"]);

    fs::write(sandbox.path("new folder/empty.h"), "").unwrap();
    sandbox.ok(r#"kilnc verify model.onnx --cc 'gcc -include ".\new folder\empty.h" -I .\none'"#);
}

#[cfg(windows)]
#[test]
fn an_output_that_another_program_holds_leaves_all_whole() {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_SHARE_READ: u32 = 1;
    let sandbox = Sandbox::with_digits();
    for name in ["a.c", "a.h", "a.json"] {
        fs::write(sandbox.path(name), "earlier").unwrap();
    }
    for name in ["a.c", "a.h", "a.json"] {
        let _held =
            fs::File::options().read(true).share_mode(FILE_SHARE_READ).open(sandbox.path(name)).unwrap();
        assert_refused(&sandbox, name, &["kilnc compile model.onnx a.c --report a.json"]);
    }
}

#[test]
fn the_library_spares_them_too() {
    let sandbox = with_external_data();
    fs::write(sandbox.path("ops.h"), OPS).unwrap();
    let mut library = OpLibrary::default();
    library.add_file(sandbox.path("ops.h")).unwrap();
    let options = Options::new().large_weight_threshold(1024).ops(library);
    let compiled = kilnc::compile(sandbox.path("model.onnx"), &options).unwrap();
    for (source, spared) in [("a.c", "model.bin"), ("ops.c", "ops.h")] {
        let error = compiled.write(sandbox.path(source)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert_holds(&error.to_string(), &format!("{spared} and would be overwritten"));
    }
    assert_eq!(sandbox.files(), ["model.bin", "model.onnx", "ops.h"]);
}

#[test]
fn a_build_stays_below_the_folder_given() {
    let sandbox = Sandbox::with_cases(SMALL);
    let own = ["driver.c", "model.c", "weights.bin"];
    own.iter().for_each(|name| fs::write(sandbox.path(name), "mine").unwrap());
    for command in ["verify", "run --input m/test_data_set_0/input_0.pb", "bench --seconds 0"] {
        let message = sandbox.ok(&format!("kilnc {command} m/model.onnx --temp-dir .")).stderr;
        let folder =
            message.lines().find_map(|line| line.strip_prefix("note: the build is kept in ")).unwrap();
        assert!(names_in(folder.as_ref()).contains(&format!("driver{EXE_SUFFIX}")));
        assert_eq!(own.map(|name| sandbox.read(name)), ["mine"; 3]);
    }
    assert_eq!(sandbox.files().iter().filter(|name| name.starts_with("kilnc-")).count(), 3);
}

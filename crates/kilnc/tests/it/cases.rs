//! Turns small models written as text into test data, and checks every executor against it.
//! `tests/python/text_cases.py` describes the text.

use kilnc_conformance::{self as conformance, Executor};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

const ALWAYS: [Executor; 3] = [Executor::Interpreter, Executor::Optimized, Executor::Portable];

/// Building each case for all of these would take too long, so they take turns. Native code has the most.
const IN_TURN: [Executor; 18] = [
    Executor::Native,
    Executor::Native,
    Executor::Native,
    Executor::Native,
    Executor::Loops,
    Executor::Loops,
    Executor::Loops,
    Executor::Clang,
    Executor::Aarch64,
    Executor::Loops,
    Executor::Tcc,
    Executor::CortexM4,
    Executor::Threads,
    Executor::CortexM55,
    Executor::AnyX86,
    Executor::CortexM0,
    Executor::Wasm,
    Executor::Rv32imc,
];

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a script of `tests/python` that fills a new folder.
pub fn generate(script: &str, input: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut child = Command::new("python3")
        .env("ORT_DISABLE_TELEMETRY", "1")
        .arg("-B")
        .arg(repository().join("crates/kilnc/tests/python").join(script))
        .arg(folder.path())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("python3 is on the PATH");
    // A script that fails early closes the pipe, and its own message is the useful one.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script} failed (scripts/test.sh sets Python up):\n{complaint}");
    folder
}

/// A folder with `NAME/model.onnx` and test data for each case of the text.
pub fn write(text: &str) -> TempDir {
    generate("text_cases.py", text)
}

pub fn failures(cases: &[PathBuf], executors: &[Executor]) -> Vec<String> {
    assert!(!cases.is_empty());
    conformance::failures(cases, |_| executors.to_vec(), jobs())
}

/// Runs each case on [`ALWAYS`], and for `turns` of the others; `KILNC_TURNS=18` makes that all of them.
pub fn failures_everywhere(cases: &[PathBuf], turns: usize) -> Vec<String> {
    let turns = std::env::var("KILNC_TURNS").map_or(turns, |text| text.parse().unwrap());
    let executors = |case: &Path| {
        // By name, so that a new case does not change the turns of the others.
        let first: usize = conformance::name(case).bytes().map(usize::from).sum();
        let mut chosen = Vec::from_iter((0..turns).map(|turn| IN_TURN[(first + 7 * turn) % IN_TURN.len()]));
        chosen.sort();
        chosen.dedup();
        [&ALWAYS[..], &chosen].concat()
    };
    assert!(!cases.is_empty());
    conformance::failures(cases, executors, jobs())
}

fn jobs() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn assert_pass(cases: &[PathBuf], executors: &[Executor]) {
    let failures = failures(cases, executors);
    assert!(
        failures.is_empty(),
        "{} of {} cases failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

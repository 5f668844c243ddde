//! Turns small models written as text into test data, and checks executors against it.
//! `tests/python/text_cases.py` describes the text.

use crate::python;
use kilnc_conformance::{self as conformance, Executor, Turn};
use std::path::PathBuf;
use tempfile::TempDir;

pub use python::repository;

/// Runs a script of `tests/python` that fills a new folder.
pub fn generate(script: &str, input: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    python::run(script, input, folder.path());
    folder
}

/// A folder with `NAME/model.onnx` and test data for each case of the text.
pub fn write(text: &str) -> TempDir {
    generate("text_cases.py", text)
}

#[track_caller]
pub fn assert_pass(cases: &[PathBuf], executors: &[Executor]) {
    assert!(!cases.is_empty());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures = conformance::failures(cases, executors, threads);
    assert!(
        failures.is_empty(),
        "{} of {} cases failed with {}:\n{}",
        failures.len(),
        cases.len(),
        Turn::current(),
        failures.join("\n")
    );
}

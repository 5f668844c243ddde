//! Runs each file of `tests/models` and `tests/sweeps`. `KILNC_SUBJECT=resize` picks those whose names hold that word.

use crate::cases;
use kilnc_conformance::{self as conformance, Executor};
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

#[test]
fn every_subject() {
    check_files("models", "text_cases.py", |written| cases::failures_everywhere(written, 1));
}

/// Sweeps test what a lowering means, which the interpreter shows without a C compiler.
#[test]
fn every_sweep() {
    check_files("sweeps", "sweep_cases.py", |written| {
        cases::failures(written, &[Executor::Interpreter, Executor::Optimized])
    });
}

fn check_files(folder: &str, script: &str, check: impl Fn(&[PathBuf]) -> Vec<String>) {
    let chosen = std::env::var("KILNC_SUBJECT").unwrap_or_default();
    let chosen_in = |folder: &str| {
        let files = fs::read_dir(cases::repository().join("crates/kilnc/tests").join(folder)).unwrap();
        let files = files.map(|entry| entry.unwrap().path());
        files.filter(|file| conformance::name(file).contains(&chosen)).collect::<BTreeSet<_>>()
    };
    assert!(["models", "sweeps"].into_iter().any(|folder| !chosen_in(folder).is_empty()));

    let mut failures = Vec::new();
    for file in chosen_in(folder) {
        let folder = cases::generate(script, &fs::read_to_string(&file).unwrap());
        let failed = check(&conformance::cases(folder.path()));
        failures.extend(failed.iter().map(|failure| format!("{}: {failure}", conformance::name(&file))));
    }
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

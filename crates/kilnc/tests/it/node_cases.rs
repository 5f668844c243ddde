//! ONNX's own node cases, generated from the pinned `onnx` package.

use crate::cases;
use kilnc_conformance::{self as conformance, Executor};
use std::path::PathBuf;

/// Building every case takes too long for each run; `KILNC_EVERY=1` does it.
const BUILT_EVERY: usize = 50;

#[test]
fn all_pass_but_the_listed_exclusions() {
    let listed = include_str!("../excluded_node_cases.txt").lines();
    let listed: Vec<&str> = listed.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let folder = cases::generate("node_cases.py", "");
    let (excluded, included): (Vec<PathBuf>, Vec<PathBuf>) = conformance::cases(folder.path())
        .into_iter()
        .partition(|case| listed.contains(&&*conformance::name(case)));
    assert_eq!(excluded.len(), listed.len(), "an exclusion names no case");
    assert!(included.len() > 2000);

    cases::assert_pass(&included, &[Executor::Interpreter, Executor::Optimized]);
    let every = std::env::var("KILNC_EVERY").map_or(BUILT_EVERY, |text| text.parse().unwrap());
    let built: Vec<PathBuf> = included.into_iter().step_by(every).collect();
    cases::assert_pass(&built, &[Executor::Portable, Executor::Native]);
}

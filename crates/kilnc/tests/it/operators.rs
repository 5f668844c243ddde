//! Runs each file of `tests/models`. `KILNC_SUBJECT=resize` picks those whose names hold that word.

use crate::cases;
use kilnc::conformance;
use std::fs;

#[test]
fn every_subject() {
    let chosen = std::env::var("KILNC_SUBJECT").unwrap_or_default();
    let files = fs::read_dir(cases::repository().join("crates/kilnc/tests/models")).unwrap();
    let mut files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| conformance::name(file).contains(&chosen));
    files.sort();
    assert!(!files.is_empty());

    let mut failures = Vec::new();
    for file in files {
        let folder = cases::write(&fs::read_to_string(&file).unwrap());
        let failed = cases::failures_everywhere(&conformance::cases(folder.path()), 1);
        failures.extend(failed.iter().map(|failure| format!("{}: {failure}", conformance::name(&file))));
    }
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

//! The operators that only LiteRT has: that none is forgotten, what is refused, and what `verify` knows of its faults.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::{ErrorKind, Options};
use kilnc_conformance::Executor;
use std::collections::BTreeSet;

#[test]
fn every_builtin_is_lowered_or_listed_with_a_reason() {
    let folder = cases::generate("tflite_builtins.py", "");
    let lowered = BTreeSet::from_iter(kilnc_tflite::supported_operators().map(|(name, _)| name));
    let omitted = kilnc_tflite::OMISSIONS.iter().flat_map(|omission| omission.operators);
    let mut omitted = BTreeSet::from_iter(omitted.copied());
    let mut omitted_with_kernels = Vec::new();
    let schema = std::fs::read_to_string(folder.path().join("builtins.txt")).unwrap();
    for line in schema.lines() {
        let (name, kernel) = line.split_once(' ').unwrap();
        let is_omitted = omitted.remove(name);
        assert_ne!(lowered.contains(name), is_omitted, "{name} must be either lowered or listed");
        if !is_omitted {
            continue;
        }
        let error =
            kilnc::compile(folder.path().join(name).join("model.tflite"), &Options::new()).unwrap_err();
        assert_holds(error.cause(), &format!("operator {name} is not supported: "));
        if kernel == "registered" {
            omitted_with_kernels.push(name);
        }
    }
    assert!(omitted.is_empty(), "these are not in the schema: {omitted:?}");
    let on_strings = ["SKIP_GRAM", "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"];
    assert_eq!(omitted_with_kernels, on_strings);
}

#[test]
fn complex_values_reach_no_port_and_no_operator_on_reals() {
    let folder = cases::generate("tflite_litert_edges.py", "");
    for (name, cause) in [("complex_output", "is complex"), ("complex_sum", "takes no complex values")] {
        let error =
            kilnc::compile(folder.path().join(name).join("model.tflite"), &Options::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused, "{name}");
        assert_holds(error.cause(), cause);
    }
}

#[test]
fn layers_are_right_where_litert_is_wrong_and_verify_knows() {
    let sandbox = Sandbox::around(cases::generate("tflite_litert_edges.py", ""));
    let restated =
        ["merged_lstm", "hybrid_rnn", "backward_input", "computed_sizes"].map(|name| sandbox.path(name));
    cases::assert_pass(&restated, &[Executor::Interpreter, Executor::Native]);
    let verdicts = [
        ("merged_lstm", "self-check only"),
        ("local_response", "verified: the C matches LiteRT's optimised kernels"),
        ("peepholes", "verified: the C matches LiteRT's reference kernels"),
    ];
    for (case, verdict) in verdicts {
        assert_holds(&sandbox.ok(&format!("kilnc verify {case}/model.tflite --seed 1")).stderr, verdict);
    }
}

#[test]
fn random_operators_without_seeds_are_independent_and_draw_anew() {
    let folder = cases::generate("tflite_litert_edges.py", "");
    cases::assert_pass(&[folder.path().join("unseeded")], &[Executor::Interpreter, Executor::Native]);
}

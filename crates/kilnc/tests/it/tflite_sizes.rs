//! Open and computed sizes in `.tflite` files. The suite `tflite::sizes` compares their results with LiteRT's.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_conformance::Executor;

#[test]
fn a_stored_size_holds_until_a_flag_names_it() {
    let sandbox = Sandbox::around(cases::generate("tflite_sizes.py", "0 1"));
    let compile = "kilnc compile open_lstm_length_0/model.tflite net.c";
    assert_holds(&sandbox.ok(compile).stderr, "as stored: t:0:1=1");
    assert!(!sandbox.ok(&format!("{compile} --input-dim t:0:1=9")).stderr.contains("as stored"));
    assert_holds(&sandbox.read("net.h"), "[2][9][4]");
    sandbox.fails(&format!("{compile} --input-dim t:0:2=9"), 1, "'t:0:2' is fixed at 3");
    sandbox.fails(&format!("{compile} --max-dim length=9"), 1, "the open dimensions are: t:0:1");
    for model in [
        "open_lstm_length_0/model.tflite --max-dim t:0:1=9",
        "slices_at_run_time_f4_0/model.tflite --max-extent 12 --test-data-inputs-only",
    ] {
        assert_holds(&sandbox.ok(&format!("kilnc verify {model}")).stderr, "verified: the C matches");
    }
}

#[test]
fn a_keras_layer_writes_one_row_in_each_step() {
    let sandbox = Sandbox::around(cases::generate("tflite_sizes.py", "0 1"));
    for (case, flags) in [("fixed", ""), ("open", "--max-dim t:0:0=50"), ("read", "")] {
        let compile = format!("kilnc compile keras_layers_{case}_0/model.tflite {flags}");
        sandbox.ok(&format!("{compile} net.ir --emit ir"));
        assert_eq!(sandbox.read("net.ir").matches("= update(%").count(), 2, "{case}");
        // An update that was not in place would show as a copy of the sequence within the loop.
        sandbox.ok(&format!("{compile} net.loops --emit loops"));
        let loops = sandbox.read("net.loops");
        let (_, entry) = loops.split_once("entry {").unwrap();
        for copy in entry.lines().filter(|line| line.starts_with("    copy")) {
            assert!(copy.ends_with("[0]") || copy.ends_with("; 8]"), "{case}: {copy}");
        }
    }
}

#[test]
fn a_refusal_names_the_size_to_give() {
    let sandbox = Sandbox::around(cases::generate("tflite_refusals.py", ""));
    sandbox.fails("kilnc compile tensor_list/model.tflite", 1, "batch_size=1");
    sandbox.fails("kilnc compile placeholder_length/model.tflite", 1, "give --input-dim t:1:2=N");
    sandbox.fails("kilnc compile unbounded_size/model.tflite", 1, "--max-dim t:2:0=N");
    sandbox.ok("kilnc compile unbounded_size/model.tflite --max-extent 8");
}

#[test]
fn stored_shapes_serve_a_file_that_only_tflite_micro_runs() {
    let folder = cases::generate("tflite_refusals.py", "");
    cases::assert_pass(&[folder.path().join("stored_shapes")], &[Executor::Interpreter]);
}

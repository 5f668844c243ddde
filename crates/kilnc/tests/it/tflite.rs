//! `.tflite` files: the same bits as TFLite Micro, and a cause for each refusal.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc::{ErrorKind, Options};
use kilnc_conformance::{self as conformance, Executor};

#[test]
fn hybrids_computed_sizes_and_extreme_values_are_right() {
    let folder = cases::generate("tflite_edges.py", "");
    let mut all = conformance::cases(folder.path());
    all.retain(|case| case.join("test_data_set_0").exists());
    cases::assert_pass(&all, &[Executor::Interpreter, Executor::Native]);
}

#[test]
fn verify_passes_right_c_where_tflite_micro_is_wrong() {
    let sandbox = Sandbox::around(cases::generate("tflite_edges.py", ""));
    let restated = [
        ("relu6", "RELU6 does not rescale"),
        ("dilated_convolution", "SPACE_TO_BATCH_ND pads with"),
        ("short_biases", "reads a bias of 32 bits"),
    ];
    for (case, fault) in restated {
        let verdict = sandbox.ok(&format!("kilnc verify {case}/model.tflite --seed 1")).stderr;
        assert_holds(&verdict, fault);
        assert_holds(&verdict, "verified: the C matches TFLite Micro");
    }
    for case in ["hybrid_lstm", "coarse_scales", "sliced_rows", "channel_scales", "close_values"] {
        let verdict = sandbox.ok(&format!("kilnc verify {case}/model.tflite --test-data-inputs-only")).stderr;
        assert_holds(&verdict, "TFLite Micro cannot run the model");
        assert_holds(&verdict, "verified: the C matches LiteRT");
        assert!(!verdict.contains("pip install"), "{verdict}");
    }
    let verdict = sandbox.ok("kilnc verify comparisons/model.tflite --test-data-inputs-only").stderr;
    assert_holds(&verdict, "self-check only");
}

#[test]
fn what_would_be_ignored_or_guessed_is_refused() {
    let folder = cases::generate("tflite_refusals.py", "");
    let causes = [
        ("unread_option", "the option 'quant_spec' is not supported"),
        ("unknown_option", "the option 'number 0' is not supported"),
        ("unread_attribute", "the option 'gain' is not supported"),
        ("unread_input", "input 2 is not supported"),
        ("computed_weights", "depends on the inputs, and must be fixed here"),
        ("unbounded_size", "depends on data, and has no bound"),
        ("unsigned_hybrid", "has a zero point"),
        ("pool_scale", "must have the scale and the zero point of the input"),
        ("softmax_scale", "must have the scale 0.00390625"),
    ];
    for (name, cause) in causes {
        let error =
            kilnc::compile(folder.path().join(name).join("model.tflite"), &Options::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused, "{name}");
        assert_holds(error.cause(), cause);
    }
}

#[test]
fn filters_that_are_inputs_need_no_table() {
    let folder = cases::generate("tflite_refusals.py", "");
    for name in ["many_filters_f4", "many_filters_i1"] {
        let compiled =
            kilnc::compile(folder.path().join(name).join("model.tflite"), &Options::new()).unwrap();
        assert!(compiled.source().len() < 100_000, "{name}");
    }
}

#[test]
fn a_file_with_any_byte_changed_compiles_or_is_refused() {
    let scripts = [
        "tflite_cases.py",
        "tflite_custom.py",
        "tflite_storage.py",
        "tflite_litert.py",
        "tflite_recurrent.py",
    ];
    let folders = scripts.map(|script| cases::generate(script, "0 1"));
    let rounds = std::env::var("KILNC_ROUNDS").map_or(12, |text| text.parse().unwrap());
    let (mut random, mut refused, mut lowered) = (fastrand::Rng::with_seed(0), 0, 0);
    for case in folders.iter().flat_map(|folder| conformance::cases(folder.path())) {
        let whole = std::fs::read(case.join("model.tflite")).unwrap();
        for round in 0..rounds {
            let (mut bytes, at) = (whole.clone(), random.usize(8..whole.len()));
            match round % 4 {
                0 => bytes.truncate(at),
                1 => bytes[at] = random.u8(..),
                _ => bytes[at & !3] = random.u8(..5),
            }
            let outcome = std::panic::catch_unwind(|| {
                let model = kilnc_tflite::Model::read(bytes.into())?;
                kilnc_nn::FrontEnd::lower(&model, &Default::default(), &kilnc_nn::NoCustomOps)
                    .map(|done| kilnc_ir::verify(&done.program))
            });
            let place = format!("{}, byte {at} in round {round}", conformance::name(&case));
            match outcome.expect(&place) {
                Ok(verdict) => lowered += verdict.map(|()| 1).expect(&place),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > lowered / 4 && lowered > refused / 4, "{refused} refused, {lowered} lowered");
}

#[test]
fn what_cannot_run_is_refused_by_cause() {
    let sandbox = Sandbox::around(cases::generate("tflite_refusals.py", ""));
    let causes = [
        ("ethos-u", "already compiled for Arm's Ethos-U"),
        ("edgetpu-custom-op", "already compiled for the Edge TPU"),
        ("FlexErf", "is a Flex operator"),
        ("Twice", "the custom operator Twice is unknown"),
        ("SKIP_GRAM", "operator SKIP_GRAM is not supported"),
    ];
    for (name, cause) in causes {
        let error = kilnc::compile(sandbox.path(name).join("model.tflite"), &Options::new()).unwrap_err();
        assert_holds(error.cause(), cause);
        assert_eq!(
            (error.kind(), error.node(), error.help().is_some()),
            (ErrorKind::Refused, Some((name, "t:1")), true)
        );
    }
    sandbox.fails("kilnc compile nested/model.tflite", 1, "exceed the limit of 50832 nodes");
    let finished = sandbox.finish(&mut sandbox.command("kilnc compile FlexErf/model.tflite --json"));
    let message: serde_json::Value = serde_json::from_str(&finished.stderr).unwrap();
    assert_eq!(
        [&message["level"], &message["kind"], &message["node"]["operator"]],
        ["error", "refused", "FlexErf"]
    );

    let whole = std::fs::read(sandbox.path("edges/model.tflite")).unwrap();
    assert_holds(
        kilnc::compile_bytes(&whole[..whole.len() / 2], &Options::new()).unwrap_err().cause(),
        "damaged or truncated",
    );
    sandbox.fails("kilnc compile edges/model.tflite hybrid/model.tflite", 1, "would be overwritten");

    std::fs::write(
        sandbox.path("my.ops"),
        "op Twice(X: T[...], factor: T, out Y: T[...]) { Y[...] = factor * X[...] }",
    )
    .unwrap();
    sandbox.ok("kilnc compile Twice/model.tflite twice.c --ops my.ops");
    assert_holds(&sandbox.read("twice.c"), "2.5");
    cases::assert_pass(&[sandbox.path("hybrid")], &[Executor::Interpreter, Executor::Native]);
}

#[test]
fn verify_asks_tflite_micro_and_ports_state_their_scales() {
    let sandbox = Sandbox::around(cases::generate("tflite_refusals.py", ""));
    let verdict = sandbox.ok("kilnc verify edges/model.tflite --seed 1 --per-node-accuracy").stderr;
    assert_holds(&verdict, "the RELU node that gives 't:2'");
    assert_holds(&verdict, "verified: the C matches TFLite Micro");
    let compiled =
        kilnc::compile(sandbox.path("edges/model.tflite"), &Options::new().quantized_io(true)).unwrap();
    let report: serde_json::Value = serde_json::from_str(compiled.report()).unwrap();
    assert_eq!(report["inputs"][0]["quantization"], serde_json::json!({ "scale": 0.5, "zero_point": -7 }));
    assert_eq!(report["outputs"][0]["quantization"], serde_json::json!({ "scale": 0.25, "zero_point": 9 }));
    assert!(!compiled.source().contains("float *"));
}

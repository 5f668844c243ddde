//! `verify` and `run` on whole data sets.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use kilnc_host::data_set::{DataSet, Request};
use kilnc_host::reading::Reading;
use kilnc_nn::data::Data;
use kilnc_pipeline::model::Model;
use serde_json::Value;

/// What each call of the model would get from the data, with any labels, or else the refusal and its remedy.
pub fn calls_in(sandbox: &Sandbox, model: &str, data: &str, reading: Reading) -> String {
    let model = Model::load(&sandbox.path(model), &Default::default()).unwrap();
    let path = sandbox.path(data);
    let request = Request { path: Some(&path), given: vec![None; model.inputs.len()], labels: None, reading };
    let samples = DataSet::open(&model, &Default::default(), request).and_then(Iterator::collect);
    let samples: Vec<_> = match samples {
        Ok(samples) => samples,
        Err(error) => return format!("{error} {:?} {:?}", error.notes(), error.help()),
    };
    let mut calls = Vec::new();
    for sample in samples {
        let inputs =
            sample.inputs.iter().map(|input| format!("{:?} {}", input.shape().unwrap(), values(input)));
        let labels = sample.labels.map(|labels| format!(" = {}", values(&labels)));
        calls.push(Vec::from_iter(inputs).join(", ") + &labels.unwrap_or_default());
    }
    calls.join(" | ")
}

fn values(data: &Data) -> String {
    let texts: Vec<String> = match data {
        Data::Tensor(tensor) => {
            tensor.iter().map(|value| value.to_string().trim_end_matches(".0").into()).collect()
        }
        Data::Strings(strings) => {
            strings.values.iter().map(|text| String::from_utf8_lossy(text).into()).collect()
        }
        _ => panic!("{data:?}"),
    };
    texts.join(" ")
}

pub fn result(sandbox: &Sandbox, line: &str) -> Value {
    let messages = sandbox.ok(&format!("{line} --json")).stderr;
    let mut parsed = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    parsed.find(|message| message["level"] == "result").unwrap()
}

#[test]
fn accuracy_equals_numpys_count_in_every_form() {
    let (sandbox, script) =
        (Sandbox::with_digits(), cases::repository().join("crates/kilnc/tests/python/data_sets.py"));
    let printed = sandbox.finish(sandbox.command("python").arg(script));
    let counts = Vec::from_iter(printed.stdout.split_whitespace().map(|count| count.parse::<u64>().unwrap()));
    let [all, first] = counts[..] else { panic!("{}", printed.stderr) };

    let found = result(&sandbox, "kilnc verify one.onnx --data all.npz --runtime onnxruntime");
    let figures =
        ["labels", "within_tolerance", "same_class", "correct", "reference_correct"].map(|name| &found[name]);
    assert_eq!(figures, [10_000, 10_000, 10_000, all, all]);

    let run = "kilnc run --target portable --build-cache built";
    for arguments in [
        "one.onnx --data odd.npz",
        "one.onnx --data arrays",
        "one.onnx --data classes",
        "one.onnx --data single --labels labels.npy",
        "one.onnx --input stacked.npy --labels labels.npy",
        "four.onnx --data x.npy --labels labels.npy",
        "open.onnx --input x=x.npy --labels labels.npy --output-dir out",
    ] {
        let found = result(&sandbox, &format!("{run} {arguments}"));
        assert_eq!([&found["labels"], &found["correct"]], [60, first], "{arguments}");
    }
    let compare = "import numpy as np; np.testing.assert_allclose(np.load('out/p.npy'), np.load('scores.npy'), 1e-4, strict=True)";
    sandbox.ok(&format!("python -c \"{compare}\""));
    assert_holds(&sandbox.ok(&format!("{run} one.onnx --input x.npy")).stdout, "60 x f32[1, 3]");
    assert_eq!(result(&sandbox, "kilnc verify one.onnx --data arrays --target cortex-m4")["correct"], first);

    assert_eq!(result(&sandbox, "kilnc verify one.onnx --data sets/test_data_set_3")["within_tolerance"], 1);
    sandbox.fails("kilnc verify one.onnx --data sets --sanitize", 1, "worst is sets/test_data_set_17");
    let before = std::fs::read(sandbox.path("out/p.npy")).unwrap();
    for (arguments, message) in [
        ("--data x.npy --labels few.npy", "59 labels for 60 samples"),
        ("--data x.npy --labels from_one.npy", "classes count from 0"),
        ("--data cut.npy", "cut.npy: this is not a whole .npy file"),
        ("--data damaged.npz", "checksum"),
        ("--data scores.npy", "sample 0: input 'x': the data is f32[1, 3]"),
    ] {
        sandbox.fails(&format!("{run} one.onnx --output-dir out {arguments}"), 1, message);
    }
    assert_eq!(std::fs::read(sandbox.path("out/p.npy")).unwrap(), before);
}

//! The reference evaluator of Python's onnx package, as an oracle for models whose ports are tensors.

use crate::process::{self, PYTHON};
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::model::Model;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub fn run(model: &Model, inputs: &[Data], timeout: Duration) -> Result<Vec<Data>> {
    let folder = Temporary::folder(None)?;
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause)).map(|()| path)
    };
    for (n, (input, data)) in model.inputs.iter().zip(inputs).enumerate() {
        if data.shape().is_none() {
            return Err(
                Error::new("--runtime onnx-reference takes only tensors").remedy("choose another runtime")
            );
        }
        write(&format!("input_{n}.pb"), &kilnc_pipeline::model::encode_pb(data, &input.name))?;
    }
    if let Some(file) = model.cut_onnx_file()? {
        write("cut.onnx", &file)?;
    }
    let mut command = Command::new(PYTHON);
    command
        .args(["-X", "utf8"])
        .arg(write("evaluate.py", include_bytes!("onnx_reference.py"))?)
        .args(&model.path)
        .arg(folder.path());
    command.args(model.outputs.iter().map(|output| &output.name));
    let finished =
        process::run(command, timeout).map_err(|cause| Error::io("start", Path::new(PYTHON), cause))?;
    if !finished.succeeded() {
        let cause = finished.output.lines().last().unwrap_or("it gave no answer");
        return Err(Error::system(format!("the reference evaluator (`pip install onnx`) failed: {cause}")));
    }
    (0..model.outputs.len())
        .map(|n| Ok(kilnc_pipeline::model::read_pb(&folder.path().join(format!("output_{n}.pb")), None)?.0))
        .collect()
}

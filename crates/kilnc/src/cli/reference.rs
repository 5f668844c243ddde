//! What `verify` compares with, where test data holds no answer.

use super::terminal::{self, progress};
use crate::error::Result;
use crate::host::onnxruntime::Runtime;
use crate::host::{execute, onnx_reference};
use clap::ValueEnum;
use kilnc_ir::Program;
use kilnc_onnx::Model;
use kilnc_onnx::data::Data;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Oracle {
    /// ONNX Runtime, on the graph as written
    Onnxruntime,
    /// The reference evaluator of Python's onnx package
    OnnxReference,
    /// kilnc's interpreter, on the IR before optimisation
    Interpreter,
}

/// What a comparison is with when nothing outside kilnc answers.
pub const INTERPRETER: &str = "kilnc's own interpreter";

pub struct Reference<'a> {
    /// `None` is ONNX Runtime if it is there and can run the model, else the interpreter.
    pub choice: Option<Oracle>,
    pub model: &'a Model,
    pub lowered: &'a Program,
    pub timeout: Duration,
}

impl Reference<'_> {
    /// Where the fault may be the reference's.
    pub fn saturation_hint(&self) -> Option<String> {
        let multiplies_bytes = |name: &str| {
            [
                "Integer",
                "QLinearConv",
                "QLinearMatMul",
                "QGemm",
                "QAttention",
                "DynamicQuantizeMatMul",
                "DynamicQuantizeLSTM",
            ]
            .iter()
            .any(|part| name.contains(part))
        };
        let node = self.model.graph.nodes.iter().find(|node| multiplies_bytes(&node.op_type))?;
        Some(format!(
            "note: on x86 without VNNI, ONNX Runtime's {} saturates when it multiplies uint8 by int8; \
             try --runtime onnx-reference or --runtime interpreter",
            kilnc_onnx::escape(&node.op_type)
        ))
    }

    /// The name of the oracle that answered, and its outputs.
    pub fn consult(&self, inputs: &[Data]) -> Result<(String, Vec<Data>)> {
        if self.choice == Some(Oracle::OnnxReference) {
            let outputs = progress("evaluating", || onnx_reference::run(self.model, inputs, self.timeout))?;
            return Ok(("onnx's reference evaluator".into(), outputs));
        }
        if self.choice != Some(Oracle::Interpreter) {
            let answer = Runtime::find()?.ok_or_else(Runtime::missing).and_then(|runtime| {
                progress("running ONNX Runtime", || {
                    Ok((runtime.name(), runtime.oracle(self.model)?.run(inputs)?))
                })
            });
            match answer {
                Err(error) if self.choice.is_none() => terminal::say(format!("note: {error}")),
                answer => return answer,
            }
        }
        let outcome = progress("interpreting", || execute::interpret(self.lowered, inputs))?;
        Ok((INTERPRETER.into(), execute::outputs(outcome)?))
    }
}

//! What `verify` compares with, where test data holds no answer.

use super::terminal::{self, progress};
use crate::Options;
use crate::host::calls::Carrier;
use crate::host::execute::Interpreter;
use crate::host::onnxruntime::{Loaded, Runtime};
use crate::host::{execute, onnx_reference};
use crate::model::Model;
use clap::ValueEnum;
use kilnc_ir::Program;
use kilnc_ir::Result;
use kilnc_nn::data::Data;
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

/// Answers consecutive calls.
pub struct Reference<'a> {
    /// `None` is ONNX Runtime if it is there and can run the model, else the interpreter.
    choice: Option<Oracle>,
    model: &'a Model,
    timeout: Duration,
    carrier: Carrier<'a>,
    interpreter: Interpreter<'a>,
    /// The runtime's name and session, once it has answered.
    session: Option<(String, Loaded<'a>)>,
}

impl<'a> Reference<'a> {
    pub fn new(
        choice: Option<Oracle>,
        model: &'a Model,
        lowered: &'a Program,
        options: &Options,
        timeout: Duration,
    ) -> Result<Self> {
        let (carrier, interpreter) =
            (Carrier::new(model, lowered, options)?, Interpreter::new(lowered, None));
        Ok(Reference { choice, model, timeout, carrier, interpreter, session: None })
    }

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
        let operator =
            self.model.front_end.contents().operators.into_iter().find(|name| multiplies_bytes(name))?;
        Some(format!(
            "note: on x86 without VNNI, ONNX Runtime's {} saturates when it multiplies uint8 by int8; \
             try --runtime onnx-reference or --runtime interpreter",
            kilnc_ir::escape(&operator)
        ))
    }

    /// The name of the oracle that answered, and its outputs.
    pub fn consult(&mut self, parameters: &[Data]) -> Result<(String, Vec<Data>)> {
        let inputs = self.carrier.inputs(parameters);
        if self.choice == Some(Oracle::OnnxReference) {
            let outputs = progress("evaluating", || onnx_reference::run(self.model, &inputs, self.timeout))?;
            return Ok(("onnx's reference evaluator".into(), self.carrier.outputs(outputs)));
        }
        if self.choice != Some(Oracle::Interpreter) {
            // A library that does not load is never passed over.
            Runtime::find()?;
            // The interpreter cannot take over in the middle of a stream.
            let is_committed = self.choice.is_some() || (self.session.is_some() && self.carrier.has_state());
            match progress("running ONNX Runtime", || self.ask_runtime(&inputs)) {
                Err(error) if !is_committed => terminal::note(error),
                answer => return answer,
            }
            self.choice = self.carrier.has_state().then_some(Oracle::Interpreter);
        }
        let outcome = progress("interpreting", || self.interpreter.run(parameters))?;
        Ok((INTERPRETER.into(), execute::outputs(outcome)?))
    }

    fn ask_runtime(&mut self, inputs: &[Data]) -> Result<(String, Vec<Data>)> {
        let (name, session) = match &mut self.session {
            Some(open) => open,
            none => {
                let runtime = Runtime::find()?.ok_or_else(Runtime::missing)?;
                none.insert((runtime.name(), runtime.oracle(self.model)?))
            }
        };
        Ok((name.clone(), self.carrier.outputs(session.run(inputs)?)))
    }
}

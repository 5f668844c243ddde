//! What `verify` compares with, where test data holds no answer.

use crate::terminal::{self, progress};
use clap::ValueEnum;
use kilnc_host::calls::Carrier;
use kilnc_host::execute::Interpreter;
use kilnc_host::onnxruntime::{Loaded, Runtime};
use kilnc_host::{execute, onnx_reference, tflite_reference};
use kilnc_ir::{Error, Program, Result, Tensor};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::model::{Format, Model};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Oracle {
    /// ONNX Runtime, on the graph as written
    Onnxruntime,
    /// The reference evaluator of Python's onnx package
    OnnxReference,
    /// TFLite Micro's Python package, for a .tflite file
    TfliteMicro,
    /// LiteRT's Python package, for a .tflite file: its reference kernels, if those can run it
    Litert,
    /// kilnc's interpreter, on the IR before optimisation
    Interpreter,
}

/// What a comparison is with when nothing outside kilnc answers.
pub const INTERPRETER: &str = "kilnc's own interpreter";

/// The state between the calls of several entries.
#[derive(Default)]
pub struct Kept {
    /// As a runtime takes it.
    values: BTreeMap<String, Data>,
    /// As the interpreter does.
    tensors: BTreeMap<String, Tensor>,
    /// What has answered so far. No other has the state.
    oracle: Option<Oracle>,
}

/// Answers consecutive calls.
pub struct Reference<'a> {
    /// `None` is the first of the format's runtimes that is there and can run the model, else the interpreter.
    choice: Option<Oracle>,
    model: &'a Model,
    options: &'a Options,
    timeout: Duration,
    carrier: Carrier<'a>,
    interpreter: Interpreter<'a>,
    /// The runtime's name and session, once it has answered.
    session: Option<(String, Loaded<'a>)>,
    tflite: Option<tflite_reference::Session>,
}

impl<'a> Reference<'a> {
    pub fn new(
        choice: Option<Oracle>,
        model: &'a Model,
        lowered: &'a Program,
        options: &'a Options,
        timeout: Duration,
    ) -> Result<Self> {
        let format = match choice {
            Some(Oracle::Onnxruntime | Oracle::OnnxReference) => Format::Onnx,
            Some(Oracle::TfliteMicro | Oracle::Litert) => Format::Tflite,
            _ => model.format,
        };
        if format != model.format {
            return Err(
                Error::new("that --runtime does not read the model's format").remedy("leave the flag out")
            );
        }
        let carrier = Carrier::new(model, lowered, options)?;
        let interpreter = Interpreter::new(lowered, None);
        Ok(Reference { choice, model, options, timeout, carrier, interpreter, session: None, tflite: None })
    }

    /// Makes the next call the first of a stream.
    pub fn reset(&mut self, lowered: &'a Program) -> Result<()> {
        self.carrier = Carrier::new(self.model, lowered, self.options)?;
        self.interpreter = Interpreter::new(lowered, None);
        if self.model.has_variables {
            self.tflite = None;
        }
        Ok(())
    }

    pub fn take_up(&mut self, kept: &Kept) {
        self.carrier.take_up(&kept.values);
        self.interpreter.take_up(&kept.tensors);
        if self.carrier.has_state()
            && (self.model.format == Format::Onnx || kept.oracle == Some(Oracle::Interpreter))
        {
            self.choice = self.choice.or(kept.oracle);
        }
    }

    pub fn hand_on(&self, kept: &mut Kept) {
        if !self.carrier.has_state() {
            return;
        }
        self.carrier.hand_on(&mut kept.values);
        self.interpreter.hand_on(&mut kept.tensors);
        if self.choice == Some(Oracle::Interpreter) {
            kept.oracle = self.choice;
        } else if self.session.is_some() {
            kept.oracle = Some(Oracle::Onnxruntime);
        }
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
        if self.model.format == Format::Tflite {
            if let Some((name, outputs)) = progress("running the reference", || self.ask_tflite(&inputs))? {
                return Ok((name, self.carrier.outputs(outputs)));
            }
        } else if self.choice != Some(Oracle::Interpreter) {
            // A library that does not load is never passed over.
            Runtime::find()?;
            // The interpreter cannot take over in the middle of a stream.
            let is_committed = self.choice.is_some() || (self.session.is_some() && self.carrier.has_state());
            match progress("running ONNX Runtime", || self.ask_runtime(&inputs)) {
                Err(error) if !is_committed => terminal::note(error),
                answer => return answer,
            }
            // A runtime that cannot open the model is not asked again.
            self.choice = (self.carrier.has_state() || self.session.is_none()).then_some(Oracle::Interpreter);
        }
        let outcome = progress("interpreting", || self.interpreter.run(parameters))?;
        Ok((INTERPRETER.into(), execute::outputs(outcome)?))
    }

    /// `None` leaves it to the interpreter. The package that answers the first call answers all.
    fn ask_tflite(&mut self, inputs: &[Data]) -> Result<Option<(String, Vec<Data>)>> {
        if let Some(session) = &mut self.tflite {
            return Ok(Some((session.title(), session.run(inputs, self.timeout)?)));
        }
        let all =
            [(Oracle::TfliteMicro, tflite_reference::MICRO), (Oracle::Litert, tflite_reference::LITERT)];
        for (_, package) in
            all.into_iter().filter(|(oracle, _)| self.choice.is_none_or(|choice| choice == *oracle))
        {
            let first = tflite_reference::Session::oracle(package, self.model, self.options)
                .and_then(|mut session| Ok((session.run(inputs, self.timeout)?, session)));
            match first {
                Ok((outputs, session)) => {
                    session.notes().into_iter().for_each(terminal::note);
                    let title = session.title();
                    self.tflite = Some(session);
                    return Ok(Some((title, outputs)));
                }
                Err(error) if self.choice.is_some() => return Err(error),
                Err(error) => terminal::note(error),
            }
        }
        self.choice = Some(Oracle::Interpreter);
        Ok(None)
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

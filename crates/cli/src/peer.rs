//! The runtime that `bench` times beside the C: ONNX Runtime, or LiteRT.

use kilnc_host::onnxruntime::{Loaded, Runtime};
use kilnc_host::tflite_reference::Session;
use kilnc_ir::Result;
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::model::{Format, Model};
use std::time::Duration;

pub enum Peer<'a> {
    OnnxRuntime { name: String, session: Loaded<'a>, inputs: Vec<Data> },
    Litert { session: Session, timeout: Duration },
}

impl<'a> Peer<'a> {
    pub fn open(
        model: &'a Model,
        options: &Options,
        inputs: Vec<Data>,
        timeout: Duration,
    ) -> Result<Peer<'a>> {
        match model.format {
            Format::Onnx => {
                let runtime = Runtime::find()?.ok_or_else(Runtime::missing)?;
                let session = runtime.tuned(model, options.back.threads)?;
                Ok(Peer::OnnxRuntime { name: runtime.name(), session, inputs })
            }
            Format::Tflite => {
                let mut session = Session::tuned(model, options)?;
                session.feed(&inputs)?;
                // Python must have started before the C is timed, or the two would share the machine.
                session.time(1, timeout)?;
                Ok(Peer::Litert { session, timeout })
            }
        }
    }

    pub fn name(&self) -> String {
        match self {
            Peer::OnnxRuntime { name, .. } => name.clone(),
            Peer::Litert { session, .. } => session.title(),
        }
    }

    /// Adds the seconds of one run to the samples, for each batch of runs in about `seconds`.
    pub fn sample(&mut self, seconds: f64, samples: &mut Vec<f64>) -> Result<()> {
        match self {
            Peer::OnnxRuntime { session, inputs, .. } => {
                time_batches(session.timer(inputs)?, seconds, samples)
            }
            Peer::Litert { session, timeout } => {
                time_batches(|runs| session.time(runs, *timeout), seconds, samples)
            }
        }
    }
}

/// Chooses the size of a batch as `driver.c` does.
fn time_batches(
    mut timer: impl FnMut(u64) -> Result<f64>,
    seconds: f64,
    samples: &mut Vec<f64>,
) -> Result<()> {
    let mut runs = 1;
    let mut spent = 0.0;
    timer(1)?;
    while timer(runs)? * (runs as f64) < seconds / 20.0 {
        runs *= 2;
    }
    while spent < seconds {
        let each = timer(runs)?;
        samples.push(each);
        spent += each * runs as f64;
    }
    Ok(())
}

//! What `verify` and `run` share on a data set: its flags, the calls of the C, and the count of right answers.

use crate::inputs::FileFlags;
use crate::terminal::{self, Counter};
use clap::Args;
use kilnc_host::arrays::{Array, has_extension};
use kilnc_host::classes::{self, Class};
use kilnc_host::data_set::{DataSet, Request, Sample, holds_several};
use kilnc_host::execute::{self, Executable};
use kilnc_host::marshal::Call;
use kilnc_host::{calls, fit};
use kilnc_ir::{Error, Port, Program, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::{Dim, ValueInfo};
use kilnc_pipeline::Options;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Calls share a process, which takes longer to start than a small model to run. Their number doubles up to these.
const GROUP_CALLS: usize = 512;
const GROUP_BYTES: usize = 4 << 20;
const GROUP_TIME: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(next_help_heading = "A data set")]
pub struct DataFlags {
    /// Samples: a .npy or .npz file of arrays with a leading sample axis, or a folder of such arrays, of single
    /// samples, or of a subfolder for each class
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The class of each sample: a .npy file, or an array of --data [default: the array labels, label or y]
    #[arg(long, value_name = "FILE")]
    labels: Option<String>,
    /// The output that predicts the labels [default: the first]
    #[arg(long, value_name = "NAME")]
    label_output: Option<String>,
}

impl DataFlags {
    pub fn is_set(&self) -> bool {
        self.data.is_some() || self.labels.is_some()
    }

    /// The data set, if these flags name one or an input's file holds more than one call can take.
    pub fn open(&self, files: &FileFlags, model: &Interface, options: &Options) -> Result<Option<DataSet>> {
        let called = calls::as_called(model, options);
        let given = Vec::from_iter(files.files(&called)?.into_iter().map(|file| file.map(Array::in_file)));
        let is_several = |(array, input): (&Option<Array>, &ValueInfo)| {
            let reader = array
                .as_ref()
                .filter(|array| has_extension(&array.file, "npy"))
                .and_then(|array| array.open().ok());
            reader.is_some_and(|reader| holds_several(&reader.shape, input))
        };
        let is_implied =
            !calls::has_state(model, options) && given.iter().zip(&called.inputs).any(is_several);
        if !self.is_set() && !is_implied {
            return Ok(None);
        }
        let pinned_batch = |input: &ValueInfo| {
            let first = input.declared.as_ref()?.innermost().1?.first()?;
            let name = if let Dim::Named(name) = first { name.clone() } else { format!("{}:0", input.name) };
            fit::pinned_size(model, options, &name).map(|size| size as usize)
        };
        let pinned_batches = called.inputs.iter().map(pinned_batch).collect();
        let request =
            Request { path: self.data.as_deref(), given, labels: self.labels.as_deref(), pinned_batches };
        DataSet::open(called, request).map(Some)
    }

    pub fn accuracy<'a>(&self, program: &'a Program) -> Result<Accuracy<'a>> {
        let is_wanted = |port: &Port| self.label_output.as_ref().is_none_or(|name| port.name == *name);
        let position = program.outputs.iter().position(is_wanted).ok_or_else(|| {
            let names = Vec::from_iter(program.outputs.iter().map(|port| format!("'{}'", port.name)));
            Error::new("--label-output names no output of the model")
                .remedy(format!("its outputs are {}", names.join(", ")))
        })?;
        Ok(Accuracy { port: &program.outputs[position], position, right: 0, total: 0 })
    }
}

#[derive(Clone)]
pub struct Accuracy<'a> {
    port: &'a Port,
    position: usize,
    pub right: u64,
    pub total: u64,
}

impl Accuracy<'_> {
    /// Gives the predictions; none for a sample without labels.
    pub fn count(&mut self, sample: &Sample, outputs: &[Data]) -> Result<Vec<Class>> {
        let Some(labels) = &sample.labels else { return Ok(Vec::new()) };
        let pairs = classes::pairs(self.port, &outputs[self.position], labels)?;
        self.right += pairs.iter().filter(|(predicted, label)| predicted == label).count() as u64;
        self.total += pairs.len() as u64;
        Ok(pairs.into_iter().map(|pair| pair.0).collect())
    }
}

pub fn share(part: u64, whole: u64) -> String {
    // Rounded down, so that only the whole reads as 100%.
    let hundredths = part * 10_000 / whole.max(1);
    format!(
        "{}.{:02}% ({} of {})",
        hundredths / 100,
        hundredths % 100,
        terminal::exact(part),
        terminal::exact(whole)
    )
}

/// Calls the C on `first` and then on the rest of the data, and shows each sample to `visit` with its outputs.
pub fn each(
    executable: &Executable,
    first: Sample,
    data: DataSet,
    mut visit: impl FnMut(&Sample, Vec<Data>) -> Result<()>,
) -> Result<()> {
    let program = executable.program;
    let batch = data.batch.unwrap_or(1);
    let mut counter = Counter::new(data.samples());
    let buffers = [Port::buffers_of(&program.inputs), Port::buffers_of(&program.outputs)].concat();
    let mut rest = std::iter::once(Ok(first)).chain(data);
    let mut most = 1;
    let mut done = 0;
    loop {
        let mut samples = Vec::new();
        let mut calls = Vec::new();
        let mut bytes = 0usize;
        let start = Instant::now();
        while samples.len() < most
            && bytes < GROUP_BYTES
            && let Some(sample) = rest.next().transpose()?
        {
            let call = Call::new(program, &sample.inputs).map_err(|error| error.at(&sample.name))?;
            bytes = buffers.iter().try_fold(bytes, |sum, buffer| {
                call.dims.bytes(buffer).map(|size| sum.saturating_add(size))
            })?;
            samples.push(sample);
            calls.push(call);
        }
        let Some(first) = samples.first() else { return Ok(()) };
        let place = || {
            if calls.len() == 1 {
                first.name.clone()
            } else {
                format!("one of {} calls from {}", calls.len(), first.name)
            }
        };
        for (sample, outcome) in
            samples.iter().zip(executable.run_all(&calls).map_err(|error| error.at(place()))?)
        {
            execute::outputs(outcome)
                .and_then(|outputs| visit(sample, outputs))
                .map_err(|error| error.at(&sample.name))?;
            done += batch;
            counter.show(done);
        }
        most = if start.elapsed() < GROUP_TIME { GROUP_CALLS.min(2 * most) } else { most };
    }
}

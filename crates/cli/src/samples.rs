//! What `verify` and `run` share on a data set: its flags, the calls of the C, and the count of right answers.

use crate::inputs::FileFlags;
use crate::terminal::{self, Counter};
use clap::Args;
use kilnc_host::arrays::Array;
use kilnc_host::class_names::ClassNames;
use kilnc_host::classes::{self, Class};
use kilnc_host::data_set::{DataSet, Request, Sample};
use kilnc_host::execute::{self, Executable};
use kilnc_host::file_kind::FileKind;
use kilnc_host::marshal::Call;
use kilnc_host::reading::Parameter;
use kilnc_host::{calls, long_array, stack};
use kilnc_ir::{Error, Port, Program, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Calls share a process, which takes longer to start than a small model to run. Their number doubles up to these.
const GROUP_CALLS: usize = 512;
const GROUP_BYTES: usize = 4 << 20;
const GROUP_TIME: Duration = Duration::from_millis(500);
/// How many labels are named that the model never predicts.
const NOTED_LABELS: usize = 5;

#[derive(Args)]
#[command(next_help_heading = "A data set")]
pub struct DataFlags {
    /// Samples: a table (.csv, .tsv, .txt), a recording (.wav), a .npy or .npz file of arrays with a leading sample
    /// axis, or a folder of such arrays, of single samples, or of a subfolder for each class
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The class of each sample: a table or a .npy file, a column or an array of --data, or none [default: the one
    /// named labels, label or y, or the column class or target]
    #[arg(long, value_name = "FILE")]
    labels: Option<String>,
    /// The names of the classes in the model's order, for labels that are names: a list with commas, or a file with
    /// one on each line
    #[arg(long, value_name = "NAMES")]
    classes: Option<String>,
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
        let given = files.files(&calls::as_called(model, options))?;
        let reading = files.reading.reading();
        let has_untyped = given.iter().flatten().any(|file| FileKind::of(file).is_untyped());
        // With state, a new first axis or whole hops are consecutive calls, which `verify` follows one by one.
        let is_several = |(file, input): (&Option<&Path>, Parameter)| {
            let array = file.filter(|file| file.is_file() && FileKind::of(file) == FileKind::Npy);
            let Some(Ok(reader)) = array.map(|file| Array::in_file(file).open()) else { return false };
            if !long_array::is_recording(&reader.shape, &input, &reading) {
                let rank = input.extents.as_ref().map_or(0, Vec::len);
                let is_calls = reader.shape.len() > rank || input.takes_whole_hops_of(&reader.shape);
                return stack::holds_several(&reader.shape, &input.info) && !(input.has_state && is_calls);
            }
            reading.hop.is_some() || !input.takes_whole_hops_of(&reader.shape)
        };
        let has_several = given.iter().zip(Parameter::all_of(model, options)).any(is_several);
        if !self.is_set() && !has_untyped && !has_several {
            return Ok(None);
        }
        let request = Request { path: self.data.as_deref(), given, labels: self.labels.as_deref(), reading };
        let data = DataSet::open(model, options, request)?;
        if !self.is_set() && has_untyped && data.samples() == 1 {
            return Ok(None);
        }
        data.notes.iter().for_each(terminal::note);
        Ok(Some(data))
    }

    pub fn accuracy<'a>(&self, program: &'a Program) -> Result<Accuracy<'a>> {
        let is_wanted = |port: &Port| self.label_output.as_ref().is_none_or(|name| port.name == *name);
        let position = program.outputs.iter().position(is_wanted).ok_or_else(|| {
            let names = Vec::from_iter(program.outputs.iter().map(|port| format!("'{}'", port.name)));
            Error::new("--label-output names no output of the model")
                .remedy(format!("its outputs are {}", names.join(", ")))
        })?;
        let port = &program.outputs[position];
        let names = ClassNames::new(program, port, self.classes.as_deref())?;
        let (stated, predicted) = Default::default();
        Ok(Accuracy { port, position, names, stated, predicted, right: 0, total: 0 })
    }
}

#[derive(Clone)]
pub struct Accuracy<'a> {
    port: &'a Port,
    position: usize,
    names: ClassNames,
    /// The names among the labels and among the predictions, if nothing lists the classes.
    stated: BTreeSet<Vec<u8>>,
    predicted: BTreeSet<Vec<u8>>,
    pub right: u64,
    pub total: u64,
}

impl Accuracy<'_> {
    /// Gives the predictions; none for a sample without labels.
    pub fn count(&mut self, sample: &Sample, outputs: &[Data]) -> Result<Vec<Class>> {
        let Some(labels) = &sample.labels else { return Ok(Vec::new()) };
        if !sample.is_judged {
            return Ok(Vec::new());
        }
        let labels = self.names.resolve(sample, labels)?;
        let pairs = classes::pairs(self.port, &outputs[self.position], &labels)?;
        if !self.names.are_known() {
            for pair in &pairs {
                if let (Class::Name(predicted), Class::Name(label)) = pair {
                    self.predicted.insert(predicted.clone());
                    self.stated.insert(label.clone());
                }
            }
        }
        self.right += pairs.iter().filter(|(predicted, label)| predicted == label).count() as u64;
        self.total += pairs.len() as u64;
        Ok(pairs.into_iter().map(|pair| pair.0).collect())
    }

    /// A label that the model spells in another way would only lower the accuracy.
    pub fn note_unpredicted(&self) {
        for label in self.stated.difference(&self.predicted).take(NOTED_LABELS) {
            let label = kilnc_ir::escape(&String::from_utf8_lossy(label));
            terminal::note(format!("the model never predicts the label '{label}'; check its spelling"));
        }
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
    let mut rest = std::iter::once(Ok(first)).chain(data).peekable();
    // The state is reset between processes, so a recording starts a group.
    let starts_anew = |next: &Result<Sample>| next.as_ref().is_ok_and(|sample| sample.starts_anew);
    let mut most = 1;
    let mut done = 0;
    loop {
        let mut samples = Vec::new();
        let mut calls = Vec::new();
        let mut bytes = 0usize;
        let start = Instant::now();
        while samples.len() < most
            && bytes < GROUP_BYTES
            && let Some(sample) = rest.next_if(|next| samples.is_empty() || !starts_anew(next)).transpose()?
        {
            if sample.starts_anew {
                executable.reset()?;
            }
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

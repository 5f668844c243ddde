//! Reads a case, and judges what it gave.
//!
//! This is stricter than `kilnc verify`. Besides a tolerance, a folder's `data.json` may hold `flags` for the
//! compiler, `refused` (text that the compiler's refusal must hold) and `fault` (the status that a run must
//! give, or one for each data set, as `A | ok`). The data sets of a model with state are consecutive calls.

use crate::setup::Stage;
use clap::Parser;
use kilnc_cli::ModelFlags;
use kilnc_codegen::Target;
use kilnc_host::execute::{self, Interpreter, Outcome};
use kilnc_host::tolerance::Tolerance;
use kilnc_host::{calls, compare, files, fit};
use kilnc_ir::{Error, ErrorKind, Program, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::entries::Models;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::{Compiled, Options, stages};
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};

/// The folders at or below `root` that hold a `model.onnx` or a `model.tflite`, in order.
pub fn cases(root: &Path) -> Vec<PathBuf> {
    if model_in(root).exists() {
        return vec![root.to_owned()];
    }
    let mut folders: Vec<PathBuf> =
        root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    folders.sort();
    folders.iter().flat_map(|folder| cases(folder)).collect()
}

fn model_in(folder: &Path) -> PathBuf {
    let tflite = folder.join("model.tflite");
    if tflite.exists() { tflite } else { folder.join("model.onnx") }
}

pub fn name(case: &Path) -> String {
    case.file_name().unwrap_or_default().to_string_lossy().into()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    flags: Vec<String>,
    refused: Option<String>,
    fault: Option<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    flags: ModelFlags,
}

pub struct Case {
    pub program: Program,
    pub data_sets: Vec<DataSet>,
    options: Options,
    tolerance: Tolerance,
}

pub struct DataSet {
    name: String,
    pub inputs: Vec<Data>,
    /// The outputs, or the name of the status that the call must end with.
    expected: Result<Vec<Data>, String>,
}

impl Case {
    /// Gives `None` for a case that is refused as it must be, which leaves nothing to run.
    pub fn load(folder: &Path) -> Result<Option<Case>> {
        let path = model_in(folder);
        let settings: Settings = match fs::read(folder.join("data.json")) {
            Ok(text) => serde_json::from_slice(&text).map_err(Error::new)?,
            Err(_) => Settings::default(),
        };
        let flags = Flags::try_parse_from(&settings.flags).map_err(Error::new)?.flags;
        let options = flags.options(Target::portable())?;
        if let Some(cause) = &settings.refused {
            return match Model::load(&path, &options.part)
                .and_then(|model| Compiled::from_models(&Models::of(model, &options), &options))
            {
                Err(error) if error.kind() == ErrorKind::Refused && error.to_string().contains(cause) => {
                    Ok(None)
                }
                Err(error) => Err(error.at(format!("expected a refusal that holds \"{cause}\""))),
                Ok(_) => Err(Error::mismatch("it compiled, but must be refused")),
            };
        }

        let tolerance = Tolerance { strict: true, ..Tolerance::default() }.or_beside(&path)?;
        let model = Model::load(&path, &options.part)?;
        let called = calls::as_called(&model, &options);
        let faults = settings.fault.as_deref().unwrap_or("ok").split(" | ").cycle();
        let mut data_sets = Vec::new();
        for (set, fault) in files::data_sets(folder).iter().zip(faults) {
            let expected =
                if fault == "ok" { Ok(files::read_outputs(set, &called)?) } else { Err(fault.into()) };
            data_sets.push(DataSet { name: name(set), inputs: files::read_inputs(set, &called)?, expected });
        }
        if data_sets.is_empty() {
            return Err(Error::new("the case has no test data"));
        }
        let inputs = Vec::from_iter(data_sets.iter().map(|set| set.inputs.as_slice()));
        let options = fit::with_capacities(&model, &options, &inputs);
        let (program, _) = stages::lower(&model, &options)?;
        Ok(Some(Case { program, data_sets, options, tolerance }))
    }

    pub fn options_for(&self, target: &'static Target, threads: usize) -> Options {
        let mut options = self.options.clone();
        options.back.target = target;
        options.back.threads = threads;
        // Most cases are far too small for threads to pay.
        options.back.threads_share_all_work = true;
        options
    }

    pub fn interpret(&self, stage: Stage) -> Result<()> {
        let judge = |mut interpreter: Interpreter| {
            self.data_sets.iter().try_for_each(|set| self.judge(set, interpreter.run(&set.inputs)?))
        };
        match stage {
            Stage::Lowered => judge(Interpreter::new(&self.program, None)),
            Stage::Optimized(target) => {
                let optimized = stages::optimize(self.program.clone(), &self.options_for(target, 1))?;
                judge(Interpreter::new(&optimized.program, None))
            }
            Stage::Loops { target, threads } => {
                let options = self.options_for(target, threads);
                let optimized = stages::optimize(self.program.clone(), &options)?;
                let plan = stages::plan(&optimized, &options)?;
                judge(Interpreter::new(&optimized.program, Some(&plan)))
            }
        }
    }

    pub fn judge(&self, set: &DataSet, outcome: Outcome) -> Result<()> {
        let expected = match (&set.expected, &outcome) {
            (Ok(outputs), _) => outputs,
            (Err(fault), Err(status)) if format!("{status:?}") == *fault => return Ok(()),
            (Err(fault), Err(status)) => {
                return Err(Error::mismatch(format!("it gives {status:?}, not {fault}")));
            }
            (Err(fault), Ok(_)) => return Err(Error::mismatch(format!("it ran, but must give {fault}"))),
        };
        let got = execute::outputs(outcome)?;
        let distances = compare::outputs(&self.program, &got, expected, &self.tolerance);
        for (port, distance) in self.program.outputs.iter().zip(distances) {
            if let Some(fault) = distance.fault {
                return Err(Error::mismatch(format!("{}, '{}': {fault}", set.name, port.name)));
            }
        }
        Ok(())
    }
}

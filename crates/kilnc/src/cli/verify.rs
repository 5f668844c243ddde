//! `kilnc verify`.

use super::flags::{BuildFlags, ModelFlags, nonnegative};
use super::inputs::{FileFlags, RandomFlags};
use super::terminal::{self, progress};
use crate::error::{Error, Result};
use crate::host::execute::{self, Executable};
use crate::host::onnxruntime::{HOW_TO_GET, Runtime};
use crate::host::tolerance::Tolerance;
use crate::host::{compare, files, fit};
use crate::options::Options;
use crate::pipeline;
use clap::{Args, ValueEnum};
use kilnc_codegen::Target;
use kilnc_ir::Program;
use kilnc_onnx::Model;
use kilnc_onnx::data::Data;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    /// The ONNX file
    model: PathBuf,
    /// Build with the address and undefined-behaviour sanitizers
    #[arg(long)]
    sanitize: bool,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    reference: ReferenceFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    random: RandomFlags,
    #[command(flatten)]
    build: BuildFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
struct ReferenceFlags {
    /// A folder of input_N.pb and output_N.pb, or of test_data_set_N folders [default: beside the model]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["input", "seed", "input_range"])]
    test_data_dir: Option<PathBuf>,
    /// Take only the inputs from the test data
    #[arg(long)]
    test_data_inputs_only: bool,
    /// What computes the expected outputs [default: the test data, else onnxruntime, else interpreter]
    #[arg(long, value_enum)]
    runtime: Option<Oracle>,
    /// The allowed error, as a share of each expected value [default: 1e-3]
    #[arg(long, value_parser = nonnegative)]
    rtol: Option<f64>,
    /// The allowed error on top of that; steps for quantised integers [default: 1e-4 of the largest value]
    #[arg(long, value_parser = nonnegative)]
    atol: Option<f64>,
    /// Allow this many units in the last place instead
    #[arg(long, value_name = "N")]
    max_ulp: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Oracle {
    /// ONNX Runtime, on the graph as written
    Onnxruntime,
    /// kilnc's interpreter, on the IR before optimisation
    Interpreter,
}

/// One set of inputs.
struct Trial {
    source: String,
    inputs: Vec<Data>,
    expected: Option<Vec<Data>>,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let options = arguments.flags.options(Target::Portable)?;
    let model = Model::load(&arguments.model)?;
    let ReferenceFlags { rtol, atol, max_ulp, runtime, .. } = arguments.reference;
    let tolerance = Tolerance { rtol, atol, max_ulp, ..Tolerance::default() }.or_beside(&arguments.model)?;
    let trials = trials(&arguments, &model, &options)?;

    let samples: Vec<&[Data]> = trials.iter().map(|trial| &trial.inputs[..]).collect();
    // The C that `compile` would write is the one to check, so dimensions stay open wherever they can.
    let (roomy, pinned) = (fit::roomy(&model, &options, &samples), fit::pinned(&model, &options, &samples));
    let lowered = super::lower(&model, &roomy).or_else(|error| {
        let lowered = super::lower(&model, &pinned).map_err(|_| error.clone())?;
        terminal::say(format!("note: sizes are pinned to those of the data, because of this:\n{error}"));
        Ok::<_, Error>(lowered)
    })?;
    let program = super::optimize(lowered.clone())?;
    let executable = progress("building the C", || {
        let code = pipeline::generate(&program, &options)?;
        Executable::build(&program, &code, &options.back, &arguments.build.toolchain(arguments.sanitize))
    })?;

    let mut faults = Vec::new();
    for Trial { source, inputs, expected } in trials {
        let got = progress("running", || executable.run(&inputs)).and_then(execute::outputs);
        let got = got.map_err(|error| error.at(&source))?;
        let (reference, expected) = match expected {
            Some(expected) => (format!("the test data in {source}"), expected),
            None => {
                let (name, expected) = consult(runtime, &model, &lowered, &inputs)?;
                (format!("{name}, on {source}"), expected)
            }
        };
        let mut rows = Vec::new();
        let distances = compare::outputs(&lowered, &got, &expected, &tolerance);
        for ((port, got), distance) in program.outputs.iter().zip(&got).zip(distances) {
            let name = kilnc_onnx::escape(&port.name);
            let verdict = if distance.fault.is_some() { "WRONG" } else { "ok" };
            faults.extend(distance.fault.map(|fault| format!("output '{name}': {fault}")));
            let error = match distance.largest_error {
                0.0 if verdict == "ok" => "equal".into(),
                0.0 => String::new(),
                error => {
                    format!("largest error {error:.1e}, in values up to {:.1e}", distance.largest_magnitude)
                }
            };
            rows.push(vec![verdict.into(), name, compare::describe(got), error]);
        }
        let (target, table) = (options.back.target.name(), terminal::table("<<<<", &rows));
        terminal::say(format!("{target} C against {reference}\n{}", table.trim_end()));
    }
    match faults.is_empty() {
        true => Ok(()),
        false => {
            Err(Error::mismatch(format!("the C does not match its reference\n  {}", faults.join("\n  "))))
        }
    }
}

fn trials(arguments: &Arguments, model: &Model, options: &Options) -> Result<Vec<Trial>> {
    let ReferenceFlags { ref test_data_dir, test_data_inputs_only, runtime, .. } = arguments.reference;
    if !arguments.files.input.is_empty() {
        let inputs = arguments.files.read(model)?;
        return Ok(vec![Trial { source: "the given inputs".into(), inputs, expected: None }]);
    }
    let folders = match test_data_dir {
        Some(folder) => {
            Some(files::data_sets(folder)).filter(|sets| !sets.is_empty()).unwrap_or(vec![folder.clone()])
        }
        None if arguments.random.is_set() => Vec::new(),
        None => files::data_sets(arguments.model.parent().unwrap_or(Path::new(""))),
    };
    if folders.is_empty() {
        let inputs = arguments.random.generate(model, options)?;
        return Ok(vec![Trial { source: arguments.random.describe(), inputs, expected: None }]);
    }
    let has_outputs = !test_data_inputs_only && runtime.is_none();
    let trial = |folder: &PathBuf| {
        let inputs = files::read_inputs(folder, model)?;
        let expected = has_outputs.then(|| files::read_outputs(folder, model)).transpose()?;
        Ok(Trial { source: folder.display().to_string(), inputs, expected })
    };
    folders.iter().map(trial).collect()
}

/// The name of the reference that was used, and its outputs.
fn consult(
    choice: Option<Oracle>,
    model: &Model,
    lowered: &Program,
    inputs: &[Data],
) -> Result<(String, Vec<Data>)> {
    if choice != Some(Oracle::Interpreter) {
        let answer = match Runtime::find()? {
            Some(runtime) => {
                progress("running ONNX Runtime", || Ok((runtime.name(), runtime.oracle(model)?.run(inputs)?)))
            }
            None => Err(Error::system(format!("ONNX Runtime was not found; {HOW_TO_GET}"))),
        };
        match answer {
            Err(error) if choice.is_none() => terminal::say(format!("note: {error}")),
            answer => return answer,
        }
    }
    let outcome = progress("interpreting", || execute::interpret(lowered, inputs))?;
    Ok(("kilnc's own interpreter".into(), execute::outputs(outcome)?))
}

//! `kilnc verify`.

use crate::compatibility::InertFlags;
use crate::flags::{BuildFlags, ModelFlags, ModelPath, nonnegative};
use crate::inputs::{FileFlags, RandomFlags};
use crate::reference::{INTERPRETER, Oracle, Reference};
use crate::samples::{self, DataFlags};
use crate::survey::Survey;
use crate::terminal::{self, progress};
use clap::Args;
use kilnc_codegen::Target;
use kilnc_host::data_set::Sample;
use kilnc_host::execute::{self, Executable};
use kilnc_host::tolerance::{Distance, Tolerance};
use kilnc_host::{calls, compare, files, fit};
use kilnc_ir::Program;
use kilnc_ir::escape;
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_opt::Removed;
use kilnc_pipeline::Options;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::stages;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelPath,
    /// Build with the address and undefined-behaviour sanitizers
    #[arg(long)]
    sanitize: bool,
    /// Stop with success, before building, if the C file has this SHA-256
    #[arg(long, value_name = "HEX")]
    expected_checksum: Option<String>,
    /// Only so that a checksum can match one of `compile`
    #[arg(long, hide = true, requires = "expected_checksum")]
    truncate_weights_after: Option<usize>,
    #[command(flatten)]
    inert: InertFlags,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    reference: ReferenceFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    random: RandomFlags,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    build: BuildFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
struct ReferenceFlags {
    /// A folder of input_N.pb and output_N.pb, or of test_data_set_N folders [default: beside the model]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["input", "seed", "input_range", "data", "labels"])]
    test_data_dir: Option<PathBuf>,
    /// With state, how many consecutive calls get random inputs [default: 8, or enough to renew a window]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), conflicts_with_all = ["input", "test_data_dir", "data", "labels"])]
    calls: Option<u16>,
    /// Take only the inputs from the test data
    #[arg(long)]
    test_data_inputs_only: bool,
    /// What computes the expected outputs [default: the test data, else the format's runtime, else interpreter]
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
    /// --atol, as a multiple of the machine epsilon of each output's type
    #[arg(long, value_name = "N", value_parser = nonnegative, conflicts_with = "atol")]
    atol_eps: Option<f64>,
    /// Compare the result of every node, and name the first that leaves tolerance
    #[arg(long)]
    per_node_accuracy: bool,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    arguments.inert.explain();
    let (mut options, path) = (arguments.flags.options(Target::portable())?, arguments.model.get());
    options.back.truncate_weights_after = arguments.truncate_weights_after;
    let ReferenceFlags { rtol, atol, max_ulp, atol_eps, runtime, per_node_accuracy, .. } =
        arguments.reference;
    let mut model = Model::load(&path)?;
    let exact_steps = model.format == kilnc_pipeline::model::Format::Tflite
        && options.front.exact_requantization != Some(false);
    let tolerance =
        Tolerance { rtol, atol, max_ulp, atol_eps, exact_steps, ..Tolerance::default() }.or_beside(&path)?;
    let mut data = arguments.data.open(&arguments.files, &model, &options)?;
    let mut trials = match &mut data {
        Some(_) if per_node_accuracy => {
            return Err(Error::new("--per-node-accuracy takes one sample, not a data set")
                .remedy("give the worst sample with --input"));
        }
        Some(data) => data.take(1).collect::<Result<_>>()?,
        None => trials(&arguments, &model, &options)?,
    };
    let producers = if per_node_accuracy { model.expose_inner_values() } else { Default::default() };

    let lowered = lower_to_fit(&model, &options, &trials)?;
    let optimized = crate::optimize(lowered.clone(), &options)?;
    let code = progress("generating C", || stages::generate(&optimized, &options))?;
    if let Some(expected) = &arguments.expected_checksum {
        let checksum: String =
            Sha256::digest(&code.source).iter().map(|byte| format!("{byte:02x}")).collect();
        if checksum.eq_ignore_ascii_case(expected) {
            terminal::say("CHECKSUM: the C is the one expected, and was not run");
            return Ok(());
        }
        terminal::note(format!("the C has another checksum, {checksum}"));
    }
    let toolchain = arguments.build.toolchain(arguments.sanitize)?;
    let executable =
        progress("building the C", || Executable::build(&lowered, &code, &options.back, &toolchain))?;

    let mut reference = Reference::new(runtime, &model, &lowered, &options, toolchain.timeout)?;
    let (mut faults, mut judges) = (Vec::new(), BTreeSet::new());
    let first_inputs = trials[0].inputs.clone();
    if let Some(data) = data {
        let (mut survey, count) = (Survey::new(&lowered, arguments.data.accuracy(&lowered)?), data.samples());
        let takes_stored = runtime.is_none() && !arguments.reference.test_data_inputs_only;
        samples::each(&executable, trials.remove(0), data, |sample, got| {
            let (judge, expected) = match sample.expected.clone().filter(|_| takes_stored) {
                Some(expected) => ("the test data".into(), expected),
                None => reference.consult(&sample.inputs)?,
            };
            judges.insert(judge);
            survey.add(sample, &got, &expected, compare::outputs(&lowered, &got, &expected, &tolerance))
        })?;
        let (target, judges) = (options.back.target.name, Vec::from_iter(judges.clone()).join(" and "));
        terminal::say(format!("{target} C against {judges}, on {} samples", terminal::exact(count as u64)));
        faults = survey.show();
    }
    // Consecutive calls share one table, with each output's greatest error.
    let (count, is_stream, mut worst) = (trials.len(), !lowered.states.is_empty(), Vec::<Distance>::new());
    for (call, Sample { name: source, inputs, expected, .. }) in trials.into_iter().enumerate() {
        let place_of_call =
            if is_stream { format!("call {} of {count}, {source}", call + 1) } else { source.clone() };
        let got = progress("running", || executable.run(&inputs)).and_then(execute::outputs);
        let got = got.map_err(|error| error.at(&place_of_call))?;
        let (judge, place, expected) = match expected {
            Some(expected) => ("the test data".into(), " in", expected),
            None => reference.consult(&inputs).map(|(judge, outputs)| (judge, ", on", outputs))?,
        };
        let mut rows = Vec::new();
        let mut distances = compare::outputs(&lowered, &got, &expected, &tolerance);
        let is_right = distances.iter().all(|distance| distance.fault.is_none());
        let verdicts = Vec::from_iter(distances.iter().map(|distance| distance.fault.is_none()));
        let width = if is_right { 0 } else { "  WRONG".len() };
        if is_stream && is_right {
            for (distance, earlier) in distances.iter_mut().zip(&worst) {
                distance.largest_error = distance.largest_error.max(earlier.largest_error);
                distance.largest_magnitude = distance.largest_magnitude.max(earlier.largest_magnitude);
            }
            if call + 1 < count {
                worst = distances;
                continue;
            }
        }
        for ((port, got), distance) in lowered.outputs.iter().zip(&got).zip(distances) {
            let node = producers.get(&port.name).map(|node| escape(node));
            let error = summary(&distance);
            rows.push(vec![
                escape(&port.name),
                compare::describe(got),
                error,
                node.clone().unwrap_or_default(),
            ]);
            faults.extend(distance.fault.map(|fault| match node {
                Some(node) => format!("the first to leave tolerance is {node}: {fault}"),
                None => format!("output '{}': {fault}", escape(&port.name)),
            }));
        }
        let (target, table) = (options.back.target.name, terminal::table("<<<<", &rows));
        let source = if is_stream && is_right {
            format!("{count} consecutive calls, the last with {source}")
        } else {
            place_of_call
        };
        terminal::say(format!("{target} C against {judge}{place} {source}"));
        for (row, is_right) in table.lines().zip(verdicts) {
            let (label, colour) =
                if is_right { ("  ok", terminal::GREEN) } else { ("  WRONG", terminal::RED) };
            terminal::say_labelled(&format!("{label:width$}"), colour, row);
        }
        judges.insert(judge);
        if is_stream {
            break;
        }
    }
    if executable.machine.board().is_some() {
        terminal::say(crate::bench::footprint(
            &progress("counting", || executable.prepare(&first_inputs).and_then(|_| executable.footprint()))?,
            options.back.target,
        ));
    }
    faults.truncate(if per_node_accuracy { 1 } else { faults.len() });
    if !faults.is_empty() && runtime.is_none_or(|oracle| oracle == Oracle::Onnxruntime) {
        faults.extend(reference.saturation_hint());
    }
    let Removed { channels, subnormal_weights } = optimized.removed;
    if !faults.is_empty() && !options.exact_weights && channels + subnormal_weights > 0 {
        faults.push("zero or subnormal weights were left out, which shows on inputs that are huge or not finite; --exact-weights keeps them".into());
    }
    let is_self_check = judges.contains(INTERPRETER);
    let judges = Vec::from_iter(judges).join(" and ");
    if !faults.is_empty() {
        let error = Error::mismatch(format!("the C does not match its reference, {judges}"));
        return Err(faults.into_iter().fold(error, Error::note));
    }
    terminal::say(match is_self_check {
        true => format!(
            "self-check only: the C matches {judges}; no outside reference confirmed how kilnc reads the model"
        ),
        false => format!("verified: the C matches {judges}"),
    });
    Ok(())
}

/// The C that `compile` would write is the one to check, so dimensions stay open wherever they can.
pub fn lower_to_fit(model: &Model, options: &Options, trials: &[Sample]) -> Result<Program> {
    let samples: Vec<&[Data]> = trials.iter().map(|trial| &trial.inputs[..]).collect();
    let (open, pinned) =
        (fit::with_capacities(model, options, &samples), fit::pinned(model, options, &samples));
    crate::lower(model, &open).or_else(|error| {
        let lowered = (pinned.front != open.front).then(|| crate::lower(model, &pinned).ok()).flatten();
        let lowered = lowered.ok_or_else(|| error.clone())?;
        terminal::note(format!("sizes are pinned to those of the data, because of this:\n{error}"));
        Ok(lowered)
    })
}

pub fn summary(Distance { largest_error, largest_magnitude, fault }: &Distance) -> String {
    match (*largest_error, fault) {
        (0.0, None) => "equal".into(),
        (0.0, Some(_)) => String::new(),
        _ => format!("largest error {largest_error:.1e}, in values up to {largest_magnitude:.1e}"),
    }
}

fn trials(arguments: &Arguments, model: &Model, options: &Options) -> Result<Vec<Sample>> {
    let ReferenceFlags { ref test_data_dir, test_data_inputs_only, runtime, per_node_accuracy, .. } =
        arguments.reference;
    if !arguments.files.input.is_empty() {
        let trial = |inputs| Sample { name: "the given inputs".into(), inputs, expected: None, labels: None };
        return Ok(arguments.files.read(model, options)?.0.into_iter().map(trial).collect());
    }
    let folders = match test_data_dir.as_ref().map(|folder| arguments.model.resolve(folder)) {
        Some(folder) => {
            Some(files::data_sets(&folder)).filter(|sets| !sets.is_empty()).unwrap_or(vec![folder])
        }
        None if arguments.random.is_set() || arguments.reference.calls.is_some() => Vec::new(),
        None => files::data_sets(arguments.model.get().parent().unwrap_or(Path::new(""))),
    };
    if folders.is_empty() {
        let trial = |call: usize| {
            let inputs = arguments.random.generate(model, options, call)?;
            Ok(Sample { name: arguments.random.describe(), inputs, expected: None, labels: None })
        };
        return (0..arguments
            .reference
            .calls
            .map_or_else(|| calls::usual_count(model, options), usize::from))
            .map(trial)
            .collect();
    }
    let model = &calls::as_called(model, options);
    let has_outputs = !test_data_inputs_only && runtime.is_none() && !per_node_accuracy;
    let trial = |folder: &PathBuf| {
        let inputs = files::read_inputs(folder, model)?;
        let expected = has_outputs.then(|| files::read_outputs(folder, model)).transpose()?;
        Ok(Sample { name: folder.display().to_string(), inputs, expected, labels: None })
    };
    folders.iter().map(trial).collect()
}

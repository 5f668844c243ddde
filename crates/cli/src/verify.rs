//! `kilnc verify`.

use crate::comparison::Comparison;
use crate::compatibility::InertFlags;
use crate::flags::{BuildFlags, ModelFlags, ModelPath, nonnegative};
use crate::inputs::{FileFlags, RandomFlags};
use crate::reference::{INTERPRETER, Oracle, Reference};
use crate::samples::DataFlags;
use crate::terminal::{self, progress};
use clap::Args;
use kilnc_codegen::Target;
use kilnc_host::data_set::Sample;
use kilnc_host::execute::{self, Executable};
use kilnc_host::tolerance::Tolerance;
use kilnc_host::{calls, files};
use kilnc_ir::{Error, Result};
use kilnc_opt::{IdleWeights, Optimized, Removed};
use kilnc_pipeline::model::{Format, Model};
use kilnc_pipeline::{Options, stages};
use std::collections::BTreeMap;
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

impl ReferenceFlags {
    fn tolerance(&self, path: &Path, model: &Model, options: &Options) -> Result<Tolerance> {
        let ReferenceFlags { rtol, atol, max_ulp, atol_eps, .. } = *self;
        let exact_steps = model.format == Format::Tflite && options.front.exact_requantization != Some(false);
        Tolerance { rtol, atol, max_ulp, atol_eps, exact_steps, ..Tolerance::default() }.or_beside(path)
    }

    /// Whether the outputs in test data are the expected ones.
    fn takes_stored_outputs(&self) -> bool {
        self.runtime.is_none() && !self.test_data_inputs_only && !self.per_node_accuracy
    }
}

pub fn execute(arguments: Arguments) -> Result<()> {
    arguments.inert.explain();
    let mut options = arguments.flags.options(Target::portable())?;
    options.back.truncate_weights_after = arguments.truncate_weights_after;
    let path = arguments.model.get();
    let mut model = Model::load(&path, &options.part)?;
    let tolerance = arguments.reference.tolerance(&path, &model, &options)?;

    let mut data_set = arguments.data.open(&arguments.files, &model, &options)?;
    // Of a data set only the first sample is read now, and each other when its turn comes.
    let mut samples = match &mut data_set {
        Some(data_set) => vec![data_set.first()?],
        None => samples(&arguments, &model, &options)?,
    };
    let mut producers = BTreeMap::new();
    if arguments.reference.per_node_accuracy {
        if data_set.is_some() {
            return Err(Error::new("--per-node-accuracy takes one sample, not a data set")
                .remedy("give the worst sample with --input"));
        }
        producers = model.expose_inner_values();
    }

    let inputs = Vec::from_iter(samples.iter().map(|sample| sample.inputs.as_slice()));
    let lowered = crate::lower_to_run(&model, &options, &inputs)?;
    let optimized = crate::optimize(lowered.clone(), &options)?;
    let code = progress("generating C", || stages::generate(&optimized, &options))?;
    if let Some(expected) = &arguments.expected_checksum {
        let checksum = execute::checksum(&code);
        if checksum.eq_ignore_ascii_case(expected) {
            terminal::say("CHECKSUM: the C is the one expected, and was not run");
            return Ok(());
        }
        terminal::note(format!("the C has another checksum, {checksum}"));
    }
    let toolchain = arguments.build.toolchain(arguments.sanitize)?;
    let executable =
        progress("building the C", || Executable::build(&lowered, &code, &options.back, &toolchain))?;

    let mut comparison = Comparison {
        executable: &executable,
        target: options.back.target,
        reference: Reference::new(
            arguments.reference.runtime,
            &model,
            &lowered,
            &options,
            toolchain.timeout,
        )?,
        takes_stored_outputs: arguments.reference.takes_stored_outputs(),
        tolerance,
        producers,
        judges: Default::default(),
    };
    let first_inputs = samples[0].inputs.clone();
    let faults = match data_set {
        Some(rest) => comparison.of_data_set(samples.remove(0), rest, arguments.data.accuracy(&lowered)?)?,
        None if lowered.states.is_empty() => comparison.of_separate_calls(&samples)?,
        None => comparison.of_consecutive_calls(&samples)?,
    };
    if executable.machine.board().is_some() {
        executable.prepare(&first_inputs)?;
        let footprint = progress("counting", || executable.footprint())?;
        terminal::say(crate::bench::footprint(&footprint, options.back.target));
    }
    if faults.is_empty() {
        terminal::say(success(&comparison));
        return Ok(());
    }
    let hints = hints(&arguments.reference, &comparison.reference, &optimized, &options);
    Err(mismatch(&arguments.reference, &comparison, faults, hints))
}

fn success(comparison: &Comparison) -> String {
    let judges = comparison.judge_names();
    if comparison.judges.contains(INTERPRETER) {
        format!(
            "self-check only: the C matches {judges}; no outside reference confirmed how kilnc reads the model"
        )
    } else {
        format!("verified: the C matches {judges}")
    }
}

fn mismatch(
    flags: &ReferenceFlags,
    comparison: &Comparison,
    mut faults: Vec<String>,
    hints: Vec<String>,
) -> Error {
    if flags.per_node_accuracy {
        // The later nodes only inherit the error.
        faults.truncate(1);
    }
    let error = Error::mismatch(format!("the C does not match its reference, {}", comparison.judge_names()));
    faults.into_iter().chain(hints).fold(error, Error::note)
}

/// The known causes of a mismatch that is no fault of the C.
fn hints(
    flags: &ReferenceFlags,
    reference: &Reference,
    optimized: &Optimized,
    options: &Options,
) -> Vec<String> {
    let mut hints = Vec::new();
    if flags.runtime.is_none_or(|oracle| oracle == Oracle::Onnxruntime) {
        hints.extend(reference.saturation_hint());
    }
    if !options.part.cut_at.is_empty() && flags.takes_stored_outputs() {
        hints.push(
            "if test data has the outputs of the whole model, give --test-data-inputs-only with --cut-at"
                .into(),
        );
    }
    let Removed { channels, subnormal_weights } = optimized.removed;
    if options.idle_weights == IdleWeights::DropAll && channels + subnormal_weights > 0 {
        hints.push("--inexact-weights left out zero or subnormal weights, which shows on inputs that are huge or not finite".into());
    }
    hints
}

/// The calls to make: from the given files, else from test data, else random.
fn samples(arguments: &Arguments, model: &Model, options: &Options) -> Result<Vec<Sample>> {
    if !arguments.files.input.is_empty() {
        let (calls, _) = arguments.files.read(model, options)?;
        return Ok(calls.into_iter().map(|inputs| Sample::new("the given inputs".into(), inputs)).collect());
    }
    let flags = &arguments.reference;
    let asks_for_random = arguments.random.is_set() || flags.calls.is_some();
    let folders = match &flags.test_data_dir {
        Some(folder) => files::data_sets_or_itself(&arguments.model.resolve(folder)),
        None if asks_for_random => Vec::new(),
        None => files::data_sets(arguments.model.get().parent().unwrap_or(Path::new(""))),
    };
    if folders.is_empty() {
        let count = flags.calls.map_or_else(|| calls::usual_count(model, options), usize::from);
        return arguments.random.samples(model, options, count);
    }
    let called = calls::as_called(model, options);
    folders.iter().map(|folder| files::read_sample(folder, &called, flags.takes_stored_outputs())).collect()
}

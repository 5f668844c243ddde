//! `kilnc verify`.

use crate::comparison::{Comparison, judge_names};
use crate::compatibility::InertFlags;
use crate::entry_calls::{self, CallFlags};
use crate::flags::{BuildFlags, ModelFiles, ModelFlags, nonnegative};
use crate::inputs::{FileFlags, RandomFlags};
use crate::reference::{INTERPRETER, Oracle, Reference};
use crate::samples::DataFlags;
use crate::terminal::{self, progress};
use crate::verify_entries;
use clap::Args;
use kilnc_codegen::{KernelReport, Target};
use kilnc_host::data_set::Sample;
use kilnc_host::execute::{self, Executable};
use kilnc_host::node_values::NodeValues;
use kilnc_host::tolerance::Tolerance;
use kilnc_host::{calls, files};
use kilnc_ir::{Error, Program, Result};
use kilnc_opt::{IdleWeights, Optimized, Removed};
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::{self, Entry, Models};
use kilnc_pipeline::model::{Format, Model};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFiles,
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
    entry_calls: CallFlags,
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

/// With several entries, how many random calls are made of one that takes up its own state.
const REPEATED_CALLS: usize = 3;

pub fn execute(arguments: Arguments) -> Result<()> {
    arguments.inert.explain();
    let options = arguments.flags.options(Target::portable())?;
    for own in options.for_each_target() {
        let target = own.back.target;
        verify_target(&arguments, own).map_err(|error| options.blamed_on(target, error))?;
    }
    Ok(())
}

fn verify_target(arguments: &Arguments, mut options: Options) -> Result<()> {
    options.back.truncate_weights_after = arguments.truncate_weights_after;
    options.back.trace = arguments.reference.per_node_accuracy;
    let models = arguments.model.load_to_run(&mut options)?;
    let has_data_for_main = || {
        let beside = files::data_sets(arguments.model.first_path().parent().unwrap_or(Path::new("")));
        !arguments.files.input.is_empty() || !beside.is_empty() || arguments.flag_for_one_model().is_some()
    };
    if arguments.entry_calls.means_main(&models) && (models.entries.len() == 1 || has_data_for_main()) {
        verify_main(arguments, models, &options)
    } else {
        verify_entries(arguments, &models, &options)
    }
}

impl Arguments {
    fn flag_for_one_model(&self) -> Option<&'static str> {
        let flags = [
            ("--test-data-dir", self.reference.test_data_dir.is_some()),
            ("--per-node-accuracy", self.reference.per_node_accuracy),
            ("a data set", self.data.is_set()),
        ];
        flags.into_iter().find(|(_, is_given)| *is_given).map(|(flag, _)| flag)
    }
}

/// The C of all entries, ready to run.
struct Built<'a> {
    optimized: Vec<Entry<Optimized>>,
    executables: Vec<Executable<'a>>,
    /// Of the first entry.
    kernels: Vec<KernelReport>,
    timeout: Duration,
}

impl Built<'_> {
    fn node_values<'a>(&self, exposed: &'a Program, options: &Options) -> Result<NodeValues<'a>> {
        let plan = entries::plan(&self.optimized, options)?.remove(0);
        Ok(NodeValues::new(exposed, &self.optimized[0].item.program, plan, self.kernels.clone()))
    }
}

/// `None` if the C has the checksum that was expected.
fn build<'a>(
    arguments: &Arguments,
    lowered: &'a [Entry<Program>],
    options: &Options,
) -> Result<Option<Built<'a>>> {
    let optimized = crate::optimize_entries(lowered.to_vec(), options)?;
    let code = progress("generating C", || entries::generate(&optimized, options))?;
    if let Some(expected) = &arguments.expected_checksum {
        let checksum = execute::checksum(&code);
        if checksum.eq_ignore_ascii_case(expected) {
            terminal::say("CHECKSUM: the C is the one expected, and was not run");
            return Ok(None);
        }
        terminal::note(format!("the C has another checksum, {checksum}"));
    }
    let toolchain = arguments.build.toolchain(arguments.sanitize)?;
    let programs = Vec::from_iter(lowered.iter().map(|entry| entry.with(&entry.item)));
    let executables =
        progress("building the C", || Executable::build_all(&programs, &code, &options.back, &toolchain))?;
    Ok(Some(Built { optimized, executables, kernels: code.report.kernels, timeout: toolchain.timeout }))
}

fn verify_main(arguments: &Arguments, mut models: Models, options: &Options) -> Result<()> {
    let model = &mut models.entries[0].item;
    let tolerance = arguments.reference.tolerance(&arguments.model.first_path(), model, options)?;

    let mut data_set = arguments.data.open(&arguments.files, model, options)?;
    // Of a data set only the first sample is read now, and each other when its turn comes.
    let mut samples = match &mut data_set {
        Some(data_set) => vec![data_set.first()?],
        None => samples(arguments, model, options)?,
    };
    if arguments.reference.per_node_accuracy && data_set.is_some() {
        return Err(Error::new("--per-node-accuracy takes one sample, not a data set")
            .remedy("give the worst sample with --input"));
    }

    let inputs = Vec::from_iter(samples.iter().map(|sample| sample.inputs.as_slice()));
    let all_lowered = crate::lower_to_run(&models, options, &inputs)?;
    let Some(built) = build(arguments, &all_lowered, options)? else { return Ok(()) };
    // The C is built by now, so the further outputs reach only the references.
    let mut producers = BTreeMap::new();
    let mut exposed = None;
    if arguments.reference.per_node_accuracy {
        producers = models.entries[0].item.expose_inner_values();
        exposed = Some(crate::lower_to_run(&models, options, &inputs)?.remove(0).item);
    }
    let node_values = exposed.as_ref().map(|exposed| built.node_values(exposed, options)).transpose()?;
    let model = &models.entries[0].item;
    let lowered = exposed.as_ref().unwrap_or(&all_lowered[0].item);
    let executable = &built.executables[0];
    if all_lowered.len() > 1 {
        terminal::note("only the first signature is called; --call names others");
    }

    let mut comparison = Comparison {
        executable,
        options,
        reference: Reference::new(arguments.reference.runtime, model, lowered, options, built.timeout)?,
        takes_stored_outputs: arguments.reference.takes_stored_outputs(),
        tolerance,
        producers,
        node_values,
        judges: Default::default(),
    };
    let first_inputs = samples[0].inputs.clone();
    let faults = match data_set {
        Some(rest) => comparison.of_data_set(samples.remove(0), rest, arguments.data.accuracy(lowered)?)?,
        None if lowered.states.is_empty() => comparison.of_separate_calls(&samples)?,
        None => comparison.of_consecutive_calls(&samples)?,
    };
    if executable.machine.board().is_some() {
        executable.prepare(&first_inputs)?;
        let footprint = progress("counting", || executable.footprint())?;
        terminal::say(crate::bench::footprint(&footprint, options.back.target));
    }
    let hints = hints(&arguments.reference, &comparison.reference, &built.optimized[0].item, options);
    conclude(&arguments.reference, &comparison.judges, faults, hints)
}

fn verify_entries(arguments: &Arguments, models: &Models, options: &Options) -> Result<()> {
    if let Some(flag) = arguments.flag_for_one_model() {
        return Err(Error::new(format!("{flag} is for one model, and cannot go with --entry or --call"))
            .remedy("verify that model alone, or give inputs with --input"));
    }
    let flags = &arguments.reference;
    let lowered = crate::lower_entries(models, options)?;
    let order = arguments.entry_calls.order(&lowered)?;
    let mut given = None;
    if !arguments.files.input.is_empty() {
        given = Some(entry_calls::given_calls(&arguments.files, models, &lowered, &order, options)?);
    }
    let Some(built) = build(arguments, &lowered, options)? else { return Ok(()) };

    let oracle = verify_entries::oracle_for(&lowered, flags.runtime);
    let mut comparisons = Vec::new();
    for (entry, executable) in lowered.iter().zip(&built.executables) {
        let model = models.named(&entry.name);
        comparisons.push(entry.with(Comparison {
            executable,
            options,
            reference: Reference::new(oracle, model, &entry.item, options, built.timeout)?,
            takes_stored_outputs: false,
            tolerance: flags.tolerance(&arguments.model.first_path(), model, options)?,
            producers: BTreeMap::new(),
            node_values: None,
            judges: BTreeSet::new(),
        }));
    }
    let usual_repeats = if arguments.entry_calls.is_set() { 1 } else { REPEATED_CALLS };
    let repeats = flags.calls.map_or(usual_repeats, usize::from);
    let calls = verify_entries::Calls { models, options, order, repeats, given, random: &arguments.random };
    let faults = calls.compare(&mut comparisons)?;

    let mut judges = BTreeSet::new();
    let mut all_hints = BTreeSet::new();
    for (comparison, optimized) in comparisons.iter().zip(&built.optimized) {
        judges.extend(comparison.item.judges.iter().cloned());
        all_hints.extend(hints(flags, &comparison.item.reference, &optimized.item, options));
    }
    conclude(flags, &judges, faults, Vec::from_iter(all_hints))
}

/// Says that all is well, or else gives the faults as an error.
fn conclude(
    flags: &ReferenceFlags,
    judges: &BTreeSet<String>,
    mut faults: Vec<String>,
    hints: Vec<String>,
) -> Result<()> {
    let names = judge_names(judges);
    if faults.is_empty() && judges.contains(INTERPRETER) {
        terminal::say(format!(
            "self-check only: the C matches {names}; no outside reference confirmed how kilnc reads the model"
        ));
        return Ok(());
    }
    if faults.is_empty() {
        terminal::say(format!("verified: the C matches {names}"));
        return Ok(());
    }
    if flags.per_node_accuracy {
        // The later nodes only inherit the error.
        faults.truncate(1);
    }
    let error = Error::mismatch(format!("the C does not match its reference, {names}"));
    Err(faults.into_iter().chain(hints).fold(error, Error::note))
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
        None => files::data_sets(arguments.model.first_path().parent().unwrap_or(Path::new(""))),
    };
    if folders.is_empty() {
        let count = flags.calls.map_or_else(|| calls::usual_count(model, options), usize::from);
        return arguments.random.samples(model, options, count);
    }
    let called = calls::as_called(model, options);
    folders.iter().map(|folder| files::read_sample(folder, &called, flags.takes_stored_outputs())).collect()
}

//! `kilnc compile`.

use crate::compatibility::InertFlags;
use crate::flags::{ModelFiles, ModelFlags};
use crate::package::Package;
use crate::summary::summary;
use crate::terminal::{self, progress};
use crate::{inner_values, self_test, testbench};
use clap::{Args, ValueEnum};
use kilnc_codegen::Target;
use kilnc_ir::Program;
use kilnc_ir::{Error, Result};
use kilnc_opt::Optimized;
use kilnc_pipeline::entries::{self, Entry, Models};
use kilnc_pipeline::model::Model;
use kilnc_pipeline::output::{self, Outputs};
use kilnc_pipeline::{Compiled, Options, with_each_target};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    files: ModelFiles,
    /// The C file; the header and any weight file go beside it [default: the model's path, ending in .c; in _kilnc.c for a C array]
    output: Option<PathBuf>,
    /// The same, for use with --entry
    #[arg(long = "output", short, value_name = "FILE", conflicts_with = "output")]
    output_flag: Option<PathBuf>,
    /// What to write to the output path
    #[arg(long, value_enum, default_value_t = Emit::C)]
    emit: Emit,
    /// Write a folder that this tool takes as a library. The output path is that folder
    #[arg(long, value_enum, value_name = "TOOL", conflicts_with_all = ["emit", "emit_data_file", "emit_testbench"])]
    package: Option<Package>,
    /// Also write the interface, sizes, kernels and arena plan as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no summary
    #[arg(long, short)]
    quiet: bool,
    /// Write nothing, and print a hash of kilnc and of all that it would read
    #[arg(long, hide = true)]
    fingerprint: bool,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    inert: InertFlags,
    #[command(flatten)]
    extras: ExtraFlags,
}

#[derive(Args)]
#[command(next_help_heading = "More output")]
struct ExtraFlags {
    /// Put the constants in a second C file, whose name ends in _data.c
    #[arg(long, conflicts_with = "emit")]
    emit_data_file: bool,
    /// Cut each constant short, for reading: the C then does not build
    #[arg(long, value_name = "N")]
    truncate_weights_after: Option<usize>,
    /// Add a main() that runs the model once and prints its outputs
    #[arg(long, conflicts_with = "emit")]
    emit_testbench: bool,
    /// Put that main() in a file of its own
    #[arg(long, value_name = "FILE", conflicts_with = "emit")]
    testbench_file: Option<PathBuf>,
    /// What it prints: json, txt, txt-emmtrix or txt-emmtrix:ULPS
    #[arg(long, value_name = "FORMAT", default_value = "json", value_parser = testbench::format)]
    testbench_output_format: testbench::Format,
    /// Add NAME_self_test(), which checks the outputs for stored inputs, and the weights, on the device
    #[arg(long, conflicts_with_all = ["emit", "replaceable_weights"])]
    self_test: bool,
    /// Take its inputs from a folder of test data, instead of making them up
    #[arg(long, value_name = "DIR", requires = "self_test")]
    self_test_data: Option<PathBuf>,
    /// Write the declared and the inferred type of every value as JSON
    #[arg(long, value_name = "FILE")]
    shape_inference_json: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// C source and a header
    C,
    /// The optimised IR, as text for reading
    Ir,
    /// The loops of each kernel under its schedule, as text for reading
    Loops,
    /// Upstream MLIR: linalg on tensors
    Mlir,
}

impl Emit {
    pub fn extension(self) -> &'static str {
        match self {
            Emit::C => "c",
            Emit::Ir => "ir",
            Emit::Loops => "loops",
            Emit::Mlir => "mlir",
        }
    }
}

/// What is written of a program, and where.
pub struct Destination {
    pub emit: Emit,
    /// With one, `output` is its folder.
    pub package: Option<Package>,
    pub output: PathBuf,
    pub model_name: Option<String>,
    pub report: Option<PathBuf>,
    pub quiet: bool,
    /// The format of a testbench, and its file unless it follows the source.
    pub testbench: Option<(testbench::Format, Option<PathBuf>)>,
    /// Whether there is a self-test, and the folder of its inputs, if any.
    pub self_test: Option<Option<PathBuf>>,
    /// Further files, written together with the rest.
    pub attachments: Vec<(PathBuf, String)>,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let Arguments {
        files,
        output,
        output_flag,
        emit,
        package,
        report,
        quiet,
        fingerprint,
        flags,
        inert,
        extras,
    } = arguments;
    inert.explain();
    let mut options = flags.options(Target::portable())?;
    if let Some(package) = package {
        choose_defaults(package, &flags, &mut options)?;
    }
    let models = files.load(&options)?;
    if fingerprint {
        return terminal::print(&format!("{}\n", crate::fingerprint::of(&models, &options)?));
    }
    let output = match output.or(output_flag) {
        Some(path) => path,
        None if package.is_some() => {
            return Err(Error::new("--package needs the name of a folder").remedy("give it after the model"));
        }
        None => default_output(&models)?.with_extension(emit.extension()),
    };
    options.back.data_file = extras.emit_data_file;
    options.back.truncate_weights_after = extras.truncate_weights_after;
    let programs = crate::lower_entries(&models, &options)?;

    let mut attachments = Vec::new();
    if let Some(file) = extras.shape_inference_json {
        let path = models.main().and_then(|model| model.path.as_deref());
        let path = path.ok_or_else(|| needs_one_model("--shape-inference-json"))?;
        attachments.push((file, inner_values::shapes_json(path, &options)?));
    }
    let has_testbench = extras.emit_testbench || extras.testbench_file.is_some();
    let testbench = has_testbench.then_some((extras.testbench_output_format, extras.testbench_file));
    let model_name = flags.model_name;
    let has_example = package.is_some_and(Package::is_for_firmware) && suits_example(&programs[0], &options);
    let self_test = (extras.self_test || has_example).then_some(extras.self_test_data);
    write_programs(
        programs,
        Some(&models),
        options,
        Destination { emit, package, output, model_name, report, quiet, testbench, self_test, attachments },
    )
}

fn choose_defaults(package: Package, flags: &ModelFlags, options: &mut Options) -> Result<()> {
    if flags.target.is_empty() {
        options.set_target(package.default_targets())?;
    }
    // A board has no files, even where its target is `portable`.
    if package.is_for_firmware() {
        options.back.large_weight_threshold.get_or_insert(0);
    }
    Ok(())
}

/// The example of a package runs the self-test on a static arena.
fn suits_example(entry: &Entry<Program>, options: &Options) -> bool {
    let is_bounded = entry.item.dims.iter().all(|dim| !dim.is_unbounded());
    let has_weights_inside =
        options.back.large_weight_threshold == Some(0) && !options.back.replaceable_weights;
    entry.name.is_main
        && is_bounded
        && has_weights_inside
        && self_test::can_make_up_calls(&entry.item, options)
}

fn needs_one_model(flag: &str) -> Error {
    Error::new(format!("{flag} describes one model, and cannot go with --entry"))
        .remedy("compile each file alone for it")
}

/// The model's path. For a C array that would be the name of the array's own source or header.
fn default_output(models: &Models) -> Result<PathBuf> {
    let Some(model @ Model { path: Some(path), .. }) = models.main() else {
        return Err(Error::new("--entry needs the name of the C file").remedy("give --output FILE"));
    };
    if !model.is_c_array {
        return Ok(path.to_owned());
    }
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push("_kilnc.c");
    Ok(path.with_file_name(name))
}

/// The text of each entry, under its name if it has one.
fn texts_of<T>(entries: &[Entry<T>], texts: impl IntoIterator<Item = String>) -> String {
    let headed = |(entry, text): (&Entry<T>, String)| match &entry.name.entry {
        Some(name) => format!("# entry {name:?}\n{text}"),
        None => text,
    };
    Vec::from_iter(entries.iter().zip(texts).map(headed)).join("\n")
}

pub fn write_programs(
    programs: Vec<Entry<Program>>,
    models: Option<&Models>,
    mut options: Options,
    mut destination: Destination,
) -> Result<()> {
    destination.check(&programs[0], &options)?;
    let Destination { emit, package, quiet, .. } = destination;
    let output = destination.output.clone();
    let stem = output.file_stem().unwrap_or_default().to_string_lossy();
    let given_name = destination.model_name.clone();
    let is_renamed = given_name.is_none() && kilnc_codegen::check_model_name(&stem).is_err();
    options.back.model_name = given_name.clone().unwrap_or_else(|| kilnc_codegen::model_name_from(&stem));
    if emit == Emit::Loops {
        // Keys are only worked out for a file of schedules, and the text shows them.
        options.back.schedules.get_or_insert_default();
    }
    let mut outputs = Outputs::sparing(output::sources(models.into_iter().flat_map(Models::all), &options));
    let mut text = String::new();
    if emit == Emit::Mlir {
        // MLIR has optimisations of its own, and gets the program before ours.
        let function = given_name.as_deref().unwrap_or("model");
        text = kilnc_linalg::to_mlir(&programs[0].item, function, &options.custom.registry)?;
    }

    let needs_c = emit == Emit::C || destination.report.is_some();
    let mut of_targets = Vec::new();
    let mut first_summary = String::new();
    for (mut own, programs) in with_each_target(programs, &options) {
        if emit == Emit::Mlir && !needs_c {
            break;
        }
        let target = own.back.target;
        let blamed = |error| options.blamed_on(target, error);
        let optimized = crate::optimize_entries(programs, &own).map_err(blamed)?;
        if emit == Emit::Ir {
            text = texts_of(&optimized, optimized.iter().map(|entry| entry.item.program.to_string()));
        } else if emit == Emit::Loops {
            text = texts_of(&optimized, entries::plan(&optimized, &own)?.iter().map(ToString::to_string));
        }
        if needs_c {
            let compiled =
                destination.generate(&optimized, models, &mut own, &mut outputs).map_err(blamed)?;
            if of_targets.is_empty() && !quiet {
                first_summary = summary(models.and_then(Models::main), &optimized, &compiled.code, &own);
            }
            of_targets.push(compiled);
        }
    }
    let compiled = needs_c.then(|| Compiled::joined(of_targets));

    let mut paths = match (&compiled, package) {
        (Some(compiled), Some(package)) => {
            package.stage(compiled, destination.self_test.is_some(), &output, &mut outputs)?
        }
        (Some(compiled), None) if emit == Emit::C => compiled.stage(&output, &mut outputs)?,
        _ => outputs.stage(&output, text.as_bytes()).map(|()| vec![output.clone()])?,
    };
    if let (Some(path), Some(compiled)) = (destination.report, &compiled) {
        destination.attachments.push((path, kilnc_pipeline::report::json(&compiled.report)));
    }
    for (path, text) in destination.attachments {
        outputs.stage(&path, text.as_bytes())?;
        paths.push(path);
    }
    outputs.commit()?;

    if emit == Emit::C {
        warn_of_a_hidden_header(&paths[0]);
    }
    if !quiet {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        terminal::say(format!("wrote {}", names.join(", ")));
        if is_renamed && emit == Emit::C {
            let name = &options.back.model_name;
            terminal::note(format!("C cannot use the name '{stem}', so the symbols start with {name}"));
        }
        if let Some(compiled) = &compiled {
            terminal::say(crate::summary::with_list(first_summary, &compiled.report).trim_end());
        }
    }
    Ok(())
}

impl Destination {
    fn check(&self, first: &Entry<Program>, options: &Options) -> Result<()> {
        let for_main_alone = [
            ("--emit mlir", self.emit == Emit::Mlir),
            ("a testbench", self.testbench.is_some()),
            ("--self-test", self.self_test.is_some()),
        ];
        if let Some((flag, _)) = for_main_alone.iter().find(|(_, is_given)| *is_given && !first.name.is_main)
        {
            return Err(needs_one_model(flag));
        }
        let for_one_target = [
            ("--emit ir", self.emit == Emit::Ir),
            ("--emit loops", self.emit == Emit::Loops),
            ("--testbench-file", matches!(self.testbench, Some((_, Some(_))))),
        ];
        match for_one_target.iter().find(|(_, is_given)| *is_given && !options.further_targets.is_empty()) {
            Some((flag, _)) => {
                Err(Error::new(format!("{flag} describes one target, and --target has a list"))
                    .remedy("name one target for it"))
            }
            None => Ok(()),
        }
    }

    /// The C of one target, with any self-test and testbench.
    fn generate(
        &mut self,
        optimized: &[Entry<Optimized>],
        models: Option<&Models>,
        options: &mut Options,
        outputs: &mut Outputs,
    ) -> Result<Compiled> {
        let program = &optimized[0].item.program;
        if let (Some(data), Some(model)) = (&self.self_test, models.and_then(Models::main)) {
            let samples = self_test::samples(program, model, options, data.as_deref())?;
            for sample in &samples {
                outputs.spare(&sample.files)?;
            }
            options.back.self_test = progress("interpreting", || self_test::golden_calls(program, samples))?;
        }
        let mut compiled = progress("generating C", || Compiled::new(optimized, models, options))?;
        if let Some((format, file)) = &self.testbench {
            let main = testbench::generate(program, &compiled.code.report, &options.back.model_name, format)?;
            match file {
                Some(file) => self.attachments.push((file.clone(), main)),
                None => compiled.code.source += &format!("\n{main}"),
            }
        }
        Ok(compiled)
    }
}

/// `-I` puts a folder before the system's, and glibc's headers all include `<features.h>`.
fn warn_of_a_hidden_header(source: &Path) {
    const STANDARD: &str = "alloca assert complex ctype endian errno features fenv float inttypes limits locale \
        malloc math memory sched setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings threads \
        time unistd wchar";
    if let Some(stem) = STANDARD.split(' ').find(|&name| source.file_stem().is_some_and(|stem| stem == name))
    {
        let cause = format!("{stem}.h hides the C library's <{stem}.h> if its folder is on the include path");
        terminal::warn(&Error::new(cause).remedy("give the C file another name"));
    }
}

//! `kilnc compile`.

use super::flags::ModelFlags;
use super::terminal::{self, progress};
use crate::Compiled;
use crate::error::{Error, Result};
use crate::output::Outputs;
use clap::{Args, ValueEnum};
use kilnc_codegen::{Report, Target};
use kilnc_onnx::Model;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    /// The ONNX file
    model: PathBuf,
    /// The C file; the header and any weight file go beside it [default: the model's path, ending in .c]
    output: Option<PathBuf>,
    /// What to write to the output path
    #[arg(long, value_enum, default_value_t = Emit::C)]
    emit: Emit,
    /// Also write the interface, sizes, kernels and arena plan as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Emit {
    /// C source and a header
    C,
    /// The optimised IR, as text for reading
    Ir,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let extension = match arguments.emit {
        Emit::C => "c",
        Emit::Ir => "ir",
    };
    let output = arguments.output.clone().unwrap_or_else(|| arguments.model.with_extension(extension));
    let mut options = arguments.flags.options(Target::Portable)?;
    if arguments.flags.model_name.is_none() {
        let stem = output.file_stem().unwrap_or_default().to_string_lossy();
        options = options.model_name(kilnc_codegen::model_name_from(&stem));
    }

    let model = Model::load(&arguments.model)?;
    [&output]
        .into_iter()
        .chain(&arguments.report)
        .try_for_each(|path| spare_the_model(&arguments.model, path))?;
    let program = super::optimize(super::lower(&model, &options)?)?;
    let needs_c = arguments.emit == Emit::C || arguments.report.is_some();
    let compiled =
        needs_c.then(|| progress("generating C", || Compiled::new(&program, &options))).transpose()?;

    let mut outputs = Outputs::default();
    let mut paths = vec![output.clone()];
    match (arguments.emit, &compiled) {
        (Emit::C, Some(compiled)) => paths = compiled.stage(&output, &mut outputs)?,
        _ => outputs.stage(&output, program.to_string().as_bytes())?,
    }
    if let Some((path, compiled)) = arguments.report.as_ref().zip(compiled.as_ref()) {
        outputs.stage(path, compiled.report().as_bytes())?;
        paths.push(path.clone());
    }
    outputs.commit()?;

    if !arguments.quiet {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        terminal::say(format!("wrote {}", names.join(", ")));
        if let Some(compiled) = compiled {
            terminal::say(
                summary(&compiled.code.report, options.back.target, &options.back.model_name).trim_end(),
            );
        }
    }
    Ok(())
}

fn spare_the_model(model: &Path, output: &Path) -> Result<()> {
    let is_the_model =
        fs::canonicalize(output).is_ok_and(|output| fs::canonicalize(model).ok() == Some(output));
    match is_the_model
        || (output.is_file() && output.extension().is_some_and(|extension| extension == "onnx"))
    {
        true => Err(Error::refused(format!(
            "{} is a model and would be overwritten; name a C file",
            output.display()
        ))),
        false => Ok(()),
    }
}

/// Memory and work, in a few lines.
pub fn summary(report: &Report, target: Target, name: &str) -> String {
    let arena = report.arena_bytes.map_or_else(
        || format!("depends on open dimensions: call {name}_arena_bytes, or fix it with --max-dim"),
        terminal::bytes,
    );
    let mut rows = vec![
        ["target", target.name()].map(String::from),
        ["arena".into(), arena],
        ["flash".into(), format!("{} of constants", terminal::bytes(report.embedded_weight_bytes))],
    ];
    if report.external_weight_bytes > 0 {
        let size = terminal::bytes(report.external_weight_bytes);
        rows.push([
            "weights".into(),
            format!("{size} in {name}.bin, which {name}_load reads into static memory"),
        ]);
    }
    let macs = report.macs().map_or("depend on open dimensions,".into(), terminal::count);
    let kernels = report.kernels.len();
    rows.push(["MACs".into(), format!("{macs} in {kernels} kernel{}", if kernels == 1 { "" } else { "s" })]);
    terminal::table("<<", &rows.into_iter().map(Vec::from).collect::<Vec<_>>())
}

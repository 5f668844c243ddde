//! `kilnc compile`.

use super::flags::ModelFlags;
use super::terminal::{self, progress};
use crate::error::{Error, Result};
use crate::output::Outputs;
use crate::{Compiled, Options};
use clap::{Args, ValueEnum};
use kilnc_codegen::{Report, Target};
use kilnc_ir::Program;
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
pub enum Emit {
    /// C source and a header
    C,
    /// The optimised IR, as text for reading
    Ir,
    /// Upstream MLIR: linalg on tensors
    Mlir,
}

impl Emit {
    pub fn extension(self) -> &'static str {
        match self {
            Emit::C => "c",
            Emit::Ir => "ir",
            Emit::Mlir => "mlir",
        }
    }
}

/// What is written of a program, and where.
pub struct Destination {
    pub emit: Emit,
    pub output: PathBuf,
    pub model_name: Option<String>,
    pub report: Option<PathBuf>,
    pub quiet: bool,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let Arguments { model: path, output, emit, report, quiet, flags } = arguments;
    let output = output.unwrap_or_else(|| path.with_extension(emit.extension()));
    let (options, model) = (flags.options(Target::Portable)?, Model::load(&path)?);
    [&output].into_iter().chain(&report).try_for_each(|written| spare_the_model(&path, written))?;
    let program = super::lower(&model, &options)?;
    write_program(program, options, Destination { emit, output, model_name: flags.model_name, report, quiet })
}

pub fn write_program(mut program: Program, options: Options, destination: Destination) -> Result<()> {
    let Destination { emit, output, model_name, report, quiet } = destination;
    // MLIR has optimisations of its own, and gets the program before ours.
    let function = model_name.as_deref().unwrap_or("model");
    let mlir =
        (emit == Emit::Mlir).then(|| kilnc_linalg::to_mlir(&program, function, &options.custom.registry));
    let mlir = mlir.transpose().map_err(Error::refused)?;
    let stem = output.file_stem().unwrap_or_default().to_string_lossy();
    let options = options.model_name(model_name.unwrap_or_else(|| kilnc_codegen::model_name_from(&stem)));
    let needs_c = emit == Emit::C || report.is_some();
    if needs_c || emit == Emit::Ir {
        program = super::optimize(program)?;
    }
    let compiled =
        needs_c.then(|| progress("generating C", || Compiled::new(&program, &options))).transpose()?;

    let mut outputs = Outputs::default();
    let mut paths = vec![output.clone()];
    match (emit, &compiled) {
        (Emit::C, Some(compiled)) => paths = compiled.stage(&output, &mut outputs)?,
        _ => outputs.stage(&output, mlir.unwrap_or_else(|| program.to_string()).as_bytes())?,
    }
    if let Some((path, compiled)) = report.as_ref().zip(compiled.as_ref()) {
        outputs.stage(path, compiled.report().as_bytes())?;
        paths.push(path.clone());
    }
    outputs.commit()?;

    if !quiet {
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

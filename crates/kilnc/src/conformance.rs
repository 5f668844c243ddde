//! Runs folders in ONNX's test-data layout, in process, for the tests and for `examples/conformance.rs`.
//!
//! It is stricter than `kilnc verify`. Besides a tolerance, a folder's `data.json` may hold `flags` for the
//! compiler, `refused` (text that the compiler's refusal must hold) and `fault` (a run must give a status).

use crate::cli::flags::ModelFlags;
use crate::error::{Error, ErrorKind, Result};
use crate::host::cc::Toolchain;
use crate::host::execute::{self, Executable, Outcome};
use crate::host::tolerance::Tolerance;
use crate::host::{compare, files, fit};
use crate::{Options, pipeline};
use clap::{Parser, ValueEnum};
use kilnc_codegen::Target;
use kilnc_ir::Program;
use kilnc_onnx::Model;
use kilnc_onnx::data::Data;
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// What runs a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Executor {
    /// The interpreter, on the IR as lowered
    Interpreter,
    /// The interpreter, on the optimised IR
    Optimized,
    /// Portable C, built as strict C99 with warnings as errors
    Portable,
    /// C for this machine, built with the sanitizers
    Native,
    /// C for this machine, built by clang-19
    Clang,
    /// Portable C, built by tcc
    Tcc,
    /// C for this machine on two threads, which must give the same bits as on one
    Threads,
    /// The schedules of x86-64-v4, in vectors that any machine runs
    WideVectors,
    /// Under qemu-user, unless this machine is one
    Aarch64,
    /// Under QEMU
    CortexM4,
    /// Under QEMU
    CortexM55,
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

/// The folders at or below `root` that hold a `model.onnx`, in order.
pub fn cases(root: &Path) -> Vec<PathBuf> {
    if root.join("model.onnx").exists() {
        return vec![root.to_owned()];
    }
    let mut folders: Vec<PathBuf> =
        root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    folders.sort();
    folders.iter().flat_map(|folder| cases(folder)).collect()
}

pub fn name(case: &Path) -> String {
    case.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Runs the cases on `jobs` threads, and gives a line for each that fails, in order.
pub fn failures(cases: &[PathBuf], executors: &[Executor], jobs: usize) -> Vec<String> {
    let (pending, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || pending.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if let (Err(error), Ok(mut failures)) =
                        (pipeline::guarded(|| run(case, executors)), failures.lock())
                    {
                        failures.push(format!("{}: {error}", name(case)));
                    }
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
    failures.sort();
    failures
}

fn run(case: &Path, executors: &[Executor]) -> Result<()> {
    let path = case.join("model.onnx");
    let settings =
        fs::read(case.join("data.json")).ok().map(|text| serde_json::from_slice::<Settings>(&text));
    let settings = settings.transpose().map_err(Error::refused)?.unwrap_or_default();
    let mut options =
        Flags::try_parse_from(&settings.flags).map_err(Error::refused)?.flags.options(Target::Portable)?;
    if let Some(cause) = &settings.refused {
        return match crate::compile(&path, &options) {
            Err(error) if error.kind() == ErrorKind::Refused && error.to_string().contains(cause) => Ok(()),
            Err(error) => Err(error.at(format!("expected a refusal that holds \"{cause}\""))),
            Ok(_) => Err(Error::mismatch("it compiled, but must be refused")),
        };
    }

    let tolerance = Tolerance { strict: true, ..Tolerance::default() }.or_beside(&path)?;
    let model = Model::load(&path)?;
    let sets = files::data_sets(case);
    let inputs: Vec<Vec<Data>> =
        sets.iter().map(|set| files::read_inputs(set, &model)).collect::<Result<_>>()?;
    if inputs.is_empty() {
        return Err(Error::refused("the case has no test data"));
    }
    options = fit::roomy(&model, &options, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let (lowered, _) = pipeline::lower(&model, &options)?;
    let judge = |run: &dyn Fn(&[Data]) -> Result<Outcome>| {
        sets.iter().zip(&inputs).try_for_each(|(set, inputs)| match (run(inputs)?, &settings.fault) {
            (Err(_), Some(_)) => Ok(()),
            (Ok(_), Some(_)) => Err(Error::mismatch("it ran, but must give a status")),
            (outcome, None) => {
                let (got, expected) = (execute::outputs(outcome)?, files::read_outputs(set, &model)?);
                let distances = compare::outputs(&lowered, &got, &expected, &tolerance);
                let fault =
                    lowered.outputs.iter().zip(distances).find_map(|(port, d)| Some((&port.name, d.fault?)));
                fault.map_or(Ok(()), |(output, fault)| {
                    Err(Error::mismatch(format!("{}, '{output}': {fault}", name(set))))
                })
            }
        })
    };

    let is_optimized = executors.iter().any(|&executor| executor != Executor::Interpreter);
    let program =
        if is_optimized { pipeline::optimize(lowered.clone(), &options)? } else { Default::default() };
    executors.iter().try_for_each(|&executor| {
        let result = match executor {
            Executor::Interpreter => judge(&|inputs| execute::interpret(&lowered, inputs)),
            Executor::Optimized => judge(&|inputs| execute::interpret(&program, inputs)),
            Executor::Threads => executor.build(&program, &options, 1).and_then(|one| {
                let two = executor.build(&program, &options, 2)?;
                judge(&|inputs| match (one.run(inputs)?, two.run(inputs)?) {
                    (first, second) if first == second => Ok(second),
                    _ => Err(Error::mismatch("two threads give other bits than one")),
                })
            }),
            _ => executor.build(&program, &options, 1).and_then(|built| judge(&|inputs| built.run(inputs))),
        };
        result.map_err(|error| error.at(format!("{executor:?}").to_lowercase()))
    })
}

impl Executor {
    fn build<'a>(self, program: &'a Program, options: &Options, threads: usize) -> Result<Executable<'a>> {
        let host = std::env::var("CC").unwrap_or("cc".into());
        let (target, cc) = match self {
            Executor::Portable => {
                ("portable", Some(format!("{host} -O1 -std=c99 -pedantic -Wall -Wextra -Wvla -Werror")))
            }
            Executor::Clang => ("native", Some("clang-19 -Wall -Wextra -Werror".into())),
            Executor::Tcc => ("portable", Some("tcc".into())),
            Executor::WideVectors => ("x86-64-v4", Some(format!("{host} -O1"))),
            Executor::Aarch64 => ("aarch64", None),
            Executor::CortexM4 => ("cortex-m4", None),
            Executor::CortexM55 => ("cortex-m55", None),
            _ => ("native", None),
        };
        let mut options = options.clone().threads(threads);
        options.back.target =
            Target::from_name(target).ok_or_else(|| Error::refused(format!("{target} is no target")))?;
        options.back.generic_vectors = self == Executor::WideVectors;
        let toolchain = Toolchain { cc, sanitize: self == Executor::Native, ..Toolchain::default() };
        Executable::build(program, &pipeline::generate(program, &options)?, &options.back, &toolchain)
    }
}

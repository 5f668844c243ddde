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
    /// Under QEMU, with one of the usual sets of flags, and within the stated stack
    CortexM4,
    /// Likewise
    CortexM55,
}

/// What firmware is commonly built with.
const FIRMWARE_FLAGS: [&str; 4] = ["-O2", "-Os", "-O3", "-fstack-protector-all"];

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

    executors.iter().try_for_each(|&executor| {
        let prepared = |threads: usize| -> Result<(Program, Options)> {
            let options = executor.options(&options).threads(threads);
            Ok((pipeline::optimize(lowered.clone(), &options)?, options))
        };
        let result = || match executor {
            Executor::Interpreter => judge(&|inputs| execute::interpret(&lowered, inputs)),
            Executor::Optimized => {
                let (program, _) = prepared(1)?;
                judge(&|inputs| execute::interpret(&program, inputs))
            }
            Executor::Threads => {
                let (one, two) = (prepared(1)?, prepared(2)?);
                let (one, two) = (executor.build(&one.0, &one.1)?.0, executor.build(&two.0, &two.1)?.0);
                judge(&|inputs| match (one.run(inputs)?, two.run(inputs)?) {
                    (first, second) if first == second => Ok(second),
                    _ => Err(Error::mismatch("two threads give other bits than one")),
                })
            }
            _ => {
                let (program, options) = prepared(1)?;
                let (built, stated_stack) = executor.build(&program, &options)?;
                judge(&|inputs| built.run(inputs))?;
                if options.back.target.is_microcontroller() && settings.fault.is_none() {
                    let used = built.footprint()?.stack;
                    if used > stated_stack {
                        return Err(Error::mismatch(format!(
                            "{used} bytes of stack, past the stated {stated_stack}"
                        )));
                    }
                }
                Ok(())
            }
        };
        result().map_err(|error| error.at(format!("{executor:?}").to_lowercase()))
    })
}

impl Executor {
    fn options(self, options: &Options) -> Options {
        let mut options = options.clone();
        options.back.target = match self {
            Executor::Interpreter | Executor::Optimized | Executor::Portable | Executor::Tcc => {
                Target::Portable
            }
            Executor::Native | Executor::Clang | Executor::Threads => Target::native(),
            Executor::WideVectors => Target::X86_64V4,
            Executor::Aarch64 => Target::Aarch64,
            Executor::CortexM4 => Target::CortexM4,
            Executor::CortexM55 => Target::CortexM55,
        };
        options.back.generic_vectors = self == Executor::WideVectors;
        options
    }

    /// Also gives the bound on the stack.
    fn build<'a>(self, program: &'a Program, options: &Options) -> Result<(Executable<'a>, u64)> {
        let (host, code) =
            (std::env::var("CC").unwrap_or("cc".into()), pipeline::generate(program, options)?);
        let cc = match self {
            Executor::Portable => Some(format!("{host} -O1 -std=c99 -pedantic -Wall -Wextra -Wvla -Werror")),
            Executor::Clang => Some("clang-19 -Wall -Wextra -Werror".into()),
            Executor::Tcc => Some("tcc".into()),
            Executor::WideVectors => Some(format!("{host} -O1")),
            // The same case always gets the same flags.
            Executor::CortexM4 | Executor::CortexM55 => {
                let flags = FIRMWARE_FLAGS[code.source.len() % FIRMWARE_FLAGS.len()];
                Some(format!("arm-none-eabi-gcc -Wall -Wextra -Werror {flags}"))
            }
            _ => None,
        };
        let toolchain =
            Toolchain { cc: cc.clone(), sanitize: self == Executor::Native, ..Toolchain::default() };
        let built = Executable::build(program, &code, &options.back, &toolchain);
        Ok((built.map_err(|error| error.at(cc.unwrap_or(host)))?, code.report.stack_bytes))
    }
}

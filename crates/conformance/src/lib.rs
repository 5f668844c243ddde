//! Runs folders in ONNX's test-data layout, in process, for the tests and for `main.rs`.
//!
//! It is stricter than `kilnc verify`. Besides a tolerance, a folder's `data.json` may hold `flags` for the
//! compiler, `refused` (text that the compiler's refusal must hold) and `fault` (the status that a run must
//! give, or one for each data set, as `A | ok`). The data sets of a model with state are consecutive calls.

use clap::{Parser, ValueEnum};
use kilnc_cli::ModelFlags;
use kilnc_codegen::Target;
use kilnc_host::cc::Toolchain;
use kilnc_host::execute::{self, Executable, Interpreter, Outcome};
use kilnc_host::tolerance::Tolerance;
use kilnc_host::{calls, compare, files, fit};
use kilnc_ir::{Error, ErrorKind, Result};
use kilnc_nn::data::Data;
use kilnc_opt::Optimized;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::{Compiled, Options, stages};
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// What runs a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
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
    /// The interpreter of the loop IR, on the schedules of one target
    Loops,
    /// The same for every target
    AllLoops,
    /// C for AVX-512 or VNNI, whose intrinsics SIMDe stands in for
    WideVectors,
    /// C for every x86-64 processor, at its lowest level or at the one that this machine has
    AnyX86,
    /// WebAssembly, built by clang-19 and run by Node
    Wasm,
    /// With or without the dot instructions; under qemu-user, unless this machine has them
    Aarch64,
    /// Under QEMU, with one of the usual sets of flags, and within the stated stack
    CortexM4,
    /// Likewise
    CortexM55,
    /// Likewise
    CortexM0,
    /// Likewise
    CortexM3,
    /// Likewise
    Rv32imc,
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

fn model_in(case: &Path) -> PathBuf {
    Some(case.join("model.tflite")).filter(|path| path.exists()).unwrap_or(case.join("model.onnx"))
}

pub fn name(case: &Path) -> String {
    case.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Runs the cases on `jobs` threads, and gives a line for each that fails, in order.
pub fn failures(
    cases: &[PathBuf],
    executors: impl Fn(&Path) -> Vec<Executor> + Sync,
    jobs: usize,
) -> Vec<String> {
    let (pending, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || pending.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if let (Err(error), Ok(mut failures)) =
                        (stages::guarded(|| run(case, &executors(case))), failures.lock())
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
    let path = model_in(case);
    let settings =
        fs::read(case.join("data.json")).ok().map(|text| serde_json::from_slice::<Settings>(&text));
    let settings = settings.transpose().map_err(Error::new)?.unwrap_or_default();
    let mut options =
        Flags::try_parse_from(&settings.flags).map_err(Error::new)?.flags.options(Target::portable())?;
    if let Some(cause) = &settings.refused {
        return match Model::load(&path).and_then(|model| Compiled::from_model(&model, &options)) {
            Err(error) if error.kind() == ErrorKind::Refused && error.to_string().contains(cause) => Ok(()),
            Err(error) => Err(error.at(format!("expected a refusal that holds \"{cause}\""))),
            Ok(_) => Err(Error::mismatch("it compiled, but must be refused")),
        };
    }

    let tolerance = Tolerance { strict: true, ..Tolerance::default() }.or_beside(&path)?;
    let model = Model::load(&path)?;
    let (sets, called) = (files::data_sets(case), calls::as_called(&model, &options));
    let inputs: Vec<Vec<Data>> =
        sets.iter().map(|set| files::read_inputs(set, &called)).collect::<Result<_>>()?;
    if inputs.is_empty() {
        return Err(Error::new("the case has no test data"));
    }
    options = fit::with_capacities(&model, &options, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let (lowered, _) = stages::lower(&model, &options)?;
    let judge = |run: &mut dyn FnMut(&[Data]) -> Result<Outcome>| {
        let mut faults = settings.fault.iter().flat_map(|names| names.split(" | ")).cycle();
        sets.iter().zip(&inputs).try_for_each(|(set, inputs)| {
            match (run(inputs)?, faults.next().filter(|&fault| fault != "ok")) {
                (Err(status), Some(fault)) if format!("{status:?}") == fault => Ok(()),
                (Err(status), Some(fault)) => {
                    Err(Error::mismatch(format!("it gives {status:?}, not {fault}")))
                }
                (Ok(_), Some(fault)) => Err(Error::mismatch(format!("it ran, but must give {fault}"))),
                (outcome, None) => {
                    let (got, expected) = (execute::outputs(outcome)?, files::read_outputs(set, &called)?);
                    let distances = compare::outputs(&lowered, &got, &expected, &tolerance);
                    let fault = lowered
                        .outputs
                        .iter()
                        .zip(distances)
                        .find_map(|(port, d)| Some((&port.name, d.fault?)));
                    fault.map_or(Ok(()), |(output, fault)| {
                        Err(Error::mismatch(format!("{}, '{output}': {fault}", name(set))))
                    })
                }
            }
        })
    };

    // The same case always gets the same variant.
    let turn: usize = name(case).bytes().map(usize::from).sum();
    let check = |executor: Executor, (target, cc): &Variant| {
        let prepared = |threads: usize| -> Result<(Optimized, Options)> {
            let mut options = options.clone();
            options.set_target(target)?;
            options.back.threads = threads;
            Ok((stages::optimize(lowered.clone(), &options)?, options))
        };
        let build = |threads: usize| -> Result<(Executable, u64)> {
            let (optimized, options) = prepared(threads)?;
            let code = stages::generate(&optimized, &options)?;
            let toolchain = Toolchain {
                cc: cc.clone(),
                sanitize: executor == Executor::Native,
                simulates_target: executor == Executor::WideVectors,
                ..Toolchain::default()
            };
            Ok((Executable::build(&lowered, &code, &options.back, &toolchain)?, code.report.stack_bytes))
        };
        let interpreted = |mut interpreter: Interpreter| judge(&mut |inputs| interpreter.run(inputs));
        match executor {
            Executor::Interpreter => interpreted(Interpreter::new(&lowered, None)),
            Executor::Optimized => interpreted(Interpreter::new(&prepared(1)?.0.program, None)),
            Executor::Loops | Executor::AllLoops => {
                let (optimized, options) = prepared(1 + turn % 2)?;
                interpreted(Interpreter::new(&optimized.program, Some(&stages::plan(&optimized, &options)?)))
            }
            Executor::Threads => {
                let (one, two) = (build(1)?.0, build(2)?.0);
                judge(&mut |inputs| match (one.run(inputs)?, two.run(inputs)?) {
                    (first, second) if first == second => Ok(second),
                    _ => Err(Error::mismatch("two threads give other bits than one")),
                })
            }
            _ => {
                let (built, stated) = build(1)?;
                judge(&mut |inputs| built.run(inputs))?;
                match (built.machine.board().is_some()
                    && settings.fault.is_none()
                    && !lowered.has_growing_state())
                .then(|| built.footprint())
                .transpose()?
                {
                    Some(used) if used.stack > stated => Err(Error::mismatch(format!(
                        "{} bytes of stack, past the stated {stated}",
                        used.stack
                    ))),
                    _ => Ok(()),
                }
            }
        }
    };
    executors.iter().try_for_each(|&executor| {
        let all = executor.variants();
        let chosen =
            if executor == Executor::AllLoops { &all[..] } else { &all[turn / 7 % all.len()..][..1] };
        chosen.iter().try_for_each(|variant| {
            let place =
                || format!("{executor:?}, {} {}", variant.0, variant.1.as_deref().unwrap_or_default());
            check(executor, variant).map_err(|error| error.at(place().trim_end()))
        })
    })
}

/// A target, and the C compiler with its flags unless it is the usual one.
type Variant = (&'static str, Option<String>);

impl Executor {
    fn variants(self) -> Vec<Variant> {
        let host = std::env::var("CC").unwrap_or("cc".into());
        let firmware = |target| {
            let compiler = Target::from_name(target)
                .and_then(|known| known.emulation.as_ref())
                .map_or("", |own| own.compiler);
            let flags = ["-O2", "-Os", "-O3", "-fstack-protector-all", "-finstrument-functions"];
            flags.map(|flags| (target, Some(format!("{compiler} -Wall -Wextra -Werror {flags}")))).into()
        };
        match self {
            Executor::Interpreter => vec![("portable", None)],
            // One that spends memory, and one that saves it.
            Executor::Optimized => vec![("portable", None), ("x86-64-v3", None)],
            Executor::Portable => {
                vec![("portable", Some(format!("{host} -O1 -std=c99 -pedantic -Wall -Wextra -Wvla -Werror")))]
            }
            Executor::Tcc => vec![("portable", Some("tcc".into()))],
            Executor::Native | Executor::Threads => vec![("native", None)],
            Executor::Clang => vec![("native", Some("clang-19 -Wall -Wextra -Werror".into()))],
            Executor::Loops | Executor::AllLoops => {
                Target::all().iter().map(|target| (target.name, None)).collect()
            }
            Executor::WideVectors => {
                let headers = Path::new(env!("CARGO_MANIFEST_DIR")).join("simde");
                let headers = shlex::try_quote(headers.to_str().unwrap_or_default()).unwrap_or_default();
                let cc = format!(
                    "{host} -O0 -Wno-psabi '-Dtarget(features)=unused' -DKILNC_X86_LEVEL=4 -I {headers}"
                );
                ["x86-64", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni"]
                    .map(|target| (target, Some(cc.clone())))
                    .into()
            }
            Executor::AnyX86 => ["-DKILNC_X86_LEVEL=1", "-O1"]
                .map(|flags| {
                    ("x86-64", Some(format!("{host} -std=c99 -pedantic -Wall -Wextra -Werror {flags}")))
                })
                .into(),
            Executor::Wasm => vec![("wasm-simd128", Some("clang-19 -Wall -Wextra -Werror".into()))],
            Executor::Aarch64 => {
                let with = |flags: &str| ("aarch64", Some(format!("aarch64-linux-gnu-gcc {flags}")));
                let flagged = ["-march=armv8.2-a+dotprod", "-march=armv8.6-a"].map(with);
                ["aarch64", "aarch64+dotprod", "aarch64+i8mm"]
                    .map(|target| (target, None))
                    .into_iter()
                    .chain(flagged)
                    .collect()
            }
            Executor::CortexM0 => firmware("cortex-m0"),
            Executor::CortexM3 => firmware("cortex-m3"),
            Executor::Rv32imc => firmware("rv32imc"),
            Executor::CortexM4 => firmware("cortex-m4"),
            Executor::CortexM55 => firmware("cortex-m55"),
        }
    }
}

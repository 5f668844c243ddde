//! The command line. Exit status: 0 done, 1 refused or mismatch, 2 wrong usage. Messages go to standard error;
//! what was asked for goes to standard output.

mod bench;
mod bench_cycles;
mod comparison;
mod compatibility;
mod compile;
mod entry_calls;
mod fingerprint;
mod flags;
mod inner_values;
mod inputs;
mod inspect;
mod measured_calls;
mod op;
mod op_files;
mod package;
mod page;
mod peer;
mod processor;
mod reading_flags;
mod reference;
mod run;
mod samples;
mod self_test;
mod summary;
mod survey;
mod terminal;
mod testbench;
mod tune;
mod verify;
mod verify_entries;
mod weights;

pub use flags::ModelFlags;

use clap::{CommandFactory, Parser, Subcommand};
use kilnc_host::fit;
use kilnc_ir::{ErrorKind, Program, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::entries::{self, Entry, Models};
use kilnc_pipeline::{Options, cleanup, stages};
use std::process::ExitCode;

/// Compiles ONNX and TFLite models to plain C with no runtime and no heap.
#[derive(Parser)]
#[command(name = "kilnc", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show each stage with its time
    #[arg(long, short, global = true, help_heading = "Messages")]
    verbose: bool,
    /// Whether messages are coloured
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", help_heading = "Messages")]
    color: clap::ColorChoice,
    /// Write each message as a line of JSON
    #[arg(long, global = true, help_heading = "Messages")]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  kilnc compile model.onnx net.c --target native --input-dim batch=1
  kilnc verify model.onnx --sanitize
  kilnc run model.onnx --input image=cat.npy --output-dir results
  kilnc bench model.onnx";

#[derive(Subcommand)]
enum Command {
    /// Write a model as a C file and a header
    Compile(compile::Arguments),
    /// Write only the weight file of a retrained model, for C that was compiled with --replaceable-weights
    Weights(weights::Arguments),
    /// Build and run the C, and compare it with test data, ONNX Runtime or the interpreter
    Verify(verify::Arguments),
    /// Build the C and run it on inputs from files
    Run(run::Arguments),
    /// Time the C, kernel by kernel, beside ONNX Runtime or LiteRT
    Bench(bench::Arguments),
    /// Time other schedules for the kernels, and write those that win to a file
    Tune(tune::Arguments),
    /// Show a model's interface, operators, work and memory
    Inspect(inspect::Arguments),
    /// List, show, convert or compile op definitions
    #[command(subcommand)]
    Op(op::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the targets and the extensions that this processor runs, as JSON
    #[command(hide = true)]
    Processor,
}

pub fn main() -> ExitCode {
    // ONNX Runtime otherwise starts its telemetry client, which leaves a file behind, before it can be told not to.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    // Without a handler an interrupt still ends the program, so a failure to set one is no reason to stop.
    let _ = ctrlc::set_handler(|| {
        terminal::say("\nkilnc: interrupted");
        cleanup::sweep_and_exit(130)
    });
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        // `guarded` reports the message.
        std::panic::set_hook(Box::new(|panic| {
            panic.location().inspect(|place| terminal::note(format!("kilnc stopped at {place}")));
        }));
    }
    // Even parsing leaves the main thread, whose stack has only 1 MB on Windows.
    match stages::guarded(|| execute(Cli::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::fail(&error);
            ExitCode::FAILURE
        }
    }
}

fn execute(cli: Cli) -> Result<()> {
    terminal::configure(cli.color, cli.verbose, cli.json);
    match cli.command {
        Command::Compile(arguments) => compile::execute(arguments),
        Command::Weights(arguments) => weights::execute(arguments),
        Command::Verify(arguments) => verify::execute(arguments),
        Command::Run(arguments) => run::execute(arguments),
        Command::Bench(arguments) => bench::execute(arguments),
        Command::Tune(arguments) => tune::execute(arguments),
        Command::Inspect(arguments) => inspect::execute(arguments),
        Command::Op(command) => op::execute(command),
        Command::Processor => terminal::print(&format!("{}\n", processor::description())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kilnc", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    }
}

/// Lowers all entries, and shows the warnings.
fn lower_entries(models: &Models, options: &Options) -> Result<Vec<Entry<Program>>> {
    let lowered = terminal::progress("lowering", || models.lower(options))?;
    lowered.warnings.iter().for_each(terminal::warn);
    Ok(lowered.entries)
}

fn optimize_entries(
    programs: Vec<Entry<Program>>,
    options: &Options,
) -> Result<Vec<Entry<kilnc_opt::Optimized>>> {
    terminal::progress("optimising", || entries::optimize(programs, options))
}

/// Lowers as `compile` does, for the main entry to be run on these samples. Only where `compile` would refuse the model
/// for want of sizes are those taken from the samples, and a note then names the flags.
fn lower_to_run(models: &Models, options: &Options, samples: &[&[Data]]) -> Result<Vec<Entry<Program>>> {
    let Some(model) = models.main() else { return lower_entries(models, options) };
    let separated = fit::with_separate_dims(model, options, samples);
    if separated.front != options.front {
        let flags = fit::added_flags(options, &separated).join(" ");
        terminal::note(format!(
            "axes of one name have different sizes in the data, so this is the C of {flags}"
        ));
    }
    let options = &separated;
    let refusal = match lower_entries(models, options) {
        Err(error) if error.kind() == ErrorKind::Refused => error,
        outcome => return outcome,
    };
    let mut candidates =
        vec![fit::with_capacities(model, options, samples), fit::pinned(model, options, samples)];
    candidates.dedup_by(|one, other| one.front == other.front);
    candidates.retain(|fitted| fitted.front != options.front);
    for fitted in candidates {
        if let Ok(programs) = lower_entries(models, &fitted) {
            let flags = fit::added_flags(options, &fitted).join(" ");
            terminal::note(format!(
                "`compile` needs more flags, because {}\n  this is the C of these, which fit the data: {flags}",
                kilnc_ir::escape(refusal.cause())
            ));
            return Ok(programs);
        }
    }
    Err(refusal)
}

fn programs_of(entries: &[Entry<kilnc_opt::Optimized>]) -> Vec<Entry<&Program>> {
    entries.iter().map(|entry| entry.with(&entry.item.program)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }
}

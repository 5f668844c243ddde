//! `kilnc bench`.

use super::flags::{BuildFlags, ModelFlags, nonnegative};
use super::inputs::{FileFlags, RandomFlags};
use super::inspect::node_list;
use super::terminal::{self, progress};
use crate::error::Result;
use crate::host::execute::{self, Executable};
use crate::host::onnxruntime::Runtime;
use crate::host::{files, fit};
use crate::pipeline;
use clap::Args;
use kilnc_codegen::{Report, Target};
use kilnc_onnx::Model;
use std::path::{Path, PathBuf};

/// The two sides take turns, so that a change in the machine's load or clock meets both.
const ROUNDS: usize = 5;

#[derive(Args)]
pub struct Arguments {
    /// The ONNX file
    model: PathBuf,
    /// How long to time each side
    #[arg(long, default_value_t = 1.0, value_parser = nonnegative)]
    seconds: f64,
    /// How many of the slowest kernels to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    random: RandomFlags,
    #[command(flatten)]
    build: BuildFlags,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let options = arguments.flags.options(Target::native())?;
    let model = Model::load(&arguments.model)?;
    let sizes_are_given = !options.front.input_dims.is_empty() || !options.front.max_dims.is_empty();
    let inputs = match files::data_sets(arguments.model.parent().unwrap_or(Path::new(""))).first() {
        _ if !arguments.files.input.is_empty() => arguments.files.read(&model)?,
        Some(folder) if !arguments.random.is_set() && !sizes_are_given => files::read_inputs(folder, &model)?,
        _ => arguments.random.generate(&model, &options)?,
    };
    let mut options = fit::pinned(&model, &options, &[&inputs]);
    options.back.profile = true;
    let program = super::optimize(super::lower(&model, &options)?)?;
    let code = progress("generating C", || pipeline::generate(&program, &options))?;
    let toolchain = arguments.build.toolchain(false)?;
    let executable =
        progress("building the C", || Executable::build(&program, &code, &options.back, &toolchain))?;
    execute::outputs(executable.run(&inputs)?)?;

    let mut peer = Runtime::find().and_then(|found| {
        let runtime = found.ok_or_else(Runtime::missing)?;
        Ok((runtime.name(), runtime.tuned(&model, options.back.threads)?))
    });
    let (name, mut timer) = match &mut peer {
        Ok((name, session)) => (name.clone(), session.timer(&inputs)),
        Err(error) => (String::new(), Err(error.clone())),
    };

    let slice = (arguments.seconds / ROUNDS as f64).max(1e-3);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let (kernel_seconds, peak) = progress("timing", || -> Result<_> {
        for _ in 0..ROUNDS {
            ours.extend(executable.measure(&["time", &slice.to_string()])?);
            if let Ok(Err(error)) = timer.as_mut().map(|timer| sample(timer, slice, &mut theirs)) {
                timer = Err(error);
            }
        }
        let peak = executable.measure(&["peak"])?.into_iter().reduce(f64::max);
        let peak = peak.map(|of_one| of_one * options.back.threads as f64);
        Ok((executable.measure(&["profile", &(2.0 * slice).to_string()])?, peak))
    })?;

    let ours = median(ours);
    let mut rows =
        vec![vec![format!("kilnc, {}", options.back.target.name()), terminal::duration(ours), String::new()]];
    match timer {
        Ok(_) => {
            let theirs = median(theirs);
            rows.push(vec![name, terminal::duration(theirs), format!("{:.2} times as long", theirs / ours)]);
        }
        Err(error) => terminal::say(format!("note: {error}")),
    }
    let shapes: Vec<String> = inputs.iter().map(crate::host::compare::describe).collect();
    let threads = match options.back.threads {
        1 => "one thread".into(),
        count => format!("{count} threads"),
    };
    let peak_text = peak.map_or(String::new(), |peak| format!(" (measured peak: {:.0} GFLOP/s)", peak / 1e9));
    terminal::print(&format!(
        "Median latency on {threads}, for {}\n{}\nKernels{peak_text}\n{}",
        if shapes.is_empty() { "no inputs".into() } else { shapes.join(", ") },
        terminal::table("<><", &rows),
        kernel_table(&code.report, &kernel_seconds, peak, arguments.top)
    ))
}

/// Times batches for about `seconds`, as `driver.c` does.
fn sample(timer: &mut impl FnMut(u64) -> Result<f64>, seconds: f64, samples: &mut Vec<f64>) -> Result<()> {
    let (mut runs, mut spent) = (1, 0.0);
    timer(1)?;
    while timer(runs)? * (runs as f64) < seconds / 20.0 {
        runs *= 2;
    }
    while spent < seconds {
        let each = timer(runs)?;
        samples.push(each);
        spent += each * runs as f64;
    }
    Ok(())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The `top` slowest kernels, in the order in which they run.
fn kernel_table(report: &Report, seconds: &[f64], peak: Option<f64>, top: usize) -> String {
    let mut order: Vec<usize> = (0..seconds.len().min(report.kernels.len())).collect();
    order.sort_by(|&a, &b| seconds[b].total_cmp(&seconds[a]));
    let rest = order.split_off(if top == 0 { order.len() } else { top.min(order.len()) });
    order.sort();

    let total: f64 = seconds.iter().sum();
    let cost = |time: f64| [terminal::duration(time), format!("{:.1}%", 100.0 * time / total)];
    let mut rows =
        vec![["time", "share", "GFLOP/s", "of peak", "schedule", "nodes"].map(String::from).to_vec()];
    for n in order {
        let kernel = &report.kernels[n];
        let rate = kernel
            .macs
            .filter(|&macs| macs > 0 && seconds[n] > 0.0)
            .map(|macs| 2.0 * macs as f64 / seconds[n]);
        let mut row = cost(seconds[n]).to_vec();
        row.push(rate.map_or(String::new(), |rate| format!("{:.1}", rate / 1e9)));
        row.push(rate.zip(peak).map_or(String::new(), |(rate, peak)| format!("{:.0}%", 100.0 * rate / peak)));
        rows.push([row, vec![kernel.schedule.clone(), node_list(&kernel.origins)]].concat());
    }
    if !rest.is_empty() {
        let mut row = cost(rest.iter().map(|&n| seconds[n]).sum()).to_vec();
        row.resize(5, String::new());
        rows.push([row, vec![format!("{} more kernels; --top 0 lists all", rest.len())]].concat());
    }
    terminal::table(">>>><<", &rows)
}

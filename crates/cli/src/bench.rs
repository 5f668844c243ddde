//! `kilnc bench`.

use crate::flags::{BuildFlags, ModelFlags, nonnegative};
use crate::inputs::{FileFlags, RandomFlags};
use crate::inspect::node_list;
use crate::terminal::{self, progress};
use clap::Args;
use kilnc_codegen::{Report, Target};
use kilnc_host::execute::{self, Executable, Footprint};
use kilnc_host::machine::Machine;
use kilnc_host::onnxruntime::Runtime;
use kilnc_host::{calls, files, fit};
use kilnc_ir::Program;
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_opt::Optimized;
use kilnc_pipeline::Options;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::stages;
use std::path::{Path, PathBuf};

/// The two sides take turns, so that a change in the machine's load or clock meets both.
const ROUNDS: usize = 5;

#[derive(Args)]
pub struct Arguments {
    /// The ONNX or TFLite file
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
        _ if !arguments.files.input.is_empty() => arguments.files.read(&model, &options)?.0.remove(0),
        Some(folder) if !arguments.random.is_set() && !sizes_are_given => {
            files::read_inputs(folder, &calls::as_called(&model, &options))?
        }
        _ => arguments.random.generate(&model, &options, 0)?,
    };
    let mut options = fit::pinned(&model, &options, &[&inputs]);
    let lowered = crate::lower(&model, &options)?;
    // The nodes are left out, so that weights which are rewritten do not stay in memory twice.
    let interface = Program { nodes: Vec::new(), ..lowered.clone() };
    let optimized = crate::optimize(lowered, &options)?;
    match Machine::for_target(options.back.target)? {
        Machine::Host => options.back.profile = true,
        machine if machine.board().is_some() => {
            return count_instructions(&arguments, &optimized, options, &inputs);
        }
        Machine::Emulated(_) => {
            let target = options.back.target.name;
            return Err(Error::new("times under an emulator mean nothing")
                .remedy(format!("run this on an {target} machine")));
        }
    }
    let code = progress("generating C", || stages::generate(&optimized, &options))?;
    let toolchain = arguments.build.toolchain(false)?;
    let executable = progress("building the C", || {
        Executable::build(&optimized.program, &code, &options.back, &toolchain)
    })?;
    execute::outputs(executable.run(&inputs)?)?;

    let whole_inputs = calls::Carrier::new(&model, &interface, &options)?.inputs(&inputs);
    let mut peer = Runtime::find().and_then(|found| {
        if model.format != kilnc_pipeline::model::Format::Onnx {
            return Err(Error::new("only an ONNX file is timed beside a runtime"));
        }
        let runtime = found.ok_or_else(Runtime::missing)?;
        Ok((runtime.name(), runtime.tuned(&model, options.back.threads)?))
    });
    let (name, mut timer) = match &mut peer {
        Ok((name, session)) => (name.clone(), session.timer(&whole_inputs)),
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
    let Report { embedded_weight_bytes, external_weight_bytes, arena_bytes, stack_bytes, .. } = code.report;
    let (flash_bytes, ram_bytes) =
        (embedded_weight_bytes + external_weight_bytes, arena_bytes.unwrap_or(0) + stack_bytes);
    terminal::result(
        serde_json::json!({ "seconds": ours, "flash_bytes": flash_bytes, "ram_bytes": ram_bytes }),
    );
    let mut rows =
        vec![vec![format!("kilnc, {}", options.back.target.name), terminal::duration(ours), String::new()]];
    match timer {
        Ok(_) => {
            let theirs = median(theirs);
            rows.push(vec![name, terminal::duration(theirs), format!("{:.2} times as long", theirs / ours)]);
        }
        Err(error) => terminal::note(error),
    }
    if interface.has_growing_state() {
        terminal::note("both sides are timed on the first call, whose state is empty");
    }
    let shapes: Vec<String> = inputs.iter().map(kilnc_host::compare::describe).collect();
    let threads = match options.back.threads {
        1 => "one thread".into(),
        count => format!("{count} threads"),
    };
    let peak_text = peak.map_or(String::new(), |peak| format!(" (measured peak: {:.0} GFLOP/s)", peak / 1e9));
    terminal::print(&format!(
        "Median latency on {threads}, for {}\n{}\nKernels{peak_text}\n{}",
        if shapes.is_empty() { "no inputs".into() } else { shapes.join(", ") },
        terminal::table("<><", &rows),
        timing_table(&code.report, &kernel_seconds, peak, arguments.top)
    ))
}

/// The total comes from a build of its own, as the calls that profile kernels would add to it.
fn count_instructions(
    arguments: &Arguments,
    optimized: &Optimized,
    mut options: Options,
    inputs: &[Data],
) -> Result<()> {
    let toolchain = arguments.build.toolchain(false)?;
    let mut build = |profile| -> Result<_> {
        options.back.profile = profile;
        let code = progress("generating C", || stages::generate(optimized, &options))?;
        let executable = progress("building the C", || {
            Executable::build(&optimized.program, &code, &options.back, &toolchain)
        })?;
        execute::outputs(progress("emulating", || executable.run(inputs))?).map(|_| (executable, code.report))
    };
    let total = build(false).and_then(|(executable, _)| progress("counting", || executable.footprint()))?;
    let ram_bytes = total.arena + total.stack + total.statics;
    terminal::result(
        serde_json::json!({ "instructions": total.instructions, "flash_bytes": total.flash, "ram_bytes": ram_bytes }),
    );
    let (executable, report) = build(true)?;
    let counts = progress("counting", || executable.measure(&["profile", "1"]))?;
    let rates = |macs: f64, count: f64| vec![format!("{:.2}", count / macs)];
    let table = kernel_table(
        &report,
        &counts,
        arguments.top,
        &["instructions", "per MAC"],
        |count| terminal::exact(count.round() as u64),
        rates,
    );
    terminal::print(&format!("{}\nKernels\n{table}", footprint(&total, options.back.target)))
}

pub fn footprint(total: &Footprint, target: &Target) -> String {
    let [arena, stack, statics] = [total.arena, total.stack, total.statics].map(terminal::exact);
    let rows = [
        ("instructions", total.instructions, "for one run; they are not cycles".into()),
        (
            "RAM",
            total.arena + total.stack + total.statics,
            format!("bytes: arena {arena}, stack {stack}, static {statics}"),
        ),
        ("flash", total.flash, "bytes of code and constants, without the C library".into()),
    ];
    let rows = rows.map(|(name, count, note)| vec![name.into(), terminal::exact(count), note]);
    format!("On an emulated {}\n{}", target.name, terminal::table("<><", &rows))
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

fn timing_table(report: &Report, seconds: &[f64], peak: Option<f64>, top: usize) -> String {
    let rates = |macs: f64, time: f64| {
        let rate = 2.0 * macs / time;
        vec![
            format!("{:.1}", rate / 1e9),
            peak.map_or(String::new(), |peak| format!("{:.0}%", 100.0 * rate / peak)),
        ]
    };
    kernel_table(report, seconds, top, &["time", "GFLOP/s", "of peak"], terminal::duration, rates)
}

/// The `top` costliest kernels, in the order in which they run. The headings are those of the cost, which `show`
/// prints, and of the columns that `rates` makes of a kernel's MACs and cost.
fn kernel_table(
    report: &Report,
    costs: &[f64],
    top: usize,
    headings: &[&str],
    show: fn(f64) -> String,
    rates: impl Fn(f64, f64) -> Vec<String>,
) -> String {
    let mut order: Vec<usize> = (0..costs.len().min(report.kernels.len())).collect();
    order.sort_by(|&a, &b| costs[b].total_cmp(&costs[a]));
    let rest = order.split_off(if top == 0 { order.len() } else { top.min(order.len()) });
    order.sort();

    let total = costs.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |cost: f64, macs: Option<u64>, schedule: &str, nodes: String| {
        let mut cells = vec![format!("{:.1}%", 100.0 * cost / total), show(cost)];
        cells.extend(
            macs.filter(|&macs| macs > 0 && cost > 0.0).into_iter().flat_map(|macs| rates(macs as f64, cost)),
        );
        cells.resize(headings.len() + 1, String::new());
        [cells, vec![schedule.into(), nodes]].concat()
    };
    let mut rows =
        vec![[&["share"], headings, &["schedule", "nodes"]].concat().into_iter().map(String::from).collect()];
    for (kernel, cost) in order.into_iter().map(|n| (&report.kernels[n], costs[n])) {
        rows.push(row(
            cost,
            kernel.macs.filter(|_| !kernel.macs_depend_on_data),
            &kernel.schedule,
            node_list(&kernel.origins),
        ));
    }
    if !rest.is_empty() {
        rows.push(row(
            rest.iter().map(|&n| costs[n]).sum(),
            None,
            "",
            format!("{} more kernels; --top 0 lists all", rest.len()),
        ));
    }
    terminal::table(&(">".repeat(headings.len() + 1) + "<<"), &rows)
}

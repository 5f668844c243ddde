//! `kilnc bench`.

use crate::bench_cycles;
use crate::entry_calls::{self, CallFlags};
use crate::flags::{BuildFlags, ModelFiles, ModelFlags, nonnegative};
use crate::inputs::{FileFlags, RandomFlags};
use crate::inspect::node_list;
use crate::measured_calls::Request;
use crate::peer::Peer;
use crate::terminal::{self, progress};
use clap::Args;
use kilnc_codegen::{MemoryPlan, Report, Target, Timing};
use kilnc_host::calls;
use kilnc_host::execute::{self, Executable, Footprint};
use kilnc_host::machine::Machine;
use kilnc_host::marshal::Call;
use kilnc_ir::{Program, Result, escape};
use kilnc_nn::data::Data;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::{Options, entries};
use serde_json::json;
use std::time::Duration;

/// The two sides take turns, so that a change in the machine's load or clock meets both.
const ROUNDS: usize = 5;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFiles,
    /// How many positions a growing state holds before the call that is timed [default: 0]
    #[arg(long, value_name = "LENGTH", conflicts_with = "input")]
    state_length: Option<usize>,
    /// How long to time each side
    #[arg(long, default_value_t = 1.0, value_parser = nonnegative)]
    seconds: f64,
    /// How many of the slowest kernels to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// The clock of a Cortex-M0, M0+, M3 or M4, such as 80MHz, to give its cycles as milliseconds
    #[arg(long, value_name = "MHZ", value_parser = bench_cycles::clock)]
    clock: Option<f64>,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    entry_calls: CallFlags,
    #[command(flatten)]
    random: RandomFlags,
    #[command(flatten)]
    build: BuildFlags,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let mut options = arguments.flags.options_for_one_target()?;
    bench_cycles::check_clock(arguments.clock, options.back.target)?;
    let models = arguments.model.load_to_run(&mut options)?;
    let mut machine = Machine::for_target(options.back.target)?;
    if !machine.is_traced() {
        machine = Machine::for_measuring(options.back.target)?;
    }
    let request = Request {
        path: arguments.model.first_path(),
        files: &arguments.files,
        random: &arguments.random,
        entry_calls: &arguments.entry_calls,
        state_length: arguments.state_length,
    };
    let (lowered, calls) = request.lower(&models, &options)?;
    // The nodes are left out, so that weights which are rewritten do not stay in memory twice.
    let interfaces =
        Vec::from_iter(lowered.iter().map(|entry| Program { nodes: Vec::new(), ..entry.item.clone() }));
    let optimized = crate::optimize_entries(lowered, &options)?;
    let plans = progress("scheduling", || entries::plan(&optimized, &options))?;
    let toolchain = arguments.build.toolchain(false)?;
    let build = |profile: bool| -> Result<(Vec<Executable>, Vec<Report>)> {
        let options = kilnc_codegen::Options { profile, ..options.back.clone() };
        let code = progress("generating C", || entries::print(&optimized, &plans, &options))?;
        let programs = crate::programs_of(&optimized);
        let all =
            progress("building the C", || Executable::build_all(&programs, &code, &options, &toolchain))?;
        Ok((all, code.reports().cloned().collect()))
    };
    let benches = Vec::from_iter(calls.iter().map(|(entry, inputs)| Bench {
        arguments: &arguments,
        options: &options,
        entry: *entry,
        program: &optimized[*entry].item.program,
        plan: &plans[*entry],
        inputs,
        timeout: toolchain.timeout,
    }));

    // These come first, so that a folder that is kept ends with the other build.
    let (executables, reports) = build(true)?;
    let mut profiles = Vec::new();
    for bench in &benches {
        let profile = bench.profile(&executables[bench.entry], &reports[bench.entry]);
        profiles.push(profile.map_err(|error| optimized[bench.entry].name.blamed_for(error))?);
    }
    let (executables, reports) = build(false)?;
    for (bench, profile) in benches.iter().zip(&profiles) {
        let name = &optimized[bench.entry].name;
        let executable = &executables[bench.entry];
        let report = &reports[bench.entry];
        if optimized.len() > 1 {
            terminal::print(&format!("Entry {}\n", entry_calls::title(name)))?;
        }
        note_open_dimensions(bench.program);
        bench.prepare(executable)?;
        if machine.is_host() {
            bench.time(executable, report, profile, models.named(name), &interfaces[bench.entry])?;
        } else if machine.is_traced() {
            bench.trace_instructions(executable, report, profile)?;
        } else {
            bench.count_instructions(executable, report, profile)?;
        }
    }
    Ok(())
}

fn note_open_dimensions(program: &Program) {
    if !program.dims.is_empty() {
        let names =
            Vec::from_iter(program.dims.iter().map(|dim| format!("'{}'", escape(dim.name())))).join(", ");
        terminal::note(format!(
            "as under `compile`, the C leaves {names} open; --input-dim often gives faster C"
        ));
    }
}

/// The totals come from the very C that `compile` writes. The kernels' shares come from a second build, with a call
/// before each kernel, which would add to the totals.
struct Bench<'a> {
    arguments: &'a Arguments,
    options: &'a Options,
    /// The position of the entry that is measured.
    entry: usize,
    program: &'a Program,
    plan: &'a MemoryPlan,
    inputs: &'a [Data],
    timeout: Duration,
}

/// What the second build measures.
struct Profile {
    /// Seconds, instructions or cycles, for each kernel.
    costs: Vec<f64>,
    /// The table that they are counted by, if they are cycles.
    timing: Option<Timing>,
    /// Floating-point operations a second, on all the threads.
    peak: Option<f64>,
}

impl Bench<'_> {
    fn state_length(&self) -> usize {
        self.arguments.state_length.unwrap_or(0)
    }

    /// How long each side runs in one round.
    fn slice(&self) -> f64 {
        (self.arguments.seconds / ROUNDS as f64).max(1e-3)
    }

    fn prepare(&self, executable: &Executable) -> Result<()> {
        executable.assume_grown(self.inputs, self.state_length())?;
        executable.prepare(self.inputs)
    }

    /// Also reports any status.
    fn profile(&self, executable: &Executable, report: &Report) -> Result<Profile> {
        let budget = if executable.machine.is_host() { 2.0 * self.slice() } else { 1.0 };
        self.prepare(executable)?;
        let name = &self.options.back.model_name;
        if executable.machine.is_traced() {
            execute::outputs(executable.run(self.inputs)?)?;
            let costs = bench_cycles::of_kernels(executable, None, name, report.kernels.len())?;
            return Ok(Profile { costs, timing: None, peak: None });
        }
        let mut profile = progress("profiling", || -> Result<Profile> {
            execute::outputs(executable.run(self.inputs)?)?;
            let costs = executable.measure(&["profile", &budget.to_string()])?;
            let peak_of_one_thread = executable.measure(&["peak"])?.into_iter().reduce(f64::max);
            Ok(Profile {
                timing: bench_cycles::timing(
                    self.options.back.target,
                    costs.iter().sum(),
                    self.arguments.clock,
                ),
                costs,
                peak: peak_of_one_thread.map(|peak| peak * self.options.back.threads as f64),
            })
        })?;
        if profile.timing.is_some() {
            profile.costs = bench_cycles::of_kernels(executable, profile.timing, name, profile.costs.len())?;
        }
        Ok(profile)
    }

    /// Each kernel's MACs on these inputs, where their sizes tell.
    fn macs(&self) -> Result<Vec<Option<u64>>> {
        let sizes = Call::new(self.program, self.inputs)?.dims.values();
        Ok(self.plan.macs_at(&self.program.dims.iter().cloned().zip(sizes).collect()))
    }

    /// `interface` is the program before optimisation, which says what the runtime is to get for the state.
    fn time(
        &self,
        executable: &Executable,
        report: &Report,
        profile: &Profile,
        model: &Model,
        interface: &Program,
    ) -> Result<()> {
        let slice = self.slice();
        let mut carrier = calls::Carrier::new(model, interface, self.options)?;
        carrier.assume_grown(self.state_length());
        let mut peer = Peer::open(model, self.options, carrier.inputs(self.inputs), self.timeout);
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        progress("timing", || -> Result<()> {
            for _ in 0..ROUNDS {
                ours.extend(executable.measure(&["time", &slice.to_string()])?);
                if let Ok(open) = &mut peer
                    && let Err(error) = open.sample(slice, &mut theirs)
                {
                    peer = Err(error);
                }
            }
            Ok(())
        })?;

        let ours = median(ours);
        terminal::result(json!({
            "seconds": ours,
            "flash_bytes": report.embedded_weight_bytes + report.external_weight_bytes,
            "ram_bytes": executable.arena_bytes()? + report.stack_bytes,
        }));
        let our_name = format!("kilnc, {}", self.options.back.target.name);
        let mut rows = vec![vec![our_name, terminal::duration(ours), String::new()]];
        match peer {
            Ok(peer) => {
                let theirs = median(theirs);
                rows.push(vec![
                    peer.name(),
                    terminal::duration(theirs),
                    format!("{:.2} times as long", theirs / ours),
                ]);
            }
            Err(error) => terminal::note(error),
        }
        if interface.has_growing_state() && self.arguments.state_length.is_none() {
            terminal::note(
                "both sides are timed on the first call, whose state is empty; --state-length fills it",
            );
        }
        let mut text = format!("{}\n{}\nKernels", self.latency_heading(), terminal::table("<><", &rows));
        if let Some(peak) = profile.peak {
            text += &format!(" (measured peak: {:.0} GFLOP/s)", peak / 1e9);
        }
        terminal::print(&format!(
            "{text}\n{}",
            timing_table(report, &self.macs()?, profile, self.arguments.top)
        ))
    }

    fn latency_heading(&self) -> String {
        let threads = match self.options.back.threads {
            1 => "one thread".into(),
            count => format!("{count} threads"),
        };
        let shapes = Vec::from_iter(self.inputs.iter().map(kilnc_host::compare::describe));
        let shapes = if shapes.is_empty() { "no inputs".into() } else { shapes.join(", ") };
        match self.arguments.state_length {
            Some(length) if self.program.has_growing_state() => {
                format!("Median latency on {threads}, for {shapes}, after {length} positions")
            }
            _ => format!("Median latency on {threads}, for {shapes}"),
        }
    }

    fn table_of_counts(&self, report: &Report, profile: &Profile) -> Result<String> {
        Ok(kernel_table(
            report,
            &self.macs()?,
            &profile.costs,
            self.arguments.top,
            &[if profile.timing.is_some() { "cycles" } else { "instructions" }, "per MAC"],
            |count| terminal::exact(count.round() as u64),
            |macs, count| vec![format!("{:.2}", count / macs)],
        ))
    }

    fn trace_instructions(&self, executable: &Executable, report: &Report, profile: &Profile) -> Result<()> {
        let instructions = bench_cycles::total(executable, None)?;
        terminal::result(json!({
            "instructions": instructions,
            "flash_bytes": report.embedded_weight_bytes + report.external_weight_bytes,
            "ram_bytes": executable.arena_bytes()? + report.stack_bytes,
        }));
        terminal::print(&format!(
            "On an emulated {}\n  instructions  {}  for one run; they are not cycles\n\nKernels\n{}",
            self.options.back.target.name,
            terminal::exact(instructions),
            self.table_of_counts(report, profile)?
        ))
    }

    fn count_instructions(&self, executable: &Executable, report: &Report, profile: &Profile) -> Result<()> {
        let total = progress("counting", || executable.footprint())?;
        let cycles =
            profile.timing.map(|timing| bench_cycles::total(executable, Some(timing))).transpose()?;
        let clock = self.arguments.clock;
        terminal::result(json!({
            "cycles": cycles,
            "seconds": cycles.zip(clock).map(|(cycles, hertz)| cycles as f64 / hertz),
            "instructions": total.instructions,
            "flash_bytes": total.flash,
            "ram_bytes": total.arena + total.stack + total.statics,
        }));
        let table = self.table_of_counts(report, profile)?;
        let cycle_rows = cycles.map(|cycles| bench_cycles::rows(cycles, clock)).unwrap_or_default();
        let totals = footprint_after(cycle_rows, &total, self.options.back.target);
        terminal::print(&format!("{totals}\n{}Kernels\n{table}", bench_cycles::caveat(cycles)))
    }
}

pub fn footprint(total: &Footprint, target: &Target) -> String {
    footprint_after(Vec::new(), total, target)
}

fn footprint_after(first_rows: Vec<Vec<String>>, total: &Footprint, target: &Target) -> String {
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
    format!("On an emulated {}\n{}", target.name, terminal::table("<><", &[first_rows, rows.into()].concat()))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

fn timing_table(report: &Report, macs: &[Option<u64>], profile: &Profile, top: usize) -> String {
    let rates = |macs: f64, time: f64| {
        let rate = 2.0 * macs / time;
        vec![
            format!("{:.1}", rate / 1e9),
            profile.peak.map_or(String::new(), |peak| format!("{:.0}%", 100.0 * rate / peak)),
        ]
    };
    kernel_table(
        report,
        macs,
        &profile.costs,
        top,
        &["time", "GFLOP/s", "of peak"],
        terminal::duration,
        rates,
    )
}

/// The `top` costliest kernels, in the order in which they run. The headings are those of the cost, which `show`
/// prints, and of the columns that `rates` makes of a kernel's MACs and cost.
fn kernel_table(
    report: &Report,
    macs: &[Option<u64>],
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
        if let Some(macs @ 1..) = macs
            && cost > 0.0
        {
            cells.extend(rates(macs as f64, cost));
        }
        cells.resize(headings.len() + 1, String::new());
        [cells, vec![schedule.into(), nodes]].concat()
    };
    let mut rows =
        vec![[&["share"], headings, &["schedule", "nodes"]].concat().into_iter().map(String::from).collect()];
    for n in order {
        let kernel = &report.kernels[n];
        rows.push(row(costs[n], macs[n], &kernel.schedule, node_list(&kernel.origins)));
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

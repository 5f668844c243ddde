//! `kilnc tune`: times other schedules for a model's kernels, and stores those that win.
//!
//! Each round builds the whole model with another candidate for every kernel at once, so that each is timed where it
//! runs: among its neighbours, with the caches as they leave them.

mod contest;
mod trial;

use crate::flags::{BuildFlags, ModelFlags, nonnegative};
use crate::inputs::{self, FileFlags, RandomFlags};
use crate::terminal::{self, Counter};
use clap::Args;
use contest::Contest;
use kilnc_codegen::{Change, Schedules, Target};
use kilnc_host::machine::Machine;
use kilnc_host::tolerance::Tolerance;
use kilnc_ir::{Error, Result};
use kilnc_pipeline::entries::Models;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::output::{self, Outputs};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Instant;
use trial::{Comparison, Trial, Workbench};

/// How often two builds take turns: while searching, and to confirm the winners.
const SEARCH_TURNS: usize = 3;
const CONFIRMING_TURNS: usize = 9;

#[derive(Args)]
#[command(mut_arg("schedules", |flag| flag.required(true).help(SCHEDULES_HELP)))]
pub struct Arguments {
    /// The ONNX or TFLite file
    model: PathBuf,
    /// About how long to search
    #[arg(long, default_value_t = 60.0, value_parser = nonnegative)]
    seconds: f64,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    random: RandomFlags,
    #[command(flatten)]
    build: BuildFlags,
}

const SCHEDULES_HELP: &str = "The file to write. One that exists keeps each schedule that nothing beats";

pub fn execute(arguments: Arguments) -> Result<()> {
    let start = Instant::now();
    let path = arguments.flags.schedules.as_deref().expect("the flag is required");
    let options = arguments.flags.options_without_schedules(Target::native())?;
    if !options.further_targets.is_empty() {
        return Err(Error::new("tune takes one target").remedy("tune each with the same --schedules file"));
    }
    let machine = Machine::for_measuring(options.back.target)?;
    if options.back.target.chooses_by_macros() {
        terminal::note(
            "a schedule for `portable` is scalar, and seldom beats its vectors; tune for a named target",
        );
    }
    let model = Model::load(&arguments.model, &options.part)?;
    let stored = stored_schedules(path)?;
    // A path that cannot be written is found before the search, not after it.
    let sources = output::sources(Some(&model), &options);
    Outputs::sparing(sources.clone()).create(path)?;

    let inputs =
        inputs::for_measuring(&arguments.model, &arguments.files, &arguments.random, &model, &options)?;
    let lowered = crate::lower_to_run(&Models::only(model), &options, &[&inputs])?;
    let optimized = crate::optimize_entries(lowered, &options)?.remove(0).item;
    let workbench = Workbench {
        optimized: &optimized,
        options: &options,
        inputs: &inputs,
        toolchain: arguments.build.toolchain(false)?,
        tolerance: Tolerance::default().or_beside(&arguments.model)?,
        is_exact: !machine.is_host(),
    };
    let mut tuner = Tuner::new(&workbench, stored)?;
    tuner.search(start, arguments.seconds)?;
    let outcome = tuner.confirm()?;

    // Another run may have written the file meanwhile, for another model or target.
    let text = stored_schedules(path)?.changed(options.back.target, &outcome.changes).to_string();
    let mut outputs = Outputs::sparing(sources);
    outputs.stage(path, text.as_bytes())?;
    outputs.commit()?;
    tuner.show(&outcome, path)
}

/// A file that is there must be one of schedules, so that no other is written over.
fn stored_schedules(path: &Path) -> Result<Schedules> {
    let has_contents = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    if has_contents && !output::is_stream(path) { Schedules::read(path) } else { Ok(Schedules::default()) }
}

struct Tuner<'a> {
    workbench: &'a Workbench<'a>,
    stored: Schedules,
    /// The build with the stored schedules, which every other is measured against.
    reference: Trial<'a>,
    contests: Vec<Contest>,
    /// What a round takes.
    round_seconds: f64,
    /// Rounds whose results were too far from the reference's.
    rejected_rounds: usize,
}

/// The winners that held up when timed again.
#[derive(Default)]
struct Outcome {
    changes: Vec<Change>,
    rows: Vec<Vec<String>>,
    /// Seconds or instructions of the whole model.
    before: f64,
    after: f64,
    ram_bytes: Option<u64>,
}

impl<'a> Tuner<'a> {
    fn new(workbench: &'a Workbench<'a>, stored: Schedules) -> Result<Tuner<'a>> {
        let start = Instant::now();
        let reference = terminal::progress("building the C", || workbench.reference(&stored))?;
        let contests = Contest::for_kernels(&reference.report, &workbench.costs(&reference)?);
        let round_seconds = start.elapsed().as_secs_f64();
        Ok(Tuner { workbench, stored, reference, contests, round_seconds, rejected_rounds: 0 })
    }

    /// Plays rounds until the time is up, but for what the confirmation needs. There is always one.
    fn search(&mut self, start: Instant, seconds: f64) -> Result<()> {
        let mut counter = Counter::new(seconds.ceil() as usize);
        for round in 1.. {
            let round_start = Instant::now();
            if self.contests.iter().all(Contest::is_over) {
                break;
            }
            self.play_round()?;
            self.round_seconds = round_start.elapsed().as_secs_f64();
            let elapsed = start.elapsed().as_secs_f64();
            if elapsed + 2.0 * self.round_seconds > seconds {
                break;
            }
            let leaders = self.contests.iter().filter(|contest| contest.leader().is_some()).count();
            let total = self.contests.len();
            let left = seconds - elapsed;
            counter.show_text(
                elapsed as usize,
                format!("round {round}: {leaders} of {total} kernels faster, {left:.0} s left"),
            );
        }
        Ok(())
    }

    fn play_round(&mut self) -> Result<()> {
        let challengers = Vec::from_iter(self.contests.iter_mut().map(Contest::next_challenger));
        let mut changes = Vec::new();
        for (contest, challenger) in self.contests.iter().zip(&challengers) {
            changes.extend(
                challenger.as_ref().map(|challenger| contest.change(&challenger.schedule, String::new())),
            );
        }
        let Some(trial) = self.build(&changes)? else { return Ok(()) };
        let comparison = self.workbench.compare(&self.reference, &trial, SEARCH_TURNS)?;
        for (contest, challenger) in self.contests.iter_mut().zip(challengers) {
            if let Some(challenger) = challenger {
                let ratio = comparison.best_ratio(&contest.kernels);
                let estimate = contest.estimated_ratio(&trial.report);
                terminal::detail(format!(
                    "{}: {ratio:.3} (estimate {estimate:.3}) {}",
                    contest.key, challenger.schedule
                ));
                contest.record(challenger.schedule, ratio, self.workbench.smallest_gain(), &trial.report);
            }
        }
        Ok(())
    }

    /// `None` if the build cannot stand in for the reference.
    fn build(&mut self, changes: &[Change]) -> Result<Option<Trial<'a>>> {
        let schedules = self.stored.changed(self.workbench.options.back.target, changes);
        let Some(trial) = self.workbench.trial(schedules, &self.reference)? else {
            return Ok(None);
        };
        if !self.workbench.agree(&self.reference, &trial) {
            self.rejected_rounds += 1;
            return Ok(None);
        }
        Ok(Some(trial))
    }

    /// A leader was picked from many for being lucky as well as fast, so each is timed afresh.
    fn confirm(&mut self) -> Result<Outcome> {
        let leaders =
            self.contests.iter().filter_map(|contest| Some(contest.change(contest.leader()?, String::new())));
        let leaders = Vec::from_iter(leaders);
        if leaders.is_empty() {
            return Ok(Outcome::default());
        }
        let Some(trial) = terminal::progress("confirming", || self.build(&leaders))? else {
            return Ok(Outcome::default());
        };
        let comparison = self.workbench.compare(&self.reference, &trial, CONFIRMING_TURNS)?;
        let outcome = self.winners(&comparison, &trial);
        // A kernel may gain at its neighbours' cost, by what it leaves in the cache.
        let all_kernels = Vec::from_iter(0..trial.report.kernels.len());
        let (before, after) = comparison.medians(&all_kernels);
        Ok(if after < before { outcome } else { Outcome::default() })
    }

    fn winners(&self, comparison: &Comparison, trial: &Trial) -> Outcome {
        let (total, _) = comparison.medians(&Vec::from_iter(0..trial.report.kernels.len()));
        let mut outcome =
            Outcome { before: total, after: total, ram_bytes: trial.ram_bytes(), ..Outcome::default() };
        for contest in &self.contests {
            let Some(leader) = contest.leader() else { continue };
            if !comparison.is_clear_win(&contest.kernels, self.workbench.smallest_gain()) {
                continue;
            }
            let (before, after) = comparison.medians(&contest.kernels);
            let gain = format!("{:.2}", before / after);
            outcome.changes.push(contest.change(leader, format!("{}: {gain} times as fast", contest.nodes)));
            let schedule = trial.report.kernels[contest.kernels[0]].schedule.clone();
            outcome.rows.push(vec![
                self.cost_text(before),
                self.cost_text(after),
                gain,
                schedule,
                contest.nodes.clone(),
            ]);
            outcome.after -= before - after;
        }
        outcome
    }

    fn cost_text(&self, cost: f64) -> String {
        if self.workbench.is_exact { terminal::exact(cost.round() as u64) } else { terminal::duration(cost) }
    }

    fn show(&self, outcome: &Outcome, path: &Path) -> Result<()> {
        let gain = if outcome.changes.is_empty() { 1.0 } else { outcome.before / outcome.after };
        let tried: usize = self.contests.iter().map(Contest::tried).sum();
        terminal::result(json!({ "speedup": gain, "schedules": outcome.changes.len(), "candidates": tried }));
        if self.rejected_rounds > 0 {
            let cause =
                format!("{} builds were left out, as their results differed too much", self.rejected_rounds);
            let remedy =
                "if the model is that sensitive to the order of its sums, give other inputs with --input";
            terminal::warn(&Error::new(cause).remedy(remedy));
        }
        let target = self.workbench.options.back.target.name;
        terminal::say(format!("wrote {}, for {target}, after {tried} candidates", path.display()));
        if !self.contests.iter().all(Contest::is_over) {
            terminal::note(format!(
                "candidates are left; a round takes {:.1} s of --seconds",
                self.round_seconds
            ));
        }
        if outcome.changes.is_empty() {
            return terminal::print("No schedule was clearly faster.\n");
        }
        let unit = if self.workbench.is_exact { " instructions" } else { "" };
        let before = self.cost_text(outcome.before);
        let after = self.cost_text(outcome.after);
        let heading = ["before", "after", "gain", "schedule", "nodes"].map(String::from).to_vec();
        let table = terminal::table(">>><<", &[&[heading], &outcome.rows[..]].concat());
        if let (Some(old), Some(new)) = (self.reference.ram_bytes(), outcome.ram_bytes)
            && new > old
        {
            terminal::note(format!("the arena and the stack grow by up to {}", terminal::bytes(new - old)));
        }
        terminal::print(&format!("{gain:.2} times as fast: from {before} to {after}{unit}\n{table}"))
    }
}

//! Every generated case as a test of its own, such as `models::resize::linear_open_size`.
//! `suites.rs` says which cases there are, and what runs them.

mod generate;
#[path = "../it/python.rs"]
mod python;
#[path = "../it/random_graphs.rs"]
mod random_graphs;
mod suites;

use kilnc_conformance::{self as conformance, Run, Turn};
use libtest_mimic::{Arguments, Trial};
use std::cmp::Reverse;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

const SLOWEST_SHOWN: usize = 5;

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let threads =
        arguments.test_threads.unwrap_or(std::thread::available_parallelism().map_or(1, usize::from));
    let suites = suites::chosen(arguments.filter.as_deref());
    generate::all(&suites, threads);

    let mut names = Vec::new();
    let mut cases = Vec::new();
    for suite in &suites {
        for folder in suite.cases() {
            let name = format!("{}::{}", suite.name, conformance::name(&folder));
            let trial = Trial::test(&name, || Ok(()));
            if !arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial) {
                let executors = suite.executors_of(&folder);
                names.push(name);
                cases.push((folder, executors));
            }
        }
    }

    // Cases share their builds, so the work goes on in the background and each test waits for its own verdict.
    let run = Run::start(&cases, if arguments.list { 0 } else { threads });
    let trials = names.iter().enumerate().map(|(position, name)| trial(name, run.clone(), position));
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if !arguments.list && !names.is_empty() {
        report_times(&names, &run);
        println!("{} repeats these turns.\n", Turn::current());
    }
    conclusion.exit_code()
}

fn trial(name: &str, run: Arc<Run>, position: usize) -> Trial {
    let repeat = format!("{} scripts/test.sh {name}", Turn::current());
    Trial::test(name, move || {
        let failures = run.verdict(position).failures;
        if failures.is_empty() {
            return Ok(());
        }
        Err(format!("{}\nTo repeat it: {repeat}", failures.join("\n")).into())
    })
}

fn report_times(names: &[String], run: &Run) {
    let cases =
        slowest_first(names.iter().enumerate().map(|(case, name)| (name.clone(), run.verdict(case).time)));
    let setups = slowest_first(run.times_by_setup());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("case-times.txt");
    std::fs::write(&path, format!("{}\n{}", setups.concat(), cases.concat())).unwrap();
    println!("{} has the time of each setup and case. The slowest cases:", path.display());
    print!("{}", cases[..cases.len().min(SLOWEST_SHOWN)].concat());
}

fn slowest_first(times: impl IntoIterator<Item = (String, Duration)>) -> Vec<String> {
    let mut times = Vec::from_iter(times);
    times.sort_by_key(|(_, time)| Reverse(*time));
    times.iter().map(|(name, time)| format!("{:8.2} s  {name}\n", time.as_secs_f64())).collect()
}

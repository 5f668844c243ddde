//! Sorts the work on many cases into tasks, runs those on threads, and gathers a verdict for each case.

use crate::case::{Case, name};
use crate::pack::Pack;
use crate::setup::{Build, Setup, Stage};
use crate::{Executor, Turn};
use kilnc_ir::Result;
use kilnc_pipeline::stages;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// More would save little, and a failed build is repeated for each case alone.
const CASES_IN_A_PACK: usize = 24;

#[derive(Clone, Default)]
pub struct Verdict {
    /// Each names its setup.
    pub failures: Vec<String>,
    /// The case's own, and its share of each pack's by the length of its C.
    pub time: Duration,
}

/// A case in a pack.
#[derive(Clone)]
struct Entry {
    folder: PathBuf,
    must_apply: bool,
}

enum Work {
    Interpret(PathBuf, Vec<Stage>),
    Build(Build, Vec<Entry>),
}

struct Task {
    work: Work,
    /// One for each of its cases.
    verdicts: OnceLock<Vec<Verdict>>,
}

/// Work that goes on in the background.
pub struct Run {
    tasks: Vec<Task>,
    /// For each case, its tasks and its position in each.
    places: Vec<Vec<(usize, usize)>>,
    next_task: AtomicUsize,
}

impl Run {
    pub fn start(cases: &[(PathBuf, Vec<Executor>)], threads: usize) -> Arc<Run> {
        let run = Arc::new(Run::plan(cases));
        for _ in 0..threads {
            let run = run.clone();
            std::thread::spawn(move || {
                while let Some(task) = run.tasks.get(run.next_task.fetch_add(1, Ordering::Relaxed)) {
                    task.verdicts.get_or_init(|| match &task.work {
                        Work::Interpret(folder, stages) => vec![interpret(folder, stages)],
                        Work::Build(build, entries) => build_and_run(build, entries),
                    });
                }
            });
        }
        run
    }

    /// The tasks come in the order of their first cases, so that verdicts arrive roughly in order.
    fn plan(cases: &[(PathBuf, Vec<Executor>)]) -> Run {
        let mut works = Vec::new();
        let mut places = Vec::new();
        let mut open_packs: HashMap<String, usize> = HashMap::new();
        for (folder, executors) in cases {
            let mut own_places = Vec::new();
            let mut stages = Vec::new();
            for setup in executors.iter().flat_map(|executor| executor.setups(&name(folder), Turn::current()))
            {
                let build = match setup {
                    Setup::Interpreted(stage) => {
                        stages.push(stage);
                        continue;
                    }
                    Setup::Built(build) => build,
                };
                let key = build.to_string();
                let entry = Entry { folder: folder.clone(), must_apply: build.must_apply };
                let task = *open_packs.entry(key.clone()).or_insert_with(|| {
                    works.push(Work::Build(build, Vec::new()));
                    works.len() - 1
                });
                let Work::Build(_, entries) = &mut works[task] else { unreachable!("only builds are packs") };
                own_places.push((task, entries.len()));
                entries.push(entry);
                if entries.len() == CASES_IN_A_PACK {
                    open_packs.remove(&key);
                }
            }
            if !stages.is_empty() {
                own_places.push((works.len(), 0));
                works.push(Work::Interpret(folder.clone(), stages));
            }
            places.push(own_places);
        }
        let tasks = works.into_iter().map(|work| Task { work, verdicts: OnceLock::new() }).collect();
        Run { tasks, places, next_task: AtomicUsize::new(0) }
    }

    /// Waits for the case at this position.
    pub fn verdict(&self, case: usize) -> Verdict {
        let mut whole = Verdict::default();
        for &(task, position) in &self.places[case] {
            let part = &self.tasks[task].verdicts.wait()[position];
            whole.failures.extend(part.failures.iter().cloned());
            whole.time += part.time;
        }
        whole
    }

    /// Waits for all the work, and gives the time that went to each build and to the interpreters.
    pub fn times_by_setup(&self) -> HashMap<String, Duration> {
        let mut times: HashMap<String, Duration> = HashMap::new();
        for task in &self.tasks {
            let setup = match &task.work {
                Work::Interpret(..) => "the interpreters".into(),
                Work::Build(build, _) => build.to_string(),
            };
            let time: Duration = task.verdicts.wait().iter().map(|verdict| verdict.time).sum();
            *times.entry(setup).or_default() += time;
        }
        times
    }
}

/// Runs the cases on `threads` threads, and gives a line for each that fails, in order.
pub fn failures(cases: &[PathBuf], executors: &[Executor], threads: usize) -> Vec<String> {
    let run =
        Run::start(&Vec::from_iter(cases.iter().map(|case| (case.clone(), executors.to_vec()))), threads);
    let mut lines = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        let failures = run.verdict(position).failures;
        if !failures.is_empty() {
            lines.push(format!("{}: {}", name(case), failures.join("\n")));
        }
    }
    lines
}

fn interpret(folder: &Path, stages: &[Stage]) -> Verdict {
    let start = Instant::now();
    let result = stages::guarded(|| {
        let Some(case) = Case::load(folder)? else { return Ok(()) };
        stages
            .iter()
            .try_for_each(|&stage| case.interpret(stage).map_err(|error| error.at(stage.to_string())))
    });
    Verdict { failures: Vec::from_iter(result.err().map(|error| error.to_string())), time: start.elapsed() }
}

fn build_and_run(build: &Build, entries: &[Entry]) -> Vec<Verdict> {
    let start = Instant::now();
    let error = match stages::guarded(|| try_pack(build, entries)) {
        Ok(verdicts) => return verdicts,
        Err(error) => error,
    };
    if entries.len() == 1 {
        return vec![Verdict { failures: vec![format!("{build}: {error}")], time: start.elapsed() }];
    }
    // A compiler's error or a crash does not say whose it is, so the halves are tried apart.
    let (first, second) = entries.split_at(entries.len() / 2);
    let mut verdicts = [build_and_run(build, first), build_and_run(build, second)].concat();
    if verdicts.iter().all(|verdict| verdict.failures.is_empty()) {
        let names = Vec::from_iter(entries.iter().map(|entry| name(&entry.folder))).join(", ");
        verdicts[0].failures.push(format!("{build}, only in the pack of {names}: {error}"));
    }
    verdicts
}

fn try_pack(build: &Build, entries: &[Entry]) -> Result<Vec<Verdict>> {
    let mut pack = Pack::new(build);
    let mut verdicts = vec![Verdict::default(); entries.len()];
    // The position and the length of the C of each case that is in the pack.
    let mut members = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let start = Instant::now();
        let added = Case::load(&entry.folder)
            .and_then(|case| case.map(|case| pack.add(case, entry.must_apply)).transpose());
        match added {
            Ok(Some(source_bytes)) => members.push((position, source_bytes)),
            Ok(None) => {}
            Err(error) => verdicts[position].failures.push(format!("{build}: {error}")),
        }
        verdicts[position].time = start.elapsed();
    }

    let start = Instant::now();
    let results = pack.run()?;
    let shared_time = start.elapsed();
    let all_bytes: usize = members.iter().map(|(_, source_bytes)| source_bytes).sum();
    for ((position, source_bytes), result) in members.into_iter().zip(results) {
        verdicts[position].time += shared_time.mul_f64(source_bytes as f64 / all_bytes as f64);
        verdicts[position].failures.extend(result.err().map(|error| format!("{build}: {error}")));
    }
    Ok(verdicts)
}

//! What a test can ask to run its cases on.

use crate::Turn;
use crate::setup::{Build, Setup, Stage};
use kilnc_codegen::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// The interpreter, on the IR as lowered.
    Interpreter,
    /// The interpreter, on the IR as optimised for a target that spends memory or for one that saves it.
    Optimized,
    /// The interpreter of the loop IR, for the target whose turn it is.
    Loops,
    /// The interpreter of the loop IR, for every target.
    AllLoops,
    /// Portable C, built as strict C99 with warnings as errors.
    Portable,
    /// C for this machine, built with the sanitizers.
    Native,
    /// C for this machine, built by clang.
    Clang,
    /// Portable C, built by tcc.
    Tcc,
    /// C for this machine on two threads. It must have a parallel loop, and give the same bits as on one thread.
    Threads,
    /// C for the target of this name, at each of its levels. On a board it must keep within the stated stack.
    Target(&'static str),
    /// C for every target, at each of its levels. Where a target has levels, the C must choose among them.
    AllTargets,
    /// One level of one target, clang, tcc or two threads: whichever has its turn.
    InTurn,
}

const NAMES: [(&str, Executor); 11] = [
    ("interpreter", Executor::Interpreter),
    ("optimized", Executor::Optimized),
    ("loops", Executor::Loops),
    ("all-loops", Executor::AllLoops),
    ("portable", Executor::Portable),
    ("native", Executor::Native),
    ("clang", Executor::Clang),
    ("tcc", Executor::Tcc),
    ("threads", Executor::Threads),
    ("all-targets", Executor::AllTargets),
    ("in-turn", Executor::InTurn),
];

impl Executor {
    pub(crate) fn setups(self, case: &str, turn: Turn) -> Vec<Setup> {
        let interpreted = |stages: Vec<Stage>| stages.into_iter().map(Setup::Interpreted).collect();
        let built = |builds: Vec<Build>| builds.into_iter().map(Setup::Built).collect();
        let every_target = || targets(case, turn).into_iter().flat_map(|target| Build::all_of(target, turn));
        match self {
            Executor::Interpreter => interpreted(vec![Stage::Lowered]),
            Executor::Optimized => {
                let spending = Target::all().iter().find(|target| target.spends_memory && target.has_fma);
                let targets = spending.into_iter().chain([Target::portable()]);
                interpreted(turn.choose(case, targets.map(Stage::Optimized).collect()))
            }
            Executor::Loops => interpreted(turn.choose(&format!("loops {case}"), loops(case, turn))),
            Executor::AllLoops => interpreted(loops(case, turn)),
            Executor::Portable => built(vec![Build::portable()]),
            Executor::Native => built(vec![Build::sanitized()]),
            Executor::Clang => built(vec![Build::clang()]),
            Executor::Tcc => built(vec![Build::tcc()]),
            Executor::Threads => built(vec![Build { must_apply: true, ..Build::threaded() }]),
            Executor::Target(name) => {
                built(Build::all_of(Target::from_name(name).expect("a target has this name"), turn))
            }
            Executor::AllTargets => {
                built(every_target().map(|build| Build { must_apply: true, ..build }).collect())
            }
            Executor::InTurn => {
                let builds = every_target().chain([Build::clang(), Build::tcc(), Build::threaded()]);
                built(turn.choose(&format!("build {case}"), builds.collect()))
            }
        }
    }
}

/// The targets of a family have the same instructions and inner loops, and differ only in costs and flags.
const FAMILIES: [&[&str]; 3] = [
    &["cortex-m0", "cortex-m0plus"],
    &["cortex-m4", "cortex-m7", "cortex-m33"],
    &["cortex-m55", "cortex-m85"],
];

/// Every target, but those of a family take turns.
fn targets(case: &str, turn: Turn) -> Vec<&'static Target> {
    let has_turn = |target: &&Target| match FAMILIES.iter().find(|family| family.contains(&target.name)) {
        Some(family) => {
            turn.choose(&format!("{} family {case}", family[0]), family.to_vec()).contains(&target.name)
        }
        None => true,
    };
    Target::all().iter().filter(has_turn).collect()
}

/// The loop IR of each target. Where a target has threads, one and two take turns.
fn loops(case: &str, turn: Turn) -> Vec<Stage> {
    let mut stages = Vec::new();
    for target in targets(case, turn) {
        let counts = if target.has_threads { vec![1, 2] } else { vec![1] };
        for threads in turn.choose(&format!("{} {case}", target.name), counts) {
            stages.push(Stage::Loops { target, threads });
        }
    }
    stages
}

impl std::str::FromStr for Executor {
    type Err = String;

    fn from_str(text: &str) -> Result<Executor, String> {
        if let Some((_, executor)) = NAMES.iter().find(|(name, _)| *name == text) {
            return Ok(*executor);
        }
        match Target::from_name(text) {
            Some(target) => Ok(Executor::Target(target.name)),
            None => Err(format!("give a target, or one of {}", NAMES.map(|(name, _)| name).join(", "))),
        }
    }
}

//! Where the cases come from, and what runs them.

use crate::{python, random_graphs};
use kilnc_conformance::Executor::{self, *};
use kilnc_conformance::{self as conformance, Turn};
use std::fs;
use std::path::{Path, PathBuf};

/// One node case in this many is built in a turn.
const NODE_CASES_TO_A_BUILD: usize = 25;

pub struct Suite {
    pub name: String,
    /// The script of `tests/python` that writes the cases, and what it reads.
    pub script: &'static str,
    pub input: String,
    executors: &'static [Executor],
    /// These also run a share of the cases, which changes with the turn.
    sampled: &'static [Executor],
    /// The names of cases that are left out.
    excluded: Vec<&'static str>,
}

fn suite(name: &str, script: &'static str, input: String, executors: &'static [Executor]) -> Suite {
    Suite { name: name.into(), script, input, executors, sampled: &[], excluded: Vec::new() }
}

fn all() -> Vec<Suite> {
    let excluded = include_str!("../excluded_node_cases.txt").lines();
    let mut suites = vec![Suite {
        sampled: &[Portable, Native],
        excluded: excluded.filter(|line| !line.is_empty() && !line.starts_with('#')).collect(),
        ..suite("onnx", "node_cases.py", String::new(), &[Interpreter, Optimized])
    }];

    // Every precision runs on every level of every target, in every turn.
    let everywhere = &[Interpreter, Optimized, AllLoops, Native, Threads, AllTargets];
    let layers = "quantized_layers.py";
    suites.extend([
        suite("precisions::int8", layers, "0 6 convolution depthwise product".into(), everywhere),
        suite("precisions::mixed", layers, "0 15 precisions".into(), everywhere),
        suite("precisions::written", "text_cases.py", include_str!("../precisions.txt").into(), everywhere),
    ]);

    for (name, text) in files_in("models") {
        let executors = &[Interpreter, Optimized, Loops, Portable, Native, InTurn];
        suites.push(suite(&name, "text_cases.py", text, executors));
    }
    // Sweeps test what a lowering means, which the interpreter shows without a C compiler.
    for (name, text) in files_in("sweeps") {
        suites.push(suite(&name, "sweep_cases.py", text, &[Interpreter, Optimized]));
    }

    let networks = random_graphs::networks("0..18").concat();
    suites.extend([
        suite(
            "networks",
            "text_cases.py",
            networks,
            &[Interpreter, Optimized, Loops, Portable, Native, InTurn],
        ),
        suite("quantized::int8", layers, seeds("6..36"), &[Optimized, AllLoops, InTurn]),
        suite("quantized::mixed", layers, seeds("15..45") + " precisions", &[Optimized, Loops, InTurn]),
        // Where the host has VNNI it multiplies directly, so Winograd's transform is also interpreted.
        suite("quantized::large", layers, "0 6 large_convolution".into(), &[Optimized, Native]),
        suite("tflite::operators", "tflite_cases.py", seeds("0..1"), &[Interpreter, Loops, InTurn]),
        suite("tflite::storage", "tflite_storage.py", seeds("0..1"), &[Interpreter, Loops, InTurn]),
        suite("tflite::custom", "tflite_custom.py", seeds("0..1"), &[Interpreter, Loops, InTurn]),
        suite("tflite::litert", "tflite_litert.py", seeds("0..1"), &[Interpreter, Loops, InTurn]),
        suite("tflite::types", "tflite_types.py", seeds("0..1"), &[Interpreter, Portable]),
        suite("tflite::recurrent", "tflite_recurrent.py", seeds("0..1"), &[Interpreter, Loops, InTurn]),
        suite("tflite::sizes", "tflite_sizes.py", seeds("0..1"), &[Interpreter, Optimized, InTurn]),
        // Random inputs seldom meet a rounding tie, so these sweep every input, or aim at the ties.
        suite("tflite::rounding", "tflite_rounding.py", seeds("0..1"), &[Portable]),
    ]);
    // The TFLite cases are written with the package `tflite-micro`, which exists for no other system.
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        suites.retain(|suite| !suite.name.starts_with("tflite::"));
    }
    suites
}

/// The suites that may have a test whose name holds the filter. Writing the others would only cost time.
pub fn chosen(filter: Option<&str>) -> Vec<Suite> {
    let mut suites = all();
    let Some(filter) = filter else { return suites };
    let starts_alike = |suite: &Suite| {
        let prefix = format!("{}::", suite.name);
        filter.starts_with(&prefix) || prefix.starts_with(filter)
    };
    if filter.contains("::") && suites.iter().any(starts_alike) {
        suites.retain(starts_alike);
    }
    suites
}

/// The name of a suite and the text, for each file of a folder of `tests`.
fn files_in(folder: &str) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(python::repository().join("crates/kilnc/tests").join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{folder}::{}", path.file_stem().unwrap().display());
        files.push((name, fs::read_to_string(&path).unwrap()));
    }
    files.sort();
    files
}

/// `KILNC_SEEDS` or the default, as the scripts read a range.
fn seeds(default: &str) -> String {
    std::env::var("KILNC_SEEDS").unwrap_or(default.into()).replace("..", " ")
}

impl Suite {
    pub fn folder(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("cases").join(self.name.replace("::", "/"))
    }

    pub fn cases(&self) -> Vec<PathBuf> {
        let mut cases = conformance::cases(&self.folder());
        let written = cases.len();
        cases.retain(|case| !self.excluded.contains(&&*conformance::name(case)));
        assert_eq!(written - cases.len(), self.excluded.len(), "an exclusion of {} names no case", self.name);
        assert!(!cases.is_empty(), "{} has no case", self.name);
        cases
    }

    pub fn executors_of(&self, case: &Path) -> Vec<Executor> {
        let mut executors = self.executors.to_vec();
        let shares = Vec::from_iter(0..NODE_CASES_TO_A_BUILD);
        if Turn::current().choose(&conformance::name(case), shares).contains(&0) {
            executors.extend(self.sampled);
        }
        // `scripts/test.sh --quick` has one C compiler and no emulator.
        if std::env::var_os("KILNC_QUICK").is_some() {
            executors.retain(|executor| matches!(executor, Interpreter | Optimized | Loops | Portable));
            if executors.is_empty() {
                executors.push(Portable);
            }
        }
        executors
    }
}

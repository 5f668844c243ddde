//! For developers: runs folders of ONNX test data in process, and prints each failure and a count.
//!
//! `cargo run -p kilnc-conformance -- DIR... --filter resize --with optimized,native`

use clap::Parser;
use kilnc_conformance::{self as conformance, Executor, Turn};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Parser)]
struct Arguments {
    /// Searched for folders that hold a model.onnx
    #[arg(required = true)]
    folders: Vec<PathBuf>,
    /// Only the cases whose names hold one of these
    #[arg(long, value_delimiter = ',')]
    filter: Vec<String>,
    /// A file with the names of cases to leave out, one a line
    #[arg(long)]
    skip: Option<PathBuf>,
    /// What runs each case: targets, or executors such as interpreter, optimized, loops, native and all-targets
    #[arg(long, value_delimiter = ',', default_value = "interpreter")]
    with: Vec<Executor>,
    /// Adds `optimized` to those
    #[arg(long)]
    optimize: bool,
    /// Only every Nth case
    #[arg(long, default_value = "1")]
    every: std::num::NonZeroUsize,
    #[arg(long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
    /// Print whole messages, not one line of each
    #[arg(long, short)]
    verbose: bool,
}

fn main() -> std::io::Result<ExitCode> {
    let mut arguments = Arguments::parse();
    if arguments.optimize {
        arguments.with.push(Executor::Optimized);
    }
    let skipped = arguments.skip.map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let is_chosen = |case: &PathBuf| {
        let name = conformance::name(case);
        let matches = arguments.filter.is_empty() || arguments.filter.iter().any(|part| name.contains(part));
        matches && !skipped.lines().any(|line| line == name)
    };
    let cases = arguments.folders.iter().flat_map(|folder| conformance::cases(folder)).filter(is_chosen);
    let cases: Vec<PathBuf> = cases.step_by(arguments.every.get()).collect();

    let failures = conformance::failures(&cases, &arguments.with, arguments.jobs.get());
    for failure in &failures {
        let one_line = failure.split_whitespace().collect::<Vec<_>>().join(" ");
        println!(
            "{}",
            if arguments.verbose { failure.clone() } else { one_line.chars().take(300).collect() }
        );
    }
    println!("{} passed, {} failed, with {}", cases.len() - failures.len(), failures.len(), Turn::current());
    Ok(ExitCode::from(u8::from(cases.is_empty() || !failures.is_empty())))
}

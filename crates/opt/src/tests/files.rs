//! Runs each pass on the files in its folder of `tests/passes`. `docs/testing.md` says how to add one.

use super::agreement::{self, Floats};
use crate::passes::{Findings, Pass};
use crate::{IdleWeights, Options, PASSES, optimize};
use kilnc_ir::{DotTypes, Elem, parse};
use std::fs;
use std::path::Path;

/// What a file's line `# with: WORDS` asks for.
struct Setup {
    options: Options,
    inputs: &'static [Floats],
    /// How far apart integer results may be.
    steps: f64,
    is_unchanged: bool,
    /// The values that the open dimensions take in turn.
    open_sizes: &'static [i64],
}

impl Setup {
    fn of(text: &str) -> Setup {
        let mut setup = Setup {
            options: Options::default(),
            inputs: agreement::ANY,
            steps: 0.0,
            is_unchanged: false,
            open_sizes: agreement::SHORT,
        };
        let lines = text.lines().filter_map(|line| line.strip_prefix("# with:"));
        for word in lines.flat_map(str::split_whitespace) {
            match word {
                "spends-memory" => {
                    setup.options.spends_memory = true;
                    setup.options.lanes = 8;
                }
                "medium-cache" => setup.options.cache_bytes = 4096,
                "long" => setup.open_sizes = &[7, 0, 1, 2, 30, 301],
                "small-cache" => setup.options.cache_bytes = 1024,
                "unsigned-dot" => setup.options.dots = vec![DotTypes::new(&[Elem::U8], 4)],
                "word-dot" => {
                    setup.options.dots =
                        vec![DotTypes { weights: &[Elem::I16], ..DotTypes::new(&[Elem::I16], 2) }]
                }
                "may-lack-byte-dot" => setup.options.may_lack_byte_dot = true,
                "fixed-point" => setup.options.fixed_point = true,
                "exact-weights" => setup.options.idle_weights = IdleWeights::Keep,
                "inexact-weights" => {
                    setup.options.idle_weights = IdleWeights::DropAll;
                    setup.inputs = agreement::ORDINARY;
                }
                "one-step" => setup.steps = 1.0,
                // The pass must leave the program alone, so there is no snapshot.
                "unchanged" => setup.is_unchanged = true,
                _ => panic!("`{word}` means nothing"),
            }
        }
        setup
    }
}

#[test]
fn each_pass_gives_its_snapshots_and_keeps_the_results() {
    let mut failures = Vec::new();
    for pass in PASSES {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(pass.name);
        let entries = fs::read_dir(&folder).unwrap_or_else(|_| panic!("{} has no tests", pass.name));
        let paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        let with_extension =
            |wanted: &'static str| paths.iter().filter(move |path| path.extension().unwrap() == wanted);
        assert!(with_extension("ir").count() > 0, "{} has no tests", pass.name);
        for path in with_extension("ir") {
            if let Err(cause) = check(pass, path) {
                failures.push(format!("{}: {cause}", path.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn check(pass: &Pass, path: &Path) -> Result<(), String> {
    let text = fs::read_to_string(path).unwrap();
    let Setup { options, inputs, steps, is_unchanged, open_sizes } = Setup::of(&text);
    let before = parse(&text).map_err(|error| error.to_string())?;

    let mut after = before.clone();
    pass.apply(&mut after, &options, &mut Findings::default()).map_err(|invalid| format!("{invalid:?}"))?;
    agreement::compare_at(&before, &after, inputs, steps, open_sizes)?;
    if is_unchanged != (format!("{after:#}") == format!("{before:#}")) {
        return Err(format!(
            "the pass {}:\n{after}",
            if is_unchanged { "changes it" } else { "does nothing" }
        ));
    }
    if !is_unchanged {
        expect_test::expect_file![path.with_extension("out")].assert_eq(&after.to_string());
        parse(&format!("{after:#}")).map_err(|error| format!("the result does not read back: {error}"))?;
    }

    let optimized =
        optimize(before.clone(), &options, &mut |_, _| {}).map_err(|invalid| format!("{invalid:?}"))?;
    agreement::compare_at(&before, &optimized.program, inputs, steps, open_sizes)
        .map_err(|cause| format!("after all passes, {cause}"))
}

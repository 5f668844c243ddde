//! Turns each file of `tests/microkernels` into loop IR, and compares that with the `.loops` file beside it.
//!
//! The lines `# target: NAME`, `# threads: N` and `# schedule: TEXT` of a file say how. `UPDATE_EXPECT=1` rewrites
//! the snapshots.

use super::Subject;
use crate::Target;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

fn directive<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix("# ")?.strip_prefix(name)?.strip_prefix(": "))
}

#[test]
fn each_microkernel_gives_its_snapshot_and_the_right_result() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/microkernels");
    let mut covered = BTreeSet::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() != "ir" {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let threads = directive(&text, "threads").map_or(1, |count| count.parse().unwrap());
        let subject = Subject::new(&text, directive(&text, "target").unwrap(), threads);
        let plan = match directive(&text, "schedule") {
            Some(schedule) => subject.forced(&subject.nest(), &schedule.parse().unwrap()),
            None => subject.plan_with(Default::default(), false),
        };
        let plan = plan.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let checked = subject.reference(3, &mut fastrand::Rng::with_seed(0)).check(&plan);
        assert_eq!(checked, Ok(()), "{}", path.display());
        expect_test::expect_file![path.with_extension("loops")].assert_eq(&plan.to_string());
        let schedules = plan.module.kernels[0].nests.iter().flat_map(|nest| &nest.schedule);
        covered.extend(schedules.map(|schedule| schedule.microkernel.clone()));
    }
    let dots = Target::all().iter().flat_map(|target| target.dots).map(|dot| dot.name);
    let all = BTreeSet::from_iter(dots.chain(["elementwise", "multiply_add"]).map(String::from));
    assert_eq!(covered, all);
}

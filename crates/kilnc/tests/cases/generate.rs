//! Writes the cases of each suite below `target/tmp`. They stay there, to be looked at and to save the next run the work.

use crate::python;
use crate::suites::Suite;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

pub fn all(suites: &[Suite], threads: usize) {
    let tools = hash_of_tools();
    let pending = Mutex::new(suites.iter());
    let next = || pending.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(suite) = next() {
                    write_unless_current(suite, tools);
                }
            });
        }
    });
}

/// Of everything besides a suite's own input that decides its cases.
fn hash_of_tools() -> u64 {
    let scripts = fs::read_dir(python::repository().join("crates/kilnc/tests/python")).unwrap();
    let mut files = Vec::from_iter(scripts.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()));
    files.sort();
    files.push(python::repository().join("scripts/requirements.txt"));
    let mut hasher = DefaultHasher::new();
    for file in files {
        fs::read(file).unwrap().hash(&mut hasher);
    }
    std::env::var_os("KILNC_SWEEP").hash(&mut hasher);
    hasher.finish()
}

fn write_unless_current(suite: &Suite, tools: u64) {
    let folder = suite.folder();
    // The file also shows the text that the cases were made from.
    let record = folder.join("input.txt");
    let current = format!("# {} with tools {tools:x}\n{}", suite.script, suite.input);
    if fs::read_to_string(&record).is_ok_and(|recorded| recorded == current) {
        return;
    }
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    python::run(suite.script, &suite.input, &folder);
    fs::write(record, current).unwrap();
}

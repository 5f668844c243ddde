//! What reaches the C compiler, and in what order.

use crate::command::Sandbox;
use std::fs;

/// The arguments that a compiler gets, when `cc` names it as `./spy`.
fn arguments(sandbox: &Sandbox, flags: &str, cc: &str) -> String {
    let script = format!("#!/bin/sh\necho \"$@\" > '{}'\nexec cc \"$@\"\n", sandbox.path("log").display());
    fs::write(sandbox.path("script"), script).unwrap();
    // Another process writes it, as a file that this one had open may be too busy to run.
    sandbox.ok("install script spy");
    let mut command = sandbox.command(&format!("kilnc verify model.onnx {flags}"));
    let finished = sandbox.finish(command.env("CC", cc));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    sandbox.read("log").trim_end().replace(" driver.c model.c -o driver -lm", "")
}

#[test]
fn the_c_is_built_as_the_manual_says() {
    let sandbox = Sandbox::with_digits();
    assert_eq!(arguments(&sandbox, "--target native", "./spy"), "-O2");
    assert_eq!(arguments(&sandbox, "--target native --threads 2", "./spy"), "-O2 -fopenmp");
}

#[test]
fn a_launcher_gets_none_of_our_flags_and_the_users_win() {
    let sandbox = Sandbox::with_digits();
    assert_eq!(arguments(&sandbox, "", "nice -n 5 env A=b ./spy -Wall"), "-Wall -O2");
    assert_eq!(arguments(&sandbox, "--cc 'nice -n 5 ./spy -Os'", "false"), "-Os");
}

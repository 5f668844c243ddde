//! Runs the scripts of `tests/python`, which write models with their test data.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A virtual environment on Windows has no `python3`.
pub const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The script reads `input` and fills the folder.
pub fn run(script: &str, input: &str, folder: &Path) {
    let mut child = Command::new(PYTHON)
        .env("ORT_DISABLE_TELEMETRY", "1")
        .args(["-B", "-X", "utf8"])
        .arg(repository().join("crates/kilnc/tests/python").join(script))
        .arg(folder)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("Python is on the PATH");
    // A script that fails early closes the pipe, and its own message is the useful one.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script} failed (scripts/test.sh sets Python up):\n{complaint}");
}

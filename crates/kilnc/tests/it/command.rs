//! Runs the `kilnc` command, and other programs, in a folder of a test's own.

use crate::{cases, python};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The C compiler that kilnc takes by default.
pub const CC: &str = if cfg!(windows) { "gcc" } else { "cc" };
/// MinGW's gcc has no sanitizers.
pub const HAS_SANITIZERS: bool = !cfg!(windows);

pub struct Sandbox {
    folder: TempDir,
    /// What the command sees as the system's folder for temporary files.
    pub temporaries: TempDir,
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Holds the cases of the text, each in a folder of its name.
    pub fn with_cases(text: &str) -> Sandbox {
        Sandbox::around(cases::write(text))
    }

    pub fn around(folder: TempDir) -> Sandbox {
        Sandbox { folder, temporaries: TempDir::new().unwrap() }
    }

    /// Holds the digits example as `model.onnx`, without its test data.
    pub fn with_digits() -> Sandbox {
        let sandbox = Sandbox { folder: TempDir::new().unwrap(), temporaries: TempDir::new().unwrap() };
        fs::copy(digits("model.onnx"), sandbox.path("model.onnx")).unwrap();
        sandbox
    }

    /// Copies files of an example here.
    pub fn copy_from(&self, example: &str, files: &[&str]) {
        let folder = cases::repository().join("examples").join(example);
        for file in files {
            fs::copy(folder.join(file), self.path(file)).unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds and runs these statements, with `m.c`.
    #[track_caller]
    pub fn assert_runs(&self, body: &str) {
        let includes = "#include \"m.h\"\n#include <assert.h>\n#include <stdio.h>\n#include <string.h>\n";
        let program = format!("{includes}int main(void) {{\n{body}\nreturn 0;\n}}\n");
        std::fs::write(self.path("main.c"), program).unwrap();
        self.ok("cc -std=c99 -pedantic -Wall -Wextra -Werror main.c m.c -lm -o main");
        let finished = self.finish(Command::new(self.path("main")).current_dir(self.path("")));
        assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    }

    pub fn files(&self) -> Vec<String> {
        names_in(self.folder.path())
    }

    /// The line is split as a shell would. `kilnc` is the command under test, and `$DIGITS` the example's folder.
    /// `python3` and `cc` get the names that they have on this system.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let program: PathBuf = match words[0].as_str() {
            "kilnc" => env!("CARGO_BIN_EXE_kilnc").into(),
            "python3" => python::PYTHON.into(),
            "cc" => CC.into(),
            // Windows would look for it in the current folder of the tests.
            own if own.starts_with("./") => self.path(own),
            other => other.into(),
        };
        let mut command = Command::new(program);
        command.args(words[1..].iter().map(|word| word.replace("$DIGITS", digits("").to_str().unwrap())));
        command.current_dir(self.folder.path());
        command.env(if cfg!(windows) { "TMP" } else { "TMPDIR" }, self.temporaries.path());
        command.env("PYTHONPATH", cases::repository().join("python"));
        command
    }

    /// Also checks that no temporary file is left.
    pub fn finish(&self, command: &mut Command) -> Finished {
        let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        assert_eq!(names_in(self.temporaries.path()), [""; 0]);
        let text = |bytes: Vec<u8>| {
            let text = String::from_utf8_lossy(&bytes);
            if cfg!(windows) { text.replace("\r\n", "\n") } else { text.into() }
        };
        let [stdout, stderr] = [output.stdout, output.stderr].map(text);
        Finished { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        let finished = self.finish(&mut self.command(line));
        assert_eq!(finished.status, Some(0), "{line}\n{}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, message: &str) {
        let finished = self.finish(&mut self.command(line));
        assert_eq!(finished.status, Some(status), "{line}\n{}", finished.stderr);
        assert_holds(&finished.stderr, message);
    }
}

pub fn digits(file: &str) -> PathBuf {
    cases::repository().join("examples/digits").join(file)
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = entries.collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

//! Drives the user's C compiler.

use crate::machine::Machine;
use crate::process;
use kilnc_ir::{Error, Result};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// How generated C is built and run on this machine.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The compiler with any arguments of its own, as a shell would split them. Default: `$CC` or the machine's.
    pub cc: Option<String>,
    /// The user's own sources, objects and libraries, by absolute paths.
    pub link: Vec<PathBuf>,
    /// Where built programs are kept, each under a hash of its C. It serves one toolchain.
    pub cache: Option<PathBuf>,
    pub sanitize: bool,
    /// For the compiler, and again for each run of what it built.
    pub timeout: Duration,
    pub place: Place,
}

/// Where the C is built.
#[derive(Clone, Debug)]
pub enum Place {
    /// A new folder, in this one or the system's, that is removed afterwards.
    Temporary(Option<PathBuf>),
    /// A new folder that stays.
    Kept(PathBuf),
}

impl Default for Toolchain {
    fn default() -> Toolchain {
        Toolchain {
            cc: None,
            link: Vec::new(),
            cache: None,
            sanitize: false,
            timeout: Duration::from_secs(600),
            place: Place::Temporary(None),
        }
    }
}

/// Flags that make the same choice. Ours is left out where the user's command has one of its group: the last does
/// not always win, and gcc links the wrong C library when it is given two float ABIs.
const RIVALS: [&[&str]; 5] = [
    &["-O"],
    &["-g"],
    &["-mcpu="],
    &["-mfloat-abi=", "-msoft-float", "-mhard-float"],
    &["-fopenmp", "-fno-openmp"],
];

/// How a compiler says that it lacks what a flag of kilnc needs, and what to do then.
const LACKS: [(&str, &str); 2] = [
    (
        "cannot find -lasan",
        "this compiler has no sanitizers: leave --sanitize out, or name a clang with --cc",
    ),
    (
        "unsupported option '-fopenmp'",
        "this compiler has no OpenMP: leave --threads out, or name gcc or LLVM's own clang with --cc",
    ),
];

/// The user's command, in words. Launchers such as `nice -n 5` may stand before the compiler, so nothing is ever
/// put among the words.
pub struct Compiler<'a> {
    toolchain: &'a Toolchain,
    machine: Machine,
    line: String,
    words: Vec<String>,
}

impl Toolchain {
    pub fn compiler(&self, machine: Machine) -> Result<Compiler<'_>> {
        let of_host = || std::env::var("CC").ok().filter(|cc| machine.is_host() && !cc.trim().is_empty());
        let line = self.cc.clone().or_else(of_host).unwrap_or(machine.compiler().program.into());
        let words = if Path::new(&line).is_file() { Some(vec![line.clone()]) } else { split(&line) };
        let Some(words) = words.filter(|words| !words.is_empty()) else {
            return Err(Error::new(format!("`{line}` is not a command")).remedy("check --cc and CC"));
        };
        let name = Path::new(&words[0]).file_stem().unwrap_or_default();
        if name.eq_ignore_ascii_case("cl") || name.eq_ignore_ascii_case("clang-cl") {
            return Err(Error::new(format!(
                "kilnc builds with the flags of gcc, which `{line}` does not take"
            ))
            .remedy("name MinGW's gcc or clang with --cc or CC"));
        }
        Ok(Compiler { toolchain: self, machine, line, words })
    }
}

impl Compiler<'_> {
    /// Whether the user gave a flag that starts so.
    pub fn has(&self, start: &str) -> bool {
        self.words.iter().any(|word| word.starts_with(start))
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.words.iter().any(|other| other == word)
    }

    /// Compiles or links in `folder`. The user's own flags win over `flags`.
    pub fn build(&self, folder: &Path, flags: &[String], files: &[&str]) -> Result<()> {
        let Compiler { machine, line, words, .. } = self;
        let Toolchain { sanitize, timeout, .. } = *self.toolchain;
        let mut flags = Vec::from_iter(flags.iter().map(String::as_str));
        if sanitize {
            flags.extend(["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
        }
        let is_overruled = |flag: &str| {
            let mut groups = RIVALS.iter().filter(|group| flag.starts_with(group[0]));
            groups.any(|group| group.iter().any(|start| self.has(start)))
        };

        let mut command = Command::new(anchored(&words[0]));
        command.current_dir(folder).env(if cfg!(windows) { "TMP" } else { "TMPDIR" }, folder);
        command.args(words[1..].iter().map(|word| anchored(word)));
        command.args(flags.into_iter().filter(|flag| !is_overruled(flag)));
        // An exception counts only after the sanitizers that it applies to.
        command.args(words.iter().filter(|word| word.starts_with("-fno-sanitize="))).args(files);
        match process::run(command, timeout) {
            Ok(finished) if finished.succeeded() => Ok(()),
            Ok(finished) => {
                let error = finished.failure(&format!("the C compiler `{line}`"), timeout);
                match LACKS.iter().find(|(complaint, _)| finished.output.contains(complaint)) {
                    Some(&(_, remedy)) => Err(error.remedy(remedy)),
                    None => Err(error),
                }
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(Error::system(format!("the C compiler `{}` was not found", words[0]))
                    .remedy(machine.compiler().remedy))
            }
            Err(cause) => Err(Error::io("start the C compiler", Path::new(&words[0]), cause)),
        }
    }
}

/// Splits as a shell would, but on Windows a backslash is part of a path and escapes nothing.
fn split(line: &str) -> Option<Vec<String>> {
    if cfg!(windows) { shlex::split(&line.replace('\\', r"\\")) } else { shlex::split(line) }
}

/// The compiler runs in the build's folder, so a word that is a relative path is made absolute.
fn anchored(word: &str) -> PathBuf {
    let path = Path::new(word);
    let is_path = path.components().count() > 1 && path.exists();
    match std::path::absolute(path) {
        Ok(absolute) if is_path => absolute,
        _ => path.to_owned(),
    }
}

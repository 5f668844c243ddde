//! Drives the user's C compiler.

use super::machine::Machine;
use super::process;
use crate::error::{Error, Result};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// How generated C is built and run on this machine.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The compiler with any arguments of its own, as a shell would split them. Default: `$CC` or the machine's.
    pub cc: Option<String>,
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
    /// A folder that stays.
    Kept(PathBuf),
}

impl Default for Toolchain {
    fn default() -> Toolchain {
        Toolchain {
            cc: None,
            sanitize: false,
            timeout: Duration::from_secs(600),
            place: Place::Temporary(None),
        }
    }
}

impl Toolchain {
    /// Compiles and links in `folder`. `flags` come before the user's own, which therefore win.
    pub fn build(&self, machine: Machine, folder: &Path, flags: &[String], files: &[&str]) -> Result<()> {
        let of_host =
            || std::env::var("CC").ok().filter(|cc| machine == Machine::Host && !cc.trim().is_empty());
        let cc = self.cc.clone().or_else(of_host).unwrap_or(machine.compiler().program.into());
        let words = if Path::new(&cc).is_file() { Some(vec![cc.clone()]) } else { shlex::split(&cc) };
        let Some(words) = words.filter(|words| !words.is_empty()) else {
            return Err(Error::refused(format!("`{cc}` is not a command; check --cc and CC")));
        };
        // A launcher such as ccache is followed by the compiler's name, not by flags.
        let names = words.iter().skip(1).take_while(|word| !word.starts_with('-')).count() + 1;
        let program = Path::new(&words[0]);
        let has_folder = program.components().count() > 1;
        let absolute = std::path::absolute(program).ok().filter(|_| has_folder);

        let mut command = Command::new(absolute.as_deref().unwrap_or(program));
        command.current_dir(folder).env("TMPDIR", folder).args(&words[1..names]).args(flags);
        if self.sanitize {
            command.args(["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
        }
        command.args(&words[names..]).args(files);
        match process::run(command, self.timeout) {
            Ok(finished) if finished.succeeded() => Ok(()),
            Ok(finished) => {
                Err(Error::system(format!("the C compiler `{cc}` {}", finished.describe(self.timeout))))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::system(format!(
                "the C compiler `{}` was not found; {}",
                words[0],
                machine.compiler().remedy
            ))),
            Err(cause) => Err(Error::io("start the C compiler", program, cause)),
        }
    }
}

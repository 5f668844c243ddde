//! Reads the files of `--ops` and `kilnc op`. Python runs those that are written in it.

use kilnc_host::process;
use kilnc_ir::{Error, Result};
use kilnc_linalg::OpLibrary;
use kilnc_pipeline::cleanup::Temporary;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(600);
/// How `kilnc.opdsl` ends when the file raises an exception, which it then writes in place of the ops.
const RAISED: i32 = 3;

pub fn add(library: &mut OpLibrary, path: &Path) -> Result<()> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py")) {
        return Ok(library.add_file(path)?);
    }
    std::fs::File::open(path).map_err(|cause| Error::io("read", path, cause))?;
    let python = python();
    let folder = Temporary::folder(None)?;
    let remedy = "name a Python that has the kilnc package in KILNC_PYTHON";
    let output = folder.path().join("python.ops");
    let mut command = Command::new(&python);
    command.args(["-B", "-m", "kilnc.opdsl"]).arg(path).arg(&output);
    let finished = process::run(command, TIME_LIMIT)
        .map_err(|cause| Error::io("start", &python, cause).remedy(remedy))?;
    match std::fs::read_to_string(&output) {
        Ok(text) if finished.succeeded() => Ok(library.add_derived(path, text)?),
        Ok(text) if finished.status.and_then(|status| status.code()) == Some(RAISED) => {
            Err(text.lines().fold(Error::new("the file raised an exception").in_file(path), Error::note))
        }
        _ => Err(finished.failure(&python.display().to_string(), TIME_LIMIT).in_file(path).remedy(remedy)),
    }
}

/// A wheel installs the command beside its Python, which need not be on the PATH.
fn python() -> PathBuf {
    let name = format!("{}{}", process::PYTHON, std::env::consts::EXE_SUFFIX);
    let beside =
        || std::env::current_exe().ok().map(|own| own.with_file_name(&name)).filter(|path| path.is_file());
    std::env::var_os("KILNC_PYTHON")
        .map(PathBuf::from)
        .or_else(beside)
        .unwrap_or_else(|| PathBuf::from(&name))
}

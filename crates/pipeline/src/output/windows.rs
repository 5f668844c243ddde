//! Locks and moves files on Windows, where a file that is open may be neither replaced nor removed.

use super::LOCK_NAME;
use kilnc_ir::{Error, Result};
use std::fs::{self, File};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

// These have their names from the Windows API.
const DELETE: u32 = 0x0001_0000;
const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
const ERROR_SHARING_VIOLATION: i32 = 32;

const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);

/// A file that only one process can have open, and that the system removes when it is closed.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    pub fn wait_for(folder: &Path) -> Result<FolderLock> {
        let path = folder.join(LOCK_NAME);
        let mut options = File::options();
        options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        loop {
            match patiently(|| options.open(&path)) {
                Ok(file) => return Ok(FolderLock { _file: file }),
                Err(cause) if is_held(&cause) => {}
                Err(cause) => return Err(Error::io("create", dunce::simplified(&path), cause)),
            }
        }
    }
}

/// This comes before a second link to the file is made, as that could not be removed either.
pub fn check_is_not_held(place: &Path) -> Result<()> {
    match patiently(|| File::options().access_mode(DELETE).open(place)) {
        Err(cause) if is_held(&cause) => {
            Err(Error::io("write", dunce::simplified(place), cause)
                .remedy("close the program that has it open"))
        }
        _ => Ok(()),
    }
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    patiently(|| fs::rename(from, to))
}

/// Outlasts the moment for which a virus scanner or another kilnc has a file open.
fn patiently<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        let outcome = attempt();
        let may_pass = |cause: &io::Error| is_held(cause) || cause.kind() == io::ErrorKind::PermissionDenied;
        if !outcome.as_ref().is_err_and(may_pass) || start.elapsed() > PATIENCE {
            return outcome;
        }
        std::thread::sleep(PAUSE);
    }
}

fn is_held(cause: &io::Error) -> bool {
    cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION)
}

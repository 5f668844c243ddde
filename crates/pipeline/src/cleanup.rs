//! Tracks temporary files and child processes, so that none outlives an error or an interrupt.

use kilnc_ir::{Error, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Cleanup {
    pub paths: Vec<PathBuf>,
    /// Children that lead their own process group.
    pub process_groups: Vec<u32>,
}

static CLEANUP: Mutex<Cleanup> = Mutex::new(Cleanup { paths: Vec::new(), process_groups: Vec::new() });

/// An interrupt waits while the guard is held.
pub fn lock() -> MutexGuard<'static, Cleanup> {
    CLEANUP.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends every child, removes every temporary and exits.
pub fn sweep_and_exit(status: i32) -> ! {
    let cleanup = lock();
    cleanup.process_groups.iter().copied().for_each(kill_group);
    for path in cleanup.paths.iter() {
        remove(path);
    }
    std::process::exit(status)
}

#[cfg(unix)]
pub fn kill_group(leader: u32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(-(leader as libc::pid_t), libc::SIGKILL) };
}

/// Windows cannot signal a group, but has a command that ends a process with all that it started.
#[cfg(not(unix))]
pub fn kill_group(leader: u32) {
    let _ = std::process::Command::new("taskkill").args(["/F", "/T", "/PID", &leader.to_string()]).output();
}

fn remove(path: &Path) {
    // A child that is being killed may add a file while the folder is emptied.
    for _ in 0..3 {
        if fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() || !path.exists() {
            return;
        }
    }
}

/// A file or folder that is removed when this is dropped, or on an interrupt.
pub struct Temporary(PathBuf);

impl Temporary {
    /// A new private folder in `root`, or else among the system's temporary files.
    pub fn folder(root: Option<&Path>) -> Result<Temporary> {
        let root = root.map_or_else(std::env::temp_dir, Path::to_owned);
        let create =
            || std::path::absolute(tempfile::Builder::new().prefix("kilnc-").tempdir_in(&root)?.keep());
        Temporary::track(create).map_err(|cause| Error::io("create a folder in", &root, cause))
    }

    /// Gives the path up, so that it stays.
    pub fn keep(mut self) -> PathBuf {
        lock().paths.retain(|path| *path != self.0);
        std::mem::take(&mut self.0)
    }

    /// Takes charge of the path that `create` makes.
    pub fn track(create: impl FnOnce() -> std::io::Result<PathBuf>) -> std::io::Result<Temporary> {
        let mut cleanup = lock();
        let path = create()?;
        cleanup.paths.push(path.clone());
        Ok(Temporary(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.0);
        lock().paths.retain(|path| *path != self.0);
    }
}

//! Lets one process at a time move its outputs into a folder.

use super::LOCK_NAME;
use crate::cleanup::Temporary;
use kilnc_ir::{Error, Result};
use same_file::Handle;
use std::fs::File;
use std::io;
use std::path::Path;

pub struct FolderLock {
    // Fields are dropped in order: the name must go while the file is still locked.
    _name: Temporary,
    _file: Handle,
}

impl FolderLock {
    pub fn wait_for(folder: &Path) -> Result<FolderLock> {
        let path = folder.join(LOCK_NAME);
        lock(&path).map_err(|cause| Error::io("create", &path, cause))
    }
}

fn lock(path: &Path) -> io::Result<FolderLock> {
    loop {
        let file = File::options().append(true).create(true).open(path)?;
        // Some network file systems have no locks, and outputs are still written there.
        let _ = file.lock();
        let file = Handle::from_file(file)?;
        // Whoever held the lock before has removed the name, which may by now be another file's.
        match Handle::from_path(path) {
            Ok(named) if named == file => {
                let name = Temporary::track(|| Ok(path.to_owned()))?;
                return Ok(FolderLock { _name: name, _file: file });
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
}

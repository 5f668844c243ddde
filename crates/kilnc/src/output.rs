//! Writes a set of files whole or not at all: each goes to a temporary beside its place, and none is moved
//! there until all are complete.

use crate::error::{Error, Result};
use crate::litter::{self, Temporary};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Outputs {
    staged: Vec<(Temporary, PathBuf)>,
}

impl Outputs {
    pub fn stage(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        self.stage_parts(path, &[contents])
    }

    pub fn stage_parts(&mut self, path: &Path, parts: &[&[u8]]) -> Result<()> {
        self.try_stage(path, parts).map_err(|cause| Error::io("write", path, cause))
    }

    fn try_stage(&mut self, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
        let write = |mut file: fs::File| parts.iter().try_for_each(|part| file.write_all(part));
        let place = match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(io::Error::other("it is a folder")),
            // A device or a pipe, such as /dev/stdout, cannot be replaced.
            Ok(found) if !found.is_file() => return write(fs::File::create(path)?),
            Ok(_) => fs::canonicalize(path)?,
            Err(_) => std::path::absolute(path)?,
        };
        if self.staged.iter().any(|(_, other)| *other == place) {
            return Err(io::Error::other("two outputs have this name"));
        }
        let folder = place.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let temporary = Temporary::track(|| {
            let file =
                tempfile::Builder::new().prefix(".kilnc-").make_in(folder, |p| fs::File::create_new(p))?;
            Ok(file.keep()?.1)
        })?;
        write(fs::File::options().write(true).open(temporary.path())?)?;
        self.staged.push((temporary, place));
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        let _no_interrupt = litter::lock();
        for (temporary, place) in &self.staged {
            fs::rename(temporary.path(), place).map_err(|cause| Error::io("write", place, cause))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_leaves_earlier_output_and_nothing_else() {
        let folder = Temporary::folder(None).unwrap();
        let (source, header) = (folder.path().join("a.c"), folder.path().join("a.h"));
        fs::write(&source, "old").unwrap();
        fs::create_dir(&header).unwrap();
        let mut outputs = Outputs::default();
        outputs.stage(&source, b"new").unwrap();
        assert!(outputs.stage(&header, b"new").unwrap_err().to_string().ends_with("a.h: it is a folder"));
        drop(outputs);
        assert_eq!(fs::read_to_string(source).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_full_disk_is_named() {
        let error = Outputs::default().stage(Path::new("/dev/full"), b"x").unwrap_err().to_string();
        assert_eq!(error, "cannot write /dev/full: No space left on device; free some space and try again");
    }
}

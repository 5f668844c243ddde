//! Writes a set of files whole or not at all, and never over a file that was read: each goes to a temporary
//! beside its place, and none is moved there until all are complete.

use crate::cleanup::{self, Temporary};
use crate::model::Model;
use crate::options::Options;
use kilnc_ir::{Error, Result};
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

/// The files that a compilation read. Their paths are real, so they hold after a change of the current folder.
pub fn sources(model: Option<&Model>, options: &Options) -> Vec<PathBuf> {
    let of_model = model.into_iter().flat_map(Model::files).filter_map(|path| path.canonicalize().ok());
    of_model.chain(options.custom.library.files().iter().cloned()).collect()
}

pub struct Outputs {
    spared: Vec<PathBuf>,
    staged: Vec<(Temporary, PathBuf)>,
}

impl Outputs {
    pub fn sparing(sources: Vec<PathBuf>) -> Outputs {
        Outputs { spared: sources, staged: Vec::new() }
    }

    pub fn stage(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        self.stage_parts(path, &[contents])
    }

    pub fn stage_parts(&mut self, path: &Path, parts: &[&[u8]]) -> Result<()> {
        let mut file = self.create(path)?;
        parts
            .iter()
            .try_for_each(|part| file.write_all(part))
            .map_err(|cause| Error::io("write", path, cause))
    }

    /// A file to be written bit by bit, before the commit.
    pub fn create(&mut self, path: &Path) -> Result<fs::File> {
        let failure = |cause| Error::io("write", path, cause);
        // A device or a pipe, such as /dev/stdout, cannot be replaced.
        if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return fs::File::create(path).map_err(failure);
        }
        let place = resolved(path).map_err(failure)?;
        if place.is_dir() {
            return Err(failure(io::Error::other("it is a folder")));
        }
        self.check(path, &place)?;
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failure)?;
        let temporary = beside(&place, |name| fs::File::create_new(name).map(drop)).map_err(failure)?;
        let file = fs::File::options().write(true).open(temporary.path()).map_err(failure)?;
        self.staged.push((temporary, place));
        Ok(file)
    }

    fn check(&self, path: &Path, place: &Path) -> Result<()> {
        let is_here =
            |other: &PathBuf| other == place || same_file::is_same_file(other, place).unwrap_or(false);
        let ends_in = |ending: &str| path.extension().is_some_and(|extension| extension == ending);
        let mut others = self.staged.iter().map(|(_, other)| other);
        let cause = if let Some(source) = self.spared.iter().find(|source| is_here(source)) {
            format!("it is read as {} and would be overwritten", source.display())
        } else if (ends_in("onnx") || ends_in("tflite")) && place.is_file() {
            "it is a model and would be overwritten".into()
        } else if others.any(|other| is_here(other) || other.starts_with(place) || place.starts_with(other)) {
            "two outputs have this name".into()
        } else {
            return Ok(());
        };
        let for_weights = if ends_in("bin") { ", or name the weight file with --model-name" } else { "" };
        let path = path.display();
        Err(Error::new(format!("cannot write {path}: {cause}"))
            .remedy(format!("choose another output path{for_weights}")))
    }

    pub fn commit(self) -> Result<()> {
        // Second links to the earlier files, where the file system has them, let a failure put those back.
        let earlier = |place: &Path| place.exists().then(|| beside(place, |name| fs::hard_link(place, name)));
        let earlier: Vec<_> = self.staged.iter().map(|(_, place)| earlier(place)).collect();
        let _no_interrupt = cleanup::lock();
        for (done, (temporary, place)) in self.staged.iter().enumerate() {
            let Err(cause) = fs::rename(temporary.path(), place) else { continue };
            for ((_, place), earlier) in self.staged.iter().zip(&earlier).take(done) {
                let _ = match earlier {
                    Some(Ok(link)) => fs::rename(link.path(), place),
                    Some(Err(_)) => Ok(()),
                    None => fs::remove_file(place),
                };
            }
            return Err(Error::io("write", place, cause));
        }
        Ok(())
    }
}

/// Where a path leads once its folders exist: `new/../a` is `a`, though it cannot be opened yet.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let mut place = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(place.pop()),
            _ => place.push(component),
        }
        place = place.canonicalize().unwrap_or(place);
    }
    Ok(place)
}

/// A file of a new name in the folder of `place`, which `create` makes.
fn beside(place: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<Temporary> {
    let folder = place.parent().ok_or(io::ErrorKind::InvalidInput)?;
    Temporary::track(|| Ok(tempfile::Builder::new().prefix(".kilnc-").make_in(folder, create)?.keep()?.1))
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
        let mut outputs = Outputs::sparing(Vec::new());
        outputs.stage(&source, b"new").unwrap();
        assert!(outputs.stage(&header, b"new").unwrap_err().to_string().ends_with("a.h: it is a folder"));
        drop(outputs);
        assert_eq!(fs::read_to_string(source).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_failure_midway_puts_earlier_output_back() {
        let folder = Temporary::folder(None).unwrap();
        let [old, new, blocked] = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&old, "old").unwrap();
        let mut outputs = Outputs::sparing(Vec::new());
        [&old, &new, &blocked].iter().for_each(|path| outputs.stage(path, b"new").unwrap());
        fs::create_dir(&blocked).unwrap();
        assert!(outputs.commit().unwrap_err().to_string().contains("blocked"));
        assert_eq!(fs::read_to_string(old).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_full_disk_is_named() {
        let error = Outputs::sparing(Vec::new()).stage(Path::new("/dev/full"), b"x").unwrap_err().to_string();
        assert_eq!(
            error,
            "cannot write /dev/full: No space left on device (os error 28)\n  help: free some space and try again"
        );
    }
}

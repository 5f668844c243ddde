//! Writes a set of files whole or not at all, and never over a file that was read: each goes to a temporary
//! beside its place, and none is moved there until all are complete.

#[cfg(not(windows))]
mod lock;
mod place;
#[cfg(windows)]
mod windows;

pub use place::is_stream;

use crate::cleanup::{self, Temporary};
use crate::model::Model;
use crate::options::Options;
use kilnc_ir::{Error, Result};
#[cfg(not(windows))]
use lock::FolderLock;
use std::collections::BTreeSet;
use std::fs;
#[cfg(not(windows))]
use std::fs::rename;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
#[cfg(windows)]
use windows::{FolderLock, rename};

/// A folder's lock is on a file of its own, as a script that runs kilnc may hold one on the folder.
const LOCK_NAME: &str = ".kilnc-lock";

/// The files that a compilation read. Their paths are real, so they hold after a change of the current folder.
pub fn sources<'a>(models: impl IntoIterator<Item = &'a Model>, options: &Options) -> Vec<PathBuf> {
    let of_model = models.into_iter().flat_map(Model::files).filter_map(|path| path.canonicalize().ok());
    let schedules =
        options.back.schedules.as_ref().and_then(|schedules| schedules.path()?.canonicalize().ok());
    of_model.chain(options.custom.library.files().iter().cloned()).chain(schedules).collect()
}

pub struct Outputs {
    spared: Vec<PathBuf>,
    staged: Vec<Staged>,
    /// The outputs that are written in place.
    streams: Vec<PathBuf>,
}

struct Staged {
    temporary: Temporary,
    place: PathBuf,
}

/// What a place held before the commit.
enum Earlier {
    Nothing,
    /// A second link to the file.
    Kept(Temporary),
    /// The file system has no links.
    NotKept,
}

impl Outputs {
    pub fn sparing(sources: Vec<PathBuf>) -> Outputs {
        Outputs { spared: sources, staged: Vec::new(), streams: Vec::new() }
    }

    /// Adds files that were read since. It is an error if an output is already meant to replace one.
    pub fn spare(&mut self, sources: &[PathBuf]) -> Result<()> {
        for source in sources {
            if let Some(place) = self.places().find(|place| place::is_same(place, source)) {
                return Err(refusal(place, &overwrites(source)));
            }
        }
        self.spared.extend_from_slice(sources);
        Ok(())
    }

    fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.staged.iter().map(|staged| &staged.place).chain(&self.streams)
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
        if is_stream(path) {
            // The shell may have opened a file that was read, or one of the other outputs.
            if path.is_file() {
                self.check_is_not_read(path, path)?;
                if self.staged.iter().any(|staged| place::is_same(&staged.place, path)) {
                    return Err(refusal(path, SAME_NAME));
                }
                self.streams.push(path.to_owned());
            }
            return place::open_stream(path).map_err(failure);
        }
        let place = place::resolved(path).map_err(failure)?;
        if place.is_dir() {
            return Err(failure(io::Error::other("it is a folder")));
        }
        self.check_is_not_read(path, &place)?;
        self.check_is_replaceable(path, &place)?;
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failure)?;
        let temporary = beside(&place, |name| fs::File::create_new(name).map(drop)).map_err(failure)?;
        let file = fs::File::options().write(true).open(temporary.path()).map_err(failure)?;
        self.staged.push(Staged { temporary, place });
        Ok(file)
    }

    fn check_is_not_read(&self, path: &Path, place: &Path) -> Result<()> {
        match self.spared.iter().find(|source| place::is_same(source, place)) {
            Some(source) => Err(refusal(path, &overwrites(source))),
            None => Ok(()),
        }
    }

    fn check_is_replaceable(&self, path: &Path, place: &Path) -> Result<()> {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_named_as_model = ending == "onnx" || ending == "tflite";
        if is_named_as_model && place.is_file() {
            return Err(refusal(path, "it is a model and would be overwritten"));
        }
        for other in self.places() {
            let is_nested = other.starts_with(place) || place.starts_with(other);
            if is_nested || place::is_same(other, place) || place::differ_only_in_case(other, place) {
                return Err(refusal(path, SAME_NAME));
            }
        }
        Ok(())
    }

    /// Moves every file to its place. Commits to one folder take turns, so the files there are those of one.
    pub fn commit(self) -> Result<()> {
        // Everyone locks in the order of the names, so that no two wait for each other.
        let folders = BTreeSet::from_iter(self.staged.iter().filter_map(|staged| staged.place.parent()));
        let _locks: Vec<FolderLock> = folders.into_iter().map(FolderLock::wait_for).collect::<Result<_>>()?;
        #[cfg(windows)]
        self.staged.iter().try_for_each(|staged| windows::check_is_not_held(&staged.place))?;
        let earlier = Vec::from_iter(self.staged.iter().map(|staged| Earlier::at(&staged.place)));

        let _no_interrupt = cleanup::lock();
        for (done, Staged { temporary, place }) in self.staged.iter().enumerate() {
            if let Err(cause) = rename(temporary.path(), place) {
                for (staged, earlier) in self.staged.iter().zip(&earlier).take(done) {
                    earlier.put_back(&staged.place);
                }
                return Err(Error::io("write", dunce::simplified(place), cause));
            }
        }
        Ok(())
    }
}

impl Earlier {
    fn at(place: &Path) -> Earlier {
        if !place.exists() {
            return Earlier::Nothing;
        }
        beside(place, |name| fs::hard_link(place, name)).map_or(Earlier::NotKept, Earlier::Kept)
    }

    /// A failure here is dropped, as the one that led here is reported.
    fn put_back(&self, place: &Path) {
        let _ = match self {
            Earlier::Nothing => fs::remove_file(place),
            Earlier::Kept(link) => rename(link.path(), place),
            Earlier::NotKept => Ok(()),
        };
    }
}

const SAME_NAME: &str = "two outputs have this name";

fn overwrites(source: &Path) -> String {
    format!("it is read as {} and would be overwritten", dunce::simplified(source).display())
}

fn refusal(path: &Path, cause: &str) -> Error {
    let mut remedy = "choose another output path".to_owned();
    if path.extension().is_some_and(|ending| ending == "bin") {
        remedy += ", or name the weight file with --model-name";
    }
    Error::new(format!("cannot write {}: {cause}", path.display())).remedy(remedy)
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
        let source = folder.path().join("a.c");
        let header = folder.path().join("a.h");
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
        for path in [&old, &new, &blocked].iter() {
            outputs.stage(path, b"new").unwrap();
        }
        fs::create_dir(&blocked).unwrap();
        assert!(outputs.commit().unwrap_err().to_string().contains("blocked"));
        assert_eq!(fs::read_to_string(old).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn commits_to_one_folder_take_turns() {
        let folder = Temporary::folder(None).unwrap();
        let source = folder.path().join("a.c");
        let mut outputs = Outputs::sparing(Vec::new());
        outputs.stage(&source, b"new").unwrap();

        let other_commit = FolderLock::wait_for(folder.path()).unwrap();
        let commit = std::thread::spawn(|| outputs.commit());
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert!(!source.exists());
        drop(other_commit);
        commit.join().unwrap().unwrap();
        assert_eq!(fs::read_to_string(source).unwrap(), "new");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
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

//! Where an output's path leads: to a file that can be replaced, or to a stream that is written in place.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};

/// Linux's limit on the links that one path may pass through.
const MOST_LINKS: usize = 40;

/// Whether the path names a device, a pipe, or what a process has open, as `/dev/stdout` does even for a file.
pub fn is_stream(path: &Path) -> bool {
    let is_special = fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
    is_special || is_windows_device(path) || resolved(path).is_ok_and(|place| is_descriptor(&place))
}

/// Whether it is such as `NUL`, whose whole path is `\\.\NUL`, or a named pipe. `\\.\C:` starts a file's path.
fn is_windows_device(path: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let Some(Component::Prefix(prefix)) = path.components().next() else { return false };
    matches!(prefix.kind(), Prefix::DeviceNS(name) if !name.as_encoded_bytes().ends_with(b":"))
}

/// Opens a stream without losing what it holds.
pub fn open_stream(path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    if let Some(number) = own_descriptor(&resolved(path)?) {
        // A copy shares the position in the file, so what the shell writes next comes after this.
        // SAFETY: the descriptor is open, since its name exists, and it is only duplicated.
        let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        return descriptor.try_clone_to_owned().map(File::from);
    }
    File::options().append(true).open(path)
}

/// Whether a real path is an entry of a table of open files: `/dev/fd/N`, which on Linux is `/proc/PID/fd/N`.
fn is_descriptor(place: &Path) -> bool {
    let Some(folder) = place.parent() else { return false };
    folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
}

#[cfg(unix)]
fn own_descriptor(place: &Path) -> Option<std::os::fd::RawFd> {
    let own_table = Path::new("/dev/fd").canonicalize().ok()?;
    if place.parent()? != own_table || !place.exists() {
        return None;
    }
    place.file_name()?.to_str()?.parse().ok()
}

/// Where a path leads once its folders exist: `new/../a` is `a`, though it cannot be opened yet. A link leads to its
/// target even if that does not exist, so that the link itself is never replaced.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    let mut place = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        place = in_real_folder(&place);
        if is_descriptor(&place) || !place.is_symlink() {
            return Ok(place);
        }
        let target = fs::read_link(&place)?;
        place.pop();
        place.push(target);
    }
    Err(io::Error::other("it is a link that leads back to itself"))
}

/// Follows the links in all but the last component of an absolute path.
fn in_real_folder(path: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    for component in path.components() {
        // A drive alone would stand for its current folder.
        if place.has_root() {
            place = place.canonicalize().unwrap_or(place);
        }
        match component {
            Component::ParentDir => drop(place.pop()),
            _ => place.push(component),
        }
    }
    place
}

/// Whether two files that need not exist yet would be one where case counts for nothing, as it usually does on Windows
/// and macOS.
pub fn differ_only_in_case(one: &Path, other: &Path) -> bool {
    let lower = |path: &Path| path.to_string_lossy().to_lowercase();
    cfg!(any(windows, target_os = "macos")) && lower(one) == lower(other)
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    if one == other {
        return true;
    }
    // Comparing opens both, and opening a named pipe would wait for a writer.
    one.is_file() && other.is_file() && same_file::is_same_file(one, other).unwrap_or(false)
}

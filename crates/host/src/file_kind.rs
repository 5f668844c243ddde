//! Tells the kinds of data file apart.

use crate::arrays::has_extension;
use crate::npy;
use kilnc_ir::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Npy,
    Table,
    Wav,
    /// Perhaps ONNX's `.pb`, which has no signature.
    Other,
}

impl FileKind {
    /// By its signature if it has one, and else by its name.
    pub fn of(path: &Path) -> FileKind {
        let start = first_bytes(path);
        if npy::is_npy(&start) {
            FileKind::Npy
        } else if start.starts_with(b"RIFF") && start.ends_with(b"WAVE") {
            FileKind::Wav
        } else {
            FileKind::by_name(path)
        }
    }

    pub fn by_name(path: &Path) -> FileKind {
        if has_extension(path, "npy") {
            FileKind::Npy
        } else if has_extension(path, "wav") {
            FileKind::Wav
        } else if ["csv", "tsv", "txt"].iter().any(|extension| has_extension(path, extension)) {
            FileKind::Table
        } else {
            FileKind::Other
        }
    }

    /// Whether the file has no type or shape of its own, and takes those of the input.
    pub fn is_untyped(self) -> bool {
        matches!(self, FileKind::Table | FileKind::Wav)
    }
}

/// Nothing of a pipe, which can be read only once.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        // Whoever opens the file next says why it cannot be read.
        let _ = File::open(path).and_then(|file| file.take(12).read_to_end(&mut start));
    }
    start
}

pub fn unknown(path: &Path) -> Error {
    Error::new("this is no kind of data file that kilnc reads")
        .remedy(
            "give a table (.csv, .tsv or .txt), a recording (.wav), a NumPy array (.npy) or an ONNX value (.pb); \
             --data also takes an .npz file or a folder",
        )
        .at(path.display())
}

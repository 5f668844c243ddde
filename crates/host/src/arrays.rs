//! Opens NumPy's arrays to be read a part at a time: `.npy` files, and those in a folder or an `.npz` archive.

use crate::file_kind::FileKind;
use crate::npy::Reader;
use flate2::read::DeflateDecoder;
use kilnc_ir::{Error, Result};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use zip::{CompressionMethod, ZipArchive};

#[derive(Clone)]
pub struct Array {
    /// Its key in an archive, or the stem of its file.
    pub name: String,
    pub file: PathBuf,
    /// Its place among an archive's members.
    member: Option<usize>,
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// A folder's entries, without the hidden ones that file managers leave. Numbers in names sort by their value.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|cause| Error::io("read", folder, cause))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    paths.retain(|path| !name(path).starts_with(b".") && name(path) != b"__MACOSX");
    paths.sort_by_cached_key(|path| {
        let name = name(path);
        let runs = name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let padded = |run: &[u8]| {
            [&[b'0'; 20][..20usize.saturating_sub(run.len()) * usize::from(run[0].is_ascii_digit())], run]
                .concat()
        };
        (Vec::from_iter(runs.flat_map(padded)), name)
    });
    Ok(paths)
}

fn archive(path: &Path) -> Result<ZipArchive<BufReader<File>>> {
    let file = File::open(path).map_err(|cause| Error::io("read", path, cause))?;
    ZipArchive::new(BufReader::new(file)).map_err(|cause| damaged(path, cause))
}

fn damaged(path: &Path, cause: zip::result::ZipError) -> Error {
    Error::new(format!("this is not a whole .npz file: {cause}")).at(path.display())
}

impl Array {
    pub fn in_file(file: &Path) -> Array {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into();
        Array { name, file: file.to_owned(), member: None }
    }

    /// Of a folder, also the tables.
    pub fn all_in(path: &Path) -> Result<Vec<Array>> {
        if path.is_dir() {
            let files = entries(path)?;
            let ending_in = |extension| files.iter().filter(move |file| has_extension(file, extension));
            // An array comes before a table of its name. A labels.txt beside data is mostly a list of the classes.
            let named = ["npy", "csv", "tsv"].into_iter().flat_map(ending_in);
            return Ok(named.map(|file| Array::in_file(file)).collect());
        } else if !has_extension(path, "npz") {
            return Ok(vec![Array::in_file(path)]);
        }
        let mut archive = archive(path)?;
        let mut arrays = Vec::new();
        for member in 0..archive.len() {
            let entry = archive.by_index_raw(member).map_err(|cause| damaged(path, cause))?;
            let name = String::from_utf8_lossy(entry.name_raw());
            arrays.extend(name.strip_suffix(".npy").map(|name| Array {
                name: name.into(),
                file: path.to_owned(),
                member: Some(member),
            }));
        }
        Ok(arrays)
    }

    pub fn kind(&self) -> FileKind {
        if self.member.is_some() { FileKind::Npy } else { FileKind::of(&self.file) }
    }

    /// For messages.
    pub fn title(&self) -> String {
        format!(
            "{}{}",
            self.member.map_or(String::new(), |_| format!("'{}' in ", self.name)),
            self.file.display()
        )
    }

    pub fn open(&self) -> Result<Reader> {
        let unreadable = |cause| Error::io("read", &self.file, cause);
        let mut file = BufReader::new(File::open(&self.file).map_err(unreadable)?);
        let Some(member) = self.member else {
            return Reader::new(Box::new(file)).map_err(|error| error.at(self.title()));
        };
        // The archive lends out one member at a time, and samples come from several at once.
        let mut archive = archive(&self.file)?;
        let entry = archive.by_index_raw(member).map_err(|cause| damaged(&self.file, cause))?;
        file.seek(SeekFrom::Start(entry.data_start().unwrap_or_default())).map_err(unreadable)?;
        let stored = file.take(entry.compressed_size());
        let source: Box<dyn Read> = match entry.compression() {
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored)),
            _ => {
                return Err(Error::new("its compression is not NumPy's")
                    .remedy("save it with numpy.savez")
                    .at(self.title()));
            }
        };
        let checked =
            Checked { source: flate2::CrcReader::new(source), left: entry.size(), crc: entry.crc32() };
        Reader::new(Box::new(BufReader::new(checked))).map_err(|error| error.at(self.title()))
    }
}

/// Compares the checksum as the last byte is read.
struct Checked {
    source: flate2::CrcReader<Box<dyn Read>>,
    left: u64,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.left = self.left.saturating_sub(count as u64);
        match self.left == 0 && self.source.crc().sum() != self.crc {
            true => Err(io::Error::other("the archive is damaged: its checksum is wrong")),
            false => Ok(count),
        }
    }
}

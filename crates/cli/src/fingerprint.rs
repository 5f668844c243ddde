//! `kilnc compile --fingerprint`: one hash of all that a compilation reads, by which Python finds a cached session.
//!
//! It covers contents and not paths, so a model that was moved, or given as bytes, keeps its hash. The flags are not
//! in it: the caller knows those.

use kilnc_ir::{Error, Result};
use kilnc_nn::file::map_file;
use kilnc_pipeline::entries::Models;
use kilnc_pipeline::{Options, output};

pub fn of(models: &Models, options: &Options) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    let mut add = |bytes: &[u8]| {
        // The length keeps bytes that move from one part to the next from giving the same hash.
        hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    };

    // The version's number stays the same between releases, and the program's bytes do not.
    let program =
        std::env::current_exe().map_err(|cause| Error::system(format!("cannot find kilnc: {cause}")))?;
    let mut files = output::sources(models.all(), options);
    // The signatures of a `.tflite` model are models of one file.
    files.dedup();
    for path in files.iter().chain([&program]) {
        add(&map_file(path).map_err(|error| error.in_file(path))?);
    }
    // A Python file's ops also follow from what it imports.
    for op in options.custom.library.ops() {
        add(op.to_string().as_bytes());
    }
    Ok(hasher.finalize().to_string())
}

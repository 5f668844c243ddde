//! The public way in, and what comes out.

use crate::report::Report;
use crate::{Error, Options};
use kilnc_pipeline::entries::Models;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::stages;
use std::fmt;
use std::path::{Path, PathBuf};

/// Compiles an ONNX or TFLite file, or the C array of a TFLite one. The same model and options give the same bytes.
pub fn compile(model: impl AsRef<Path>, options: &Options) -> Result<Compiled, Error> {
    let path = model.as_ref();
    stages::guarded(|| Compiled::new(&Models::of(Model::load(path, &options.0.part)?, &options.0), options))
}

/// Compiles a serialised model that has no external data.
pub fn compile_bytes(model: impl Into<Vec<u8>>, options: &Options) -> Result<Compiled, Error> {
    let bytes = model.into();
    stages::guarded(|| {
        let model = Model::new(bytes.into(), None, &options.0.part)?;
        Compiled::new(&Models::of(model, &options.0), options)
    })
}

/// Compiles several files to one, with an entry point for each name. They share equal weights, the arena, and the
/// state of [`Options::state`].
pub fn compile_entries<Name: Into<String>, File: Into<PathBuf>>(
    entries: impl IntoIterator<Item = (Name, File)>,
    options: &Options,
) -> Result<Compiled, Error> {
    let files = Vec::from_iter(entries.into_iter().map(|(name, file)| (name.into(), file.into())));
    stages::guarded(|| Compiled::new(&Models::load(&files, &options.0)?, options))
}

/// A model as C, in memory.
pub struct Compiled {
    inner: kilnc_pipeline::Compiled,
    report_json: String,
    warning_texts: Vec<String>,
}

impl Compiled {
    fn new(models: &Models, options: &Options) -> Result<Compiled, Error> {
        let inner = kilnc_pipeline::Compiled::from_models(models, &options.0)?;
        Ok(Compiled {
            report_json: kilnc_pipeline::report::json(&inner.report),
            warning_texts: inner.warnings.iter().map(Error::to_string).collect(),
            inner,
        })
    }

    /// The C file. It stands alone: it does not include the header.
    pub fn source(&self) -> &str {
        &self.inner.code.source
    }

    /// The header, for C and C++.
    pub fn header(&self) -> &str {
        &self.inner.code.header
    }

    /// The file that `NAME_load` reads, if the weights are too large to embed. In a list of targets, the first such.
    pub fn weights(&self) -> Option<&[u8]> {
        self.inner.code.weights.as_ref().map(|file| file.whole())
    }

    /// The interface, sizes, kernels and arena plan, as the JSON of `--report`.
    pub fn report(&self) -> &str {
        &self.report_json
    }

    /// The same as types.
    pub fn typed_report(&self) -> &Report {
        &self.inner.report
    }

    /// What the compiler assumed, or found odd, without stopping. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warning_texts
    }

    /// The same warnings, each with its cause and any node and remedy.
    pub fn typed_warnings(&self) -> &[Error] {
        &self.inner.warnings
    }

    /// Writes the C file to `source`, with the header and any `NAME.bin` beside it, and gives their paths.
    /// If one cannot be written, none is. None may replace the model, its external data or a file of ops.
    pub fn write(&self, source: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        self.inner.write(source)
    }

    /// The same, and a safe `no_std` Rust interface in a file with the ending `rs`, for `include!` in a module.
    /// It includes any weight file in the program.
    pub fn write_with_bindings(&self, source: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        self.inner.write_with_bindings(source.as_ref())
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("name", &self.inner.name).finish_non_exhaustive()
    }
}

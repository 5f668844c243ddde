//! The public way in, and what comes out.

use crate::model::Model;
use crate::options::Options;
use crate::output::{self, Outputs};
use crate::{pipeline, report};
use kilnc_codegen::{Generated, WeightFile};
use kilnc_ir::{Error, Result};
use kilnc_opt::Optimized;
use std::fmt;
use std::path::{Path, PathBuf};

/// Compiles an ONNX or TFLite file. The same model and options give the same bytes.
pub fn compile(model: impl AsRef<Path>, options: &Options) -> Result<Compiled, Error> {
    let path = model.as_ref();
    pipeline::guarded(|| Compiled::from_model(&Model::load(path)?, options))
}

/// Compiles a serialised model that has no external data.
pub fn compile_bytes(model: impl Into<Vec<u8>>, options: &Options) -> Result<Compiled, Error> {
    let bytes = model.into();
    pipeline::guarded(|| Compiled::from_model(&Model::new(bytes.into(), None)?, options))
}

/// A model as C, in memory.
pub struct Compiled {
    pub(crate) code: Generated,
    name: String,
    report: String,
    warnings: Vec<String>,
    sources: Vec<PathBuf>,
}

impl Compiled {
    fn from_model(model: &Model, options: &Options) -> Result<Compiled> {
        let (program, warnings) = pipeline::lower(model, options)?;
        Ok(Compiled {
            warnings: warnings.iter().map(Error::to_string).collect(),
            ..Compiled::new(&pipeline::optimize(program, options)?, Some(model), options)?
        })
    }

    pub(crate) fn new(program: &Optimized, model: Option<&Model>, options: &Options) -> Result<Compiled> {
        let code = pipeline::generate(program, options)?;
        let frozen_inputs =
            Vec::from_iter(model.iter().flat_map(|model| &model.frozen_inputs).map(|input| &*input.0));
        let report = report::json(program, &frozen_inputs, &code.report, &options.back);
        let (name, sources) = (options.back.model_name.clone(), output::sources(model, options));
        Ok(Compiled { code, name, report, warnings: Vec::new(), sources })
    }

    /// The C file. It stands alone: it does not include the header.
    pub fn source(&self) -> &str {
        &self.code.source
    }

    /// The header, for C and C++.
    pub fn header(&self) -> &str {
        &self.code.header
    }

    /// The file that `NAME_load` reads, if the weights are too large to embed.
    pub fn weights(&self) -> Option<&[u8]> {
        self.code.weights.as_ref().map(WeightFile::whole)
    }

    /// The interface, sizes, kernels and arena plan, as the JSON of `--report`.
    pub fn report(&self) -> &str {
        &self.report
    }

    /// What the compiler assumed, or found odd, without stopping. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes the C file to `source`, with the header and any `NAME.bin` beside it, and gives their paths.
    /// If one cannot be written, none is. None may replace the model, its external data or a file of ops.
    pub fn write(&self, source: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        let mut outputs = Outputs::sparing(self.sources.clone());
        let paths = self.stage(source.as_ref(), &mut outputs)?;
        outputs.commit().map(|()| paths)
    }

    pub(crate) fn stage(&self, source: &Path, outputs: &mut Outputs) -> Result<Vec<PathBuf>> {
        let mut files = vec![(source.to_owned(), vec![self.source().as_bytes()])];
        // A device such as /dev/stdout has no place beside it.
        if source.is_file() || !source.exists() {
            files.push((source.with_extension("h"), vec![self.header().as_bytes()]));
            let stem = source.file_stem().unwrap_or_default().to_string_lossy();
            files.extend(
                self.code
                    .data
                    .iter()
                    .map(|data| (source.with_file_name(format!("{stem}_data.c")), vec![data.as_bytes()])),
            );
            files.extend(
                self.code
                    .weights
                    .iter()
                    .map(|file| (source.with_file_name(format!("{}.bin", self.name)), file.parts())),
            );
        }
        files.into_iter().map(|(path, parts)| outputs.stage_parts(&path, &parts).map(|()| path)).collect()
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("name", &self.name).finish_non_exhaustive()
    }
}

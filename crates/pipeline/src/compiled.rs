//! What comes out of a compilation, and the files that it makes.

use crate::entries::{self, Entry, Models};
use crate::options::Options;
use crate::output::{self, Outputs};
use crate::report;
use crate::report::types::Report;
use crate::target_list::with_each_target;
use kilnc_codegen::{Generated, RunFunction, Target, WeightFile};
use kilnc_ir::{Error, Result};
use kilnc_opt::Optimized;
use std::path::{Path, PathBuf};

/// A model as C, in memory.
pub struct Compiled {
    pub code: Generated,
    pub name: String,
    pub report: Report,
    pub warnings: Vec<Error>,
    /// One, unless they are a list.
    pub(crate) targets: Vec<&'static Target>,
    /// The weight files of a list after the one in `code`, with their names.
    pub further_weights: Vec<(String, WeightFile)>,
    pub(crate) functions: Vec<RunFunction>,
    sources: Vec<PathBuf>,
}

impl Compiled {
    pub fn from_models(models: &Models, options: &Options) -> Result<Compiled> {
        let lowered = models.lower(options)?;
        let mut all = Vec::new();
        for (own, programs) in with_each_target(lowered.entries, options) {
            let optimized = entries::optimize(programs, &own);
            let compiled = optimized.and_then(|optimized| Compiled::new(&optimized, Some(models), &own));
            all.push(compiled.map_err(|error| options.blamed_on(own.back.target, error))?);
        }
        Ok(Compiled { warnings: lowered.warnings, ..Compiled::joined(all) })
    }

    pub fn new(
        programs: &[Entry<Optimized>],
        models: Option<&Models>,
        options: &Options,
    ) -> Result<Compiled> {
        let code = entries::generate(programs, options)?;
        let all_models = || models.into_iter().flat_map(Models::all);
        let frozen_inputs = all_models().flat_map(|model| &model.frozen_inputs).map(|(name, _)| name.clone());
        Ok(Compiled {
            report: report::build(programs, frozen_inputs.collect(), &code, &options.back),
            code,
            name: options.back.model_name.clone(),
            warnings: Vec::new(),
            targets: vec![options.back.target],
            further_weights: Vec::new(),
            functions: programs
                .iter()
                .map(|entry| RunFunction::new(&entry.name, &entry.item.program))
                .collect(),
            sources: output::sources(all_models(), options),
        })
    }

    /// Writes the C file to `source`, with the header and any `NAME.bin` beside it, and gives their paths.
    /// If one cannot be written, none is. None may replace the model, its external data or a file of ops.
    pub fn write(&self, source: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        let mut outputs = Outputs::sparing(self.sources.clone());
        let paths = self.stage(source.as_ref(), &mut outputs)?;
        outputs.commit().map(|()| paths)
    }

    /// Also writes the Rust bindings, to the path of `source` with the ending `rs`.
    pub fn write_with_bindings(&self, source: &Path) -> Result<Vec<PathBuf>> {
        let mut outputs = Outputs::sparing(self.sources.clone());
        let mut paths = self.stage(source, &mut outputs)?;
        let path = source.with_extension("rs");
        outputs.stage(&path, crate::bindings::rust(self)?.as_bytes())?;
        paths.push(path);
        outputs.commit().map(|()| paths)
    }

    pub fn stage(&self, source: &Path, outputs: &mut Outputs) -> Result<Vec<PathBuf>> {
        let mut files = vec![(source.to_owned(), vec![self.code.source.as_bytes()])];
        // A stream such as /dev/stdout has no place beside it.
        if !output::is_stream(source) {
            files.push((source.with_extension("h"), vec![self.code.header.as_bytes()]));
            if let Some(data) = &self.code.data {
                let stem = source.file_stem().unwrap_or_default().to_string_lossy();
                files.push((source.with_file_name(format!("{stem}_data.c")), vec![data.as_bytes()]));
            }
            if let Some(weights) = &self.code.weights {
                files.push((source.with_file_name(format!("{}.bin", self.name)), weights.parts()));
            }
            for (name, weights) in &self.further_weights {
                files.push((source.with_file_name(name), weights.parts()));
            }
        }
        files.into_iter().map(|(path, parts)| outputs.stage_parts(&path, &parts).map(|()| path)).collect()
    }
}

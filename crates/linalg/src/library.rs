//! A set of ops by name, read from files in either format.

use crate::check::{Variables, check};
use crate::error::{OpError, Result, Source};
use crate::model::Op;
use crate::{python, text, yaml};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Op definitions, in the order in which they were added.
#[derive(Clone, Debug, Default)]
pub struct OpLibrary {
    ops: Vec<Op>,
    positions: BTreeMap<String, usize>,
    files: Vec<PathBuf>,
}

impl OpLibrary {
    /// Adds the ops of a file in the text language or in LLVM's YAML; its content tells which.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let name = path.as_ref().display().to_string();
        let bytes =
            std::fs::read(&path).map_err(|error| OpError::new(format!("cannot read {name}: {error}")))?;
        self.add_derived(path.as_ref(), bytes)
    }

    /// Adds the content that was read or made from a file.
    #[doc(hidden)]
    pub fn add_derived(&mut self, path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
        self.add_source(&path.display().to_string(), content)?;
        self.files.extend(path.canonicalize());
        Ok(())
    }

    /// The real paths of the files that were added.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// As [`OpLibrary::add_file`], for a file's content. Errors call it `name`, and leave the library as it was.
    pub fn add_source(&mut self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let source = Arc::new(Source::decode(name, content.as_ref()));
        let (definitions, variables) = match is_yaml(&source.text) {
            true => (yaml::parse(&source.text), Variables::MayCoincide),
            false if source.text.starts_with(python::HEADER) => {
                (python::parse(&source.text), Variables::MayCoincide)
            }
            false => (text::parse(&source.text), Variables::Distinct),
        };
        let definitions = definitions.map_err(|error| error.within(Some(&source)))?;
        if definitions.is_empty() {
            return Err(OpError::new(format!("{name} defines no op")));
        }
        let mut extended = self.clone();
        for definition in definitions {
            extended.add(check(definition, variables, Some(&source))?)?;
        }
        *self = extended;
        Ok(())
    }

    pub fn add(&mut self, op: Op) -> Result<()> {
        if self.positions.contains_key(op.name()) {
            let error = op.definition.name.span.error(format!("the op `{}` is defined twice", op.name()));
            return Err(error.within(op.source.as_ref()));
        }
        self.positions.insert(op.name().to_string(), self.ops.len());
        self.ops.push(op);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Op> {
        self.positions.get(name).map(|&position| &self.ops[position])
    }

    pub fn ops(&self) -> &[Op] {
        &self.ops
    }
}

fn is_yaml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let openings = ["---", "%YAML", "!", "{", "metadata:", "structured_op:"];
    first.is_some_and(|line| openings.iter().any(|opening| line.starts_with(opening)))
}

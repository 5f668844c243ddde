//! The inputs of consecutive calls, from files that each feed some of the inputs.

use crate::arrays::{Array, has_extension};
use crate::data_set::Sample;
use crate::file_kind::FileKind;
use crate::reading::{Parameter, Reading};
use crate::stack::{self, Stack};
use crate::table::inputs::LabelColumn;
use crate::windows::Windows;
use crate::{files, long_array, table, wav};
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use std::path::{Path, PathBuf};

enum Feed {
    /// For the input at this position.
    Stack(usize, Stack),
    Constant(usize, Data),
    /// With the title of the file.
    Windows(String, Windows),
}

#[derive(Default)]
pub struct Feeds {
    feeds: Vec<Feed>,
    /// How the files are read.
    pub notes: Vec<String>,
    /// What is left out at their ends, or added there.
    pub misfits: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// What is the same for every file.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub reading: &'a Reading,
    pub labels: LabelColumn<'a>,
}

impl Feeds {
    /// Only a table feeds several inputs.
    pub fn add(&mut self, array: &Array, inputs: &[Parameter], context: Context) -> Result<()> {
        let input = &inputs[0];
        let path = &array.file;
        let kind = array.kind();
        self.files.push(path.clone());
        let windows = match kind {
            FileKind::Table => {
                let labels = if self.has_labels() { LabelColumn::Unwanted } else { context.labels };
                table::inputs::open(path, inputs, context.reading, labels)
            }
            FileKind::Wav => wav::open(path, input, context.reading),
            FileKind::Other if path.is_file() => return self.add_value(path, input),
            FileKind::Npy | FileKind::Other => {
                let reader = array.open()?;
                let Some(cut) = long_array::placement(&reader.shape, input, context.reading) else {
                    self.feeds.push(Feed::Stack(input.position, Stack::of_input(array, reader, input)?));
                    return Ok(());
                };
                long_array::open(reader, cut, input, context.reading)
            }
        };
        let title = array.title();
        let windows = windows.map_err(|error| error.at(&title))?;
        if !windows.notes.is_empty() {
            self.notes.push(format!("{title}: {}", windows.notes.join("\n  ")));
        }
        self.misfits.extend(windows.misfit.iter().map(|misfit| format!("{title}: {misfit}")));
        self.feeds.push(Feed::Windows(title, windows));
        Ok(())
    }

    /// A file that holds one value, which every call gets.
    pub fn add_value(&mut self, path: &Path, input: &Parameter) -> Result<()> {
        let (value, files) = files::read_value(path, input.info.declared.as_ref())?;
        self.files.extend(files);
        self.feeds.push(Feed::Constant(input.position, stack::as_one_sample(value, &input.info)));
        Ok(())
    }

    /// One file of a folder of samples.
    pub fn of_sample(file: &Path, inputs: &[Parameter], context: Context) -> Result<Feeds> {
        let mut feeds = Feeds::default();
        if has_extension(file, "npy") || has_extension(file, "pb") {
            feeds.add_value(file, &inputs[0])?;
        } else {
            feeds.add(&Array::in_file(file), inputs, context)?;
        }
        Ok(feeds)
    }

    pub fn has_labels(&self) -> bool {
        self.feeds.iter().any(|feed| matches!(feed, Feed::Windows(_, windows) if windows.has_labels()))
    }

    /// The number of calls, and the samples in each where the first axis of the inputs counts them.
    pub fn count(&self) -> Result<(usize, Option<usize>)> {
        let counts = Vec::from_iter(self.feeds.iter().filter_map(|feed| match feed {
            Feed::Stack(_, stack) => Some((&stack.title, stack.count, stack.batch)),
            Feed::Windows(title, windows) => Some((title, windows.calls, windows.batch)),
            Feed::Constant(..) => None,
        }));
        let Some(&(title, count, batch)) = counts.iter().find(|own| own.1 != 1).or(counts.first()) else {
            return Ok((usize::from(!self.feeds.is_empty()), None));
        };
        match counts.iter().find(|own| ![1, count].contains(&own.1)) {
            Some((other, calls, _)) => {
                Err(Error::new(format!("{title} holds {count} calls, and {other} holds {calls}"))
                    .remedy("give each input as many samples, or one value for all"))
            }
            None => Ok((count, batch)),
        }
    }

    /// Puts in the next call's values, and the labels that a table has for them.
    pub fn fill(&mut self, sample: &mut Sample) -> Result<()> {
        let inputs = &mut sample.inputs;
        let mut constants = Vec::new();
        for feed in &mut self.feeds {
            match feed {
                Feed::Stack(position, stack) => inputs[*position] = stack.read()?,
                Feed::Constant(position, value) => inputs[*position] = value.clone(),
                Feed::Windows(title, windows) => {
                    if let Some(labels) = windows.fill(inputs).map_err(|error| error.at(title))? {
                        sample.labels = Some(labels);
                        sample.label_cells = windows.label_cells().cloned();
                    }
                    if windows.calls == 1 {
                        constants.extend(windows.positions().map(|n| Feed::Constant(n, inputs[n].clone())));
                    }
                }
            }
        }
        // The only call of a file is repeated beside those of the others.
        self.feeds.retain(|feed| !matches!(feed, Feed::Windows(_, windows) if windows.calls == 1));
        self.feeds.extend(constants);
        Ok(())
    }
}

//! A folder of files that are each a sample or a recording, perhaps in a subfolder for each class.

use crate::arrays::{entries, has_extension};
use crate::data_set::Sample;
use crate::feeds::{Context, Feeds};
use crate::file_kind::FileKind;
use crate::reading::Parameter;
use crate::wav;
use kilnc_ir::{Error, Result, Tensor};
use kilnc_nn::data::Data;
use std::path::{Path, PathBuf};

/// The extensions of samples. A later group counts only in a folder that has none of an earlier one, as tables and
/// recordings also lie beside the arrays that were made of them.
const EXTENSIONS: [&[&str]; 3] = [&["npy", "pb"], &["wav"], &["csv", "tsv"]];

pub struct SampleFile {
    pub path: PathBuf,
    /// The number and the name of its subfolder.
    pub class: Option<(i64, String)>,
    calls: usize,
}

/// The files of a folder, or else those of its subfolders. Each of those is a class: the number that is its name, or
/// else its place in the order of the names.
pub fn list(folder: &Path, is_labels: impl Fn(&Path) -> bool) -> Result<Vec<SampleFile>> {
    let (mut classes, files): (Vec<PathBuf>, Vec<PathBuf>) =
        entries(folder)?.into_iter().partition(|path| path.is_dir());
    // Training frameworks number their classes in the order of the bytes.
    classes.sort();
    let name = |class: &PathBuf| class.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let numbers: Option<Vec<i64>> = classes.iter().map(|class| name(class).parse().ok()).collect();
    let numbers = numbers.unwrap_or_else(|| (0..classes.len() as i64).collect());
    for extensions in EXTENSIONS {
        let is_sample = |file: &PathBuf| {
            extensions.iter().any(|extension| has_extension(file, extension)) && !is_labels(file)
        };
        let sample = |path, class| SampleFile { path, class, calls: 1 };
        let mut samples = Vec::from_iter(
            files.iter().filter(|file| is_sample(file)).map(|file| sample(file.clone(), None)),
        );
        if samples.is_empty() {
            for (class, &number) in classes.iter().zip(&numbers) {
                let own = entries(class)?.into_iter().filter(is_sample);
                samples.extend(own.map(|file| sample(file, Some((number, name(class))))));
            }
        }
        if !samples.is_empty() {
            return Ok(samples);
        }
    }
    Ok(Vec::new())
}

pub struct SampleFolder {
    pub files: Vec<SampleFile>,
    pub notes: Vec<String>,
    /// The inputs that the files feed.
    inputs: Vec<Parameter>,
    /// The file that is being read, and how many of its calls were made.
    current: usize,
    done: usize,
    feeds: Feeds,
}

impl SampleFolder {
    /// Counts the calls in each table and recording.
    pub fn new(mut files: Vec<SampleFile>, inputs: Vec<Parameter>, context: Context) -> Result<SampleFolder> {
        let mut notes = Vec::new();
        let mut misfits = 0;
        for (number, file) in files.iter_mut().enumerate() {
            if !FileKind::by_name(&file.path).is_untyped() {
                continue;
            }
            let mut feeds = Feeds::of_sample(&file.path, &inputs, context)?;
            file.calls = feeds.count()?.0;
            if number == 0 {
                notes.append(&mut feeds.notes);
            }
            let is_misfit = !feeds.misfits.is_empty();
            if misfits == 0 {
                notes.append(&mut feeds.misfits);
            }
            misfits += usize::from(is_misfit);
        }
        if misfits > 1 {
            notes.push(format!("in all, {misfits} files are filled up or have their end left out"));
        }
        check_sample_rates(&files)?;
        Ok(SampleFolder { files, notes, inputs, current: 0, done: 0, feeds: Feeds::default() })
    }

    pub fn calls(&self) -> usize {
        self.files.iter().map(|file| file.calls).sum()
    }

    /// Fills in the next call, and says whether it is the first of its file.
    pub fn fill(&mut self, sample: &mut Sample, context: Context) -> Result<bool> {
        let file = &self.files[self.current];
        let is_first = self.done == 0;
        if is_first {
            self.feeds = Feeds::of_sample(&file.path, &self.inputs, context)?;
            sample.files = std::mem::take(&mut self.feeds.files);
        }
        sample.name = file.path.display().to_string();
        if file.calls > 1 {
            sample.name += &format!(", call {}", self.done);
        }
        self.feeds.fill(sample)?;
        if let (None, Some((number, name))) = (&sample.labels, &file.class) {
            sample.labels = Some(Data::Tensor(Tensor::scalar(*number)));
            sample.class_name = Some(name.clone());
        }
        let is_stream = self.inputs[0].has_state && FileKind::by_name(&file.path).is_untyped();
        sample.starts_anew = is_stream && is_first && self.current > 0;
        self.done += 1;
        // A stream is judged when the model has heard all of it.
        sample.is_judged = !is_stream || self.done == file.calls;
        if self.done == file.calls {
            self.current += 1;
            self.done = 0;
        }
        Ok(is_first)
    }
}

fn check_sample_rates(files: &[SampleFile]) -> Result<()> {
    let mut recordings = files.iter().map(|file| &file.path).filter(|path| has_extension(path, "wav"));
    let Some(first) = recordings.next() else { return Ok(()) };
    let usual = wav::sample_rate(first)?;
    for other in recordings {
        let rate = wav::sample_rate(other)?;
        if rate != usual {
            let cause = format!("{} has {rate} Hz, and {} has {usual} Hz", other.display(), first.display());
            return Err(Error::new(cause).remedy("resample them to the model's rate, as `ffmpeg -ar` does"));
        }
    }
    Ok(())
}

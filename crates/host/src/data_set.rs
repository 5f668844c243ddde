//! A data set as a series of calls, each read when its turn comes.

use crate::arrays::{Array, has_extension};
use crate::feeds::{Context, Feeds};
use crate::file_kind::{self, FileKind};
use crate::reading::{Parameter, Reading};
use crate::sample_folder::{self, SampleFolder};
use crate::stack::{self, Stack};
use crate::table::inputs::LabelColumn;
use crate::{calls, files, table};
use kilnc_ir::{Error, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::{Data, Strings};
use kilnc_pipeline::Options;
use std::path::{Path, PathBuf};

/// The names of the array that holds the labels, unless the user names another.
const LABEL_NAMES: [&str; 3] = ["labels", "label", "y"];
/// What the user gives in place of labels, to do without those that the data has.
const NO_LABELS: &str = "none";

pub struct Sample {
    /// For messages.
    pub name: String,
    pub inputs: Vec<Data>,
    pub expected: Option<Vec<Data>>,
    pub labels: Option<Data>,
    /// Where they stand, if in a table.
    pub label_cells: Option<table::LabelCells>,
    /// The name of the folder whose number is the label.
    pub class_name: Option<String>,
    /// Whether its labels count towards the accuracy.
    pub is_judged: bool,
    /// Whether another recording starts here, so that the model's state is to be reset.
    pub starts_anew: bool,
    /// The files that hold this sample alone.
    pub files: Vec<PathBuf>,
}

impl Sample {
    pub fn new(name: String, inputs: Vec<Data>) -> Sample {
        Sample {
            name,
            inputs,
            expected: None,
            labels: None,
            label_cells: None,
            class_name: None,
            is_judged: true,
            starts_anew: false,
            files: Vec::new(),
        }
    }
}

/// What the user names.
pub struct Request<'a> {
    pub path: Option<&'a Path>,
    /// The file of each input that has its own flag.
    pub given: Vec<Option<&'a Path>>,
    /// A file, or an array or a column of `path`.
    pub labels: Option<&'a str>,
    pub reading: Reading,
}

pub struct DataSet {
    /// The calls.
    pub count: usize,
    /// How many rows of the arrays one call takes, where their first axis is the model's own.
    pub batch: Option<usize>,
    /// The files that hold several samples.
    pub files: Vec<PathBuf>,
    /// How the files are read, for the user to check.
    pub notes: Vec<String>,
    model: Interface,
    inputs: Vec<Parameter>,
    reading: Reading,
    label_source: LabelSource,
    source: Source,
    labels: Option<LabelFile>,
    done: usize,
}

enum Source {
    Feeds(Feeds),
    /// With the labels of the file that is being read.
    Folder(Box<SampleFolder>, Option<Data>),
    /// Folders in ONNX's test-data layout.
    TestData(Vec<PathBuf>),
}

enum LabelSource {
    /// Whatever the data has.
    Usual,
    Nowhere,
    Column(String),
    File(Array),
}

impl LabelSource {
    /// Takes the labels out of the arrays, if they are among them.
    fn find(wanted: Option<&str>, arrays: &mut Vec<Array>) -> LabelSource {
        let Some(name) = wanted else {
            let usual = LABEL_NAMES.into_iter().find_map(|name| take(arrays, name));
            return usual.map_or(LabelSource::Usual, LabelSource::File);
        };
        let path = Path::new(name);
        if let Some(array) = take(arrays, name) {
            LabelSource::File(array)
        } else if name == NO_LABELS {
            arrays.retain(|array| !LABEL_NAMES.contains(&array.name.as_str()));
            LabelSource::Nowhere
        } else if (path.exists() && !path.is_dir()) || FileKind::by_name(path) != FileKind::Other {
            let source = LabelSource::File(Array::in_file(path));
            arrays.retain(|array| !source.is_file(&array.file));
            source
        } else {
            LabelSource::Column(name.into())
        }
    }

    fn is_file(&self, file: &Path) -> bool {
        let LabelSource::File(labels) = self else { return false };
        !has_extension(file, "npz") && same_file::is_same_file(file, &labels.file).unwrap_or(false)
    }

    fn column(&self) -> LabelColumn<'_> {
        match self {
            LabelSource::Usual => LabelColumn::Usual,
            LabelSource::Column(name) => LabelColumn::Named(name),
            LabelSource::Nowhere | LabelSource::File(_) => LabelColumn::Unwanted,
        }
    }
}

enum LabelFile {
    Array(Stack),
    /// With its title, and the labels in a call.
    Table(table::labels::Labels, String, usize),
}

impl LabelFile {
    /// The labels are for `files`, if there are any, and else for the samples of the calls.
    fn open(array: &Array, calls: usize, batch: Option<usize>, files: &[&Path]) -> Result<LabelFile> {
        let calls = if files.is_empty() { calls } else { files.len() };
        let in_call = batch.unwrap_or(1);
        match array.kind() {
            FileKind::Table => {
                let labels = table::labels::open(&array.file, calls * in_call, files);
                Ok(LabelFile::Table(labels.map_err(|error| error.at(array.title()))?, array.title(), in_call))
            }
            FileKind::Wav | FileKind::Other if array.file.is_file() => {
                Err(Error::new("this is no kind of file for labels")
                    .remedy("give a table (.csv, .tsv or .txt) or a NumPy array (.npy)")
                    .at(array.title()))
            }
            _ => Stack::of_labels(array, calls, batch).map(LabelFile::Array),
        }
    }

    fn read(&mut self) -> Result<Data> {
        match self {
            LabelFile::Array(stack) => stack.read(),
            LabelFile::Table(labels, title, in_call) => {
                let values = labels
                    .values
                    .by_ref()
                    .take(*in_call)
                    .collect::<Result<Vec<_>>>()
                    .map_err(|error| error.at(title))?;
                Ok(Data::Strings(Strings { shape: vec![values.len()], values }))
            }
        }
    }
}

fn take(arrays: &mut Vec<Array>, name: &str) -> Option<Array> {
    arrays.iter().position(|array| array.name == name).map(|found| arrays.remove(found))
}

impl DataSet {
    pub fn open(model: &Interface, options: &Options, request: Request) -> Result<DataSet> {
        let Request { path, given, labels, reading } = request;
        let inputs = Parameter::all_of(model, options);
        let mut arrays = path.map(Array::all_in).transpose()?.unwrap_or_default();
        let all_names =
            Vec::from_iter(arrays.iter().take(8).map(|array| format!("'{}'", array.name))).join(", ");
        // A table that is named on its own has the columns of all inputs, whatever its name.
        let table = arrays.pop_if(|array| Some(&*array.file) == path && array.kind() == FileKind::Table);
        let array_of = |(input, given): (&Parameter, Option<&Path>)| {
            given.map(Array::in_file).or_else(|| take(&mut arrays, input.name()))
        };
        let named = Vec::from_iter(inputs.iter().zip(given).map(array_of));
        let label_source = LabelSource::find(labels, &mut arrays);
        let context = Context { reading: &reading, labels: label_source.column() };

        let folder = path.filter(|path| path.is_dir() && named.iter().all(Option::is_none));
        let in_folder =
            folder.map(|folder| Source::in_folder(folder, &inputs, &arrays, &label_source, context));
        let mut source = match in_folder.transpose()?.flatten() {
            Some(source) => source,
            None => {
                arrays.retain(|array| !path.is_some_and(Path::is_dir) || array.kind() == FileKind::Npy);
                Source::Feeds(feeds(&inputs, &named, table.or_else(|| only(arrays)), &all_names, context)?)
            }
        };
        let (count, batch) = source.count()?;
        if count == 0 {
            return Err(Error::new("the data holds no sample")
                .remedy("give .npy, .pb, .wav or .csv files, a folder of them, or an .npz file"));
        }
        let (mut files, notes) = source.take_files_and_notes();
        let labels = match &label_source {
            LabelSource::File(array) => {
                files.push(array.file.clone());
                Some(LabelFile::open(array, count, batch, &source.sample_files())?)
            }
            LabelSource::Column(name) if !source.may_have_label_column() => {
                return Err(Error::new(format!(
                    "--labels names '{name}', which is no file and no array of the data"
                )));
            }
            _ => None,
        };
        files.retain(|file| file.is_file());
        let model = calls::as_called(model, options);
        Ok(DataSet {
            count,
            batch,
            files,
            notes,
            model,
            inputs,
            reading,
            label_source,
            source,
            labels,
            done: 0,
        })
    }

    pub fn samples(&self) -> usize {
        self.count * self.batch.unwrap_or(1)
    }

    /// Reads the first sample, which every data set has. The iterator then gives the others.
    pub fn first(&mut self) -> Result<Sample> {
        assert_eq!(self.done, 0, "the first sample was read before");
        self.done = 1;
        self.read(0)
    }

    fn read(&mut self, call: usize) -> Result<Sample> {
        let name = match self.batch.unwrap_or(1) {
            1 => format!("sample {call}"),
            batch => format!("samples {} to {}", call * batch, (call + 1) * batch - 1),
        };
        let mut sample = Sample::new(name, vec![Data::Optional(None); self.inputs.len()]);
        let mut next_labels = || self.labels.as_mut().map(LabelFile::read).transpose();
        let given_labels = match &mut self.source {
            Source::Feeds(feeds) => {
                feeds.fill(&mut sample)?;
                next_labels()?
            }
            Source::Folder(folder, labels) => {
                let context = Context { reading: &self.reading, labels: self.label_source.column() };
                if folder.fill(&mut sample, context)? {
                    *labels = next_labels()?;
                }
                labels.clone()
            }
            Source::TestData(sets) => {
                let folder = &sets[call];
                sample = files::read_sample(folder, &self.model, files::has_numbered(folder, "output"))?;
                next_labels()?
            }
        };
        if matches!(self.label_source, LabelSource::File(_) | LabelSource::Nowhere) {
            sample.labels = given_labels;
            sample.class_name = None;
        }
        if let Some(LabelFile::Table(labels, ..)) = &self.labels {
            sample.label_cells = Some(labels.cells.clone());
        }
        sample.inputs =
            sample.inputs.into_iter().zip(&self.inputs).map(|(data, input)| input.converted(data)).collect();
        Ok(sample)
    }
}

impl Iterator for DataSet {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Result<Sample>> {
        self.done += 1;
        (self.done <= self.count).then(|| self.read(self.done - 1))
    }
}

fn only(mut arrays: Vec<Array>) -> Option<Array> {
    if arrays.len() == 1 { arrays.pop() } else { None }
}

/// `unnamed` is for the inputs that have no array of their own: for any number if it is a table, and else for a
/// model's only one.
fn feeds(
    inputs: &[Parameter],
    named: &[Option<Array>],
    unnamed: Option<Array>,
    all_names: &str,
    context: Context,
) -> Result<Feeds> {
    let mut feeds = Feeds::default();
    let mut unfed = Vec::from_iter(inputs.iter().filter(|input| named[input.position].is_none()).cloned());
    unfed.retain(|input| !input.is_optional() || inputs.len() == 1);
    match (&unfed[..], unnamed) {
        ([], _) => {}
        ([_, ..], Some(array)) if array.kind() == FileKind::Table => feeds.add(&array, &unfed, context)?,
        ([_], Some(array)) if inputs.len() == 1 || array.kind() == FileKind::Wav => {
            feeds.add(&array, &unfed, context)?
        }
        (_, Some(array)) if array.kind() == FileKind::Other && !has_extension(&array.file, "pb") => {
            return Err(file_kind::unknown(&array.file));
        }
        ([input, ..], _) => {
            let name = input.name();
            if all_names.is_empty() {
                return Err(files::not_given(name));
            }
            return Err(Error::new(format!("the data has no array for the input '{name}'"))
                .note(format!("it has {all_names}"))
                .remedy(format!("give the array that name, or add --input {name}=FILE")));
        }
    }
    for (input, array) in inputs.iter().zip(named) {
        if let Some(array) = array {
            feeds.add(array, std::slice::from_ref(input), context)?;
        }
    }
    Ok(feeds)
}

impl Source {
    /// `None` for a folder of arrays that each hold many samples.
    fn in_folder(
        folder: &Path,
        inputs: &[Parameter],
        arrays: &[Array],
        labels: &LabelSource,
        context: Context,
    ) -> Result<Option<Source>> {
        let sets = files::data_sets(folder);
        if !sets.is_empty() {
            return Ok(Some(Source::TestData(sets)));
        } else if files::has_numbered(folder, "input")
            && (inputs.len() > 1 || files::has_numbered(folder, "output"))
        {
            return Ok(Some(Source::TestData(vec![folder.to_owned()])));
        }
        let stacks = Vec::from_iter(arrays.iter().filter(|array| has_extension(&array.file, "npy")));
        if let ([input], [array]) = (inputs, &stacks[..])
            && stack::with_batch_axis(&array.open()?.shape, &input.info).is_none()
        {
            return Ok(None);
        }
        let is_labels = |file: &Path| {
            let is_usual = LABEL_NAMES.contains(&Array::in_file(file).name.as_str());
            labels.is_file(file) || (is_usual && matches!(labels, LabelSource::Nowhere))
        };
        let files = sample_folder::list(folder, is_labels)?;
        let kind = files.first().map(|file| FileKind::by_name(&file.path));
        if inputs.is_empty() || (inputs.len() > 1 && kind != Some(FileKind::Table)) {
            return Ok(None);
        }
        if let [file] = &files[..]
            && file.class.is_none()
            && kind == Some(FileKind::Table)
        {
            let mut feeds = Feeds::default();
            feeds.add(&Array::in_file(&file.path), inputs, context)?;
            return Ok(Some(Source::Feeds(feeds)));
        }
        Ok(Some(Source::Folder(Box::new(SampleFolder::new(files, inputs.to_vec(), context)?), None)))
    }

    /// The calls, and the samples in each.
    fn count(&self) -> Result<(usize, Option<usize>)> {
        match self {
            Source::Feeds(feeds) => feeds.count(),
            Source::Folder(folder, _) => Ok((folder.calls(), None)),
            Source::TestData(sets) => Ok((sets.len(), None)),
        }
    }

    fn take_files_and_notes(&mut self) -> (Vec<PathBuf>, Vec<String>) {
        use std::mem::take;
        match self {
            Source::Feeds(feeds) => {
                (take(&mut feeds.files), [take(&mut feeds.notes), take(&mut feeds.misfits)].concat())
            }
            Source::Folder(folder, _) => (Vec::new(), take(&mut folder.notes)),
            Source::TestData(_) => Default::default(),
        }
    }

    fn sample_files(&self) -> Vec<&Path> {
        let Source::Folder(folder, _) = self else { return Vec::new() };
        folder.files.iter().map(|file| file.path.as_path()).collect()
    }

    fn may_have_label_column(&self) -> bool {
        let is_table = |file: &&Path| FileKind::by_name(file) == FileKind::Table;
        matches!(self, Source::Feeds(feeds) if feeds.has_labels()) || self.sample_files().iter().any(is_table)
    }
}

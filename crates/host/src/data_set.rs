//! A data set as a series of calls, each read when its turn comes.

use crate::arrays::{Array, entries, has_extension};
use crate::{files, npy};
use kilnc_ir::{Elem, Error, Result, Tensor};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::{DataType, Dim, Type, ValueInfo};
use std::path::{Path, PathBuf};

/// The names of the array that holds the labels, unless the user names another.
const LABEL_NAMES: [&str; 3] = ["labels", "label", "y"];

pub struct Sample {
    /// For messages.
    pub name: String,
    pub inputs: Vec<Data>,
    pub expected: Option<Vec<Data>>,
    pub labels: Option<Data>,
    /// The files that hold this sample alone.
    pub files: Vec<PathBuf>,
}

impl Sample {
    pub fn new(name: String, inputs: Vec<Data>) -> Sample {
        Sample { name, inputs, expected: None, labels: None, files: Vec::new() }
    }
}

pub struct DataSet {
    /// The calls.
    pub count: usize,
    /// How many rows of the arrays one call takes, where their first axis is the model's own.
    pub batch: Option<usize>,
    /// The files that hold several samples.
    pub files: Vec<PathBuf>,
    model: Interface,
    source: Source,
    labels: Option<Column>,
    done: usize,
}

enum Source {
    /// One for each input.
    Columns(Vec<Column>),
    /// A file for each call of a model with one input, and the class of its folder.
    Files(Vec<(PathBuf, Option<i64>)>),
    /// Folders in ONNX's test-data layout.
    TestData(Vec<PathBuf>),
}

/// An array that is cut along its first axis.
struct Column {
    title: String,
    reader: npy::Reader,
    /// The shape of one part.
    part: Vec<usize>,
    count: usize,
    batch: Option<usize>,
    /// The only part, which every call gets.
    constant: Option<Data>,
}

fn declared_dims(input: &ValueInfo) -> Option<&[Dim]> {
    input.declared.as_ref()?.innermost().1
}

fn fixed(dim: &Dim) -> Option<usize> {
    if let Dim::Fixed(size) = dim { Some(*size as usize) } else { None }
}

/// The shape with axes of one element added or dropped, so that it is the input's. An open first axis counts as one.
fn as_declared(shape: &[usize], dims: &[Dim]) -> Option<Vec<usize>> {
    let sizes = dims.iter().enumerate().map(|(axis, dim)| fixed(dim).or((axis == 0).then_some(1)));
    let sizes: Vec<usize> = sizes.collect::<Option<_>>()?;
    sizes.iter().filter(|&&size| size != 1).eq(shape.iter().filter(|&&size| size != 1)).then_some(sizes)
}

/// Whether an array of this shape cannot be one value of the input, but can be several.
pub fn holds_several(shape: &[usize], input: &ValueInfo) -> bool {
    let Some(Type::Tensor { shape: Some(dims), .. }) = &input.declared else { return false };
    let is_longer = |(dim, &size): (&Dim, &usize)| fixed(dim).is_some_and(|batch| size > batch);
    shape.len() == dims.len() + 1
        || (shape.len() == dims.len() && dims.first().zip(shape.first()).is_some_and(is_longer))
}

impl Column {
    fn of_input(array: &Array, input: &ValueInfo, pinned_batch: Option<usize>) -> Result<Column> {
        let reader = array.open()?;
        let dims = declared_dims(input);
        let shape = reader.shape.clone();
        let own_batch =
            dims.and_then(|dims| dims.first()).map(|dim| fixed(dim).or(pinned_batch).unwrap_or(1));
        let (count, batch, part) = match (shape.split_first(), own_batch) {
            (None, _) => (1, None, dims.and_then(|dims| as_declared(&[], dims)).unwrap_or_default()),
            (Some((&rows, rest)), Some(batch)) if dims.is_some_and(|dims| dims.len() == shape.len()) => {
                if batch == 0 || rows % batch != 0 {
                    let cause = format!(
                        "its {rows} samples do not fill batches of {batch}, which '{}' takes",
                        input.name
                    );
                    return Err(Error::new(cause)
                        .remedy("drop the last samples, or export the model with an open batch")
                        .at(array.title()));
                }
                (rows / batch, Some(batch), [&[batch], rest].concat())
            }
            (Some((&rows, rest)), _) => {
                match dims.filter(|dims| dims.len() != rest.len()).and_then(|dims| as_declared(rest, dims)) {
                    Some(part) => (rows, (own_batch == Some(1)).then_some(1), part),
                    None => (rows, None, rest.to_vec()),
                }
            }
        };
        Ok(Column { title: array.title(), reader, part, count, batch, constant: None })
    }

    fn of_labels(array: &Array, calls: usize, batch: Option<usize>) -> Result<Column> {
        let reader = array.open()?;
        let rows = reader.shape.first().copied().unwrap_or(0);
        let mut part = reader.shape.clone();
        if rows != calls * batch.unwrap_or(1) {
            return Err(Error::new(format!(
                "it has {rows} labels for {} samples",
                calls * batch.unwrap_or(1)
            ))
            .at(array.title()));
        }
        part[0] = rows / calls;
        Ok(Column { title: array.title(), reader, part, count: calls, batch, constant: None })
    }

    fn next(&mut self) -> Result<Data> {
        if let Some(value) = &self.constant {
            return Ok(value.clone());
        }
        let value = self.reader.read(&self.part).map_err(|error| error.at(&self.title))?;
        self.constant = (self.count == 1).then(|| value.clone());
        Ok(value)
    }
}

/// What the user names.
pub struct Request<'a> {
    pub path: Option<&'a Path>,
    /// The array of each input that has its own flag.
    pub given: Vec<Option<Array>>,
    /// A file, or an array of `path`.
    pub labels: Option<&'a str>,
    /// What each input's first dimension is pinned to.
    pub pinned_batches: Vec<Option<usize>>,
}

impl DataSet {
    pub fn open(model: Interface, request: Request) -> Result<DataSet> {
        let mut arrays = request.path.map(Array::all_in).transpose()?.unwrap_or_default();
        let all_names =
            Vec::from_iter(arrays.iter().take(8).map(|array| format!("'{}'", array.name))).join(", ");
        let mut take =
            |name: &str| arrays.iter().position(|array| array.name == name).map(|found| arrays.remove(found));
        let inputs = model.inputs.iter().zip(request.given);
        let mut named: Vec<Option<Array>> =
            inputs.map(|(input, given)| given.or_else(|| take(&input.name))).collect();
        let labels = match request.labels {
            Some(name) => take(name).or_else(|| Some(Array::in_file(Path::new(name)))),
            None => LABEL_NAMES.into_iter().find_map(take),
        };
        let is_labels = |file: &Path| {
            labels.as_ref().is_some_and(|labels| {
                has_extension(file, "npy") && same_file::is_same_file(file, &labels.file).unwrap_or(false)
            })
        };
        arrays.retain(|array| !is_labels(&array.file));

        let folder = request.path.filter(|path| path.is_dir() && named.iter().all(Option::is_none));
        if let ([only @ None], [array]) = (&mut named[..], &arrays[..]) {
            *only = Some(array.clone());
        }
        let mut files = Vec::from_iter(named.iter().flatten().chain(&labels).map(|array| array.file.clone()));
        let source = match (folder.map(files::data_sets).filter(|sets| !sets.is_empty()), folder) {
            (Some(sets), _) => Source::TestData(sets),
            (None, Some(folder)) if matches!(named[..], [None]) => {
                let mut samples = sample_files(folder)?;
                samples.retain(|(file, _)| !is_labels(file));
                Source::Files(samples)
            }
            _ => {
                let column = |((input, array), batch): ((&ValueInfo, &Option<Array>), &Option<usize>)| {
                    let missing = || {
                        let error =
                            Error::new(format!("the data has no array for the input '{}'", input.name));
                        let error = if all_names.is_empty() {
                            error
                        } else {
                            error.note(format!("it has {all_names}"))
                        };
                        error.remedy(format!("give the array that name, or add --input {}=FILE", input.name))
                    };
                    Column::of_input(array.as_ref().ok_or_else(missing)?, input, *batch)
                };
                Source::Columns(
                    model
                        .inputs
                        .iter()
                        .zip(&named)
                        .zip(&request.pinned_batches)
                        .map(column)
                        .collect::<Result<_>>()?,
                )
            }
        };
        let (count, batch) = match &source {
            Source::Columns(columns) => common_count(columns)?,
            Source::Files(samples) => (samples.len(), None),
            Source::TestData(sets) => (sets.len(), None),
        };
        if count == 0 {
            return Err(Error::new("the data holds no sample")
                .remedy("give .npy files, an .npz file or a folder of them"));
        }
        files.retain(|file| file.is_file());
        let labels = labels.map(|array| Column::of_labels(&array, count, batch)).transpose()?;
        Ok(DataSet { count, batch, files, model, source, labels, done: 0 })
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
        let mut sample = match &mut self.source {
            Source::Columns(columns) => {
                let name = match self.batch.unwrap_or(1) {
                    1 => format!("sample {call}"),
                    batch => format!("samples {} to {}", call * batch, (call + 1) * batch - 1),
                };
                Sample::new(name, columns.iter_mut().map(Column::next).collect::<Result<_>>()?)
            }
            Source::Files(samples) => {
                let (file, class) = &samples[call];
                let labels = class.map(|class| Data::Tensor(Tensor::scalar(class)));
                Sample { labels, ..sample_in_file(file, &self.model.inputs[0])? }
            }
            Source::TestData(sets) => {
                let folder = &sets[call];
                let has_outputs =
                    ["output_0.pb", "output_0.npy"].iter().any(|file| folder.join(file).exists());
                files::read_sample(folder, &self.model, has_outputs)?
            }
        };
        if let Some(labels) = &mut self.labels {
            sample.labels = Some(labels.next()?);
        }
        sample.inputs = sample.inputs.into_iter().zip(&self.model.inputs).map(narrowed).collect();
        Ok(sample)
    }
}

fn sample_in_file(file: &Path, input: &ValueInfo) -> Result<Sample> {
    let (mut value, files) = files::read_value(file, input.declared.as_ref())?;
    // A single sample is often saved without the batch axis.
    if let Data::Tensor(tensor) = &value
        && let Some(dims) = declared_dims(input)
        && dims.len() != tensor.shape().len()
        && let Some(shape) = as_declared(tensor.shape(), dims)
        && let Some(reshaped) = tensor.reshaped(shape)
    {
        value = Data::Tensor(reshaped);
    }
    Ok(Sample { files, ..Sample::new(file.display().to_string(), vec![value]) })
}

impl Iterator for DataSet {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Result<Sample>> {
        self.done += 1;
        (self.done <= self.count).then(|| self.read(self.done - 1))
    }
}

/// NumPy computes in doubles unless it is told otherwise, and that is how data sets get saved.
fn narrowed((data, input): (Data, &ValueInfo)) -> Data {
    match (&data, &input.declared) {
        (Data::Tensor(doubles), Some(Type::Tensor { elem: DataType::Elem(Elem::F32), .. }))
            if doubles.elem() == Elem::F64 =>
        {
            Data::Tensor(Tensor::new(
                Elem::F32,
                doubles.shape(),
                doubles.iter().map(|value| value.cast(Elem::F32)),
            ))
        }
        _ => data,
    }
}

fn common_count(columns: &[Column]) -> Result<(usize, Option<usize>)> {
    let Some(first) = columns.iter().find(|column| column.count != 1).or(columns.first()) else {
        return Ok((0, None));
    };
    match columns.iter().find(|column| ![1, first.count].contains(&column.count)) {
        Some(other) => Err(Error::new(format!(
            "{} holds {} calls, and {} holds {}",
            first.title, first.count, other.title, other.count
        ))
        .remedy("give each input as many samples, or one value for all")),
        None => Ok((first.count, first.batch)),
    }
}

/// The files of a folder, or else those of its subfolders. Each of those is a class: the number that is its name, or
/// else its place in the order of the names.
fn sample_files(folder: &Path) -> Result<Vec<(PathBuf, Option<i64>)>> {
    let is_sample = |file: &PathBuf| has_extension(file, "npy") || has_extension(file, "pb");
    let (mut classes, files): (Vec<PathBuf>, Vec<PathBuf>) =
        entries(folder)?.into_iter().partition(|path| path.is_dir());
    let mut samples = Vec::from_iter(files.into_iter().filter(is_sample).map(|file| (file, None)));
    if samples.is_empty() {
        // Training frameworks number their classes in the order of the bytes.
        classes.sort();
        let numbers: Option<Vec<i64>> =
            classes.iter().map(|class| class.file_name()?.to_str()?.parse().ok()).collect();
        for (class, number) in
            classes.iter().zip(numbers.unwrap_or_else(|| (0..classes.len() as i64).collect()))
        {
            samples.extend(entries(class)?.into_iter().filter(is_sample).map(|file| (file, Some(number))));
        }
    }
    Ok(samples)
}

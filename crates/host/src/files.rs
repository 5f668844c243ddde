//! Finds and reads data files: single `.npy` and `.pb` values, and folders in ONNX's test-data layout.

use crate::arrays::has_extension;
use crate::data_set::Sample;
use crate::{file_kind, npy};
use kilnc_ir::{Error, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::Type;
use kilnc_nn::types::ValueInfo;
use kilnc_pipeline::model::{name_in_pb, read_pb};
use std::fs;
use std::path::{Path, PathBuf};

/// The value, and every file that it was read from.
pub fn read_value(path: &Path, declared: Option<&Type>) -> Result<(Data, Vec<PathBuf>)> {
    let bytes = fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    let with_path = |(data, external)| (data, [vec![path.to_owned()], external].concat());
    if npy::is_npy(&bytes) || path.extension().is_some_and(|extension| extension == "npy") {
        let data = npy::decode(bytes.into()).map_err(|error| error.at(path.display()))?;
        return Ok(with_path((data, Vec::new())));
    }
    if bytes.starts_with(b"PK\x03\x04") && has_extension(path, "npz") {
        return Err(Error::new("this is an archive")
            .remedy("give a data set with --data, or save each array with numpy.save")
            .at(path.display()));
    }
    // A tensor may stand for a sequence of maps, as it does in the C. Its bytes parse as an empty sequence.
    if matches!(declared, Some(Type::Sequence(item)) if matches!(**item, Type::Map { .. }))
        && let Ok(tensor) = read_pb(path, None)
        && tensor.0.shape().is_some_and(|shape| shape.len() == 2)
    {
        return Ok(with_path(tensor));
    }
    let is_named_pb = has_extension(path, "pb");
    let value = read_pb(path, declared)
        .map_err(|error| if is_named_pb { error } else { file_kind::unknown(path) })?;
    Ok(with_path(value))
}

pub fn not_given(input: &str) -> Error {
    Error::new(format!("the input '{input}' is not given")).remedy(format!("add --input {input}=FILE"))
}

/// The refusal of a value for an input that has an initializer.
pub fn frozen(input: &str) -> Error {
    Error::new(format!(
        "the input '{input}' has an initializer, so it is compiled as a constant and cannot be fed"
    ))
    .remedy("leave it out, or remove the initializer from the model")
}

/// The `test_data_set_N` folders in `folder`, in order.
pub fn data_sets(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { folder });
    let names =
        entries.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| name.starts_with("test_data_set_")).collect();
    names.sort_by_key(|name| (name.len(), name.clone()));
    names.iter().map(|name| folder.join(name)).filter(|path| path.is_dir()).collect()
}

/// The `test_data_set_N` folders in `folder`, or else the folder itself.
pub fn data_sets_or_itself(folder: &Path) -> Vec<PathBuf> {
    let sets = data_sets(folder);
    if sets.is_empty() { vec![folder.to_owned()] } else { sets }
}

/// One folder of test data, with its outputs as the expected ones if they are wanted.
pub fn read_sample(folder: &Path, model: &Interface, wants_outputs: bool) -> Result<Sample> {
    let outputs = numbered(folder, "output")?;
    // The files that are passed over are test data all the same.
    let mut files = [numbered(folder, "input")?, outputs.clone()].concat();
    let inputs = read_all(folder, "input", &fed_files(folder, model)?, &model.inputs, &mut files)?;
    let mut sample = Sample::new(folder.display().to_string(), inputs);
    if wants_outputs {
        sample.expected = Some(read_all(folder, "output", &outputs, &model.outputs, &mut files)?);
    }
    Ok(Sample { files, ..sample })
}

pub fn read_inputs(folder: &Path, model: &Interface) -> Result<Vec<Data>> {
    Ok(read_sample(folder, model, false)?.inputs)
}

pub fn read_outputs(folder: &Path, model: &Interface) -> Result<Vec<Data>> {
    read_all(folder, "output", &numbered(folder, "output")?, &model.outputs, &mut Vec::new())
}

/// The files of the inputs that have no initializer.
fn fed_files(folder: &Path, model: &Interface) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for file in numbered(folder, "input")? {
        // Some test data lists the initializers too, which does no harm while it repeats their values.
        match frozen_input_in(&file, model) {
            Some((name, value)) if read_value(&file, None)?.0 != *value => {
                return Err(frozen(name).at(file.display()));
            }
            Some(_) => {}
            None => files.push(file),
        }
    }
    // Files without a name go by position, so one too many can only be meant for such an input.
    if let Some(((name, _), file)) = model.frozen_inputs.first().zip(files.get(model.inputs.len())) {
        return Err(frozen(name).at(format!("{} is one input too many", file.display())));
    }
    Ok(files)
}

/// The initializer of the input that a `.pb` file names, if it has one.
fn frozen_input_in<'a>(file: &Path, model: &'a Interface) -> Option<&'a (String, Data)> {
    model.frozen_inputs.first()?;
    let name = name_in_pb(file)?;
    model.frozen_inputs.iter().find(|entry| entry.0 == name)
}

/// Whether the folder has a first `input` or `output`, as test data does.
pub fn has_numbered(folder: &Path, kind: &str) -> bool {
    numbered(folder, kind).is_ok_and(|files| !files.is_empty())
}

/// `KIND_0`, `KIND_1` and so on, up to the first that is missing.
fn numbered(folder: &Path, kind: &str) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder).map_err(|cause| Error::io("read", folder, cause))?;
    let file = |position: usize| {
        let files = ["pb", "npy"].map(|extension| folder.join(format!("{kind}_{position}.{extension}")));
        files.into_iter().find(|file| file.exists())
    };
    Ok((0..).map_while(file).collect())
}

/// Adds every file that is read to `sources`.
fn read_all(
    folder: &Path,
    kind: &str,
    files: &[PathBuf],
    infos: &[ValueInfo],
    sources: &mut Vec<PathBuf>,
) -> Result<Vec<Data>> {
    let mut values = Vec::new();
    for (position, info) in infos.iter().enumerate() {
        let Some(file) = files.get(position) else {
            return Err(Error::new(format!(
                "{} has no {kind}_{position}.pb for the {kind} '{}'",
                folder.display(),
                info.name
            )));
        };
        let (value, read) = read_value(file, info.declared.as_ref())?;
        values.push(value);
        sources.extend(read);
    }
    Ok(values)
}

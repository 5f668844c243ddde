//! Finds and reads data files: single `.npy` and `.pb` values, and folders in ONNX's test-data layout.

use super::npy;
use crate::error::{Error, Result};
use kilnc_onnx::Model;
use kilnc_onnx::data::Data;
use kilnc_onnx::model::ValueInfo;
use kilnc_onnx::types::Type;
use std::fs;
use std::path::{Path, PathBuf};

pub fn read_value(path: &Path, declared: Option<&Type>) -> Result<Data> {
    let bytes = fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    if npy::is_npy(&bytes) || path.extension().is_some_and(|extension| extension == "npy") {
        return npy::decode(bytes.into()).map_err(|error| error.at(path.display()));
    }
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(Error::refused("this is an archive; save each array with numpy.save").at(path.display()));
    }
    // A tensor may stand for a sequence of maps, as it does in the C. Its bytes parse as an empty sequence.
    if matches!(declared, Some(Type::Sequence(item)) if matches!(**item, Type::Map { .. }))
        && let Ok(tensor) = Data::read(path, None)
        && tensor.shape().is_some_and(|shape| shape.len() == 2)
    {
        return Ok(tensor);
    }
    Ok(Data::read(path, declared)?)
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

pub fn read_inputs(folder: &Path, model: &Model) -> Result<Vec<Data>> {
    read_all(folder, "input", model.inputs())
}

pub fn read_outputs(folder: &Path, model: &Model) -> Result<Vec<Data>> {
    read_all(folder, "output", model.outputs())
}

fn read_all(folder: &Path, kind: &str, values: &[ValueInfo]) -> Result<Vec<Data>> {
    fs::read_dir(folder).map_err(|cause| Error::io("read", folder, cause))?;
    let read = |(position, value): (usize, &ValueInfo)| {
        let files = ["pb", "npy"].map(|extension| folder.join(format!("{kind}_{position}.{extension}")));
        match files.iter().find(|file| file.exists()) {
            Some(file) => read_value(file, value.declared.as_ref()),
            None => Err(Error::refused(format!(
                "{} has no {kind}_{position}.pb for the {kind} '{}'",
                folder.display(),
                value.name
            ))),
        }
    };
    values.iter().enumerate().map(read).collect()
}

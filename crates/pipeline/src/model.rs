//! The one loader, and the only place that names a model format.

use bytes::Bytes;
use kilnc_ir::{Error, Result};
use kilnc_nn::{FrontEnd, Interface, Part};
pub use kilnc_onnx::data::{encode as encode_pb, name_in as name_in_pb, read as read_pb};
pub use kilnc_onnx::with_more_outputs as onnx_with_more_outputs;
use kilnc_tflite::Excerpt;
use kilnc_tflite::c_array::{self, CArray};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Told apart by content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Onnx,
    Tflite,
}

pub struct Model {
    pub path: Option<PathBuf>,
    pub format: Format,
    pub front_end: Box<dyn FrontEnd>,
    /// Whether the file is source code, with the model in an array.
    pub is_c_array: bool,
    /// Where the part that is compiled lies in a TFLite model.
    pub excerpt: Option<Excerpt>,
    /// The whole model, in its binary form.
    pub bytes: Bytes,
    part: Part,
    interface: Interface,
    /// The header that declares a C array. It is not needed, but its name is a likely one for ours.
    header: Option<PathBuf>,
}

const SOURCE_ENDINGS: [&str; 8] = ["c", "cc", "cpp", "cxx", "h", "hpp", "inc", "ino"];

/// The model in a text file. Text that is not named as C is left to ONNX's reader, which says what it is.
fn c_array(file: &[u8], path: Option<&Path>) -> Result<Option<CArray>> {
    let ending = path.and_then(Path::extension).unwrap_or_default();
    let is_named_as_source = SOURCE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known));
    if kilnc_tflite::is_tflite(file) || !(is_named_as_source || c_array::is_text(file)) {
        return Ok(None);
    }
    let array = c_array::find(file)?;
    if array.is_none() && is_named_as_source {
        return Err(Error::new("no array in this source file starts with the bytes of a .tflite file")
            .remedy("name the file that defines the array, and not the header that only declares it"));
    }
    Ok(array)
}

/// The header beside a source file, if it declares the array.
fn declaring_header(source: &Path, array: &CArray) -> Option<PathBuf> {
    let header = source.with_extension("h");
    let text = kilnc_nn::file::map_file(&header).ok()?;
    let declarator = format!("{}[", array.name);
    String::from_utf8_lossy(&text).replace(' ', "").contains(&declarator).then_some(header)
}

impl Model {
    /// Refuses a `--separate-dim` that would be silently ignored.
    pub(crate) fn check_separate_dims(&self, flags: &kilnc_nn::Options) -> Result<()> {
        let is_open = |place: &str| {
            let (name, axis) = place.rsplit_once(':')?;
            let input = self.inputs.iter().find(|input| input.name == name)?;
            let dim = input.declared.as_ref()?.innermost().1?.get(axis.parse::<usize>().ok()?)?;
            Some(!matches!(dim, kilnc_nn::types::Dim::Fixed(_)))
        };
        match flags.separate_dims.iter().find(|place| is_open(place) != Some(true)) {
            Some(place) => {
                Err(Error::new(format!("--separate-dim names '{place}', which is no open axis of an input"))
                    .remedy("write INPUT:AXIS, with axes counted from 0"))
            }
            None => Ok(()),
        }
    }

    /// Maps the file and any external data; weights are not copied.
    pub fn load(path: &Path, part: &Part) -> Result<Model> {
        let read = || Model::new(kilnc_nn::file::map_file(path)?, Some(path), part);
        read().map_err(|error| error.in_file(path))
    }

    /// Without a path, the model can have no external data.
    pub fn new(file: Bytes, path: Option<&Path>, part: &Part) -> Result<Model> {
        let array = c_array(&file, path)?;
        let is_c_array = array.is_some();
        let header = path.zip(array.as_ref()).and_then(|(path, array)| declaring_header(path, array));
        let bytes = array.map_or(file, |array| array.bytes.into());
        let mut excerpt = None;
        let (format, front_end): (_, Box<dyn FrontEnd>) = if kilnc_tflite::is_tflite(&bytes) {
            let model = kilnc_tflite::Model::read_part(bytes.clone(), part)?;
            excerpt = Some(model.excerpt.clone());
            (Format::Tflite, Box::new(model))
        } else {
            (Format::Onnx, Box::new(kilnc_onnx::Model::read_part(bytes.clone(), path, part)?))
        };
        Ok(Model {
            path: path.map(Path::to_owned),
            format,
            interface: front_end.interface(),
            front_end,
            is_c_array,
            excerpt,
            bytes,
            part: part.clone(),
            header,
        })
    }

    /// The file of an ONNX model that is cut, for a runtime to compare with. Any other is as it lies on the disk.
    pub fn cut_onnx_file(&self) -> Result<Option<Vec<u8>>> {
        if self.part.cut_at.is_empty() {
            return Ok(None);
        }
        kilnc_onnx::file_of_part(self.bytes.clone(), &self.part).map(Some)
    }

    /// Every file that was read. Any may be a link.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.path.iter().chain(&self.header).chain(&self.external_files).map(PathBuf::as_path)
    }

    /// See [`FrontEnd::expose_inner_values`].
    pub fn expose_inner_values(&mut self) -> BTreeMap<String, String> {
        let producers = self.front_end.expose_inner_values();
        self.interface = self.front_end.interface();
        producers
    }
}

impl std::ops::Deref for Model {
    type Target = Interface;

    fn deref(&self) -> &Interface {
        &self.interface
    }
}

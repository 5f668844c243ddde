//! The one loader, and the only place that names a model format.

use bytes::Bytes;
use kilnc_ir::Result;
use kilnc_nn::{FrontEnd, Interface};
pub use kilnc_onnx::data::{encode as encode_pb, name_in as name_in_pb, read as read_pb};
pub use kilnc_onnx::with_more_outputs as onnx_with_more_outputs;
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
    interface: Interface,
}

impl Model {
    /// Maps the file and any external data; weights are not copied.
    pub fn load(path: &Path) -> Result<Model> {
        let read = || Model::new(kilnc_nn::file::map_file(path)?, Some(path));
        read().map_err(|error| error.in_file(path))
    }

    /// Without a path, the model can have no external data.
    pub fn new(bytes: Bytes, path: Option<&Path>) -> Result<Model> {
        let (format, front_end): (_, Box<dyn FrontEnd>) = match kilnc_tflite::is_tflite(&bytes) {
            true => (Format::Tflite, Box::new(kilnc_tflite::Model::read(bytes)?)),
            false => (Format::Onnx, Box::new(kilnc_onnx::Model::read(bytes, path)?)),
        };
        Ok(Model { path: path.map(Path::to_owned), format, interface: front_end.interface(), front_end })
    }

    /// Every file that was read. Any may be a link.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.path.iter().chain(&self.external_files).map(PathBuf::as_path)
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

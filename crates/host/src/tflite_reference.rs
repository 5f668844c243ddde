//! The Python packages of TFLite Micro and LiteRT, as oracles. One process answers consecutive calls.

use crate::npy;
use crate::process::Dialogue;
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::model::Model;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Package {
    pub title: &'static str,
    /// On PyPI.
    name: &'static str,
}

pub const MICRO: Package = Package { title: "TFLite Micro", name: "tflite-micro" };
pub const LITERT: Package = Package { title: "LiteRT's reference kernels", name: "ai-edge-litert" };

pub struct Session {
    pub package: Package,
    python: Dialogue,
    folder: Temporary,
    outputs: usize,
}

fn write(folder: &Temporary, name: &str, bytes: &[u8]) -> Result<std::path::PathBuf> {
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause)).map(|()| path)
}

impl Session {
    pub fn start(package: Package, model: &Model) -> Result<Session> {
        let folder = Temporary::folder(None)?;
        let python = if cfg!(windows) { "python" } else { "python3" };
        write(&folder, "tflite_faults.py", include_bytes!("tflite_faults.py"))?;
        let mut command = Command::new(python);
        command.arg(write(&folder, "evaluate.py", include_bytes!("tflite_reference.py"))?).arg(package.name);
        command
            .args(&model.path)
            .arg(folder.path())
            .args([&model.inputs, &model.outputs].map(|all| all.len().to_string()));
        let python =
            Dialogue::start(command).map_err(|cause| Error::io("start", Path::new(python), cause))?;
        Ok(Session { package, python, folder, outputs: model.outputs.len() })
    }

    /// The script writes it as soon as it has imported the package.
    fn faults_file(&self) -> std::path::PathBuf {
        self.folder.path().join("faults.txt")
    }

    /// Once it has answered: a note for each of the package's faults that the model was restated to avoid.
    pub fn notes(&self) -> Vec<String> {
        let faults = std::fs::read_to_string(self.faults_file()).unwrap_or_default();
        let title = self.package.title;
        let note = |fault| format!("in {title}, {fault}; it ran other nodes of the same meaning");
        faults.lines().map(note).collect()
    }

    pub fn run(&mut self, inputs: &[Data], timeout: Duration) -> Result<Vec<Data>> {
        const LINES_SHOWN: usize = 2;
        for (n, data) in inputs.iter().enumerate() {
            let bytes =
                npy::encode(data).ok_or_else(|| Error::new(format!("NumPy has no type for input {n}")))?;
            write(&self.folder, &format!("input_{n}.npy"), &bytes)?;
        }
        if let Err(lines) = self.python.ask(timeout) {
            let Package { title, name } = self.package;
            let error = match self.faults_file().exists() {
                true => Error::system(format!("{title} cannot run the model"))
                    .remedy("choose another --runtime, or give expected outputs with --test-data-dir"),
                false => Error::system(format!("{title} gave no answer"))
                    .remedy(format!("check that `pip install {name}` has been run")),
            };
            return Err(lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().fold(error, Error::note));
        }
        let read =
            |n| Ok(crate::files::read_value(&self.folder.path().join(format!("output_{n}.npy")), None)?.0);
        (0..self.outputs).map(read).collect()
    }
}

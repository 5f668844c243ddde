//! The Python packages of TFLite Micro and LiteRT, as oracles, and LiteRT as a yardstick. One process answers consecutive calls.

use crate::npy;
use crate::process::{Dialogue, PYTHON};
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::model::Model;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Package {
    title: &'static str,
    /// On PyPI.
    name: &'static str,
}

pub const MICRO: Package = Package { title: "TFLite Micro", name: "tflite-micro" };
pub const LITERT: Package = Package { title: "LiteRT", name: "ai-edge-litert" };

pub struct Session {
    package: Package,
    python: Dialogue,
    folder: Temporary,
    outputs: usize,
}

fn write(folder: &Temporary, name: &str, bytes: &[u8]) -> Result<std::path::PathBuf> {
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause)).map(|()| path)
}

impl Session {
    /// With the kernels that define the results.
    pub fn oracle(package: Package, model: &Model, options: &Options) -> Result<Session> {
        Session::start(package, model, options, None)
    }

    /// LiteRT with its fastest kernels, on as many threads as the C has.
    pub fn tuned(model: &Model, options: &Options) -> Result<Session> {
        Session::start(LITERT, model, options, Some(options.back.threads))
    }

    fn start(package: Package, model: &Model, options: &Options, threads: Option<usize>) -> Result<Session> {
        let excerpt = model.excerpt.as_ref().ok_or_else(|| Error::internal("the model is no TFLite one"))?;
        let request = serde_json::json!({
            "package": package.name,
            "threads": threads,
            "subgraph": excerpt.subgraph,
            "nodes": excerpt.nodes,
            "outputs": excerpt.outputs,
            // If there are more, the results of the nodes come first.
            "output_count": model.outputs.len(),
            "has_other_sizes": options.front.gives_sizes(),
        });
        let folder = Temporary::folder(None)?;
        write(&folder, "request.json", request.to_string().as_bytes())?;
        write(&folder, "model.tflite", &model.bytes)?;
        write(&folder, "tflite_faults.py", include_bytes!("tflite_faults.py"))?;
        let mut command = Command::new(PYTHON);
        command.args(["-X", "utf8"]);
        command.arg(write(&folder, "evaluate.py", include_bytes!("tflite_reference.py"))?).arg(folder.path());
        let python =
            Dialogue::start(command).map_err(|cause| Error::io("start", Path::new(PYTHON), cause))?;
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

    /// Once it has answered: the runtime, with the kernels that could run the model.
    pub fn title(&self) -> String {
        let written = std::fs::read_to_string(self.folder.path().join("title.txt"));
        written.unwrap_or_else(|_| self.package.title.into())
    }

    /// Gives the inputs of the calls that follow.
    pub fn feed(&self, inputs: &[Data]) -> Result<()> {
        for (n, data) in inputs.iter().enumerate() {
            let bytes =
                npy::encode(data).ok_or_else(|| Error::new(format!("NumPy has no type for input {n}")))?;
            write(&self.folder, &format!("input_{n}.npy"), &bytes)?;
        }
        Ok(())
    }

    pub fn run(&mut self, inputs: &[Data], timeout: Duration) -> Result<Vec<Data>> {
        self.feed(inputs)?;
        self.ask(timeout).map_err(|error| {
            error.remedy("choose another --runtime, or give expected outputs with --test-data-dir")
        })?;
        let read =
            |n| Ok(crate::files::read_value(&self.folder.path().join(format!("output_{n}.npy")), None)?.0);
        (0..self.outputs).map(read).collect()
    }

    /// Runs a tuned session a number of times, and gives the seconds that one run took.
    pub fn time(&mut self, runs: u64, timeout: Duration) -> Result<f64> {
        write(&self.folder, "runs.txt", runs.to_string().as_bytes())?;
        self.ask(timeout)?;
        let path = self.folder.path().join("seconds.txt");
        let text = std::fs::read_to_string(&path).map_err(|cause| Error::io("read", &path, cause))?;
        text.parse().map_err(Error::internal)
    }

    fn ask(&mut self, timeout: Duration) -> Result<()> {
        const LINES_SHOWN: usize = 2;
        let Err(lines) = self.python.ask(timeout) else { return Ok(()) };
        let Package { title, name } = self.package;
        let error = match self.faults_file().exists() {
            true => Error::system(format!("{title} cannot run the model")),
            false => Error::system(format!("{title} gave no answer"))
                .remedy(format!("check that `pip install {name}` has been run")),
        };
        Err(lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().fold(error, Error::note))
    }
}

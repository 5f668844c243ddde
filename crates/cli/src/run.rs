//! `kilnc run`.

use crate::flags::{BuildFlags, ModelFlags};
use crate::inputs::FileFlags;
use crate::samples::{self, DataFlags};
use crate::terminal::{self, progress};
use clap::{Args, ValueEnum};
use kilnc_codegen::Target;
use kilnc_host::data_set::DataSet;
use kilnc_host::execute::{self, Executable};
use kilnc_host::{calls, compare, maps, marshal, npy};
use kilnc_ir::{Error, Result, escape};
use kilnc_nn::data::Data;
use kilnc_opt::Optimized;
use kilnc_pipeline::model::{Model, encode_pb};
use kilnc_pipeline::output::{self, Outputs};
use kilnc_pipeline::{Options, stages};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// The ONNX or TFLite file
    model: PathBuf,
    /// Write each output to a file in this folder, instead of printing its first values
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The format of those files
    #[arg(long, value_enum, default_value_t = Format::Npy, requires = "output_dir")]
    output_format: Format,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    build: BuildFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// NAME.npy, or NAME.pb for what NumPy has no type for
    Npy,
    /// output_N.pb, as in ONNX's test data
    Pb,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let options = arguments.flags.options(Target::native())?;
    let model = Model::load(&arguments.model, &options.part)?;
    let mut outputs = Outputs::sparing(output::sources(Some(&model), &options));
    outputs.spare(&arguments.build.link)?;
    match arguments.data.open(&arguments.files, &model, &options)? {
        Some(data) => run_data_set(&arguments, &model, &options, data, outputs),
        None => run_files(&arguments, &model, &options, outputs),
    }
}

fn run_files(arguments: &Arguments, model: &Model, options: &Options, mut outputs: Outputs) -> Result<()> {
    let (calls, input_files) = arguments.files.read(model, options)?;
    outputs.spare(&input_files)?;
    let samples = Vec::from_iter(calls.iter().map(Vec::as_slice));
    let optimized = crate::optimize(crate::lower_to_run(model, options, &samples)?, options)?;
    let executable = build(arguments, &optimized, options)?;
    let run = |inputs: &Vec<Data>| execute::outputs(executable.run(inputs)?);
    let by_call: Vec<Vec<Data>> = progress("running", || calls.iter().map(run).collect::<Result<_>>())?;

    let mut taken = BTreeSet::new();
    let mut rows = Vec::new();
    for (position, port) in optimized.program.outputs.iter().enumerate() {
        let result = calls::stacked(by_call.iter().map(|results| results[position].clone()).collect());
        let plain = without_maps(result.clone());
        let detail = match &arguments.output_dir {
            None => preview(&plain),
            Some(folder) => {
                let (name, bytes) = match (arguments.output_format, npy::encode(&plain)) {
                    (Format::Pb, _) => (format!("output_{position}.pb"), encode_pb(&result, &port.name)),
                    (Format::Npy, Some(bytes)) => (file_stem(&port.name, &mut taken) + ".npy", bytes),
                    (Format::Npy, None) => {
                        (file_stem(&port.name, &mut taken) + ".pb", encode_pb(&result, &port.name))
                    }
                };
                let path = folder.join(name);
                outputs.stage(&path, &bytes)?;
                path.display().to_string()
            }
        };
        rows.push(vec![escape(&port.name), compare::describe(&plain), detail]);
    }
    outputs.commit()?;
    terminal::print(&terminal::table("<<<", &rows))
}

/// A sequence of maps becomes a tensor with a row for each.
fn without_maps(data: Data) -> Data {
    maps::as_rows(&data).map_or(data, Data::Tensor)
}

fn build<'a>(arguments: &Arguments, optimized: &'a Optimized, options: &Options) -> Result<Executable<'a>> {
    progress("building the C", || {
        let code = stages::generate(optimized, options)?;
        Executable::build(&optimized.program, &code, &options.back, &arguments.build.toolchain(false)?)
    })
}

/// Each output becomes one array, which is written as the samples pass.
fn run_data_set(
    arguments: &Arguments,
    model: &Model,
    options: &Options,
    mut data: DataSet,
    mut outputs: Outputs,
) -> Result<()> {
    if arguments.output_format == Format::Pb {
        return Err(
            Error::new("the outputs of a data set are written as .npy").remedy("leave --output-format out")
        );
    }
    outputs.spare(&data.files)?;
    let first = data.first()?;
    let optimized = crate::optimize(crate::lower_to_run(model, options, &[&first.inputs])?, options)?;
    let program = &optimized.program;
    let executable = build(arguments, &optimized, options)?;
    let mut accuracy = arguments.data.accuracy(program)?;
    let DataSet { count, batch, .. } = data;

    let mut taken = BTreeSet::new();
    let mut rows = Vec::new();
    let mut arrays: Vec<ArrayFile> = Vec::new();
    samples::each(&executable, first, data, |sample, results| {
        outputs.spare(&sample.files)?;
        accuracy.count(sample, &results)?;
        let is_first = rows.is_empty();
        for (position, (port, result)) in program.outputs.iter().zip(results).enumerate() {
            let result = without_maps(result);
            if let Some(folder) = &arguments.output_dir {
                if is_first {
                    let path = folder.join(file_stem(&port.name, &mut taken) + ".npy");
                    let array = ArrayFile::create(&mut outputs, path, &port.name, &result, count, batch)?;
                    rows.push(vec![
                        escape(&port.name),
                        array.description.clone(),
                        array.path.display().to_string(),
                    ]);
                    arrays.push(array);
                }
                arrays[position].append(&port.name, &result)?;
            } else if is_first {
                let description =
                    format!("{} x {}", terminal::exact(count as u64), compare::describe(&result));
                rows.push(vec![escape(&port.name), description, preview(&result)]);
            }
        }
        Ok(())
    })?;
    let paths: Vec<String> = arrays.into_iter().map(ArrayFile::finish).collect::<Result<_>>()?;
    outputs.commit()?;

    terminal::result(
        serde_json::json!({ "calls": count, "labels": accuracy.total, "correct": accuracy.right, "files": paths }),
    );
    let mut text = terminal::table("<<<", &rows);
    if accuracy.total > 0 {
        text += &format!("  accuracy  {}\n", samples::share(accuracy.right, accuracy.total));
    }
    terminal::print(&text)
}

/// The `.npy` file that takes one output of every call.
struct ArrayFile {
    path: PathBuf,
    file: BufWriter<File>,
    /// The type and shape of the whole array.
    description: String,
    /// The shape that each call must give.
    part: Vec<usize>,
}

impl ArrayFile {
    /// `first` is the output of the first of `calls`, each of which takes `batch` samples.
    fn create(
        outputs: &mut Outputs,
        path: PathBuf,
        output: &str,
        first: &Data,
        calls: usize,
        batch: Option<usize>,
    ) -> Result<ArrayFile> {
        let Data::Tensor(tensor) = first else { return Err(misfit(output, first)) };
        let part = tensor.shape().to_vec();
        let shape = match part.split_first() {
            Some((&rows, rest)) if batch == Some(rows) => [&[calls * rows], rest].concat(),
            _ => [&[calls], &part[..]].concat(),
        };
        let header = npy::header(tensor.elem(), &shape).ok_or_else(|| misfit(output, first))?;
        let mut file = BufWriter::new(outputs.create(&path)?);
        file.write_all(&header).map_err(|cause| Error::io("write", &path, cause))?;
        Ok(ArrayFile { path, file, description: format!("{}{shape:?}", tensor.elem()), part })
    }

    fn append(&mut self, output: &str, result: &Data) -> Result<()> {
        match result {
            Data::Tensor(tensor) if tensor.shape() == self.part => {
                self.file.write_all(tensor.bytes()).map_err(|cause| Error::io("write", &self.path, cause))
            }
            _ => Err(misfit(output, result)),
        }
    }

    /// Gives the path.
    fn finish(mut self) -> Result<String> {
        self.file.flush().map_err(|cause| Error::io("write", &self.path, cause))?;
        Ok(self.path.display().to_string())
    }
}

fn misfit(output: &str, result: &Data) -> Error {
    let description = compare::describe(result);
    Error::new(format!(
        "the output '{output}', {description}, does not fit one array with the other samples'"
    ))
    .remedy("run the samples one at a time, or leave --output-dir out")
}

/// A name that stays inside the folder, and differs from the others even where case is ignored.
fn file_stem(name: &str, taken: &mut BTreeSet<String>) -> String {
    let safe = |c: char| if c.is_alphanumeric() || c == '-' || c == '.' { c } else { '_' };
    let stem: String = name.trim_start_matches(['.', '-']).chars().map(safe).take(60).collect();
    let stem = if stem.is_empty() { "output".into() } else { stem };
    let mut candidates = [stem.clone()].into_iter().chain((2..).map(|n| format!("{stem}_{n}")));
    candidates.find(|candidate| taken.insert(candidate.to_lowercase())).unwrap_or_default()
}

fn preview(data: &Data) -> String {
    const SHOWN: usize = 10;
    let mut values: Vec<String> = match data {
        Data::Tensor(tensor) => tensor.iter().take(SHOWN + 1).map(|value| value.to_string()).collect(),
        Data::Strings(strings) => strings
            .values
            .iter()
            .take(SHOWN + 1)
            .map(|text| format!("{:?}", String::from_utf8_lossy(text)))
            .collect(),
        _ => marshal::tensors(data).iter().take(SHOWN + 1).map(compare::describe).collect(),
    };
    if values.len() > SHOWN {
        values[SHOWN] = "...".into();
    }
    values.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_safe_and_distinct() {
        let mut taken = BTreeSet::new();
        let stems = ["../a/b", "y:0", "Y/0", "", "größe"].map(|name| file_stem(name, &mut taken));
        assert_eq!(stems, ["_a_b", "y_0", "Y_0_2", "output", "größe"]);
    }
}

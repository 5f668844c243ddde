//! `kilnc run`.

use crate::entry_calls::{self, CallFlags};
use crate::flags::{BuildFlags, ModelFiles, ModelFlags};
use crate::inputs::FileFlags;
use crate::samples::{self, DataFlags};
use crate::terminal::{self, progress};
use clap::{Args, ValueEnum};
use kilnc_host::data_set::DataSet;
use kilnc_host::execute::{self, Executable};
use kilnc_host::{calls, compare, maps, marshal, npy};
use kilnc_ir::{Error, Program, Result, escape};
use kilnc_nn::data::Data;
use kilnc_opt::Optimized;
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::{self, Entry, Models};
use kilnc_pipeline::model::encode_pb;
use kilnc_pipeline::output::{self, Outputs};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFiles,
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
    entry_calls: CallFlags,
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
    let mut options = arguments.flags.options_for_one_target()?;
    let models = arguments.model.load_to_run(&mut options)?;
    let mut outputs = Outputs::sparing(output::sources(models.all(), &options));
    outputs.spare(&arguments.build.link)?;
    if !arguments.entry_calls.means_main(&models) {
        return run_entries(&arguments, &models, &options, outputs);
    }
    match arguments.data.open(&arguments.files, &models.entries[0].item, &options)? {
        Some(data) => run_data_set(&arguments, &models, &options, data, outputs),
        None => run_files(&arguments, &models, &options, outputs),
    }
}

fn run_files(arguments: &Arguments, models: &Models, options: &Options, mut outputs: Outputs) -> Result<()> {
    let (calls, input_files) = arguments.files.read(&models.entries[0].item, options)?;
    outputs.spare(&input_files)?;
    let samples = Vec::from_iter(calls.iter().map(Vec::as_slice));
    let optimized = crate::optimize_entries(crate::lower_to_run(models, options, &samples)?, options)?;
    let executable = build(arguments, &optimized, options)?.remove(0);
    let by_call = run_calls(&executable, &calls)?;
    let rows =
        deliver(arguments, executable.program, &by_call, arguments.output_dir.as_deref(), &mut outputs)?;
    outputs.commit()?;
    terminal::print(&terminal::table("<<<", &rows))
}

/// Each entry's outputs go to a folder of its own.
fn run_entries(
    arguments: &Arguments,
    models: &Models,
    options: &Options,
    mut outputs: Outputs,
) -> Result<()> {
    if arguments.data.is_set() {
        return Err(Error::new("a data set is for one model, and cannot go with --entry or --call")
            .remedy("give inputs with --input"));
    }
    let lowered = crate::lower_entries(models, options)?;
    let order = arguments.entry_calls.order(&lowered)?;
    let given = entry_calls::given_calls(&arguments.files, models, &lowered, &order, options)?;
    outputs.spare(&given.files)?;
    let optimized = crate::optimize_entries(lowered, options)?;
    let executables = build(arguments, &optimized, options)?;

    let mut results = vec![Vec::new(); executables.len()];
    for number in order {
        let by_call = run_calls(&executables[number], &given.of_entries[number]);
        results[number].extend(by_call.map_err(|error| optimized[number].name.blamed_for(error))?);
    }
    let mut taken = BTreeSet::new();
    let mut rows = Vec::new();
    for (entry, by_call) in optimized.iter().zip(&results).filter(|(_, by_call)| !by_call.is_empty()) {
        let name = entry_calls::title(&entry.name);
        let folder = arguments.output_dir.as_ref().map(|folder| folder.join(file_stem(&name, &mut taken)));
        for row in deliver(arguments, &entry.item.program, by_call, folder.as_deref(), &mut outputs)? {
            rows.push([vec![name.clone()], row].concat());
        }
    }
    outputs.commit()?;
    terminal::print(&terminal::table("<<<<", &rows))
}

fn run_calls(executable: &Executable, calls: &[Vec<Data>]) -> Result<Vec<Vec<Data>>> {
    progress("running", || calls.iter().map(|inputs| execute::outputs(executable.run(inputs)?)).collect())
}

/// Gives a row for each output of the calls: with its first values, or with the file in `folder` that is to hold it.
fn deliver(
    arguments: &Arguments,
    program: &Program,
    by_call: &[Vec<Data>],
    folder: Option<&Path>,
    outputs: &mut Outputs,
) -> Result<Vec<Vec<String>>> {
    let mut taken = BTreeSet::new();
    let mut rows = Vec::new();
    for (position, port) in program.outputs.iter().enumerate() {
        let result = calls::stacked(by_call.iter().map(|results| results[position].clone()).collect());
        let plain = without_maps(result.clone());
        let detail = match folder {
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
    Ok(rows)
}

/// A sequence of maps becomes a tensor with a row for each.
fn without_maps(data: Data) -> Data {
    maps::as_rows(&data).map_or(data, Data::Tensor)
}

fn build<'a>(
    arguments: &Arguments,
    optimized: &'a [Entry<Optimized>],
    options: &Options,
) -> Result<Vec<Executable<'a>>> {
    progress("building the C", || {
        let code = entries::generate(optimized, options)?;
        let toolchain = arguments.build.toolchain(false)?;
        Executable::build_all(&crate::programs_of(optimized), &code, &options.back, &toolchain)
    })
}

/// Each output becomes one array, which is written as the samples pass.
fn run_data_set(
    arguments: &Arguments,
    models: &Models,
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
    let optimized =
        crate::optimize_entries(crate::lower_to_run(models, options, &[&first.inputs])?, options)?;
    let executable = build(arguments, &optimized, options)?.remove(0);
    let program = executable.program;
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
    accuracy.note_unpredicted();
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

//! `kilnc run`.

use crate::flags::{BuildFlags, ModelFlags};
use crate::inputs::FileFlags;
use crate::samples::{self, DataFlags};
use crate::terminal::{self, progress};
use clap::{Args, ValueEnum};
use kilnc_codegen::Target;
use kilnc_host::data_set::DataSet;
use kilnc_host::execute::{self, Executable};
use kilnc_host::{calls, compare, fit, maps, marshal};
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_nn::npy;
use kilnc_opt::Optimized;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::output::{self, Outputs};
use kilnc_pipeline::{Options, stages};
use std::collections::BTreeSet;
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
    let model = Model::load(&arguments.model)?;
    if let Some(data) = arguments.data.open(&arguments.files, &model, &options)? {
        return run_data_set(&arguments, &model, &options, data);
    }
    let (inputs, input_files) = arguments.files.read(&model, &options)?;
    let options = fit::pinned(&model, &options, &Vec::from_iter(inputs.iter().map(Vec::as_slice)));
    let optimized = crate::optimize(crate::lower(&model, &options)?, &options)?;
    let program = &optimized.program;
    let executable = build(&arguments, &optimized, &options)?;
    let call = |inputs: &Vec<Data>| execute::outputs(executable.run(inputs)?);
    let by_call: Vec<Vec<Data>> = progress("running", || inputs.iter().map(call).collect::<Result<_>>())?;
    let output = |n: usize| calls::stacked(by_call.iter().map(|outputs| outputs[n].clone()).collect());
    let results = Vec::from_iter((0..program.outputs.len()).map(output));

    let mut outputs = Outputs::sparing([output::sources(Some(&model), &options), input_files].concat());
    let (mut taken, mut rows) = (BTreeSet::new(), Vec::new());
    for (position, (port, result)) in program.outputs.iter().zip(&results).enumerate() {
        let plain = maps::as_rows(result).map_or(result.clone(), Data::Tensor);
        let detail = match &arguments.output_dir {
            None => preview(&plain),
            Some(folder) => {
                let (name, bytes) = match (arguments.output_format, npy::encode(&plain)) {
                    (Format::Pb, _) => (
                        format!("output_{position}.pb"),
                        kilnc_pipeline::model::encode_pb(result, &port.name),
                    ),
                    (_, Some(bytes)) => (file_stem(&port.name, &mut taken) + ".npy", bytes),
                    (_, None) => (
                        file_stem(&port.name, &mut taken) + ".pb",
                        kilnc_pipeline::model::encode_pb(result, &port.name),
                    ),
                };
                outputs.stage(&folder.join(&name), &bytes)?;
                folder.join(name).display().to_string()
            }
        };
        rows.push(vec![kilnc_ir::escape(&port.name), compare::describe(&plain), detail]);
    }
    outputs.commit()?;
    terminal::print(&terminal::table("<<<", &rows))
}

fn build<'a>(arguments: &Arguments, optimized: &'a Optimized, options: &Options) -> Result<Executable<'a>> {
    progress("building the C", || {
        let code = stages::generate(optimized, options)?;
        Executable::build(&optimized.program, &code, &options.back, &arguments.build.toolchain(false)?)
    })
}

/// Each output becomes one array, which is written as the samples pass.
fn run_data_set(arguments: &Arguments, model: &Model, options: &Options, mut data: DataSet) -> Result<()> {
    if arguments.output_format == Format::Pb {
        return Err(
            Error::new("the outputs of a data set are written as .npy").remedy("leave --output-format out")
        );
    }
    let mut first: Vec<_> = data.by_ref().take(1).collect::<Result<_>>()?;
    let optimized = crate::optimize(crate::verify::lower_to_fit(model, options, &first)?, options)?;
    let (program, executable) = (&optimized.program, build(arguments, &optimized, options)?);
    let mut outputs = Outputs::sparing([output::sources(Some(model), options), data.files.clone()].concat());
    let (count, batch, mut accuracy) = (data.count, data.batch, arguments.data.accuracy(program)?);
    let (mut taken, mut rows, mut files) = (BTreeSet::new(), Vec::new(), Vec::new());
    samples::each(&executable, first.remove(0), data, |sample, results| {
        accuracy.count(sample, &results)?;
        for (position, (port, result)) in program.outputs.iter().zip(results).enumerate() {
            let (name, plain) =
                (kilnc_ir::escape(&port.name), maps::as_rows(&result).map_or(result, Data::Tensor));
            let Some(folder) = &arguments.output_dir else {
                rows.extend((rows.len() == position).then(|| {
                    vec![
                        name,
                        format!("{} x {}", terminal::exact(count as u64), compare::describe(&plain)),
                        preview(&plain),
                    ]
                }));
                continue;
            };
            let unfit = || {
                Error::new(format!(
                    "the output '{name}', {}, does not fit one array with the other samples'",
                    compare::describe(&plain)
                ))
                .remedy("run the samples one at a time, or leave --output-dir out")
            };
            let Data::Tensor(tensor) = &plain else { return Err(unfit()) };
            if files.len() == position {
                let shape = match tensor.shape().split_first() {
                    Some((&rows, rest)) if batch == Some(rows) => [&[count * rows], rest].concat(),
                    _ => [&[count], tensor.shape()].concat(),
                };
                let (header, path) = (
                    npy::header(tensor.elem(), &shape).ok_or_else(unfit)?,
                    folder.join(file_stem(&port.name, &mut taken) + ".npy"),
                );
                let mut file = BufWriter::new(outputs.create(&path)?);
                file.write_all(&header).map_err(|cause| Error::io("write", &path, cause))?;
                rows.push(vec![
                    name.clone(),
                    format!("{}{shape:?}", tensor.elem()),
                    path.display().to_string(),
                ]);
                files.push((file, path, tensor.shape().to_vec()));
            }
            let (file, path, shape) = &mut files[position];
            if tensor.shape() != shape {
                return Err(unfit());
            }
            file.write_all(tensor.bytes()).map_err(|cause| Error::io("write", path, cause))?;
        }
        Ok(())
    })?;
    for (file, path, _) in &mut files {
        file.flush().map_err(|cause| Error::io("write", path, cause))?;
    }
    outputs.commit()?;
    let paths = Vec::from_iter(files.iter().map(|(_, path, _)| path.to_string_lossy()));
    terminal::result(
        serde_json::json!({ "calls": count, "labels": accuracy.total, "correct": accuracy.right, "files": paths }),
    );
    let verdict = format!("  accuracy  {}\n", samples::share(accuracy.right, accuracy.total));
    terminal::print(&(terminal::table("<<<", &rows) + if accuracy.total > 0 { &verdict } else { "" }))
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

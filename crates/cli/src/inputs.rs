//! Where the inputs of `verify`, `run`, `bench` and `tune` come from: files, or a seeded generator.

use crate::reading_flags::ReadingFlags;
use crate::terminal;
use clap::Args;
use kilnc_host::data_set::{DataSet, Request, Sample};
use kilnc_host::file_kind::FileKind;
use kilnc_host::random::{self, Range};
use kilnc_host::reading::Parameter;
use kilnc_host::{calls, files, fit};
use kilnc_ir::{Error, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::Dim;
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::Models;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Args, Clone)]
#[command(next_help_heading = "Inputs")]
pub struct FileFlags {
    /// An input, from a .npy, .pb, .csv or .wav file. A model with one input needs only the file. With state, a file
    /// may hold consecutive calls: along a new first axis, or along a streamed one. ENTRY:NAME is one entry's input
    #[arg(long, value_name = "NAME=FILE")]
    pub input: Vec<String>,
    #[command(flatten)]
    pub reading: ReadingFlags,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Inputs")]
pub struct RandomFlags {
    /// The seed of random inputs [default: 0]
    #[arg(long)]
    seed: Option<u64>,
    /// The least and greatest value of a random input
    #[arg(long, value_name = "NAME=LOW:HIGH", value_parser = range)]
    input_range: Vec<(String, Range)>,
}

fn range(text: &str) -> Result<(String, Range), String> {
    let parse = || {
        let (name, range) = text.rsplit_once('=')?;
        let (low, high) = range.split_once(':')?;
        let (low, high): Range = (low.parse().ok()?, high.parse().ok()?);
        (low <= high && (high - low).is_finite()).then(|| (name.into(), (low, high)))
    };
    parse().ok_or_else(|| "expected NAME=LOW:HIGH, such as ids=0:999".into())
}

/// The inputs of the one call that is measured: from files, from test data beside the model, or else random.
pub fn for_measuring(
    model_path: &Path,
    given: &FileFlags,
    random: &RandomFlags,
    model: &Interface,
    options: &Options,
) -> Result<Vec<Data>> {
    if !given.input.is_empty() {
        if let Some(mut data) = given.untyped(model, options)? {
            return Ok(data.first()?.inputs);
        }
        let (mut calls, _) = given.read(model, options)?;
        return Ok(calls.remove(0));
    }
    if !options.front.gives_sizes()
        && !random.is_set()
        && let Some(folder) = files::data_sets(model_path.parent().unwrap_or(Path::new(""))).first()
    {
        return files::read_inputs(folder, &calls::as_called(model, options));
    }
    random.generate(model, options, 0)
}

impl FileFlags {
    /// The inputs of each call. All must be given, unless they are optional. Also gives the files that were read.
    pub fn read(&self, model: &Interface, options: &Options) -> Result<(Vec<Vec<Data>>, Vec<PathBuf>)> {
        if let Some(data) = self.untyped(model, options)? {
            let files = data.files.clone();
            return Ok((data.map(|sample| Ok(sample?.inputs)).collect::<Result<_>>()?, files));
        }
        let called = &calls::as_called(model, options);
        let mut sources = Vec::new();
        let mut given = Vec::new();
        for (input, file) in Parameter::all_of(model, options).iter().zip(self.files(called)?) {
            match file {
                Some(file) => {
                    let (value, files) = files::read_value(file, input.info.declared.as_ref())?;
                    sources.extend(files);
                    given.push(input.converted(value));
                }
                None if input.is_optional() => given.push(Data::Optional(None)),
                None => return Err(files::not_given(input.name())),
            }
        }
        Ok((calls::split(called, options, given)?, sources))
    }

    /// The calls in the files, if one of them is a table or a recording.
    fn untyped(&self, model: &Interface, options: &Options) -> Result<Option<DataSet>> {
        let given = self.files(&calls::as_called(model, options))?;
        if !given.iter().flatten().any(|file| FileKind::of(file).is_untyped()) {
            return Ok(None);
        }
        let request = Request { path: None, given, labels: None, reading: self.reading.reading() };
        let data = DataSet::open(model, options, request)?;
        data.notes.iter().for_each(terminal::note);
        Ok(Some(data))
    }

    /// The file of each input.
    pub fn files(&self, model: &Interface) -> Result<Vec<Option<&Path>>> {
        let inputs = &model.inputs;
        let mut paths = vec![None; inputs.len()];
        for argument in &self.input {
            // Both a name and a path may hold `=`, so the model's names decide.
            let file_for = |n: usize| Some((n, argument.strip_prefix(&inputs[n].name)?.strip_prefix('=')?));
            let alone = (inputs.len() == 1 && (!argument.contains('=') || Path::new(argument).exists()))
                .then_some((0, argument.as_str()));
            let named = (0..inputs.len()).filter_map(file_for).min_by_key(|(_, file)| file.len());
            let Some((position, file)) = named.or(alone) else {
                let is_named = |name: &&String| argument.starts_with(&format!("{name}="));
                let frozen = || model.frozen_inputs.iter().map(|input| &input.0);
                let means_sole_input = inputs.is_empty() && !argument.contains('=');
                let sole = if means_sole_input { frozen().next() } else { None };
                if let Some(name) = frozen().find(is_named).or(sole) {
                    return Err(files::frozen(name));
                }
                let names: Vec<String> = inputs.iter().map(|input| format!("'{}'", input.name)).collect();
                return Err(Error::new(format!("--input {argument} names no input of the model"))
                    .remedy(format!("its inputs are {}", names.join(", "))));
            };
            paths[position] = Some(Path::new(file));
        }
        Ok(paths)
    }
}

impl RandomFlags {
    pub fn is_set(&self) -> bool {
        self.seed.is_some() || !self.input_range.is_empty()
    }

    pub fn title(&self) -> String {
        format!("random inputs (seed {})", self.seed.unwrap_or(0))
    }

    /// Each range must be for an input of some entry.
    pub fn check_ranges(&self, models: &Models) -> Result<()> {
        let is_known =
            |name: &str| models.all().flat_map(|model| &model.inputs).any(|input| input.name == name);
        match self.input_range.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => Err(Error::new(format!("--input-range: no entry has an input '{name}'"))),
            None => Ok(()),
        }
    }

    /// Without the ranges that are for other entries.
    pub fn of_inputs_in(&self, model: &Interface) -> RandomFlags {
        let mut input_range = self.input_range.clone();
        input_range.retain(|(name, _)| model.inputs.iter().any(|input| input.name == *name));
        RandomFlags { seed: self.seed, input_range }
    }

    /// The inputs of consecutive calls.
    pub fn samples(&self, model: &Interface, options: &Options, count: usize) -> Result<Vec<Sample>> {
        (0..count).map(|call| Ok(Sample::new(self.title(), self.generate(model, options, call)?))).collect()
    }

    /// For the call of this number. An open dimension gets its pinned size, else its greatest, else 1.
    pub fn generate(&self, model: &Interface, options: &Options, call: usize) -> Result<Vec<Data>> {
        self.generate_with(model, options, call, &calls::sizes_of_call(model, options, call))
    }

    /// The same, where a state settles some sizes.
    pub fn generate_with(
        &self,
        model: &Interface,
        options: &Options,
        call: usize,
        settled: &BTreeMap<String, usize>,
    ) -> Result<Vec<Data>> {
        if let Some((name, _)) = self.input_range.iter().find(|(name, _)| model.is_frozen(name)) {
            return Err(files::frozen(name));
        }
        let mut guessed = BTreeSet::new();
        let called = calls::as_called(model, options);
        let seed = self.seed.unwrap_or(0).wrapping_add(call as u64);
        let inputs = random::inputs(&called, seed, &self.input_range, |input, axis, dim| {
            let name = if let Dim::Named(name) = dim { name.clone() } else { format!("{input}:{axis}") };
            let size = fit::given_size(model, options, &name).map(|size| size as usize);
            settled.get(&name).copied().or(size).unwrap_or_else(|| {
                guessed.insert(name);
                1
            })
        })?;
        if call == 0 {
            for name in guessed {
                terminal::note(format!(
                    "'{name}' is 1 in the random inputs; --input-dim {name}=SIZE sets it"
                ));
            }
        }
        Ok(inputs)
    }
}

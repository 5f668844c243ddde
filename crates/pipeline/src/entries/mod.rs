//! Several programs in one C file: the files of `--entry`, or the signatures of a `.tflite` file.
//!
//! Each is lowered and optimised by itself. They meet only in their state, their weights and their arena. A plain model
//! is the case of one entry with no name.

mod layout;
pub(crate) mod links;
mod sizes;

use crate::model::Model;
use crate::options::Options;
use crate::stages;
use crate::state::{distinct, expanded};
pub use kilnc_codegen::EntryName;
use kilnc_codegen::{EntryPoint, Generated, MemoryPlan, SharedWeights};
use kilnc_ir::{Error, ErrorKind, Program, Result};
use kilnc_nn::Part;
use kilnc_opt::Optimized;
use std::path::PathBuf;
use std::sync::Arc;

/// A state's sizes may follow from those of another, as a cross-attention cache's do from the encoder's result.
const MOST_INFERENCE_ROUNDS: usize = 4;

/// One entry at some stage: a model, a program, or what was made of that.
#[derive(Clone)]
pub struct Entry<T> {
    pub name: EntryName,
    pub item: T,
}

impl<T> Entry<T> {
    /// The only program of a plain model.
    pub fn main(item: T) -> Entry<T> {
        Entry { name: EntryName::MAIN, item }
    }

    /// The same entry at another stage.
    pub fn with<U>(&self, item: U) -> Entry<U> {
        Entry { name: self.name.clone(), item }
    }
}

/// The models of one C file.
pub struct Models {
    pub entries: Vec<Entry<Model>>,
    /// Why signatures of the file are not among them.
    warnings: Vec<Error>,
}

pub struct Lowered {
    pub entries: Vec<Entry<Program>>,
    pub warnings: Vec<Error>,
}

impl Models {
    pub fn only(model: Model) -> Models {
        Models { entries: vec![Entry::main(model)], warnings: Vec::new() }
    }

    /// The model, and every other signature of its file unless the options choose a part.
    pub fn of(model: Model, options: &Options) -> Models {
        if options.part != Part::default() || model.other_signatures.is_empty() {
            return Models::only(model);
        }
        let mut models = Models { entries: Vec::new(), warnings: Vec::new() };
        let mut others = Vec::new();
        for signature in &model.other_signatures {
            let name = EntryName { entry: Some(signature.clone()), is_main: false };
            let part = Part { signature: Some(signature.clone()), ..Part::default() };
            match Model::new(model.bytes.clone(), model.path.as_deref(), &part) {
                Ok(item) => others.push(Entry { name, item }),
                Err(error) => models.warnings.push(left_out(&name, error)),
            }
        }
        models
            .entries
            .push(Entry { name: EntryName { entry: model.signature.clone(), is_main: true }, item: model });
        for other in others {
            match check_distinct(&models.entries, &other.name) {
                Ok(()) => models.entries.push(other),
                Err(error) => models.warnings.push(left_out(&other.name, error)),
            }
        }
        models
    }

    /// One entry for each name and file.
    pub fn load(files: &[(String, PathBuf)], options: &Options) -> Result<Models> {
        if options.part != Part::default() {
            return Err(Error::new(
                "--signature and --cut-at choose a part of one model, and cannot go with --entry",
            )
            .remedy("leave them out"));
        }
        if files.is_empty() {
            return Err(Error::new("there is no entry to compile").remedy("name at least one"));
        }
        let mut entries = Vec::new();
        for (entry, path) in files {
            if entry.is_empty() || !entry.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(Error::new(format!("{entry:?} cannot name an entry"))
                    .remedy("use letters, digits and underscores"));
            }
            let name = EntryName { entry: Some(entry.clone()), is_main: false };
            check_distinct(&entries, &name)?;
            let item = Model::load(path, &options.part).map_err(|error| name.blamed_for(error))?;
            entries.push(Entry { name, item });
        }
        Ok(Models { entries, warnings: Vec::new() })
    }

    /// The model that is `NAME_run`, if there is one.
    pub fn main(&self) -> Option<&Model> {
        self.entries.first().filter(|entry| entry.name.is_main).map(|entry| &entry.item)
    }

    /// The model of one of its entries.
    pub fn named(&self, name: &EntryName) -> &Model {
        &self.entries.iter().find(|entry| entry.name == *name).expect("every entry has a model").item
    }

    /// Spells the patterns of `--state` out, as an entry that only writes a state has no input that fits one.
    pub fn spell_out_state(&self, options: &mut Options) {
        if self.entries.len() > 1 {
            let names = self.all().flat_map(|model| &model.inputs).map(|input| &input.name);
            options.state.carried = expanded(&options.state.carried, &distinct(names));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Model> {
        self.entries.iter().map(|entry| &entry.item)
    }

    /// Lowers each, and joins their state. A further signature that is refused is left out, with a warning.
    pub fn lower(&self, options: &Options) -> Result<Lowered> {
        let models = Vec::from_iter(self.entries.iter().map(|entry| entry.with(&entry.item)));
        let mut lowered = lower(&models, options)?;
        lowered.warnings.splice(0..0, self.warnings.iter().cloned());
        Ok(lowered)
    }
}

fn left_out(name: &EntryName, cause: Error) -> Error {
    cause.at(format!("the signature '{}' is left out", name.entry.as_deref().unwrap_or_default()))
}

/// Macros are in upper case, so names must differ in more than that.
fn check_distinct(earlier: &[Entry<Model>], name: &EntryName) -> Result<()> {
    let in_macros = |name: &EntryName| name.prefix("").map(|prefix| prefix.to_uppercase());
    match earlier.iter().find(|entry| in_macros(&entry.name) == in_macros(name)) {
        Some(Entry { name: EntryName { entry: Some(other), .. }, .. }) => {
            Err(name
                .blamed_for(Error::new(format!("C cannot tell its name from that of the entry '{other}'"))))
        }
        _ => Ok(()),
    }
}

pub(crate) fn lower(models: &[Entry<&Model>], options: &Options) -> Result<Lowered> {
    if options.back.replaceable_weights && !options.state.streams.is_empty() {
        return Err(Error::new(
            "--stream computes its first state from the weights, so they cannot be replaceable",
        )
        .remedy(
            "leave out one of the two flags; a model that takes its state as an input works with --state",
        ));
    }
    let mut kept = Vec::new();
    let mut entries = Vec::new();
    let mut warnings = Vec::new();
    for (number, model) in models.iter().enumerate() {
        let flags = sizes::own_flags(models, number, &options.front);
        let is_optional = number > 0 && models[0].name.is_main;
        match stages::lower_alone(model.item, &flags, options) {
            Ok(lowered) => {
                entries.push(model.with(lowered.program));
                kept.push((model, flags, lowered.warnings));
            }
            Err(error) if is_optional && error.kind() == ErrorKind::Refused => {
                warnings.push(left_out(&model.name, error))
            }
            Err(error) => return Err(model.name.blamed_for(error)),
        }
    }
    for _ in 0..MOST_INFERENCE_ROUNDS {
        let inferred = links::inferred_sizes(&entries, &options.state.carried_in(&entries))?;
        for (number, (model, flags, own_warnings)) in kept.iter_mut().enumerate() {
            let before = flags.clone();
            for size in inferred.iter().filter(|size| size.entry == number) {
                let flag = if size.is_bound { &mut flags.max_dims } else { &mut flags.input_dims };
                flag.insert(size.dim.clone(), size.size);
            }
            if *flags != before {
                let lowered = stages::lower_alone(model.item, flags, options)
                    .map_err(|error| model.name.blamed_for(error))?;
                entries[number].item = lowered.program;
                *own_warnings = lowered.warnings;
            }
        }
    }
    for (model, _, own_warnings) in kept {
        warnings.extend(own_warnings.into_iter().map(|warning| model.name.blamed_for(warning)));
    }
    options.state.apply(&mut entries)?;
    for entry in &mut entries {
        entry.item = stages::checked(std::mem::take(&mut entry.item), "lowering")?;
    }
    Ok(Lowered { entries, warnings })
}

pub fn optimize(entries: Vec<Entry<Program>>, options: &Options) -> Result<Vec<Entry<Optimized>>> {
    let optimized = |Entry { name, item }: Entry<Program>| match stages::optimize(item, options) {
        Ok(item) => Ok(Entry { name, item }),
        Err(error) => Err(name.blamed_for(error)),
    };
    entries.into_iter().map(optimized).collect()
}

/// Schedules each entry, within any budget.
pub fn plan(entries: &[Entry<Optimized>], options: &Options) -> Result<Vec<MemoryPlan>> {
    if let [only] = entries {
        return Ok(vec![stages::plan(&only.item, options).map_err(|error| only.name.blamed_for(error))?]);
    }
    if options.flash_budget.is_some() {
        return Err(Error::new("--flash-budget takes a model with one entry point")
            .remedy("compile each entry alone, or choose one with --signature"));
    }
    let programs = Vec::from_iter(entries.iter().map(|entry| entry.with(&entry.item.program)));
    let layouts = layout::state_layouts(&programs, entries[0].name.is_main, options.back.target)?;
    let shared_weights =
        Arc::new(SharedWeights::of(&Vec::from_iter(programs.iter().map(|entry| entry.item))));
    let mut plans = Vec::new();
    for (entry, layout) in entries.iter().zip(layouts) {
        let mut own = options.clone();
        own.back.state_layout = Some(layout);
        own.back.shared_weights = Some(shared_weights.clone());
        plans.push(stages::plan(&entry.item, &own).map_err(|error| entry.name.blamed_for(error))?);
    }
    Ok(plans)
}

/// Prints the entries with the plans that [`plan`] made of them.
pub fn print(
    entries: &[Entry<Optimized>],
    plans: &[MemoryPlan],
    options: &kilnc_codegen::Options,
) -> Result<Generated> {
    let mut points = Vec::new();
    for (entry, plan) in entries.iter().zip(plans) {
        points.push(EntryPoint { name: &entry.name, program: &entry.item.program, plan });
    }
    kilnc_codegen::generate_entries(&points, options)
}

pub fn generate(entries: &[Entry<Optimized>], options: &Options) -> Result<Generated> {
    print(entries, &plan(entries, options)?, &options.back)
}

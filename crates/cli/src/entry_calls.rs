//! What `verify`, `run` and `bench` share on a C file with several entries: which to call, and with what.

use crate::inputs::FileFlags;
use clap::Args;
use kilnc_host::calls;
use kilnc_ir::{Error, Result, escape};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::{Entry, EntryName, Models};
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct CallFlags {
    /// The entries to call, in order, as in encode,start,step,step [default: each of --entry once]
    #[arg(long, value_name = "ENTRY", value_delimiter = ',')]
    call: Vec<String>,
}

impl CallFlags {
    pub fn is_set(&self) -> bool {
        !self.call.is_empty()
    }

    /// Whether only `NAME_run` is called.
    pub fn means_main(&self, models: &Models) -> bool {
        self.call.is_empty() && models.main().is_some()
    }

    /// The positions of the entries to call.
    pub fn order<T>(&self, entries: &[Entry<T>]) -> Result<Vec<usize>> {
        if self.call.is_empty() {
            return Ok(Vec::from_iter(0..entries.len()));
        }
        let names = Vec::from_iter(entries.iter().filter_map(|entry| entry.name.entry.as_deref()));
        let position = |name: &String| {
            names.iter().position(|known| known == name).ok_or_else(|| {
                let error = Error::new(format!("--call names '{name}', which is no entry"));
                if names.is_empty() {
                    error.remedy("leave the flag out, as the model has one entry point")
                } else {
                    error.remedy(format!("the entries are {}", names.join(", ")))
                }
            })
        };
        self.call.iter().map(position).collect()
    }
}

pub fn title(name: &EntryName) -> String {
    escape(name.entry.as_deref().unwrap_or("main"))
}

/// The inputs that `--input` gives to the entries.
pub struct GivenCalls {
    /// For each entry, the inputs of its consecutive calls. It has none if it is not called.
    pub of_entries: Vec<Vec<Vec<Data>>>,
    pub files: Vec<PathBuf>,
}

/// `NAME=FILE` is for every entry that has the input, and `ENTRY:NAME=FILE` for one.
pub fn given_calls<T>(
    flags: &FileFlags,
    models: &Models,
    entries: &[Entry<T>],
    order: &[usize],
    options: &Options,
) -> Result<GivenCalls> {
    let mut given = GivenCalls { of_entries: vec![Vec::new(); entries.len()], files: Vec::new() };
    let mut unused = Vec::from_iter(&flags.input);
    let mut own_flags = Vec::new();
    for (number, entry) in entries.iter().enumerate().filter(|(number, _)| order.contains(number)) {
        let called = calls::as_called(models.named(&entry.name), options);
        let names_input = |argument: &str| {
            called.inputs.iter().any(|input| argument.starts_with(&format!("{}=", input.name)))
        };
        let prefix = format!("{}:", entry.name.entry.as_deref().unwrap_or_default());
        let mut for_all = Vec::new();
        let mut for_this = Vec::new();
        for argument in &flags.input {
            match argument.strip_prefix(&prefix) {
                Some(rest) if names_input(rest) => for_this.push(rest.to_owned()),
                _ if names_input(argument) => for_all.push(argument.clone()),
                _ => continue,
            }
            unused.retain(|other| *other != argument);
        }
        // Of two files for one input, the later counts.
        own_flags.push((number, FileFlags { input: [for_all, for_this].concat(), ..flags.clone() }));
    }
    if let Some(argument) = unused.first() {
        return Err(Error::new(format!("--input {argument} names no input of an entry that is called"))
            .remedy("write NAME=FILE or ENTRY:NAME=FILE; `kilnc inspect` lists the inputs"));
    }
    for (number, own) in own_flags {
        let name = &entries[number].name;
        let (calls, files) = own.read(models.named(name), options).map_err(|error| name.blamed_for(error))?;
        given.of_entries[number] = calls;
        given.files.extend(files);
    }
    Ok(given)
}

//! `kilnc verify` on several entries: calls them in turn, and hands the state from one reference to the next.

use crate::comparison::Comparison;
use crate::entry_calls::{GivenCalls, title};
use crate::inputs::RandomFlags;
use crate::reference::{Kept, Oracle};
use crate::terminal;
use kilnc_host::data_set::Sample;
use kilnc_host::lengths::{self, Sizes};
use kilnc_ir::{Program, Result, StateKind};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::{Entry, Models};
use std::collections::BTreeSet;

pub struct Calls<'a> {
    pub models: &'a Models,
    pub options: &'a Options,
    pub order: Vec<usize>,
    /// How often an entry that takes up its own state is called on random inputs.
    pub repeats: usize,
    pub given: Option<GivenCalls>,
    pub random: &'a RandomFlags,
}

/// The runtimes keep a variable inside one graph's session, so only the interpreter can hand it to another.
pub fn oracle_for(entries: &[Entry<Program>], choice: Option<Oracle>) -> Option<Oracle> {
    let mut names = BTreeSet::new();
    let states = entries.iter().flat_map(|entry| &entry.item.states);
    let mut resources = states.filter(|state| matches!(state.kind, StateKind::Resource));
    if resources.all(|state| names.insert(&state.name)) || choice == Some(Oracle::Interpreter) {
        return choice;
    }
    terminal::note("the signatures share variables, so only the interpreter can follow their calls");
    Some(Oracle::Interpreter)
}

/// Whether a call of it depends on its own call before.
fn continues_itself(entry: &Entry<Comparison>, models: &Models) -> bool {
    let model = models.named(&entry.name);
    entry.item.executable.program.states.iter().any(|state| match &state.kind {
        StateKind::Carried { output, .. } => {
            let is_read = model.inputs.iter().any(|input| input.name == state.name);
            is_read && model.outputs.iter().any(|own| own.name == *output)
        }
        StateKind::Count { .. } => false,
        _ => true,
    })
}

impl Calls<'_> {
    /// Gives the faults of the first call that is wrong.
    pub fn compare(&self, entries: &mut [Entry<Comparison>]) -> Result<Vec<String>> {
        self.random.check_ranges(self.models)?;
        let sizes = Sizes::new(entries.iter().map(|entry| entry.item.executable.program));
        let mut kept = Kept::default();
        let mut made = 0;
        for &number in &self.order {
            let entry = &mut entries[number];
            let count = match &self.given {
                Some(given) => given.of_entries[number].len(),
                None if continues_itself(entry, self.models) => self.repeats,
                None => 1,
            };
            let mut earlier_length = None;
            for call in 0..count {
                let executable = entry.item.executable;
                let length = executable.grown_length()?;
                let sample = match &self.given {
                    Some(given) => {
                        Sample::new("the given inputs".into(), given.of_entries[number][call].clone())
                    }
                    None if would_overflow(executable.program, earlier_length, length) => break,
                    None => Sample::new(self.random.title(), self.made_up(entry, &sizes, length, made)?),
                };
                earlier_length = Some(length);
                made += 1;

                let heading = format!("call {made}, of {}, with {}", title(&entry.name), sample.name);
                entry.item.reference.take_up(&kept);
                let faults = entry.item.of_call(&sample, &heading)?;
                entry.item.reference.hand_on(&mut kept);
                if !faults.is_empty() {
                    let name = title(&entry.name);
                    return Ok(faults.iter().map(|fault| format!("entry '{name}': {fault}")).collect());
                }
            }
        }
        Ok(Vec::new())
    }

    fn made_up(
        &self,
        entry: &Entry<Comparison>,
        sizes: &Sizes,
        length: usize,
        call: usize,
    ) -> Result<Vec<Data>> {
        let model = self.models.named(&entry.name);
        let sizes = sizes.of(model, entry.item.executable.program, self.options, length);
        let inputs = self.random.of_inputs_in(model).generate_with(model, self.options, call, &sizes);
        inputs.map_err(|error| entry.name.blamed_for(error))
    }
}

/// Whether one more call like the last would pass the bound of a growing state.
fn would_overflow(program: &Program, earlier_length: Option<usize>, length: usize) -> bool {
    match (earlier_length, lengths::capacity(program)) {
        (Some(earlier), Some(capacity)) => length + length.saturating_sub(earlier) > capacity,
        _ => false,
    }
}

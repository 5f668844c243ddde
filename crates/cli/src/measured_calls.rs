//! Chooses the calls that `bench` measures.

use crate::entry_calls::{self, CallFlags};
use crate::inputs::{self, FileFlags, RandomFlags};
use kilnc_host::lengths::{self, Sizes};
use kilnc_ir::{Error, Program, Result};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::entries::{Entry, Models};
use std::path::PathBuf;

pub struct Request<'a> {
    /// Of the model that test data may lie beside.
    pub path: PathBuf,
    pub files: &'a FileFlags,
    pub random: &'a RandomFlags,
    pub entry_calls: &'a CallFlags,
    pub state_length: Option<usize>,
}

/// The position of an entry, and its inputs.
pub type MeasuredCall = (usize, Vec<Data>);

impl Request<'_> {
    /// Gives all entries, and a call for each that is measured.
    pub fn lower(
        &self,
        models: &Models,
        options: &Options,
    ) -> Result<(Vec<Entry<Program>>, Vec<MeasuredCall>)> {
        let means_main = self.entry_calls.means_main(models);
        if means_main && self.state_length.is_none() {
            let main = &models.entries[0].item;
            let inputs = inputs::for_measuring(&self.path, self.files, self.random, main, options)?;
            return Ok((crate::lower_to_run(models, options, &[&inputs])?, vec![(0, inputs)]));
        }
        let lowered = crate::lower_entries(models, options)?;
        self.check_state_length(&lowered)?;
        let mut order = if means_main { vec![0] } else { self.entry_calls.order(&lowered)? };
        order.sort();
        order.dedup();
        let calls = if self.files.input.is_empty() {
            self.made_up(models, &lowered, &order, options)?
        } else {
            let mut given = entry_calls::given_calls(self.files, models, &lowered, &order, options)?;
            order.iter().map(|&entry| (entry, given.of_entries[entry].remove(0))).collect()
        };
        Ok((lowered, calls))
    }

    fn made_up(
        &self,
        models: &Models,
        lowered: &[Entry<Program>],
        order: &[usize],
        options: &Options,
    ) -> Result<Vec<MeasuredCall>> {
        self.random.check_ranges(models)?;
        let sizes = Sizes::new(lowered.iter().map(|entry| &entry.item));
        let mut calls = Vec::new();
        for &number in order {
            let Entry { name, item: program } = &lowered[number];
            let model = models.named(name);
            let sizes = sizes.of(model, program, options, self.state_length.unwrap_or(0));
            let inputs = self.random.of_inputs_in(model).generate_with(model, options, 0, &sizes);
            calls.push((number, inputs.map_err(|error| name.blamed_for(error))?));
        }
        Ok(calls)
    }

    fn check_state_length(&self, lowered: &[Entry<Program>]) -> Result<()> {
        let Some(length) = self.state_length else { return Ok(()) };
        match lowered.iter().filter_map(|entry| lengths::capacity(&entry.item)).min() {
            None => Err(Error::new("--state-length is for a state that grows, and there is none")
                .remedy("name one with --state, or leave the flag out")),
            Some(capacity) if length >= capacity => Err(Error::new(format!(
                "the state holds {capacity} positions, so no call fits after {length}"
            ))
            .remedy("lower --state-length, or raise --max-dim")),
            Some(_) => Ok(()),
        }
    }
}

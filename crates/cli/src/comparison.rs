//! Calls the built C and its reference for `verify`, and shows how their outputs compare.

use crate::reference::Reference;
use crate::samples::{self, Accuracy};
use crate::survey::Survey;
use crate::terminal::{self, progress};
use kilnc_host::data_set::{DataSet, Sample};
use kilnc_host::execute::{self, Executable};
use kilnc_host::node_values::NodeValues;
use kilnc_host::tolerance::{Distance, Tolerance};
use kilnc_host::{calls, compare};
use kilnc_ir::{Program, Result, escape};
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use std::collections::{BTreeMap, BTreeSet};

const TEST_DATA: &str = "the test data";

/// Each way of comparing gives the faults: a line for every output that is out of tolerance.
pub struct Comparison<'a> {
    pub executable: &'a Executable<'a>,
    pub options: &'a Options,
    pub reference: Reference<'a>,
    /// Whether a sample's own outputs, if it has any, stand in for the reference's.
    pub takes_stored_outputs: bool,
    pub tolerance: Tolerance,
    /// The node that gives each output, under `--per-node-accuracy`.
    pub producers: BTreeMap<String, String>,
    /// Where that flag's values come from.
    pub node_values: Option<NodeValues<'a>>,
    /// The names of whatever has given expected outputs so far.
    pub judges: BTreeSet<String>,
}

/// How one call came out.
struct Verdict {
    judge: String,
    outputs: Vec<Data>,
    /// Whether each is the C's, and not the interpreter's.
    are_stored: Vec<bool>,
    distances: Vec<Distance>,
}

impl Verdict {
    fn is_right(&self) -> bool {
        self.distances.iter().all(|distance| distance.fault.is_none())
    }
}

impl Comparison<'_> {
    /// Shows a table for each sample.
    pub fn of_separate_calls(&mut self, samples: &[Sample]) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        for sample in samples {
            faults.extend(self.of_call(sample, &sample.name)?);
        }
        Ok(faults)
    }

    pub fn of_call(&mut self, sample: &Sample, title: &str) -> Result<Vec<String>> {
        let verdict = self.call(sample, title)?;
        Ok(self.show(&verdict, title))
    }

    /// Shows one table: of the first call that is wrong, or else of each output's greatest error in all.
    pub fn of_consecutive_calls(&mut self, samples: &[Sample]) -> Result<Vec<String>> {
        let count = samples.len();
        let mut worst: Vec<Distance> = Vec::new();
        for (number, sample) in (1..).zip(samples) {
            let title = format!("call {number} of {count}, {}", sample.name);
            let mut verdict = self.call(sample, &title)?;
            if !verdict.is_right() {
                return Ok(self.show(&verdict, &title));
            }
            for (distance, earlier) in verdict.distances.iter_mut().zip(&worst) {
                distance.largest_error = distance.largest_error.max(earlier.largest_error);
                distance.largest_magnitude = distance.largest_magnitude.max(earlier.largest_magnitude);
            }
            if number == count {
                self.show(&verdict, &format!("{count} consecutive calls, the last with {}", sample.name));
            }
            worst = verdict.distances;
        }
        Ok(Vec::new())
    }

    /// Shows a tally of all the samples.
    pub fn of_data_set(&mut self, first: Sample, rest: DataSet, accuracy: Accuracy) -> Result<Vec<String>> {
        let program = self.executable.program;
        let count = terminal::exact(rest.samples() as u64);
        let mut survey = Survey::new(program, accuracy);
        samples::each(self.executable, first, rest, |sample, outputs| {
            if sample.starts_anew {
                self.reference.reset(program)?;
            }
            let (_, expected) = self.expected(sample)?;
            let distances = compare::outputs(program, &outputs, &expected, &self.tolerance);
            survey.add(sample, &outputs, &expected, distances)
        })?;
        terminal::say(format!(
            "{} C against {}, on {count} samples",
            self.options.back.target.name,
            judge_names(&self.judges)
        ));
        Ok(survey.show())
    }

    fn call(&mut self, sample: &Sample, title: &str) -> Result<Verdict> {
        let outcome = progress("running", || self.executable.run(&sample.inputs));
        let mut outputs = outcome.and_then(execute::outputs).map_err(|error| error.at(title))?;
        let mut are_stored = vec![true; outputs.len()];
        if let Some(nodes) = &mut self.node_values {
            let values =
                progress("interpreting", || nodes.of_call(self.executable, &sample.inputs, &outputs))?;
            (outputs, are_stored) = values.into_iter().map(|value| (value.data, value.is_stored)).unzip();
        }
        let (judge, expected) = self.expected(sample)?;
        let mut distances = compare::outputs(self.program(), &outputs, &expected, &self.tolerance);
        // The interpreter's values only help to place a fault of the C, so they count if the C's next one is wrong.
        let mut is_next_wrong = false;
        for (distance, &is_stored) in distances.iter_mut().zip(&are_stored).rev() {
            if is_stored {
                is_next_wrong = distance.fault.is_some();
            } else if !is_next_wrong {
                distance.fault = None;
            }
        }
        Ok(Verdict { judge, outputs, are_stored, distances })
    }

    /// The program whose outputs are compared.
    fn program(&self) -> &Program {
        self.node_values.as_ref().map_or(self.executable.program, |nodes| nodes.exposed)
    }

    /// The name of the judge, and its outputs.
    fn expected(&mut self, sample: &Sample) -> Result<(String, Vec<Data>)> {
        let (judge, mut expected) = match &sample.expected {
            Some(stored) if self.takes_stored_outputs => (TEST_DATA.to_owned(), stored.clone()),
            _ => self.reference.consult(&sample.inputs)?,
        };
        calls::keep_last_positions(self.program(), self.options, &mut expected);
        self.judges.insert(judge.clone());
        Ok((judge, expected))
    }

    /// Prints a row for each output, and gives the faults.
    fn show(&self, verdict: &Verdict, title: &str) -> Vec<String> {
        let mut rows = Vec::new();
        let mut faults = Vec::new();
        for (position, port) in self.program().outputs.iter().enumerate() {
            let name = escape(&port.name);
            let node = self.producers.get(&port.name).map(|node| escape(node));
            let distance = &verdict.distances[position];
            let source = if verdict.are_stored[position] { "" } else { ", by the interpreter" };
            if let Some(fault) = &distance.fault {
                faults.push(match &node {
                    Some(node) => format!("the first to leave tolerance is {node}{source}: {fault}"),
                    None => format!("output '{name}': {fault}"),
                });
            }
            let description = compare::describe(&verdict.outputs[position]);
            rows.push(vec![name, description, summary(distance), node.unwrap_or_default() + source]);
        }

        let preposition = if verdict.judge == TEST_DATA { " in" } else { ", on" };
        terminal::say(format!(
            "{} C against {}{preposition} {title}",
            self.options.back.target.name, verdict.judge
        ));
        let ok = if verdict.is_right() { "  ok" } else { "  ok   " };
        let unjudged = format!("{:1$}", "  -", ok.len());
        for (position, row) in terminal::table("<<<<", &rows).lines().enumerate() {
            match verdict.distances[position].fault {
                None if !verdict.are_stored[position] => {
                    terminal::say_labelled(&unjudged, terminal::GREEN, row)
                }
                None => terminal::say_labelled(ok, terminal::GREEN, row),
                Some(_) => terminal::say_labelled("  WRONG", terminal::RED, row),
            }
        }
        faults
    }
}

pub fn judge_names(judges: &BTreeSet<String>) -> String {
    Vec::from_iter(judges.iter().map(String::as_str)).join(" and ")
}

pub fn summary(Distance { largest_error, largest_magnitude, fault }: &Distance) -> String {
    match (*largest_error, fault) {
        (0.0, None) => "equal".into(),
        (0.0, Some(_)) => String::new(),
        _ => format!("largest error {largest_error:.1e}, in values up to {largest_magnitude:.1e}"),
    }
}

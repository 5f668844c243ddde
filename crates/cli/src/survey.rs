//! The tally of `verify` over a data set. It keeps counts and each output's worst sample, and nothing else.

use crate::samples::{Accuracy, share};
use crate::terminal;
use kilnc_host::data_set::Sample;
use kilnc_host::tolerance::Distance;
use kilnc_ir::{Program, Result, escape};
use kilnc_nn::data::Data;
use serde_json::json;

pub struct Survey<'a> {
    program: &'a Program,
    calls: u64,
    within_tolerance: u64,
    /// For each output, the name of a sample and its distance.
    worst: Vec<(String, Distance)>,
    ours: Accuracy<'a>,
    reference: Accuracy<'a>,
    same_class: u64,
}

impl<'a> Survey<'a> {
    pub fn new(program: &'a Program, accuracy: Accuracy<'a>) -> Survey<'a> {
        Survey {
            program,
            calls: 0,
            within_tolerance: 0,
            worst: Vec::new(),
            ours: accuracy.clone(),
            reference: accuracy,
            same_class: 0,
        }
    }

    pub fn add(
        &mut self,
        sample: &Sample,
        got: &[Data],
        expected: &[Data],
        distances: Vec<Distance>,
    ) -> Result<()> {
        self.calls += 1;
        self.within_tolerance += u64::from(distances.iter().all(|distance| distance.fault.is_none()));
        let badness = |distance: &Distance| (distance.fault.is_some(), distance.largest_error);
        for (output, distance) in distances.into_iter().enumerate() {
            match self.worst.get_mut(output) {
                Some(worst) if badness(&distance) > badness(&worst.1) => {
                    *worst = (sample.name.clone(), distance)
                }
                Some(_) => {}
                None => self.worst.push((sample.name.clone(), distance)),
            }
        }
        let ours = self.ours.count(sample, got)?;
        let theirs = self.reference.count(sample, expected)?;
        self.same_class += ours.iter().zip(&theirs).filter(|(ours, theirs)| ours == theirs).count() as u64;
        Ok(())
    }

    /// Gives what is out of tolerance.
    pub fn show(self) -> Vec<String> {
        let Survey { program, calls, within_tolerance, worst, ours, reference, same_class } = self;
        let mut rows = Vec::new();
        let mut faults = Vec::new();
        let mut outputs = Vec::new();
        for (port, (sample, distance)) in program.outputs.iter().zip(&worst) {
            let name = escape(&port.name);
            let is_equal = distance.fault.is_none() && distance.largest_error == 0.0;
            let summary = crate::comparison::summary(distance);
            rows.push(vec![
                name.clone(),
                if is_equal { summary } else { format!("worst is {}: {summary}", escape(sample)) },
            ]);
            faults.extend(distance.fault.iter().map(|fault| format!("output '{name}' of {sample}: {fault}")));
            outputs.push(
                json!({ "name": port.name, "worst_sample": sample, "largest_error": distance.largest_error }),
            );
        }
        rows.push(vec!["within tolerance".into(), share(within_tolerance, calls)]);
        ours.note_unpredicted();
        if ours.total > 0 {
            rows.push(vec!["same class".into(), share(same_class, ours.total)]);
            rows.push(vec!["accuracy".into(), share(ours.right, ours.total)]);
            rows.push(vec!["of the reference".into(), share(reference.right, reference.total)]);
        }
        terminal::say(terminal::table("<<", &rows));
        terminal::result(json!({
            "calls": calls,
            "within_tolerance": within_tolerance,
            "outputs": outputs,
            "labels": ours.total,
            "correct": ours.right,
            "reference_correct": reference.right,
            "same_class": same_class,
        }));
        faults
    }
}

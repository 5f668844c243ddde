//! Builds a model with a set of schedules, checks its results, and measures it against another build.

use super::contest::main_nest;
use crate::bench::median;
use kilnc_codegen::{Key, Report, Schedules};
use kilnc_host::cc::{Place, Toolchain};
use kilnc_host::compare;
use kilnc_host::execute::{self, Executable};
use kilnc_host::tolerance::Tolerance;
use kilnc_ir::{ErrorKind, Result};
use kilnc_nn::data::Data;
use kilnc_opt::Optimized;
use kilnc_pipeline::{Options, stages};
use std::sync::Arc;

/// How long one build runs in one turn. Short turns let both builds meet the same load and clock.
const TURN_SECONDS: f64 = 0.02;
/// A schedule must be this many times as fast to count: by a clock, and by a count of instructions.
const SMALLEST_TIMED_GAIN: f64 = 1.02;
const SMALLEST_COUNTED_GAIN: f64 = 1.005;

pub struct Workbench<'a> {
    pub optimized: &'a Optimized,
    pub options: &'a Options,
    pub inputs: &'a [Data],
    pub toolchain: Toolchain,
    pub tolerance: Tolerance,
    /// Whether costs are counted instructions, which have no noise.
    pub is_exact: bool,
}

/// A build that has run once.
pub struct Trial<'a> {
    pub report: Report,
    executable: Executable<'a>,
    outputs: Vec<Data>,
}

impl Trial<'_> {
    pub fn ram_bytes(&self) -> Option<u64> {
        Some(self.report.arena_bytes? + self.report.stack_bytes)
    }
}

impl<'a> Workbench<'a> {
    pub fn smallest_gain(&self) -> f64 {
        if self.is_exact { SMALLEST_COUNTED_GAIN } else { SMALLEST_TIMED_GAIN }
    }

    pub fn reference(&self, schedules: &Schedules) -> Result<Trial<'a>> {
        let options = self.options_with(schedules.clone());
        self.build(stages::generate(self.optimized, &options)?, &options, &self.toolchain)
    }

    /// `None` where the schedules break a RAM budget, or make it cut the model into other kernels.
    pub fn trial(&self, schedules: Schedules, reference: &Trial) -> Result<Option<Trial<'a>>> {
        let options = self.options_with(schedules);
        let code = match stages::generate(self.optimized, &options) {
            Err(error)
                if error.kind() == ErrorKind::Refused
                    && options.ram_budget.or(options.flash_budget).is_some() =>
            {
                return Ok(None);
            }
            generated => generated?,
        };
        if keys(&code.report) != keys(&reference.report) {
            return Ok(None);
        }
        // A folder that is kept holds the reference.
        let mut toolchain = self.toolchain.clone();
        if let Place::Kept(folder) = &toolchain.place {
            toolchain.place = Place::Temporary(Some(folder.clone()));
        }
        self.build(code, &options, &toolchain).map(Some)
    }

    fn options_with(&self, schedules: Schedules) -> Options {
        let mut options = self.options.clone();
        options.back.schedules = Some(Arc::new(schedules));
        options.back.lists_candidates = true;
        options.back.profile = true;
        // A C compiler is slow to read weights, and they run as fast from a file.
        if !options.back.target.is_bare_metal {
            options.back.large_weight_threshold = Some(1);
        }
        options
    }

    fn build(
        &self,
        code: kilnc_codegen::Generated,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Result<Trial<'a>> {
        let executable = Executable::build(&self.optimized.program, &code, &options.back, toolchain)?;
        let outputs = execute::outputs(executable.run(self.inputs)?)?;
        Ok(Trial { report: code.report, executable, outputs })
    }

    /// Whether the results differ by no more than `verify` allows.
    pub fn agree(&self, reference: &Trial, trial: &Trial) -> bool {
        let distances =
            compare::outputs(&self.optimized.program, &trial.outputs, &reference.outputs, &self.tolerance);
        distances.iter().all(|distance| distance.fault.is_none())
    }

    /// The seconds or instructions of each kernel, in one turn.
    pub fn costs(&self, trial: &Trial) -> Result<Vec<f64>> {
        trial.executable.measure(&["profile", &TURN_SECONDS.to_string()])
    }

    pub fn compare(&self, reference: &Trial, trial: &Trial, turns: usize) -> Result<Comparison> {
        let turn = |_| Ok([self.costs(reference)?, self.costs(trial)?]);
        let turns = if self.is_exact { 1 } else { turns };
        Ok(Comparison { turns: (0..turns).map(turn).collect::<Result<_>>()? })
    }
}

fn keys(report: &Report) -> Vec<Option<Key>> {
    report.kernels.iter().map(|kernel| main_nest(kernel).map(|(_, tuning)| tuning.key)).collect()
}

/// The kernels' costs in the reference and in another build, which took turns.
pub struct Comparison {
    turns: Vec<[Vec<f64>; 2]>,
}

impl Comparison {
    /// What these kernels cost together in each turn: in the reference, and in the other.
    fn totals(&self, kernels: &[usize]) -> (Vec<f64>, Vec<f64>) {
        let total = |costs: &[f64]| kernels.iter().map(|&kernel| costs[kernel]).sum::<f64>();
        self.turns.iter().map(|[reference, other]| (total(reference), total(other))).unzip()
    }

    /// Of the best turn of each. Noise only ever adds time, so few turns tell most that way.
    pub fn best_ratio(&self, kernels: &[usize]) -> f64 {
        let least = |totals: Vec<f64>| totals.into_iter().fold(f64::INFINITY, f64::min);
        let (reference, other) = self.totals(kernels);
        least(other) / least(reference)
    }

    pub fn medians(&self, kernels: &[usize]) -> (f64, f64) {
        let (reference, other) = self.totals(kernels);
        (median(reference), median(other))
    }

    /// Whether the other build gains enough, and loses in a ninth of the turns at most. Of two builds that are equally
    /// fast, one does so in nine turns once in fifty times.
    pub fn is_clear_win(&self, kernels: &[usize], smallest_gain: f64) -> bool {
        let (reference, other) = self.totals(kernels);
        let losses = reference.iter().zip(&other).filter(|(reference, other)| other >= reference).count();
        9 * losses <= self.turns.len() && median(other) * smallest_gain < median(reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn comparison(reference: &[f64], other: &[f64]) -> Comparison {
        Comparison { turns: reference.iter().zip(other).map(|(&a, &b)| [vec![a], vec![b]]).collect() }
    }

    #[test]
    fn a_win_must_be_large_and_steady() {
        let reference = [1.0; 9];
        let wins = |other: &[f64]| comparison(&reference, other).is_clear_win(&[0], SMALLEST_TIMED_GAIN);
        assert!(wins(&[0.9, 0.9, 0.9, 0.9, 1.3, 0.9, 0.9, 0.9, 0.9]));
        assert!(!wins(&[0.9, 0.9, 1.1, 0.9, 1.3, 0.9, 0.9, 0.9, 0.9]));
        assert!(!wins(&[0.99; 9]));
    }
}

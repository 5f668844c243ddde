//! The search for the best schedule of one nest, which several kernels may share.

use crate::inspect::node_list;
use kilnc_codegen::{Candidate, Change, KernelReport, Key, NestReport, Report, Schedule, Tuning};
use std::collections::{BTreeMap, HashSet, VecDeque};

/// Kernels with less of a run than this are left alone: no gain of theirs could be told from noise.
const SMALLEST_SHARE: f64 = 0.003;
/// The cost model errs, but seldom by more than this factor.
const WORST_ESTIMATE: f64 = 2.0;

pub struct Contest {
    pub key: Key,
    /// The positions of the kernels whose time is mostly this nest's.
    pub kernels: Vec<usize>,
    /// Those of the first kernel, for people.
    pub nodes: String,
    /// The cost model's estimate for the schedule in use.
    reference_cycles: f64,
    waiting: VecDeque<Candidate>,
    /// With the schedule in use.
    seen: HashSet<Schedule>,
    /// The fastest challenger, and its time as a share of the reference's.
    best: Option<(Schedule, f64)>,
}

/// The nest that takes most of a kernel's time, among those that have a choice.
pub fn main_nest(kernel: &KernelReport) -> Option<(&NestReport, &Tuning)> {
    let tunable = kernel.nests.iter().filter_map(|nest| Some((nest, nest.tuning.as_ref()?)));
    tunable.max_by(|a, b| a.0.cycles.total_cmp(&b.0.cycles))
}

impl Contest {
    /// One for each nest that takes a real share of these costs, in the order of the kernels.
    pub fn for_kernels(report: &Report, costs: &[f64]) -> Vec<Contest> {
        let mut by_key: BTreeMap<Key, Contest> = BTreeMap::new();
        for (position, kernel) in report.kernels.iter().enumerate() {
            if let Some((nest, tuning)) = main_nest(kernel) {
                by_key
                    .entry(tuning.key)
                    .or_insert_with(|| Contest::new(kernel, nest, tuning))
                    .kernels
                    .push(position);
            }
        }
        let least_cost = SMALLEST_SHARE * costs.iter().sum::<f64>();
        let mut contests = Vec::from_iter(by_key.into_values());
        contests
            .retain(|contest| contest.kernels.iter().map(|&kernel| costs[kernel]).sum::<f64>() > least_cost);
        contests.sort_by_key(|contest| contest.kernels[0]);
        contests
    }

    fn new(kernel: &KernelReport, nest: &NestReport, tuning: &Tuning) -> Contest {
        let mut contest = Contest {
            key: tuning.key,
            kernels: Vec::new(),
            nodes: node_list(&kernel.origins),
            reference_cycles: nest.cycles,
            waiting: VecDeque::new(),
            seen: HashSet::from_iter(nest.schedule.clone()),
            best: None,
        };
        contest.line_up(tuning);
        contest
    }

    fn line_up(&mut self, tuning: &Tuning) {
        let is_promising =
            |one: &&Candidate| one.estimate <= WORST_ESTIMATE && !self.seen.contains(&one.schedule);
        self.waiting = tuning.candidates.iter().filter(is_promising).cloned().collect();
    }

    pub fn is_over(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn next_challenger(&mut self) -> Option<Candidate> {
        let challenger = self.waiting.pop_front()?;
        self.seen.insert(challenger.schedule.clone());
        Some(challenger)
    }

    /// Takes a challenger's time, as a share of the reference's. `report` is that of the build which had it.
    pub fn record(&mut self, challenger: Schedule, ratio: f64, smallest_gain: f64, report: &Report) {
        let to_beat = self.best.as_ref().map_or(1.0, |(_, best_ratio)| *best_ratio);
        if ratio * smallest_gain < to_beat {
            self.best = Some((challenger, ratio));
            // The search goes on from the new leader, with its variations.
            if let Some((_, tuning)) = main_nest(&report.kernels[self.kernels[0]]) {
                self.line_up(tuning);
            }
        }
    }

    /// What the cost model expects of the schedule in that build, as a share of the reference's time.
    pub fn estimated_ratio(&self, report: &Report) -> f64 {
        main_nest(&report.kernels[self.kernels[0]])
            .map_or(1.0, |(nest, _)| nest.cycles / self.reference_cycles)
    }

    pub fn leader(&self) -> Option<&Schedule> {
        self.best.as_ref().map(|(schedule, _)| schedule)
    }

    pub fn tried(&self) -> usize {
        self.seen.len() - 1
    }

    pub fn change(&self, schedule: &Schedule, comment: String) -> Change {
        Change { key: self.key, schedule: schedule.clone(), comment }
    }
}

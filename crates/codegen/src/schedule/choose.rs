//! Settles the schedule of one nest, applies it, and records what the report and `kilnc tune` need to know.

use super::apply::apply;
use super::key::Key;
use super::microkernel::PackedWeights;
use super::miss;
use super::nest::{Nest, Store, is_contiguous, nominal_points};
use super::search::{Candidate, Search};
use super::value::Schedule;
use crate::lir::{Access, Stmt};
use crate::lower::Emitter;
use crate::{Options, Target};
use kilnc_ir::{Error, Index, Value};

/// Elements from which a plain copy is left to `memcpy`.
const SHORTEST_BULK_COPY: i64 = 64;

/// One of the loop nests that a kernel consists of.
#[derive(Clone, Debug)]
pub struct NestReport {
    /// In a few words.
    pub description: String,
    /// `None` for a plain copy, and for sequential code.
    pub schedule: Option<Schedule>,
    pub uses_dot: bool,
    /// The cost model's estimate for one call of the kernel.
    pub cycles: f64,
    /// Why it is slower than the target allows.
    pub miss: Option<String>,
    /// Where there is a file of schedules, and the nest has more than one to choose from.
    pub tuning: Option<Tuning>,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    pub key: Key,
    pub is_from_file: bool,
    /// Empty unless the options ask for them.
    pub candidates: Vec<Candidate>,
}

/// Where a nest's schedule comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The options' file of schedules, or else the cost model.
    Options(&'a Options),
    /// The same nest on the target, for one of its levels.
    Narrow(&'a NestReport),
    CostModel,
}

/// How a nest is run.
#[derive(Clone, Copy)]
pub struct Running {
    pub threads: usize,
    /// The usual number of times in one call of the kernel.
    pub times: f64,
    /// The most points of a tile, where the hook must be called often.
    pub most_tile_points: Option<u64>,
}

pub fn emit_nest(
    emitter: &mut Emitter,
    nest: &Nest,
    source: Source,
    target: &'static Target,
    running: Running,
    packed: &PackedWeights,
) -> Result<NestReport, Error> {
    if let Some(from) = bulk_source(nest) {
        return Ok(emit_bulk_copy(emitter, nest, from, target));
    }
    let threads = running.threads;
    let mut search = Search::new(nest, target, threads);
    search.is_cold = running.times == 0.0;
    search.most_tile_points = running.most_tile_points;
    if matches!(source, Source::Options(options) if options.threads_share_all_work) {
        search.smallest_shared_work = 0.0;
    }
    let (schedule, tuning) = match source {
        Source::Options(options) => stored_or_best(&search, options)?,
        Source::Narrow(scalar) if target.has_fixed_layout => {
            // Weights lie in one way for dot instructions, and in another for plain arithmetic.
            let uses_dot = scalar.uses_dot && search.has_dot_tile();
            search.applicable.microkernels.retain(|microkernel| microkernel.uses_dot() == uses_dot);
            (search.best(), None)
        }
        Source::Narrow(NestReport { schedule: Some(narrow), .. }) => (search.widened(narrow), None),
        _ => (search.best(), None),
    };
    let microkernel = search.microkernel_named(&schedule.microkernel).expect("the schedule fits");
    apply(emitter, nest, &schedule, microkernel, target, threads, packed);
    Ok(NestReport {
        uses_dot: microkernel.uses_dot(),
        description: microkernel.describe(&schedule),
        cycles: search.cycles(&schedule),
        miss: miss::explain(&search, &schedule),
        schedule: Some(schedule),
        tuning,
    })
}

fn stored_or_best(search: &Search, options: &Options) -> Result<(Schedule, Option<Tuning>), Error> {
    let file = match &options.schedules {
        Some(file) if search.has_choices() => file,
        _ => return Ok((search.best(), None)),
    };
    let key = Key::of(search.nest, search.threads);
    let entry = file.get(search.target, key);
    let schedule = match entry {
        Some(entry) => {
            search.check(&entry.schedule).map_err(|cause| file.misfit(entry, &cause))?;
            entry.schedule.clone()
        }
        None => search.best(),
    };
    let candidates = if options.lists_candidates { search.candidates(&schedule) } else { Vec::new() };
    Ok((schedule, Some(Tuning { key, is_from_file: entry.is_some(), candidates })))
}

/// The array and the position that the nest copies from, if it only moves long runs to another array.
fn bulk_source(nest: &Nest) -> Option<(&Value, &Index)> {
    let [Store { array, at, value }] = &nest.stores[..] else { return None };
    let axis = nest.axes.last()?;
    let (source, from) = value.as_load()?;
    let moves_runs = is_contiguous(at, axis) && is_contiguous(&from[0], axis);
    let is_long = axis.extent().nominal() >= SHORTEST_BULK_COPY;
    (moves_runs && is_long && source != array).then_some((source, &from[0]))
}

fn emit_bulk_copy(
    emitter: &mut Emitter,
    nest: &Nest,
    (source, from): (&Value, &Index),
    target: &Target,
) -> NestReport {
    let Store { array, at, .. } = &nest.stores[0];
    let (axis, outer) = nest.axes.split_last().expect("a run has an axis");
    emitter.repeat_over(outer, &mut |emitter| {
        let to = Access::new(array, emitter.index(&(at - axis)), axis.extent());
        let from = Access::new(source, emitter.index(&(from - axis)), axis.extent());
        emitter.push(Stmt::Copy(to, from));
    });
    let registers = nominal_points(&nest.axes) * array.elem().bytes() as f64 / (4 * target.lanes) as f64;
    let cycles = registers * (target.costs.store + target.costs.arithmetic);
    NestReport {
        description: "copy".into(),
        schedule: None,
        uses_dot: false,
        cycles,
        miss: None,
        tuning: None,
    }
}

//! When each layer of a chain makes which rows, and how many of them its buffer must hold.
//!
//! Time runs in ticks. A layer makes a row every `period` ticks, starting as late as its readers allow. The
//! buffers come from replaying that, so they are right whatever the periods are. An open number of rows is replayed
//! until the steps repeat; fewer rows only stop each layer earlier.

use super::layer::{FIRST_REGULAR_ROW, RowLayer, RowNeeds};
use crate::liveness::bytes;
use crate::rows::with_row;
use kilnc_ir::{Index, Value};

/// A period this long means that the layers have no rows in common.
const LONGEST_PERIOD: f64 = 4096.0;

/// A layer makes its `rows` one every `period` ticks, after waiting for `delay` ticks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pace {
    pub period: i64,
    pub delay: i64,
    pub rows: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Buffering {
    /// The tensor is read after the chain, or accumulates.
    Whole,
    /// Row `n` lies at `n` modulo this many.
    Ring(i64),
    /// This many rows, which are used up in the step that makes them.
    Passing(i64),
}

pub struct Timetable {
    pub ticks_per_step: i64,
    pub steps: Index,
    pub paces: Vec<Pace>,
    pub buffering: Vec<Buffering>,
    /// For each layer, the last one that reads it.
    last_readers: Vec<usize>,
}

impl Pace {
    /// The rows that exist after so many ticks.
    pub fn made(self, ticks: i64) -> i64 {
        (ticks - self.delay).div_euclid(self.period).clamp(0, self.rows)
    }
}

impl Timetable {
    /// `None` unless each layer that reads another does so by rows. `escapes` says which are read later on.
    pub fn new(
        layers: &[&RowLayer],
        escapes: &dyn Fn(usize) -> bool,
        rows_per_step: i64,
    ) -> Option<Timetable> {
        let mut readers: Vec<Vec<(usize, &RowNeeds)>> = vec![Vec::new(); layers.len()];
        for (reader, layer) in layers.iter().enumerate() {
            for (operand, needs) in &layer.operands {
                let Some(maker) = layers[..reader].iter().position(|maker| maker.result() == operand) else {
                    continue;
                };
                // An accumulated result exists only after the loop, and the node that finishes one runs only then.
                let is_made_after_loop = layers[maker].accumulation.is_some();
                let is_read_after_loop =
                    layer.accumulation.as_ref().is_some_and(|sum| sum.finish.reads().contains(operand));
                if is_made_after_loop || is_read_after_loop {
                    return None;
                }
                readers[maker].push((reader, needs.as_ref()?));
            }
        }
        let mut paces = paces(layers, &readers)?;
        let start = paces.iter().map(|pace| pace.delay + pace.period - 1).min()?;
        for pace in paces.iter_mut() {
            pace.delay -= start;
        }
        let ticks_per_step = rows_per_step.max(1);
        let ticks = paces.iter().map(|pace| pace.delay + pace.period * pace.rows).max()?;
        let steps = (ticks + ticks_per_step - 1) / ticks_per_step;

        let has_open_rows = layers.iter().any(|layer| layer.has_open_rows());
        if has_open_rows && !replay_repeats(layers, &readers, &paces, ticks_per_step) {
            return None;
        }

        let buffering = |(n, pace): (usize, &Pace)| {
            if escapes(n) || layers[n].accumulation.is_some() {
                return Buffering::Whole;
            }
            let mut held = 1;
            let mut outlives_its_step = false;
            for step in 0..steps {
                let before = step * ticks_per_step;
                let after = (step + 1) * ticks_per_step;
                let wanted = readers[n]
                    .iter()
                    .filter_map(|(reader, needs)| needs.first.get(paces[*reader].made(before) as usize));
                let oldest = wanted.fold(pace.made(before), |oldest, &first| oldest.min(first));
                held = held.max(pace.made(after) - oldest);
                outlives_its_step |= oldest < pace.made(before);
            }
            if outlives_its_step { Buffering::Ring(held) } else { Buffering::Passing(held) }
        };
        let buffering = paces.iter().enumerate().map(buffering).collect();
        let last_readers =
            readers.iter().enumerate().map(|(n, all)| all.last().map_or(n, |last| last.0)).collect();
        let mut steps = Index::from(steps);
        if has_open_rows {
            let own_steps = |(layer, pace): (&&RowLayer, &Pace)| {
                (&layer.extent * pace.period + pace.delay).div_ceil(ticks_per_step)
            };
            // A layer that is read only within the chain is ahead of its readers, and need not finish.
            let results = layers.iter().zip(&paces).enumerate().filter(|(n, _)| escapes(*n));
            steps = results
                .map(|(_, result)| own_steps(result))
                .fold(Index::from(0), |most, own| most.greatest(own));
        }
        Some(Timetable { ticks_per_step, steps, paces, buffering, last_readers })
    }

    /// The most memory that the rolling buffers take at once.
    pub fn buffer_bytes(&self, layers: &[&RowLayer]) -> u64 {
        let rows_bytes = |n: usize, rows: i64| {
            let RowLayer { output, axis, .. } = layers[n];
            bytes(&Value::new(output.elem(), &with_row(output.shape(), *axis, rows)))
        };
        let during = |running: usize| -> u64 {
            let held = self.buffering.iter().enumerate().map(|(n, buffering)| match *buffering {
                Buffering::Ring(rows) => rows_bytes(n, rows),
                Buffering::Passing(rows) if (n..=self.last_readers[n]).contains(&running) => {
                    rows_bytes(n, rows)
                }
                Buffering::Whole if layers[n].accumulation.is_some() => bytes(&layers[n].output),
                _ => 0,
            });
            held.sum()
        };
        (0..layers.len()).map(during).max().unwrap_or(0)
    }
}

fn paces(layers: &[&RowLayer], readers: &[Vec<(usize, &RowNeeds)>]) -> Option<Vec<Pace>> {
    let mut periods = vec![0.0; layers.len()];
    for n in (0..layers.len()).rev() {
        let demanded =
            readers[n].iter().map(|(reader, needs)| periods[*reader] / needs.slope).reduce(f64::min);
        periods[n] = demanded.unwrap_or(1.0 / layers[n].rows as f64);
    }
    let tick = periods.iter().copied().reduce(f64::min)?;
    let mut paces: Vec<Pace> = Vec::new();
    for (layer, period) in layers.iter().zip(periods) {
        let period = (period / tick).round();
        if period.is_nan() || period > LONGEST_PERIOD {
            return None;
        }
        paces.push(Pace { period: period as i64, delay: 0, rows: layer.rows });
    }
    for n in (0..layers.len()).rev() {
        // Row `r` is made at the tick `delay + (r + 1) * period`, and a maker runs before its readers.
        let latest = readers[n].iter().flat_map(|(reader, needs)| {
            let reader = paces[*reader];
            let period = paces[n].period;
            (1..).zip(&needs.end).map(move |(made, end)| reader.delay + made * reader.period - end * period)
        });
        paces[n].delay = latest.min().unwrap_or(0);
    }
    Some(paces)
}

/// Whether the replay of open rows holds a whole cycle of the steps that then repeat for ever.
fn replay_repeats(
    layers: &[&RowLayer],
    readers: &[Vec<(usize, &RowNeeds)>],
    paces: &[Pace],
    ticks_per_step: i64,
) -> bool {
    let longest_period = paces.iter().map(|pace| pace.period).max().unwrap_or(1);
    for (maker, pace) in paces.iter().enumerate() {
        let keeps_pace =
            |(reader, needs): &(usize, &RowNeeds)| paces[*reader].period == pace.period * needs.slope as i64;
        if !layers[maker].has_open_rows()
            || longest_period % pace.period != 0
            || !readers[maker].iter().all(keeps_pace)
        {
            return false;
        }
    }
    let all_are_regular =
        paces.iter().map(|pace| pace.delay + pace.period * FIRST_REGULAR_ROW).max().unwrap_or(0);
    let one_has_ended = paces.iter().map(|pace| pace.delay + pace.period * pace.rows).min().unwrap_or(0);
    one_has_ended - all_are_regular >= (longest_period + 2) * ticks_per_step
}

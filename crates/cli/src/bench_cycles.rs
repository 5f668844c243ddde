//! The cycles that `kilnc bench` gives for a Cortex-M, and the time that they take at a clock.

use crate::terminal::{self, progress};
use kilnc_codegen::{Target, Timing};
use kilnc_host::cycles;
use kilnc_host::execute::Executable;
use kilnc_ir::{Error, Result};

/// A longer run takes minutes to trace, so its cycles are counted only on request.
const MOST_TRACED_INSTRUCTIONS: f64 = 2e8;
/// No microcontroller is faster, so a larger number without a unit is in hertz.
const MOST_MEGAHERTZ: f64 = 5000.0;

const LEFT_OUT: &str = "The cycles are those of Arm's timing table. They leave out the wait states of flash, unaligned \
                        accesses and\ninterrupts, so silicon is somewhat slower.";

/// Reads a clock such as `80`, `80MHz` or `80000000`, and gives it in hertz.
pub fn clock(text: &str) -> Result<f64, String> {
    let lower = text.trim().to_lowercase();
    let units = [("ghz", 1e9), ("mhz", 1e6), ("khz", 1e3), ("hz", 1.0), ("m", 1e6)];
    let with_unit = units.iter().find_map(|&(unit, hertz)| Some((lower.strip_suffix(unit)?, hertz)));
    let digits = with_unit.map_or(&*lower, |(digits, _)| digits);
    let number = match digits.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number > 0.0 => number,
        _ => return Err("give a frequency such as 80MHz".into()),
    };
    let without_unit = if number <= MOST_MEGAHERTZ { 1e6 } else { 1.0 };
    Ok(number * with_unit.map_or(without_unit, |(_, hertz)| hertz))
}

pub fn check_clock(hertz: Option<f64>, target: &Target) -> Result<()> {
    if hertz.is_none() || target.timing.is_some() {
        return Ok(());
    }
    let timed = Target::all().iter().filter(|target| target.timing.is_some());
    let names = Vec::from_iter(timed.map(|target| target.name)).join(", ");
    Err(Error::new(format!("--clock needs cycles, and {} has no timing table", target.name))
        .remedy(format!("leave it out, or choose one of {names}")))
}

/// The table to count by, if a run of this many instructions is to be traced.
pub fn timing(target: &Target, instructions: f64, hertz: Option<f64>) -> Option<Timing> {
    if target.timing.is_some() && hertz.is_none() && instructions > MOST_TRACED_INSTRUCTIONS {
        terminal::note("the cycles of so long a run take minutes to count; --clock counts them all the same");
        return None;
    }
    target.timing
}

/// The cycles of each kernel, or its instructions, from the build that marks them.
pub fn of_kernels(
    marked: &Executable,
    timing: Option<Timing>,
    model_name: &str,
    kernels: usize,
) -> Result<Vec<f64>> {
    let marker = format!("{model_name}_profile");
    let mut cycles =
        progress("tracing the kernels", || cycles::count(marked, timing, Some(&marker)))?.kernels;
    cycles.resize(kernels, 0);
    Ok(cycles.into_iter().map(|count| count as f64).collect())
}

pub fn total(executable: &Executable, timing: Option<Timing>) -> Result<u64> {
    Ok(progress("tracing", || cycles::count(executable, timing, None))?.total)
}

/// The rows that stand before the instructions.
pub fn rows(cycles: u64, hertz: Option<f64>) -> Vec<Vec<String>> {
    let mut rows = vec![vec!["cycles".into(), terminal::exact(cycles), "for one run".into()]];
    if let Some(hertz) = hertz {
        let milliseconds = format!("{:.3}", 1e3 * cycles as f64 / hertz);
        rows.push(vec!["time".into(), milliseconds, format!("ms at {} MHz", hertz / 1e6)]);
    }
    rows
}

pub fn caveat(cycles: Option<u64>) -> String {
    if cycles.is_some() { format!("{LEFT_OUT}\n\n") } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::clock;

    #[test]
    fn a_clock_is_read_as_people_write_it() {
        for text in ["80", "80MHz", "80 mhz", "80M", "80000000", "80e6", "80000kHz", "0.08GHz"] {
            assert_eq!(clock(text), Ok(80e6), "{text}");
        }
        for text in ["", "MHz", "0", "-80", "inf", "fast"] {
            assert!(clock(text).is_err(), "{text}");
        }
    }
}

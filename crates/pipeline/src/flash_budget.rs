//! Fits a program's constants into a flash budget, by putting as few of them behind tables as that takes.

use crate::options::Options;
use crate::stages::{checked, plan_in_ram};
use kilnc_codegen::MemoryPlan;
use kilnc_ir::{Error, Result};
use kilnc_opt::{Optimized, lookup_tables};

const STAGE: &str = "lookup tables";

pub fn fit(optimized: &Optimized, budget: u64, options: &Options) -> Result<MemoryPlan> {
    let fastest = plan_in_ram(optimized, options)?;
    let mut least = constant_bytes(optimized, &fastest, options)?;
    if least <= budget {
        return Ok(fastest);
    }
    // Where memory is spent for speed, the later passes make weights larger and give them more values.
    let spends_memory = options.back.target.spends_memory;
    let start = if spends_memory { &optimized.plain } else { &optimized.program };
    let lookups = lookup_tables::candidates(start);
    let mut count = 0;
    let mut excess = if spends_memory { 0 } else { least - budget };
    loop {
        while excess > 0 && count < lookups.len() {
            excess = excess.saturating_sub(lookups[count].saved_bytes);
            count += 1;
        }
        let smaller = Optimized {
            program: checked(lookup_tables::apply(start, &lookups[..count]), STAGE)?,
            plain: checked(lookup_tables::apply(&optimized.plain, &lookups[..count]), STAGE)?,
            removed: optimized.removed,
            sliding: Default::default(),
        };
        let plan = plan_in_ram(&smaller, options)?;
        // Schedules pad and repeat some constants, so only the C shows what a table has saved.
        let bytes = constant_bytes(optimized, &plan, options)?;
        if bytes <= budget {
            return Ok(plan);
        }
        least = least.min(bytes);
        if count == lookups.len() {
            return Err(refusal(budget, least, lookups.is_empty()));
        }
        excess = bytes - budget;
    }
}

fn constant_bytes(optimized: &Optimized, plan: &MemoryPlan, options: &Options) -> Result<u64> {
    let without_elements = kilnc_codegen::Options { truncate_weights_after: Some(0), ..options.back.clone() };
    let report = kilnc_codegen::generate(&optimized.program, plan, &without_elements)?.report;
    Ok(report.embedded_weight_bytes + report.external_weight_bytes)
}

fn refusal(budget: u64, least: u64, has_no_tables: bool) -> Error {
    let mut error = Error::new(format!("the constants do not fit in {budget} bytes of flash"));
    if has_no_tables {
        error = error.note("no weights have so few distinct values that a table would make them smaller");
    }
    error.remedy(format!(
        "the least that fits is --flash-budget {least}; cluster or quantise the weights for less"
    ))
}

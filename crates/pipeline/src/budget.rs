//! Fits a program into a RAM budget: the fastest way to stream it whose arena and stack are small enough.

use crate::options::Options;
use crate::stages::{checked, memory_plan};
use kilnc_codegen::MemoryPlan;
use kilnc_ir::{Error, Program, Result};
use kilnc_opt::{Optimized, by_rows};
use std::cmp::min_by_key;

/// Estimates leave out scratch memory, so the smallest few choices are always tried.
const ALWAYS_TRIED: usize = 4;
const NODES_SHOWN: usize = 8;

/// The name of this step among the passes.
pub const PASS: &str = "stream";

pub fn fit(optimized: &Optimized, fastest: MemoryPlan, budget: u64, options: &Options) -> Result<MemoryPlan> {
    match fastest.ram_bytes() {
        None => {
            return Err(Error::new("--ram-budget needs a bound on every open dimension")
                .remedy("give --max-dim or --input-dim"));
        }
        Some(bytes) if bytes <= budget => return Ok(fastest),
        Some(_) => {}
    }
    let mut smallest = fastest;
    if options.back.target.leaner().is_some() {
        smallest = plan_within(&optimized.program, budget, options)?;
        if smallest.ram_bytes() <= Some(budget) {
            return Ok(smallest);
        }
    }
    // The rewrites for speed take memory.
    let whole = plan_within(&optimized.plain, budget, options)?;
    if whole.ram_bytes() <= Some(budget) {
        return Ok(whole);
    }
    let choices = by_rows::choices(&optimized.plain, options.back.io_in_arena);
    let last_few = choices.len().saturating_sub(ALWAYS_TRIED);
    for (position, choice) in choices.iter().enumerate() {
        if choice.estimated_bytes > budget && position < last_few {
            continue;
        }
        let streamed = checked(by_rows::run_by_rows(&optimized.plain, &choice.chains), PASS)?;
        let mut plan = plan_within(&streamed, budget, options)?;
        if plan.ram_bytes() <= Some(budget) {
            options.dump(PASS, &streamed);
            plan.take_macs_from(&whole);
            return Ok(plan);
        }
        smallest = min_by_key(smallest, plan, MemoryPlan::ram_bytes);
    }
    Err(refusal(&min_by_key(whole, smallest, MemoryPlan::ram_bytes), budget))
}

/// The bodies with vectors of `portable` take more stack, so they are kept only where the budget has room for it.
fn plan_within(program: &Program, budget: u64, options: &Options) -> Result<MemoryPlan> {
    let Some(target) = options.back.target.leaner() else {
        return memory_plan(program, options);
    };
    let scalar = MemoryPlan::new(program, &kilnc_codegen::Options { target, ..options.back.clone() })?;
    if scalar.ram_bytes() > Some(budget) {
        return Ok(scalar);
    }
    let with_vectors = memory_plan(program, options)?;
    Ok(if with_vectors.ram_bytes() <= Some(budget) { with_vectors } else { scalar })
}

fn refusal(smallest: &MemoryPlan, budget: u64) -> Error {
    let least = smallest.ram_bytes().unwrap_or_default();
    let stack = smallest.stack_bytes;
    let at_peak = smallest.peak().into_iter().take(NODES_SHOWN);
    let names: Vec<String> =
        at_peak.map(|node| format!("{} {:?}", node.operator.escape_debug(), node.name)).collect();
    let mut error = Error::new(format!("the model does not fit in {budget} bytes of RAM"));
    if !names.is_empty() {
        error = error.note(format!("the peak is at {}", names.join(", ")));
    }
    error.remedy(format!(
        "the least that fits is --ram-budget {least} ({} of arena and {stack} of stack)",
        least - stack
    ))
}

//! Fits a program into a RAM budget: the fastest way to stream it whose arena and stack are small enough.

use crate::options::Options;
use crate::stages::{checked, memory_plan};
use kilnc_codegen::MemoryPlan;
use kilnc_ir::{Error, Program, Result};
use kilnc_opt::{Optimized, by_rows};
use std::cmp::min_by_key;

const NODES_SHOWN: usize = 8;
/// For a larger program, the search for chains takes longer than compiling does.
const MOST_NODES_FOR_ADVICE: usize = 128;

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
    for choice in by_rows::choices(&optimized.plain, options.back.io_in_arena) {
        // Estimates leave out scratch memory, so the smallest few choices are always tried.
        if choice.estimated_bytes > budget && !choice.is_near_least {
            continue;
        }
        let streamed = checked(choice.apply(&optimized.plain), PASS)?;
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

/// A budget that the smallest way to stream the program meets, where that is quick to find.
pub fn low_budget(optimized: &Optimized, options: &Options) -> Option<u64> {
    if optimized.plain.nodes.len() > MOST_NODES_FOR_ADVICE {
        return None;
    }
    let smallest = by_rows::choices(&optimized.plain, options.back.io_in_arena).pop()?;
    let streamed = checked(smallest.apply(&optimized.plain), PASS).ok()?;
    plan_within(&streamed, 0, options).ok()?.ram_bytes()
}

/// The vectors of `portable` and the large tiles of a Cortex-M4 are kept only where the budget has room for them.
fn plan_within(program: &Program, budget: u64, options: &Options) -> Result<MemoryPlan> {
    let Some(target) = options.back.target.leaner() else {
        return memory_plan(program, options);
    };
    let mut lean_options = kilnc_codegen::Options { target, ..options.back.clone() };
    if !options.back.target.chooses_by_macros() {
        // Stored schedules are for the usual tiles.
        lean_options.schedules = Default::default();
    }
    let lean = MemoryPlan::new(program, &lean_options)?;
    if lean.ram_bytes() > Some(budget) {
        return Ok(lean);
    }
    let usual = memory_plan(program, options)?;
    Ok(if usual.ram_bytes() <= Some(budget) { usual } else { lean })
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

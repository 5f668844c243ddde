//! Fits a program into a RAM budget: the fastest way to stream it whose arena and stack are small enough.

use crate::options::Options;
use crate::stages::{checked, memory_plan};
use kilnc_codegen::MemoryPlan;
use kilnc_ir::{Error, Result};
use kilnc_opt::{Optimized, stream};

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
    // The rewrites for speed take memory.
    let whole = std::cmp::min_by_key(fastest, memory_plan(&optimized.plain, options)?, MemoryPlan::ram_bytes);
    if whole.ram_bytes() <= Some(budget) {
        return Ok(whole);
    }
    let (choices, mut smallest) =
        (stream::choices(&optimized.plain, options.back.io_in_arena), None::<MemoryPlan>);
    let last_few = choices.len().saturating_sub(ALWAYS_TRIED);
    for (_, choice) in
        choices.iter().enumerate().filter(|(n, choice)| choice.estimated_bytes <= budget || *n >= last_few)
    {
        let streamed = checked(stream::stream(&optimized.plain, &choice.chains), PASS)?;
        let mut plan = memory_plan(&streamed, options)?;
        if plan.ram_bytes() <= Some(budget) {
            options.dump(PASS, &streamed);
            plan.limit_macs_by(&whole);
            return Ok(plan);
        } else if plan.ram_bytes() < smallest.as_ref().unwrap_or(&whole).ram_bytes() {
            smallest = Some(plan);
        }
    }
    Err(refusal(&smallest.unwrap_or(whole), budget))
}

fn refusal(smallest: &MemoryPlan, budget: u64) -> Error {
    let (least, stack) = (smallest.ram_bytes().unwrap_or_default(), smallest.stack_bytes);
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

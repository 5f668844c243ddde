//! Fits a program into a RAM budget: the fastest way to stream it whose arena and stack are small enough.

use super::{ArenaPlan, Layout};
use crate::{Error, Options};
use kilnc_ir::Program;
use std::collections::BTreeMap;

/// Estimates leave out scratch memory, so the smallest few choices are always tried.
const ALWAYS_TRIED: usize = 4;

pub fn fit(program: &Program, options: &Options, plain: Layout, budget: u64) -> Result<Layout, Error> {
    match plain.ram_bytes() {
        None => {
            return Err(Error(
                "--ram-budget needs a bound on every open dimension; give --max-dim or --input-dim".into(),
            ));
        }
        Some(bytes) if bytes <= budget => return Ok(plain),
        Some(_) => {}
    }
    let macs: BTreeMap<_, _> = plain
        .module
        .kernels
        .iter()
        .map(|kernel| (kernel.origins.clone(), kernel.macs.clone()))
        .filter(|(_, macs)| !macs.is(0))
        .collect();
    let (choices, mut smallest) = (kilnc_opt::stream::choices(program, options.io_in_arena), plain);
    let last_few = choices.len().saturating_sub(ALWAYS_TRIED);

    for (_, choice) in
        choices.iter().enumerate().filter(|(n, choice)| choice.estimated_bytes <= budget || *n >= last_few)
    {
        let mut layout = Layout::new(&kilnc_opt::stream::stream(program, &choice.chains), options)?;

        if layout.ram_bytes() <= Some(budget) {
            // A streamed layer sits out some steps, which a count by trips does not see.
            for kernel in layout.module.kernels.iter_mut().filter(|kernel| !kernel.macs.is(0)) {
                kernel.macs =
                    macs.get(&kernel.origins).map_or(kernel.macs.clone(), |whole| kernel.macs.least(whole));
            }
            return Ok(layout);
        } else if layout.ram_bytes() < smallest.ram_bytes() {
            smallest = layout;
        }
    }
    Err(refusal(&smallest, budget))
}

fn refusal(smallest: &Layout, budget: u64) -> Error {
    const NODES_SHOWN: usize = 8;
    let Layout { module, plan: ArenaPlan::Fixed { total_bytes, .. }, stack_bytes } = smallest else {
        unreachable!("a plan without a size was refused earlier")
    };
    let alive = |step: usize| -> u64 {
        let lifetimes =
            module.temporaries.iter().filter(|lifetime| (lifetime.first..=lifetime.last).contains(&step));
        lifetimes.map(|lifetime| lifetime.greatest_bytes()).sum()
    };
    let peak = module.kernels.iter().map(|kernel| alive(kernel.step)).max().unwrap_or(0);
    let at_peak =
        module.kernels.iter().filter(|kernel| alive(kernel.step) == peak).flat_map(|kernel| &kernel.origins);
    let names: Vec<String> = at_peak
        .take(NODES_SHOWN)
        .map(|node| format!("{} {:?}", node.operator.escape_debug(), node.name))
        .collect();
    let place =
        if names.is_empty() { String::new() } else { format!("; the peak is at {}", names.join(", ")) };
    Error(format!(
        "the model does not fit in {budget} bytes of RAM. The least that fits is --ram-budget {} \
         ({total_bytes} of arena and {stack_bytes} of stack){place}",
        total_bytes + stack_bytes
    ))
}

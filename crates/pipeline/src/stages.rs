//! The stages from a model to C. The IR is verified after each, and a panic in any becomes an error.

use crate::entries::{self, Entry};
use crate::model::Model;
use crate::options::Options;
use kilnc_codegen::{Generated, MemoryPlan};
use kilnc_ir::{Error, Reason, Result};
use kilnc_ir::{Program, VerifyError};
use kilnc_nn::Lowered;
use kilnc_opt::{IdleWeights, Optimized};

/// Expressions and subgraphs are walked recursively, to a depth that the front end limits. Only the pages that
/// are touched cost memory.
const STACK_BYTES: usize = 256 << 20;

/// Runs work that builds IR, which cannot leave the thread.
pub fn guarded<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(|cause| Error::system(format!("cannot start a thread: {cause}")))?
            .join()
            .unwrap_or_else(|panic| {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Err(Error::internal(text.unwrap_or("an invariant is broken")))
            })
    })
}

/// Lowers a model as the only entry, and also gives the warnings.
pub fn lower(model: &Model, options: &Options) -> Result<(Program, Vec<Error>)> {
    let mut lowered = entries::lower(&[Entry::main(model)], options)?;
    Ok((lowered.entries.remove(0).item, lowered.warnings))
}

/// The program with all its ports, under the flags that concern it.
pub(crate) fn lower_alone(model: &Model, flags: &kilnc_nn::Options, options: &Options) -> Result<Lowered> {
    let lowered = model.check_names(flags).and_then(|()| model.check_separate_dims(flags));
    let lowered = lowered.and_then(|()| model.front_end.lower(flags, &options.custom));
    let lowered = lowered.map_err(|error| match error.reason() {
        Some(Reason::UnboundedSize) => crate::unbounded::explained(error, model, flags, options),
        _ => error,
    });
    let mut lowered =
        lowered.map_err(|error| model.path.iter().fold(error, |error, path| error.in_file(path)))?;
    if flags.rounds_every_half {
        kilnc_opt::round_half_sums(&mut lowered.program.nodes);
    }
    if options.wide_sums {
        kilnc_opt::widen_sums(&mut lowered.program.nodes);
    }
    Ok(lowered)
}

pub fn optimize(program: Program, options: &Options) -> Result<Optimized> {
    let target = options.back.target;
    let choices = kilnc_opt::Options {
        fixed_point: options
            .requantize
            .map_or(target.prefers_fixed_point, |how| how != crate::Requantization::Float),
        idle_weights: if options.back.replaceable_weights { IdleWeights::Keep } else { options.idle_weights },
        numbers: options.front.numbers,
        winograd: !options.avoids_winograd,
        threads: options.back.threads,
        spends_memory: target.spends_memory,
        lanes: target.lanes,
        may_lack_byte_dot: target.byte_dot_test.is_some(),
        cache_bytes: target.caches_or_typical().second_bytes,
        block_dots: target.dots.iter().filter(|dot| dot.is_for_blocks()).map(|dot| dot.types).collect(),
        dots: target.dots.iter().filter(|dot| !dot.is_for_blocks()).map(|dot| dot.types).collect(),
    };
    kilnc_opt::optimize(program, &choices, &mut |pass, program| options.dump(pass, program))
        .map_err(|invalid| invalid_ir(invalid.pass, invalid.cause))
}

pub fn memory_plan(program: &Program, options: &Options) -> Result<MemoryPlan> {
    MemoryPlan::new(program, &options.back)
}

/// Schedules the program, within any budget.
pub fn plan(optimized: &Optimized, options: &Options) -> Result<MemoryPlan> {
    match options.flash_budget {
        Some(bytes) => crate::flash_budget::fit(optimized, bytes, options),
        None => plan_in_ram(optimized, options),
    }
}

pub(crate) fn plan_in_ram(optimized: &Optimized, options: &Options) -> Result<MemoryPlan> {
    let fastest = memory_plan(&optimized.program, options)?;
    match options.ram_budget {
        Some(bytes) => crate::budget::fit(optimized, fastest, bytes, options),
        None => Ok(fastest),
    }
}

pub fn generate(optimized: &Optimized, options: &Options) -> Result<Generated> {
    kilnc_codegen::generate(&optimized.program, &plan(optimized, options)?, &options.back)
}

pub fn checked(program: Program, stage: &str) -> Result<Program> {
    kilnc_ir::verify(&program).map_err(|cause| invalid_ir(stage, cause))?;
    Ok(program)
}

fn invalid_ir(stage: &str, cause: VerifyError) -> Error {
    Error::internal(format!("invalid IR after {stage}: {cause}"))
}

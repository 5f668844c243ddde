//! The stages from a model to C. The IR is verified after each, and a panic in any becomes an error.

use crate::error::{Error, Result};
use crate::options::Options;
use kilnc_codegen::Generated;
use kilnc_ir::Program;
use kilnc_onnx::Model;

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

/// Also gives the warnings.
pub fn lower(model: &Model, options: &Options) -> Result<(Program, Vec<String>)> {
    let mut lowered = kilnc_onnx::lower_with(model, &options.front, Some(&options.custom))?;
    if options.front.rounds_every_half {
        kilnc_opt::round_half_sums(&mut lowered.program.nodes);
    }
    if options.wide_sums {
        kilnc_opt::widen_sums(&mut lowered.program.nodes);
    }
    Ok((verified(lowered.program, "lowering")?, lowered.warnings.iter().map(ToString::to_string).collect()))
}

pub fn optimize(program: Program, options: &Options) -> Result<Program> {
    let is_small = options.back.target.is_microcontroller();
    let fixed_point = options.requantize.map_or(is_small, |choice| choice == crate::Requantization::Fixed);
    verified(kilnc_opt::optimize(program, &kilnc_opt::Options { fixed_point }), "optimisation")
}

pub fn generate(program: &Program, options: &Options) -> Result<Generated> {
    kilnc_codegen::generate(program, &options.back).map_err(Error::refused)
}

pub fn verified(program: Program, stage: &str) -> Result<Program> {
    kilnc_ir::verify(&program)
        .map_err(|cause| Error::internal(format!("invalid IR after {stage}: {cause}")))?;
    Ok(program)
}

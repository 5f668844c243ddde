//! Any bytes are refused, or compile all the way to C through valid IR.
#![no_main]

#[path = "../../crates/kilnc/tests/it/mutator.rs"]
mod mutator;

use kilnc_codegen::Target;
use kilnc_onnx::proto::{Message, ModelProto};
use kilnc_nn::{FrontEnd, NoCustomOps, Options};
use kilnc_onnx::Model;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| {
    let options = Options { max_extent: Some(6), ..Options::default() };
    let lowered =
        match Model::read(bytes.to_vec(), None).and_then(|model| model.lower(&options, &NoCustomOps)) {
            Ok(lowered) => lowered,
            Err(error) => return assert!(!error.to_string().contains('\x1b')),
        };
    kilnc_ir::verify(&lowered.program).unwrap();
    let target = &Target::all()[bytes.len() % Target::all().len()];
    let dots = target.dots.iter().filter(|dot| !dot.is_for_blocks()).map(|dot| dot.types).collect();
    let passes =
        kilnc_opt::Options { spends_memory: target.spends_memory, lanes: target.lanes, dots, ..Default::default() };
    let optimized = kilnc_opt::optimize(lowered.program, &passes, &mut |_, _| {}).unwrap();
    let streams = bytes.len().is_multiple_of(5).then(|| kilnc_opt::by_rows::choices(&optimized.plain, false).pop());
    let program = streams.flatten().map_or(optimized.program, |choice| choice.apply(&optimized.plain));
    let options = kilnc_codegen::Options { target, ..Default::default() };
    let plan = kilnc_codegen::MemoryPlan::new(&program, &options);
    let _ = plan.and_then(|plan| kilnc_codegen::generate(&program, &plan, &options));
});

// Most changes to bytes break the encoding, so half of the changes are made to the decoded model.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if let (0, Ok(mut model)) = (seed % 2, ModelProto::decode(&data[..size])) {
        let random = fastrand::Rng::with_seed(seed.into());
        mutator::Mutator { random, attributes: &Default::default(), used_huge: false }.model(&mut model);
        let changed = model.encode_to_vec();
        if changed.len() <= max_size {
            data[..changed.len()].copy_from_slice(&changed);
            return changed.len();
        }
    }
    fuzzer_mutate(data, size, max_size)
});

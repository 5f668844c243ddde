//! Any bytes are refused, or compile all the way to C through valid IR.
#![no_main]

#[path = "../../crates/kilnc/tests/it/mutator.rs"]
mod mutator;

use kilnc_codegen::Target;
use kilnc_onnx::proto::{Message, ModelProto};
use kilnc_onnx::{Model, Options};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| {
    let options = Options { max_extent: Some(6), ..Options::default() };
    let lowered =
        match Model::from_bytes(bytes.to_vec()).and_then(|model| kilnc_onnx::lower(&model, &options)) {
            Ok(lowered) => lowered,
            Err(error) => return assert!(!error.to_string().contains('\x1b')),
        };
    kilnc_ir::verify(&lowered.program).unwrap();
    let program = kilnc_opt::optimize(lowered.program, &Default::default());
    kilnc_ir::verify(&program).unwrap();
    let target = Target::ALL[bytes.len() % Target::ALL.len()];
    let ram_budget = bytes.len().is_multiple_of(5).then_some(2048);
    let _ = kilnc_codegen::generate(
        &program,
        &kilnc_codegen::Options { target, ram_budget, ..Default::default() },
    );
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

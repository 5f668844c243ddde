//! Any bytes are refused, or become valid IR.
#![no_main]

use kilnc_nn::{FrontEnd, NoCustomOps, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let model = kilnc_tflite::Model::read(bytes.to_vec().into());
    match model.and_then(|model| model.lower(&Options::default(), &NoCustomOps)) {
        Ok(lowered) => kilnc_ir::verify(&lowered.program).unwrap(),
        Err(error) => assert!(!error.to_string().contains('\x1b')),
    }
});

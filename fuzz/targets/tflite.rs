//! Any bytes are refused, or become valid IR: whole, by another signature, cut short, and out of a C array.
#![no_main]

use bytes::Bytes;
use kilnc_ir::Result;
use kilnc_nn::{FrontEnd, NoCustomOps, Options, Part};
use kilnc_tflite::{Model, c_array};

fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!error.to_string().contains('\x1b'))).ok()
}

/// Gives the model if it can be read, even if it cannot be lowered.
fn lower(bytes: &Bytes, part: &Part) -> Option<Model> {
    let model = accepted(Model::read_part(bytes.clone(), part))?;
    if let Some(lowered) = accepted(model.lower(&Options::default(), &NoCustomOps)) {
        kilnc_ir::verify(&lowered.program).unwrap();
    }
    Some(model)
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut bytes = Bytes::copy_from_slice(file);
    if c_array::is_text(file) {
        let Some(array) = accepted(c_array::find(file)).flatten() else { return };
        bytes = array.bytes.into();
    }
    let Some(mut model) = lower(&bytes, &Part::default()) else { return };
    if let Some(signature) = model.interface().other_signatures.pop() {
        lower(&bytes, &Part { signature: Some(signature), ..Part::default() });
    }
    let values = Vec::from_iter(model.expose_inner_values().into_keys());
    if values.len() > 1 {
        lower(&bytes, &Part { cut_at: vec![values[file.len() % values.len()].clone()], ..Part::default() });
    }
});

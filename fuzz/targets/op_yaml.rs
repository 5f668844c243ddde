//! Any YAML document is refused, or defines ops that can be printed.
#![no_main]

use kilnc_linalg::OpLibrary;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut library = OpLibrary::default();
    match library.add_source("fuzz.yaml", [b"--- !LinalgOpConfig\n", bytes].concat()) {
        Ok(()) => library.ops().iter().for_each(|op| assert!(!op.to_string().is_empty())),
        Err(error) => assert!(!error.to_string().contains('\x1b')),
    }
});

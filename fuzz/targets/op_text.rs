//! Any text is refused, or defines ops whose printed form reads back.
#![no_main]

use kilnc_linalg::OpLibrary;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut library = OpLibrary::default();
    match library.add_source("fuzz.ops", bytes) {
        Ok(()) => library
            .ops()
            .iter()
            .for_each(|op| OpLibrary::default().add_source("printed", op.to_string()).unwrap()),
        Err(error) => assert!(!error.to_string().contains('\x1b')),
    }
});

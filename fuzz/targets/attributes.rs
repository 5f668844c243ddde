//! Any text is refused, or is an attribute whose printed form reads back and prints the same.
#![no_main]

use kilnc_ir::attr::{Attribute, Plain};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<Plain>();
    if let Ok(attribute) = text.parse::<Attribute>() {
        let printed = attribute.to_string();
        assert_eq!(printed.parse::<Attribute>().unwrap().to_string(), printed);
    }
});

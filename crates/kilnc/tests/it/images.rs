//! ImageDecoder against Pillow. The interpreter has no decoders, so only the C runs.

use crate::cases;
use kilnc_conformance::{self as conformance, Executor};

#[test]
fn every_format_decodes_and_a_broken_file_gives_no_pixels() {
    let folder = cases::generate("image_cases.py", "");
    cases::assert_pass(&conformance::cases(folder.path()), &[Executor::Portable, Executor::Native]);
}

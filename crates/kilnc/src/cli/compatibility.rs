//! Flags of emx-onnx-cgen that mean nothing here. Each is accepted, with a note that says why.

use super::terminal;
use clap::Args;

#[derive(Args)]
pub struct InertFlags {
    #[arg(long, hide = true, value_name = "BYTES")]
    large_temp_threshold: Option<u64>,
    #[arg(long, hide = true)]
    replicate_ort_bugs: bool,
    #[arg(long, hide = true, overrides_with = "no_restrict_arrays")]
    restrict_arrays: bool,
    #[arg(long, hide = true)]
    no_restrict_arrays: bool,
    #[arg(long, hide = true, value_parser = ["simple", "fp32"])]
    fp16_accumulation_strategy: Option<String>,
}

impl InertFlags {
    pub fn explain(&self) {
        let overlap = "the entry point has no restrict qualifiers, and its buffers must not overlap";
        let notes = [
            (
                self.large_temp_threshold.is_some(),
                "--large-temp-threshold",
                "all temporaries lie in the arena",
            ),
            (self.replicate_ort_bugs, "--replicate-ort-bugs", "results follow the specification"),
            (self.restrict_arrays, "--restrict-arrays", overlap),
            (self.no_restrict_arrays, "--no-restrict-arrays", overlap),
            (
                self.fp16_accumulation_strategy.as_deref() == Some("simple"),
                "--fp16-accumulation-strategy simple",
                "float16 is always summed as float32",
            ),
        ];
        for (_, flag, reason) in notes.into_iter().filter(|note| note.0) {
            terminal::say(format!("note: {flag} has no effect: {reason}"));
        }
    }
}

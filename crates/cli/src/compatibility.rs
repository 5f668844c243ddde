//! Flags of emx-onnx-cgen that mean nothing here. Each is accepted, with a note that says why.

use crate::terminal;
use clap::Args;

#[derive(Args)]
pub struct InertFlags {
    #[arg(long, hide = true, value_name = "BYTES")]
    large_temp_threshold: Option<u64>,
    #[arg(long, hide = true)]
    replicate_ort_bugs: bool,
}

impl InertFlags {
    pub fn explain(&self) {
        let notes = [
            (
                self.large_temp_threshold.is_some(),
                "--large-temp-threshold",
                "all temporaries lie in the arena",
            ),
            (self.replicate_ort_bugs, "--replicate-ort-bugs", "results follow the specification"),
        ];
        for (_, flag, reason) in notes.into_iter().filter(|note| note.0) {
            terminal::note(format!("{flag} has no effect: {reason}"));
        }
    }
}

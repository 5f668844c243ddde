//! State between calls: making it of a program's ports, and the passes that let a call do only what is new.

mod append;
mod carry;
mod checks;
mod declare;
mod scaled_cache;
mod slide;

pub(crate) use append::append_in_place;
pub use carry::{Link, OpenAxis, carry};
pub(crate) use checks::run_checks_first;
pub use declare::{described, find, share, tensor, window};
pub(crate) use scaled_cache::unscale_caches;
pub(crate) use slide::slide_windows;
pub use slide::{SlideReport, WholeLayer};

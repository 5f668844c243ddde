//! Turns one Compute, Update or Kernel node into loop IR. It recognises no operator.
//!
//! `node` makes nests over flat arrays. For each, `choose` takes a [`Schedule`] from the user's `file` or from
//! `search`, which compares the tiles of every `microkernel` by their `cost`. Then `apply` emits the loops, and the
//! microkernel each `tile`.
//!
//! A module uses only those listed before it.

mod nest;

mod stretches;
mod value;

mod cost;
mod hook_pieces;
mod loop_levels;
mod text;
mod tile;

mod microkernel;

mod apply;
mod search;

mod key;
mod miss;

mod file;

mod choose;

mod sequential;

mod node;

#[cfg(test)]
mod tests;

pub use choose::{NestReport, Tuning};
pub use file::{Change, Schedules};
pub use key::Key;
pub use microkernel::PackedTable;
pub use node::{Scheduled, schedule, schedule_level};
pub use search::Candidate;
pub use value::Schedule;

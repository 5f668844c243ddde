//! Takes a model and [`Options`] to C, and writes the files. The `kilnc` library and the command both stand on it.

pub mod bindings;
pub mod budget;
pub mod cleanup;
mod compiled;
mod custom;
pub mod entries;
mod flash_budget;
pub mod model;
mod options;
pub mod output;
pub mod report;
pub mod stages;
pub mod state;
mod target_list;
mod unbounded;

pub use compiled::Compiled;
pub use kilnc_opt::IdleWeights;
pub use options::{Options, Requantization, image_libraries};
pub use target_list::{weight_file_ending, with_each_target};

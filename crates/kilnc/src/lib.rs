//! Compiles ONNX and TFLite models to plain C with no runtime and no heap.
//!
//! ```no_run
//! use kilnc::{Options, Target};
//!
//! let options = Options::new().model_name("digits").target(Target::Native).input_dim("batch", 1);
//! kilnc::compile("model.onnx", &options)?.write("generated/digits.c")?;
//! # Ok::<(), kilnc::Error>(())
//! ```
//!
//! In a build script, turn off the default feature `cli`: only the command needs it.

#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod budget;
mod cleanup;
mod compiled;
mod custom;
mod model;
pub mod ops;
mod options;
mod output;
mod pipeline;
mod report;
mod state;

// The command's own parts, which its binary, tests and developer tools share. They are no public API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod conformance;
#[cfg(feature = "cli")]
mod host;

pub use compiled::{Compiled, compile, compile_bytes};
pub use kilnc_ir::{Error, ErrorKind};
pub use options::{Options, Requantization, Target};

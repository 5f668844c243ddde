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

mod compiled;
pub mod ops;
mod options;
pub mod report;

pub use compiled::{Compiled, compile, compile_bytes, compile_entries};
pub use kilnc_codegen::TargetName as Target;
pub use kilnc_ir::{Error, ErrorKind};
pub use kilnc_pipeline::Requantization;
pub use options::Options;

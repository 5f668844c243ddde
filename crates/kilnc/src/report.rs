//! What a compilation made, from [`Compiled::typed_report`](crate::Compiled::typed_report).
//!
//! ```no_run
//! let compiled = kilnc::compile("model.onnx", &kilnc::Options::new())?;
//! if let Some(bytes) = compiled.typed_report().arena_bytes {
//!     println!("cargo::rustc-env=ARENA_BYTES={bytes}");
//! }
//! # Ok::<(), kilnc::Error>(())
//! ```

pub use kilnc_pipeline::report::types::*;

//! Runs folders in ONNX's test-data layout, in process, for the tests and for `main.rs`.
//!
//! An [`Executor`] stands for one or more setups: a target with a way to run it. The cases that share a setup are
//! built as one C program, since most of a small build goes to headers, the driver, the link and the emulator's start.

mod case;
mod executor;
mod pack;
mod run;
mod setup;
mod turn;

pub use case::{cases, name};
pub use executor::Executor;
pub use run::{Run, Verdict, failures};
pub use turn::Turn;

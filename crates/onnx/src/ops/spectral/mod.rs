//! Fourier transforms and their windows.

pub mod signal;

pub const TABLES: &[&[super::Operator]] = &[signal::OPERATORS];

//! Branches, loops, sequences and optionals.

pub mod container;
pub mod control;

pub const TABLES: &[&[super::Operator]] = &[container::OPERATORS, control::OPERATORS];

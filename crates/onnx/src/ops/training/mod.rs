//! Losses, gradients and optimisers.

pub mod gradient;
pub mod losses;
pub mod optimizers;

pub const TABLES: &[&[super::Operator]] = &[gradient::OPERATORS, losses::OPERATORS, optimizers::OPERATORS];

//! The layers of neural networks.

pub mod batch_norm;
pub mod conv;
pub mod dropout;
pub mod normalization;
pub mod pool;
pub mod recurrent;
pub mod window;

pub const TABLES: &[&[super::Operator]] = &[
    batch_norm::OPERATORS,
    conv::OPERATORS,
    dropout::OPERATORS,
    normalization::OPERATORS,
    pool::OPERATORS,
    recurrent::OPERATORS,
];

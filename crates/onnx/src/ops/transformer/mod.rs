//! Attention, and what transformers have around it.

pub mod attention;
pub mod fused_attention;
pub mod fused_norms;
pub mod group_query;
pub mod rotary;
pub mod token_mixers;

pub const TABLES: &[&[super::Operator]] = &[
    attention::OPERATORS,
    fused_attention::OPERATORS,
    fused_norms::OPERATORS,
    group_query::OPERATORS,
    rotary::OPERATORS,
    token_mixers::OPERATORS,
];

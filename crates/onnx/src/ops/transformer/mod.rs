//! Attention, and what transformers have around it.

pub mod attention;
mod cache_format;
mod cache_rows;
pub mod decoding;
pub mod experts;
pub mod fused_attention;
pub mod fused_norms;
pub mod gates;
pub mod group_query;
pub mod ngram_hashes;
pub mod packed_sequences;
pub mod rotary;
pub mod token_mixers;

pub const TABLES: &[&[super::Operator]] = &[
    attention::OPERATORS,
    decoding::OPERATORS,
    experts::OPERATORS,
    gates::OPERATORS,
    ngram_hashes::OPERATORS,
    packed_sequences::OPERATORS,
    fused_attention::OPERATORS,
    fused_norms::OPERATORS,
    group_query::OPERATORS,
    rotary::OPERATORS,
    token_mixers::OPERATORS,
];

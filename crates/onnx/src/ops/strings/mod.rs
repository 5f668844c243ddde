//! Operators on text.

pub mod hashing;
pub mod ngrams;
pub mod number_text;
pub mod regex;
pub mod text;
pub mod tokenizer;

pub const TABLES: &[&[super::Operator]] =
    &[ngrams::OPERATORS, hashing::OPERATORS, regex::OPERATORS, text::OPERATORS, tokenizer::OPERATORS];

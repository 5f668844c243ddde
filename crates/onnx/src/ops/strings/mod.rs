//! Operators on text.

pub mod ngrams;
pub mod number_text;
pub mod regex;
pub mod text;
pub mod tokenizer;

pub const TABLES: &[&[super::Operator]] =
    &[ngrams::OPERATORS, regex::OPERATORS, text::OPERATORS, tokenizer::OPERATORS];

//! Operators that make, move and choose elements.

pub mod constant;
pub mod gather;
pub mod ordering;
pub mod pad;
pub mod rearrange;
pub mod reshape;
pub mod reverse_sequence;
pub mod scatter;
pub mod selection;
pub mod slice;

pub const TABLES: &[&[super::Operator]] = &[
    constant::OPERATORS,
    gather::OPERATORS,
    pad::OPERATORS,
    rearrange::OPERATORS,
    reshape::OPERATORS,
    reverse_sequence::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    slice::OPERATORS,
];

//! Operators on images and boxes.

pub mod crops;
pub mod image;
pub mod regions;
pub mod resize;
pub mod sampling;
pub mod suppression;

pub const TABLES: &[&[super::Operator]] = &[
    image::OPERATORS,
    crops::OPERATORS,
    regions::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    suppression::OPERATORS,
];

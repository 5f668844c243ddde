//! Operators on images and boxes.

pub mod image;
pub mod regions;
pub mod resize;
pub mod sampling;
pub mod suppression;

pub const TABLES: &[&[super::Operator]] =
    &[image::OPERATORS, regions::OPERATORS, resize::OPERATORS, sampling::OPERATORS, suppression::OPERATORS];

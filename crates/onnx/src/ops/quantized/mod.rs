//! Operators on quantised and packed values.

pub mod block_weights;
pub mod pack;
pub mod packed_blocks;
pub mod quantize;
pub mod quantized_layers;
pub mod quantized_products;

pub const TABLES: &[&[super::Operator]] = &[
    block_weights::OPERATORS,
    pack::OPERATORS,
    packed_blocks::OPERATORS,
    quantize::OPERATORS,
    quantized_layers::OPERATORS,
    quantized_products::OPERATORS,
];

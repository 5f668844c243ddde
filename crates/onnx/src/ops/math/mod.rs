//! Arithmetic, reductions and products.

pub mod activation;
pub mod arithmetic;
pub mod cast;
pub mod cumulative;
pub mod determinant;
pub mod einsum;
pub mod inverse;
pub mod matmul;
pub mod random;
pub mod reduce;
pub mod softmax;

pub const TABLES: &[&[super::Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    cast::OPERATORS,
    cumulative::OPERATORS,
    determinant::OPERATORS,
    einsum::OPERATORS,
    inverse::OPERATORS,
    matmul::OPERATORS,
    random::OPERATORS,
    reduce::OPERATORS,
    softmax::OPERATORS,
];

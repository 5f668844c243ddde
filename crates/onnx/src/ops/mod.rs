//! The lowerings, a file for each family of operators.
//!
//! A family is a table of rows, each naming a function that builds IR. Before it is called, the node has been
//! checked against its schema. To add a family, write the file and add it to the two lists below.

pub mod activation;
pub mod arithmetic;
pub mod attention;
pub mod batch_norm;
pub mod block_weights;
pub mod cast;
pub mod constant;
pub mod container;
pub mod control;
pub mod conv;
pub mod cumulative;
pub mod determinant;
pub mod dropout;
pub mod einsum;
mod fft;
pub mod fused_attention;
pub mod fused_norms;
pub mod gather;
pub mod gradient;
pub mod group_query;
mod image;
pub mod losses;
pub mod matmul;
pub mod ml;
pub mod ngrams;
pub mod normalization;
pub mod number_text;
pub mod optimizers;
mod ordering;
pub mod pack;
pub mod packed_blocks;
pub mod pad;
pub mod pool;
pub mod quantize;
pub mod quantized_layers;
pub mod quantized_products;
pub mod random;
pub mod rearrange;
pub mod recurrent;
pub mod reduce;
pub mod regex;
pub mod regions;
pub mod reshape;
pub mod resize;
pub mod reverse_sequence;
pub mod rotary;
pub mod sampling;
pub mod scatter;
pub mod selection;
pub mod signal;
pub mod slice;
pub mod softmax;
pub mod suppression;
#[cfg(test)]
mod table;
pub mod text;
pub mod token_mixers;
pub mod tokenizer;
pub mod window;

use crate::Result;
use crate::lower::{Context, Outputs};
use crate::model::Node;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

const FAMILIES: &[&[Operator]] = &[
    // One a line.
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    batch_norm::OPERATORS,
    block_weights::OPERATORS,
    cast::OPERATORS,
    constant::OPERATORS,
    container::OPERATORS,
    control::OPERATORS,
    conv::OPERATORS,
    cumulative::OPERATORS,
    determinant::OPERATORS,
    dropout::OPERATORS,
    einsum::OPERATORS,
    fused_attention::OPERATORS,
    group_query::OPERATORS,
    fused_norms::OPERATORS,
    gather::OPERATORS,
    gradient::OPERATORS,
    image::OPERATORS,
    losses::OPERATORS,
    matmul::OPERATORS,
    ml::OPERATORS,
    ngrams::OPERATORS,
    normalization::OPERATORS,
    optimizers::OPERATORS,
    pack::OPERATORS,
    packed_blocks::OPERATORS,
    pad::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    quantized_layers::OPERATORS,
    quantized_products::OPERATORS,
    random::OPERATORS,
    rearrange::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    regex::OPERATORS,
    regions::OPERATORS,
    reshape::OPERATORS,
    resize::OPERATORS,
    reverse_sequence::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    signal::OPERATORS,
    slice::OPERATORS,
    softmax::OPERATORS,
    suppression::OPERATORS,
    text::OPERATORS,
    token_mixers::OPERATORS,
    tokenizer::OPERATORS,
];

/// What most families use.
mod prelude {
    pub(super) use super::{Operator, op};
    pub(super) use crate::lower::*;
    pub(super) use crate::types::{DataType, list};
    pub(super) use crate::{Error, Result, bail, ensure};
    pub(super) use kilnc_ir::{BinaryOp, Elem, Expr, Index, Scalar, Status, Tensor, UnaryOp, Value, Write};
    pub(super) use kilnc_ir::{at, fold, reduce, shape, sum};
}

pub struct Operator {
    pub domain: &'static str,
    pub name: &'static str,
    pub opsets: RangeInclusive<i64>,
    pub(crate) lower: fn(&mut Context) -> Result<Outputs>,
    pub(crate) moves_strings: bool,
}

/// A row for every opset of the default domain.
const fn op(name: &'static str, lower: fn(&mut Context) -> Result<Outputs>) -> Operator {
    Operator { domain: "", name, opsets: 1..=i64::MAX, lower, moves_strings: false }
}

impl Operator {
    pub const fn domain(self, domain: &'static str) -> Operator {
        Operator { domain, ..self }
    }

    pub const fn opsets(self, opsets: RangeInclusive<i64>) -> Operator {
        Operator { opsets, ..self }
    }

    /// For an operator whose outputs only hold its inputs' elements, or zeros: it sees strings as numbers.
    pub const fn moves_strings(self) -> Operator {
        Operator { moves_strings: true, ..self }
    }
}

/// Whether an operator's float results have the type of its first input, whatever float types the others have.
pub(crate) fn is_arithmetic(operator: &Operator) -> bool {
    const ARITHMETIC: &[&[Operator]] = &[
        activation::OPERATORS,
        arithmetic::OPERATORS,
        conv::OPERATORS,
        matmul::OPERATORS,
        pool::OPERATORS,
        reduce::OPERATORS,
        softmax::OPERATORS,
    ];
    ARITHMETIC.iter().copied().flatten().any(|row| (row.domain, row.name) == (operator.domain, operator.name))
}

pub fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub fn find(node: &Node) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        all().for_each(|operator| by_name.entry(operator.name).or_default().push(operator));
        by_name
    });
    let mut rows = BY_NAME.get(node.op_type.as_str())?.iter().copied();
    rows.find(|operator| operator.domain == node.domain && operator.opsets.contains(&node.opset))
}

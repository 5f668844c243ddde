//! The lowerings, a folder for each family of operators.
//!
//! A file has a table of rows, each naming a function that builds IR. Before it is called, the node has been
//! checked against its schema. To add a file, list it in its family's `mod.rs`.

mod dialects;
mod flow;
mod layers;
mod math;
mod ml;
mod movement;
mod quantized;
mod spectral;
mod strings;
#[cfg(test)]
mod table;
mod training;
mod transformer;
mod vision;

use crate::Result;
use crate::lower::{Context, Outputs};
use crate::model::Node;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

const FAMILIES: &[&[&[Operator]]] = &[
    dialects::TABLES,
    flow::TABLES,
    layers::TABLES,
    math::TABLES,
    movement::TABLES,
    quantized::TABLES,
    spectral::TABLES,
    strings::TABLES,
    training::TABLES,
    transformer::TABLES,
    vision::TABLES,
    &[ml::OPERATORS],
];

/// What most families use.
mod prelude {
    pub(super) use super::{Operator, op};
    pub(super) use crate::lower::*;
    pub(super) use crate::types::{DataType, list};
    pub(super) use crate::{Error, Result, bail, bail_on_shapes, ensure, ensure_shapes};
    pub(super) use kilnc_ir::{BinaryOp, Elem, Expr, Index, Scalar, Status, Tensor, UnaryOp, Value, Write};
    pub(super) use kilnc_ir::{at, fold, reduce, shape, sum};
    pub(super) use kilnc_nn::{
        Along, Channels, Convolution, Grouping, Product, Window, WindowAxis, convolve_transposed,
        dequantized, extreme_position, log_softmax, saturated, softmax,
    };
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
        math::activation::OPERATORS,
        math::arithmetic::OPERATORS,
        layers::conv::OPERATORS,
        math::matmul::OPERATORS,
        layers::pool::OPERATORS,
        math::reduce::OPERATORS,
        math::softmax::OPERATORS,
    ];
    ARITHMETIC.iter().copied().flatten().any(|row| (row.domain, row.name) == (operator.domain, operator.name))
}

pub fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten().copied().flatten()
}

pub fn find(node: &Node) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for operator in all() {
            by_name.entry(operator.name).or_default().push(operator);
        }
        by_name
    });
    let mut rows = BY_NAME.get(node.op_type.as_str())?.iter().copied();
    rows.find(|operator| operator.domain == node.domain && operator.opsets.contains(&node.opset))
}

//! The operators of StableHLO that LiteRT runs. Their elements are plain numbers, whatever scales they carry.

pub mod indexing;
pub mod windows;

use super::arithmetic::plain;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    any_size("STABLEHLO_ADD", "Add", |cx| elementwise(cx, BinaryOp::Add)),
    any_size("STABLEHLO_AND", "BitwiseAnd", |cx| elementwise(cx, BinaryOp::And)),
    any_size("STABLEHLO_COMPOSITE", "", composite),
    any_size("STABLEHLO_MAXIMUM", "Max", |cx| elementwise(cx, BinaryOp::Max)),
    any_size("STABLEHLO_MINIMUM", "Min", |cx| elementwise(cx, BinaryOp::Min)),
    any_size("STABLEHLO_MULTIPLY", "Mul", |cx| elementwise(cx, BinaryOp::Mul)),
];

/// The operation that stands for `op` on this type. A sum of bools is their disjunction.
fn operation_on(elem: Elem, op: BinaryOp) -> Result<BinaryOp> {
    let op = match (elem, op) {
        (Elem::Bool, BinaryOp::Add | BinaryOp::Max) => BinaryOp::Or,
        (Elem::Bool, BinaryOp::Mul | BinaryOp::Min) => BinaryOp::And,
        _ => op,
    };
    ensure!(op.accepts(elem.arithmetic()), "the operation does not take {elem}");
    Ok(op)
}

fn elementwise(cx: &mut Context, op: BinaryOp) -> Results {
    let elem = cx.input(0)?.elem();
    let op = operation_on(elem, op)?;
    plain(cx, &[elem], |a, b| a.binary(op, &b).cast(elem))
}

/// The operation of the subgraph that an option names, or none if that has no node.
fn operation_of_body(cx: &Context, option: &str, elem: Elem) -> Result<Option<BinaryOp>> {
    let body = cx.subgraph(cx.options()?.int(option)? as usize)?;
    let node = match &body.nodes[..] {
        [] => return Ok(None),
        [only] => only,
        _ => bail!("the body has {} nodes, and must have one", body.nodes.len()),
    };
    let op = match node.operator.trim_start_matches("STABLEHLO_") {
        "ADD" => BinaryOp::Add,
        "MUL" | "MULTIPLY" => BinaryOp::Mul,
        "MAXIMUM" => BinaryOp::Max,
        "MINIMUM" => BinaryOp::Min,
        "AND" | "LOGICAL_AND" => BinaryOp::And,
        "LOGICAL_OR" => BinaryOp::Or,
        _ => bail!("the body is {}, and must add, multiply or take an extreme", node.operator),
    };
    operation_on(elem, op).map(Some)
}

/// A named operation, which comes with a subgraph of the same meaning.
fn composite(cx: &mut Context) -> Results {
    // They only let a delegate recognise the operation.
    cx.ignore(&["name", "composite_attributes", "composite_attributes_format", "version"]);
    let decomposition = cx.options()?.int("decomposition_subgraph_index")? as usize;
    let arguments = cx.inputs()?.into_iter().map(|input| input.value).collect();
    cx.call(decomposition, arguments)
}

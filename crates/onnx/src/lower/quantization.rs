//! Finds the scale and zero point of integer ports, from the nodes that read or write them.

use super::Context;
use super::context::Scope;
use crate::model::Node;
use kilnc_ir::{Port, PortElem, Quantization, Scalar};
use std::collections::HashMap;

/// Operators whose outputs hold elements of their first input, and so share its scale.
const MOVERS: [&str; 12] = [
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "MaxPool",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// The inputs that have their scale and zero point in the next two, and the input that is the output's scale.
fn layout(node: &Node) -> (Vec<usize>, Option<usize>) {
    match node.op_type.as_str() {
        "DequantizeLinear" => (vec![0], None),
        "QuantizeLinear" => (vec![], Some(1)),
        "QLinearConv" | "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => (vec![0, 3], Some(6)),
        "QGemm" => (vec![0, 3], Some(7)),
        "QLinearWhere" => (vec![1, 4], Some(7)),
        "QLinearConcat" => ((2..node.inputs.len()).step_by(3).collect(), Some(0)),
        name if name.starts_with("QLinear") => (vec![0], Some(3)),
        _ => (vec![], None),
    }
}

pub(super) fn annotate(cx: &Context, scope: &Scope, inputs: &mut [Port], outputs: &mut [Port]) {
    let is_integer =
        |port: &Port| matches!(port.elem, PortElem::Number(elem) if elem.is_int() && elem.bits() <= 16);
    if !inputs.iter().chain(&*outputs).any(is_integer) {
        return;
    }
    let scalar = |name: &String| -> Option<Scalar> {
        let value = scope.get(name)?.tensor().ok().filter(|value| value.count().is(1))?;
        Some(cx.evaluate(value)?.get(0))
    };
    let parameters = |node: &Node, scale: usize| {
        let zero_point = match node.inputs.get(scale + 1).filter(|name| !name.is_empty()) {
            Some(name) => scalar(name)?.to_i64(),
            None => 0,
        };
        Some(Quantization { scale: scalar(node.inputs.get(scale)?)?.to_f64() as f32, zero_point })
    };
    let nodes = &cx.model.graph.nodes;
    let mut known: HashMap<&String, Quantization> = HashMap::new();
    for node in nodes {
        let (read, written) = layout(node);
        let read = read.into_iter().map(|n| (node.inputs.get(n), n + 1));
        for (name, scale) in read.chain(written.map(|scale| (node.outputs.first(), scale))) {
            if let Some((name, found)) = name.zip(parameters(node, scale)) {
                known.entry(name).or_insert(found);
            }
        }
    }
    let movers = nodes.iter().filter(|node| MOVERS.contains(&node.op_type.as_str()));
    let moves = movers.filter_map(|node| node.inputs.first().zip(node.outputs.first()));
    for (from, to) in moves.clone().chain(moves.rev().map(|(input, output)| (output, input))) {
        if let Some(&found) = known.get(from) {
            known.entry(to).or_insert(found);
        }
    }
    for port in inputs.iter_mut().chain(outputs).filter(|port| is_integer(port)) {
        port.quantization = known.get(&port.name).copied();
    }
}

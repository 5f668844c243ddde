//! Values that suit the use of an input: an index stays inside its table, and the operand of a root, a logarithm
//! or a division is positive.

use crate::model::{Attribute, Graph, Node};
use crate::types::{Dim, Type};
use std::collections::BTreeMap;

type Range = (f64, f64);

/// Follows each input through the operators that only move values, to those that restrict them.
pub fn ranges_from_use(graph: &Graph) -> BTreeMap<String, Range> {
    const MOVERS: [&str; 11] = [
        "Cast",
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Slice",
        "Expand",
        "Tile",
        "Gather",
    ];
    let mut origins: BTreeMap<&str, usize> =
        graph.inputs.iter().zip(0..).map(|(i, n)| (&*i.name, n)).collect();
    let mut shapes: BTreeMap<&str, Vec<usize>> = graph
        .initializers
        .iter()
        .filter_map(|(name, data)| Some((&**name, data.shape()?.to_vec())))
        .collect();
    for input in &graph.inputs {
        if let Some(Type::Tensor { shape: Some(dims), .. }) = &input.declared {
            let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size as usize } else { 1 };
            shapes.insert(&input.name, dims.iter().map(size).collect());
        }
    }

    let mut ranges: Vec<Option<Range>> = vec![None; graph.inputs.len()];
    for node in &graph.nodes {
        for (position, name) in node.inputs.iter().enumerate() {
            if let (Some(&origin), Some((low, high))) =
                (origins.get(&**name), restriction(node, position, &shapes))
            {
                let (old_low, old_high) = ranges[origin].unwrap_or((low, high));
                ranges[origin] = Some((low.max(old_low), high.min(old_high)));
            }
        }
        let (Some(first), Some(result)) = (node.inputs.first(), node.outputs.first()) else { continue };
        if let Some(&origin) = origins.get(&**first)
            && MOVERS.contains(&&*node.op_type)
        {
            origins.insert(result, origin);
        }
        if let Some(shape) = shapes.get(&**first)
            && matches!(&*node.op_type, "DequantizeLinear" | "Cast")
        {
            shapes.insert(result, shape.clone());
        }
    }
    graph.inputs.iter().zip(ranges).filter_map(|(input, range)| Some((input.name.clone(), range?))).collect()
}

fn restriction(node: &Node, position: usize, shapes: &BTreeMap<&str, Vec<usize>>) -> Option<Range> {
    let index_into = |table: usize, axis: i64| {
        let shape = shapes.get(&**node.inputs.get(table)?)?;
        let extent =
            shape.get(usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok()?)?;
        Some((0.0, *extent as f64 - 1.0))
    };
    match (&*node.op_type, position) {
        ("Gather" | "GatherElements" | "ScatterElements", 1) => match node.attributes.get("axis") {
            Some(Attribute::Int(axis)) => index_into(0, *axis),
            _ => index_into(0, 0),
        },
        ("EmbedLayerNormalization", 0) => index_into(2, 0),
        ("EmbedLayerNormalization", 1) => index_into(4, 0),
        ("RotaryEmbedding", 3) if node.domain.is_empty() => index_into(1, 0),
        ("RNN" | "GRU" | "LSTM", 4) => Some((1.0, 1.0)),
        ("Sqrt" | "Log" | "Reciprocal" | "Pow" | "Acosh", 0)
        | ("Div" | "Mod", 1)
        | ("BatchNormalization", 4) => Some((1.0, 4.0)),
        _ => None,
    }
}

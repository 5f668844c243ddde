//! Seeded inputs that suit their use: an index stays inside its table, a mask lets everything through, and the
//! operand of a root, a logarithm or a division is positive.

use crate::error::{Error, Result};
use kilnc_ir::{Elem, Scalar, Tensor};
use kilnc_onnx::Model;
use kilnc_onnx::data::{Data, Strings};
use kilnc_onnx::model::{Attribute, Node};
use kilnc_onnx::types::{DataType, Dim, Type};
use std::collections::BTreeMap;

/// The least and the greatest value.
pub type Range = (f64, f64);

const MOST_ELEMENTS: usize = 1 << 30;

/// `extent` gives the size of an open dimension from the input's name, the axis and the dimension.
pub fn inputs(
    model: &Model,
    seed: u64,
    ranges: &[(String, Range)],
    mut extent: impl FnMut(&str, usize, &Dim) -> usize,
) -> Result<Vec<Data>> {
    if let Some((name, _)) = ranges.iter().find(|(name, _)| model.inputs().iter().all(|i| i.name != *name)) {
        return Err(Error::refused(format!("--input-range: the model has no input '{name}'")));
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = Vec::new();
    for (input, from_use) in model.inputs().iter().zip(ranges_from_use(model)) {
        let cannot = |why: &str| {
            Error::refused(format!("cannot make up the input '{}', as {why}; give it as a file", input.name))
        };
        let declared = input.declared.as_ref().ok_or_else(|| cannot("it has no type"))?;
        let (elem, Some(dims)) = declared.innermost() else { return Err(cannot("its rank is not declared")) };
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size as usize,
            open => extent(&input.name, axis, open),
        };
        let shape: Vec<usize> = dims.iter().enumerate().map(size).collect();
        if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size)) > MOST_ELEMENTS {
            return Err(cannot("it has more than 2^30 elements"));
        }
        let given = ranges.iter().rfind(|(name, _)| *name == input.name).map(|entry| entry.1);
        let is_mask =
            input.name.to_lowercase().contains("mask") && !matches!(elem, DataType::Elem(e) if e.is_float());
        let range = given.or(from_use).or(is_mask.then_some((1.0, 1.0)));
        values.push(value(declared, &shape, range, &mut random).ok_or_else(|| cannot("it is a map"))?);
    }
    Ok(values)
}

fn value(declared: &Type, shape: &[usize], range: Option<Range>, random: &mut fastrand::Rng) -> Option<Data> {
    let count = shape.iter().product();
    Some(match declared {
        Type::Tensor { elem: DataType::Elem(elem), .. } => {
            Data::Tensor(Tensor::new(*elem, shape, (0..count).map(|_| number(*elem, range, random))))
        }
        Type::Tensor { elem: DataType::String, .. } => {
            let word = |_| (0..random.usize(1..6)).map(|_| random.lowercase()).collect::<String>().into();
            Data::Strings(Strings { shape: shape.to_vec(), values: (0..count).map(word).collect() })
        }
        Type::Sequence(item) => {
            Data::Sequence((0..2).map(|_| value(item, shape, range, random)).collect::<Option<_>>()?)
        }
        Type::Optional(item) => Data::Optional(Some(Box::new(value(item, shape, range, random)?))),
        Type::Map { .. } => return None,
    })
}

fn number(elem: Elem, range: Option<Range>, random: &mut fastrand::Rng) -> Scalar {
    let Some((least, greatest)) = elem.int_range() else {
        let (low, high) = range.unwrap_or((-1.0, 1.0));
        return Scalar::from_float(elem, low + (high - low) * random.f64());
    };
    // Narrow integers are samples or pixels. A wide one of unknown use is likely an index or a count.
    let default = if elem.bits() <= 16 { (least, greatest) } else { (0, 1) };
    let (low, high) = range.map_or(default, |(low, high)| (low.ceil() as i128, high.floor() as i128));
    let low = low.clamp(least, greatest);
    Scalar::from_int(elem, random.i128(low..=high.clamp(low, greatest)))
}

/// Follows each input through the operators that only move values, to those that restrict them.
fn ranges_from_use(model: &Model) -> Vec<Option<Range>> {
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
    let graph = &model.graph;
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
        if let Some(&origin) = origins.get(&**first).filter(|_| MOVERS.contains(&&*node.op_type)) {
            origins.insert(result, origin);
        }
        if let Some(shape) =
            shapes.get(&**first).filter(|_| matches!(&*node.op_type, "DequantizeLinear" | "Cast"))
        {
            shapes.insert(result, shape.clone());
        }
    }
    ranges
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

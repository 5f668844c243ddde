//! A map input as a plain tensor: the row that DictVectorizer or CastMap, its only readers, make of it.

use super::Context;
use super::support;
use crate::model::{Attribute, Node};
use crate::types::DataType;
use crate::{Error, Result, ensure, limits};
use kilnc_ir::Labels;

/// The key of each column. `None` is as many columns as the map has entries, in the order of their keys.
pub(super) fn columns(cx: &Context, input: &str, key: DataType) -> Result<Option<Labels>> {
    let nodes = support::reachable(cx.model);
    let mut readers = nodes.iter().filter(|node| node.inputs.iter().any(|name| name == input));
    let first = readers.next().map_or(Ok(None), |node| columns_for(node, key))?;
    for other in readers {
        if columns_for(other, key)? != first {
            return Err(Error::new("the nodes that read this map differ in their keys").remedy(PASS_A_TENSOR));
        }
    }
    Ok(first)
}

const PASS_A_TENSOR: &str = "pass the data as a tensor";

fn columns_for(node: &Node, key: DataType) -> Result<Option<Labels>> {
    let attribute = |name: &str| node.attributes.get(name);
    let labels = match (node.op_type.as_str(), key) {
        ("DictVectorizer", DataType::String) => match attribute("string_vocabulary") {
            Some(Attribute::Strings(keys)) => Labels::Strings(keys.iter().map(|key| key.to_vec()).collect()),
            _ => Labels::Strings(Vec::new()),
        },
        ("DictVectorizer", _) => match attribute("int64_vocabulary") {
            Some(Attribute::Ints(keys)) => Labels::Ints(keys.clone()),
            _ => Labels::Ints(Vec::new()),
        },
        ("CastMap", _) if matches!(attribute("map_form"), Some(Attribute::String(form)) if form[..] == *b"SPARSE") =>
        {
            let count = if let Some(Attribute::Int(count)) = attribute("max_map") { *count } else { 1 };
            let most = limits::MAP_COLUMNS;
            ensure!(
                (1..=most).contains(&count),
                "attribute 'max_map' is {count}, and must be from 1 to {most}"
            );
            Labels::Ints((0..count).collect())
        }
        ("CastMap", _) => return Ok(None),
        _ => {
            let cause = "only DictVectorizer and CastMap can read a map";
            return Err(Error::new(cause).within(node).remedy(PASS_A_TENSOR));
        }
    };
    ensure!(labels.count() > 0, "{node} has no vocabulary of {key} keys");
    Ok(Some(labels))
}

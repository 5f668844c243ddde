//! A map input as a plain tensor: the row that DictVectorizer or CastMap, its only readers, make of it.

use super::Context;
use super::functions::{bindings, with_bindings};
use crate::model::{Attribute, Graph, Model, Node};
use crate::types::DataType;
use crate::{Error, Result, ensure, limits};
use kilnc_ir::Labels;
use std::collections::BTreeMap;

/// The key of each column. `None` is as many columns as the map has entries, in the order of their keys.
pub(super) fn columns(cx: &Context, input: &str, key: DataType) -> Result<Option<Labels>> {
    let mut nodes = Vec::new();
    find_readers(cx.model, &cx.model.graph, input, &BTreeMap::new(), &mut nodes);
    let mut readers = nodes.iter();
    let first = readers.next().map_or(Ok(None), |node| columns_for(node, key))?;
    for other in readers {
        if columns_for(other, key)? != first {
            return Err(Error::new("the nodes that read this map differ in their keys").remedy(PASS_A_TENSOR));
        }
    }
    Ok(first)
}

/// Follows a value into the subgraphs that capture it and the functions that it is passed to.
fn find_readers(
    model: &Model,
    graph: &Graph,
    name: &str,
    bound: &BTreeMap<String, Attribute>,
    found: &mut Vec<Node>,
) {
    for node in graph.nodes.iter().filter(|node| node.reads().any(|read| read == name)) {
        for subgraph in node.subgraphs().filter(|subgraph| subgraph.captures.iter().any(|read| read == name))
        {
            find_readers(model, subgraph, name, bound, found);
        }
        let node = with_bindings(node, bound);
        let Some(function) = model.function(&node) else {
            found.extend(node.inputs.iter().any(|input| input == name).then_some(node));
            continue;
        };
        for (_, parameter) in
            node.inputs.iter().zip(&function.body.inputs).filter(|(input, _)| *input == name)
        {
            find_readers(model, &function.body, &parameter.name, &bindings(function, &node), found);
        }
    }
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
            if !(1..=most).contains(&count) {
                let cause =
                    format!("attribute 'max_map' is {count}, and must be from 1 to the limit of {most}");
                return Err(node.blamed(Error::new(cause).remedy(PASS_A_TENSOR)));
            }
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

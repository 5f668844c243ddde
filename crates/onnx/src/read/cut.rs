//! `--cut-at`: gives the main graph other outputs, and drops what they do not need before anything checks it.

use crate::proto::{GraphProto, Message, ModelProto, NodeProto, ValueInfoProto};
use crate::{Error, Result};
use bytes::Bytes;
use kilnc_nn::Part;
use std::collections::{HashMap, HashSet};

pub(super) fn apply(graph: &mut GraphProto, part: &Part) -> Result<()> {
    if let Some(signature) = &part.signature {
        return Err(Error::new(format!(
            "--signature names '{signature}', and an ONNX model has no signatures"
        ))
        .remedy("leave the flag out"));
    }
    if part.cut_at.is_empty() {
        return Ok(());
    }
    let results = graph.node.iter().flat_map(|node| &node.output);
    let values = results.chain(graph.input.iter().map(|input| &input.name)).filter(|name| !name.is_empty());
    part.check_cuts(&Vec::from_iter(values.map(String::as_str)))?;

    let needed = needed_names(graph, &part.cut_at);
    let initialized =
        HashSet::<String>::from_iter(graph.initializer.iter().map(|tensor| tensor.name.clone()));
    graph.node.retain(|node| node.output.iter().any(|name| needed.contains(name)));
    graph.initializer.retain(|tensor| needed.contains(&tensor.name));
    graph.input.retain(|input| needed.contains(&input.name) || !initialized.contains(&input.name));
    // The types that a file gives for inner values are often stale, so a new output has none.
    let output = |name: &String| {
        let declared = graph.output.iter().find(|output| output.name == *name);
        declared.cloned().unwrap_or_else(|| ValueInfoProto { name: name.clone(), value_type: None })
    };
    graph.output = part.cut_at.iter().map(output).collect();
    Ok(())
}

/// The outputs, and every value that they are computed from.
fn needed_names(graph: &GraphProto, outputs: &[String]) -> HashSet<String> {
    let mut producers = HashMap::new();
    for (position, node) in graph.node.iter().enumerate() {
        producers.extend(node.output.iter().map(|name| (name, position)));
    }
    let mut is_visited = vec![false; graph.node.len()];
    let mut needed = HashSet::new();
    let mut pending = Vec::from_iter(outputs);
    while let Some(name) = pending.pop() {
        if name.is_empty() {
            continue;
        }
        needed.insert(name.clone());
        if let Some(&position) = producers.get(name)
            && !is_visited[position]
        {
            is_visited[position] = true;
            add_reads(&graph.node[position], &mut pending);
        }
    }
    needed
}

/// Adds every name that a node or its subgraphs read. The decoder has limited their nesting.
fn add_reads<'a>(node: &'a NodeProto, names: &mut Vec<&'a String>) {
    names.extend(&node.input);
    for subgraph in node.attribute.iter().filter_map(|attribute| attribute.g.as_deref()) {
        names.extend(subgraph.output.iter().map(|output| &output.name));
        for inner in &subgraph.node {
            add_reads(inner, names);
        }
    }
}

/// The file of a part of a model, for a runtime to compare with.
pub fn file_of_part(file: Bytes, part: &Part) -> Result<Vec<u8>> {
    let mut model = ModelProto::decode(file).map_err(Error::new)?;
    apply(model.graph.get_or_insert_default(), part)?;
    Ok(model.encode_to_vec())
}

//! Finds every node that cannot be lowered before any is, so that one message lists them all.

use super::custom::is_custom;
use crate::model::{Attribute, Graph, Model, Node};
use crate::{Error, Result, ops, schema};
use kilnc_nn::CustomOps;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(model: &Model, custom: &dyn CustomOps) -> Result<()> {
    let mut unsupported: BTreeMap<String, (Error, Vec<&Node>)> = BTreeMap::new();
    let mut malformed = Ok(());
    for node in reachable(model) {
        let found = schema::find(node).and_then(|schema| match ops::find(node) {
            Some(_) => Ok(schema),
            None => Err(Error::new(format!(
                "operator {} is not supported in opset {}",
                node.operator(),
                node.opset
            ))
            .remedy("export the model without it; docs/operators.md lists what is supported")),
        });
        match found {
            Ok(schema) => {
                malformed = malformed.and_then(|()| schema.check_node(node).map_err(|e| node.blamed(e)))
            }
            Err(_) if is_custom(node) && custom.defines(&node.op_type) => {}
            Err(error) if is_custom(node) && !custom.names().is_empty() => {
                let error = Error::new(error.cause()).remedy(custom.remedy());
                unsupported.entry(error.cause().to_owned()).or_insert((error, Vec::new())).1.push(node)
            }
            Err(error) => {
                unsupported.entry(error.cause().to_owned()).or_insert((error, Vec::new())).1.push(node)
            }
        }
    }
    let mut kinds: Vec<(Error, Vec<&Node>)> = unsupported.into_values().collect();
    if kinds.len() <= 1 {
        return kinds.pop().map_or(malformed, |(error, nodes)| {
            Err(error.blaming(&nodes[0].operator(), nodes[0].label()).within(named(&nodes)))
        });
    }
    const KINDS_SHOWN: usize = 100;
    let mut all = Error::new(format!("{} operators cannot be compiled", kinds.len()));
    for (error, nodes) in kinds.iter().take(KINDS_SHOWN) {
        all = all.note(format!("{} (in {})", error.cause(), named(nodes)));
    }
    let remedies: BTreeSet<&str> = kinds.iter().filter_map(|(error, _)| error.help()).collect();
    Err(all.remedy(Vec::from_iter(remedies).join("; ")))
}

fn named(nodes: &[&Node]) -> String {
    const SHOWN: usize = 4;
    let labels: Vec<String> = nodes.iter().take(SHOWN).map(|node| format!("'{}'", node.label())).collect();
    match nodes.len() {
        1 => nodes[0].to_string(),
        2..=SHOWN => format!("nodes {}", labels.join(", ")),
        count => format!("nodes {} and {} more", labels.join(", "), count - SHOWN),
    }
}

/// The nodes of the graph, of its subgraphs and of the functions it calls, without the calls themselves.
pub(super) fn reachable(model: &Model) -> Vec<&Node> {
    let mut nodes = Vec::new();
    let mut called = BTreeSet::new();
    let mut pending: Vec<&Graph> = vec![&model.graph];
    while let Some(graph) = pending.pop() {
        for node in &graph.nodes {
            pending.extend(node.subgraphs());
            match model.function(node) {
                Some(function) if called.insert(node.callee()) => pending.extend(
                    function.defaults.values().filter_map(Attribute::as_graph).chain([&function.body]),
                ),
                Some(_) => {}
                None => nodes.push(node),
            }
        }
    }
    nodes
}

/// One warning for all inputs that have an initializer. Before IR version 4 every initializer had to be listed
/// as an input, and none could be fed, so there it tells nothing.
pub(super) fn frozen_inputs(model: &Model) -> Option<Error> {
    const SHOWN: usize = 4;
    let names = model.frozen_inputs();
    let shown = names.iter().take(SHOWN).map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ");
    let subject = match names.len() {
        count if count == 0 || model.ir_version < 4 => return None,
        1 => format!("input {shown} has an initializer, so it is compiled as a constant"),
        2..=SHOWN => format!("inputs {shown} have initializers, so they are compiled as constants"),
        count => format!(
            "inputs {shown} and {} more have initializers, so they are compiled as constants",
            count - SHOWN
        ),
    };
    let remedy = "to feed such an input, remove its initializer; to keep the constant, remove the input";
    Some(Error::new(format!("{subject} and cannot be fed")).remedy(remedy))
}

/// Exporters raise the IR version whether or not they use what it adds, so a newer one is no cause to refuse.
pub(super) fn newer_format(model: &Model) -> Option<Error> {
    const NEWEST: i64 = 14;
    let version = model.ir_version;
    let cause =
        format!("the model has IR version {version}; anything added after version {NEWEST} is ignored");
    (version > NEWEST).then(|| Error::new(cause).remedy("check the result with `kilnc verify`"))
}

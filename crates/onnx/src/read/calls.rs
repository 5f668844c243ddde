//! Checks, without expanding them, that a model's functions expand to a graph within the limits.

use super::order::topological;
use crate::model::{FunctionName, Graph, Model};
use crate::{Error, Result, limits};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
struct Expansion {
    nodes: u64,
    depth: usize,
}

type Numbers<'a> = BTreeMap<&'a FunctionName, usize>;

pub(super) fn check(model: &Model) -> Result<()> {
    let numbers: Numbers = model.functions.keys().zip(0..).collect();
    let bodies: Vec<&Graph> = model.functions.values().map(|function| &function.body).collect();
    let needs: Vec<Vec<usize>> = bodies.iter().map(|body| callees(body, &numbers)).collect();
    let order = topological(&needs).map_err(|cycle| {
        let names: Vec<String> =
            cycle.iter().chain(&cycle[..1]).map(|&at| format!("'{}'", bodies[at].name)).collect();
        Error::new(format!("a function is recursive: {}", names.join(" calls ")))
            .remedy("use a Loop node instead")
    })?;
    let mut expansions = vec![Expansion::default(); bodies.len()];
    for function in order {
        expansions[function] = expansion(bodies[function], &numbers, &expansions);
    }
    let Expansion { nodes, depth } = expansion(&model.graph, &numbers, &expansions);
    limits::check_nesting(depth)?;
    if nodes > limits::EXPANDED_NODES {
        let most = limits::EXPANDED_NODES;
        return Err(Error::new(format!(
            "with its functions expanded, the model exceeds the limit of {most} nodes"
        ))
        .remedy("express repetition with a Loop node"));
    }
    Ok(())
}

fn callees(graph: &Graph, numbers: &Numbers) -> Vec<usize> {
    let mut found = Vec::new();
    for node in &graph.nodes {
        found.extend(numbers.get(&node.callee()));
        found.extend(node.subgraphs().flat_map(|subgraph| callees(subgraph, numbers)));
    }
    found
}

fn expansion(graph: &Graph, numbers: &Numbers, functions: &[Expansion]) -> Expansion {
    let mut total = Expansion { nodes: graph.nodes.len() as u64, depth: 0 };
    for node in &graph.nodes {
        let called = numbers.get(&node.callee()).map(|&function| functions[function]);
        for inner in node.subgraphs().map(|subgraph| expansion(subgraph, numbers, functions)).chain(called) {
            total.nodes = total.nodes.saturating_add(inner.nodes);
            total.depth = total.depth.max(inner.depth + 1);
        }
    }
    total
}

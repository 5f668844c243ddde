//! Puts a graph's nodes in an order in which they can run, and finds the names it takes from outside.

use crate::model::{Graph, Node};
use crate::{Error, Result};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

/// Orders `0..needs.len()` so that each comes after all that it needs, and otherwise as early as given.
/// The error is a cycle.
pub(super) fn topological(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut users = vec![Vec::new(); needs.len()];
    for (user, needed) in needs.iter().enumerate() {
        for &item in needed.iter() {
            users[item].push(user);
        }
    }
    let mut waiting: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..needs.len()).filter(|&item| waiting[item] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(needs.len());
    while let Some(Reverse(item)) = ready.pop() {
        order.push(item);
        for &user in &users[item] {
            waiting[user] -= 1;
            if waiting[user] == 0 {
                ready.push(Reverse(user));
            }
        }
    }
    let Some(mut item) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    let mut path = Vec::new();
    let mut step_of = vec![None; needs.len()];
    loop {
        if let Some(step) = step_of[item] {
            return Err(path.split_off(step));
        }
        step_of[item] = Some(path.len());
        path.push(item);
        item = *needs[item].iter().find(|&&needed| waiting[needed] > 0).expect("it waits for something");
    }
}

/// Sorts the nodes and fills in `captures`; subgraphs are sorted already.
pub(super) fn sort(graph: &mut Graph) -> Result<()> {
    let given =
        graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|(name, _)| name));
    let computed = graph.nodes.iter().enumerate().flat_map(|(position, node)| {
        node.outputs.iter().filter(|name| !name.is_empty()).map(move |name| (name, Some(position)))
    });
    let mut producers: HashMap<&String, Option<usize>> = HashMap::new();
    for (name, producer) in given.map(|name| (name, None)).chain(computed) {
        if producers.insert(name, producer).is_some() {
            let error =
                Error::new(format!("'{name}' is defined twice")).remedy("give each value its own name");
            return Err(producer.iter().fold(error, |error, &position| error.within(&graph.nodes[position])));
        }
    }
    let read =
        graph.nodes.iter().flat_map(Node::reads).chain(graph.outputs.iter().map(|output| &output.name));
    let captures: BTreeSet<&String> = read.filter(|name| !producers.contains_key(name)).collect();
    let needed = |node: &Node| node.reads().filter_map(|name| *producers.get(name)?).collect();
    let order = topological(&graph.nodes.iter().map(needed).collect::<Vec<_>>()).map_err(|cycle| {
        let labels: Vec<String> =
            cycle.iter().chain(&cycle[..1]).map(|&at| format!("'{}'", graph.nodes[at].label())).collect();
        Error::new(format!("the graph has a cycle: {}", labels.join(" needs ")))
            .within(&graph.nodes[cycle[0]])
            .remedy("express repetition with a Loop node, or pass state in and out of the model")
    })?;
    graph.captures = captures.into_iter().cloned().collect();
    graph.nodes = order.into_iter().map(|position| std::mem::take(&mut graph.nodes[position])).collect();
    Ok(())
}

/// Refuses a main graph or function body that reads a name which nothing defines.
pub(super) fn check_closed(graph: &Graph) -> Result<()> {
    graph.captures.first().map_or(Ok(()), |name| Err(undefined(graph, name)))
}

fn undefined(graph: &Graph, name: &String) -> Error {
    let Some(node) = graph.nodes.iter().find(|node| node.reads().any(|read| read == name)) else {
        return Error::new(format!(
            "output '{name}' is undefined: no node, input or initializer has that name"
        ));
    };
    let error = match node.subgraphs().find(|subgraph| subgraph.captures.contains(name)) {
        Some(subgraph) => undefined(subgraph, name),
        None => {
            Error::new(format!("input '{name}' is undefined: no node, input or initializer has that name"))
        }
    };
    error.within(node).remedy("export the model again; if it was edited, restore what defined the name")
}

#[cfg(test)]
mod tests {
    use super::topological;

    #[test]
    fn order_is_stable_and_cycles_are_found() {
        assert_eq!(topological(&[vec![], vec![], vec![0]]), Ok(vec![0, 1, 2]));
        assert_eq!(topological(&[vec![2, 2], vec![], vec![1]]), Ok(vec![1, 2, 0]));
        assert_eq!(topological(&[vec![1], vec![2], vec![3, 1], vec![]]), Err(vec![1, 2]));
    }
}

//! Reduces a model to the part that is compiled: one signature's subgraph, up to any cuts, and what that calls.

use crate::flatbuffer::{Table, damaged};
use crate::model::{Node, Subgraph};
use kilnc_ir::{Error, Result, ensure};
use kilnc_nn::Part;
use std::collections::{BTreeSet, HashMap};

/// Where a part lies in the file, so that a runtime can be given the same.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// It changes places with subgraph 0.
    pub subgraph: usize,
    /// The positions of its nodes that are kept.
    pub nodes: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// The name and the subgraph of each signature.
pub fn signatures(root: &Table) -> Result<Vec<(String, usize)>> {
    let signature = |table: &Table| Ok((table.text(2)?, table.number::<u32>(4)? as usize));
    root.tables(7)?.iter().map(signature).collect()
}

/// Makes the part subgraph 0, and empties the subgraphs that it does not call.
pub fn select(subgraphs: &mut [Subgraph], signatures: &[(String, usize)], part: &Part) -> Result<Excerpt> {
    let main = match &part.signature {
        Some(name) => subgraph_of(name, signatures)?,
        None => 0,
    };
    if main >= subgraphs.len() {
        return Err(damaged(format!("it has no subgraph {main}")));
    }
    let mut nodes = Vec::from_iter(0..subgraphs[main].nodes.len());
    if !part.cut_at.is_empty() {
        subgraphs[main].outputs = cut_tensors(&subgraphs[main], part)?;
        nodes = needed_nodes(subgraphs, main)?;
        let all = std::mem::take(&mut subgraphs[main].nodes).into_iter().enumerate();
        let kept = all.filter(|(position, _)| nodes.binary_search(position).is_ok());
        subgraphs[main].nodes = kept.map(|(_, node)| node).collect();
    }
    let called = called_subgraphs(subgraphs, &subgraphs[main].nodes)?;
    ensure!(
        main == 0 || !(called.contains(&0) || called.contains(&main)),
        "subgraph {main} of the signature calls itself, or the main graph"
    );
    for (number, subgraph) in subgraphs.iter_mut().enumerate() {
        if number != main && !called.contains(&number) {
            *subgraph = Subgraph::default();
        }
    }
    subgraphs.swap(0, main);
    Ok(Excerpt { subgraph: main, nodes, outputs: subgraphs[0].outputs.clone() })
}

fn subgraph_of(name: &str, signatures: &[(String, usize)]) -> Result<usize> {
    if let Some((_, subgraph)) = signatures.iter().find(|(known, _)| known == name) {
        return Ok(*subgraph);
    }
    let known = Vec::from_iter(signatures.iter().map(|(known, _)| format!("'{known}'")));
    let remedy = if known.is_empty() {
        "it has none, so leave --signature out".into()
    } else {
        format!("it has {}", known.join(", "))
    };
    Err(Error::new(format!("the model has no signature '{name}'")).remedy(remedy))
}

fn cut_tensors(graph: &Subgraph, part: &Part) -> Result<Vec<usize>> {
    let values =
        Vec::from_iter(graph.nodes.iter().flat_map(|node| &node.outputs).chain(&graph.inputs).copied());
    let name = |tensor: &usize| graph.tensors[*tensor].name.as_str();
    part.check_cuts(&Vec::from_iter(values.iter().map(name)))?;
    let tensor = |cut: &String| values.iter().copied().find(|tensor| name(tensor) == cut);
    Ok(part.cut_at.iter().filter_map(tensor).collect())
}

/// The subgraphs that a node's options name.
pub fn callees(node: &Node) -> Result<Vec<usize>> {
    let fields: &[u16] = match node.operator.as_str() {
        _ if node.is_custom => &[],
        "CALL" | "CALL_ONCE" | "STABLEHLO_CASE" => &[0],
        "IF" | "WHILE" | "STABLEHLO_WHILE" => &[0, 1],
        "STABLEHLO_COMPOSITE" | "STABLEHLO_REDUCE" => &[1],
        "STABLEHLO_SORT" => &[2],
        "STABLEHLO_REDUCE_WINDOW" => &[5],
        "STABLEHLO_SCATTER" => &[6],
        _ => &[],
    };
    let mut numbers = Vec::new();
    for &field in fields {
        match &node.options {
            Some((_, table)) if node.operator == "STABLEHLO_CASE" => {
                numbers.extend(table.numbers::<u32>(field)?)
            }
            Some((_, table)) => numbers.push(table.number::<u32>(field)?),
            None => numbers.push(0),
        }
    }
    Ok(numbers.into_iter().map(|number| number as usize).collect())
}

/// The subgraphs that these nodes call, and those that they call in turn.
fn called_subgraphs(subgraphs: &[Subgraph], callers: &[Node]) -> Result<BTreeSet<usize>> {
    let mut called = BTreeSet::new();
    let mut pending = Vec::from_iter(callers);
    while let Some(node) = pending.pop() {
        for number in callees(node)? {
            // A number that is out of range is refused when its node is lowered.
            if number < subgraphs.len() && called.insert(number) {
                pending.extend(&subgraphs[number].nodes);
            }
        }
    }
    Ok(called)
}

/// What lasts from one call to the next, and so joins nodes that no tensor joins.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Variable {
    /// By its container and its name.
    Resource([String; 2]),
    Tensor(usize),
}

fn resource_of(node: &Node) -> Result<Option<Variable>> {
    Ok(match &node.options {
        _ if node.operator != "VAR_HANDLE" => None,
        Some((_, table)) => Some(Variable::Resource([table.text(0)?, table.text(1)?])),
        None => Some(Variable::Resource(Default::default())),
    })
}

/// The variables that each node of a subgraph may read or write, through what it calls too.
fn variables_by_node(subgraphs: &[Subgraph], main: usize) -> Result<Vec<BTreeSet<Variable>>> {
    let graph = &subgraphs[main];
    let mut behind_handle: HashMap<usize, BTreeSet<Variable>> = HashMap::new();
    // The result of a CIRCULAR_BUFFER is marked as a variable, and no reader changes it.
    let results = BTreeSet::from_iter(graph.nodes.iter().flat_map(|node| &node.outputs));
    let mut all = Vec::new();
    for node in &graph.nodes {
        let mut variables = BTreeSet::from_iter(resource_of(node)?);
        for number in called_subgraphs(subgraphs, std::slice::from_ref(node))? {
            for inner in &subgraphs[number].nodes {
                variables.extend(resource_of(inner)?);
            }
        }
        for &input in node.inputs.iter().flatten() {
            variables.extend(behind_handle.get(&input).into_iter().flatten().cloned());
            if graph.tensors[input].is_variable && !results.contains(&input) {
                variables.insert(Variable::Tensor(input));
            }
        }
        for &output in node.outputs.iter().filter(|&&output| graph.tensors[output].is_resource) {
            behind_handle.insert(output, variables.clone());
        }
        all.push(variables);
    }
    Ok(all)
}

/// The positions of the nodes that the outputs need, in this call or, through a variable, in the next.
fn needed_nodes(subgraphs: &[Subgraph], main: usize) -> Result<Vec<usize>> {
    let graph = &subgraphs[main];
    let variables = variables_by_node(subgraphs, main)?;
    let mut producers = HashMap::new();
    let mut writers: HashMap<&Variable, Vec<usize>> = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().map(|&tensor| (tensor, position)));
        if !matches!(node.operator.as_str(), "READ_VARIABLE" | "VAR_HANDLE") {
            for variable in &variables[position] {
                writers.entry(variable).or_default().push(position);
            }
        }
    }
    let mut needed = BTreeSet::new();
    let mut pending =
        Vec::from_iter(graph.outputs.iter().filter_map(|tensor| producers.get(tensor).copied()));
    while let Some(position) = pending.pop() {
        if !needed.insert(position) {
            continue;
        }
        pending
            .extend(graph.nodes[position].inputs.iter().flatten().filter_map(|tensor| producers.get(tensor)));
        for variable in &variables[position] {
            pending.extend(writers.remove(variable).unwrap_or_default());
        }
    }
    Ok(needed.into_iter().collect())
}

//! Follows the filters of a layer through the tensors that have them as channels, to the sums that read those.

use super::weights::Weights;
use crate::uses::{as_contraction, reductions_in};
use kilnc_ir::{Expr, ExprKind, Node, Program, Value, Var};
use std::collections::{BTreeMap, HashMap, HashSet};

/// Which node of the outermost region makes each tensor, and which read it. An output has no reader to follow.
pub struct Graph {
    producers: HashMap<Value, usize>,
    readers: HashMap<Value, Vec<usize>>,
}

impl Graph {
    pub fn of(program: &Program) -> Graph {
        let mut graph = Graph { producers: HashMap::new(), readers: HashMap::new() };
        for (position, node) in program.nodes.iter().enumerate() {
            graph.producers.extend(node.outputs.iter().map(|output| (output.clone(), position)));
            for read in node.reads().into_iter().filter(|read| read.data().is_none()) {
                let readers = graph.readers.entry(read).or_default();
                readers.extend(Some(position).filter(|_| readers.last() != Some(&position)));
            }
        }
        program.output_values().iter().for_each(|output| drop(graph.readers.remove(output)));
        graph
    }

    pub fn replace(&mut self, old: &Value, new: &Value) {
        self.producers.extend(self.producers.get(old).map(|&position| (new.clone(), position)));
        self.readers.extend(self.readers.get(old).map(|readers| (new.clone(), readers.clone())));
    }
}

/// A node that computes each channel by itself.
pub struct Member {
    pub position: usize,
    pub axis: Var,
    /// Each with its data and weights, if it is a sum of products with constants.
    pub reductions: Vec<(Expr, Option<(Expr, Weights)>)>,
}

/// A sum over the channels, of `data` times constant weights.
pub struct Sink {
    pub position: usize,
    pub sum: Expr,
    pub axis: Var,
    pub data: Expr,
    pub weights: Weights,
}

pub struct Channels {
    pub count: usize,
    /// With the axis that holds the channels.
    pub tensors: HashMap<Value, usize>,
    /// In the order of the program.
    pub members: Vec<Member>,
    pub sinks: Vec<Sink>,
}

pub fn as_filter(part: &Expr) -> Option<(Expr, Weights)> {
    let ExprKind::Reduce(reduction, _) = part.kind() else { return None };
    let (a, b) = as_contraction(reduction)?;
    let with = |data: &Expr, weights: &Expr| Some((data.clone(), Weights::of(weights)?));
    with(a, b).or_else(|| with(b, a))
}

fn only_result(node: &Node) -> Option<(&[Var], &Expr)> {
    let compute = node.as_compute().filter(|compute| compute.results.len() == 1)?;
    Some((&compute.axes, &compute.results[0]))
}

impl Channels {
    /// `None` unless the node has filters, and everything that follows them can do with fewer. `seen` gains the
    /// nodes and axes that were followed: meeting one again would end as it did then.
    pub fn of_filters(
        graph: &Graph,
        nodes: &[Node],
        position: usize,
        seen: &mut HashSet<(usize, usize)>,
    ) -> Option<Channels> {
        let (axes, result) = only_result(&nodes[position])?;
        let (data, weights) = result.all().iter().find_map(as_filter)?;
        let filters = axes.iter().position(|axis| weights.uses(axis) && !data.uses(axis))?;
        let count = axes[filters].extent().as_usize()?;
        let (mut tensors, mut members, mut sinks) = (HashMap::new(), BTreeMap::new(), Vec::<Sink>::new());
        let (mut pending, mut summed) = (vec![(nodes[position].outputs[0].clone(), filters)], HashSet::new());
        while let Some((tensor, axis)) = pending.pop() {
            match tensors.insert(tensor.clone(), axis) {
                Some(known) if known == axis => continue,
                known => (known.is_none() && tensor.shape()[axis].is(count as i64)).then_some(())?,
            }
            let producer = *graph.producers.get(&tensor)?;
            seen.insert((producer, axis)).then_some(())?;
            let (axes, result) = only_result(&nodes[producer])?;
            pending.extend(tensors_along(result, &axes[axis])?);
            let reductions =
                result.all().into_iter().filter(|part| matches!(part.kind(), ExprKind::Reduce(..)));
            let reductions = reductions.map(|part| (part.clone(), as_filter(&part))).collect();
            members.insert(producer, Member { position: producer, axis: axes[axis].clone(), reductions });
            for &reader in graph.readers.get(&tensor)? {
                let (axes, result) = only_result(&nodes[reader])?;
                for (_, at) in
                    result.all().iter().filter_map(Expr::as_load).filter(|(read, _)| **read == tensor)
                {
                    let var = at[axis].as_var().filter(|var| var.extent().is(count as i64))?;
                    if let Some(own) = axes.iter().position(|axis| axis == var) {
                        pending.push((nodes[reader].outputs[0].clone(), own));
                    } else if summed.insert((reader, var.clone())) {
                        sinks.push(Sink::of(reader, result, var)?);
                        pending.extend(tensors_along(result, var)?);
                    }
                }
            }
        }
        Some(Channels { count, tensors, members: members.into_values().collect(), sinks })
    }
}

impl Sink {
    fn of(position: usize, result: &Expr, axis: &Var) -> Option<Sink> {
        let binds = |part: &Expr| matches!(part.kind(), ExprKind::Reduce(reduction, _) if reduction.axes.contains(axis));
        let [sum] = &result.all().into_iter().filter(binds).collect::<Vec<_>>()[..] else { return None };
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let (data, weights) =
            as_filter(sum).filter(|(_, weights)| reduction.axes.iter().all(|k| weights.uses(k)))?;
        // What the idle channels add to an inner sum would be lost when the outer one is replaced.
        if !reductions_in(&data).is_empty() {
            return None;
        }
        Some(Sink { position, sum: sum.clone(), axis: axis.clone(), data, weights })
    }
}

/// The variable tensors that have the variable as a subscript. `None` if it is anything but one whole subscript of a load.
fn tensors_along(result: &Expr, var: &Var) -> Option<Vec<(Value, usize)>> {
    let mut found = Vec::new();
    for part in result.all() {
        let is_direct = |index: &kilnc_ir::Index| {
            index.any_atom(&mut |atom| matches!(atom, kilnc_ir::Atom::Var(other) if other == var))
        };
        let indices = part.indices();
        match (
            (0..indices.len()).filter(|&axis| is_direct(indices[axis])).collect::<Vec<_>>().as_slice(),
            part.as_load(),
        ) {
            ([], _) => {}
            (&[axis], Some((value, at)))
                if at[axis].as_var() == Some(var) && value.shape()[axis] == *var.extent() =>
            {
                found.extend(value.data().is_none().then(|| (value.clone(), axis)));
            }
            _ => return None,
        }
    }
    Some(found)
}

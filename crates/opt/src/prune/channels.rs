//! Follows the filters of a layer through the tensors that have them as channels, to the sums that read those.

use super::weights::Weights;
use crate::uses::{has_reduction, is_reduction};
use kilnc_ir::{Atom, Expr, ExprKind, Index, Node, Program, Value, Var};
use std::collections::{BTreeMap, HashMap, HashSet};

/// Which node of the outermost region makes each tensor, and which read it. An output has no reader to follow.
pub struct Dataflow {
    producers: HashMap<Value, usize>,
    readers: HashMap<Value, Vec<usize>>,
}

impl Dataflow {
    pub fn of(program: &Program) -> Dataflow {
        let mut dataflow = Dataflow { producers: HashMap::new(), readers: HashMap::new() };
        for (position, node) in program.nodes.iter().enumerate() {
            dataflow.producers.extend(node.outputs.iter().map(|output| (output.clone(), position)));
            for read in node.reads().into_iter().filter(|read| read.data().is_none()) {
                let readers = dataflow.readers.entry(read).or_default();
                if readers.last() != Some(&position) {
                    readers.push(position);
                }
            }
        }
        for output in program.output_values().iter() {
            dataflow.readers.remove(output);
        }
        dataflow
    }

    pub fn replace(&mut self, old: &Value, new: &Value) {
        if let Some(&position) = self.producers.get(old) {
            self.producers.insert(new.clone(), position);
        }
        if let Some(readers) = self.readers.get(old) {
            self.readers.insert(new.clone(), readers.clone());
        }
    }
}

/// A node that computes each channel by itself.
pub struct Member {
    pub position: usize,
    pub axis: Var,
    /// Its reductions, each with its operand and weights if it is a sum of products with constants.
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
    /// The tensors that have these channels, each with the axis that holds them.
    pub tensors: HashMap<Value, usize>,
    /// The nodes that make those tensors, in the order of the program.
    pub members: Vec<Member>,
    pub sinks: Vec<Sink>,
}

fn only_result(node: &Node) -> Option<(&[Var], &Expr)> {
    let compute = node.as_compute()?;
    let [result] = &compute.results[..] else { return None };
    Some((&compute.axes, result))
}

impl Channels {
    /// `None` unless the node has filters, and everything that follows them can do with fewer. `seen` gains the
    /// nodes and axes that were followed: meeting one again would end as it did then.
    pub fn of_filters(
        dataflow: &Dataflow,
        nodes: &[Node],
        position: usize,
        seen: &mut HashSet<(usize, usize)>,
    ) -> Option<Channels> {
        let (axes, result) = only_result(&nodes[position])?;
        let (data, weights) = result.all().iter().find_map(Weights::of_sum)?;
        let filters = axes.iter().position(|axis| weights.uses(axis) && !data.uses(axis))?;
        let count = axes[filters].extent().as_usize()?;
        let mut tensors = HashMap::new();
        let mut members = BTreeMap::new();
        let mut sinks = Vec::<Sink>::new();
        let mut pending = vec![(nodes[position].outputs[0].clone(), filters)];
        let mut summed = HashSet::new();
        while let Some((tensor, axis)) = pending.pop() {
            match tensors.insert(tensor.clone(), axis) {
                Some(known) if known == axis => continue,
                Some(_) => return None,
                None => {}
            }
            let producer = *dataflow.producers.get(&tensor)?;
            if !tensor.shape()[axis].is(count as i64) || !seen.insert((producer, axis)) {
                return None;
            }
            let (axes, result) = only_result(&nodes[producer])?;
            pending.extend(tensors_along(result, &axes[axis])?);
            let reductions = result.all().into_iter().filter(is_reduction);
            let reductions = reductions.map(|part| (part.clone(), Weights::of_sum(&part))).collect();
            members.insert(producer, Member { position: producer, axis: axes[axis].clone(), reductions });
            for &reader in dataflow.readers.get(&tensor)? {
                let (axes, result) = only_result(&nodes[reader])?;
                for (_, at) in
                    result.all().iter().filter_map(Expr::as_load).filter(|(read, _)| **read == tensor)
                {
                    let var = at[axis].as_var()?;
                    if !var.extent().is(count as i64) {
                        return None;
                    }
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
        let (data, weights) = Weights::of_sum(sum)?;
        if !reduction.axes.iter().all(|axis| weights.uses(axis)) {
            return None;
        }
        // What the idle channels add to an inner sum would be lost when the outer one is replaced.
        if has_reduction(&data) {
            return None;
        }
        Some(Sink { position, sum: sum.clone(), axis: axis.clone(), data, weights })
    }
}

/// The variable tensors that have the variable as a subscript, and the axis at which they have it. `None` if the
/// variable is ever anything but one whole subscript of a load.
fn tensors_along(result: &Expr, var: &Var) -> Option<Vec<(Value, usize)>> {
    let mentions_var =
        |index: &Index| index.any_atom(&mut |atom| matches!(atom, Atom::Var(other) if other == var));
    let mut found = Vec::new();
    for part in result.all() {
        let indices = part.indices();
        let mentions = Vec::from_iter((0..indices.len()).filter(|&axis| mentions_var(indices[axis])));
        if mentions.is_empty() {
            continue;
        }
        let [axis] = mentions[..] else { return None };
        let (value, at) = part.as_load()?;
        if at[axis].as_var() != Some(var) || value.shape()[axis] != *var.extent() {
            return None;
        }
        if value.data().is_none() {
            found.push((value.clone(), axis));
        }
    }
    Some(found)
}

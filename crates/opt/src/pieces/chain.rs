//! Finds the axes along which consecutive Compute nodes can be cut alike.

use crate::uses::has_reduction;
use kilnc_ir::{Atom, Compute, Expr, Index, Node, Value, Var};

/// Compute nodes of one result each. Only the last one's is read after the chain.
pub struct PieceChain<'a> {
    pub nodes: &'a [Node],
    /// The axes that can be cut, outermost first.
    pub axes: Vec<SharedAxis>,
}

/// An axis of every node of a chain, along which each reads the others only at its own subscript.
pub struct SharedAxis {
    pub extent: Index,
    /// Its position among the axes of each node.
    pub positions: Vec<usize>,
}

pub fn compute_of(node: &Node) -> &Compute {
    node.as_compute().expect("a chain holds Compute nodes")
}

/// Whether every axis after this one has a single element.
pub fn is_innermost(axis: usize, value: &Value) -> bool {
    value.shape()[axis + 1..].iter().all(|extent| extent.is(1))
}

impl<'a> PieceChain<'a> {
    pub fn new(nodes: &'a [Node]) -> PieceChain<'a> {
        let result = &nodes[nodes.len() - 1].outputs[0];
        let mut axes = Vec::new();
        for (axis, extent) in result.shape().iter().enumerate() {
            if !extent.is(1)
                && let Some(positions) = followed_back(nodes, axis)
            {
                axes.push(SharedAxis { extent: extent.clone(), positions });
            }
        }
        // The result may lie in its reader's order, and the first node has the large tensor.
        axes.sort_by_key(|axis| axis.positions[0]);
        PieceChain { nodes, axes }
    }

    pub fn result(&self) -> &Value {
        &self.nodes[self.nodes.len() - 1].outputs[0]
    }

    /// The tensors that only the chain reads.
    pub fn intermediates(&self) -> impl Iterator<Item = &Value> {
        self.nodes[..self.nodes.len() - 1].iter().map(|node| &node.outputs[0])
    }

    /// How many neighbours along an axis share an operand, as grouped queries share their keys.
    pub fn neighbours_sharing_an_operand(&self, axis: &SharedAxis) -> Option<i64> {
        for (node, &position) in self.nodes.iter().zip(&axis.positions) {
            let compute = compute_of(node);
            for atom in compute.results[0].all().iter().flat_map(Expr::indices).flat_map(Index::atoms) {
                if let Atom::Div(dividend, divisor) = atom
                    && dividend.as_var() == Some(&compute.axes[position])
                    && let Some(neighbours) = divisor.as_const()
                {
                    return Some(neighbours);
                }
            }
        }
        None
    }
}

/// The position in each node of an axis of the last one, if every load within the chain keeps to it.
fn followed_back(nodes: &[Node], axis: usize) -> Option<Vec<usize>> {
    let last = nodes.len() - 1;
    // Vectors run along the innermost axis, so it stays whole.
    if is_innermost(axis, &nodes[last].outputs[0]) {
        return None;
    }
    let mut positions = vec![None; nodes.len()];
    positions[last] = Some(axis);
    for (n, node) in nodes.iter().enumerate().rev() {
        let compute = compute_of(node);
        let var = &compute.axes[positions[n]?];
        if would_cut_weights(&compute.results[0], var) {
            return None;
        }
        for (value, at) in compute.results[0].all().iter().filter_map(Expr::as_load) {
            let Some(producer) = nodes.iter().position(|other| other.outputs[0] == *value) else { continue };
            let position = at.iter().position(|at| at.as_var() == Some(var))?;
            let agreed_position = *positions[producer].get_or_insert(position);
            if position != agreed_position || value.shape()[position] != *var.extent() {
                return None;
            }
        }
    }
    positions.into_iter().collect()
}

/// A reduction's weights are packed whole, so an axis that subscripts them must not be cut.
fn would_cut_weights(result: &Expr, var: &Var) -> bool {
    let is_cut_matrix = |(value, at): (&Value, &[Index])| {
        let long_axes = value.shape().iter().filter(|extent| !extent.is(1)).count();
        value.data().is_some() && long_axes > 1 && at.iter().any(|at| at.uses(var))
    };
    has_reduction(result) && result.all().iter().filter_map(Expr::as_load).any(is_cut_matrix)
}

//! Runs a chain of nodes one block at a time, so that a large intermediate exists only as a piece in the cache.
//!
//! It applies where every node of the chain works on the same slice of its operands. That makes attention
//! one loop over heads and blocks of rows, whichever way the model spelled it.

use crate::Options;
use kilnc_ir::{Atom, Builder, Compute, Expr, ExprKind, Index, Node, Program, Rewriter, Value, Var, Write};
use std::collections::HashMap;

const LONGEST_CHAIN: usize = 12;
/// Each block reads a node's constants again, which only small ones can afford.
const LARGEST_CONSTANT_BYTES: usize = 16 << 10;
/// Blocks of rows are a multiple of this, which whole register tiles divide.
const ROW_MULTIPLE: i64 = 12;

/// With fewer rows than this, a block would cost more in reading the other operand again than the cache saves.
const FEWEST_ROWS: i64 = 24;

/// The nodes of a chain, and for each axis that can be blocked, its position in each of them.
struct Chain<'a> {
    nodes: &'a [Node],
    axes: Vec<Vec<usize>>,
}

pub fn block_chains(program: &mut Program, options: &Options) {
    let outputs = program.output_values();
    block_region(&mut program.nodes, &outputs, options);
}

fn block_region(nodes: &mut Vec<Node>, results: &[Value], options: &Options) {
    for region in nodes.iter_mut().flat_map(Node::regions_mut) {
        block_region(&mut region.nodes, &region.results, options);
    }
    let mut last_use: HashMap<Value, usize> = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        last_use.extend(node.reads().into_iter().map(|read| (read, position)));
    }
    last_use.extend(results.iter().map(|result| (result.clone(), usize::MAX)));
    let budget = (options.cache_bytes * options.threads) as i64 * 3 / 8;
    let (mut reversed, mut end) = (Vec::new(), nodes.len());
    while end > 0 {
        let is_inner =
            |node: &Node| is_member(node) && last_use.get(&node.outputs[0]).is_some_and(|&at| at < end);
        let inner =
            nodes[..end - 1].iter().rev().take(LONGEST_CHAIN).take_while(|node| is_inner(node)).count();
        // The chain starts where a tensor outgrows both the cache and the chain's result.
        let is_large =
            |node: &Node| bytes(&node.outputs[0]) > budget.max(2 * bytes(&nodes[end - 1].outputs[0]) - 1);
        let starts =
            (end - 1 - inner..end - 1).filter(|&start| is_member(&nodes[end - 1]) && is_large(&nodes[start]));
        let blocked = starts
            .into_iter()
            .find_map(|start| Some((start, Chain::new(&nodes[start..end]).blocked(budget)?)));
        let (start, replacement) = blocked.unwrap_or_else(|| (end - 1, vec![nodes[end - 1].clone()]));
        reversed.extend(replacement.into_iter().rev());
        end = start;
    }
    *nodes = reversed.into_iter().rev().collect();
}

fn is_member(node: &Node) -> bool {
    let is_light = |read: &Value| read.data().is_none_or(|data| data.bytes().len() <= LARGEST_CONSTANT_BYTES);
    node.as_compute().is_some() && node.outputs.len() == 1 && node.reads().iter().all(is_light)
}

/// An open extent counts as the largest that is likely.
fn likely(extent: &Index) -> i64 {
    extent.range().max.min(4 * extent.nominal()).max(1)
}

fn bytes(value: &Value) -> i64 {
    value
        .shape()
        .iter()
        .fold(value.elem().bytes() as i64, |bytes, extent| bytes.saturating_mul(likely(extent)))
}

fn compute(node: &Node) -> &Compute {
    node.as_compute().expect("a chain holds Compute nodes")
}

impl<'a> Chain<'a> {
    fn new(nodes: &'a [Node]) -> Chain<'a> {
        let last = compute(&nodes[nodes.len() - 1]);
        let candidates = (0..last.axes.len()).filter(|&axis| !last.axes[axis].extent().is(1));
        Chain { nodes, axes: candidates.filter_map(|axis| followed_back(nodes, axis)).collect() }
    }

    fn blocked(&self, budget: i64) -> Option<Vec<Node>> {
        let (last, inner) = self.nodes.split_last()?;
        let output = &last.outputs[0];
        let mut live = inner.iter().map(|node| bytes(&node.outputs[0])).max()?;
        let (mut sizes, mut counts) = (Vec::new(), Vec::new());
        for positions in &self.axes {
            let extent = &output.shape()[positions[inner.len()]];
            if live <= budget {
                break;
            }
            live /= likely(extent);
            let fitting = budget / live.max(1);
            // Where the rows are open, the other extents are bounds that a run seldom reaches.
            let is_open_rows =
                sizes.len() + 1 == self.axes.len() && !sizes.is_empty() && extent.as_const().is_none();
            let least = if is_open_rows { FEWEST_ROWS } else { self.group(positions) };
            let size = least.max(fitting / ROW_MULTIPLE * ROW_MULTIPLE);
            live *= size;
            sizes.push(size);
            counts.push(extent.div_ceil(size));
        }
        if sizes.is_empty() || !counts.iter().all(Index::is_known_at_entry) {
            return None;
        }
        let mut builder = Builder::default();
        let empty = builder.assemble(output.elem(), output.shape(), Vec::new());
        self.loops(&mut builder, &empty, &sizes, &counts, &[])?;
        let mut nodes = builder.into_nodes();
        nodes.last_mut()?.outputs = last.outputs.clone();
        Some(nodes)
    }

    /// How many neighbours along an axis share an operand, as grouped queries share their keys.
    fn group(&self, positions: &[usize]) -> i64 {
        let divisor = |(node, &position): (&Node, &usize)| {
            let (axis, parts) = (&compute(node).axes[position], compute(node).results[0].all());
            parts.iter().flat_map(Expr::indices).flat_map(Index::atoms).find_map(|atom| match atom {
                Atom::Div(dividend, divisor) if dividend.as_var() == Some(axis) => divisor.as_const(),
                _ => None,
            })
        };
        self.nodes.iter().zip(positions).find_map(divisor).filter(|&size| size <= ROW_MULTIPLE).unwrap_or(1)
    }

    fn loops(
        &self,
        builder: &mut Builder,
        so_far: &Value,
        sizes: &[i64],
        counts: &[Index],
        starts: &[Index],
    ) -> Option<Value> {
        let Some(count) = counts.get(starts.len()) else {
            return Some(self.block(builder, so_far, sizes, starts));
        };
        let body = |builder: &mut Builder, step: &Index, carried: &[Value]| {
            let starts = [starts, &[step * sizes[starts.len()]]].concat();
            self.loops(builder, &carried[0], sizes, counts, &starts).into_iter().collect()
        };
        builder.repeat(count, std::slice::from_ref(so_far), body).ok()?.pop()
    }

    fn block(&self, builder: &mut Builder, so_far: &Value, sizes: &[i64], starts: &[Index]) -> Value {
        let mut pieces: HashMap<Value, (Value, Vec<Index>)> = HashMap::new();
        let mut result = so_far.clone();
        for (n, node) in self.nodes.iter().enumerate() {
            let (mut shape, mut corner) =
                (node.outputs[0].shape().to_vec(), vec![Index::from(0); node.outputs[0].rank()]);
            for ((positions, &size), start) in self.axes.iter().zip(sizes).zip(starts) {
                let extent = &mut shape[positions[n]];
                *extent = if extent.is_multiple_of(&size.into()) {
                    size.into()
                } else {
                    (&*extent - start).clamped(0, size)
                };
                corner[positions[n]] = start.clone();
            }
            let moved = |at: &[Index], by: &[Index], sign: i64| {
                at.iter().zip(by).map(|(at, by)| at + by * sign).collect::<Vec<_>>()
            };
            let element = |at: &[Index]| {
                let in_piece = |value: &Value, at: &[Index]| {
                    pieces.get(value).map(|(piece, corner)| piece.at(&moved(at, corner, -1)))
                };
                Rewriter::binding(&compute(node).axes, &moved(at, &corner, 1))
                    .on_load(in_piece)
                    .expr(&compute(node).results[0])
            };
            builder.set_origins(node.origins.clone());
            if n + 1 == self.nodes.len() {
                result = builder
                    .update(so_far, vec![Write::new(&shape, |at| (moved(at, &corner, 1), element(at)))]);
            } else {
                let piece = builder.compute(node.outputs[0].elem(), &shape, element);
                pieces.insert(node.outputs[0].clone(), (piece, corner));
            }
        }
        result
    }
}

fn is_last(axis: usize, value: &Value) -> bool {
    let is_unit = |extent: &Index| extent.is(1);
    value.shape()[axis + 1..].iter().all(is_unit)
}

/// The position in each node of an axis of the last one, if every load within the chain keeps to it.
fn followed_back(nodes: &[Node], axis: usize) -> Option<Vec<usize>> {
    let mut positions = vec![None; nodes.len()];
    positions[nodes.len() - 1] = Some(axis);
    for (n, node) in nodes.iter().enumerate().rev() {
        let var: &Var = &compute(node).axes[positions[n]?];
        let parts = compute(node).results[0].all();
        let has_reduction = parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..)));
        for (value, at) in parts.iter().filter_map(Expr::as_load) {
            // Weights are packed for whole rows, and vectors run along the last axis: neither is to be cut.
            if value.data().is_some()
                && at.iter().any(|at| at.uses(var))
                && value.shape().iter().filter(|e| !e.is(1)).count() > 1
                && has_reduction
            {
                return None;
            }
            let Some(producer) = nodes.iter().position(|other| other.outputs[0] == *value) else { continue };
            let position = at.iter().position(|at| at.as_var() == Some(var))?;
            if *positions[producer].get_or_insert(position) != position
                || value.shape()[position] != *var.extent()
                || (n + 1 == nodes.len() && is_last(axis, &node.outputs[0]))
            {
                return None;
            }
        }
    }
    positions.into_iter().collect()
}

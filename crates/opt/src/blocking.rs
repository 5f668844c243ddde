//! Runs a chain of nodes one block at a time, so that a large intermediate exists only as a piece in the cache.
//!
//! It applies where every node of the chain works on the same slice of its operands. That makes attention
//! one loop over heads and blocks of rows, whichever way the model spelled it.

use crate::Options;
use kilnc_ir::{
    Atom, Builder, Compute, Elem, Expr, ExprKind, Index, Node, Program, Rewriter, Value, Var, Write,
};
use std::collections::HashMap;

const LONGEST_CHAIN: usize = 12;
/// Each block reads a node's constants again, which only small ones can afford.
const LARGEST_CONSTANT_BYTES: usize = 16 << 10;
/// Blocks of rows are a multiple of this, which whole register tiles divide.
const ROW_MULTIPLE: i64 = 12;

/// The rows of a block where vectors run along them.
const ROWS_IN_LANES: i64 = 16;

/// The nodes of a chain, and for each axis that can be blocked, its position in each of them.
struct Chain<'a> {
    nodes: &'a [Node],
    axes: Vec<Vec<usize>>,
}

/// How a chain is cut, along its first axes.
#[derive(Default)]
struct Blocks {
    sizes: Vec<i64>,
    counts: Vec<Index>,
    /// Whether the last of those axes is the innermost in every piece.
    has_rows_last: bool,
}

/// What stands for a tensor: a piece, its corner, and the axis that is last in the piece.
type Pieces = HashMap<Value, (Value, Vec<Index>, usize)>;

pub fn block_chains(program: &mut Program, options: &Options) {
    let (outputs, is_stepwise) = (program.output_values(), program.has_growing_state());
    block_region(&mut program.nodes, &outputs, options, is_stepwise);
}

fn block_region(nodes: &mut Vec<Node>, results: &[Value], options: &Options, is_stepwise: bool) {
    for region in nodes.iter_mut().flat_map(Node::regions_mut) {
        block_region(&mut region.nodes, &region.results, options, is_stepwise);
    }
    let mut last_use: HashMap<Value, usize> = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        last_use.extend(node.reads().into_iter().map(|read| (read, position)));
    }
    last_use.extend(results.iter().map(|result| (result.clone(), usize::MAX)));
    // Blocks for steps change the order of sums, which the number of threads must not.
    let budget = (options.cache_bytes * if is_stepwise { 1 } else { options.threads }) as i64 * 3 / 8;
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
        let blocked = starts.into_iter().find_map(|start| {
            Some((
                start,
                Chain::new(&nodes[start..end]).blocked(budget, options.threads as i64, is_stepwise)?,
            ))
        });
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

    fn extent(&self, positions: &[usize]) -> &Index {
        &self.nodes[self.nodes.len() - 1].outputs[0].shape()[positions[self.nodes.len() - 1]]
    }

    fn blocked(&self, budget: i64, threads: i64, is_stepwise: bool) -> Option<Vec<Node>> {
        let (mut builder, rows) = (Builder::default(), self.extent(self.axes.last()?));
        if is_stepwise && rows.as_const().is_none() {
            let [one, many] = [true, false].map(|is_one| {
                builder.begin_region();
                let result = self.emit(&mut builder, &self.for_steps(is_one));
                builder.end_region(result.into_iter().collect())
            });
            builder.branch(rows.equals(1), one, many).ok()?;
        } else {
            self.emit(&mut builder, &self.fitting(budget, threads)?)?;
        }
        let mut nodes = builder.into_nodes();
        nodes.last_mut()?.outputs = self.nodes.last()?.outputs.clone();
        Some(nodes)
    }

    fn fitting(&self, budget: i64, threads: i64) -> Option<Blocks> {
        let (mut live, mut blocks) =
            (self.nodes.split_last()?.1.iter().map(|node| bytes(&node.outputs[0])).max()?, Blocks::default());
        for positions in &self.axes {
            let extent = self.extent(positions);
            if live <= budget {
                break;
            }
            live /= likely(extent);
            let is_last = blocks.sizes.len() + 1 == self.axes.len();
            let most = budget / live.max(1);
            // Whole heads for each thread keep its data in its own cache, and make fewer barriers.
            let divides =
                |size: &i64| threads > 1 && size % threads == 0 && extent.is_multiple_of(&(*size).into());
            let least = if is_last {
                self.group(positions)
            } else {
                (1..=most.min(ROW_MULTIPLE)).rfind(divides).unwrap_or(1)
            };
            let size = (most / ROW_MULTIPLE * ROW_MULTIPLE).max(least);
            live *= size;
            blocks.sizes.push(size);
            blocks.counts.push(extent.div_ceil(size));
        }
        Some(blocks)
            .filter(|blocks| !blocks.sizes.is_empty() && blocks.counts.iter().all(Index::is_known_at_entry))
    }

    /// A model that is called step by step has one row, or a prompt of many, against a long cache. One row joins
    /// those that share its part of the cache, which is then read once. Many lie in the lanes of vectors, so that the
    /// cache is read as it lies and never transposed.
    fn for_steps(&self, is_one_row: bool) -> Blocks {
        let mut blocks = Blocks { has_rows_last: !is_one_row, ..Blocks::default() };
        for (n, positions) in self.axes.iter().enumerate() {
            let size = match (n + 1 == self.axes.len(), is_one_row) {
                (true, false) => ROWS_IN_LANES,
                (false, true) => self.group(positions),
                _ => 1,
            };
            blocks.sizes.push(size);
            blocks.counts.push(if n + 1 == self.axes.len() && is_one_row {
                1.into()
            } else {
                self.extent(positions).div_ceil(size)
            });
        }
        blocks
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

    fn emit(&self, builder: &mut Builder, blocks: &Blocks) -> Option<Value> {
        let output = &self.nodes.last()?.outputs[0];
        let empty = builder.assemble(output.elem(), output.shape(), Vec::new());
        let turned = if blocks.has_rows_last { self.turned_operands(builder) } else { Pieces::new() };
        self.loops(builder, &empty, (blocks, &turned), &[])
    }

    /// Copies with their rows last, of the operands that every head adds to its scores, such as a mask.
    fn turned_operands(&self, builder: &mut Builder) -> Pieces {
        let mut turned = Pieces::new();
        for (n, node) in self.nodes.iter().enumerate() {
            let vars = Vec::from_iter(self.axes.iter().map(|positions| &compute(node).axes[positions[n]]));
            let [head, .., row] = vars[..] else { continue };
            for (value, at) in compute(node).results[0].all().iter().filter_map(Expr::as_load) {
                let is_shared = value.data().is_none()
                    && !at.iter().any(|at| at.uses(head))
                    && !turned.contains_key(value);
                let axis = at
                    .iter()
                    .position(|at| at.as_var() == Some(row))
                    .filter(|&axis| is_shared && !is_last(axis, value));
                if let Some(axis) = axis.filter(|_| self.nodes.iter().all(|node| node.outputs[0] != *value)) {
                    let copy = with_axis_last(builder, value.elem(), value.shape(), axis, |at| value.at(at));
                    turned.insert(value.clone(), (copy, vec![0.into(); value.rank()], axis));
                }
            }
        }
        turned
    }

    fn loops(
        &self,
        builder: &mut Builder,
        so_far: &Value,
        (blocks, turned): (&Blocks, &Pieces),
        starts: &[Index],
    ) -> Option<Value> {
        let Some(count) = blocks.counts.get(starts.len()) else {
            return Some(self.block(builder, so_far, blocks, turned.clone(), starts));
        };
        let body = |builder: &mut Builder, step: &Index, carried: &[Value]| {
            let starts = [starts, &[step * blocks.sizes[starts.len()]]].concat();
            self.loops(builder, &carried[0], (blocks, turned), &starts).into_iter().collect()
        };
        builder.repeat(count, std::slice::from_ref(so_far), body).ok()?.pop()
    }

    fn block(
        &self,
        builder: &mut Builder,
        so_far: &Value,
        blocks: &Blocks,
        mut pieces: Pieces,
        starts: &[Index],
    ) -> Value {
        let mut result = so_far.clone();
        for (n, node) in self.nodes.iter().enumerate() {
            let (mut shape, mut corner) =
                (node.outputs[0].shape().to_vec(), vec![Index::from(0); node.outputs[0].rank()]);
            for ((positions, &size), start) in self.axes.iter().zip(&blocks.sizes).zip(starts) {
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
                    pieces.get(value).map(|(piece, corner, axis)| {
                        piece.at(&rotated(moved(at, corner, -1), *axis, <[_]>::rotate_left))
                    })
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
                let axis = self
                    .axes
                    .last()
                    .filter(|_| blocks.has_rows_last)
                    .map_or(shape.len(), |positions| positions[n]);
                let piece = with_axis_last(builder, node.outputs[0].elem(), &shape, axis, element);
                pieces.insert(node.outputs[0].clone(), (piece, corner, axis));
            }
        }
        result
    }
}

fn rotated(mut all: Vec<Index>, axis: usize, turn: fn(&mut [Index], usize)) -> Vec<Index> {
    let by = usize::from(axis < all.len());
    turn(&mut all[axis..], by);
    all
}

/// An axis past the rank leaves the order as it is.
fn with_axis_last(
    builder: &mut Builder,
    elem: Elem,
    shape: &[Index],
    axis: usize,
    element: impl FnOnce(&[Index]) -> Expr,
) -> Value {
    builder.compute(elem, &rotated(shape.to_vec(), axis, <[_]>::rotate_left), |at| {
        element(&rotated(at.to_vec(), axis, <[_]>::rotate_right))
    })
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

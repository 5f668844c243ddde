//! Chooses the order in memory of each tensor's axes, and rewrites its producer and its loads to match.
//!
//! A contraction with constant weights puts its output channels last, where vectors run along them. Everything
//! else follows its largest operand. That yields channels-last networks with no transposes inside.

use crate::uses::{
    SplitAxis, Uses, has_reduction, nominal, point_count, reads_only_constants, reductions_in,
};
use kilnc_ir::{
    Builder, Contraction, Expr, Index, Node, NodeKind, Program, Region, Rewriter, Update, Value, Var,
};
use std::collections::HashMap;

/// Fewer channels need the phases of a transposed convolution beside them to fill a vector.
const FEWEST_CHANNELS_WITHOUT_PHASES: i64 = 8;

/// Axis `n` in memory is axis `order[n]` of the tensor.
type Order = Vec<usize>;

struct Chooser {
    uses: Uses,
    moved: HashMap<Value, (Value, Order)>,
}

pub fn choose_layouts(program: &mut Program, options: &crate::Options) {
    Chooser { uses: Uses::of(program), moved: HashMap::new() }.region(&mut program.nodes);
    if options.spends_memory {
        transpose_shared_tables(&mut program.nodes);
    }
}

/// An elementwise node that reads a table across its rows, and each element several times, gets a transposed copy,
/// which later such nodes share. Rotary embeddings are made that way round.
fn transpose_shared_tables(nodes: &mut Vec<Node>) {
    const FEWEST_USES: f64 = 3.0;
    let mut builder = Builder::default();
    let mut copies = HashMap::new();
    for mut node in std::mem::take(nodes) {
        if let Some(compute) = node.as_compute()
            && !compute.results.iter().any(has_reduction)
            && let Some(last) = compute.axes.last().cloned()
        {
            let points = nominal(&node.outputs[0].count());
            let from_copy = |table: &Value, at: &[Index]| {
                let axis = at.iter().position(|at| at.as_var() == Some(&last))?;
                let is_across = !Index::product(&table.shape()[axis + 1..]).is(1) && table.data().is_none();
                if !is_across || points < FEWEST_USES * nominal(&table.count()) {
                    return None;
                }
                let order = Vec::from_iter((0..at.len()).filter(|&other| other != axis).chain([axis]));
                let copy =
                    copies.entry((table.clone(), axis)).or_insert_with(|| builder.transpose(table, &order));
                Some(copy.at(&permuted(at, &order)))
            };
            Rewriter::default().on_load(from_copy).own_parts(&mut node);
        }
        builder.inline(Region { nodes: vec![node], results: Vec::new() });
    }
    *nodes = builder.into_nodes();
}

fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

impl Chooser {
    fn region(&mut self, nodes: &mut [Node]) {
        for node in nodes {
            let relocated = |value: &Value, at: &[Index]| {
                self.moved.get(value).map(|(new, order)| new.at(&permuted(at, order)))
            };
            Rewriter::default().on_load(relocated).own_parts(node);
            for region in node.regions_mut() {
                self.region(&mut region.nodes);
            }
            if node.outputs.iter().all(|output| !self.uses.is_whole(output))
                && let Some(order) = preferred_order(node, &self.uses)
            {
                self.apply(node, order);
            }
        }
    }

    fn apply(&mut self, node: &mut Node, order: Order) {
        if order.iter().filter(|&&axis| !node.outputs[0].shape()[axis].is(1)).is_sorted() {
            return;
        }
        match &mut node.kind {
            NodeKind::Compute(compute) => compute.axes = permuted(&compute.axes, &order),
            NodeKind::Update(update) => {
                for write in &mut update.writes {
                    if write.axes.len() == order.len()
                        && !write.is_combining()
                        && is_box(&write.axes, &write.subscripts)
                    {
                        write.axes = permuted(&write.axes, &order);
                    }
                    write.subscripts = permuted(&write.subscripts, &order);
                }
            }
            _ => return,
        }
        for output in &mut node.outputs {
            let new = Value::new(output.elem(), &permuted(output.shape(), &order));
            let old = std::mem::replace(output, new.clone());
            self.moved.insert(old, (new, order.clone()));
        }
    }
}

/// Whether each subscript is its own axis plus an offset, so that the order of the points does not matter.
fn is_box(axes: &[Var], subscripts: &[Index]) -> bool {
    axes.len() == subscripts.len() && axes.iter().zip(subscripts).all(|(axis, at)| (at - axis).is_size())
}

fn preferred_order(node: &Node, uses: &Uses) -> Option<Order> {
    match &node.kind {
        NodeKind::Compute(compute) => {
            let reductions: Vec<_> = compute.results.iter().flat_map(reductions_in).collect();
            match reductions.iter().find_map(|reduction| Contraction::of(reduction).ok()) {
                Some(contraction) => {
                    let splits = uses.split_axes(&node.outputs[0]);
                    channels_last(&compute.axes, &contraction, splits)
                        .or_else(|| heads_beside_channels(compute.axes.len(), splits))
                }
                None => inherited(&compute.axes, &compute.results),
            }
        }
        NodeKind::Update(Update { base: None, writes }) => {
            let largest = writes.iter().rev().max_by_key(|write| point_count(&write.axes).nominal())?;
            if !is_box(&largest.axes, &largest.subscripts) {
                return None;
            }
            inherited(&largest.axes, std::slice::from_ref(&largest.value))
        }
        _ => None,
    }
}

/// The order for a contraction with constant weights: the positions as its operand has them, then the channels.
fn channels_last(axes: &[Var], contraction: &Contraction, splits: &[SplitAxis]) -> Option<Order> {
    let (weight, data) = contraction.readings().into_iter().find(|(first, _)| reads_only_constants(first))?;
    let (of_weights, mut outer): (Vec<Var>, Vec<Var>) =
        axes.iter().cloned().partition(|axis| weight.uses(axis));
    if let Some(order) = inherited(&outer, std::slice::from_ref(data)) {
        outer = permuted(&outer, &order);
    }
    // An axis that the weights use through a division is a position under a transposed window.
    let has_stride =
        |axis: &Var| weight.all().iter().flat_map(Expr::indices).all(|at| at.stride(axis).is_some());
    let (mut channels, under_window): (Vec<Var>, Vec<Var>) =
        of_weights.into_iter().partition(|axis| has_stride(axis) || !data.uses(axis));
    if channels.is_empty() {
        return None;
    }
    // Axes that both operands use, such as groups, go outside those of the weights alone.
    channels.sort_by_key(|axis| !data.uses(axis));
    let position = |axis: &Var| axes.iter().position(|other| other == axis);
    if !under_window.is_empty() {
        outer.extend(under_window);
        outer.sort_by_key(position);
    }
    move_phases_to_positions(axes, splits, &mut outer, &mut channels);
    outer.iter().chain(&channels).map(position).collect()
}

/// Attention's result is read with its heads and their channels as one axis. If it lies that way, the reader is a plain
/// product, whose tiles of rows run on from one item of a batch to the next.
fn heads_beside_channels(rank: usize, splits: &[SplitAxis]) -> Option<Order> {
    let heads = splits.iter().find(|split| split.remainder + 1 == rank)?.quotient;
    let mut order: Order = (0..rank).collect();
    order[heads..rank - 1].rotate_left(1);
    Some(order)
}

/// A strided transposed convolution has an axis for the phase within each stride, which its weights use as they do a
/// channel. With each phase just inside its position, the readers see a plain channels-last tensor.
fn move_phases_to_positions(
    axes: &[Var],
    splits: &[SplitAxis],
    positions: &mut Vec<Var>,
    channels: &mut Vec<Var>,
) {
    let is_phase = |split: &&SplitAxis| {
        positions.contains(&axes[split.quotient]) && channels.contains(&axes[split.remainder])
    };
    let phases = Vec::from_iter(splits.iter().filter(is_phase));
    let mut true_channels = channels.clone();
    true_channels.retain(|axis| phases.iter().all(|split| axes[split.remainder] != *axis));
    if point_count(&true_channels).nominal() < FEWEST_CHANNELS_WITHOUT_PHASES {
        return;
    }
    for split in phases {
        let phase = &axes[split.remainder];
        if !positions.contains(phase)
            && let Some(position) = positions.iter().position(|axis| *axis == axes[split.quotient])
        {
            positions.insert(position + 1, phase.clone());
        }
    }
    *channels = true_channels;
}

/// The order in which the largest operand that uses every axis has them in memory.
fn inherited(axes: &[Var], roots: &[Expr]) -> Option<Order> {
    let parts = Expr::all_in(roots.iter().cloned());
    let covers =
        |at: &[Index]| axes.iter().all(|axis| axis.extent().is(1) || at.iter().any(|at| at.uses(axis)));
    let loads = parts
        .iter()
        .rev()
        .filter_map(Expr::as_load)
        .filter(|(value, at)| value.data().is_none() && covers(at));
    let (_, at) = loads.max_by_key(|(value, _)| nominal(&value.count()) as u64)?;
    let key = |&n: &usize| {
        let subscript = at.iter().rposition(|at| at.uses(&axes[n]));
        let stride = subscript.and_then(|subscript| at[subscript].stride(&axes[n]));
        (subscript, stride.map(|stride| -(nominal(&stride).abs() as i64)))
    };
    let mut order: Order = (0..axes.len()).collect();
    order.sort_by_cached_key(key);
    Some(order)
}

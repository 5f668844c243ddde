//! Lets a depthwise filter or a pool at the peak of memory write over its own operand.
//!
//! Each new row waits in a small ring until the old row under it has been read for the last time.

use crate::liveness::Liveness;
use kilnc_ir::{Builder, Compute, Expr, Index, Node, Program, Rewriter, Value, Write};

/// The ring may hold at most this share of the rows, or it saves too little.
const RING_SHARE: i64 = 3;

struct InPlaceFilter {
    source: Value,
    row_axis: usize,
    /// How many rows before its own a row reads.
    reach: i64,
}

pub fn filter_in_place(program: &mut Program) {
    let liveness = Liveness::of(program);
    let before = liveness.bytes_before_each();
    let alive = |(n, node): (usize, &Node)| before[n] + liveness.added_by(n, node);
    let alive: Vec<u64> = program.nodes.iter().enumerate().map(alive).collect();
    let filter = |(n, node): (usize, &Node)| InPlaceFilter::of(node, &liveness, n);
    let filters: Vec<Option<InPlaceFilter>> = program.nodes.iter().enumerate().map(filter).collect();
    let other_nodes = alive.iter().zip(&filters).filter(|(_, filter)| filter.is_none());
    let peak_of_others = other_nodes.map(|(bytes, _)| *bytes).max().unwrap_or(0);
    for ((node, filter), bytes) in std::mem::take(&mut program.nodes).into_iter().zip(filters).zip(alive) {
        let raises_peak = bytes > peak_of_others + peak_of_others / 16;
        if raises_peak
            && let Some(filter) = filter
            && let Some(nodes) = filter.as_loop(&node)
        {
            program.nodes.extend(nodes);
        } else {
            program.nodes.push(node);
        }
    }
}

impl InPlaceFilter {
    fn of(node: &Node, liveness: &Liveness, position: usize) -> Option<InPlaceFilter> {
        let Compute { axes, results } = node.as_compute()?;
        let [output] = &node.outputs[..] else { return None };
        let is_spare = |read: &Value| {
            let is_like_output = read.elem() == output.elem() && read.shape() == output.shape();
            is_like_output && liveness.last_use(read) == position && liveness.bytes(read) > 0
        };
        let source = node.reads().into_iter().find(is_spare)?;
        let is_in_place_already = liveness.added_by(position, node) == 0;
        let row_axis = axes.iter().position(|axis| !axis.extent().is(1))?;
        let channel_axis = axes.iter().rposition(|axis| !axis.extent().is(1))?;
        if is_in_place_already || channel_axis == row_axis {
            return None;
        }
        let mut reach = 0;
        for (value, at) in results[0].all().iter().filter_map(Expr::as_load) {
            if *value != source {
                continue;
            }
            // A layer that mixes channels would read all its weights again for each row.
            if at[channel_axis] != axes[channel_axis].index() {
                return None;
            }
            reach = reach.max((axes[row_axis].index() - &at[row_axis]).range().max);
        }
        let rows = axes[row_axis].extent().nominal();
        if reach >= rows / RING_SHARE {
            return None;
        }
        Some(InPlaceFilter { source, row_axis, reach })
    }

    fn as_loop(&self, node: &Node) -> Option<Vec<Node>> {
        let compute = node.as_compute()?;
        let shape = self.source.shape();
        let elem = self.source.elem();
        let rows = &shape[self.row_axis];
        let ring_rows = self.reach + 1;
        let with_row = |at: &[Index], row: Index| crate::rows::with_row(at, self.row_axis, row);
        let one_row = with_row(shape, 1.into());
        let mut builder = Builder::default();
        builder.set_origins(node.origins.clone());
        let ring = builder.assemble(elem, &with_row(shape, ring_rows.into()), Vec::new());
        let step = |builder: &mut Builder, row: &Index, carried: &[Value]| {
            let make = Write::combining(elem, &one_row, |at, _| {
                let mut on_carried = Rewriter::default();
                on_carried.set_value(&self.source, carried[0].clone());
                let value = on_carried.expr(&compute.result_at(0, &with_row(at, row.clone())));
                (row.below(rows), with_row(at, row % ring_rows), value)
            });
            let ring = builder.update(&carried[1], vec![make]);
            let done = row - self.reach;
            let put = Write::combining(elem, &one_row, |at, _| {
                (done.at_least(0), with_row(at, done.clone()), ring.at(&with_row(at, &done % ring_rows)))
            });
            vec![builder.update(&carried[0], vec![put]), ring]
        };
        builder.repeat(rows + self.reach, &[self.source.clone(), ring], step).ok()?;
        let mut nodes = builder.into_nodes();
        nodes.last_mut()?.outputs[0] = node.outputs[0].clone();
        Some(nodes)
    }
}

//! Lets a depthwise filter or a pool at the peak of memory write over its own operand.
//!
//! Each new row waits in a small ring until the old row under it has been read for the last time.

use crate::liveness::Liveness;
use kilnc_ir::{Builder, Compute, Expr, Index, Node, Program, Rewriter, Value, Write};

/// The ring may hold at most this share of the rows, or it saves too little.
const RING_SHARE: i64 = 3;

struct Filter {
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
    let filter = |(n, node): (usize, &Node)| Filter::of(node, &liveness, n);
    let filters: Vec<Option<Filter>> = program.nodes.iter().enumerate().map(filter).collect();
    let rest = alive
        .iter()
        .zip(&filters)
        .filter(|(_, filter)| filter.is_none())
        .map(|(bytes, _)| *bytes)
        .max()
        .unwrap_or(0);
    for ((node, filter), bytes) in std::mem::take(&mut program.nodes).into_iter().zip(filters).zip(alive) {
        let replacement =
            filter.filter(|_| bytes > rest + rest / 16).and_then(|filter| filter.as_loop(&node));
        program.nodes.extend(replacement.unwrap_or_else(|| vec![node]));
    }
}

impl Filter {
    fn of(node: &Node, liveness: &Liveness, position: usize) -> Option<Filter> {
        let (Compute { axes, results }, [output]) = (node.as_compute()?, &node.outputs[..]) else {
            return None;
        };
        let is_spare = |read: &Value| {
            (read.elem(), read.shape()) == (output.elem(), output.shape())
                && liveness.last_use(read) == position
                && liveness.bytes(read) > 0
        };
        let source =
            node.reads().into_iter().find(is_spare).filter(|_| liveness.added_by(position, node) > 0)?;
        let row_axis = axes.iter().position(|axis| !axis.extent().is(1))?;
        let channel_axis =
            axes.iter().rposition(|axis| !axis.extent().is(1)).filter(|&axis| axis != row_axis)?;
        let mut reach = 0;
        for (_, at) in
            results[0].all().iter().filter_map(Expr::as_load).filter(|(value, _)| **value == source)
        {
            // A layer that mixes channels would read all its weights again for each row.
            (at[channel_axis] == axes[channel_axis].index()).then_some(())?;
            reach = reach.max((axes[row_axis].index() - &at[row_axis]).range().max);
        }
        output.static_shape()?;
        (reach < axes[row_axis].extent().as_const()? / RING_SHARE).then_some(Filter {
            source,
            row_axis,
            reach,
        })
    }

    fn as_loop(&self, node: &Node) -> Option<Vec<Node>> {
        let (compute, shape, elem) = (node.as_compute()?, self.source.shape(), self.source.elem());
        let (rows, slots) = (&shape[self.row_axis], self.reach + 1);
        let with_row =
            |at: &[Index], row: Index| [&at[..self.row_axis], &[row], &at[self.row_axis + 1..]].concat();
        let one_row = with_row(shape, 1.into());
        let mut builder = Builder::default();
        builder.set_origins(node.origins.clone());
        let ring = builder.assemble(elem, &with_row(shape, slots.into()), Vec::new());
        let step = |builder: &mut Builder, row: &Index, carried: &[Value]| {
            let make = Write::combining(elem, &one_row, |at, _| {
                let mut on_carried = Rewriter::default();
                on_carried.set_value(&self.source, carried[0].clone());
                let value = on_carried.expr(&compute.result_at(0, &with_row(at, row.clone())));
                (row.below(rows), with_row(at, row % slots), value)
            });
            let ring = builder.update(&carried[1], vec![make]);
            let done = row - self.reach;
            let put = Write::combining(elem, &one_row, |at, _| {
                (done.at_least(0), with_row(at, done.clone()), ring.at(&with_row(at, &done % slots)))
            });
            vec![builder.update(&carried[0], vec![put]), ring]
        };
        builder.repeat(rows + self.reach, &[self.source.clone(), ring], step).ok()?;
        let mut nodes = builder.into_nodes();
        nodes.last_mut()?.outputs[0] = node.outputs[0].clone();
        Some(nodes)
    }
}

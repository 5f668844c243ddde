//! A node seen as a maker of rows, and the rows of an operand that each of those reaches. [`crate::by_rows`] and
//! the pass `slide` both rest on it.
//!
//! A row is all of a tensor at one subscript of a chosen axis.

use crate::uses::point_count;
use kilnc_ir::{Expr, Index, Node, NodeKind, Rewriter, Update, Value, Var, Write};
use std::ops::Range;

/// The most taps at which a subscript that reads a table is tried.
const MOST_TAPS: usize = 16;

pub type Rows = Range<i64>;

/// The subscripts or extents, with that of one axis replaced.
pub fn with_row(all: &[Index], axis: usize, row: impl Into<Index>) -> Vec<Index> {
    [&all[..axis], &[row.into()], &all[axis + 1..]].concat()
}

/// A node as writes that together cover its one output, and of which none reads what another wrote.
pub fn covering_writes(node: &Node) -> Option<Vec<Write>> {
    let [output] = &node.outputs[..] else { return None };
    match &node.kind {
        NodeKind::Compute(compute) => {
            Some(vec![Write::new(output.shape(), |at| (at.to_vec(), compute.result_at(0, at)))])
        }
        NodeKind::Update(Update { base: None, writes }) if !writes.iter().any(Write::is_combining) => {
            Some(writes.clone())
        }
        _ => None,
    }
}

/// The tensor and the subscripts of every load in the writes.
pub fn loads_in(writes: &[Write]) -> Vec<(Value, Vec<Index>)> {
    let mut roots = Vec::new();
    for write in writes {
        roots.extend([write.guard.clone(), write.value.clone()]);
        roots.extend(write.subscripts.iter().map(Expr::from));
    }
    let parts = Expr::all_in(roots);
    parts.iter().filter_map(Expr::as_load).map(|(value, at)| (value.clone(), at.to_vec())).collect()
}

/// The rows of an operand that one load may read, as the variable over its layer's rows steps. They include the rows
/// of padding, which lie outside the operand.
pub struct Reach {
    subscript: Index,
    /// A layer of a single row has no variable.
    row: Option<Var>,
    /// How far the rows move with each step, if that is always the same.
    pub stride: Option<i64>,
    at_first_step: Rows,
}

impl Reach {
    pub fn new(subscript: &Index, row: Option<&Var>) -> Reach {
        let stride = match row {
            Some(row) => subscript.stride(row).and_then(|stride| stride.as_const()),
            None => Some(0),
        };
        let row = row.cloned();
        let at_first_step = values_of(&Rewriter::at_origin(row.as_slice()).index(subscript));
        Reach { subscript: subscript.clone(), row, stride, at_first_step }
    }

    pub fn at(&self, step: i64) -> Rows {
        let Some(stride) = self.stride else {
            return values_of(&Rewriter::binding(self.row.as_slice(), &[step.into()]).index(&self.subscript));
        };
        let Rows { start, end } = self.at_first_step;
        start.saturating_add(step * stride)..end.saturating_add(step * stride)
    }
}

/// The values that a subscript may take. One that reads a constant table, as Resize does, is tried at each of its
/// few taps, since its interval would cover the whole table.
fn values_of(subscript: &Index) -> Rows {
    let taps = Expr::from(subscript).free_vars();
    let mut range = subscript.range();
    if subscript.reads_data()
        && let Some(count @ 1..=MOST_TAPS) = point_count(&taps).as_usize()
    {
        range.min = i64::MAX;
        range.max = i64::MIN;
        for tap in 0..count {
            let at = Index::from(tap).unflatten(&Var::extents(&taps));
            let at_tap = Rewriter::binding(&taps, &at).index(subscript).range();
            range.min = range.min.min(at_tap.min);
            range.max = range.max.max(at_tap.max);
        }
    }
    range.min..range.max.saturating_add(1)
}

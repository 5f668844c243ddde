//! Finds the axis of each node's rows, and the rows of its operands that must exist for each of them.

use crate::rows::{Reach, covering_writes, loads_in};
use crate::uses::{is_always_evaluated, is_reduction, replaced};
use kilnc_ir::{BinaryOp, Compute, Expr, ExprKind, Index, Node, NodeKind, Origin, Value, Var, Write};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// A timetable is replayed step by step, which takes too long for more rows.
const MOST_ROWS: i64 = 4096;

/// An open number of rows is replayed as this many, with no padding after the last.
const REPLAYED_OPEN_ROWS: i64 = 256;
/// From this row on, a layer with an open number of rows must be clear of the padding before the first.
pub const FIRST_REGULAR_ROW: i64 = 32;

pub struct RowLayer {
    pub output: Value,
    pub axis: usize,
    /// The number of rows, which may be open.
    pub extent: Index,
    /// The number of rows that a timetable replays.
    pub rows: i64,
    /// Each write with the variable among its axes that runs over the rows.
    pub writes: Vec<(Var, Write)>,
    /// For a reduction over its operand's rows: they are this layer's rows, and `output` accumulates.
    pub accumulation: Option<Accumulation>,
    /// The tensors it reads; `None` where a row needs all of one.
    pub operands: Vec<(Value, Option<RowNeeds>)>,
    pub origins: Vec<Rc<Origin>>,
}

pub struct Accumulation {
    pub initial: Expr,
    /// Computes the original node's output from the accumulated tensor.
    pub finish: Node,
}

pub struct RowNeeds {
    /// For each row, the operand's first row that it or a later one reads.
    pub first: Vec<i64>,
    /// For each row, the operand's rows that must exist by then.
    pub end: Vec<i64>,
    /// The operand's rows for each of the layer's.
    pub slope: f64,
}

/// The axis of each tensor's rows, where that is not the outermost one longer than 1.
#[derive(Default)]
struct RowAxes(HashMap<Value, usize>);

/// How far rows are followed into a tensor's axes.
#[derive(Clone, Copy, PartialEq)]
pub enum RowDepth {
    /// The innermost axis stays whole, for vectors and tiles to run along.
    Outer,
    /// It may hold the rows too, as in a detector's head, whose anchors come last. That is slow, and may save memory.
    Innermost,
}

fn replayed_rows(extent: &Index) -> i64 {
    extent.as_const().unwrap_or(REPLAYED_OPEN_ROWS)
}

impl RowAxes {
    /// The axis of a tensor's rows, and their number.
    fn of<'a>(&self, value: &'a Value) -> Option<(usize, &'a Index)> {
        let shape = value.shape();
        // The open batch of an image is most often 1, which would leave a single row.
        let has_open_batch = shape.len() >= 4 && shape[0].as_const().is_none();
        let outermost = (usize::from(has_open_batch)..shape.len()).find(|&axis| !shape[axis].is(1));
        let axis = self.0.get(value).copied().or(outermost)?;
        if value.count().is(0) || replayed_rows(&shape[axis]) > MOST_ROWS {
            return None;
        }
        Some((axis, &shape[axis]))
    }

    /// Rows stay rows where a layer moves them inwards, as one that writes channels first does.
    fn follow(&mut self, node: &Node, made: &HashSet<Value>, depth: RowDepth) -> Option<()> {
        let compute = node.as_compute()?;
        let output = &node.outputs[0];
        let parts = compute.results[0].all();
        let loads = parts.iter().filter_map(Expr::as_load).filter(|(operand, _)| made.contains(operand));
        let (operand, at) = loads.max_by_key(|(operand, _)| operand.count().range().max)?;
        let row = &at[self.of(operand)?.0];
        let (_, outer) = compute.axes.split_last()?;
        let axes = if depth == RowDepth::Outer { outer } else { &compute.axes };
        self.0.insert(output.clone(), axes.iter().position(|axis| row.uses(axis))?);
        Some(())
    }
}

impl RowLayer {
    /// For each node, the layer that it is, if any.
    pub fn all(nodes: &[Node], depth: RowDepth) -> Vec<Option<RowLayer>> {
        let mut axes = RowAxes::default();
        let mut made = HashSet::new();
        let layer = |node: &Node| {
            axes.follow(node, &made, depth);
            made.extend(node.outputs.iter().cloned());
            RowLayer::of(node, &axes)
        };
        nodes.iter().map(layer).collect()
    }

    fn of(node: &Node, axes: &RowAxes) -> Option<RowLayer> {
        let [output] = &node.outputs[..] else { return None };
        if let Some(compute) = node.as_compute()
            && let Some(layer) = RowLayer::accumulating(node, compute, axes)
        {
            return Some(layer);
        }
        let (axis, rows) = axes.of(output)?;
        let mut writes = Vec::new();
        for write in covering_writes(node)? {
            let row = write.subscripts[axis].as_var()?.clone();
            let is_box = write.axes.iter().all(|axis| axis.extent().is_size());
            if row.extent() != rows || !is_box {
                return None;
            }
            writes.push((row, write));
        }
        if writes.is_empty() {
            return None;
        }
        Some(RowLayer::new(node, axes, output.clone(), writes, None))
    }

    fn new(
        node: &Node,
        axes: &RowAxes,
        output: Value,
        writes: Vec<(Var, Write)>,
        accumulation: Option<Accumulation>,
    ) -> RowLayer {
        let extent = writes[0].0.extent().clone();
        let rows = replayed_rows(&extent);
        let mut operands: Vec<Value> =
            node.reads().into_iter().filter(|read| read.data().is_none()).collect();
        operands.sort();
        operands.dedup();
        let operands = operands
            .into_iter()
            .map(|operand| (operand.clone(), needs(&writes, &extent, &operand, axes)))
            .collect();
        let axis = axes.of(&output).map_or(0, |(axis, _)| axis);
        RowLayer { output, axis, extent, rows, writes, accumulation, operands, origins: node.origins.clone() }
    }

    /// Matches a reduction over all of an operand's rows: a pool over the whole image, or a dense layer that follows a
    /// flattened one.
    fn accumulating(node: &Node, compute: &Compute, axes: &RowAxes) -> Option<RowLayer> {
        let output = &node.outputs[0];
        output.static_shape()?;
        let result = &compute.results[0];
        let reductions = Vec::from_iter(result.all().into_iter().filter(is_reduction));
        let [total] = &reductions[..] else { return None };
        let ExprKind::Reduce(reduction, _) = total.kind() else { return None };
        let (op, term) = reduction.as_simple()?;
        let initial = reduction.accumulators[0].initial.clone();
        let can_be_regrouped = matches!(op, BinaryOp::Add | BinaryOp::Max | BinaryOp::Min)
            && is_always_evaluated(result, total)
            && initial.as_const().is_some()
            && reduction.axes.iter().all(|axis| axis.extent().as_const().is_some());
        if !can_be_regrouped {
            return None;
        }

        let parts = term.all();
        let (operand, at) =
            parts.iter().filter_map(Expr::as_load).find(|(value, _)| value.data().is_none())?;
        let (axis, rows) = axes.of(operand)?;
        let rows = rows.as_const()?;
        let row = at[axis].as_var()?;
        let operand_count = operand.count().range().max;
        let reduces_all_rows = reduction.axes.contains(row) && row.extent().is(rows);
        // A vector's only axis gives no row worth the name, and a dense layer would lose its packed weights.
        let has_wide_rows = operand_count > rows;
        if !reduces_all_rows || !has_wide_rows || operand_count <= output.count().range().max {
            return None;
        }

        let sums = Value::new(total.elem(), output.shape());
        let point = Var::indices(&compute.axes);
        let results = vec![replaced(result, total, &sums.at(&point))];
        let finish =
            Node { kind: NodeKind::Compute(Compute { axes: compute.axes.clone(), results }), ..node.clone() };
        if finish.reads().contains(operand) {
            return None;
        }
        let others: Vec<Var> = reduction.axes.iter().filter(|&axis| axis != row).cloned().collect();
        let mut write = Write::combining(sums.elem(), &[], |_, so_far| {
            (true.into(), point, so_far.binary(op, &term.reduced_over(op, others)))
        });
        write.axes = [std::slice::from_ref(row), &compute.axes].concat();
        let accumulation = Accumulation { initial, finish };
        Some(RowLayer::new(node, axes, sums, vec![(row.clone(), write)], Some(accumulation)))
    }

    pub fn has_open_rows(&self) -> bool {
        self.extent.as_const().is_none()
    }

    /// The tensor that the original node defines.
    pub fn result(&self) -> &Value {
        self.accumulation.as_ref().map_or(&self.output, |accumulation| &accumulation.finish.outputs[0])
    }
}

/// `None` if the operand is not read row by row.
fn needs(writes: &[(Var, Write)], extent: &Index, operand: &Value, axes: &RowAxes) -> Option<RowNeeds> {
    let (axis, operand_extent) = axes.of(operand)?;
    let is_open = extent.as_const().is_none();
    if is_open != operand_extent.as_const().is_none() {
        return None;
    }
    let available = operand_extent.as_const().unwrap_or(i64::MAX);
    let rows = replayed_rows(extent) as usize;
    let mut first = vec![available; rows];
    let mut end = vec![0; rows];
    let mut stride = None;
    for (row, write) in writes {
        for (_, at) in loads_in(std::slice::from_ref(write)).iter().filter(|(value, _)| value == operand) {
            if !at[axis].uses(row) {
                return None;
            }
            let reach = Reach::new(&at[axis], Some(row));
            stride = stride.or(reach.stride);
            // A replay speaks for every number of rows only if all loads move alike, and stay near their row.
            if is_open {
                let is_regular = reach.stride.is_some()
                    && reach.stride == stride
                    && reach.at(FIRST_REGULAR_ROW).start >= 0;
                if !is_regular || reach.at(0).end > FIRST_REGULAR_ROW {
                    return None;
                }
            }
            for n in 0..rows {
                let reached = reach.at(n as i64);
                first[n] = first[n].min(reached.start.max(0));
                end[n] = end[n].max(reached.end.min(available));
            }
        }
    }
    for n in 1..rows {
        end[n] = end[n].max(end[n - 1]);
    }
    for n in (1..rows).rev() {
        first[n - 1] = first[n - 1].min(first[n]);
    }
    let slope = match stride {
        Some(stride) => stride as f64,
        None if available < rows as i64 => 1.0 / (rows as f64 / available as f64).round(),
        None => (available as f64 / rows as f64).round(),
    };
    if slope <= 0.0 || end[0] >= available {
        return None;
    }
    Some(RowNeeds { first, end, slope })
}

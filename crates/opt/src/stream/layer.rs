//! A node seen as a maker of rows, and the rows of its operands that each of those needs.

use crate::uses::is_always_evaluated;
use kilnc_ir::{
    BinaryOp, Compute, Expr, ExprKind, Index, Node, NodeKind, Origin, Rewriter, Update, Value, Var, Write,
};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Plans are simulated step by step, which takes too long for more.
const MOST_ROWS: i64 = 4096;

pub struct Layer {
    pub output: Value,
    pub axis: usize,
    pub rows: i64,
    /// Each write with the variable among its axes that runs over the rows.
    pub writes: Vec<(Var, Write)>,
    /// For a reduction over its operand's rows: they are this layer's rows, and `output` accumulates.
    pub accumulation: Option<Accumulation>,
    /// The tensors it reads; `None` where a row needs all of one.
    pub operands: Vec<(Value, Option<Needs>)>,
    pub origins: Vec<Rc<Origin>>,
}

pub struct Accumulation {
    pub initial: Expr,
    /// Computes the original node's output from the accumulated tensor.
    pub finish: Node,
}

pub struct Needs {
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

impl RowAxes {
    /// The axis, and the number of rows.
    fn of(&self, value: &Value) -> Option<(usize, i64)> {
        let shape = value.static_shape().filter(|shape| !shape.contains(&0))?;
        let axis = self.0.get(value).copied().or(shape.iter().position(|&extent| extent > 1))?;
        Some((axis, shape[axis] as i64)).filter(|(_, rows)| *rows <= MOST_ROWS)
    }

    /// Rows stay rows where a layer moves them inwards, as one that writes channels first does.
    fn follow(&mut self, node: &Node, made: &HashSet<Value>) -> Option<()> {
        let (compute, output) = (node.as_compute()?, &node.outputs[0]);
        let parts = compute.results[0].all();
        let loads = parts.iter().filter_map(Expr::as_load).filter(|(operand, _)| made.contains(operand));
        let (operand, at) = loads.max_by_key(|(operand, _)| operand.count().range().max)?;
        let (row, (_, outer)) = (&at[self.of(operand)?.0], compute.axes.split_last()?);
        self.0.insert(output.clone(), outer.iter().position(|axis| row.uses(axis))?);
        Some(())
    }
}

impl Layer {
    /// For each node, the layer that it is, if any.
    pub fn all(nodes: &[Node]) -> Vec<Option<Layer>> {
        let (mut axes, mut made) = (RowAxes::default(), HashSet::new());
        let layer = |node: &Node| {
            axes.follow(node, &made);
            made.extend(node.outputs.iter().cloned());
            Layer::of(node, &axes)
        };
        nodes.iter().map(layer).collect()
    }

    fn of(node: &Node, axes: &RowAxes) -> Option<Layer> {
        let [output] = &node.outputs[..] else { return None };
        let writes = match &node.kind {
            NodeKind::Compute(compute) => {
                if let Some(layer) = Layer::accumulating(node, compute, axes) {
                    return Some(layer);
                }
                vec![Write::new(output.shape(), |at| (at.to_vec(), compute.result_at(0, at)))]
            }
            NodeKind::Update(Update { base: None, writes }) if !writes.is_empty() => writes.clone(),
            _ => return None,
        };
        let (axis, rows) = axes.of(output)?;
        let by_rows = |write: Write| {
            let row = write.subscripts[axis].as_var().filter(|row| row.extent().is(rows))?.clone();
            let is_plain =
                !write.is_combining() && write.axes.iter().all(|axis| axis.extent().as_const().is_some());
            is_plain.then_some((row, write))
        };
        Some(Layer::new(
            node,
            axes,
            output.clone(),
            writes.into_iter().map(by_rows).collect::<Option<_>>()?,
            None,
        ))
    }

    fn new(
        node: &Node,
        axes: &RowAxes,
        output: Value,
        writes: Vec<(Var, Write)>,
        accumulation: Option<Accumulation>,
    ) -> Layer {
        let rows = writes[0].0.extent().range().max;
        let mut operands: Vec<Value> =
            node.reads().into_iter().filter(|read| read.data().is_none()).collect();
        operands.sort();
        operands.dedup();
        let operands = operands
            .into_iter()
            .map(|operand| (operand.clone(), needs(&writes, rows, &operand, axes)))
            .collect();
        let axis = axes.of(&output).map_or(0, |(axis, _)| axis);
        Layer { output, axis, rows, writes, accumulation, operands, origins: node.origins.clone() }
    }

    /// A pool over the whole image, or a dense layer that follows one flattened.
    fn accumulating(node: &Node, compute: &Compute, axes: &RowAxes) -> Option<Layer> {
        let (result, shape) =
            (&compute.results[0], node.outputs[0].static_shape().and(Some(node.outputs[0].shape()))?);
        let parts = result.all();
        let reductions: Vec<&Expr> =
            parts.iter().filter(|part| matches!(part.kind(), ExprKind::Reduce(..))).collect();
        let [total] = reductions[..] else { return None };
        let ExprKind::Reduce(reduction, _) = total.kind() else { return None };
        let (op, term) = reduction.as_simple().filter(|_| is_always_evaluated(result, total))?;
        let (operand, at) = term.all().iter().find_map(|part| {
            part.as_load()
                .filter(|(value, _)| value.data().is_none())
                .map(|(value, at)| (value.clone(), at.to_vec()))
        })?;
        let (axis, rows) = axes
            .of(&operand)
            .filter(|_| operand.count().range().max > node.outputs[0].count().range().max)?;
        let row = at[axis].as_var().filter(|row| reduction.axes.contains(row) && row.extent().is(rows))?;
        let initial = reduction.accumulators[0].initial.clone();
        // A vector's only axis gives no row worth the name, and a dense layer would lose its packed weights.
        let has_wide_rows = operand.count().range().max > rows;
        if initial.as_const().is_none()
            || !has_wide_rows
            || reduction.axes.iter().any(|a| a.extent().as_const().is_none())
        {
            return None;
        }

        let sums = Value::new(total.elem(), shape);
        let others: Vec<Var> = reduction.axes.iter().filter(|&axis| axis != row).cloned().collect();
        let mut write = Write::combining(sums.elem(), &[], |_, so_far| {
            (true.into(), Var::indices(&compute.axes), so_far.binary(op, &term.reduced_over(op, others)))
        });
        write.axes = [std::slice::from_ref(row), &compute.axes].concat();
        let mut rewriter = Rewriter::default();
        rewriter.set_expr(total, sums.at(&Var::indices(&compute.axes)));
        let kind =
            NodeKind::Compute(Compute { axes: compute.axes.clone(), results: vec![rewriter.expr(result)] });
        let finish = Node { kind, ..node.clone() };
        let is_separable =
            !finish.reads().contains(&operand) && matches!(op, BinaryOp::Add | BinaryOp::Max | BinaryOp::Min);
        is_separable.then(|| {
            Layer::new(node, axes, sums, vec![(row.clone(), write)], Some(Accumulation { initial, finish }))
        })
    }

    /// The tensor that the original node defines.
    pub fn result(&self) -> &Value {
        self.accumulation.as_ref().map_or(&self.output, |accumulation| &accumulation.finish.outputs[0])
    }
}

/// The least and greatest value of a subscript. One that reads a constant table, as Resize does, is tried
/// at each of its few taps.
fn reach(subscript: &Index) -> (i64, i64) {
    const MOST_TAPS: usize = 16;
    let taps = Expr::from(subscript).free_vars();
    let extents = Var::extents(&taps);
    let count =
        Index::product(&extents).as_usize().filter(|&count| count <= MOST_TAPS && subscript.reads_data());
    let at_tap =
        |tap: usize| Rewriter::binding(&taps, &Index::from(tap).unflatten(&extents)).index(subscript).range();
    let ranges: Vec<_> = count.map_or(vec![subscript.range()], |count| (0..count).map(at_tap).collect());
    ranges.iter().fold((i64::MAX, i64::MIN), |(low, high), range| (low.min(range.min), high.max(range.max)))
}

fn needs(writes: &[(Var, Write)], rows: i64, operand: &Value, axes: &RowAxes) -> Option<Needs> {
    let (axis, available) = axes.of(operand)?;
    let (mut first, mut end, mut slope) = (vec![available; rows as usize], vec![0; rows as usize], None);
    for (row, write) in writes {
        let roots = [write.value.clone(), write.guard.clone()]
            .into_iter()
            .chain(write.subscripts.iter().map(Expr::from));
        for load in Expr::all_in(roots) {
            let Some((_, at)) = load.as_load().filter(|(value, _)| *value == operand) else { continue };
            if !at[axis].uses(row) {
                return None;
            }
            let stride = at[axis].stride(row).and_then(|stride| stride.as_const());
            slope = slope.or(stride.map(|stride| stride as f64));
            let base = Rewriter::binding(std::slice::from_ref(row), &[0.into()]).index(&at[axis]).range();
            for n in 0..rows {
                let (low, high) = match stride {
                    Some(stride) => (base.min + n * stride, base.max + n * stride),
                    None => {
                        reach(&Rewriter::binding(std::slice::from_ref(row), &[n.into()]).index(&at[axis]))
                    }
                };
                first[n as usize] = first[n as usize].min(low.max(0));
                end[n as usize] = end[n as usize].max(high.saturating_add(1).min(available));
            }
        }
    }
    (1..end.len()).for_each(|n| end[n] = end[n].max(end[n - 1]));
    (1..first.len()).rev().for_each(|n| first[n - 1] = first[n - 1].min(first[n]));
    let ratio = available as f64 / rows as f64;
    let slope = slope.unwrap_or(if ratio < 1.0 { 1.0 / (1.0 / ratio).round() } else { ratio.round() });
    (slope > 0.0 && end[0] < available).then_some(Needs { first, end, slope })
}

//! A node seen as a maker of rows, and the rows of its operands that each of those needs.

use kilnc_ir::{
    BinaryOp, Compute, Expr, ExprKind, Index, Node, NodeKind, Origin, Rewriter, Update, Value, Var, Write,
};
use std::rc::Rc;

/// Plans are simulated step by step, which takes too long for more.
const MOST_ROWS: i64 = 4096;

pub struct Layer {
    pub output: Value,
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

/// The axis of a tensor's rows, and their number.
pub fn row_axis(value: &Value) -> Option<(usize, i64)> {
    let shape = value.static_shape().filter(|shape| !shape.contains(&0))?;
    let axis = shape.iter().position(|&extent| extent > 1)?;
    Some((axis, shape[axis] as i64)).filter(|(_, rows)| *rows <= MOST_ROWS)
}

impl Layer {
    pub fn of(node: &Node) -> Option<Layer> {
        let [output] = &node.outputs[..] else { return None };
        let writes = match &node.kind {
            NodeKind::Compute(compute) => {
                if let Some(layer) = Layer::accumulating(node, compute) {
                    return Some(layer);
                }
                vec![Write::new(output.shape(), |at| (at.to_vec(), compute.result_at(0, at)))]
            }
            NodeKind::Update(Update { base: None, writes }) if !writes.is_empty() => writes.clone(),
            _ => return None,
        };
        let (axis, rows) = row_axis(output)?;
        let by_rows = |write: Write| {
            let row = write.subscripts[axis].as_var().filter(|row| row.extent().is(rows))?.clone();
            let is_plain =
                !write.is_combining() && write.axes.iter().all(|axis| axis.extent().as_const().is_some());
            is_plain.then_some((row, write))
        };
        Some(Layer::new(node, output.clone(), writes.into_iter().map(by_rows).collect::<Option<_>>()?, None))
    }

    fn new(
        node: &Node,
        output: Value,
        writes: Vec<(Var, Write)>,
        accumulation: Option<Accumulation>,
    ) -> Layer {
        let rows = writes[0].0.extent().range().max;
        let mut operands: Vec<Value> =
            node.reads().into_iter().filter(|read| read.data().is_none()).collect();
        operands.sort();
        operands.dedup();
        let operands =
            operands.into_iter().map(|operand| (operand.clone(), needs(&writes, rows, &operand))).collect();
        Layer { output, rows, writes, accumulation, operands, origins: node.origins.clone() }
    }

    /// A pool over the whole image, or a dense layer that follows one flattened.
    fn accumulating(node: &Node, compute: &Compute) -> Option<Layer> {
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
        let (axis, rows) = row_axis(&operand)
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
            Layer::new(node, sums, vec![(row.clone(), write)], Some(Accumulation { initial, finish }))
        })
    }

    /// The tensor that the original node defines.
    pub fn result(&self) -> &Value {
        self.accumulation.as_ref().map_or(&self.output, |accumulation| &accumulation.finish.outputs[0])
    }
}

/// Whether no `select` stands between an expression and a part of it.
fn is_always_evaluated(whole: &Expr, part: &Expr) -> bool {
    let guards = |expr: &Expr| matches!(expr.kind(), ExprKind::Select(condition, ..) if expr.contains(part) && !condition.contains(part));
    !whole.all().iter().any(guards)
}

fn needs(writes: &[(Var, Write)], rows: i64, operand: &Value) -> Option<Needs> {
    let (axis, available) = row_axis(operand)?;
    let (mut first, mut end, mut slope) = (vec![available; rows as usize], vec![0; rows as usize], None);
    for (row, write) in writes {
        let roots = [write.value.clone(), write.guard.clone()]
            .into_iter()
            .chain(write.subscripts.iter().map(Expr::from));
        for load in Expr::all_in(roots) {
            let Some((_, at)) = load.as_load().filter(|(value, _)| *value == operand) else { continue };
            if at[axis].reads_data() || !at[axis].uses(row) {
                return None;
            }
            let stride = at[axis].stride(row).and_then(|stride| stride.as_const());
            slope = slope.or(stride.map(|stride| stride as f64));
            let base = Rewriter::binding(std::slice::from_ref(row), &[0.into()]).index(&at[axis]).range();
            for n in 0..rows {
                let (low, high) = match stride {
                    Some(stride) => (base.min + n * stride, base.max + n * stride),
                    None => {
                        let range = Rewriter::binding(std::slice::from_ref(row), &[Index::from(n)])
                            .index(&at[axis])
                            .range();
                        (range.min, range.max)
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

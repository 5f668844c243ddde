//! Schedules sums of bytes times constant signed bytes: quantised convolutions and matrix products.
//!
//! For a few rows at a time it lays each row's operands side by side, unless they already are; has the
//! target's dot-product routine fill a block of sums; and emits the nest's stores from those as an ordinary
//! elementwise nest. Addresses are evaluated row by row, so they need not be affine.

mod channels;
mod panel;
mod product;

use super::loops::emit_nest;
use super::nest::{Nest, nominal_points};
use crate::Target;
use crate::lir::{Access, Dot, DotTile, Loop, Routine, RoutineCall, Stmt};
use crate::lower::Emitter;
use kilnc_ir::{Elem, Index, Rewriter, Value, Var};
use product::Product;

/// Products below which waking the other threads costs more than they save.
const SMALLEST_SHARED_WORK: f64 = 200_000.0;

/// How much is done at once: the most columns, and the bytes for the rows' panel and sums.
fn limits(target: Target) -> (usize, usize) {
    match target {
        // RAM is what is scarce, and a larger block would only save calls.
        Target::Portable | Target::CortexM4 | Target::CortexM55 => (64, 640),
        // With the rows widened, this keeps a block in the second-level cache and its weights in the first.
        _ => (128, 48 << 10),
    }
}

struct Blocks<'a> {
    nest: &'a Nest,
    product: Product,
    target: Target,
    dot: Dot,
    /// The most rows in a block.
    rows: usize,
    weights: Value,
    /// 128 times the sum of each column, where the routine reads unsigned rows as signed.
    corrections: Option<Value>,
    /// Which part of the working arrays is used.
    thread: Index,
    panel: Option<Value>,
    staging: Option<(Value, usize)>,
    sums: Value,
}

/// Emits the nest and says how it is scheduled, if it is such a sum.
pub fn emit(emitter: &mut Emitter, nest: &Nest, target: Target, threads: usize) -> Option<String> {
    let Some(product) = Product::of(nest) else { return channels::emit(emitter, nest, target) };
    let (row_count, (most_columns, budget)) =
        (product.row.extent().nominal().max(1) as usize, limits(target));
    let tile = DotTile::of(target, row_count, product.columns, product.depth);
    let depth = product.depth.next_multiple_of(tile.step);
    let direct_stride = product.direct_stride().filter(|_| depth == product.depth);
    let sum_stride = product.columns.next_multiple_of(tile.columns).min(most_columns);
    let dot = Dot { tile, elem: product.elem, depth, row_stride: direct_stride.unwrap_or(depth), sum_stride };
    let is_copied =
        direct_stride.is_none() || dot.staging(target, 2).map(|s| s.1) != dot.staging(target, 1).map(|s| s.1);
    let row_bytes = 4 * sum_stride + if is_copied { depth } else { 0 };
    let rows = (budget / row_bytes / tile.rows).clamp(1, row_count.div_ceil(tile.rows)) * tile.rows;
    let rows = rows.min(product.row.extent().range().max as usize);

    let block = Var::new(product.row.extent().div_ceil(rows));
    let loops: Vec<Var> = product.outer.iter().chain([&block]).cloned().collect();
    let is_large = nominal_points(&nest.axes) * product.depth as f64 >= SMALLEST_SHARED_WORK;
    let shared = loops.iter().rev().max_by_key(|axis| axis.extent().nominal().min(8 * threads as i64));
    let shared = shared.filter(|axis| threads > 1 && is_large && axis.extent().nominal() > 1);
    let thread = Var::new(if shared.is_some() { threads } else { 1 });
    let array = |elem, count: usize| Value::new(elem, &[thread.extent() * count]);
    let (weights, column_sums) = product.packed_weights(&dot)?;
    let blocks = Blocks {
        corrections: (tile.is_signed_only && dot.elem == Elem::U8).then_some(column_sums),
        thread: thread.index(),
        panel: direct_stride.is_none().then(|| array(dot.elem, rows * depth)),
        staging: dot.staging(target, rows).map(|(elem, count)| (array(elem, count), count)),
        sums: array(Elem::I32, rows * sum_stride),
        nest,
        product,
        target,
        dot,
        rows,
        weights,
    };
    match shared {
        None => emitter.repeat_over(&loops, &mut |emitter| blocks.emit(emitter, &block)),
        Some(shared) => {
            let others: Vec<Var> = loops.iter().filter(|axis| *axis != shared).cloned().collect();
            let (body, ()) = emitter
                .nested(|emitter| emitter.repeat_over(&others, &mut |emitter| blocks.emit(emitter, &block)));
            let [start, end] = [0, 1].map(|n| shared.extent() * (thread.index() + n) / threads);
            let body = vec![Stmt::For(Loop { var: shared.clone(), start, end, parallel: false, body })];
            emitter.push(Stmt::For(Loop {
                var: thread,
                start: 0.into(),
                end: threads.into(),
                parallel: true,
                body,
            }));
        }
    }
    Some(format!("{}x{} integer dot products", tile.rows, tile.columns))
}

fn call(emitter: &mut Emitter, routine: Routine, arrays: &[(&Value, Index, bool)], sizes: &[Index]) {
    let mut access = |(array, at, is_written): &(&Value, Index, bool)| {
        (Access::new(array, emitter.index(at), 1), *is_written)
    };
    let arrays = arrays.iter().map(&mut access).collect();
    let sizes = sizes.iter().map(|size| emitter.index(size)).collect();
    emitter.push(Stmt::Routine(RoutineCall { routine, arrays, sizes }));
}

impl Blocks<'_> {
    fn emit(&self, emitter: &mut Emitter, block: &Var) {
        let (Product { row: row_axis, columns, .. }, Dot { depth, sum_stride, .. }) =
            (&self.product, self.dot);
        let first = block.index() * self.rows;
        let is_whole = row_axis.extent().is_multiple_of(&self.rows.into());
        let row =
            Var::new(if is_whole { self.rows.into() } else { (row_axis.extent() - &first).least(self.rows) });
        let source = match &self.panel {
            None => self.product.start_of_row(&first),
            Some(panel) => {
                let start = &self.thread * (self.rows * depth);
                emitter.repeat(&row, |emitter| {
                    let to = &start + row.index() * depth;
                    let operand = self.product.operand_of_row(&(&first + &row));
                    panel::fill(emitter, &operand, &self.product.reduced, panel, &to, self.target);
                });
                (panel.clone(), start)
            }
        };
        let whole = Var::new(columns / sum_stride);
        emitter.repeat(&whole, |emitter| {
            self.emit_columns(emitter, &source, &first, &row, whole.index() * sum_stride, sum_stride)
        });
        if columns % sum_stride > 0 {
            let start = Index::from(columns / sum_stride * sum_stride);
            self.emit_columns(emitter, &source, &first, &row, start, columns % sum_stride);
        }
    }

    fn emit_columns(
        &self,
        emitter: &mut Emitter,
        source: &(Value, Index),
        first: &Index,
        row: &Var,
        start: Index,
        count: usize,
    ) {
        let Dot { tile, depth, sum_stride, .. } = self.dot;
        let (sums_start, column) = (&self.thread * (self.rows * sum_stride), Var::new(count));
        let group_start = self.product.group() * self.product.columns.next_multiple_of(tile.columns) + &start;
        let mut arrays = vec![
            (&source.0, source.1.clone(), false),
            (&self.weights, &group_start * depth, false),
            (&self.sums, sums_start.clone(), true),
        ];
        arrays.extend(self.staging.iter().map(|(array, count)| (array, &self.thread * *count, true)));
        call(
            emitter,
            Routine::Dot(self.dot),
            &arrays,
            &[row.extent().clone(), count.div_ceil(tile.columns).into()],
        );

        let sum = self.sums.at(&[sums_start + row.index() * sum_stride + &column]);
        let sum = self.corrections.iter().fold(sum, |sum, table| sum + table.at(&[&group_start + &column]));
        let axes = [self.product.row.clone(), self.product.column.clone()];
        let mut rewriter = Rewriter::binding(&axes, &[first + row, start + &column]);
        rewriter.set_local(&self.product.result, sum);
        let stores = Nest { axes: Vec::new(), fold: None, stores: self.nest.stores.clone() }
            .rewritten(&mut rewriter)
            .stores;
        let finish = Nest::new(vec![column], stores);
        emitter.repeat(row, |emitter| drop(emit_nest(emitter, &finish, self.target, 1)));
    }
}

//! Works out, from the last node of a chain back, which rows of each tensor one piece needs.

use crate::rows::with_row;

use kilnc_ir::{Expr, Index, MAX_EXTENT, Node, Rewriter, Value, Var};
use std::collections::HashMap;

/// Piece `n` needs the rows from `n * step + start` to before `n * step + end`, as far as the tensor has them.
#[derive(Clone, Copy)]
pub struct Span {
    pub axis: usize,
    pub step: i64,
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub fn rows(&self) -> i64 {
        self.end - self.start
    }

    /// The rows that a neighbouring piece computes too, as a share of the tensor's.
    pub fn repeated_share(&self) -> f64 {
        (self.rows() - self.step).max(0) as f64 / self.step as f64
    }

    /// The size of a piece of this tensor. It is huge for an image of open size, which suits `depth-first` better.
    pub fn bytes(&self, whole: &Value) -> f64 {
        bytes_per_item(&Value::new(whole.elem(), &with_row(whole.shape(), self.axis, self.rows())))
    }

    /// The span of the rows that a load reads, when its node's variable `row` runs over this span.
    fn reached_by(&self, row: &Var, at: &[Index]) -> Option<Span> {
        let piece = Var::new(MAX_EXTENT / self.step + 2);
        let within = Var::new(self.rows());
        let position = piece.index() * self.step + &within + self.start;
        let mut rewriter = Rewriter::binding(std::slice::from_ref(row), &[position]);
        for (axis, subscript) in rewriter.indices(at).iter().enumerate() {
            if !subscript.uses(&piece) {
                continue;
            }
            let step = subscript.stride(&piece)?.as_const()?;
            let offsets = (subscript - piece.index() * step).range();
            let is_near = -MAX_EXTENT < offsets.min && offsets.max < MAX_EXTENT;
            if !(1..MAX_EXTENT).contains(&step) || !is_near {
                return None;
            }
            return Some(Span { axis, step, start: offsets.min, end: offsets.max + 1 });
        }
        None
    }

    /// `None` unless both move alike.
    fn joined(self, other: Span) -> Option<Span> {
        if self.axis != other.axis || self.step != other.step {
            return None;
        }
        Some(Span { start: self.start.min(other.start), end: self.end.max(other.end), ..self })
    }
}

/// The size of a tensor at its bounds, for one item of an open batch.
pub fn bytes_per_item(value: &Value) -> f64 {
    let has_open_batch = value.shape().first().is_some_and(|batch| batch.as_const().is_none());
    let extents = value.shape().iter().skip(usize::from(has_open_batch));
    extents.map(|extent| extent.range().max as f64).product::<f64>() * value.elem().bytes() as f64
}

/// What the nodes followed so far need of each tensor. `None` stands for a tensor that they do not read by rows.
pub struct Spans(HashMap<Value, Option<Span>>);

impl Spans {
    /// The sequence is the result's longest axis. `None` if it always fits one piece.
    pub fn of_result(result: &Value, rows: i64) -> Option<Spans> {
        let (axis, extent) = result.shape().iter().enumerate().max_by_key(|(axis, extent)| {
            let may_be_batch = *axis == 0 && result.rank() > 2;
            (!may_be_batch, extent.range().max)
        })?;
        if extent.range().max <= rows {
            return None;
        }
        let span = Span { axis, step: rows, start: 0, end: rows };
        Some(Spans(HashMap::from([(result.clone(), Some(span))])))
    }

    /// Gives the span of a node whose readers have all been followed, and notes what it needs in turn.
    pub fn follow(&mut self, node: &Node) -> Option<Span> {
        let span = (*self.0.get(&node.outputs[0])?)?;
        let compute = node.as_compute()?;
        for (operand, at) in compute.results[0].all().iter().filter_map(Expr::as_load) {
            if operand.data().is_some() {
                continue;
            }
            let reached = span.reached_by(&compute.axes[span.axis], at);
            let known = self.0.entry(operand.clone()).or_insert(reached);
            *known = known.zip(reached).and_then(|(known, reached)| known.joined(reached));
        }
        Some(span)
    }
}

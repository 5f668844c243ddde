//! Writes a chain as a Loop over its pieces, which carries the result of the last node.

use super::spans::Span;
use crate::rows::with_row;
use kilnc_ir::{Builder, Expr, Index, Node, Rewriter, Value, Write};
use std::collections::HashMap;

/// The rows of a tensor that exist in the present iteration.
struct Piece {
    value: Value,
    axis: usize,
    first_row: Index,
}

/// `spans` has an entry for each node.
pub fn as_loop(nodes: &[Node], spans: &[Span]) -> Vec<Node> {
    let result = &nodes[nodes.len() - 1].outputs[0];
    let last_span = spans[spans.len() - 1];
    let count = result.shape()[last_span.axis].div_ceil(last_span.step);
    let mut builder = Builder::default();
    let unwritten = builder.assemble(result.elem(), result.shape(), Vec::new());
    let body = |builder: &mut Builder, piece: &Index, carried: &[Value]| {
        vec![add_piece(builder, nodes, spans, piece, &carried[0])]
    };
    builder.repeat(count, &[unwritten], body).expect("the result keeps its shape");
    let mut replacement = builder.into_nodes();
    replacement.last_mut().expect("the loop was added").outputs = vec![result.clone()];
    replacement
}

/// Adds one piece of each node, and gives the result with the last of them written into it.
fn add_piece(builder: &mut Builder, nodes: &[Node], spans: &[Span], piece: &Index, so_far: &Value) -> Value {
    let rows = define_rows(builder, nodes, spans, piece);
    let mut pieces: HashMap<Value, Piece> = HashMap::new();
    let mut result = so_far.clone();
    for (n, node) in nodes.iter().enumerate() {
        let compute = node.as_compute().expect("a chain holds Compute nodes");
        let output = &node.outputs[0];
        let axis = spans[n].axis;
        let (first_row, count) = &rows[n];
        let shape = with_row(output.shape(), axis, count);
        let in_whole = |at: &[Index]| with_row(at, axis, &at[axis] + first_row);
        let element = |at: &[Index]| {
            Rewriter::binding(&compute.axes, &in_whole(at))
                .on_load(|tensor, at| pieces.get(tensor).map(|piece| piece.at(at)))
                .expr(&compute.results[0])
        };
        builder.set_origins(node.origins.clone());
        if n + 1 == nodes.len() {
            result = builder.update(so_far, vec![Write::new(&shape, |at| (in_whole(at), element(at)))]);
        } else {
            let value = builder.compute(output.elem(), &shape, element);
            pieces.insert(output.clone(), Piece { value, axis, first_row: first_row.clone() });
        }
    }
    result
}

/// The first row and the number of rows of each node's piece. They are symbols, which keeps the subscripts linear.
fn define_rows(builder: &mut Builder, nodes: &[Node], spans: &[Span], piece: &Index) -> Vec<(Index, Index)> {
    builder.kernel(|kernel| {
        let mut defined = HashMap::new();
        let mut rows = Vec::new();
        for (node, span) in nodes.iter().zip(spans) {
            let extent = &node.outputs[0].shape()[span.axis];
            let first = (piece * span.step + span.start).clamped(0, extent);
            let end = (piece * span.step + span.end).clamped(0, extent);
            let symbols = defined.entry((first.clone(), end.clone())).or_insert_with(|| {
                let count = kernel.define(end - &first, span.rows());
                (kernel.define(first, extent), count)
            });
            rows.push(symbols.clone());
        }
        rows
    })
}

impl Piece {
    /// Takes subscripts of the whole tensor.
    fn at(&self, at: &[Index]) -> Expr {
        self.value.at(&with_row(at, self.axis, &at[self.axis] - &self.first_row))
    }
}

//! Writes a chain as nested Loops that carry its result, one Loop for each axis that is cut.

use super::chain::{PieceChain, compute_of, is_innermost};
use super::cut::Cut;
use kilnc_ir::{Builder, Elem, Expr, Index, Rewriter, Value, Write};
use std::collections::HashMap;

/// The part of a tensor that exists in one iteration.
#[derive(Clone)]
struct Piece {
    value: Value,
    /// The subscripts in the whole tensor of the piece's first element.
    corner: Vec<Index>,
    /// The tensor's axis that the piece has last, if their orders differ.
    moved_axis: Option<usize>,
}

/// The piece that stands for each tensor.
type Pieces = HashMap<Value, Piece>;

impl Piece {
    fn build(
        builder: &mut Builder,
        elem: Elem,
        shape: &[Index],
        corner: Vec<Index>,
        moved_axis: Option<usize>,
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Piece {
        let value = builder.compute(elem, &with_axis_last(shape.to_vec(), moved_axis), |at| {
            let mut at = at.to_vec();
            if let Some(axis) = moved_axis {
                at[axis..].rotate_right(1);
            }
            element(&at)
        });
        Piece { value, corner, moved_axis }
    }

    /// Takes subscripts of the whole tensor.
    fn at(&self, at: &[Index]) -> Expr {
        let within = at.iter().zip(&self.corner).map(|(at, corner)| at - corner).collect();
        self.value.at(&with_axis_last(within, self.moved_axis))
    }
}

fn with_axis_last(mut all: Vec<Index>, axis: Option<usize>) -> Vec<Index> {
    if let Some(axis) = axis {
        all[axis..].rotate_left(1);
    }
    all
}

/// Gives the chain's result.
pub fn add_loops(builder: &mut Builder, chain: &PieceChain, cut: &Cut) -> Option<Value> {
    let unwritten = builder.assemble(chain.result().elem(), chain.result().shape(), Vec::new());
    let transposed =
        if cut.has_rows_last { transpose_shared_operands(builder, chain) } else { Pieces::new() };
    Nest { chain, cut, transposed }.add_loop(builder, &unwritten, &[])
}

/// Copies the operands that every head adds to its scores, such as a mask, with their rows last.
fn transpose_shared_operands(builder: &mut Builder, chain: &PieceChain) -> Pieces {
    let mut copies = Pieces::new();
    let [heads, .., rows] = &chain.axes[..] else { return copies };
    for (n, node) in chain.nodes.iter().enumerate() {
        let compute = compute_of(node);
        let head = &compute.axes[heads.positions[n]];
        let row = &compute.axes[rows.positions[n]];
        for (value, at) in compute.results[0].all().iter().filter_map(Expr::as_load) {
            let Some(axis) = at.iter().position(|at| at.as_var() == Some(row)) else { continue };
            let is_shared = value.data().is_none() && !at.iter().any(|at| at.uses(head));
            let is_made_before = chain.intermediates().all(|made| made != value);
            if is_shared && is_made_before && !is_innermost(axis, value) && !copies.contains_key(value) {
                let corner = vec![0.into(); value.rank()];
                let copy =
                    Piece::build(builder, value.elem(), value.shape(), corner, Some(axis), |at| value.at(at));
                copies.insert(value.clone(), copy);
            }
        }
    }
    copies
}

struct Nest<'a> {
    chain: &'a PieceChain<'a>,
    cut: &'a Cut,
    transposed: Pieces,
}

impl Nest<'_> {
    /// `starts` says where the piece begins along the axes of the Loops around this one.
    fn add_loop(&self, builder: &mut Builder, so_far: &Value, starts: &[Index]) -> Option<Value> {
        let depth = starts.len();
        let Some(count) = self.cut.counts.get(depth) else {
            return Some(self.add_body(builder, so_far, starts));
        };
        let body = |builder: &mut Builder, step: &Index, carried: &[Value]| {
            let starts = [starts, &[step * self.cut.sizes[depth]]].concat();
            self.add_loop(builder, &carried[0], &starts).into_iter().collect()
        };
        builder.repeat(count, std::slice::from_ref(so_far), body).ok()?.pop()
    }

    /// Adds one piece of each node, and gives the result with the last of them written into it.
    fn add_body(&self, builder: &mut Builder, so_far: &Value, starts: &[Index]) -> Value {
        let mut pieces = self.transposed.clone();
        let mut result = so_far.clone();
        for (n, node) in self.chain.nodes.iter().enumerate() {
            let output = &node.outputs[0];
            let compute = compute_of(node);
            let (shape, corner) = self.shape_and_corner(n, starts);
            let in_whole =
                |at: &[Index]| Vec::from_iter(at.iter().zip(&corner).map(|(at, corner)| at + corner));
            let element = |at: &[Index]| {
                Rewriter::binding(&compute.axes, &in_whole(at))
                    .on_load(|value, at| pieces.get(value).map(|piece| piece.at(at)))
                    .expr(&compute.results[0])
            };
            builder.set_origins(node.origins.clone());
            if output == self.chain.result() {
                let write = Write::new(&shape, |at| (in_whole(at), element(at)));
                result = builder.update(so_far, vec![write]);
            } else {
                let moved_axis = match self.chain.axes.last() {
                    Some(rows) if self.cut.has_rows_last => Some(rows.positions[n]),
                    _ => None,
                };
                let piece = Piece::build(builder, output.elem(), &shape, corner.clone(), moved_axis, element);
                pieces.insert(output.clone(), piece);
            }
        }
        result
    }

    fn shape_and_corner(&self, node: usize, starts: &[Index]) -> (Vec<Index>, Vec<Index>) {
        let mut shape = self.chain.nodes[node].outputs[0].shape().to_vec();
        let mut corner = vec![Index::from(0); shape.len()];
        for ((axis, &size), start) in self.chain.axes.iter().zip(&self.cut.sizes).zip(starts) {
            let position = axis.positions[node];
            let divides_evenly = axis.extent.is_multiple_of(&size.into());
            shape[position] =
                if divides_evenly { size.into() } else { (&axis.extent - start).clamped(0, size) };
            corner[position] = start.clone();
        }
        (shape, corner)
    }
}

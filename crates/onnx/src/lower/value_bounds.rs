//! Bounds the elements of tensors that count things, such as the sum of a mask, in terms of the open dimensions.
//!
//! A bound serves only as a capacity, which the program checks, so overflow and rounding need no thought.

use kilnc_ir::{Atom, BinaryOp, Elem, Expr, ExprKind, Index, Node, Value, Var};
use std::collections::HashMap;

/// Longer expressions, and constants with more elements, are not looked into.
const DEEPEST: usize = 8;
const MOST_ELEMENTS: usize = 64;

/// Keeps the bounds of a long chain of products from growing without limit.
const MOST_TERMS: usize = 8;
const LARGEST_COEFFICIENT: u64 = 1 << 24;

/// Holds the tensors whose elements are never negative, each with a bound on them.
#[derive(Default)]
pub(super) struct ValueBounds(HashMap<Value, Index>);

impl ValueBounds {
    pub(super) fn follow(&mut self, node: &Node) {
        let results = node.as_compute().into_iter().flat_map(|compute| &compute.results);
        for (output, result) in node.outputs.iter().zip(results) {
            self.note(output, self.of_expr(result, DEEPEST));
        }
    }

    /// For a tensor of running sums, each of up to `count` elements of `terms`.
    pub(super) fn follow_sums(&mut self, sums: &Value, terms: &Value, count: &Index) {
        self.note(sums, self.of_value(terms).map(|term| term * count.capacity()));
    }

    fn note(&mut self, value: &Value, upper_bound: Option<Index>) {
        let is_short = |upper_bound: &Index| {
            let coefficients =
                upper_bound.terms().iter().map(|term| term.coefficient).chain([upper_bound.constant_term()]);
            coefficients.map(i64::unsigned_abs).all(|size| size <= LARGEST_COEFFICIENT)
                && !upper_bound.has_more_atoms_than(MOST_TERMS)
        };
        self.0.extend(upper_bound.filter(is_short).map(|upper_bound| (value.clone(), upper_bound)));
    }

    /// The capacity of a size that is read from such tensors.
    pub(super) fn capacity(&self, size: &Index) -> Index {
        self.limited(size, DEEPEST).capacity()
    }

    /// The same index, with each number that it reads held to its bound.
    fn limited(&self, index: &Index, depth: usize) -> Index {
        index.map_atoms(|atom| match (atom, atom.operands()) {
            (Atom::Read(read, _), _) => {
                Some(Index::from_atom(atom.clone()).least(self.of_expr(read, depth)?))
            }
            (_, Some([a, b])) => Some(atom.with_operands(self.limited(a, depth), self.limited(b, depth))),
            _ => None,
        })
    }

    pub(super) fn of_value(&self, value: &Value) -> Option<Index> {
        match value.data().filter(|data| data.len() <= MOST_ELEMENTS) {
            _ if value.elem() == Elem::Bool => Some(1.into()),
            Some(data) => {
                data.iter().try_fold(Index::from(0), |most, x| Some(most.greatest(of_number(x.to_f64())?)))
            }
            None => self.0.get(value).cloned(),
        }
    }

    fn of_expr(&self, expr: &Expr, depth: usize) -> Option<Index> {
        let of = |part: &Expr| self.of_expr(part, depth.checked_sub(1)?);
        match expr.kind() {
            _ if expr.elem() == Elem::Bool => Some(1.into()),
            ExprKind::Const(value) => of_number(value.to_f64()),
            ExprKind::Index(index) if !index.reads_data() => index.is_nonnegative().then(|| index.capacity()),
            ExprKind::Load(value, _) => self.of_value(value),
            ExprKind::Cast(inner) => of(inner),
            ExprKind::Select(_, a, b) => Some(of(a)?.greatest(of(b)?)),
            // Reading a size saturates it at both ends.
            ExprKind::Binary(BinaryOp::Max, a, b) if b.as_const().is_some_and(|low| low.to_f64() < 0.0) => {
                of(a)
            }
            ExprKind::Binary(BinaryOp::Min, a, b)
                if b.as_const().is_some_and(|high| high.to_f64() >= 0.0) =>
            {
                of(a).map(|a| of(b).map_or(a.clone(), |b| a.least(b)))
            }
            ExprKind::Binary(BinaryOp::Max | BinaryOp::Min, a, b) => Some(of(a)?.greatest(of(b)?)),
            ExprKind::Binary(BinaryOp::Add, a, b) => Some(of(a)? + of(b)?),
            ExprKind::Binary(BinaryOp::Mul, a, b) => Some(of(a)? * of(b)?),
            ExprKind::Reduce(reduction, _) => match reduction.as_simple()? {
                (BinaryOp::Add, term) => {
                    Some(of(term)? * Index::product(&Var::extents(&reduction.axes)).capacity())
                }
                (BinaryOp::Max | BinaryOp::Min, term) => of(term),
                _ => None,
            },
            _ => None,
        }
    }
}

fn of_number(number: f64) -> Option<Index> {
    (0.0..=LARGEST_COEFFICIENT as f64).contains(&number).then(|| Index::from(number.ceil() as i64))
}

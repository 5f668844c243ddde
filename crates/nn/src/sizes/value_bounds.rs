//! Follows the range of each tensor's elements through its arithmetic, so that a size which is read from one, such
//! as the sum of a mask or `floor(height * 1.2)`, gets a capacity.

use super::number_range::NumberRange;
use kilnc_ir::{Atom, BinaryOp, Elem, Expr, ExprKind, Index, Node, NodeKind, UnaryOp, Value, Var};
use std::collections::HashMap;

/// Deeper expressions, and constants with more elements, are not looked into.
const DEEPEST: usize = 48;
const MOST_ELEMENTS: usize = 64;

#[derive(Default)]
pub(super) struct ValueBounds(HashMap<Value, NumberRange>);

impl ValueBounds {
    pub(super) fn follow(&mut self, node: &Node) {
        let mut walk = self.walk();
        let ranges: Vec<NumberRange> = match &node.kind {
            NodeKind::Compute(compute) => compute.results.iter().map(|result| walk.expr(result)).collect(),
            NodeKind::Update(update) if update.writes.len() <= MOST_ELEMENTS => {
                let base = update.base.iter().map(|base| self.of_value(base));
                let parts = base.chain(update.writes.iter().map(|write| walk.expr(&write.value)));
                parts.reduce(|a, b| a.union(&b)).into_iter().collect()
            }
            _ => Vec::new(),
        };
        self.0.extend(node.outputs.iter().cloned().zip(ranges).filter(|(_, range)| range.is_known()));
    }

    /// For a tensor of running sums, each of up to `count` elements of `terms`.
    pub(super) fn follow_sums(&mut self, sums: &Value, terms: &Value, count: &Index) {
        self.0.insert(sums.clone(), sum_of(&self.of_value(terms), count));
    }

    /// The same size, with each number that it reads held to its range.
    pub(super) fn limited(&self, size: &Index) -> Index {
        self.walk().limited(size)
    }

    /// A bound on the elements of a tensor that has no negative ones.
    pub(super) fn upper_bound(&self, value: &Value) -> Option<Index> {
        Some(self.of_value(value)).filter(|range| range.low >= 0.0)?.capacity()
    }

    fn of_value(&self, value: &Value) -> NumberRange {
        let known = value.data().filter(|data| data.len() <= MOST_ELEMENTS && !data.is_replaceable());
        let numbers = known.into_iter().flat_map(|data| data.iter());
        let constant = numbers.map(|x| NumberRange::of_number(x.to_f64())).reduce(|a, b| a.union(&b));
        constant.or_else(|| self.0.get(value).cloned()).unwrap_or_else(|| unknown(value.elem()))
    }

    fn walk(&self) -> Walk<'_> {
        Walk { bounds: self, seen: HashMap::new(), depth: 0 }
    }
}

/// The range of a wide type says nothing about a model.
fn unknown(elem: Elem) -> NumberRange {
    let low = f64::NEG_INFINITY;
    let high = f64::INFINITY;
    if elem == Elem::Bool {
        NumberRange::between(0.0, 1.0, true)
    } else {
        NumberRange::between(low, high, elem.is_int())
    }
}

fn sum_of(term: &NumberRange, count: &Index) -> NumberRange {
    let mut count = NumberRange::of_index(count);
    count.low = 0.0;
    term.binary(BinaryOp::Mul, &count)
}

struct Walk<'a> {
    bounds: &'a ValueBounds,
    seen: HashMap<Expr, NumberRange>,
    depth: usize,
}

impl Walk<'_> {
    fn limited(&mut self, index: &Index) -> Index {
        index.map_atoms(|atom| match (atom, atom.operands()) {
            (Atom::Read(read, _), _) => {
                let range = self.expr(read);
                let read = Index::from_atom(atom.clone());
                let read = range.capacity().map_or(read.clone(), |most| read.least(most));
                Some(if range.low.abs() < 1e9 { read.greatest(range.low.floor() as i64) } else { read })
            }
            (_, Some([a, b])) => Some(atom.with_operands(self.limited(a), self.limited(b))),
            _ => None,
        })
    }

    fn expr(&mut self, expr: &Expr) -> NumberRange {
        if expr.elem() == Elem::Bool || self.depth == DEEPEST {
            return unknown(expr.elem());
        } else if let Some(range) = self.seen.get(expr) {
            return range.clone();
        }
        self.depth += 1;
        let range = match expr.kind() {
            ExprKind::Const(value) => NumberRange::of_number(value.to_f64()),
            ExprKind::Index(index) => NumberRange::of_index(&self.limited(index)),
            ExprKind::Load(value, _) => self.bounds.of_value(value),
            ExprKind::Cast(inner) => self.expr(inner),
            ExprKind::Select(_, a, b) => self.expr(a).union(&self.expr(b)),
            ExprKind::Unary(op, a) => self.expr(a).unary(*op),
            ExprKind::Binary(op, a, b) => self.expr(a).binary(*op, &self.expr(b)),
            ExprKind::Reduce(reduction, _) => match reduction.as_simple() {
                Some((BinaryOp::Add, term)) => {
                    sum_of(&self.expr(term), &Index::product(&Var::extents(&reduction.axes)))
                }
                Some((BinaryOp::Max | BinaryOp::Min, term)) => self.expr(term),
                _ => NumberRange::ANY,
            },
            _ => NumberRange::ANY,
        };
        self.depth -= 1;
        let range = match expr.elem().is_int() {
            // It may have wrapped around.
            true if expr.elem().is_unsigned_int() && range.low < 0.0 => unknown(expr.elem()),
            true => range.unary(UnaryOp::Trunc),
            false => range,
        };
        self.seen.insert(expr.clone(), range.clone());
        range
    }
}

//! Scalar expressions: the bodies of comprehensions. They are pure, shared, and folded as they are built.

mod approximate;
mod construct;
mod operator;
mod reduction;
mod sugar;
mod trigonometry;

pub use approximate::Approximation;
pub use operator::{BinaryOp, UnaryOp};
pub use reduction::{Accumulator, Reduction, fold, reduce, sum};
pub use sugar::IntoExpr;

use crate::identity::{fingerprint, identified_by_fingerprint, identified_by_serial, next_serial};
use crate::{Atom, Elem, Index, Scalar, Symbol, Term, Value, Var};
use std::collections::HashSet;
use std::rc::Rc;

/// `==` is structural. Use [`Expr::equals`] to compare values.
#[derive(Clone)]
pub struct Expr(Rc<ExprData>);

struct ExprData {
    kind: ExprKind,
    elem: Elem,
    fingerprint: u128,
}

identified_by_fingerprint!(Expr, kind, elem);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ExprKind {
    Const(Scalar),
    /// An `I64`.
    Index(Index),
    /// The condition `index >= 0`: the one form of a comparison between indices.
    NonNegative(Index),
    Local(Local),
    /// Must be in bounds whenever it is evaluated.
    Load(Value, Vec<Index>),
    Unary(UnaryOp, Expr),
    /// Both operands are evaluated, and have one type.
    Binary(BinaryOp, Expr, Expr),
    /// Only the chosen arm is evaluated, so a condition can guard a load.
    Select(Expr, Expr, Expr),
    /// Converts as [`Scalar::cast`] does.
    Cast(Expr),
    /// Keeps the bits, between types that take as many bytes.
    Bitcast(Expr),
    /// The final value of one accumulator of a reduction.
    Reduce(Rc<Reduction>, usize),
    /// Whether the processor that runs the program has a dot instruction for bytes. It may only choose between two
    /// ways to the same result, so interpreters are free to say no.
    HasByteDot,
}

/// A scalar variable: an accumulator, the element that a write replaces, or a variable of a kernel.
#[derive(Clone)]
pub struct Local(Rc<LocalData>);

struct LocalData {
    serial: u64,
    elem: Elem,
}

identified_by_serial!(Local);

impl Local {
    pub fn new(elem: Elem) -> Local {
        Local(Rc::new(LocalData { serial: next_serial(), elem }))
    }

    pub fn elem(&self) -> Elem {
        self.0.elem
    }

    /// The value at the time the expression is evaluated.
    pub fn get(&self) -> Expr {
        Expr::new(ExprKind::Local(self.clone()), self.elem())
    }

    pub fn index(&self) -> Index {
        self.get().to_index()
    }
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, elem: Elem) -> Expr {
        Expr(Rc::new(ExprData { fingerprint: fingerprint(&(&kind, elem)), kind, elem }))
    }

    pub fn has_byte_dot() -> Expr {
        Expr::new(ExprKind::HasByteDot, Elem::Bool)
    }

    pub fn kind(&self) -> &ExprKind {
        &self.0.kind
    }

    pub fn elem(&self) -> Elem {
        self.0.elem
    }

    pub fn as_const(&self) -> Option<Scalar> {
        if let ExprKind::Const(value) = self.kind() { Some(*value) } else { None }
    }

    /// Whether this is a constant of exactly this value.
    pub fn is(&self, value: f64) -> bool {
        self.as_const().is_some_and(|constant| constant.to_f64() == value)
    }

    pub fn as_load(&self) -> Option<(&Value, &[Index])> {
        if let ExprKind::Load(value, at) = self.kind() { Some((value, at)) } else { None }
    }

    /// The row-major position of a load from a constant, if it is in bounds and steps by fixed strides over no
    /// more points than there are elements. Such a constant can be laid out again in any order.
    pub fn constant_position(&self) -> Option<Index> {
        let (value, at) = self.as_load()?;
        let count = value.data()?.len();
        let position = Index::flatten(at, value.shape());
        let is_plain =
            |term: &Term| matches!(&term.factors[..], [Atom::Var(var)] if var.extent().as_const().is_some());
        let points: f64 = position.atoms().map(|atom| atom.range().max as f64 + 1.0).product();
        let is_dense = points <= count as f64 && position.terms().iter().all(is_plain);
        (is_dense && position.is_within(&count.into())).then_some(position)
    }

    /// `(rest, constant)` of an integer that is their sum.
    pub fn without_offset(&self) -> (&Expr, i64) {
        if !self.elem().is_int() {
            return (self, 0);
        }
        let constant = |(rest, offset): (_, &Expr)| Some((rest, offset.as_const()?.to_i64()));
        let subtracted =
            self.as_binary(BinaryOp::Sub).and_then(constant).map(|(rest, n)| (rest, n.wrapping_neg()));
        let split = self.as_binary(BinaryOp::Add).and_then(constant).or(subtracted);
        split.unwrap_or((self, 0))
    }

    pub fn as_binary(&self, op: BinaryOp) -> Option<(&Expr, &Expr)> {
        match self.kind() {
            ExprKind::Binary(found, left, right) if *found == op => Some((left, right)),
            _ => None,
        }
    }

    /// The conditions that this one is the conjunction of.
    pub fn conjuncts(&self) -> Vec<Expr> {
        match self.as_binary(BinaryOp::And) {
            Some((left, right)) => [left.conjuncts(), right.conjuncts()].concat(),
            None if self.is(1.0) => Vec::new(),
            None => vec![self.clone()],
        }
    }

    /// The indices written directly in this node.
    pub fn indices(&self) -> Vec<&Index> {
        match self.kind() {
            ExprKind::Index(index) | ExprKind::NonNegative(index) => vec![index],
            ExprKind::Load(_, at) => at.iter().collect(),
            ExprKind::Reduce(reduction, _) => reduction.axes.iter().map(Var::extent).collect(),
            _ => Vec::new(),
        }
    }

    /// The expressions directly below this one, those read by its indices included.
    pub fn children(&self) -> Vec<Expr> {
        let mut children = match self.kind() {
            ExprKind::Unary(_, a) | ExprKind::Cast(a) | ExprKind::Bitcast(a) => vec![a.clone()],
            ExprKind::Binary(_, a, b) => vec![a.clone(), b.clone()],
            ExprKind::Select(a, b, c) => vec![a.clone(), b.clone(), c.clone()],
            ExprKind::Reduce(reduction, _) => {
                reduction.accumulators.iter().flat_map(|a| [a.initial.clone(), a.next.clone()]).collect()
            }
            _ => Vec::new(),
        };
        for index in self.indices() {
            index.any_atom(&mut |atom| {
                if let Atom::Read(expr, _) = atom {
                    children.push(expr.clone());
                }
                false
            });
        }
        children
    }

    /// Every distinct expression in the roots, each before those that it is first found to contain.
    pub fn all_in(roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        let mut pending: Vec<Expr> = roots.into_iter().collect();
        pending.reverse();
        while let Some(expr) = pending.pop() {
            if seen.insert(expr.0.fingerprint) {
                pending.extend(expr.children().into_iter().rev());
                found.push(expr);
            }
        }
        found
    }

    pub fn all(&self) -> Vec<Expr> {
        Expr::all_in([self.clone()])
    }

    pub fn uses(&self, var: &Var) -> bool {
        let is_var = &mut |atom: &Atom| matches!(atom, Atom::Var(other) if other == var);
        self.all().iter().any(|expr| expr.indices().iter().any(|index| index.any_atom(is_var)))
    }

    pub fn contains(&self, other: &Expr) -> bool {
        self.all().contains(other)
    }

    /// The symbols written directly in this node.
    pub fn own_symbols(&self) -> Vec<Symbol> {
        self.indices().into_iter().flat_map(Index::symbols).collect()
    }
}

impl Index {
    /// The symbols in the index arithmetic, with repeats.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.any_atom(&mut |atom| {
            if let Atom::Symbol(symbol) = atom {
                symbols.push(symbol.clone());
            }
            false
        });
        symbols
    }
}

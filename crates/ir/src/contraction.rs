//! Recognises a sum of products, as matrix products and convolutions are. Passes and schedules share this one matcher,
//! so what a pass leaves as a product is what a schedule finds.

use crate::{BinaryOp, Elem, Expr, ExprKind, Reduction, Tensor, Var};
use std::fmt;

/// `sum(axes: left * right)`.
#[derive(Clone, Copy)]
pub struct Contraction<'a> {
    pub axes: &'a [Var],
    pub left: &'a Expr,
    pub right: &'a Expr,
}

/// The factors of a contraction of which one is a constant that can be laid out in any order.
#[derive(Clone, Copy)]
pub struct Weighted<'a> {
    pub operand: &'a Expr,
    /// The load of the constant, without the casts that widen it.
    pub weights: &'a Expr,
    pub data: &'a Tensor,
}

/// Why an expression does not match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotAContraction {
    NoReduction,
    Operator(BinaryOp),
    Term,
    /// The sum does not start from zero.
    Initial,
    NoWeights,
}

impl<'a> Contraction<'a> {
    /// Matches a reduction, whatever it starts from.
    pub fn of(reduction: &'a Reduction) -> Result<Contraction<'a>, NotAContraction> {
        let Some((op, term)) = reduction.as_simple() else {
            return Err(NotAContraction::NoReduction);
        };
        Contraction::of_term(op, &reduction.axes, term)
    }

    /// Matches an expression whose value is the sum of the products and nothing more.
    pub fn of_sum(sum: &'a Expr) -> Result<Contraction<'a>, NotAContraction> {
        let ExprKind::Reduce(reduction, _) = sum.kind() else {
            return Err(NotAContraction::NoReduction);
        };
        let contraction = Contraction::of(reduction)?;
        if !reduction.accumulators[0].initial.is(0.0) {
            return Err(NotAContraction::Initial);
        }
        Ok(contraction)
    }

    /// Matches a reduction that has been taken apart.
    pub fn of_term(
        op: BinaryOp,
        axes: &'a [Var],
        term: &'a Expr,
    ) -> Result<Contraction<'a>, NotAContraction> {
        if op != BinaryOp::Add {
            return Err(NotAContraction::Operator(op));
        }
        let Some((left, right)) = term.as_binary(BinaryOp::Mul) else {
            return Err(NotAContraction::Term);
        };
        Ok(Contraction { axes, left, right })
    }

    /// The type of the products and of their sum.
    pub fn elem(&self) -> Elem {
        self.left.elem()
    }

    pub fn factors(&self) -> [&'a Expr; 2] {
        [self.left, self.right]
    }

    /// The two ways to read the factors as an operand and its weights. Weights usually stand on the right.
    pub fn readings(&self) -> [(&'a Expr, &'a Expr); 2] {
        [(self.left, self.right), (self.right, self.left)]
    }

    pub fn weighted(&self) -> Result<Weighted<'a>, NotAContraction> {
        for (operand, factor) in self.readings() {
            let weights = factor.before_widening();
            if weights.constant_position().is_some()
                && let Some((constant, _)) = weights.as_load()
                && let Some(data) = constant.data()
            {
                return Ok(Weighted { operand, weights, data });
            }
        }
        Err(NotAContraction::NoWeights)
    }
}

impl Weighted<'_> {
    /// Whether the weights are `F32` in a sum of `F32`, or integers of at most 16 bits in a sum of `I32`.
    pub fn has_usual_types(&self) -> bool {
        let stored = self.data.elem();
        match self.operand.elem() {
            Elem::F32 => stored == Elem::F32,
            Elem::I32 => stored.is_int() && stored.bytes() <= 2,
            _ => false,
        }
    }
}

impl Expr {
    /// What is left without the outer casts that keep every value.
    pub fn before_widening(&self) -> &Expr {
        match self.kind() {
            ExprKind::Cast(inner) if widens(inner.elem(), self.elem()) => inner.before_widening(),
            _ => self,
        }
    }
}

fn widens(from: Elem, to: Elem) -> bool {
    if from.bits() >= to.bits() {
        return false;
    }
    match (from.int_range(), to.int_range()) {
        (Some(narrow), Some(wide)) => wide.0 <= narrow.0 && narrow.1 <= wide.1,
        _ => matches!(to, Elem::F32 | Elem::F64),
    }
}

impl fmt::Display for NotAContraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            NotAContraction::NoReduction => "it is no reduction by one operator",
            NotAContraction::Operator(_) => "the reduction is no sum",
            NotAContraction::Term => "its terms are no products",
            NotAContraction::Initial => "the sum does not start from zero",
            NotAContraction::NoWeights => "neither factor is a plain constant",
        })
    }
}

//! Constructors that fold as they build. Every fold keeps the value, NaN and signed zero included.

use super::{BinaryOp, Expr, ExprKind, UnaryOp};
use crate::{Atom, Elem, Index, Interval, MAX_EXTENT, Scalar};

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Expr {
        Expr::new(ExprKind::Const(value), value.elem())
    }
}

impl From<bool> for Expr {
    fn from(value: bool) -> Expr {
        Scalar::from(value).into()
    }
}

impl From<Index> for Expr {
    fn from(index: Index) -> Expr {
        match (index.as_const(), index.as_atom()) {
            (Some(value), _) => Scalar::from(value).into(),
            _ => Expr::new(ExprKind::Index(index), Elem::I64),
        }
    }
}

impl From<&Index> for Expr {
    fn from(index: &Index) -> Expr {
        index.clone().into()
    }
}

impl Expr {
    pub fn float(elem: Elem, value: f64) -> Expr {
        Scalar::from_float(elem, value).into()
    }

    pub fn int(elem: Elem, value: i64) -> Expr {
        Scalar::from_int(elem, value.into()).into()
    }

    pub fn zero(elem: Elem) -> Expr {
        Expr::int(elem, 0)
    }

    pub fn nonnegative(index: Index) -> Expr {
        if index.is_nonnegative() {
            true.into()
        } else if (-index.clone() - 1).is_nonnegative() {
            false.into()
        } else {
            Expr::new(ExprKind::NonNegative(index), Elem::Bool)
        }
    }

    /// Converts a storage type to the type that its arithmetic is done in.
    pub fn widened(&self) -> Expr {
        self.cast(self.elem().arithmetic())
    }

    pub fn unary(&self, op: UnaryOp) -> Expr {
        let operand = self.widened();
        let elem = operand.elem();
        match (op, operand.kind()) {
            (_, ExprKind::Const(value)) if op.accepts(elem) => op.apply(*value).into(),
            (UnaryOp::Not, ExprKind::NonNegative(index)) => Expr::nonnegative(-index.clone() - 1),
            (UnaryOp::Not, ExprKind::Unary(UnaryOp::Not, inner)) => inner.clone(),
            (UnaryOp::Neg, ExprKind::Index(index)) => (-index.clone()).into(),
            (UnaryOp::Abs, ExprKind::Index(index)) => index.greatest(-index.clone()).into(),
            _ => Expr::new(ExprKind::Unary(op, operand), elem),
        }
    }

    /// Storage types are widened first. The operands must then have one type; the verifier checks it.
    pub fn binary(&self, op: BinaryOp, other: &Expr) -> Expr {
        let left = self.widened();
        let right = other.widened();
        let elem = left.elem();
        let folded = match (left.as_const(), right.as_const()) {
            _ if elem != right.elem() || !op.accepts(elem) => None,
            (Some(a), Some(b)) => Some(op.apply(a, b).into()),
            _ => fold_identities(op, &left, &right).or_else(|| fold_indices(op, &left, &right)),
        };
        let result = if op.is_comparison() { Elem::Bool } else { elem };
        folded.unwrap_or_else(|| Expr::new(ExprKind::Binary(op, left, right), result))
    }

    pub(super) fn choose(&self, then: Expr, otherwise: Expr) -> Expr {
        match self.as_const() {
            Some(condition) if condition.is_true() => then,
            Some(_) => otherwise,
            None if then == otherwise => then,
            None => {
                let elem = then.elem();
                Expr::new(ExprKind::Select(self.clone(), then, otherwise), elem)
            }
        }
    }

    pub fn cast(&self, to: Elem) -> Expr {
        let from = self.elem();
        match self.kind() {
            _ if from == to => self.clone(),
            ExprKind::Const(value) => value.cast(to).into(),
            // A storage type reaches other types through this very cast, so skipping it would never end.
            ExprKind::Cast(inner)
                if inner.elem().is_storage()
                    && inner.elem() != to
                    && !to.is_storage()
                    && !from.is_storage() =>
            {
                Expr::new(ExprKind::Cast(self.clone()), to)
            }
            // A widened storage type stays widened, or the next rule would undo this one for ever.
            ExprKind::Cast(inner)
                if inner.survives_cast_to(from) && (inner.elem() == to || !inner.elem().is_storage()) =>
            {
                inner.cast(to)
            }
            // Storage types convert only to and from their arithmetic type, which keeps back ends small.
            _ if from.is_storage() && to != from.arithmetic() => self.widened().cast(to),
            _ if to.is_storage() && from != to.arithmetic() => self.cast_via_arithmetic(to),
            _ => Expr::new(ExprKind::Cast(self.clone()), to),
        }
    }

    fn cast_via_arithmetic(&self, to: Elem) -> Expr {
        let is_rounded_twice = self.elem() == Elem::F64 && to.is_float();
        let mut wide = if is_rounded_twice { self.rounded_to_odd() } else { self.cast(to.arithmetic()) };
        if let (true, Some((low, high))) = (self.elem().is_float(), to.int_range()) {
            wide = wide.clamped(low as i64, high as i64);
        }
        match wide.kind() {
            ExprKind::Const(value) => value.cast(to).into(),
            _ => Expr::new(ExprKind::Cast(wide), to),
        }
    }

    /// An `F64` as an `F32` whose last bit is odd if it is inexact, as [`Scalar::from_float`] does.
    fn rounded_to_odd(&self) -> Expr {
        let near = self.cast(Elem::F32);
        let size = self.abs();
        let near_size = near.cast(Elem::F64).abs();
        let truncated = near.bitcast(Elem::U32) - near_size.above(&size).cast(Elem::U32);
        (truncated | (!near_size.equals(size)).cast(Elem::U32)).bitcast(Elem::F32)
    }

    fn survives_cast_to(&self, to: Elem) -> bool {
        let from = self.elem();
        match (self.int_range(), to.int_range()) {
            (Some((min, max)), Some((low, high))) => low <= min && max <= high,
            (None, None) => to == Elem::F64 || (to == Elem::F32 && from != Elem::F64),
            _ => false,
        }
    }

    pub fn bitcast(&self, to: Elem) -> Expr {
        match self.kind() {
            _ if self.elem() == to => self.clone(),
            ExprKind::Const(value) => Scalar::from_bits(to, value.bits()).into(),
            _ => Expr::new(ExprKind::Bitcast(self.clone()), to),
        }
    }

    /// The value as a subscript or size. One that is read at run time saturates at ±[`MAX_EXTENT`], so that
    /// the product of two cannot overflow; clamp or check it before it reaches a load.
    pub fn to_index(&self) -> Index {
        if let Some(index) = self.as_index() {
            return index;
        }
        let value = match self.elem() {
            Elem::U64 => self.least(MAX_EXTENT).cast(Elem::I64),
            _ => self.cast(Elem::I64),
        };
        let (min, max) = value.int_range().unwrap_or_default();
        let value = if max > MAX_EXTENT.into() { value.least(MAX_EXTENT) } else { value };
        let value = if min < (-MAX_EXTENT - 1).into() { value.greatest(-MAX_EXTENT - 1) } else { value };
        let saturated = |bound: i128| bound.clamp((-MAX_EXTENT - 1).into(), MAX_EXTENT.into()) as i64;
        value.as_index().unwrap_or_else(|| {
            Index::from_atom(Atom::Read(value, Interval::new(saturated(min), saturated(max))))
        })
    }

    /// The exact value, if this is an integer that index arithmetic already describes.
    pub fn as_index(&self) -> Option<Index> {
        match self.kind() {
            ExprKind::Const(value) if !value.elem().is_float() => {
                i64::try_from(value.to_int()).ok().map(Index::from)
            }
            ExprKind::Index(index) => Some(index.clone()),
            ExprKind::Cast(inner) if self.elem().is_int() && inner.survives_cast_to(self.elem()) => {
                inner.as_index()
            }
            _ => None,
        }
    }

    /// Bounds on the value of an integer or bool.
    pub fn int_range(&self) -> Option<(i128, i128)> {
        self.int_range_to_depth(4)
    }

    fn int_range_to_depth(&self, depth: u32) -> Option<(i128, i128)> {
        let whole = self.elem().int_range()?;
        let range = |expr: &Expr| expr.int_range_to_depth(depth - 1);
        let narrower = || match self.kind() {
            ExprKind::Const(value) => Some((value.to_int(), value.to_int())),
            ExprKind::Index(index) => Some((index.range().min.into(), index.range().max.into())),
            _ if depth == 0 => None,
            ExprKind::Cast(inner) => range(inner),
            ExprKind::Select(_, a, b) => range(a).zip(range(b)).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
            ExprKind::Binary(op, a, b) => match (op, range(a)?, range(b)?) {
                (BinaryOp::Min, a, b) => Some((a.0.min(b.0), a.1.min(b.1))),
                (BinaryOp::Max, a, b) => Some((a.0.max(b.0), a.1.max(b.1))),
                (BinaryOp::Add, a, b) => Some((a.0 + b.0, a.1 + b.1)),
                (BinaryOp::Sub, a, b) => Some((a.0 - b.1, a.1 - b.0)),
                (BinaryOp::And, _, b) if b.0 >= 0 => Some((0, b.1)),
                _ => None,
            },
            _ => None,
        };
        Some(narrower().filter(|range| whole.0 <= range.0 && range.1 <= whole.1).unwrap_or(whole))
    }
}

fn fold_identities(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Expr> {
    use BinaryOp::*;
    let elem = left.elem();
    let is_identity = |operand: &Expr| {
        // Adding +0.0 turns -0.0 into +0.0.
        operand.as_const().is_some()
            && operand.as_const() == op.identity(elem)
            && !(op == Add && elem.is_float())
    };
    match op {
        _ if is_identity(right) => Some(left.clone()),
        _ if is_identity(left) => Some(right.clone()),
        Sub | Shl | Shr if right.as_const() == Some(Scalar::zero(elem)) => Some(left.clone()),
        Div | Pow if right.is(1.0) => Some(left.clone()),
        Pow if right.is(2.0) => Some(left * left),
        Pow if right.is(3.0) => Some(left * left * left),
        Pow if right.is(4.0) => Some(left * left * (left * left)),
        Pow if right.is(-1.0) && right.elem().is_float() => Some(1.0 / left),
        Pow if right.is(0.5) => Some(left.equals(f64::NEG_INFINITY).select(left, left.sqrt()).abs()),
        And | Mul if !elem.is_float() && (left.is(0.0) || right.is(0.0)) => Some(Expr::zero(elem)),
        And if elem == Elem::Bool && contradict(left, right) => Some(false.into()),
        Or if elem == Elem::Bool && (left.is(1.0) || right.is(1.0)) => Some(true.into()),
        Or if one_always_holds(left, right) => Some(true.into()),
        And | Or | Min | Max if left == right => Some(left.clone()),
        _ => None,
    }
}

/// Whether two bounds leave no value out, as `n >= 1` and `n <= 0` do. C compilers warn of such a test.
fn one_always_holds(left: &Expr, right: &Expr) -> bool {
    let ExprKind::NonNegative(left) = left.kind() else { return false };
    let ExprKind::NonNegative(right) = right.kind() else { return false };
    (left + right).as_const().is_some_and(|sum| sum >= -1)
}

/// Whether a bound on an index rules out one of the last few in a conjunction, which C compilers would warn of.
fn contradict(conjunction: &Expr, bound: &Expr) -> bool {
    const LOOKED_AT: usize = 8;
    let ExprKind::NonNegative(index) = bound.kind() else { return false };
    let heads = std::iter::successors(Some(conjunction), |rest| Some(rest.as_binary(BinaryOp::And)?.0));
    heads.take(LOOKED_AT).any(|head| {
        let last = head.as_binary(BinaryOp::And).map_or(head, |(_, last)| last);
        matches!(last.kind(), ExprKind::NonNegative(other) if (index + other).as_const().is_some_and(|sum| sum < 0))
    })
}

/// A signed quotient names its dividend twice, so a chain of them must stop somewhere.
const MOST_REPEATED_ATOMS: usize = 100;

/// Any chain that uses its result twice doubles it.
const MOST_ATOMS: usize = 1000;

/// Keeps arithmetic on shapes in index form, which is how computed shapes fold.
fn fold_indices(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Expr> {
    use BinaryOp::*;
    let a = left.as_index()?;
    let b = right.as_index()?;
    let is_moderate = |index: &Index| {
        let small = |value: i64| value.unsigned_abs() <= 1 << 32;
        small(index.constant_term())
            && index.terms().len() <= 16
            && !index.has_more_atoms_than(MOST_ATOMS)
            && index.terms().iter().all(|t| small(t.coefficient))
    };
    if !is_moderate(&a) || !is_moderate(&b) {
        return None;
    }
    let result = match op {
        Equal => return Some(a.equals(b)),
        Less => return Some(a.below(b)),
        LessEqual => return Some(a.at_most(b)),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div if a.is_nonnegative() && b.is_nonnegative() => a / b,
        // A size such as `(length - 3) / 2` is negative for the shortest inputs, and then rounds towards zero.
        Div if a.is_size()
            && !a.has_more_atoms_than(MOST_REPEATED_ATOMS)
            && b.as_const().is_some_and(|divisor| divisor > 0) =>
        {
            a.greatest(0) / &b - (-a).greatest(0) / b
        }
        Rem if a.is_nonnegative() && b.is_nonnegative() => a % b,
        Min => a.least(b),
        Max => a.greatest(b),
        _ => return None,
    };
    // Index arithmetic does not wrap, so data that could make it overflow stays in wrapping form.
    let may_overflow =
        result.reads_data() && !result.range().within(Interval::new(i64::MIN + 1, i64::MAX - 1));
    (is_moderate(&result) && !may_overflow).then(|| Expr::from(result).cast(left.elem()))
}

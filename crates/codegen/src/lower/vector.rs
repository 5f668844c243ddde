//! The vector forms of expressions and stores, and the lane-by-lane fallback for the rest.

use super::Emitter;
use crate::Target;
use crate::lir::{Access, Op, OpKind, Reg, Stmt};
use kilnc_ir::{
    Approximation, Atom, BinaryOp, Elem, Expr, ExprKind, Index, Rewriter, Scalar, UnaryOp, Value, Var,
};
use std::collections::HashMap;

/// The parts of an expression that is written out for each lane, in place of a loop over the lanes.
const LONGEST_WRITTEN_LANE: usize = 12;

/// Whether a vector register can hold the type.
pub fn is_vector_elem(elem: Elem) -> bool {
    matches!(elem, Elem::F32 | Elem::I32 | Elem::Bool | Elem::I8 | Elem::U8 | Elem::I16 | Elem::U16)
}

/// Whether the operation at the root has a vector instruction or routine, given vector operands.
pub fn has_vector_form(expr: &Expr) -> bool {
    use BinaryOp::*;
    let elem = expr.elem();
    is_vector_elem(elem)
        && match expr.kind() {
            ExprKind::Binary(op, a, b) => match (op, a.elem()) {
                (Add | Sub | Mul, _) | (Div | Pow, Elem::F32) | (MulHigh, _) => true,
                (And | Or | Xor, _) => true,
                (Min | Max | Equal | Less | LessEqual, operand) => {
                    is_vector_elem(operand) && operand != Elem::Bool
                }
                (Shl | Shr, Elem::I32) => b.int_range().is_some_and(|(least, most)| least >= 0 && most < 32),
                _ => false,
            },
            ExprKind::Cast(a) => is_vector_elem(a.elem()),
            ExprKind::Bitcast(a) => elem.bytes() == 4 && is_vector_elem(a.elem()),
            ExprKind::Reduce(reduction, _) => {
                reduction.accumulators.iter().all(|a| is_vector_elem(a.local.elem()))
            }
            _ => true,
        }
}

/// Whether the operation at the root can be done in lanes of so many bytes, fewer than four, as `lane` steps.
pub fn has_narrow_form(expr: &Expr, lane_bytes: usize, lane: &Var) -> bool {
    use BinaryOp::*;
    let elem = expr.elem();
    let bytes = expr.elem().bytes();
    let holds = |inner: &Expr| {
        inner.elem().int_range().zip(elem.int_range()).is_some_and(|(a, b)| b.0 <= a.0 && a.1 <= b.1)
    };
    (is_vector_elem(elem) && elem.is_int() && bytes <= lane_bytes)
        && match expr.kind() {
            ExprKind::Load(_, at) => at[0].stride(lane).is_some_and(|stride| stride.is(1)),
            ExprKind::Binary(Add | Sub | Mul | And | Or | Xor, ..) => bytes == lane_bytes,
            ExprKind::Cast(inner) => {
                holds(inner) || (bytes, inner.elem().bytes()) == (lane_bytes, lane_bytes)
            }
            ExprKind::Select(condition, ..) => !condition.uses(lane),
            _ => false,
        }
}

/// The parameters and the body of a routine that approximates one operation, on vectors or on scalars.
pub fn routine<const N: usize>(
    function: impl FnOnce([Expr; N]) -> Expr,
    width: usize,
    target: &Target,
) -> ([Reg; N], Vec<Stmt>) {
    let mut emitter = Emitter { width, fuses_products: true, ..Emitter::for_target(target) };
    let parameters = [(); N].map(|()| Reg::new(Elem::F32, width));
    let lane = emitter.new_lane(width);
    if width > 1 {
        emitter.vector_locals.extend(parameters.iter().map(|one| (one.local.clone(), lane.clone())));
    }
    let exact = function(parameters.each_ref().map(|one| one.local.get()));
    let Approximation { value, holds } = exact.approximation().expect("the operation has an approximation");
    emitter.expect([value.clone(), holds.clone()]);
    let result = if holds.is(1.0) {
        emitter.value(&value)
    } else {
        let [result, fails] = [value, !holds].map(|part| emitter.declare(&part, Some(&lane)));
        let (mend, ()) = emitter.nested(|emitter| {
            let mended = emitter.lane_by_lane(&fails.local.get().select(&exact, result.local.get()), &lane);
            emitter.push(Stmt::Set(result.clone(), mended));
        });
        let any_fails = Op::scalar(OpKind::Across(BinaryOp::Or, fails.get().into()), Elem::Bool);
        emitter.push(Stmt::If(any_fails, mend, Vec::new()));
        result.get()
    };
    emitter.push(Stmt::Return(result));
    (parameters, emitter.finish())
}

impl Emitter {
    /// Emits with another number of lanes in a vector.
    pub fn with_width(&mut self, width: usize, emit: impl FnOnce(&mut Emitter)) {
        let usual = std::mem::replace(&mut self.width, width);
        self.isolated(emit);
        self.width = usual;
    }

    /// A variable over the first `count` lanes of a vector.
    pub fn new_lane(&mut self, count: impl Into<Index>) -> Var {
        let lane = Var::new(count);
        self.lanes.insert(lane.clone());
        lane
    }

    /// The lane variable that the expression depends on.
    pub fn lane_of(&mut self, expr: &Expr) -> Option<Var> {
        if self.lanes.is_empty() || self.scalarised.is_some() {
            return None;
        } else if let Some(known) = self.lane_of.get(expr) {
            return known.clone();
        }
        let mut found = match expr.kind() {
            ExprKind::Local(local) => self.vector_locals.get(local).cloned(),
            _ => None,
        };
        for index in expr.indices() {
            index.any_atom(&mut |atom| {
                match atom {
                    Atom::Var(var) if self.lanes.contains(var) => found = Some(var.clone()),
                    _ => {}
                }
                found.is_some()
            });
        }
        let found = found.or_else(|| expr.children().iter().find_map(|child| self.lane_of(child)));
        self.lane_of.insert(expr.clone(), found.clone());
        found
    }

    /// `(first, stride)` if the index is affine in the lane.
    fn along(&mut self, index: &Index, lane: &Var) -> Option<(Index, Index)> {
        let stride = index.stride(lane)?;
        let first = index - &stride * lane;
        let is_uniform = [&first, &stride].iter().all(|part| self.lane_of(&Expr::from(*part)).is_none());
        is_uniform.then_some((first, stride))
    }

    pub(super) fn varying(&mut self, expr: &Expr, lane: &Var) -> Op {
        let width = self.width;
        let vector = match expr.kind() {
            _ if !has_vector_form(expr) => None,
            ExprKind::Local(local) => Some(Reg { local: local.clone(), lanes: width }.get()),
            ExprKind::Load(array, at) => {
                self.vector_load(array, &at[0], lane).or_else(|| self.table_lookup(array, &at[0], lane))
            }
            ExprKind::NonNegative(index) => self.vector_condition(index, lane),
            ExprKind::Select(condition, then, otherwise) => {
                self.vector_select(expr, condition, [then, otherwise], lane)
            }
            ExprKind::Reduce(reduction, n) => {
                let is_uniform =
                    reduction.axes.iter().all(|axis| self.lane_of(&axis.extent().into()).is_none());
                is_uniform.then(|| self.reduction(reduction, *n, Some(lane)))
            }
            _ => Some(self.arithmetic(expr, width)),
        };
        vector.unwrap_or_else(|| self.lane_by_lane(expr, lane))
    }

    /// Vectors of integers have these only by way of operators with two operands.
    pub(super) fn integer_unary(&mut self, op: UnaryOp, operand: &Expr) -> Op {
        let elem = operand.elem();
        let value = self.value_in(operand, self.width);
        let constant = |number: i128| Op::constant(Scalar::from_int(elem, number), value.lanes);
        let zero = constant(0);
        let all_ones = constant(-1);
        match op {
            UnaryOp::Neg => zero.binary(BinaryOp::Sub, value),
            UnaryOp::Not => value.binary(BinaryOp::Xor, all_ones),
            UnaryOp::Abs if elem.is_signed_int() => {
                let value = self.named(value);
                value.clone().binary(BinaryOp::Max, zero.binary(BinaryOp::Sub, value))
            }
            _ => value,
        }
    }

    fn vector_load(&mut self, array: &Value, at: &Index, lane: &Var) -> Option<Op> {
        let (first, stride) = self.along(at, lane)?;
        let kind = if stride.is(1) {
            // Constants have no writer, so reading past the last lane is harmless while it stays in bounds.
            let is_whole = array.data().is_some() && (&first + self.width).is_at_most(&array.shape()[0]);
            let is_whole = is_whole || self.padded_arrays.contains(array);
            let count =
                if is_whole && !first.reads_data() { self.width.into() } else { lane.extent().clone() };
            OpKind::Load(Access::new(array, self.index(&first), count))
        } else {
            let element = |n: usize| array.at(&[&first + &stride * n]);
            OpKind::Gather((0..lane.extent().as_usize()?).map(|n| self.value(&element(n))).collect())
        };
        Some(Op { kind, elem: array.elem(), lanes: self.width })
    }

    /// A load at a computed byte. The bytes are computed as a vector, and only the loads go lane by lane.
    fn table_lookup(&mut self, array: &Value, at: &Index, lane: &Var) -> Option<Op> {
        let Atom::Read(position, _) = at.as_atom()? else { return None };
        let ExprKind::Cast(byte) = position.kind() else { return None };
        let is_computed = byte.elem() == Elem::U8
            && byte.all().iter().any(|part| part.elem() == Elem::F32 || part.elem() == Elem::I32);
        let bytes = is_computed.then(|| self.declare(byte, Some(lane)))?;
        Some(self.lane_by_lane(&array.at(&[bytes.local.get().to_index()]), lane))
    }

    fn vector_condition(&mut self, index: &Index, lane: &Var) -> Option<Op> {
        let (first, stride) = self.along(index, lane)?;
        let stride = stride.as_const().filter(|stride| stride.abs() < 1 << 20)?;
        // No lane is that far from the first.
        let first = first.clamped(-(1 << 30), 1 << 30);
        let steps = self.lane_numbers(-stride);
        Some(steps.binary(BinaryOp::LessEqual, self.value_in(&Expr::from(first).cast(Elem::I32), self.width)))
    }

    fn lane_numbers(&self, step: i64) -> Op {
        let numbers = (0..self.width as i64).map(|n| Op::constant(Scalar::from((n * step) as i32), 1));
        Op { kind: OpKind::Gather(numbers.collect()), elem: Elem::I32, lanes: self.width }
    }

    /// The mask of the lanes that a lane variable covers.
    pub fn lanes_in_use(&mut self, lane: &Var) -> Op {
        let count = self.value_in(&Expr::from(lane.extent()).cast(Elem::I32), self.width);
        self.lane_numbers(1).binary(BinaryOp::Less, count)
    }

    fn vector_select(&mut self, whole: &Expr, condition: &Expr, arms: [&Expr; 2], lane: &Var) -> Option<Op> {
        let width = self.width;
        if self.lane_of(condition).is_none() {
            return Some(self.branching(condition, arms, width));
        }
        let mut safe = HashMap::new();
        if arms.iter().all(|arm| self.is_safe_ahead(arm, &mut safe)) {
            return Some(
                self.value(condition).select(self.value_in(arms[0], width), self.value_in(arms[1], width)),
            );
        }
        // A guarded load: most vectors lie wholly inside the guard, and only those at its edge go lane by lane.
        let in_all_lanes = self.holds_throughout(condition, std::slice::from_ref(lane))?;
        if in_all_lanes.is(0.0) || self.lane_of(&in_all_lanes).is_some() {
            return None;
        }
        let in_all_lanes = self.value(&in_all_lanes);
        let inside = self.nested(|emitter| emitter.value_in(arms[0], width));
        let at_edge = self.nested(|emitter| emitter.lane_by_lane(whole, lane));
        Some(self.joined(in_all_lanes, [inside, at_edge]))
    }

    /// A condition free of `vars` that says whether the given one holds for all their values.
    pub fn holds_throughout(&self, condition: &Expr, vars: &[Var]) -> Option<Expr> {
        let mut parts = Vec::new();
        for mut part in condition.conjuncts() {
            for var in vars {
                if part.uses(var) {
                    let ExprKind::NonNegative(index) = part.kind() else { return None };
                    let worst = if index.stride(var)?.as_const()? > 0 { 0.into() } else { var.extent() - 1 };
                    part = Rewriter::binding(std::slice::from_ref(var), &[worst]).expr(&part);
                }
            }
            parts.push(part);
        }
        Some(Expr::every(parts))
    }

    fn lane_by_lane(&mut self, expr: &Expr, lane: &Var) -> Op {
        // Written out, a short expression folds lane by lane and never passes through memory.
        let parts = expr.all();
        let is_plain = |part: &Expr| {
            !matches!(part.kind(), ExprKind::Local(_) | ExprKind::Reduce(..) | ExprKind::Unary(..))
        };
        let is_short = parts.len() <= LONGEST_WRITTEN_LANE && parts.iter().all(is_plain);
        if is_short && let Some(count) = lane.extent().as_usize() {
            let in_lane = |n: usize| Rewriter::binding(std::slice::from_ref(lane), &[n.into()]).expr(expr);
            let lanes = (0..count).map(|n| self.value(&in_lane(n))).collect();
            return Op { kind: OpKind::Gather(lanes), elem: expr.elem(), lanes: self.width };
        }
        let result = Reg::new(expr.elem(), self.width);
        self.push(Stmt::Let(result.clone(), Op::constant(Scalar::zero(expr.elem()), self.width)));
        self.for_each_lane(lane, |emitter| {
            let value = emitter.value(expr);
            emitter.push(Stmt::SetLane(result.clone(), lane.index(), value));
        });
        result.get()
    }

    fn for_each_lane(&mut self, lane: &Var, body: impl FnOnce(&mut Emitter)) {
        self.scalarised = Some(lane.clone());
        self.repeat(lane, body);
        self.scalarised = None;
    }

    pub fn store(&mut self, array: &Value, at: &Index, value: Op, lane: Option<&Var>) {
        let Some(lane) = lane.filter(|lane| !lane.extent().is(1)) else {
            let access = Access::new(array, self.index(at), 1);
            let value = if value.lanes > 1 { self.named(value).lane(0.into()) } else { value };
            return self.push(Stmt::Store(access, value));
        };
        match self.along(at, lane) {
            Some((first, stride)) if stride.is(1) => {
                let count = if self.padded_arrays.contains(array) {
                    self.width.into()
                } else {
                    lane.extent().clone()
                };
                let access = Access::new(array, self.index(&first), count);
                self.push(Stmt::Store(access, value.splat(self.width)));
            }
            _ => {
                let value = self.named(value);
                self.for_each_lane(lane, |emitter| emitter.store(array, at, value.lane(lane.index()), None));
            }
        }
    }
}

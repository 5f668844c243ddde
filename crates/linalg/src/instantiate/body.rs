//! Turns the right side of a comprehension into an expression of the IR.

use super::bindings::Bindings;
use super::extents::{Domain, combine};
use super::signless::{self, Typed};
use crate::affine::{Affine, Term};
use crate::error::{Result, Span};
use crate::model::{Access, Expr, Node, Role, TypeVar};
use crate::{Function, OpError};
use kilnc_ir as ir;
use kilnc_ir::{Builder, Elem, Index, MAX_EXTENT, Rewriter, Status, Var};

pub(super) fn clash(expr: &Expr, expected: Elem, found: Elem) -> OpError {
    let error = expr.span.error(format!("type clash: expected {expected}, found {found}"));
    if found == Elem::Bool { error.help("choose two values: `select(..., 1, 0)`") } else { error }
}

pub(super) struct Body<'a> {
    bindings: &'a Bindings<'a>,
    domain: &'a Domain<'a>,
    /// The conditions of the selects around the part at hand.
    guards: Vec<ir::Expr>,
    /// What must hold at every point for each lookup to stay in its tensor.
    checks: Vec<(ir::Expr, Span)>,
}

impl<'a> Body<'a> {
    /// Also adds the run-time checks of the value's lookups.
    pub fn evaluate(
        builder: &mut Builder,
        bindings: &'a Bindings,
        domain: &'a Domain,
        value: &Expr,
    ) -> Result<Typed> {
        let mut body = Body { bindings, domain, guards: Vec::new(), checks: Vec::new() };
        let result = body.unrounded(value)?;
        for (condition, span) in body.checks {
            // A dimension that the condition lacks matters only if it is empty.
            let (used, others): (Vec<Var>, Vec<Var>) =
                domain.all_vars().into_iter().partition(|var| condition.uses(var));
            let is_empty = !ir::Expr::every(others.iter().map(|var| var.extent().above(0)));
            let holds = |at: &[Index]| is_empty.or(Rewriter::binding(&used, at).expr(&condition));
            builder
                .require_all(&Var::extents(&used), holds, Status::IndexOutOfRange)
                .map_err(|_| span.error("this subscript is outside its tensor, whatever the inputs"))?;
        }
        Ok(result)
    }

    fn require(&mut self, condition: ir::Expr, span: Span) {
        self.checks.push(((!ir::Expr::every(self.guards.clone())).or(condition), span));
    }

    fn load(&mut self, access: &Access) -> Result<ir::Expr> {
        let tensor = &self.bindings.tensors[access.operand.text.as_str()];
        match self.bindings.operand(&access.operand).role {
            Role::Scalar { .. } => return Ok(tensor.at_flat(0)),
            _ if self.bindings.definition.is_rank_polymorphic() => {
                return Ok(tensor.at_broadcast(&Var::indices(&self.domain.axes)));
            }
            _ => {}
        }
        let mut subscripts = Vec::new();
        let mut has_elements = ir::Expr::from(true);
        for (subscript, extent) in access.subscripts.iter().zip(tensor.shape()) {
            let mut index = self.subscript(subscript)?;
            if subscript.is_lookup() {
                self.require(index.within(extent), subscript.span);
                (index, has_elements) = (index.clamped(0, extent - 1), has_elements.and(extent.above(0)));
            }
            subscripts.push(index);
        }
        let zero = ir::Expr::zero(tensor.elem());
        Ok(if has_elements.is(0.0) { zero } else { has_elements.select(tensor.at(&subscripts), zero) })
    }

    fn subscript(&mut self, subscript: &Affine) -> Result<Index> {
        let value = match &subscript.term {
            Term::Value(value) => value,
            Term::Binary(op, left, right) if subscript.is_lookup() => {
                return combine(*op, &self.subscript(left)?, &self.subscript(right)?, subscript);
            }
            _ => return self.domain.subscript(self.bindings, subscript),
        };
        // An element keeps its tensor's sign, so that all 256 values of a `u8` reach into a table.
        let integer = match &value.node {
            Node::Load(access) => self.load(access)?,
            _ => self.unrounded(value)?.rounded().expr,
        };
        if !integer.elem().is_int() {
            return Err(crate::check::not_an_integer(value));
        }
        // An index saturates, which would give a `mod` of it the wrong remainder.
        if integer
            .int_range()
            .is_some_and(|(low, high)| low < (-MAX_EXTENT - 1).into() || high > MAX_EXTENT.into())
        {
            self.require(
                ir::Expr::from(integer.to_index()).cast(integer.elem()).equals(&integer),
                value.span,
            );
        }
        Ok(integer.to_index())
    }

    /// A narrow float is left wide, so that the terms of a sum stay plain products.
    fn unrounded(&mut self, expr: &Expr) -> Result<Typed> {
        let loaded = |expr: ir::Expr| Ok(Typed::loaded(expr));
        let (callee, ty, operands) = match &expr.node {
            Node::Load(access) => return loaded(self.load(access)?),
            Node::Constant(value, _) => return loaded((*value).into()),
            Node::Index(dim) => return loaded(self.domain.var(&dim.text).index().into()),
            Node::Symbol(symbol) => return loaded(self.bindings.size(&symbol.text, symbol.span)?.into()),
            Node::Literal(number, ty) => {
                let elem = self.bindings.elem_of(ty.as_ref().unwrap_or(&TypeVar::Index), expr.span)?;
                if !signless::holds(elem, *number) {
                    return Err(expr.span.error(format!("type clash: {number} is not a value of {elem}")));
                }
                let exact = if elem.is_float() { *number } else { number.to_i64().into() };
                return loaded(exact.cast(elem).into());
            }
            Node::Call { callee, ty, operands } => (callee, ty, operands),
        };
        let function = self.bindings.function(callee);
        let conditions = usize::from(function == Function::Select);
        let mut values: Vec<Typed> = Vec::new();
        for (position, operand) in operands.iter().enumerate() {
            let outer = self.guards.len();
            if conditions == 1
                && let Some(Typed { expr: holds, .. }) = values.first()
            {
                self.guards.push(if position == 1 { holds.clone() } else { !holds });
            }
            let value = self.unrounded(operand)?.rounded();
            self.guards.truncate(outer);
            let expected = if position < conditions {
                Elem::Bool
            } else {
                values.get(conditions).unwrap_or(&value).elem
            };
            if value.elem != expected {
                return Err(clash(operand, expected, value.elem));
            }
            values.push(value);
        }
        if let Some(ty) = ty {
            return Ok(signless::convert(function, &values[0], self.bindings.elem_of(ty, expr.span)?));
        }
        match function.objection(values[conditions].elem) {
            Some(message) => Err(callee.span.error(message)),
            None => Ok(signless::apply(function, &values)),
        }
    }
}

//! Applies an op to tensors: one Compute node for each comprehension.
//!
//! A reduction becomes a plain reduction of the IR, so later stages treat a user's contraction as they
//! treat a built-in one. No load can leave its tensor: that is proved here, or checked at run time.

mod bindings;
mod extents;
mod signless;

use crate::error::Result;
use crate::model::{Access, Comprehension, Expr, Node, Op, Role, TypeVar};
use bindings::Bindings;
use extents::Domain;
use kilnc_ir as ir;
use kilnc_ir::attr::{Plain, Registry};
use kilnc_ir::{Builder, Compute, Elem, Index, Value, Var};

/// What an op is applied to.
#[derive(Clone, Default)]
pub struct Arguments {
    /// In order, leaving out the scalars that `attributes` sets.
    pub inputs: Vec<Value>,
    /// In order; the last ones may be left out.
    pub outputs: Vec<DeclaredOutput>,
    pub attributes: Vec<(String, Plain)>,
}

/// What the user of an op says about an output. The rest is inferred.
#[derive(Clone, Default)]
pub struct DeclaredOutput {
    pub elem: Option<Elem>,
    pub shape: Option<Vec<Option<Index>>>,
    /// What a reduction starts from, in place of its identity. It has the declared type and shape.
    pub initial: Option<Value>,
}

/// An operand that is no attribute, as the user of an op sees it.
pub struct Parameter<'a> {
    pub name: &'a str,
    pub is_output: bool,
    /// For an output: whether it is a reduction.
    pub is_reduced: bool,
}

impl Op {
    #[doc(hidden)]
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        let reduced = self.definition.comprehensions.iter().filter(|each| each.reduction.is_some());
        let operands = self.definition.operands.iter().filter(|operand| !operand.is_attribute());
        operands
            .map(|operand| Parameter {
                name: &operand.name.text,
                is_output: operand.is_output(),
                is_reduced: reduced.clone().any(|each| each.target.operand.text == operand.name.text),
            })
            .collect()
    }

    /// Adds the op's nodes to `builder`, and gives all its outputs. `registry` builds the attributes.
    #[doc(hidden)]
    pub fn instantiate(
        &self,
        builder: &mut Builder,
        registry: &Registry,
        arguments: &Arguments,
    ) -> Result<Vec<Value>> {
        let registry = &crate::with_function_kinds(registry.clone());
        let mut build = || {
            let mut bindings = Bindings::new(&self.definition, builder, registry, arguments)?;
            for comprehension in &self.definition.comprehensions {
                let output = compute(builder, &mut bindings, comprehension)?;
                bindings.tensors.insert(&comprehension.target.operand.text, output);
            }
            let outputs = self.definition.operands.iter().filter(|operand| operand.is_output());
            Ok(outputs.map(|operand| bindings.tensors[operand.name.text.as_str()].clone()).collect())
        };
        build().map_err(|error: crate::OpError| error.within(self.source.as_ref()))
    }
}

fn compute<'a>(
    builder: &mut Builder,
    bindings: &mut Bindings<'a>,
    comprehension: &'a Comprehension,
) -> Result<Value> {
    let target = &comprehension.target.operand;
    let domain = Domain::new(builder, bindings, comprehension)?;
    let elem = bindings.elem_of(bindings.operand(target).ty().expect("an output has a type"), target.span)?;
    let body = Body { bindings, domain: &domain };
    let mut result = body.unrounded(&comprehension.value)?;
    if result.elem != signless::signed(elem) {
        return Err(clash(&comprehension.value, elem, result.elem));
    }
    if let Some(reduction) = &comprehension.reduction {
        let (callee, function) = (&reduction.callee, bindings.function(&reduction.callee));
        if !function.is_reduction() {
            let error =
                callee.span.error(format!("`{callee}` is {}, which cannot be a reduction", function.name()));
            return Err(error.help(format!("the reductions are {}", crate::Function::REDUCTIONS)));
        }
        result = signless::reduce(
            function,
            &result,
            comprehension.reduced_dims().map(|dim| domain.var(dim)).collect(),
        );
        if let Some(initial) = bindings.declared(target).and_then(|declared| declared.initial.as_ref()) {
            let start = signless::Typed::loaded(initial.at(&Var::indices(&domain.axes)));
            result = signless::apply(function, &[start, result]);
        }
    }
    Ok(builder
        .add_compute(Compute { axes: domain.axes.clone(), results: vec![result.expr.cast(elem)] })
        .remove(0))
}

fn clash(expr: &Expr, expected: Elem, found: Elem) -> crate::OpError {
    expr.span.error(format!("type clash: expected {expected}, found {found}"))
}

struct Body<'a> {
    bindings: &'a Bindings<'a>,
    domain: &'a Domain<'a>,
}

impl Body<'_> {
    fn load(&self, access: &Access) -> Result<ir::Expr> {
        let tensor = &self.bindings.tensors[access.operand.text.as_str()];
        Ok(match self.bindings.operand(&access.operand).role {
            Role::Scalar { .. } => tensor.at_flat(0),
            _ if self.bindings.definition.is_rank_polymorphic() => {
                tensor.at_broadcast(&Var::indices(&self.domain.axes))
            }
            _ => {
                let subscripts =
                    access.subscripts.iter().map(|subscript| self.domain.subscript(self.bindings, subscript));
                tensor.at(&subscripts.collect::<Result<Vec<_>>>()?)
            }
        })
    }

    /// A narrow float is left wide, so that the terms of a sum stay plain products.
    fn unrounded(&self, expr: &Expr) -> Result<signless::Typed> {
        let loaded = |expr: ir::Expr| Ok(signless::Typed::loaded(expr));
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
        let values = operands
            .iter()
            .map(|operand| Ok(self.unrounded(operand)?.rounded()))
            .collect::<Result<Vec<_>>>()?;
        if let Some(ty) = ty {
            return Ok(signless::convert(function, &values[0], self.bindings.elem_of(ty, expr.span)?));
        }
        let conditions = usize::from(function == crate::Function::Select);
        let common = values[conditions].elem;
        for (position, (operand, value)) in operands.iter().zip(&values).enumerate() {
            let expected = if position < conditions { Elem::Bool } else { common };
            if value.elem != expected {
                return Err(clash(operand, expected, value.elem));
            }
        }
        match function.objection(common) {
            Some(message) => Err(callee.span.error(message)),
            None => Ok(signless::apply(function, &values)),
        }
    }
}

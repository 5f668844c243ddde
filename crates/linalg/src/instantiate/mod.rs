//! Applies an op to tensors: one Compute node for each comprehension.
//!
//! A reduction becomes a plain reduction of the IR, so later stages treat a user's contraction as they
//! treat a built-in one. No load can leave its tensor: that is proved here, or checked at run time.

mod bindings;
mod body;
mod extents;
mod external;
mod signless;

use crate::error::Result;
use crate::model::{Comprehension, Op};
use bindings::Bindings;
use body::{Body, clash};
use extents::Domain;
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
        let operands =
            self.definition.operands.iter().filter(|operand| operand.is_input() || operand.is_output());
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
            if let Some(function) = &self.definition.external {
                return external::call(builder, &mut bindings, function);
            }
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
    let mut result = Body::evaluate(builder, bindings, &domain, &comprehension.value)?;
    if result.elem != signless::signed(elem) {
        return Err(clash(&comprehension.value, elem, result.elem));
    }
    if let Some(reduction) = &comprehension.reduction {
        let callee = &reduction.callee;
        let function = bindings.function(&reduction.callee);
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

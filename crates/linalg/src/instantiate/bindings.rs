//! Gives an op's type variables, symbols and attributes their values in one use of the op.

use super::signless::{holds, signed};
use super::{Arguments, DeclaredOutput};
use crate::affine::{Affine, Term};
use crate::error::{OpError, Result, Span};
use crate::function::Function;
use crate::model::{Definition, Name, Operand, Role, TypeVar};
use kilnc_ir::attr::{Attribute, Plain, Registry};
use kilnc_ir::{Builder, Elem, Index, MAX_EXTENT, Scalar, Status, Tensor, Value};
use std::collections::BTreeMap;
use std::fmt::Display;

pub(super) struct Bindings<'a> {
    pub definition: &'a Definition,
    /// The inputs, and the outputs computed so far.
    pub tensors: BTreeMap<&'a str, Value>,
    pub sizes: BTreeMap<&'a str, Index>,
    types: BTreeMap<&'a str, Elem>,
    functions: BTreeMap<&'a str, Function>,
    declared: BTreeMap<&'a str, &'a DeclaredOutput>,
}

fn names<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> String {
    let names: Vec<&str> = operands.into_iter().map(|operand| operand.name.text.as_str()).collect();
    if names.is_empty() { "none".to_string() } else { names.join(", ") }
}

/// An extent for messages.
pub(super) fn describe(extent: &Index) -> String {
    match (extent.as_const(), extent.as_symbol()) {
        (Some(size), _) => size.to_string(),
        (_, Some(symbol)) if !symbol.name().is_empty() => symbol.name().escape_debug().to_string(),
        _ => "a run-time size".to_string(),
    }
}

/// Two extents that must be equal: an error if they never are, else a check at run time where needed.
pub(super) fn require_equal(
    builder: &mut Builder,
    found: &Index,
    expected: &Index,
    what: &str,
    span: Span,
) -> Result<()> {
    builder
        .require(found.equals(expected), Status::ShapeMismatch)
        .map_err(|_| span.error(format!("{what} is {}, but must be {}", describe(found), describe(expected))))
}

impl<'a> Bindings<'a> {
    pub fn new(
        definition: &'a Definition,
        builder: &mut Builder,
        registry: &Registry,
        arguments: &'a Arguments,
    ) -> Result<Bindings<'a>> {
        let (tensors, sizes, types, functions, declared) = Default::default();
        let mut bindings = Bindings { definition, tensors, sizes, types, functions, declared };
        let given = given_attributes(definition, arguments)?;
        let value_of = |operand: &Operand| given.get(operand.name.text.as_str()).copied();
        let select =
            |keep: fn(&Operand) -> bool| definition.operands.iter().filter(move |operand| keep(operand));
        for operand in select(Operand::is_attribute) {
            bindings.bind_attribute(operand, value_of(operand), registry)?;
        }

        let inputs: Vec<&Operand> = select(Operand::is_input).filter(|o| value_of(o).is_none()).collect();
        let outputs: Vec<&Operand> = select(Operand::is_output).collect();
        let miscount = |what, wanted: &[&Operand], found: usize| {
            let op = &definition.name;
            let list = names(wanted.iter().copied());
            Err(op.span.error(format!("`{op}` has {} {what} ({list}), but is given {found}", wanted.len())))
        };
        if inputs.len() != arguments.inputs.len() {
            return miscount("inputs", &inputs, arguments.inputs.len());
        }
        if outputs.len() < arguments.outputs.len() {
            return miscount("outputs", &outputs, arguments.outputs.len());
        }
        for (operand, value) in inputs.iter().zip(&arguments.inputs) {
            bindings.bind_input(builder, operand, value)?;
        }
        for (operand, declared) in outputs.iter().zip(&arguments.outputs) {
            declared.elem.map_or(Ok(()), |elem| bindings.bind_type(operand, elem))?;
            bindings.declared.insert(&operand.name.text, declared);
        }
        // A variable that nothing binds takes the type of the first input, as most ONNX operators do.
        for ty in definition.operands.iter().filter_map(Operand::ty) {
            if let (TypeVar::Variable(name), Some(first)) = (ty, arguments.inputs.first()) {
                bindings.types.entry(name).or_insert(first.elem());
            }
        }
        for operand in &definition.operands {
            let Role::Scalar { default, .. } = &operand.role else { continue };
            match (value_of(operand), default) {
                (Some(value), _) => bindings.bind_constant(operand, value, registry)?,
                (None, Some(number)) => bindings.bind_number(operand, Some(*number), number)?,
                (None, None) => {}
            }
        }
        Ok(bindings)
    }

    pub fn operand(&self, name: &Name) -> &'a Operand {
        self.definition.operand(&name.text).expect("the op is checked")
    }

    pub fn declared(&self, output: &Name) -> Option<&'a DeclaredOutput> {
        self.declared.get(output.text.as_str()).copied()
    }

    pub fn function(&self, callee: &Name) -> Function {
        let bound = self.functions.get(callee.text.as_str()).copied();
        bound.or(Function::named(&callee.text)).expect("the op is checked")
    }

    pub fn elem_of(&self, ty: &TypeVar, span: Span) -> Result<Elem> {
        match ty {
            TypeVar::Fixed(elem) => Ok(*elem),
            TypeVar::Index => Ok(Elem::I64),
            TypeVar::Variable(name) => self.types.get(name.as_str()).copied().ok_or_else(|| {
                span.error(format!("nothing gives `{name}` a type")).help("declare the output's type")
            }),
        }
    }

    pub fn size(&self, symbol: &str, span: Span) -> Result<Index> {
        self.sizes.get(symbol).cloned().ok_or_else(|| {
            let error = span.error(format!("nothing gives the symbol `{symbol}` a value"));
            error.help("it must be an extent of an input or of a declared output, or part of an attribute")
        })
    }

    fn bind_attribute(
        &mut self,
        operand: &'a Operand,
        given: Option<&Plain>,
        registry: &Registry,
    ) -> Result<()> {
        let name = &operand.name;
        let unsuited = |cause: String| name.span.error(format!("attribute `{name}`: {cause}"));
        let build =
            |kind, value: Plain| registry.build(kind, value).map_err(|error| unsuited(error.to_string()));
        match &operand.role {
            Role::FunctionAttr { kind, default } => {
                let attribute =
                    build(kind.attribute_kind(), given.cloned().unwrap_or(default.name().into()))?;
                let function = match &attribute {
                    Attribute::Dialect { body, .. } => {
                        Function::named(body).filter(|found| found.kind() == *kind)
                    }
                    _ => None,
                };
                self.functions.insert(
                    &name.text,
                    function.ok_or_else(|| unsuited(format!("{attribute} is no function")))?,
                );
            }
            Role::IndexAttr { symbols, defaults } => {
                let value = match given {
                    None => defaults.clone().into(),
                    // ONNX has no typed attributes, so MLIR's come as strings.
                    Some(Plain::String(text)) => {
                        text.parse().map_err(|error| unsuited(format!("{error}")))?
                    }
                    Some(value) => value.clone(),
                };
                let list = Plain::List(value.to_list().unwrap_or_else(|_| vec![value]));
                let values = match build("IndexElementsAttr", list)? {
                    Attribute::Elements(values, _) if values.len() == symbols.len() => values,
                    Attribute::Elements(values, _) => {
                        return Err(unsuited(format!(
                            "expected {} values, found {}",
                            symbols.len(),
                            values.len()
                        )));
                    }
                    other => return Err(unsuited(format!("{other} is not a list of indices"))),
                };
                for (symbol, value) in symbols.iter().zip(values) {
                    if !(-MAX_EXTENT..=MAX_EXTENT).contains(&value) {
                        return Err(unsuited(format!("{value} is larger than any extent")));
                    }
                    self.sizes.insert(&symbol.text, value.into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A scalar input that is set like an attribute.
    fn bind_constant(&mut self, operand: &'a Operand, given: &Plain, registry: &Registry) -> Result<()> {
        let name = &operand.name;
        let elem = self.elem_of(operand.ty().expect("a scalar has a type"), name.span)?;
        let kind = match elem {
            Elem::Bool => "BoolAttr",
            Elem::F64 => "F64Attr",
            _ if elem.is_float() => "F32Attr",
            _ => "I64Attr",
        };
        let unsuited = |cause: String| name.span.error(format!("attribute `{name}`: {cause}"));
        let attribute = registry.build(kind, given.clone()).map_err(|error| unsuited(error.to_string()))?;
        self.bind_number(operand, attribute.to_scalar(), given)
    }

    fn bind_number(
        &mut self,
        operand: &'a Operand,
        number: Option<Scalar>,
        written: &dyn Display,
    ) -> Result<()> {
        let name = &operand.name;
        let elem = self.elem_of(operand.ty().expect("a scalar has a type"), name.span)?;
        let unsuited = || name.span.error(format!("attribute `{name}`: {written} is not a value of {elem}"));
        let number = number.filter(|number| holds(elem, *number)).ok_or_else(unsuited)?;
        let number = if elem.is_float() { number } else { number.to_i64().into() };
        self.tensors.insert(&name.text, Value::constant(Tensor::scalar(number.cast(elem))));
        Ok(())
    }

    fn bind_type(&mut self, operand: &'a Operand, elem: Elem) -> Result<()> {
        let name = &operand.name;
        let ty = operand.ty().expect("inputs and outputs have types");
        let (expected, reason) = match ty {
            TypeVar::Variable(variable) => (
                *self.types.entry(variable).or_insert(elem),
                format!(", as an earlier operand of type {variable} is"),
            ),
            _ => (self.elem_of(ty, name.span)?, String::new()),
        };
        if signed(expected) != signed(elem) {
            return Err(name
                .span
                .error(format!("type clash: `{name}` is {elem}, but must be {expected}{reason}")));
        }
        Ok(())
    }

    fn bind_input(&mut self, builder: &mut Builder, operand: &'a Operand, value: &Value) -> Result<()> {
        let name = &operand.name;
        self.bind_type(operand, value.elem())?;
        self.tensors.insert(&name.text, value.clone());
        if matches!(operand.role, Role::Scalar { .. }) {
            let what = format!("the element count of the scalar `{name}`");
            return require_equal(builder, &value.count(), &1.into(), &what, name.span);
        }
        if self.definition.is_rank_polymorphic() {
            return Ok(());
        }
        check_rank(operand, value.rank())?;
        for (axis, (extent, found)) in operand.shape().iter().zip(value.shape()).enumerate() {
            self.bind_extent(builder, extent, found, &format!("axis {axis} of `{name}`"))?;
        }
        Ok(())
    }

    /// A compound extent only introduces symbols, and constrains nothing.
    pub fn bind_extent(
        &mut self,
        builder: &mut Builder,
        extent: &'a Affine,
        found: &Index,
        what: &str,
    ) -> Result<()> {
        let expected = match &extent.term {
            Term::Constant(size) => Index::from(*size),
            Term::Symbol(symbol) => self.sizes.entry(symbol).or_insert(found.clone()).clone(),
            _ => return Ok(()),
        };
        require_equal(builder, found, &expected, what, extent.span)?;
        // Once the two are known to be equal, the constant is the more useful.
        if let (Some(symbol), Some(_)) = (extent.as_symbol(), found.as_const()) {
            self.sizes.insert(symbol, found.clone());
        }
        Ok(())
    }
}

pub(super) fn check_rank(operand: &Operand, rank: usize) -> Result<()> {
    let name = &operand.name;
    let expected = operand.shape().len();
    if rank != expected {
        return Err(name.span.error(format!("`{name}` has rank {rank}, but must have rank {expected}")));
    }
    Ok(())
}

fn given_attributes<'a>(
    definition: &Definition,
    arguments: &'a Arguments,
) -> Result<BTreeMap<&'a str, &'a Plain>> {
    let is_settable =
        |operand: &&Operand| operand.is_attribute() || matches!(operand.role, Role::Scalar { .. });
    let mut given = BTreeMap::new();
    for (name, value) in &arguments.attributes {
        let op = &definition.name;
        let shown = name.escape_debug();
        if definition.operand(name).filter(is_settable).is_none() {
            let error = op.span.error(format!("`{op}` has no attribute `{shown}`"));
            return Err(
                error.help(format!("it has {}", names(definition.operands.iter().filter(is_settable))))
            );
        }
        if given.insert(name.as_str(), value).is_some() {
            return Err(OpError::new(format!("the attribute `{shown}` is set twice")));
        }
    }
    Ok(given)
}

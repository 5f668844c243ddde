//! Prints an op in the text language, so that reading the text gives the same op.

use super::operators::Operator;
use crate::model::{Access, CANONICALIZER, Definition, Expr, Interface, Node, Op, Operand, Role};
use std::fmt;

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let definition = &self.definition;
        for line in definition.doc.iter().flat_map(|doc| doc.lines()) {
            writeln!(f, "{}", format!("/// {line}").trim_end())?;
        }
        writeln!(f, "op {}(", definition.name)?;
        let (locals, parameters): (Vec<_>, Vec<_>) =
            definition.operands.iter().partition(|operand| matches!(operand.role, Role::Local { .. }));
        for operand in parameters {
            writeln!(f, "    {},", declaration(definition, operand))?;
        }
        writeln!(f, ") {{")?;
        for operand in locals {
            writeln!(f, "    {}", declaration(definition, operand))?;
        }
        let interfaces = definition.implements.iter().map(|name| {
            let known = Interface::ALL.into_iter().find(|interface| interface.cpp_name() == *name);
            known.map_or(name.as_str(), |interface| interface.keyword())
        });
        let defines =
            definition.defines.iter().map(|name| if name == CANONICALIZER { "canonicalizer" } else { name });
        for (keyword, items) in [
            ("extern", joined(&definition.external)),
            ("class", joined(&definition.cpp_class)),
            ("implements", joined(interfaces)),
            ("defines", joined(defines)),
            ("domain", joined(&definition.domain)),
        ] {
            if !items.is_empty() {
                writeln!(f, "    {keyword}({items})")?;
            }
        }
        for comprehension in &definition.comprehensions {
            let target = access(definition, &comprehension.target);
            let value = expr(Some(definition), &comprehension.value, 0);
            let all_used = comprehension
                .reduced_dims()
                .all(|dim| comprehension.value.loads().flat_map(Access::dims).any(|used| used == dim));
            match &comprehension.reduction {
                None => writeln!(f, "    {target} = {value}")?,
                Some(reduction) if reduction.callee.text == "add" && all_used => {
                    writeln!(f, "    {target} += {value}")?
                }
                Some(reduction) => {
                    let dims = joined(comprehension.reduced_dims());
                    writeln!(f, "    {target} = reduce {}[{dims}]({value})", reduction.callee)?
                }
            }
        }
        writeln!(f, "}}")
    }
}

impl Op {
    /// The first line of a file in the text language.
    #[doc(hidden)]
    pub fn text_header() -> String {
        format!("version {}\n", super::ops::VERSION)
    }
}

fn joined(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn bracketed(definition: &Definition, items: &[crate::Affine]) -> String {
    if definition.is_rank_polymorphic() && items.is_empty() {
        "[...]".to_string()
    } else {
        format!("[{}]", joined(items))
    }
}

fn declaration(definition: &Definition, operand: &Operand) -> String {
    let name = &operand.name;
    let shape = bracketed(definition, operand.shape());
    match &operand.role {
        Role::Input { ty, index_dims: None, .. } => format!("{name}: {ty}{shape}"),
        Role::Input { ty, index_dims: Some(dims), .. } => {
            format!("{name}: {ty}{shape} index_dims[{}]", joined(dims))
        }
        Role::Scalar { ty, default: None } => format!("{name}: {ty}"),
        Role::Scalar { ty, default: Some(number) } if number.to_f64().is_finite() => {
            format!("{name}: {ty} = {number}")
        }
        Role::Scalar { ty, default: Some(number) } => {
            format!("{name}: {ty} = 0x{:X} : f64", number.to_f64().to_bits())
        }
        Role::Local { ty, .. } => format!("local {name}: {ty}{shape}"),
        Role::Output { ty, .. } => format!("out {name}: {ty}{shape}"),
        Role::IndexAttr { symbols, defaults } => {
            format!("{name}: index[{}] = [{}]", joined(symbols), joined(defaults))
        }
        Role::FunctionAttr { kind, default } => format!("{name}: {}_fn = {}", kind.name(), default.name()),
    }
}

fn access(definition: &Definition, access: &Access) -> String {
    match definition.operand(&access.operand.text).map(|operand| &operand.role) {
        Some(Role::Scalar { .. }) => access.operand.to_string(),
        _ => format!("{}{}", access.operand, bracketed(definition, &access.subscripts)),
    }
}

/// A value inside a subscript. It has no operator, which would there be one on indices.
pub(crate) fn subscript_value(value: &Expr) -> String {
    expr(None, value, 0)
}

/// In parentheses if its operator binds less tightly than `context` demands.
fn expr(definition: Option<&Definition>, value: &Expr, context: usize) -> String {
    let (callee, ty, operands) = match &value.node {
        Node::Load(load) => {
            let in_subscript = || format!("{}[{}]", load.operand, joined(&load.subscripts));
            return definition.map_or_else(in_subscript, |definition| access(definition, load));
        }
        Node::Constant(_, spelling) => return format!("const({spelling})"),
        Node::Literal(number, _) if number.to_f64().is_finite() => return number.to_string(),
        Node::Literal(number, ty) => {
            let ty = joined(ty);
            return format!("cast_signed({ty}, const(0x{:X} : f64))", number.bits());
        }
        Node::Index(dim) => return format!("index({dim})"),
        Node::Symbol(symbol) => return symbol.to_string(),
        Node::Call { callee, ty, operands } => (callee, ty, operands),
    };
    let is_builtin = definition.is_some_and(|definition| definition.operand(&callee.text).is_none());
    let operator = if is_builtin { Operator::for_function(&callee.text) } else { None };
    let Some(Operator { mark, level, function }) = operator else {
        let operands = operands.iter().map(|operand| expr(definition, operand, 0));
        return format!("{callee}({})", joined(ty.iter().map(ToString::to_string).chain(operands)));
    };
    let left = expr(definition, &operands[0], level + usize::from(function.is_comparison()));
    let right = expr(definition, &operands[1], level + 1);
    if level < context { format!("({left} {mark} {right})") } else { format!("{left} {mark} {right}") }
}

//! Prints an op in the text language, so that reading the text gives the same op.

use crate::model::{Access, CANONICALIZER, Definition, Expr, Interface, Node, Op, Operand, Role};
use std::fmt;

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let definition = &self.definition;
        for line in definition.doc.iter().flat_map(|doc| doc.lines()) {
            writeln!(f, "{}", format!("/// {line}").trim_end())?;
        }
        writeln!(f, "op {}(", definition.name)?;
        for operand in &definition.operands {
            writeln!(f, "    {},", declaration(definition, operand))?;
        }
        writeln!(f, ") {{")?;
        let interfaces = definition.implements.iter().map(|name| {
            let known = Interface::ALL.into_iter().find(|interface| interface.cpp_name() == *name);
            known.map_or(name.as_str(), |interface| interface.keyword())
        });
        let defines =
            definition.defines.iter().map(|name| if name == CANONICALIZER { "canonicalizer" } else { name });
        for (keyword, items) in [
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
            let value = expr(definition, &comprehension.value, 0);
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
    let (name, shape) = (&operand.name, bracketed(definition, operand.shape()));
    match &operand.role {
        Role::Input { ty, index_dims: None, .. } => format!("{name}: {ty}{shape}"),
        Role::Input { ty, index_dims: Some(dims), .. } => {
            format!("{name}: {ty}{shape} index_dims[{}]", joined(dims))
        }
        Role::Scalar { ty } => format!("{name}: {ty}"),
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

/// In parentheses if its operator binds less tightly than `context` demands.
fn expr(definition: &Definition, value: &Expr, context: u8) -> String {
    let (callee, ty, operands) = match &value.node {
        Node::Load(load) => return access(definition, load),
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
    let (mark, binding) = match callee.text.as_str() {
        "add" => ("+", 1),
        "sub" => ("-", 1),
        "mul" => ("*", 2),
        "div" => ("/", 2),
        _ => {
            let operands = operands.iter().map(|operand| expr(definition, operand, 0));
            return format!("{callee}({})", joined(ty.iter().map(ToString::to_string).chain(operands)));
        }
    };
    let (left, right) =
        (expr(definition, &operands[0], binding), expr(definition, &operands[1], binding + 1));
    if binding < context { format!("({left} {mark} {right})") } else { format!("{left} {mark} {right}") }
}

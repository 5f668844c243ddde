//! Parses a file of op definitions.

use super::expressions::{Body, affine_list};
use super::tokens::{Kind, Tokens};
use crate::affine::Term;
use crate::error::{Result, Span};
use crate::function::{Function, FunctionKind};
use crate::model::{
    CANONICALIZER, Comprehension, Definition, Interface, Name, Operand, Reduction, Role, TypeVar,
};

pub(super) const VERSION: i64 = 1;

pub(crate) fn parse(text: &str) -> Result<Vec<Definition>> {
    let tokens = &mut Tokens::new(text, Span::new)?;
    let mut definitions = Vec::new();
    while tokens.peek().kind != Kind::End {
        if !tokens.eat("version") {
            definitions.push(definition(tokens)?);
        } else if tokens.integer()? != VERSION {
            let error = tokens.last_span().error("unknown version of the op language");
            return Err(error.help(format!("this kilnc reads version {VERSION}")));
        }
    }
    Ok(definitions)
}

fn definition(tokens: &mut Tokens) -> Result<Definition> {
    let doc = Some(tokens.peek().doc.join("\n").trim().to_string()).filter(|doc| !doc.is_empty());
    tokens.expect("op")?;
    let name = tokens.name("the op's name")?;
    let mut ellipses = Vec::new();
    let operands = tokens.list("()", |tokens| operand(tokens, &mut ellipses))?;
    let mut definition = Definition { name, doc, operands, ..Definition::default() };
    tokens.expect("{")?;
    while !tokens.eat("}") {
        let name = tokens.name("a statement or `}`")?;
        if tokens.peek().text == "(" {
            directive(tokens, &name, &mut definition)?;
        } else {
            let comprehension = comprehension(tokens, name, &Body { definition: &definition })?;
            definition.comprehensions.push(comprehension);
        }
        tokens.eat(";");
    }
    if let Some(span) = ellipses.first()
        && definition.operands.iter().any(|operand| !operand.shape().is_empty())
    {
        return Err(span.error("if one tensor has the shape `[...]`, all must"));
    }
    Ok(definition)
}

fn operand(tokens: &mut Tokens, ellipses: &mut Vec<Span>) -> Result<Operand> {
    let is_output = tokens.ahead(1).kind == Kind::Word && tokens.eat("out");
    let name = tokens.name("an operand")?;
    tokens.expect(":")?;
    let type_name = tokens.name("a type")?;
    let function_kind = type_name.text.strip_suffix("_fn").and_then(FunctionKind::named);
    if is_output && (function_kind.is_some() || type_name.text == "index" || tokens.peek().text != "[") {
        return Err(name.span.error(format!("the output `{name}` must be a tensor")).help("rank 0 is `T[]`"));
    }
    let needs_default = |error: crate::OpError| error.help("an attribute needs a default");
    if let Some(kind) = function_kind {
        tokens.expect("=").map_err(needs_default)?;
        let default = tokens.name("a function")?;
        let unknown = || default.span.error(format!("the default must be one of {}", kind.function_names()));
        let default =
            Function::named(&default.text).filter(|found| found.kind() == kind).ok_or_else(unknown)?;
        return Ok(Operand { name, role: Role::FunctionAttr { kind, default } });
    }
    if type_name.text == "index" {
        let symbols = tokens.list("[]", |tokens| tokens.name("a symbol"))?;
        tokens.expect("=").map_err(needs_default)?;
        return Ok(Operand {
            name,
            role: Role::IndexAttr { symbols, defaults: tokens.list("[]", Tokens::integer)? },
        });
    }
    let ty = TypeVar::named(&type_name.text);
    if matches!(ty, TypeVar::Variable(_)) && !type_name.text.starts_with(char::is_uppercase) {
        let help =
            "write f32, f64, f16, bf16, bool, i8 to i64, u8 to u64, or a variable with a capital letter";
        return Err(type_name.span.error(format!("unknown type `{type_name}`")).help(help));
    }
    if tokens.peek().text != "[" {
        return Ok(Operand { name, role: Role::Scalar { ty } });
    }
    ellipses.extend(Some(tokens.ahead(1)).filter(|token| token.text == "...").map(|token| token.span));
    let shape = affine_list(tokens, &|name| Ok(Term::Symbol(name.text)))?;
    if is_output {
        return Ok(Operand { name, role: Role::Output { ty, shape } });
    }
    let index_dims = tokens.eat("index_dims").then(|| dims(tokens, "[]")).transpose()?;
    Ok(Operand { name, role: Role::Input { ty, shape, index_dims } })
}

fn dims(tokens: &mut Tokens, marks: &str) -> Result<Vec<Name>> {
    tokens.list(marks, |tokens| tokens.name("a dimension"))
}

fn directive(tokens: &mut Tokens, keyword: &Name, definition: &mut Definition) -> Result<()> {
    match keyword.text.as_str() {
        "domain" => definition.domain.extend(dims(tokens, "()")?),
        "class" => {
            tokens.expect("(")?;
            definition.cpp_class = Some(tokens.name("a C++ class name")?.text);
            tokens.expect(")")?;
        }
        "implements" => definition.implements.extend(tokens.list("()", |tokens| {
            let name = tokens.name("an interface")?;
            let known = Interface::ALL.into_iter().find(|interface| interface.keyword() == name.text);
            cpp_name(name, known.map(Interface::cpp_name), "contraction, convolution or fill")
        })?),
        "defines" => definition.defines.extend(tokens.list("()", |tokens| {
            let name = tokens.name("`canonicalizer`")?;
            let known = (name.text == "canonicalizer").then(|| CANONICALIZER.to_string());
            cpp_name(name, known, "canonicalizer")
        })?),
        _ => {
            let error = keyword.span.error(format!("unknown directive `{keyword}`"));
            return Err(error.help("there are domain, implements, defines and class; subscripts go in `[]`"));
        }
    }
    Ok(())
}

/// What a keyword stands for. A name with a capital letter in it is taken as MLIR's own.
fn cpp_name(name: Name, known: Option<String>, choices: &str) -> Result<String> {
    let unknown = name.span.error(format!("expected {choices}, found `{name}`"));
    known.or(name.text.contains(char::is_uppercase).then_some(name.text)).ok_or(unknown)
}

fn comprehension(tokens: &mut Tokens, output: Name, body: &Body) -> Result<Comprehension> {
    let target = body.access(tokens, output)?;
    if let Some((_, function)) = [("+=", "add"), ("*=", "mul")].into_iter().find(|op| tokens.eat(op.0)) {
        let callee = Name { text: function.to_string(), span: tokens.last_span() };
        let reduction = Some(Reduction { callee, dims: None });
        return Ok(Comprehension { target, reduction, value: body.expr(tokens)? });
    }
    if !tokens.eat("=") {
        return Err(tokens.expected("`=`, `+=` or `*=`"));
    }
    if tokens.ahead(1).kind != Kind::Word || !tokens.eat("reduce") {
        return Ok(Comprehension { target, reduction: None, value: body.expr(tokens)? });
    }
    let callee = tokens.name("a function")?;
    let dims = (tokens.peek().text == "[").then(|| dims(tokens, "[]")).transpose()?;
    tokens.expect("(")?;
    let value = body.expr(tokens)?;
    tokens.expect(")")?;
    if ["+", "-", "*", "/"].contains(&tokens.peek().text) {
        let error = tokens.peek().span.error("a reduction must be the whole right side");
        return Err(error.help("assign it to an output of its own, and read that in a later line"));
    }
    Ok(Comprehension { target, reduction: Some(Reduction { callee, dims }), value })
}

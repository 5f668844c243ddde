//! Parses a file of op definitions.

use super::expressions::{Body, TERM, affine, bracketed, nested_reduction, number};
use super::operators::Operator;
use super::tokens::{Kind, Tokens};
use crate::affine::{Affine, Term};
use crate::error::{Result, Span};
use crate::function::{Function, FunctionKind};
use crate::model::{
    CANONICALIZER, Comprehension, Definition, Interface, Name, Operand, Reduction, Role, TypeVar,
};
use kilnc_ir::attr::Plain;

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
        } else if name.text == "local" && tokens.peek().kind == Kind::Word {
            let name = tokens.name("a name")?;
            tokens.expect(":")?;
            let ty = type_var(tokens.name("a type")?)?;
            definition
                .operands
                .push(Operand { name, role: Role::Local { ty, shape: shape(tokens, &mut ellipses)? } });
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
    if let Some(span) = ellipses.first()
        && definition.external.is_some()
    {
        return Err(span.error("a C function cannot take tensors of any rank").help("give each its shape"));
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
        return Ok(Operand { name, role: Role::IndexAttr { symbols, defaults: indices(tokens)? } });
    }
    let ty = type_var(type_name)?;
    if tokens.peek().text != "[" {
        let default = tokens.eat("=").then(|| number(tokens, true)).transpose()?.map(|(value, _)| value);
        return Ok(Operand { name, role: Role::Scalar { ty, default } });
    }
    let shape = shape(tokens, ellipses)?;
    if is_output {
        return Ok(Operand { name, role: Role::Output { ty, shape } });
    }
    let index_dims = tokens.eat("index_dims").then(|| dims(tokens, "[]")).transpose()?;
    Ok(Operand { name, role: Role::Input { ty, shape, index_dims } })
}

/// `[1, 1]`, or MLIR's `dense<1> : vector<2xi64>`.
fn indices(tokens: &mut Tokens) -> Result<Vec<i64>> {
    let start = tokens.peek().span;
    let mut text = String::new();
    let mut closed = 0;
    if tokens.peek().text != "dense" {
        return tokens.list("[]", Tokens::integer);
    }
    while closed < 2 && tokens.peek().kind != Kind::End {
        closed += usize::from(tokens.peek().text == ">");
        text += tokens.take().text;
    }
    let values = text.parse().and_then(|value: Plain| value.to_i64s());
    values.map_err(|error| start.to(tokens.last_span()).error(error.to_string()))
}

fn type_var(name: Name) -> Result<TypeVar> {
    let ty = TypeVar::named(&name.text);
    if matches!(ty, TypeVar::Variable(_)) && !name.text.starts_with(char::is_uppercase) {
        let help =
            "write f32, f64, f16, bf16, bool, i8 to i64, u8 to u64, or a variable with a capital letter";
        return Err(name.span.error(format!("unknown type `{name}`")).help(help));
    }
    Ok(ty)
}

fn shape(tokens: &mut Tokens, ellipses: &mut Vec<Span>) -> Result<Vec<Affine>> {
    ellipses.extend(Some(tokens.ahead(1)).filter(|token| token.text == "...").map(|token| token.span));
    bracketed(tokens, |tokens| affine(tokens, &|tokens| Ok(Term::Symbol(tokens.name(TERM)?.text))))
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
        "extern" => {
            tokens.expect("(")?;
            if definition.external.replace(tokens.name("a C function's name")?).is_some() {
                return Err(keyword.span.error("an op has one C function"));
            }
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
            return Err(
                error.help("there are domain, extern, implements, defines and class; subscripts go in `[]`")
            );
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
    if Operator::with_mark(tokens.peek().text).is_some() {
        return Err(nested_reduction(tokens.peek().span));
    }
    Ok(Comprehension { target, reduction: Some(Reduction { callee, dims }), value })
}

//! Parses affine expressions, MLIR's affine maps, and scalar expressions.

use super::tokens::{Kind, Tokens};
use crate::affine::{Affine, AffineOp, Term};
use crate::error::{Result, Span};
use crate::model::{Access, Definition, Expr, Name, Node, Role, TypeVar};
use kilnc_ir::Scalar;
use kilnc_ir::attr::Attribute;

/// Says whether a name in an affine expression is a dimension or a symbol.
pub(super) type Resolve<'a> = &'a dyn Fn(Name) -> Result<Term>;

pub(super) fn affine(tokens: &mut Tokens, resolve: Resolve) -> Result<Affine> {
    use AffineOp::*;
    affine_chain(tokens, &[Add, Sub], &|tokens| {
        affine_chain(tokens, &[Mul, FloorDiv, CeilDiv, Mod], &|tokens| affine_factor(tokens, resolve))
    })
}

fn affine_chain(
    tokens: &mut Tokens,
    ops: &[AffineOp],
    operand: &dyn Fn(&mut Tokens) -> Result<Affine>,
) -> Result<Affine> {
    tokens.nested(|tokens| {
        let mut left = operand(tokens)?;
        while let Some(op) = ops.iter().find(|op| tokens.eat(op.spelling())) {
            tokens.deepen()?;
            left = Affine::binary(*op, left, operand(tokens)?);
        }
        if tokens.peek().text == "/" {
            return Err(tokens
                .peek()
                .span
                .error("subscripts have no `/`")
                .help("write `floordiv` or `ceildiv`"));
        }
        Ok(left)
    })
}

fn affine_factor(tokens: &mut Tokens, resolve: Resolve) -> Result<Affine> {
    let start = tokens.peek().span;
    let term = if tokens.ahead(usize::from(tokens.peek().text == "-")).kind == Kind::Number {
        Term::Constant(tokens.integer()?)
    } else if tokens.eat("-") {
        let negated = tokens.nested(|tokens| affine_factor(tokens, resolve))?;
        Term::Binary(AffineOp::Mul, negated.into(), Affine::from(-1).into())
    } else if tokens.eat("(") {
        let inner = affine(tokens, resolve)?;
        tokens.expect(")")?;
        inner.term
    } else {
        resolve(tokens.name("a dimension, a symbol or an integer")?)?
    };
    Ok(Affine { term, span: start.to(tokens.last_span()) })
}

/// `affine_map<(i, j)[n] -> (i + n)>`, with its dimensions renamed `d0, d1, ...` and its symbols `s0, ...`.
pub(crate) struct AffineMap {
    pub dim_count: usize,
    pub symbol_count: usize,
    pub results: Vec<Affine>,
}

impl AffineMap {
    /// Every part is located at `span`, since folding in YAML moves the text.
    pub fn parse(text: &str, span: Span) -> Result<AffineMap> {
        let tokens = &mut Tokens::new(text, |_, _| span)?;
        tokens.expect("affine_map")?;
        tokens.expect("<")?;
        let dims = tokens.list("()", |tokens| tokens.name("a dimension"))?;
        let has_symbols = tokens.peek().text == "[";
        let symbols =
            if has_symbols { tokens.list("[]", |tokens| tokens.name("a symbol"))? } else { Vec::new() };
        tokens.expect("->")?;
        let resolve = |name: Name| {
            let position = |names: &[Name]| names.iter().position(|known| known.text == name.text);
            let dim = position(&dims).map(|position| Term::Dim(format!("d{position}")));
            let symbol = position(&symbols).map(|position| Term::Symbol(format!("s{position}")));
            dim.or(symbol).ok_or_else(|| span.error(format!("unknown symbol `{name}`")))
        };
        let results = tokens.list("()", |tokens| affine(tokens, &resolve))?;
        tokens.expect(">")?;
        if tokens.peek().kind != Kind::End {
            return Err(tokens.expected("the end of the map"));
        }
        Ok(AffineMap { dim_count: dims.len(), symbol_count: symbols.len(), results })
    }
}

/// Parses the body of one op, whose operands tell symbols from dimensions.
pub(super) struct Body<'a> {
    pub definition: &'a Definition,
}

impl Body<'_> {
    fn is_symbol(&self, name: &str) -> bool {
        self.definition.operands.iter().any(|operand| match &operand.role {
            Role::IndexAttr { symbols, .. } => symbols.iter().any(|symbol| symbol.text == name),
            _ => operand.shape().iter().flat_map(Affine::symbols).any(|symbol| symbol == name),
        })
    }

    /// The subscripts, if any, after an operand's name.
    pub fn access(&self, tokens: &mut Tokens, operand: Name) -> Result<Access> {
        let resolve =
            |name: Name| match self.is_symbol(&name.text) || name.text.starts_with(char::is_uppercase) {
                true => Ok(Term::Symbol(name.text)),
                false => Ok(Term::Dim(name.text)),
            };
        let subscripts = if tokens.peek().text == "[" { affine_list(tokens, &resolve)? } else { Vec::new() };
        Ok(Access { operand, subscripts })
    }

    pub fn expr(&self, tokens: &mut Tokens) -> Result<Expr> {
        chain(tokens, [("+", "add"), ("-", "sub")], &|tokens| {
            chain(tokens, [("*", "mul"), ("/", "div")], &|tokens| self.factor(tokens))
        })
    }

    fn factor(&self, tokens: &mut Tokens) -> Result<Expr> {
        let start = tokens.peek().span;
        let node = if tokens.ahead(usize::from(tokens.peek().text == "-")).kind == Kind::Number {
            Node::Literal(number(tokens, false)?.0, None)
        } else if tokens.eat("-") {
            // Unlike `negf`, this also suits integers.
            let minus_one = Expr { node: Node::Literal(Scalar::from(-1i64), None), span: start };
            let operands = vec![minus_one, tokens.nested(|tokens| self.factor(tokens))?];
            Node::Call { callee: Name { text: "mul".to_string(), span: start }, ty: None, operands }
        } else if tokens.eat("(") {
            let inner = self.expr(tokens)?;
            tokens.expect(")")?;
            inner.node
        } else {
            let name = tokens.name("a value")?;
            if name.text == "reduce" && tokens.peek().kind == Kind::Word {
                let error = name.span.error("a reduction must be the whole right side");
                return Err(error.help("assign it to an output of its own, and read that in a later line"));
            } else if tokens.peek().text == "(" {
                self.call(tokens, name)?
            } else if self.definition.operand(&name.text).is_none() && self.is_symbol(&name.text) {
                Node::Symbol(name)
            } else {
                Node::Load(self.access(tokens, name)?)
            }
        };
        Ok(Expr { node, span: start.to(tokens.last_span()) })
    }

    fn call(&self, tokens: &mut Tokens, callee: Name) -> Result<Node> {
        if callee.text == "const" || callee.text == "index" {
            tokens.expect("(")?;
            let node = match callee.text == "const" {
                true => number(tokens, true).map(|(value, spelling)| Node::Constant(value, spelling))?,
                false => Node::Index(tokens.name("a dimension")?),
            };
            return tokens.expect(")").map(|()| node);
        }
        let is_cast = match self.definition.operand(&callee.text).map(|operand| &operand.role) {
            Some(Role::FunctionAttr { kind, .. }) => *kind == crate::FunctionKind::Type,
            _ => callee.text.starts_with("cast"),
        };
        let mut ty = None;
        let operands = tokens.list("()", |tokens| {
            if is_cast && ty.is_none() {
                ty = Some(TypeVar::named(&tokens.name("a type")?.text));
                tokens.expect(",").map_err(|error| error.help(format!("write `{callee}(TYPE, value)`")))?;
            }
            self.expr(tokens)
        })?;
        Ok(Node::Call { callee, ty, operands })
    }
}

/// `[a, b]`, or `[...]`, which reads better than `[]` in a rank-polymorphic op.
pub(super) fn affine_list(tokens: &mut Tokens, resolve: Resolve) -> Result<Vec<Affine>> {
    if tokens.peek().text == "[" && tokens.ahead(1).text == "..." {
        return ["[", "...", "]"].into_iter().try_for_each(|mark| tokens.expect(mark)).map(|()| Vec::new());
    }
    tokens.list("[]", |tokens| affine(tokens, resolve))
}

fn chain(
    tokens: &mut Tokens,
    ops: [(&str, &str); 2],
    operand: &dyn Fn(&mut Tokens) -> Result<Expr>,
) -> Result<Expr> {
    tokens.nested(|tokens| {
        let mut left = operand(tokens)?;
        while let Some((_, function)) = ops.iter().find(|op| tokens.eat(op.0)) {
            let callee = Name { text: function.to_string(), span: tokens.last_span() };
            tokens.deepen()?;
            let right = operand(tokens)?;
            let span = left.span.to(right.span);
            left = Expr { node: Node::Call { callee, ty: None, operands: vec![left, right] }, span };
        }
        Ok(left)
    })
}

/// A number and its spelling as an MLIR attribute. A constant may have `: type` after it.
fn number(tokens: &mut Tokens, is_constant: bool) -> Result<(Scalar, String)> {
    let start = tokens.peek().span;
    let sign = if tokens.eat("-") { "-" } else { "" };
    if tokens.peek().kind != Kind::Number && !["true", "false"].contains(&tokens.peek().text) {
        return Err(tokens.expected("a number"));
    }
    let mut text = format!("{sign}{}", tokens.take().text);
    if is_constant && tokens.eat(":") {
        text = format!("{text} : {}", tokens.name("a type")?);
    }
    let span = start.to(tokens.last_span());
    let attribute: Attribute = text.parse().map_err(|error| span.error(format!("{error}")))?;
    let value =
        attribute.to_scalar().ok_or_else(|| span.error(format!("`{text}` has no type that kilnc knows")))?;
    Ok((value, attribute.to_string()))
}

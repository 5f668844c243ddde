//! Parses affine expressions, MLIR's affine maps, and scalar expressions.

use super::operators::Operator;
use super::tokens::{Kind, Tokens};
use crate::affine::{Affine, AffineOp, Term};
use crate::error::{Result, Span};
use crate::function::Function;
use crate::model::{Access, Definition, Expr, Name, Node, Role, TypeVar};
use kilnc_ir::Scalar;
use kilnc_ir::attr::Attribute;

/// Reads a term of an affine expression that starts with a name.
pub(super) type Resolve<'a> = &'a dyn Fn(&mut Tokens) -> Result<Term>;

pub(super) const TERM: &str = "a dimension, a symbol or an integer";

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
        resolve(tokens)?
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
        let resolve = |tokens: &mut Tokens| {
            let name = tokens.name(TERM)?;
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
        let subscripts =
            if tokens.peek().text == "[" { bracketed(tokens, |t| self.subscript(t))? } else { Vec::new() };
        Ok(Access { operand, subscripts })
    }

    fn subscript(&self, tokens: &mut Tokens) -> Result<Affine> {
        if has_value_operator(tokens) {
            return self.expr(tokens).map(Affine::from);
        }
        affine(tokens, &|tokens| {
            if tokens.peek().kind == Kind::Word && ["[", "("].contains(&tokens.ahead(1).text) {
                // A level of subscripts takes the stack of several others.
                (0..4).try_for_each(|_| tokens.deepen())?;
                return Ok(Term::Value(self.factor(tokens)?.into()));
            }
            let name = tokens.name(TERM)?.text;
            let is_symbol = self.is_symbol(&name) || name.starts_with(char::is_uppercase);
            Ok(if is_symbol { Term::Symbol(name) } else { Term::Dim(name) })
        })
    }

    pub fn expr(&self, tokens: &mut Tokens) -> Result<Expr> {
        tokens.nested(|tokens| self.chain(tokens, 0))
    }

    /// Operands joined by the operators of this level and the tighter ones.
    fn chain(&self, tokens: &mut Tokens, level: usize) -> Result<Expr> {
        tokens.nested(|tokens| {
            let mut left = self.factor(tokens)?;
            let mut has_compared = false;
            while let Some(operator) = Operator::with_mark(tokens.peek().text).filter(|o| o.level >= level) {
                let callee = self.builtin(operator.function, tokens.take().span)?;
                if operator.function.is_comparison() && std::mem::replace(&mut has_compared, true) {
                    return Err(callee
                        .span
                        .error("comparisons do not chain")
                        .help("write `(a < b) & (b < c)`"));
                }
                let right = self.chain(tokens, operator.level + 1)?;
                tokens.deepen()?;
                let span = left.span.to(right.span);
                left = Expr { node: Node::Call { callee, ty: None, operands: vec![left, right] }, span };
            }
            Ok(left)
        })
    }

    /// The function of an operator. An attribute may have the name of one that MLIR lacks.
    fn builtin(&self, function: Function, span: Span) -> Result<Name> {
        let text = function.name().to_string();
        match self.definition.operand(&text).map(|operand| &operand.role) {
            Some(Role::FunctionAttr { .. }) if !function.is_in_mlir() => Err(span
                .error(format!("the attribute `{text}` hides this operator"))
                .help("rename the attribute")),
            _ => Ok(Name { text, span }),
        }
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
        } else if tokens.eat("~") {
            let operands = vec![tokens.nested(|tokens| self.factor(tokens))?];
            Node::Call { callee: self.builtin(Function::BitNot, start)?, ty: None, operands }
        } else if tokens.eat("(") {
            let inner = self.expr(tokens)?;
            tokens.expect(")")?;
            inner.node
        } else {
            let name = tokens.name("a value")?;
            if name.text == "reduce" && tokens.peek().kind == Kind::Word {
                return Err(nested_reduction(name.span));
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
pub(super) fn bracketed(
    tokens: &mut Tokens,
    item: impl FnMut(&mut Tokens) -> Result<Affine>,
) -> Result<Vec<Affine>> {
    if tokens.peek().text == "[" && tokens.ahead(1).text == "..." {
        return ["[", "...", "]"].into_iter().try_for_each(|mark| tokens.expect(mark)).map(|()| Vec::new());
    }
    tokens.list("[]", item)
}

pub(super) fn nested_reduction(span: Span) -> crate::OpError {
    let error = span.error("a reduction must be the whole right side");
    error.help("assign it to a local tensor, and read that in a later line")
}

/// Whether the subscript that starts here has, outside any element or call, an operator that only values have.
fn has_value_operator(tokens: &Tokens) -> bool {
    // For each open bracket, whether it only groups.
    let mut open: Vec<bool> = Vec::new();
    for distance in 0.. {
        let token = tokens.ahead(distance);
        match token.text {
            "" => break,
            "]" | ")" | "," if open.is_empty() => break,
            "[" | "(" => open.push(distance == 0 || tokens.ahead(distance - 1).kind != Kind::Word),
            "]" | ")" => drop(open.pop()),
            "<<" | ">>" | "&" | "|" | "^" | "~" if open.iter().all(|&groups| groups) => return true,
            _ => {}
        }
    }
    false
}

/// A number and its spelling as an MLIR attribute. A constant may have `: type` after it.
pub(super) fn number(tokens: &mut Tokens, is_constant: bool) -> Result<(Scalar, String)> {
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

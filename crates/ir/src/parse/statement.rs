//! Reads the statements of a Kernel, and the writes of an Update, which look like them.

use super::tokens::{Token, Tokens};
use super::{Named, Parsed, Parser, fault, variant};
use crate::*;

impl Parser {
    pub(super) fn block(&mut self) -> Parsed<Vec<Stmt>> {
        self.tokens.expect("{")?;
        let mut block = Vec::new();
        while !self.tokens.take("}") {
            block.push(self.statement()?);
        }
        Ok(block)
    }

    /// A load of the element that is being stored stands for its value until now.
    pub(super) fn write(&mut self, output: &Value) -> Parsed<Write> {
        let line = self.tokens.line();
        let mut inner = vec![self.statement()?];
        let mut axes = Vec::new();
        while let [Stmt::For(axis, body)] = &inner[..] {
            axes.push(axis.clone());
            inner = body.clone();
        }
        let (guard, store) = match &inner[..] {
            [Stmt::If(guard, then, otherwise)] if otherwise.is_empty() => (guard.clone(), &then[..]),
            store => (true.into(), store),
        };
        let [Stmt::Store(target, subscripts, value)] = store else {
            return fault(line, "a write is one store, inside any `for` loops and at most one `if`");
        };
        if target != output {
            return fault(line, "a write must store into the update's output");
        }
        let replaced = output.at(subscripts);
        let current = Local::new(if value.contains(&replaced) { output.elem() } else { Elem::Bool });
        let mut rewriter = Rewriter::default();
        rewriter.set_expr(&replaced, current.get());
        Ok(Write { axes, guard, subscripts: subscripts.clone(), value: rewriter.expr(value), current })
    }

    fn statement(&mut self) -> Parsed<Stmt> {
        if matches!(self.tokens.peek(), Token::Tensor(_)) {
            let (target, at) = self.element()?;
            self.tokens.expect("=")?;
            let value = self.next_typed(target.elem())?;
            Ok(Stmt::Store(target, at, value))
        } else if self.tokens.take("let") {
            self.declaration()
        } else if self.tokens.take("for") {
            self.nest()
        } else if self.tokens.take("while") {
            Ok(Stmt::While(self.next_typed(Elem::Bool)?, self.block()?))
        } else if self.tokens.take("if") {
            let condition = self.next_typed(Elem::Bool)?;
            let then = self.block()?;
            let otherwise = if self.tokens.take("else") { self.block()? } else { Vec::new() };
            Ok(Stmt::If(condition, then, otherwise))
        } else if self.tokens.take("break") {
            Ok(Stmt::Break)
        } else if self.tokens.take("fail") {
            let status = Status::ALL.into_iter().find(|status| self.tokens.take(&format!("{status:?}")));
            status.map_or_else(|| self.tokens.expected("a status"), |status| Ok(Stmt::Fail(status)))
        } else if self.tokens.take("extern") {
            self.external_call().map(Stmt::External)
        } else if self.tokens.take("decode_image") {
            self.decode_image()
        } else if *self.tokens.ahead(1) == Token::Sign("=") {
            self.assignment()
        } else {
            self.tokens.expected("a statement")
        }
    }

    fn element(&mut self) -> Parsed<(Value, Vec<Index>)> {
        let line = self.tokens.line();
        let value = self.value_by_name()?;
        self.tokens.expect("[")?;
        let at = self.tokens.list("]", Tokens::expression)?;
        let at = self.subscripts(&value, &at, line)?;
        Ok((value, at))
    }

    fn declaration(&mut self) -> Parsed<Stmt> {
        let name = self.tokens.word()?;
        self.tokens.expect("=")?;
        if *self.tokens.ahead(1) == Token::Sign("(") && self.tokens.take("tick") {
            self.tokens.skip();
            self.tokens.expect(")")?;
            return Ok(Stmt::Tick(self.declare_local(&name, Elem::U64)));
        }
        let value = self.tokens.expression()?;
        let value = self.expr(&value, None)?;
        Ok(Stmt::Let(self.declare_local(&name, value.elem()), value))
    }

    /// `for i < 2, j < 3 { ... }` is one loop inside another.
    fn nest(&mut self) -> Parsed<Stmt> {
        let axis = self.tokens.axis()?;
        let var = self.bind(&axis)?;
        let body = if self.tokens.take(",") { vec![self.nest()?] } else { self.block()? };
        Ok(Stmt::For(var, body))
    }

    /// Sets a local, or defines a size.
    fn assignment(&mut self) -> Parsed<Stmt> {
        if let Token::Word(name) = self.tokens.peek()
            && let Some(Named::Local(local)) = self.names.get(name).cloned()
        {
            self.tokens.skip();
            self.tokens.expect("=")?;
            let value = self.next_typed(local.elem())?;
            return Ok(Stmt::Set(local, value));
        }
        let symbol = self.symbol_by_name()?;
        self.tokens.expect("=")?;
        Ok(Stmt::Define(symbol, self.next_index()?))
    }

    fn decode_image(&mut self) -> Parsed<Stmt> {
        self.tokens.expect("(")?;
        let stream = self.value_by_name()?;
        self.tokens.expect(",")?;
        let pixels = self.value_by_name()?;
        self.tokens.expect(",")?;
        let sizes = self.value_by_name()?;
        self.tokens.expect(")")?;
        Ok(Stmt::DecodeImage([stream, pixels, sizes]))
    }

    fn external_call(&mut self) -> Parsed<ExternalCall> {
        let function = self.tokens.quoted()?;
        self.tokens.expect("(")?;
        let mut arguments = Vec::new();
        while self.tokens.has_item(")", arguments.len())? {
            let line = self.tokens.line();
            let Some(passing) =
                variant(&[Passing::Value, Passing::Read, Passing::Written], &self.tokens.word()?)
            else {
                return fault(line, "an argument starts with `value`, `read` or `written`");
            };
            let name = self.tokens.quoted()?;
            let (vector, start) = self.vector_element()?;
            arguments.push((name, ExternalArgument { vector, start, passing }));
        }
        self.tokens.expect("into")?;
        Ok(ExternalCall { function, arguments, result: self.vector_element()? })
    }

    fn vector_element(&mut self) -> Parsed<(Value, Index)> {
        let line = self.tokens.line();
        let (vector, at) = self.element()?;
        let [position] = &at[..] else { return fault(line, "an external call takes vectors") };
        Ok((vector, position.clone()))
    }
}

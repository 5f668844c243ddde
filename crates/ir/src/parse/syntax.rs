//! The tree of an expression or an index, before its names are looked up. The two share one grammar, with the
//! precedence of C.

use super::Parsed;
use super::tokens::{Token, Tokens};

/// From the loosest to the tightest.
const LEVELS: [&[&str]; 8] =
    [&["|"], &["^"], &["&"], &["=="], &["<", "<=", ">", ">="], &["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

/// The position of `+` in [`LEVELS`].
const SUMS: usize = 6;

pub struct Syntax {
    pub line: usize,
    pub form: Form,
}

pub enum Form {
    Literal(String),
    Name(String),
    /// The name of a size that is no plain word.
    Quoted(String),
    Load(String, Vec<Syntax>),
    Call(String, Vec<Syntax>),
    Prefix(&'static str, Box<Syntax>),
    Infix(&'static str, Box<[Syntax; 2]>),
    Select(Box<[Syntax; 3]>),
    /// `(name := expression)`
    Shared(String, Box<Syntax>),
    /// The operator's name, the axes and the term.
    Reduce(String, Vec<Axis>, Box<Syntax>),
    /// The axes, the accumulators, and which of them is the result.
    Fold(Vec<Axis>, Vec<Step>, usize),
}

/// `name < extent`
pub struct Axis {
    pub name: String,
    pub extent: Syntax,
}

/// `name = initial then next`
pub struct Step {
    pub name: String,
    pub initial: Syntax,
    pub next: Syntax,
}

impl Tokens {
    pub fn expression(&mut self) -> Parsed<Syntax> {
        let condition = self.infix(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        Ok(Syntax { line: condition.line, form: Form::Select(Box::new([condition, then, otherwise])) })
    }

    /// An expression that ends before any comparison, as an extent does.
    pub fn arithmetic(&mut self) -> Parsed<Syntax> {
        self.infix(SUMS)
    }

    pub fn axis(&mut self) -> Parsed<Axis> {
        let name = self.word()?;
        self.expect("<")?;
        Ok(Axis { name, extent: self.arithmetic()? })
    }

    /// Joins operands by the signs of this level and tighter ones.
    fn infix(&mut self, loosest: usize) -> Parsed<Syntax> {
        let mut left = self.operand()?;
        while let &Token::Sign(sign) = self.peek()
            && let Some(level) = LEVELS.iter().position(|signs| signs.contains(&sign))
            && level >= loosest
        {
            let line = self.line();
            self.skip();
            let right = self.infix(level + 1)?;
            left = Syntax { line, form: Form::Infix(sign, Box::new([left, right])) };
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed<Syntax> {
        let line = self.line();
        if self.ahead(usize::from(self.is_at("-"))).as_literal().is_some() {
            return Ok(Syntax { line, form: Form::Literal(self.literal()?) });
        }
        let form = match self.peek().clone() {
            Token::Sign("(") => return self.parenthesized(),
            Token::Sign(sign @ ("-" | "!")) => {
                self.skip();
                Form::Prefix(sign, Box::new(self.operand()?))
            }
            Token::Tensor(name) => {
                self.skip();
                self.expect("[")?;
                Form::Load(name, self.list("]", Tokens::expression)?)
            }
            Token::Quoted(_) => Form::Quoted(self.quoted()?),
            Token::Word(name) => {
                self.skip();
                if self.take("(") { self.call(name)? } else { Form::Name(name) }
            }
            _ => return self.expected("an expression"),
        };
        Ok(Syntax { line, form })
    }

    fn parenthesized(&mut self) -> Parsed<Syntax> {
        let line = self.line();
        self.expect("(")?;
        let inner = if *self.ahead(1) == Token::Sign(":=") {
            let name = self.word()?;
            self.skip();
            Syntax { line, form: Form::Shared(name, Box::new(self.expression()?)) }
        } else {
            self.expression()?
        };
        self.expect(")")?;
        Ok(inner)
    }

    fn call(&mut self, name: String) -> Parsed<Form> {
        if name == "fold" {
            let axes = self.list(":", Tokens::axis)?;
            let steps = self.list(")", Tokens::step)?;
            self.expect(".")?;
            return Ok(Form::Fold(axes, steps, self.number()?));
        }
        let operator = if name == "sum" { Some("add") } else { name.strip_prefix("reduce_") };
        let Some(operator) = operator else {
            return Ok(Form::Call(name, self.list(")", Tokens::expression)?));
        };
        let axes = self.list(":", Tokens::axis)?;
        let term = self.expression()?;
        self.expect(")")?;
        Ok(Form::Reduce(operator.into(), axes, Box::new(term)))
    }

    fn step(&mut self) -> Parsed<Step> {
        let name = self.word()?;
        self.expect("=")?;
        let initial = self.expression()?;
        self.expect("then")?;
        Ok(Step { name, initial, next: self.expression()? })
    }
}

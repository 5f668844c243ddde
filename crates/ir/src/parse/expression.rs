//! Builds expressions and indices from their trees, and checks their types.

use super::constant::{default_elem, scalar};
use super::syntax::{Axis, Form, Step, Syntax};
use super::{Named, Parsed, Parser, fault, variant};
use crate::{
    Accumulator, Atom, BinaryOp, Elem, Expr, Index, Interval, Local, Reduction, Symbol, UnaryOp, Value, Var,
};

impl Parser {
    pub(super) fn value(&self, name: &str, line: usize) -> Parsed<Value> {
        self.values.get(name).cloned().map_or_else(|| fault(line, format!("{name} is not defined")), Ok)
    }

    pub(super) fn symbol(&self, name: &str, line: usize) -> Parsed<Symbol> {
        self.symbols.get(name).cloned().map_or_else(|| fault(line, format!("{name} is not defined")), Ok)
    }

    /// A name that a node binds again with the same extent is the same variable, which is how writes share a nest.
    pub(super) fn bind(&mut self, axis: &Axis) -> Parsed<Var> {
        let extent = self.index(&axis.extent)?;
        let var = match self.names.get(&axis.name) {
            Some(Named::Var(known)) if *known.extent() == extent => known.clone(),
            _ => Var::new(extent),
        };
        self.names.insert(axis.name.clone(), Named::Var(var.clone()));
        Ok(var)
    }

    pub(super) fn bind_all(&mut self, axes: &[Axis]) -> Parsed<Vec<Var>> {
        axes.iter().map(|axis| self.bind(axis)).collect()
    }

    pub(super) fn declare_local(&mut self, name: &str, elem: Elem) -> Local {
        let local = match self.names.get(name) {
            Some(Named::Local(known)) if known.elem() == elem => known.clone(),
            _ => Local::new(elem),
        };
        self.names.insert(name.to_owned(), Named::Local(local.clone()));
        local
    }

    pub(super) fn indices(&mut self, all: &[Syntax]) -> Parsed<Vec<Index>> {
        all.iter().map(|syntax| self.index(syntax)).collect()
    }

    pub(super) fn index(&mut self, syntax: &Syntax) -> Parsed<Index> {
        let line = syntax.line;
        Ok(match &syntax.form {
            Form::Literal(text) => scalar(text, Elem::I64, line)?.to_i64().into(),
            Form::Prefix("-", operand) => -self.index(operand)?,
            Form::Infix(sign @ ("+" | "-" | "*" | "/" | "%"), operands) => {
                let left = self.index(&operands[0])?;
                let right = self.index(&operands[1])?;
                match *sign {
                    "+" => left + right,
                    "-" => left - right,
                    "*" => left * right,
                    "/" => left / right,
                    _ => left % right,
                }
            }
            Form::Call(name, arguments) => match (&**name, &arguments[..]) {
                ("min", [a, b]) => self.index(a)?.least(self.index(b)?),
                ("max", [a, b]) => self.index(a)?.greatest(self.index(b)?),
                ("read", [value, least, most]) => {
                    let value = self.typed(value, Elem::I64)?;
                    let range = Interval::new(self.index(least)?.range().min, self.index(most)?.range().max);
                    if range.min > range.max {
                        return fault(line, "the range of a read is empty");
                    }
                    Index::from_atom(Atom::Read(value, range))
                }
                _ => self.integer_as_index(syntax)?,
            },
            _ => self.integer_as_index(syntax)?,
        })
    }

    fn integer_as_index(&mut self, syntax: &Syntax) -> Parsed<Index> {
        let value = self.expr(syntax, None)?;
        if !value.elem().is_int() {
            return fault(syntax.line, format!("an index cannot be {}", value.elem()));
        }
        Ok(value.to_index())
    }

    pub(super) fn typed(&mut self, syntax: &Syntax, elem: Elem) -> Parsed<Expr> {
        let expr = self.expr(syntax, Some(elem))?;
        if expr.elem() != elem {
            return fault(syntax.line, format!("expected {elem}, found {}", expr.elem()));
        }
        Ok(expr)
    }

    pub(super) fn subscripts(&mut self, value: &Value, at: &[Syntax], line: usize) -> Parsed<Vec<Index>> {
        if at.len() != value.rank() {
            return fault(line, format!("{} subscripts for a tensor of rank {}", at.len(), value.rank()));
        }
        self.indices(at)
    }

    /// If the expression is only a number, that has the type `number_elem`.
    pub(super) fn expr(&mut self, syntax: &Syntax, number_elem: Option<Elem>) -> Parsed<Expr> {
        let line = syntax.line;
        Ok(match &syntax.form {
            Form::Literal(text) => scalar(text, number_elem.unwrap_or(default_elem(text)), line)?.into(),
            Form::Name(name) => match self.names.get(name) {
                Some(Named::Var(var)) => var.index().into(),
                Some(Named::Local(local)) => local.get(),
                Some(Named::Shared(expr)) => expr.clone(),
                None => self.symbol(name, line)?.index().into(),
            },
            Form::Quoted(name) => self.symbol(name, line)?.index().into(),
            Form::Load(name, at) => {
                let value = self.value(name, line)?;
                value.at(&self.subscripts(&value, at, line)?)
            }
            Form::Call(name, arguments) => self.call(name, arguments, line)?,
            Form::Prefix("-", operand) => self.unary(UnaryOp::Neg, operand)?,
            Form::Prefix(_, operand) => self.unary(UnaryOp::Not, operand)?,
            Form::Infix(">=", operands) => self.index(&operands[0])?.at_least(self.index(&operands[1])?),
            Form::Infix(sign, operands) => {
                let Some(op) = BinaryOp::ALL.into_iter().find(|op| op.sign() == Some(sign)) else {
                    return fault(line, format!("there is no `{sign}`; swap the operands and write `<`"));
                };
                self.binary(op, &operands[0], &operands[1], line)?
            }
            Form::Select(parts) => {
                let condition = self.typed(&parts[0], Elem::Bool)?;
                let [then, otherwise] = self.pair(&parts[1], &parts[2], line)?;
                condition.select(then, otherwise)
            }
            Form::Shared(name, inner) => {
                let expr = self.expr(inner, number_elem)?;
                self.names.insert(name.clone(), Named::Shared(expr.clone()));
                expr
            }
            Form::Reduce(operator, axes, term) => self.reduce(operator, axes, term, line)?,
            Form::Fold(axes, steps, result) => {
                let Some(result) = self.fold(axes, steps)?.into_iter().nth(*result) else {
                    return fault(line, format!("the fold has no accumulator {result}"));
                };
                result
            }
        })
    }

    fn call(&mut self, name: &str, arguments: &[Syntax], line: usize) -> Parsed<Expr> {
        match arguments {
            [] if name == "has_byte_dot" => return Ok(Expr::has_byte_dot()),
            [operand] => {
                if name == "index" {
                    return Ok(self.index(operand)?.into());
                } else if let Some(elem) = variant(&Elem::ALL, name) {
                    return Ok(self.expr(operand, Some(elem))?.cast(elem));
                } else if let Some(op) = variant(&UnaryOp::ALL, name) {
                    return self.unary(op, operand);
                } else if let Some(elem) =
                    name.strip_prefix("bits_as_").and_then(|to| variant(&Elem::ALL, to))
                {
                    return Ok(self.expr(operand, None)?.bitcast(elem));
                }
            }
            [left, right] => {
                if let Some(op) = variant(&BinaryOp::ALL, name) {
                    return self.binary(op, left, right, line);
                }
            }
            _ => {}
        }
        fault(line, format!("there is no function `{name}` with {} operands", arguments.len()))
    }

    fn unary(&mut self, op: UnaryOp, syntax: &Syntax) -> Parsed<Expr> {
        let operand = self.expr(syntax, None)?.widened();
        if !op.accepts(operand.elem()) {
            return fault(syntax.line, format!("{op:?} does not take {}", operand.elem()));
        }
        Ok(operand.unary(op))
    }

    fn binary(&mut self, op: BinaryOp, left: &Syntax, right: &Syntax, line: usize) -> Parsed<Expr> {
        let [left, right] = self.pair(left, right, line)?;
        if !op.accepts(left.elem().arithmetic()) {
            return fault(line, format!("{op:?} does not take {}", left.elem()));
        }
        Ok(left.binary(op, &right))
    }

    /// Two operands of one type. A number takes the type of the other.
    fn pair(&mut self, left: &Syntax, right: &Syntax, line: usize) -> Parsed<[Expr; 2]> {
        let is_number = |syntax: &Syntax| matches!(syntax.form, Form::Literal(_));
        let pair = if is_number(left) && !is_number(right) {
            let right = self.expr(right, None)?;
            [self.expr(left, Some(right.elem()))?, right]
        } else {
            let left = self.expr(left, None)?;
            let right = self.expr(right, Some(left.elem()))?;
            [left, right]
        };
        let [left, right] = pair.each_ref().map(Expr::elem);
        if left.arithmetic() != right.arithmetic() {
            return fault(line, format!("the operands are {left} and {right}, and must have one type"));
        }
        Ok(pair)
    }

    fn reduce(&mut self, operator: &str, axes: &[Axis], term: &Syntax, line: usize) -> Parsed<Expr> {
        let axes = self.bind_all(axes)?;
        let term = self.expr(term, None)?.widened();
        let suits = |op: &BinaryOp| op.accepts(term.elem()) && op.identity(term.elem()).is_some();
        let Some(op) = variant(&BinaryOp::ALL, operator).filter(suits) else {
            return fault(line, format!("`{operator}` cannot reduce {}", term.elem()));
        };
        let known = self.reductions.entry((op, axes.clone(), term.clone()));
        Ok(known.or_insert_with(|| term.reduced_over(op, axes)).clone())
    }

    fn fold(&mut self, axes: &[Axis], steps: &[Step]) -> Parsed<Vec<Expr>> {
        let axes = self.bind_all(axes)?;
        // Each step may use every accumulator, so all are declared first.
        let mut starts = Vec::new();
        for step in steps {
            let initial = self.expr(&step.initial, None)?;
            starts.push((self.declare_local(&step.name, initial.elem()), initial));
        }
        let mut accumulators = Vec::new();
        for (step, (local, initial)) in steps.iter().zip(starts) {
            let next = self.typed(&step.next, local.elem())?;
            accumulators.push(Accumulator { local, initial, next });
        }
        Ok(Reduction { axes, accumulators }.results())
    }
}

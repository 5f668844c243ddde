//! Index arithmetic: as `arith` operations on `index`, and as affine expressions where it is affine.

use super::Result;
use super::printer::Printer;
use kilnc_ir::{Atom, Index, Var};

impl Printer<'_> {
    pub fn index(&mut self, index: &Index) -> Result<String> {
        if let Some(name) = self.scopes.iter().rev().find_map(|scope| scope.indices.get(index)) {
            return Ok(name.clone());
        }
        let mut summands = Vec::new();
        for term in index.terms() {
            let mut factors = term.factors.iter().map(|atom| self.atom(atom)).collect::<Result<Vec<_>>>()?;
            if term.coefficient != 1 {
                factors.push(self.index_constant(term.coefficient)?);
            }
            summands.push(self.chain("muli", factors));
        }
        if index.constant_term() != 0 || summands.is_empty() {
            summands.push(self.index_constant(index.constant_term())?);
        }
        let name = self.chain("addi", summands);
        self.scopes.last_mut().expect("the function is a scope").indices.insert(index.clone(), name.clone());
        Ok(name)
    }

    pub fn index_list(&mut self, indices: &[Index]) -> Result<String> {
        Ok(indices.iter().map(|index| self.index(index)).collect::<Result<Vec<_>>>()?.join(", "))
    }

    pub fn on_indices(&mut self, operation: &str, left: &str, right: &str) -> String {
        self.op(format!("arith.{operation} {left}, {right} : index"))
    }

    fn chain(&mut self, operation: &str, operands: Vec<String>) -> String {
        let combined = operands.into_iter().reduce(|left, right| self.on_indices(operation, &left, &right));
        combined.expect("a term has a factor")
    }

    fn atom(&mut self, atom: &Atom) -> Result<String> {
        let (left, right) = match atom {
            Atom::Symbol(symbol) => return Ok(self.symbols[symbol].clone()),
            Atom::Var(var) => return Ok(self.vars[var].clone()),
            Atom::Read(expr, _) => {
                let value = self.expr(expr)?;
                return Ok(self.op(format!("arith.index_cast {value} : i64 to index")));
            }
            Atom::Div(left, right)
            | Atom::Mod(left, right)
            | Atom::Min(left, right)
            | Atom::Max(left, right) => (left, right),
        };
        let a = self.index(left)?;
        let b = self.index(right)?;
        let is_quotient = match atom {
            Atom::Min(..) => return Ok(self.on_indices("minsi", &a, &b)),
            Atom::Max(..) => return Ok(self.on_indices("maxsi", &a, &b)),
            _ => matches!(atom, Atom::Div(..)),
        };
        let zero = self.index_constant(0)?;
        let one = self.index_constant(1)?;
        let may_be_zero = right.range().min <= 0;
        let divisor = if may_be_zero { self.on_indices("maxsi", &b, &one) } else { b.clone() };
        let mut result = self.on_indices(if is_quotient { "divsi" } else { "remsi" }, &a, &divisor);
        if !left.is_nonnegative() {
            // `arith` truncates, and the IR rounds down.
            let remainder = if is_quotient { self.on_indices("remsi", &a, &divisor) } else { result.clone() };
            let is_negative = self.on_indices("cmpi slt,", &remainder, &zero);
            let (operation, step) = if is_quotient { ("subi", &one) } else { ("addi", &divisor) };
            let corrected = self.on_indices(operation, &result, step);
            result = self.op(format!("arith.select {is_negative}, {corrected}, {result} : index"));
        }
        if may_be_zero {
            let is_zero = self.on_indices("cmpi eq,", &b, &zero);
            result = self.op(format!("arith.select {is_zero}, {zero}, {result} : index"));
        }
        Ok(result)
    }
}

/// The subscript as a result of an indexing map over `dims`, if linalg allows it for an axis of this extent:
/// a sum of dimensions with positive coefficients, in which a lone dimension spans the whole axis.
pub(super) fn affine_result(subscript: &Index, extent: &Index, dims: &[Var]) -> Option<String> {
    if subscript.as_var().is_some_and(|var| var.extent() != extent) || !subscript.is_within(extent) {
        return None;
    }
    let mut summands = Vec::new();
    for term in subscript.terms() {
        let [Atom::Var(var)] = &term.factors[..] else { return None };
        let position = dims.iter().position(|dim| dim == var)?;
        summands.push(match term.coefficient {
            1 => format!("d{position}"),
            factor @ 2.. => format!("d{position} * {factor}"),
            _ => return None,
        });
    }
    if subscript.constant_term() != 0 || summands.is_empty() {
        summands.push(subscript.constant_term().to_string());
    }
    Some(summands.join(" + "))
}

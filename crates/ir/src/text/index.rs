//! Prints indices and the sizes in them.

use super::{Printer, is_identifier};
use crate::parse::is_reserved;
use crate::{Atom, Expr, ExprKind, Index, Symbol, Term};

/// Orders the parts of an index by their names. The canonical form orders them by age, which the text does not show,
/// so a program that was read back would print differently.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Symbol(Option<usize>),
    Var(Option<usize>),
    Read(Vec<Rank>),
    Name(Option<usize>),
    /// Which operation it is, and its operands.
    Operation(u8, Vec<(Vec<TermRank>, i64)>),
}

type TermRank = (Vec<Rank>, i64);

impl Printer {
    pub fn symbol(&mut self, symbol: &Symbol) -> String {
        if let Some((_, name)) = self.declared_sizes.iter().find(|(declared, _)| declared == symbol) {
            return name.clone();
        }
        match symbol.name() {
            "" => self.symbols.of("$", symbol),
            name => name.escape_debug().to_string(),
        }
    }

    /// Gives a size a name that nothing else has.
    pub(super) fn name_size(&mut self, symbol: &Symbol) -> String {
        if self.declared_sizes.iter().any(|(declared, _)| declared == symbol) {
            return self.symbol(symbol);
        }
        let own = symbol.name();
        let is_taken = self.declared_sizes.iter().any(|(other, _)| other.name() == own);
        let name = if own.is_empty() || is_taken {
            self.symbols.of("$", symbol)
        } else if is_identifier(own) && !is_reserved(own) {
            own.to_owned()
        } else {
            format!("{own:?}")
        };
        self.declared_sizes.push((symbol.clone(), name.clone()));
        name
    }

    pub(super) fn declared_size(&mut self, symbol: &Symbol) -> String {
        let imposed = if symbol.is_imposed() { "imposed " } else { "" };
        let least = match symbol.range().min {
            0 => String::new(),
            least => format!("{least} <= "),
        };
        let bound = symbol.bound().cloned().unwrap_or(symbol.range().max.into());
        format!("{imposed}{least}{} <= {}", self.name_size(symbol), self.index(&bound))
    }

    pub fn index(&mut self, index: &Index) -> String {
        let mut terms = index.terms().to_vec();
        terms.sort_by_cached_key(|term| self.term_rank(term).0);
        let mut parts: Vec<(bool, String)> =
            terms.iter().map(|term| (term.coefficient < 0, self.magnitude(term))).collect();
        let constant = index.constant_term();
        if constant != 0 || parts.is_empty() {
            parts.push((constant < 0, constant.unsigned_abs().to_string()));
        }
        let mut text = String::new();
        for (is_negative, part) in parts {
            text += match (text.is_empty(), is_negative) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &part;
        }
        text
    }

    /// A term without its sign.
    fn magnitude(&mut self, term: &Term) -> String {
        let mut atoms = term.factors.clone();
        atoms.sort_by_cached_key(|atom| self.atom_rank(atom));
        let mut factors: Vec<String> = atoms.iter().map(|atom| self.atom(atom)).collect();
        if term.coefficient.unsigned_abs() != 1 {
            factors.push(term.coefficient.unsigned_abs().to_string());
        }
        factors.join("*")
    }

    fn atom(&mut self, atom: &Atom) -> String {
        match atom {
            Atom::Div(a, b) => format!("({} / {})", self.operand(a), self.operand(b)),
            Atom::Mod(a, b) => format!("({} % {})", self.operand(a), self.operand(b)),
            Atom::Min(a, b) => format!("min({})", self.unordered(a, b)),
            Atom::Max(a, b) => format!("max({})", self.unordered(a, b)),
            Atom::Symbol(symbol) => self.symbol(symbol),
            Atom::Var(var) => self.vars.of("i", var),
            Atom::Read(expr, range) => format!("read({}, {}, {})", self.expr(expr), range.min, range.max),
        }
    }

    fn operand(&mut self, index: &Index) -> String {
        if index.as_const().is_some() || index.as_atom().is_some() {
            return self.index(index);
        }
        format!("({})", self.index(index))
    }

    fn unordered(&mut self, a: &Index, b: &Index) -> String {
        let mut operands = [a.clone(), b.clone()];
        operands.sort_by_cached_key(|operand| self.index_rank(operand).0);
        self.list(&operands, Printer::index)
    }

    fn index_rank(&self, index: &Index) -> (Vec<TermRank>, i64) {
        let mut terms: Vec<TermRank> = index.terms().iter().map(|term| self.term_rank(term)).collect();
        terms.sort();
        (terms, index.constant_term())
    }

    fn term_rank(&self, term: &Term) -> TermRank {
        let mut factors: Vec<Rank> = term.factors.iter().map(|atom| self.atom_rank(atom)).collect();
        factors.sort();
        (factors, term.coefficient)
    }

    fn atom_rank(&self, atom: &Atom) -> Rank {
        let operation = |number, a, b, is_unordered| {
            let mut operands = vec![self.index_rank(a), self.index_rank(b)];
            if is_unordered {
                operands.sort();
            }
            Rank::Operation(number, operands)
        };
        match atom {
            Atom::Symbol(symbol) => {
                Rank::Symbol(self.declared_sizes.iter().position(|(declared, _)| declared == symbol))
            }
            Atom::Var(var) => Rank::Var(self.vars.0.get(var).copied()),
            Atom::Read(expr, _) => {
                Rank::Read(expr.all().iter().filter_map(|part| self.source_rank(part)).take(1).collect())
            }
            Atom::Div(a, b) => operation(0, a, b, false),
            Atom::Mod(a, b) => operation(1, a, b, false),
            Atom::Min(a, b) => operation(2, a, b, true),
            Atom::Max(a, b) => operation(3, a, b, true),
        }
    }

    fn source_rank(&self, expr: &Expr) -> Option<Rank> {
        match expr.kind() {
            ExprKind::Load(value, _) => Some(Rank::Name(self.values.0.get(value).copied())),
            ExprKind::Local(local) => Some(Rank::Name(self.locals.0.get(local).copied())),
            _ => None,
        }
    }
}

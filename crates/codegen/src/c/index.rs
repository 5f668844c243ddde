//! Prints index arithmetic. Variables are `ptrdiff_t`; what is read from data, or may not fit 32 bits, is `int64_t`.

use super::families::{MARK, SMALLEST_MARKED};
use super::function::FunctionPrinter;
use super::literal::enclosed;
use kilnc_ir::{Atom, ExprKind, Index, Interval, Term};

impl FunctionPrinter<'_> {
    /// Whether a step of computing the index may overflow a `ptrdiff_t` of 32 bits.
    pub fn needs_64_bits(&self, index: &Index) -> bool {
        let magnitude = |range: Interval| range.max.max(range.min.saturating_neg());
        let of_term = |term: &Term| {
            let factors = term.factors.iter().map(|atom| magnitude(atom.range()).max(1));
            factors.fold(term.coefficient.saturating_abs(), i64::saturating_mul)
        };
        let steps = || {
            index
                .terms()
                .iter()
                .map(of_term)
                .fold(index.constant_term().saturating_abs(), i64::saturating_add)
        };
        self.widens_indices && steps() > i32::MAX.into()
    }

    pub fn index(&mut self, index: &Index) -> String {
        self.polynomial(index, false)
    }

    /// The same for an address, a guard or the count of a loop, whose numbers may become a function's parameters.
    pub fn shareable_index(&mut self, index: &Index) -> String {
        self.polynomial(index, self.marks_sizes && !self.needs_64_bits(index))
    }

    fn polynomial(&mut self, index: &Index, marks_sizes: bool) -> String {
        let widening = if self.needs_64_bits(index) { "(int64_t)" } else { "" };
        let magnitude = |number: i64| match number.saturating_abs() as u64 {
            size if marks_sizes && size >= SMALLEST_MARKED => format!("{MARK}{size}"),
            size => size.to_string(),
        };
        let mut terms: Vec<&Term> = index.terms().iter().collect();
        terms.sort_by_key(|term| (term.coefficient < 0, std::cmp::Reverse(term.coefficient.unsigned_abs())));
        let mut text = String::new();
        let mut append = |is_negative: bool, part: String| {
            text += match (text.is_empty(), is_negative) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &part;
        };
        for term in terms {
            let mut factors: Vec<String> = term.factors.iter().map(|atom| self.atom(atom)).collect();
            if term.coefficient.unsigned_abs() != 1 {
                factors.push(magnitude(term.coefficient));
            }
            append(term.coefficient < 0, format!("{widening}{}", factors.join(" * ")));
        }
        if index.constant_term() != 0 || index.terms().is_empty() {
            append(index.constant_term() < 0, magnitude(index.constant_term()));
        }
        text
    }

    /// `index >= 0`, with each term on the side where it is positive.
    pub fn nonnegative(&mut self, index: &Index) -> String {
        let rising = index.terms().iter().filter(|term| term.coefficient > 0).cloned().collect();
        let rising = Index::from_terms(rising, 0);
        if rising.is(0) {
            let limit = Index::from(index.constant_term());
            return format!(
                "{} <= {}",
                self.shareable_index(&(&limit - index)),
                self.shareable_index(&limit)
            );
        }
        format!("{} >= {}", self.shareable_index(&rising), self.shareable_index(&(&rising - index)))
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let (name, body, a, b) = match atom {
            Atom::Symbol(symbol) => return self.symbol(symbol),
            Atom::Var(var) => return self.var(var),
            Atom::Read(expr, _) => match expr.kind() {
                ExprKind::Local(local) => return self.local(local),
                _ => unreachable!("an index reads registers only"),
            },
            Atom::Div(a, b) | Atom::Mod(a, b) if a.range().min >= 0 && b.range().min > 0 => {
                let sign = if matches!(atom, Atom::Div(..)) { "/" } else { "%" };
                return format!("({} {sign} {})", enclosed(self.index(a)), enclosed(self.index(b)));
            }
            Atom::Div(a, b) => ("floor_div", "return b > 0 ? a / b - (a % b < 0) : 0;", a, b),
            Atom::Mod(a, b) => ("floor_mod", "return b > 0 ? a % b + (a % b < 0 ? b : 0) : 0;", a, b),
            Atom::Min(a, b) => ("least", "return a < b ? a : b;", a, b),
            Atom::Max(a, b) => ("greatest", "return a > b ? a : b;", a, b),
        };
        let is_narrow = [a, b]
            .iter()
            .all(|operand| operand.range().within(Interval::new(i32::MIN.into(), i32::MAX.into())));
        let (name, kind) =
            if is_narrow { (name.to_owned(), "ptrdiff_t") } else { (format!("{name}64"), "int64_t") };
        let helper = self.helpers.function(&name, kind, &format!("{kind} a, {kind} b"), body);
        format!("{helper}({}, {})", self.index(a), self.index(b))
    }
}

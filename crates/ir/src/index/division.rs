//! Simplification of `/` and `%`, which is what lets a reshape fold into plain indexing.

use super::{Atom, Index, Term};
use std::collections::BTreeSet;

impl Index {
    pub(super) fn quotient(&self, divisor: &Index) -> Index {
        if divisor.range().max <= 0 {
            return Index::from(0);
        }
        let (whole, rest) = self.recombined().long_division(divisor);
        if let Some(multiple) = rest.known_quotient(divisor) {
            return whole + multiple;
        }
        if let Some((factor, coarse, _)) = rest.common_factor(divisor) {
            return whole + coarse / (divisor / factor);
        }
        let offset = rest.constant_term();
        whole
            + match (&rest - offset).as_atom() {
                Some(Atom::Div(inner, first)) if offset == 0 || first.range().min > 0 => {
                    (inner + first * offset) / (first * divisor)
                }
                Some(Atom::Mod(inner, modulus)) if offset == 0 && modulus.is_multiple_of(divisor) => {
                    inner / divisor % (modulus / divisor)
                }
                _ => Index::from_atom(Atom::Div(rest, divisor.clone())),
            }
    }

    pub(super) fn remainder(&self, divisor: &Index) -> Index {
        if divisor.range().max <= 1 {
            return Index::from(0);
        }
        let (_, rest) = self.recombined().long_division(divisor);
        if let Some(multiple) = rest.known_quotient(divisor) {
            return rest - divisor * multiple;
        }
        if let Some((factor, coarse, fine)) = rest.common_factor(divisor) {
            return coarse % (divisor / &factor) * factor + fine;
        }
        match rest.as_atom() {
            Some(Atom::Mod(inner, modulus)) if modulus.is_multiple_of(divisor) => inner % divisor,
            _ => Index::from_atom(Atom::Mod(rest, divisor.clone())),
        }
    }

    /// Whether this is the divisor times a polynomial.
    pub fn is_multiple_of(&self, divisor: &Index) -> bool {
        self.long_division(divisor).1.is(0)
    }

    /// Undoes splits by `x / n * n + x % n = x`, where that leaves fewer divisions.
    pub fn recombined(&self) -> Index {
        let divisions = |index: &Index| {
            index
                .atoms()
                .filter(|atom| matches!(atom, Atom::Div(..) | Atom::Mod(..)))
                .collect::<BTreeSet<_>>()
                .len()
        };
        let before = divisions(self);
        if before < 2 {
            return self.clone();
        }
        let expanded = self.map_atoms(|atom| match atom {
            Atom::Mod(value, modulus) => Some(value - value / modulus * modulus),
            _ => None,
        });
        if divisions(&expanded) < before { expanded } else { self.clone() }
    }

    /// `(whole, rest)` where this is `whole * divisor + rest`.
    fn long_division(&self, divisor: &Index) -> (Index, Index) {
        let terms = divisor.all_terms();
        let Some(leading) = terms.iter().max_by_key(|term| (term.factors.len(), &term.factors)) else {
            return (Index::from(0), self.clone());
        };
        let mut whole = Index::from(0);
        let mut rest = self.clone();
        // One round settles a divisor of one term. Others take a round per degree, which is small for sizes.
        for _ in 0..if terms.len() == 1 { 1 } else { 6 } {
            let step =
                Index::from_terms(rest.all_terms().iter().filter_map(|t| t.over(leading)).collect(), 0);
            rest = rest - &step * divisor;
            whole = whole + step;
        }
        match divisor.as_const() {
            Some(divisor) if divisor > 0 => {
                let carried = rest.constant_term().div_euclid(divisor);
                (whole + carried, rest - carried.saturating_mul(divisor))
            }
            _ if terms.len() > 1 && rest.known_quotient(divisor).is_none() => (Index::from(0), self.clone()),
            _ => (whole, rest),
        }
    }

    fn known_quotient(&self, divisor: &Index) -> Option<i64> {
        let quotient = self.range().divided(divisor.range());
        if quotient.min == quotient.max {
            return Some(quotient.min);
        }
        self.is_within(divisor).then_some(0)
    }

    /// `(factor, coarse, fine)` where this is `coarse * factor + fine`, `fine` is below `factor`, and
    /// `factor` divides the divisor.
    fn common_factor(&self, divisor: &Index) -> Option<(Index, Index, Index)> {
        let [divisor_term] = &divisor.all_terms()[..] else { return None };
        self.terms().iter().find_map(|term| {
            let factor = term.greatest_common_divisor(divisor_term).index();
            if factor.is(1) || factor == *divisor {
                return None;
            }
            let (coarse, fine) = self.long_division(&factor);
            fine.is_within(&factor).then_some((factor, coarse, fine))
        })
    }
}

impl Term {
    fn over(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }

    fn greatest_common_divisor(&self, other: &Term) -> Term {
        let mut a = self.coefficient.saturating_abs();
        let mut b = other.coefficient.saturating_abs();
        while b != 0 {
            (a, b) = (b, a % b);
        }
        let mut factors = self.factors.clone();
        factors.dedup();
        factors.retain(|atom| other.factors.contains(atom));
        Term { factors, coefficient: a }
    }
}

//! Inequalities between indices, and the capacity of a size. Every answer errs towards "unknown".

use super::{Atom, Index, Interval, Symbol};
use crate::Expr;

/// Atoms that one proof may eliminate; enough for the subscripts of a rank-6 tensor with open extents.
const PROOF_STEPS: u32 = 48;

/// The value that cost estimates assume for an open dimension with no bound, and at least for one that may reach it.
const NOMINAL_EXTENT: i64 = 128;

/// Stands for a size that overflows. It is past any real one, and can still be scaled.
const HUGE_SIZE: i64 = 1 << 40;

impl Index {
    /// A typical value of a size, for cost estimates.
    pub fn nominal(&self) -> i64 {
        let typical = |symbol: &Symbol| match symbol.range().max {
            _ if symbol.is_unbounded() => Some(NOMINAL_EXTENT),
            most => Some(most.min(NOMINAL_EXTENT).max(most / 2)),
        };
        self.capacity().evaluate(&typical).unwrap_or(HUGE_SIZE)
    }

    pub fn is_nonnegative(&self) -> bool {
        let mut steps = PROOF_STEPS;
        self.prove_nonnegative(&mut steps)
    }

    pub fn is_at_most(&self, other: &Index) -> bool {
        (other - self).is_nonnegative()
    }

    /// Whether this is provably a valid subscript of an axis.
    pub fn is_within(&self, extent: &Index) -> bool {
        self.is_nonnegative() && (self + 1).is_at_most(extent)
    }

    /// The smaller of the two values. (`Ord::min` compares structure, not values.)
    pub fn least(&self, other: impl Into<Index>) -> Index {
        let other = other.into();
        match self.ordered(&other) {
            Some((low, _)) => low.clone(),
            None => Index::from_atom(Atom::Min(self.min(&other).clone(), self.max(&other).clone())),
        }
    }

    /// The greater of the two values.
    pub fn greatest(&self, other: impl Into<Index>) -> Index {
        let other = other.into();
        match self.ordered(&other) {
            Some((_, high)) => high.clone(),
            None => Index::from_atom(Atom::Max(self.min(&other).clone(), self.max(&other).clone())),
        }
    }

    /// Limits the value to `low..=high`; `low` wins if they cross.
    pub fn clamped(&self, low: impl Into<Index>, high: impl Into<Index>) -> Index {
        self.least(high).greatest(low)
    }

    pub fn at_least(&self, other: impl Into<Index>) -> Expr {
        Expr::nonnegative(self - other)
    }

    pub fn at_most(&self, other: impl Into<Index>) -> Expr {
        other.into().at_least(self)
    }

    pub fn below(&self, other: impl Into<Index>) -> Expr {
        (self + 1).at_most(other)
    }

    pub fn above(&self, other: impl Into<Index>) -> Expr {
        other.into().below(self)
    }

    pub fn equals(&self, other: impl Into<Index>) -> Expr {
        let other = other.into();
        self.at_least(&other).and(self.at_most(other))
    }

    /// The condition `0 <= self < extent`.
    pub fn within(&self, extent: impl Into<Index>) -> Expr {
        self.at_least(0).and(self.below(extent))
    }

    /// An upper bound in which only open dimensions occur.
    pub fn capacity(&self) -> Index {
        self.extreme(true)
    }

    fn ordered<'a>(&'a self, other: &'a Index) -> Option<(&'a Index, &'a Index)> {
        [(self, other), (other, self)].into_iter().find(|(low, high)| low.is_at_most(high))
    }

    /// Replaces the innermost unknown by the bound that makes the whole smallest, until intervals decide.
    fn prove_nonnegative(&self, steps: &mut u32) -> bool {
        let Interval { min, max } = self.range();
        let interval_is_exact = self.terms().iter().all(|term| match &term.factors[..] {
            [Atom::Var(var)] => var.extent().as_const().is_some(),
            _ => false,
        });
        if min >= 0 || max < 0 || interval_is_exact || *steps == 0 {
            return min >= 0;
        }
        *steps -= 1;
        let Some(atom) = self.atoms().max() else { return false };
        let Some((scale, rest)) = self.split_linear(atom) else {
            // A higher power, as in `n * n - n`: the least value apart, and the others counted from the next.
            let Atom::Symbol(symbol) = atom else { return false };
            let at = |value: Index| self.map_atoms(|other| (other == atom).then(|| value.clone()));
            return at(symbol.index() + 1).range().min >= 0
                && at(symbol.range().min.into()).prove_nonnegative(steps);
        };
        let rising = scale.prove_nonnegative(steps);
        if !rising && !(-scale.clone()).prove_nonnegative(steps) {
            return false;
        }
        let range = atom.range();
        let numeric = Index::from(if rising { range.min } else { range.max });
        let mut holds_at = |bound: &Index| (&scale * bound + &rest).prove_nonnegative(steps);
        match (atom, rising) {
            (Atom::Var(var), false) => holds_at(&(var.extent() - 1)),
            (Atom::Mod(_, modulus), false) => holds_at(&(modulus - 1)),
            (Atom::Symbol(symbol), false) => symbol.bound().is_some_and(&mut holds_at) || holds_at(&numeric),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_at(a) || holds_at(b),
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_at(a) && holds_at(b),
            (Atom::Div(value, divisor), _) if divisor.range().min > 0 => {
                // divisor * quotient lies between value - divisor + 1 and value.
                let scaled = if rising { value - divisor + 1 } else { value.clone() };
                holds_at(&numeric) || (&scale * scaled + (&rest + 1) * divisor - 1).prove_nonnegative(steps)
            }
            _ => holds_at(&numeric),
        }
    }

    fn extreme(&self, upper: bool) -> Index {
        self.terms().iter().fold(Index::from(self.constant_term()), |sum, term| {
            let upper_factors = upper == (term.coefficient > 0);
            if term.index().is_known_at_entry() {
                sum + term.index()
            } else if term.factors.len() == 1 || term.factors.iter().all(|atom| atom.range().min >= 0) {
                let factors = term.factors.iter().map(|atom| atom.extreme(upper_factors));
                sum + factors.fold(Index::from(term.coefficient), |product, factor| product * factor)
            } else {
                let range = term.index().range();
                sum + if upper { range.max } else { range.min }
            }
        })
    }

    /// Whether only open dimensions occur.
    pub fn is_known_at_entry(&self) -> bool {
        !self.any_atom(&mut |atom| match atom {
            Atom::Symbol(symbol) => symbol.bound().is_some(),
            other => other.operands().is_none(),
        })
    }
}

impl Atom {
    fn extreme(&self, upper: bool) -> Index {
        let itself = Index::from_atom(self.clone());
        let range = self.range();
        match self {
            _ if itself.is_known_at_entry() => itself,
            Atom::Symbol(symbol) if upper => symbol.bound().map_or(itself, |b| b.capacity().greatest(0)),
            Atom::Var(var) if upper => (var.extent() - 1).capacity().greatest(0),
            Atom::Mod(_, modulus) if upper => (modulus - 1).capacity().greatest(0),
            Atom::Min(a, b) | Atom::Max(a, b) => self.with_operands(a.extreme(upper), b.extreme(upper)),
            Atom::Div(value, divisor) if divisor.is_known_at_entry() => value.extreme(upper) / divisor,
            Atom::Div(value, divisor) if upper => value.capacity().greatest(0) / divisor.range().min.max(1),
            _ => Index::from(if upper { range.max } else { range.min }),
        }
    }
}

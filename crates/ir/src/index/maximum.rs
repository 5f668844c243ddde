//! Upper bounds of a size in the open dimensions: a tight number, and a short formula.

use super::{Atom, Index, Interval, Symbol, Term};
use std::collections::{BTreeMap, BinaryHeap};

/// How often the search may halve a range of dimensions.
const HALVINGS: usize = 256;

impl Index {
    /// At least every value of the size. An interval takes each mention of a symbol at its worst, so the symbols'
    /// ranges are halved where that bound is highest, until some point reaches it.
    pub fn greatest_value(&self) -> i64 {
        if self.as_const().is_some() || !self.is_size() {
            return self.range().max;
        }
        let mut symbols = self.symbols();
        symbols.sort();
        symbols.dedup();
        let over = |ranges: &[Interval]| {
            self.range_over(&|symbol| ranges[symbols.binary_search(symbol).expect("it is listed")]).max
        };
        let whole: Vec<Interval> = symbols.iter().map(Symbol::range).collect();
        let mut boxes = BinaryHeap::from([(self.range().max, whole)]);
        for _ in 0..HALVINGS {
            let (bound, ranges) = boxes.pop().expect("a box is replaced by its halves");
            let corner: Vec<Interval> = ranges.iter().map(|range| Interval::point(range.max)).collect();
            let widest = (0..ranges.len()).max_by_key(|&n| ranges[n].max - ranges[n].min);
            let Some(widest) = widest else { return bound };
            if over(&corner) >= bound {
                return bound;
            }
            let Interval { min, max } = ranges[widest];
            for half in [Interval::new(min, (min + max) / 2), Interval::new((min + max + 1) / 2, max)] {
                let mut ranges = ranges.clone();
                ranges[widest] = half;
                boxes.push((over(&ranges).min(bound), ranges));
            }
        }
        boxes.peek().map_or(self.range().max, |(bound, _)| *bound)
    }

    fn range_over(&self, range_of: &dyn Fn(&Symbol) -> Interval) -> Interval {
        let of_atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => range_of(symbol),
            _ => atom.range_from(|operand| operand.range_over(range_of)),
        };
        self.terms().iter().fold(Interval::point(self.constant_term()), |sum, term| {
            let factors = term.factors.iter().map(of_atom);
            sum.plus(factors.fold(Interval::point(term.coefficient), Interval::times))
        })
    }

    /// A capacity that is a plain polynomial, however long the size's formula is.
    pub fn short_capacity(&self) -> Index {
        let capacity = self.capacity();
        match capacity.symbols().iter().any(Symbol::is_unbounded) {
            true => capacity.envelope(true),
            false => capacity.greatest_value().into(),
        }
    }

    /// A polynomial in the symbols that is never below (`upper`) or never above this.
    fn envelope(&self, upper: bool) -> Index {
        self.terms().iter().fold(Index::from(self.constant_term()), |sum, term| {
            let upper_factors = upper == (term.coefficient > 0);
            let range = term.index().range();
            let is_monotonic =
                |atom: &Atom| matches!(atom, Atom::Symbol(_)) || upper_factors && atom.range().min >= 0;
            if term.factors.len() == 1 || term.factors.iter().all(is_monotonic) {
                let factors = term.factors.iter().map(|atom| atom.envelope(upper_factors));
                sum + factors.fold(Index::from(term.coefficient), |product, factor| product * factor)
            } else {
                sum + if upper { range.max } else { range.min }
            }
        })
    }

    /// Combines the coefficients that two polynomials have for each product of symbols.
    fn termwise(&self, other: &Index, combine: impl Fn(i64, i64) -> i64) -> Index {
        let mut pairs: BTreeMap<Vec<Atom>, [i64; 2]> = BTreeMap::new();
        for (side, index) in [self, other].into_iter().enumerate() {
            for term in index.all_terms() {
                pairs.entry(term.factors).or_default()[side] = term.coefficient;
            }
        }
        let terms = pairs.into_iter().map(|(factors, [a, b])| Term { factors, coefficient: combine(a, b) });
        Index::from_terms(terms.collect(), 0)
    }
}

impl Atom {
    fn envelope(&self, upper: bool) -> Index {
        let range = self.range();
        match (self, upper) {
            (Atom::Symbol(symbol), _) => symbol.index(),
            (Atom::Max(a, b), true) => a.envelope(true).termwise(&b.envelope(true), i64::max),
            (Atom::Min(a, b), false) => a.envelope(false).termwise(&b.envelope(false), i64::min),
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => {
                let a = a.envelope(upper);
                let b = b.envelope(upper);
                if (a.range().max <= b.range().max) == upper { a } else { b }
            }
            (Atom::Div(value, divisor), true) => {
                let least = divisor.range().min.max(1);
                value.envelope(true).termwise(&0.into(), |a, _| a.max(0).saturating_add(least - 1) / least)
            }
            (Atom::Mod(_, modulus), true) => modulus.envelope(true),
            _ => Index::from(if upper { range.max } else { range.min }),
        }
    }
}

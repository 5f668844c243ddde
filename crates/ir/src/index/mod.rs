//! Symbolic integers for extents and subscripts: polynomials in a canonical form, each with its interval.
//!
//! `==` is equality of the canonical form, so `a == b` proves equal values and `a != b` proves nothing.
//! `/` and `%` round down, need a divisor that is not negative, and give 0 for a divisor of 0.

mod bounds;
mod division;
mod empty;
mod interval;
mod maximum;
mod variable;

pub use interval::Interval;
pub use variable::{Symbol, Var};

use crate::Expr;
use crate::identity::{fingerprint, identified_by_fingerprint};
use std::ops;
use std::rc::Rc;

/// The greatest extent of one axis. Values read from tensors saturate here when they become an [`Index`].
pub const MAX_EXTENT: i64 = i32::MAX as i64;

#[derive(Clone)]
pub struct Index(Rc<Polynomial>);

struct Polynomial {
    terms: Vec<Term>,
    constant: i64,
    range: Interval,
    fingerprint: u128,
}

identified_by_fingerprint!(Index, terms, constant);

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    Var(Var),
    /// An `I64` expression whose value is known to lie in the interval.
    Read(Expr, Interval),
    Div(Index, Index),
    Mod(Index, Index),
    Min(Index, Index),
    Max(Index, Index),
}

impl Atom {
    pub fn range(&self) -> Interval {
        self.range_from(Index::range)
    }

    fn range_from(&self, of: impl Fn(&Index) -> Interval) -> Interval {
        let ends = |a, b, pick: fn(i64, i64) -> i64| {
            let a = of(a);
            let b = of(b);
            Interval::new(pick(a.min, b.min), pick(a.max, b.max))
        };
        match self {
            Atom::Symbol(symbol) => symbol.range(),
            Atom::Var(var) => Interval::new(0, var.extent().range().max.max(1) - 1),
            Atom::Read(_, range) => *range,
            Atom::Div(a, b) => of(a).divided(of(b)),
            Atom::Mod(_, b) => Interval::new(0, of(b).max.max(1) - 1),
            Atom::Min(a, b) => ends(a, b, i64::min),
            Atom::Max(a, b) => ends(a, b, i64::max),
        }
    }

    pub fn operands(&self) -> Option<[&Index; 2]> {
        match self {
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => Some([a, b]),
            _ => None,
        }
    }

    /// The same operation on other operands, simplified; an atom without operands is returned as it is.
    pub fn with_operands(&self, a: Index, b: Index) -> Index {
        match self {
            Atom::Div(..) => a / b,
            Atom::Mod(..) => a % b,
            Atom::Min(..) => a.least(b),
            Atom::Max(..) => a.greatest(b),
            _ => Index::from_atom(self.clone()),
        }
    }
}

impl Term {
    pub fn index(&self) -> Index {
        Index::from_terms(vec![self.clone()], 0)
    }
}

impl Index {
    pub fn from_atom(atom: Atom) -> Index {
        match atom.range() {
            Interval { min, max } if min == max => Index::from(min),
            _ => Index::from_terms(vec![Term { factors: vec![atom], coefficient: 1 }], 0),
        }
    }

    pub fn from_terms(mut unsorted: Vec<Term>, mut constant: i64) -> Index {
        unsorted.sort();
        let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
        for term in unsorted {
            match terms.last_mut() {
                _ if term.factors.is_empty() => constant = constant.saturating_add(term.coefficient),
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.saturating_add(term.coefficient);
                }
                _ => terms.push(term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        let range = terms.iter().fold(Interval::point(constant), |sum, term| {
            sum.plus(term.factors.iter().fold(Interval::point(term.coefficient), |r, a| r.times(a.range())))
        });
        Index(Rc::new(Polynomial { fingerprint: fingerprint(&(&terms, constant)), terms, constant, range }))
    }

    /// The terms other than the constant.
    pub fn terms(&self) -> &[Term] {
        &self.0.terms
    }

    pub fn constant_term(&self) -> i64 {
        self.0.constant
    }

    pub fn range(&self) -> Interval {
        self.0.range
    }

    pub fn as_const(&self) -> Option<i64> {
        self.terms().is_empty().then_some(self.0.constant)
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_const()?.try_into().ok()
    }

    pub fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.0.constant == 0 && factors.len() == 1 => {
                factors.first()
            }
            _ => None,
        }
    }

    pub fn as_var(&self) -> Option<&Var> {
        if let Atom::Var(var) = self.as_atom()? { Some(var) } else { None }
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    /// The outermost atoms, with repeats.
    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    /// Whether any atom, at any depth of index arithmetic, passes the test.
    pub fn any_atom(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.atoms()
            .any(|atom| test(atom) || atom.operands().is_some_and(|o| o.iter().any(|i| i.any_atom(test))))
    }

    /// Whether only symbols occur, as in an extent of a tensor.
    pub fn is_size(&self) -> bool {
        !self.any_atom(&mut |atom| matches!(atom, Atom::Var(_) | Atom::Read(..)))
    }

    /// Counts nested atoms too, and stops at the limit.
    pub fn has_more_atoms_than(&self, most: usize) -> bool {
        let mut count = 0;
        self.any_atom(&mut |_| {
            count += 1;
            count > most
        })
    }

    /// Whether the value depends on the contents of a tensor or a local.
    pub fn reads_data(&self) -> bool {
        self.any_atom(&mut |atom| matches!(atom, Atom::Read(..)))
    }

    pub fn uses(&self, var: &Var) -> bool {
        self.any_atom(&mut |atom| match atom {
            Atom::Var(other) => other == var,
            Atom::Read(expr, _) => expr.uses(var),
            _ => false,
        })
    }

    /// `stride` where this is `stride * var + rest`, and neither of the two uses `var`.
    pub fn stride(&self, var: &Var) -> Option<Index> {
        let (stride, rest) = self.split_linear(&Atom::Var(var.clone()))?;
        (!stride.uses(var) && !rest.uses(var)).then_some(stride)
    }

    /// The value at each point of `axes`, in row-major order. `None` unless it is a constant plus constant
    /// multiples of those: a position that also follows a symbol or data is not known before the run.
    pub fn values_over(&self, axes: &[Var]) -> Option<Vec<i64>> {
        let mut rest = self.clone();
        let mut values = vec![self.0.constant];
        for axis in axes {
            let extent = axis.extent().as_const()?;
            let stride = self.stride(axis)?.as_const()?;
            rest = rest - axis.index() * stride;
            values = values.iter().flat_map(|first| (0..extent).map(move |n| first + n * stride)).collect();
        }
        rest.as_const().map(|_| values)
    }

    /// `(starts, steps)`, whose sums are [`Index::values_over`] the outer and then the inner axes.
    pub fn starts_and_steps(&self, outer: &[Var], inner: &[Var]) -> Option<(Vec<i64>, Vec<i64>)> {
        let start =
            self.map_atoms(|atom| matches!(atom, Atom::Var(var) if inner.contains(var)).then(|| 0.into()));
        Some((start.values_over(outer)?, (self - start).values_over(inner)?))
    }

    /// `(a, b)` where this is `a * atom + b`; `None` for a higher power.
    pub(crate) fn split_linear(&self, atom: &Atom) -> Option<(Index, Index)> {
        let (mut with, without): (Vec<Term>, Vec<Term>) =
            self.terms().iter().cloned().partition(|term| term.factors.contains(atom));
        for term in &mut with {
            let before = term.factors.len();
            term.factors.retain(|factor| factor != atom);
            if term.factors.len() + 1 != before {
                return None;
            }
        }
        Some((Index::from_terms(with, 0), Index::from_terms(without, self.0.constant)))
    }

    /// Replaces the outermost atoms for which `replace` gives something.
    pub fn map_atoms(&self, mut replace: impl FnMut(&Atom) -> Option<Index>) -> Index {
        let mut terms = Vec::new();
        let mut constant = self.0.constant;
        let mut changed = false;
        for term in self.terms() {
            let mut kept = Term { factors: Vec::new(), coefficient: term.coefficient };
            let mut replaced = Vec::new();
            for atom in &term.factors {
                match replace(atom) {
                    Some(index) => replaced.push(index),
                    None => kept.factors.push(atom.clone()),
                }
            }
            if replaced.is_empty() {
                terms.push(kept);
                continue;
            }
            changed = true;
            let product = replaced.into_iter().fold(kept.index(), |product, index| product * index);
            terms.extend_from_slice(product.terms());
            constant = constant.saturating_add(product.0.constant);
        }
        if changed { Index::from_terms(terms, constant) } else { self.clone() }
    }

    /// The value for given symbols; `None` if anything else occurs, or on overflow.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        self.terms().iter().try_fold(self.0.constant, |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match (atom, atom.operands()) {
                    (Atom::Symbol(symbol), _) => value_of(symbol)?,
                    (_, Some([a, b])) => atom.operation()(a.evaluate(value_of)?, b.evaluate(value_of)?),
                    _ => return None,
                })
            })?;
            sum.checked_add(product)
        })
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Index>) -> Index {
        factors.into_iter().fold(Index::from(1), |product, factor| product * factor)
    }

    /// Whether the product has more terms than `most`. It gives up before it would multiply out many more.
    pub fn product_exceeds(factors: &[Index], most: usize) -> bool {
        let terms = |index: &Index| index.terms().len() + usize::from(index.constant_term() != 0);
        let step = |product: Index, factor: &Index| {
            let is_affordable = terms(&product) * terms(factor) <= 16 * most;
            is_affordable.then(|| product * factor).filter(|product| terms(product) <= most)
        };
        factors.iter().map(terms).fold(1, usize::saturating_mul) > most
            && factors.iter().try_fold(Index::from(1), step).is_none()
    }

    pub fn div_ceil(&self, divisor: impl Into<Index>) -> Index {
        let divisor = divisor.into();
        (self + &divisor - 1) / divisor
    }

    /// The strides of a dense row-major tensor.
    pub fn strides(shape: &[Index]) -> Vec<Index> {
        (0..shape.len()).map(|axis| Index::product(&shape[axis + 1..])).collect()
    }

    pub fn offset(subscripts: &[Index], strides: &[Index]) -> Index {
        subscripts
            .iter()
            .zip(strides)
            .fold(Index::from(0), |sum, (at, stride)| sum + at * stride)
            .recombined()
    }

    /// The row-major position of an element.
    pub fn flatten(subscripts: &[Index], shape: &[Index]) -> Index {
        Index::offset(subscripts, &Index::strides(shape))
    }

    /// The subscripts of the element at this row-major position, which must lie in the shape.
    pub fn unflatten(&self, shape: &[Index]) -> Vec<Index> {
        let first = shape.iter().position(|extent| !extent.is(1));
        let subscript = |(axis, stride): (usize, &Index)| match Some(axis) == first {
            true => self / stride,
            false => self / stride % &shape[axis],
        };
        Index::strides(shape).iter().enumerate().map(subscript).collect()
    }

    fn plus(&self, other: &Index) -> Index {
        if other.is(0) {
            return self.clone();
        }
        let terms = [self.terms(), other.terms()].concat();
        Index::from_terms(terms, self.0.constant.saturating_add(other.0.constant))
    }

    fn minus(&self, other: &Index) -> Index {
        self.plus(&other.times(&Index::from(-1)))
    }

    fn times(&self, other: &Index) -> Index {
        if other.is(1) {
            return self.clone();
        }
        let mut terms = Vec::new();
        let right = other.all_terms();
        for a in self.all_terms() {
            for b in &right {
                let mut factors = [a.factors.as_slice(), &b.factors].concat();
                factors.sort();
                terms.push(Term { factors, coefficient: a.coefficient.saturating_mul(b.coefficient) });
            }
        }
        Index::from_terms(terms, 0)
    }

    /// The terms, with a non-zero constant as one that has no factor.
    fn all_terms(&self) -> Vec<Term> {
        let constant =
            (self.0.constant != 0).then(|| Term { factors: Vec::new(), coefficient: self.0.constant });
        constant.into_iter().chain(self.terms().iter().cloned()).collect()
    }
}

impl Atom {
    /// What an atom with operands computes from them.
    pub fn operation(&self) -> fn(i64, i64) -> i64 {
        match self {
            Atom::Div(..) => |a, b| if b > 0 { a.div_euclid(b) } else { 0 },
            Atom::Mod(..) => |a, b| if b > 0 { a.rem_euclid(b) } else { 0 },
            Atom::Min(..) => i64::min,
            _ => i64::max,
        }
    }
}

macro_rules! index_from {
    ($($source:ty => $convert:expr),*) => {$(
        impl From<$source> for Index {
            fn from(source: $source) -> Index {
                $convert(source)
            }
        }
    )*};
}

index_from!(
    i64 => |value| Index::from_terms(Vec::new(), value),
    i32 => |value| Index::from(i64::from(value)),
    usize => |value| Index::from(i64::try_from(value).unwrap_or(i64::MAX)),
    &Index => Index::clone,
    &Var => Var::index,
    &Symbol => Symbol::index
);

macro_rules! index_operators {
    ($($name:ident $method:ident $inner:ident),*) => {$(
        impl<T: Into<Index>> ops::$name<T> for Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                self.$inner(&other.into())
            }
        }
        impl<T: Into<Index>> ops::$name<T> for &Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                self.$inner(&other.into())
            }
        }
    )*};
}

index_operators!(Add add plus, Sub sub minus, Mul mul times, Div div quotient, Rem rem remainder);

impl ops::Neg for Index {
    type Output = Index;
    fn neg(self) -> Index {
        Index::from(0).minus(&self)
    }
}

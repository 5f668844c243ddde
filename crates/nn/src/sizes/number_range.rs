//! What is known of a number that a size may be computed from: an interval, and a bound in the open dimensions.
//!
//! It serves only for capacities, which the program checks, so overflow and NaN need no thought.

use kilnc_ir::{BinaryOp, Index, Symbol, UnaryOp};

/// Keeps the bounds of a long chain of products from growing without limit.
const MOST_ATOMS: usize = 16;
const LARGEST_COEFFICIENT: u64 = 1 << 24;

/// A factor of a bound is rounded up to a multiple of one over this.
const DENOMINATOR: i64 = 256;

/// Covers the rounding of a few float operations.
const ROUNDING: f64 = 1e-6;

#[derive(Clone)]
pub(super) struct NumberRange {
    pub low: f64,
    high: f64,
    /// Another upper bound, which follows the open dimensions and is never negative.
    most: Option<Index>,
    is_whole: bool,
}

impl NumberRange {
    pub const ANY: NumberRange = NumberRange::between(f64::NEG_INFINITY, f64::INFINITY, false);

    pub const fn between(low: f64, high: f64, is_whole: bool) -> NumberRange {
        NumberRange { low, high, most: None, is_whole }
    }

    pub fn of_number(number: f64) -> NumberRange {
        NumberRange::spanning([number], number.fract() == 0.0)
    }

    pub fn of_index(index: &Index) -> NumberRange {
        let range = index.range();
        NumberRange::between(range.min as f64, range.max as f64, true)
            .below(Some(index.capacity().greatest(0)))
    }

    fn spanning<const N: usize>(values: [f64; N], is_whole: bool) -> NumberRange {
        if values.iter().any(|value| value.is_nan()) {
            return NumberRange { is_whole, ..NumberRange::ANY };
        }
        let extreme = |pick: fn(f64, f64) -> f64| values.into_iter().fold(values[0], pick);
        NumberRange::between(extreme(f64::min), extreme(f64::max), is_whole)
    }

    fn below(self, most: Option<Index>) -> NumberRange {
        let is_useful = |most: &Index| {
            let coefficients = most.terms().iter().map(|term| term.coefficient).chain([most.constant_term()]);
            coefficients.map(i64::unsigned_abs).all(|size| size <= LARGEST_COEFFICIENT)
                && most.as_const().is_none()
                && !most.has_more_atoms_than(MOST_ATOMS)
        };
        NumberRange { most: most.filter(is_useful), ..self }
    }

    pub fn is_known(&self) -> bool {
        self.low.is_finite() || self.high.is_finite()
    }

    /// The tightest upper bound that is not negative.
    pub fn capacity(&self) -> Option<Index> {
        match (&self.most, ceiling(self.high.max(0.0))) {
            (Some(most), Some(high)) if high < most.range().max => Some(most.least(high)),
            (most, high) => most.clone().or(high.map(Index::from)),
        }
    }

    /// As [`NumberRange::capacity`], for further arithmetic.
    fn bound(&self) -> Option<Index> {
        let high = ceiling(self.high.max(0.0));
        let follows = |most: &&Index| high.is_none() || !most.symbols().iter().any(Symbol::is_unbounded);
        self.most.as_ref().filter(follows).cloned().or(high.map(Index::from))
    }

    pub fn union(&self, other: &NumberRange) -> NumberRange {
        let range = NumberRange::between(
            self.low.min(other.low),
            self.high.max(other.high),
            self.is_whole && other.is_whole,
        );
        range.below(self.with_bounds(other, |a, b| a.greatest(b)))
    }

    fn with_bounds(&self, other: &NumberRange, combine: fn(Index, Index) -> Index) -> Option<Index> {
        self.most.as_ref().or(other.most.as_ref())?;
        Some(combine(self.bound()?, other.bound()?))
    }

    /// The bound times a factor that is not negative.
    fn scaled(&self, factor: f64) -> Option<Index> {
        let most = self.most.as_ref()?;
        match factor.fract() == 0.0 {
            true => Some(most * ceiling(factor)?),
            false => Some((most * ceiling(factor * DENOMINATOR as f64)?).div_ceil(DENOMINATOR)),
        }
    }

    /// Fractions are rounded in the model's own precision.
    fn rounded(self) -> NumberRange {
        let margin = |end: f64| if self.is_whole || !end.is_finite() { 0.0 } else { end.abs() * ROUNDING };
        NumberRange { low: self.low - margin(self.low), high: self.high + margin(self.high), ..self.clone() }
    }

    /// A function that never falls.
    fn rising(&self, function: impl Fn(f64) -> f64, is_whole: bool) -> NumberRange {
        NumberRange::spanning([function(self.low), function(self.high)], is_whole).rounded()
    }

    pub fn unary(&self, op: UnaryOp) -> NumberRange {
        let whole = |round: fn(f64) -> f64| self.rising(round, true).below(self.most.clone());
        match op {
            UnaryOp::Neg => NumberRange::between(-self.high, -self.low, self.is_whole),
            UnaryOp::Abs if self.low >= 0.0 => self.clone(),
            UnaryOp::Abs => NumberRange { low: 0.0, ..self.union(&self.unary(UnaryOp::Neg)) },
            UnaryOp::Floor => whole(f64::floor),
            UnaryOp::Ceil => whole(f64::ceil),
            UnaryOp::Trunc => whole(f64::trunc),
            UnaryOp::RoundEven => whole(f64::round_ties_even),
            UnaryOp::RoundAway => whole(f64::round),
            UnaryOp::Sqrt => self.rising(|x| x.max(0.0).sqrt(), false).below(self.most.clone()),
            UnaryOp::Log => self.rising(|x| x.max(0.0).ln(), false),
            UnaryOp::Log1p => self.rising(|x| x.max(-1.0).ln_1p(), false),
            UnaryOp::Exp => self.rising(f64::exp, false),
            UnaryOp::Expm1 => self.rising(f64::exp_m1, false),
            UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tanh | UnaryOp::Erf => {
                NumberRange::between(-1.0, 1.0, false)
            }
            _ => NumberRange::ANY,
        }
    }

    pub fn binary(&self, op: BinaryOp, other: &NumberRange) -> NumberRange {
        let is_whole = self.is_whole && other.is_whole;
        match op {
            BinaryOp::Add => NumberRange::spanning([self.low + other.low, self.high + other.high], is_whole)
                .rounded()
                .below(self.with_bounds(other, |a, b| a + b)),
            BinaryOp::Sub => self.binary(BinaryOp::Add, &other.unary(UnaryOp::Neg)),
            BinaryOp::Mul => self.times(other),
            BinaryOp::Div => {
                other.reciprocal().map_or(NumberRange::ANY, |reciprocal| self.times(&reciprocal))
            }
            BinaryOp::Rem => {
                let size = other.unary(UnaryOp::Abs);
                let low = if self.low >= 0.0 { 0.0 } else { -size.high };
                NumberRange { low, is_whole, ..size }.binary(BinaryOp::Min, &self.unary(UnaryOp::Abs))
            }
            BinaryOp::Max => NumberRange { low: self.low.max(other.low), ..self.union(other) },
            BinaryOp::Min => {
                let most = match (&self.most, &other.most) {
                    (Some(a), Some(b)) => Some(a.least(b)),
                    (a, b) => a.clone().or(b.clone()),
                };
                NumberRange::between(self.low.min(other.low), self.high.min(other.high), is_whole).below(most)
            }
            BinaryOp::Pow => self.power(other),
            BinaryOp::Shl => self.times(&NumberRange::of_number(2.0).power(other)),
            BinaryOp::Shr | BinaryOp::And if self.low >= 0.0 => NumberRange { low: 0.0, ..self.clone() },
            _ => NumberRange::ANY,
        }
    }

    fn times(&self, other: &NumberRange) -> NumberRange {
        let product = |a: f64, b: f64| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
        let [a, b, c, d] = [self.low, self.high, other.low, other.high];
        let corners = [product(a, c), product(a, d), product(b, c), product(b, d)];
        let most = match (&self.most, &other.most) {
            _ if a < 0.0 && c < 0.0 => None,
            (Some(_), None) => self.scaled(d.max(0.0)),
            (None, Some(_)) => other.scaled(b.max(0.0)),
            _ => self.with_bounds(other, |a, b| a * b),
        };
        NumberRange::spanning(corners, self.is_whole && other.is_whole).rounded().below(most)
    }

    /// No size comes of dividing by 0, so a whole divisor is at least 1.
    fn reciprocal(&self) -> Option<NumberRange> {
        match (self.low, self.high) {
            (low, high) if low > 0.0 || high < 0.0 => {
                Some(NumberRange::between(1.0 / high, 1.0 / low, false))
            }
            (0.0, high) if self.is_whole => Some(NumberRange::between(1.0 / high.max(1.0), 1.0, false)),
            _ => self.is_whole.then_some(NumberRange::between(-1.0, 1.0, false)),
        }
    }

    fn power(&self, exponent: &NumberRange) -> NumberRange {
        if self.low < 0.0 {
            return NumberRange::ANY;
        }
        let [a, b, c, d] = [self.low, self.high, exponent.low, exponent.high];
        let is_whole = self.is_whole && exponent.is_whole && c >= 0.0;
        let degree = ceiling(d).filter(|degree| c >= 0.0 && *degree <= 4);
        let most = self.most.as_ref().zip(degree);
        NumberRange::spanning([a.powf(c), a.powf(d), b.powf(c), b.powf(d)], is_whole)
            .rounded()
            .below(most.map(|(most, degree)| Index::product(vec![&most.greatest(1); degree as usize])))
    }
}

fn ceiling(number: f64) -> Option<i64> {
    (number.abs() <= LARGEST_COEFFICIENT as f64).then(|| number.ceil() as i64)
}

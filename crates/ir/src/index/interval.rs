//! Closed integer intervals, with arithmetic that saturates.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Interval {
    pub min: i64,
    pub max: i64,
}

impl Interval {
    pub fn new(min: i64, max: i64) -> Interval {
        Interval { min, max }
    }

    pub fn point(value: i64) -> Interval {
        Interval::new(value, value)
    }

    pub fn within(self, other: Interval) -> bool {
        other.min <= self.min && self.max <= other.max
    }

    pub(crate) fn plus(self, other: Interval) -> Interval {
        // A saturated bound stands for infinity, which no addend brings back.
        let add = |a: i64, b: i64, infinity: i64| match a == infinity || b == infinity {
            true => infinity,
            false => a.saturating_add(b),
        };
        Interval::new(add(self.min, other.min, i64::MIN), add(self.max, other.max, i64::MAX))
    }

    pub(crate) fn times(self, other: Interval) -> Interval {
        self.corners(other, i64::saturating_mul)
    }

    /// Floor division by a divisor that is not negative, where dividing by zero gives zero.
    pub(crate) fn divided(self, divisor: Interval) -> Interval {
        let quotient = self.corners(Interval::new(divisor.min.max(1), divisor.max.max(1)), i64::div_euclid);
        if divisor.min > 0 { quotient } else { quotient.union(Interval::point(0)) }
    }

    pub(crate) fn union(self, other: Interval) -> Interval {
        Interval::new(self.min.min(other.min), self.max.max(other.max))
    }

    fn corners(self, other: Interval, op: fn(i64, i64) -> i64) -> Interval {
        [(self.min, other.max), (self.max, other.min), (self.max, other.max)]
            .into_iter()
            .fold(Interval::point(op(self.min, other.min)), |all, (a, b)| {
                all.union(Interval::point(op(a, b)))
            })
    }
}

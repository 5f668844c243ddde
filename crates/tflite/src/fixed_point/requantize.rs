//! [`Multiplier::apply`] in few instructions, where the range of the operand is known.
//!
//! With `t = floor(x * fraction / 2^30)`, the first rounding gives `(t + 1) >> 1`. The second, by `r` bits, adds a
//! half, less one if that is negative, and shifts. Floors nest, so the two are one:
//! `(t + 1 + 2^r - 2 * (x < 0)) >> (r + 1)`. And `t` is the high half of `4 * x * fraction`.

use super::{Multiplier, by_channel, scaled, trained_by_channel};
use crate::operand::Limits;
use kilnc_ir::{BinaryOp, Elem, Expr, Index, Numbers, Tensor};

#[derive(Clone, Copy)]
pub struct Channel {
    pub multiplier: Multiplier,
    /// Added first.
    pub bias: i64,
    /// The least and the greatest operand, with the bias.
    pub range: (i64, i64),
}

#[derive(Clone, Copy)]
struct Steps {
    left: i64,
    bias: i64,
    fraction: i64,
    offset: i64,
    /// -2 where negative operands need it, else 0.
    sign_mask: i64,
    right: i64,
}

/// Of what is added to the product, which itself takes 30 bits.
const LARGEST_OFFSET: i64 = 1 << 30;

impl Channel {
    fn reach(&self) -> i64 {
        self.range.0.abs().max(self.range.1.abs())
    }

    /// The one result, if every operand gives it.
    fn constant(&self, zero: i64, (low, high): Limits) -> Option<i64> {
        (self.reach() < 1 << (31 - self.multiplier.exponent.max(0))).then_some(())?;
        let result = |x: i64| (self.multiplier.evaluate(x) + zero).clamp(low.into(), high.into());
        Some(result(self.range.0)).filter(|&first| first == result(self.range.1))
    }

    /// `drops_negatives` says that what is below zero is clamped away.
    fn steps(&self, zero: i64, drops_negatives: bool) -> Option<Steps> {
        let Multiplier { fraction, exponent } = self.multiplier;
        let left = i64::from(exponent.max(0)) + 2;
        let right = i64::from((-exponent).max(0));
        let offset = 1 + ((1 << right) & !1) + (zero << (right + 1));
        let fits =
            left < 31 && self.reach() < 1 << (31 - left) && offset.abs() < LARGEST_OFFSET && fraction >= 0;
        let sign_mask = if right == 0 || drops_negatives || self.range.0 >= 0 { 0 } else { -2 };
        fits.then(|| Steps {
            left,
            bias: self.bias << left,
            fraction: fraction.into(),
            offset,
            sign_mask,
            right: right + 1,
        })
    }
}

/// `(sum + bias) * multiplier + zero` within the limits, as an `I32`.
pub fn requantized(sum: &Expr, channel: &Index, channels: &[Channel], zero: i32, limits: Limits) -> Expr {
    let short = |added: i64| {
        let own = |channel: &Channel| channel.steps(added, limits.0 >= zero);
        let constant = |channel: &Channel| channel.constant(zero.into(), limits);
        // A constant channel takes what it can from another, so that fewer numbers need a table.
        let usual = channels.iter().filter(|channel| constant(channel).is_none()).find_map(own);
        let steps = |channel: &Channel| match constant(channel).zip(usual) {
            Some((result, usual)) => {
                let offset = result - i64::from(zero) + added;
                let right = usual.right;
                let right = if (offset.abs() + 1) << right < LARGEST_OFFSET { right } else { 1 };
                Some(Steps {
                    bias: 0,
                    fraction: 0,
                    offset: (offset << right) - usual.sign_mask,
                    right,
                    ..usual
                })
                .filter(|steps| -steps.sign_mask < 1 << right)
                .or_else(|| own(channel))
            }
            None => own(channel),
        };
        Some(
            in_steps(sum, channel, &channels.iter().map(steps).collect::<Option<Vec<_>>>()?)
                + (i64::from(zero) - added),
        )
    };
    let general = || {
        let table = |part: fn(&Channel) -> i64| by_channel(Elem::I32, channels.iter().map(part), channel);
        let fraction = table(|own| own.multiplier.fraction.into());
        let exponent = table(|own| own.multiplier.exponent.into());
        scaled(&(sum + table(|own| own.bias)), &fraction, &exponent) + zero
    };
    let result = short(zero.into()).or_else(|| short(0)).unwrap_or_else(general);
    if limits == (i32::MIN, i32::MAX) { result } else { result.clamped(limits.0, limits.1) }
}

fn in_steps(sum: &Expr, channel: &Index, steps: &[Steps]) -> Expr {
    let table = |elem: Elem, part: fn(&Steps) -> i64| {
        by_channel(elem, steps.iter().map(part), channel).cast(Elem::I32)
    };
    // The mask shows that the count is in range, which vector shifts need.
    let count = |part: fn(&Steps) -> i64| table(Elem::U8, part) & 31;
    let x = (sum << count(|own| own.left)) + table(Elem::I32, |own| own.bias);
    let product = x.binary(BinaryOp::MulHigh, &table(Elem::I32, |own| own.fraction));
    let sign = (&x >> 31) & table(Elem::I8, |own| own.sign_mask);
    (product + table(Elem::I32, |own| own.offset) + sign) >> count(|own| own.right)
}

/// What the structure of a node says about its rescaling.
#[derive(Clone, Copy)]
pub struct Rescaling {
    /// Whether what is below zero is clamped away.
    pub drops_negatives: bool,
    /// Whether it follows a sum of products with weights, whose multipliers are below 1 in any useful model.
    pub follows_weights: bool,
}

/// `(sum + bias) * multiplier` by replaceable numbers, in one form for all but extreme values. It is right where adding
/// `zero` brings it within the limits, and beyond the same limit elsewhere.
pub fn steps_by_tables(
    sum: &Expr,
    channel: &Index,
    channels: &[Channel],
    zero: i32,
    limits: Limits,
    rescaling: Rescaling,
) -> Expr {
    const LEAST_LEFT: i64 = 2;
    let steps_of = |own: &Channel| {
        // A channel that has died has a tiny multiplier and a huge bias, and gives one result.
        let of_constant = |result: i64| {
            let offset = ((result - i64::from(zero)) << 2) + 2;
            Steps { left: LEAST_LEFT, bias: 0, fraction: 0, offset, sign_mask: 0, right: 2 }
        };
        let constant = own.constant(zero.into(), limits).map(of_constant);
        constant.or_else(|| own.steps(0, rescaling.drops_negatives))
    };
    let Some(steps) = channels.iter().map(steps_of).collect::<Option<Vec<_>>>() else {
        let of_channel =
            |own: &Channel| [own.bias, own.multiplier.fraction.into(), own.multiplier.exponent.into()];
        let [bias, fraction, exponent] = from_one_table(channels.iter().map(of_channel).collect(), channel);
        return scaled(&(sum + bias), &fraction, &exponent);
    };
    let numbers = |own: &Steps| [own.bias, own.fraction, own.offset, own.right];
    let [bias, fraction, offset, right] = from_one_table(steps.iter().map(numbers).collect(), channel);
    let table = |part: fn(&Steps) -> i64| {
        trained_by_channel(Numbers::Replaceable, Elem::I8, steps.iter().map(part), channel).cast(Elem::I32)
    };
    let has_usual_left = rescaling.follows_weights && steps.iter().all(|own| own.left == LEAST_LEFT);
    let x = if has_usual_left { sum << LEAST_LEFT } else { sum << (table(|own| own.left) & 31) } + bias;
    let mut rounded = x.binary(BinaryOp::MulHigh, &fraction) + offset;
    if !rescaling.drops_negatives {
        rounded = rounded + ((&x >> 31) & table(|own| own.sign_mask));
    }
    rounded >> (right & 31)
}

/// The numbers of the present channel. They lie in one array, as each array takes a register.
fn from_one_table<const N: usize>(channels: Vec<[i64; N]>, channel: &Index) -> [Expr; N] {
    let by_kind = (0..N).flat_map(|kind| channels.iter().map(move |numbers| numbers[kind]));
    let table = Numbers::Replaceable.table(Tensor::new(Elem::I32, &[N, channels.len()], by_kind));
    std::array::from_fn(|kind| table.at(&[kind.into(), channel.clone()]))
}

/// [`requantized`] with one multiplier and no bias.
pub fn rescaled(x: &Expr, range: (i64, i64), multiplier: Multiplier, zero: i32, limits: Limits) -> Expr {
    requantized(x, &0.into(), &[Channel { multiplier, bias: 0, range }], zero, limits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixed_point::int;

    #[test]
    fn the_short_form_equals_the_definition() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..4000 {
            let zero = random.i32(-128..128);
            let count = random.usize(1..4);
            let limits = (if random.bool() { zero } else { -128 }, 127);
            let mut channel = || {
                let fraction = if random.bool() { 1 << 30 } else { random.i32(1 << 30..) };
                let multiplier = Multiplier { fraction, exponent: random.i32(-31..3) };
                let [reach, bias] = [(); 2].map(|()| random.i64(0..1 << 28) >> random.u32(0..28));
                let bias = if random.bool() { bias } else { -bias };
                Channel { multiplier, bias, range: (bias - reach, bias + reach) }
            };
            let channels = Vec::from_iter((0..count).map(|_| channel()));
            for (n, own) in channels.iter().enumerate() {
                let tie = (2 * random.i64(-99..99) + 1) << (-own.multiplier.exponent).max(0);
                for x in [
                    own.range.0,
                    own.range.1,
                    tie.clamp(own.range.0, own.range.1),
                    random.i64(own.range.0..=own.range.1),
                ] {
                    let exact = own.multiplier.evaluate(x);
                    assert_eq!(own.multiplier.apply(&int(x as i32)), int(exact as i32));
                    let got = requantized(&int((x - own.bias) as i32), &n.into(), &channels, zero, limits);
                    assert_eq!(got, int((exact as i32 + zero).clamp(limits.0, limits.1)));
                    let sum = int((x - own.bias) as i32);
                    let rescaling = Rescaling { drops_negatives: limits.0 == zero, follows_weights: true };
                    let steps = steps_by_tables(&sum, &n.into(), &channels, zero, limits, rescaling);
                    assert_eq!((steps.revealed() + zero).clamped(limits.0, limits.1), got);
                }
            }
        }
    }
}

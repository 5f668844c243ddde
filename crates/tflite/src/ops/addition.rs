//! Quantised values of two scales, brought to one.

use super::prelude::*;
use crate::fixed_point::tables::looked_up;

const UNLIMITED: Limits = (i32::MIN, i32::MAX);

/// Takes each operand to half the greater scale or less, with `bits` more below the point.
pub struct Aligned {
    operands: [(Affine, Multiplier); 2],
    bits: i32,
    /// The real value of a step, before those bits.
    pub scale: f64,
}

impl Aligned {
    pub fn new(a: Affine, b: Affine, bits: i32) -> Result<Aligned> {
        let scale = 2.0 * a.wide_scale().max(b.wide_scale());
        let operands =
            [(a, Multiplier::of(a.wide_scale() / scale)?), (b, Multiplier::of(b.wide_scale() / scale)?)];
        Ok(Aligned { operands, bits, scale })
    }

    /// With the bits that sums have.
    pub fn for_sums(a: Affine, b: Affine) -> Result<Aligned> {
        Aligned::new(a, b, if a.elem == Elem::I16 { 15 } else { 20 })
    }

    pub fn operand(&self, n: usize, stored: Expr) -> Expr {
        let (affine, multiplier) = self.operands[n];
        let (low, high) = self.operands[n].0.range();
        match multiplier.real() == 0.5 && self.bits > 0 {
            true => affine.centred(stored) << (self.bits - 1),
            false => rescaled(
                &(affine.centred(stored) << self.bits),
                (low << self.bits, high << self.bits),
                multiplier,
                0,
                UNLIMITED,
            ),
        }
    }

    pub fn to_output(&self, output: Affine) -> Result<Multiplier> {
        Multiplier::of(self.scale / f64::from((1 << self.bits) as f32 * output.scale))
    }

    /// `a + sign * b`, as it is stored.
    pub fn sum(&self, [a, b]: [Expr; 2], sign: i32, output: Affine, limits: Limits) -> Result<Expr> {
        let multiplier = self.to_output(output)?;
        let steps = match self.linear_form(sign, multiplier, output, limits) {
            Some(([p, q], offset, bits)) => {
                ((a.cast(Elem::I32) * p + b.cast(Elem::I32) * q + offset) >> bits).clamped(limits.0, limits.1)
            }
            None => {
                let a = self.operand(0, a);
                let b = self.operand(1, b);
                let reach = 1i64 << (output.elem.bits() as i32 + self.bits);
                rescaled(
                    &if sign > 0 { a + b } else { a - b },
                    (-reach, reach),
                    multiplier,
                    output.zero,
                    limits,
                )
            }
        };
        Ok(steps.cast(output.elem))
    }

    /// The same in one form for any scales. A byte is aligned by a table.
    pub fn replaceable_sum(&self, [a, b]: [Expr; 2], op: BinaryOp, destination: Destination) -> Result<Expr> {
        let numbers = destination.numbers;
        let output = destination.affine;
        let aligned = |n: usize, stored: Expr| {
            let (affine, multiplier) = self.operands[n];
            if affine.elem.bits() == 8 {
                return looked_up(&stored, numbers, |byte| self.operand(n, byte));
            }
            multiplier.apply_trained(&(affine.centred_by(stored, numbers) << self.bits), numbers)
        };
        let total = aligned(0, a).binary(op, &aligned(1, b));
        let multiplier = self.to_output(output)?;
        let reach = 1i64 << (output.elem.bits() as i32 + self.bits);
        let stored = if output.elem.bits() == 8 {
            destination.rescaled(&total, (-reach, reach), multiplier)
        } else {
            destination.stored(multiplier.apply_trained(&total, numbers))
        };
        Ok(stored.cast(output.elem))
    }

    /// Factors, an offset and a shift that give the same result for each of the 65,536 pairs of bytes, if there are any.
    fn linear_form(
        &self,
        sign: i32,
        multiplier: Multiplier,
        output: Affine,
        (low, high): Limits,
    ) -> Option<([i64; 2], i64, i32)> {
        (output.elem.bits() == 8 && multiplier.exponent <= 0).then_some(())?;
        let (least, most) = limits_of(output.elem);
        let aligned = |n: usize, stored: i32| {
            self.operands[n].1.evaluate(i64::from(stored - self.operands[n].0.zero) << self.bits)
        };
        let pairs = (least..=most).flat_map(|a| (least..=most).map(move |b| (a, b)));
        let result = |a, b| {
            multiplier.evaluate(aligned(0, a) + i64::from(sign) * aligned(1, b)) + i64::from(output.zero)
        };
        let results = Vec::from_iter(pairs.map(|(a, b)| [a.into(), b.into(), result(a, b)]));
        let gains = [0, 1].map(|n| self.operands[n].1.real() * 2f64.powi(self.bits) * multiplier.real());
        let bits = (8..=24)
            .rev()
            .find(|&bits| (510.0 * (gains[0] + gains[1]) + 257.0) * 2f64.powi(bits) < i32::MAX.into())?;
        let nearest = gains.map(|gain| (gain * 2f64.powi(bits)).round() as i64);
        let nudges = [0, -1, 1]
            .into_iter()
            .flat_map(|p| [0, -1, 1].map(|q| [nearest[0] + p, i64::from(sign) * (nearest[1] + q)]));
        { nudges }.find_map(|[p, q]| {
            let narrow = |(from, to): (i64, i64), &[a, b, result]: &[i64; 3]| {
                let rest = |steps: i64| (steps << bits) - a * p - b * q;
                let from = if result > low.into() { from.max(rest(result.min(high.into()))) } else { from };
                let to = if result < high.into() { to.min(rest(result.max(low.into()) + 1) - 1) } else { to };
                (from <= to).then_some((from, to))
            };
            let (from, to) = results.iter().try_fold((i64::MIN, i64::MAX), narrow)?;
            let offset = 0.clamp(from, to);
            (offset.abs() + 255 * (p.abs() + q.abs()) < i32::MAX.into()).then_some(([p, q], offset, bits))
        })
    }
}

//! A quantised softmax without floats: `exp(x - max)` of bytes takes only 256 values, which a table holds.

use super::IntegerPass;
use super::requantize::Quantized;
use crate::uses::{point_count, replaced};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Rewriter, Tensor, UnaryOp};

/// Bits below the point in the table, so that its rounding over this many terms stays far below a step.
const FRACTION_BITS: i32 = 30;
const MOST_TERMS: i64 = 1 << 16;

impl IntegerPass {
    /// Takes `power / sum(power)` where each power is the exponential of a byte's distance below a byte.
    pub(super) fn integer_softmax(&mut self, quantized: &Quantized, elem: Elem) -> Option<Expr> {
        let (power, total) = quantized.real.as_binary(BinaryOp::Div)?;
        let (totals, at) = total.as_load()?;
        let compute = self.definitions.get(totals)?.clone();
        let ExprKind::Reduce(reduction, _) = compute.results[0].kind() else { return None };
        let (BinaryOp::Add, term) = reduction.as_simple()? else { return None };
        let count = point_count(&reduction.axes);
        let factor = quantized.factor * 65536.0;
        if count.range().max > MOST_TERMS || !reduction.accumulators[0].initial.is(0.0) || factor > 2e9 {
            return None;
        }
        let power = self.integer_power(power)?;
        let term = self.integer_power(&self.expanded(term)?)?;
        let sum = term.reduced_over(BinaryOp::Add, reduction.axes.clone());
        let total = self
            .builder
            .compute(Elem::I64, totals.shape(), |own| Rewriter::binding(&compute.axes, own).expr(&sum));
        let steps = (power * self.numbers.int(Elem::I64, factor.round() as i64) / total.at(at).greatest(1)
            + 32768)
            >> 16;
        let zero_point = self.numbers.int(Elem::I32, quantized.zero_point as i64);
        Some(quantized.saturated(steps.least(1 << 16).cast(Elem::I32) + zero_point, elem))
    }

    /// `exp(x - max(x))` in fixed point, as an `I64`.
    fn integer_power(&self, power: &Expr) -> Option<Expr> {
        let power = power.revealed();
        let ExprKind::Unary(UnaryOp::Exp, difference) = power.kind() else { return None };
        let (own, most) = difference.as_binary(BinaryOp::Sub)?;

        let own_byte = only_byte(own)?;
        let most_byte = only_byte(most)?;
        let (maxima, _) = most_byte.as_load()?;
        // Only a maximum over this very tensor makes every distance positive.
        if self.maxima.get(maxima) != Some(own_byte.as_load()?.0) {
            return None;
        }
        let (lowest, _) = own_byte.elem().int_range()?;
        let at = |expr: &Expr, byte: &Expr, n: i64| {
            let value = Expr::int(byte.elem(), lowest as i64 + n);
            Some(replaced(expr, byte, &value).as_const()?.to_f64())
        };
        let reals: Vec<f64> = (0..256).map(|n| at(own, &own_byte, n)).collect::<Option<_>>()?;
        let step = (reals[255] - reals[0]) / 255.0;
        let is_even = |n: i64| {
            at(most, &most_byte, n) == Some(reals[n as usize])
                && (reals[n as usize] - reals[0] - step * n as f64).abs() <= step * 1e-3
        };
        // Both bytes must stand for the same rising, evenly spaced numbers.
        let depends_on_distance_alone = step > 0.0 && (0..256).all(is_even);
        if !depends_on_distance_alone {
            return None;
        }
        let entry = |n: i32| {
            UnaryOp::Exp.apply((-step * f64::from(n)).into()).to_f64() * 2f64.powi(FRACTION_BITS) + 0.5
        };
        let table = self.numbers.table(Tensor::vector(Elem::I32, (0..256).map(entry)));
        let distance = (most_byte.cast(Elem::I32) - own_byte.cast(Elem::I32)).to_index().clamped(0, 255);
        Some(table.at(&[distance]).cast(Elem::I64))
    }
}

/// The one load in an expression, if it has no other and reads a byte.
fn only_byte(expr: &Expr) -> Option<Expr> {
    let loads = Vec::from_iter(expr.all().into_iter().filter(|part| part.as_load().is_some()));
    match &loads[..] {
        [load] if super::is_byte(load.elem()) => Some(load.clone()),
        _ => None,
    }
}

//! Rewrites the quantisation of floats that were made from integers: as a linear function of those integers,
//! or as a table where they are one byte.

use super::{Pass, Table, fixed_point, is_byte};
use crate::uses::reads_only_constants;
use kilnc_ir::{
    BinaryOp, Compute, Elem, Expr, ExprKind, Local, Rewriter, Scalar, Tensor, UnaryOp, Update, Value, Var,
    Write,
};

/// The most integers in a linear function. An Add has two, and a sum with asymmetric weights as many.
const MOST_TERMS: usize = 4;

/// `clamp(round(real * factor) + zero_point, low, high)`.
pub(super) struct Quantized {
    pub real: Expr,
    pub factor: f64,
    pub zero_point: f64,
    pub low: f64,
    pub high: f64,
}

/// The sum of `offset` and of each integer times its coefficient. Those are `F64`, and read only constants.
struct Linear {
    terms: Vec<(Expr, Expr)>,
    offset: Expr,
}

impl Linear {
    fn times(self, factor: &Expr) -> Linear {
        let terms = self.terms.into_iter().map(|(integer, coefficient)| (integer, coefficient * factor));
        Linear { terms: terms.collect(), offset: self.offset * factor }
    }

    /// As `scale * integer`, where it is a multiple of a byte less its zero point.
    fn as_centred(&self) -> Option<(Expr, Expr)> {
        let [(integer, scale)] = &self.terms[..] else { return None };
        let shift = self.offset.as_const()?.to_f64() / scale.as_const()?.to_f64();
        let is_small =
            integer.int_range().is_some_and(|(low, high)| high - low < 256) && shift.abs() <= 255.0;
        (is_small && (shift - shift.round()).abs() < 1e-9)
            .then(|| (integer + shift.round() as i64, scale.clone()))
    }
}

fn replaced(expr: &Expr, part: &Expr, by: &Expr) -> Expr {
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(part, by.clone());
    rewriter.expr(expr)
}

fn constant_operand(expr: &Expr, op: BinaryOp) -> Option<(&Expr, f64)> {
    let (operand, constant) = expr.as_binary(op)?;
    Some((operand, constant.as_const()?.to_f64())).filter(|(_, constant)| !constant.is_nan())
}

impl Quantized {
    /// Also takes in the clamps of what is quantised, such as a Relu's.
    fn of(expr: &Expr) -> Option<Quantized> {
        let ExprKind::Cast(clamped) = expr.kind() else { return None };
        let (raised, high) =
            constant_operand(clamped, BinaryOp::Min).filter(|_| clamped.elem() == Elem::F32)?;
        let (shifted, low) = constant_operand(raised, BinaryOp::Max)?;
        let (rounded, zero_point) = constant_operand(shifted, BinaryOp::Add).unwrap_or((shifted, 0.0));
        let ExprKind::Unary(UnaryOp::RoundEven, real) = rounded.kind() else { return None };
        let (least, most) = expr.elem().int_range()?;
        let is_byte_value =
            |value: f64| value.fract() == 0.0 && (least as f64..=most as f64).contains(&value);
        if ![low, high, zero_point].into_iter().all(is_byte_value) || low > high {
            return None;
        }
        let mut all = Quantized { real: real.clone(), factor: 1.0, zero_point, low, high };
        loop {
            let step =
                |bound: f64| ((bound * all.factor).round_ties_even() + zero_point).clamp(all.low, all.high);
            let is_scale = |(_, scale): &(&Expr, f64)| scale.is_normal() && *scale > 0.0;
            let real = all.real.clone();
            all.real = if let Some((inner, scale)) = constant_operand(&real, BinaryOp::Div).filter(is_scale) {
                all.factor /= scale;
                inner.clone()
            } else if let Some((inner, bound)) = constant_operand(&real, BinaryOp::Max) {
                all.low = step(bound);
                inner.clone()
            } else if let Some((inner, bound)) = constant_operand(&real, BinaryOp::Min) {
                all.high = step(bound);
                inner.clone()
            } else {
                return Some(all);
            };
        }
    }

    /// Limits an integer, and converts it.
    pub fn saturated(&self, steps: Expr, elem: Elem) -> Expr {
        steps.clamped(self.low, self.high).cast(elem)
    }

    /// The quantised value of a float number of steps that is not NaN, as an `I32`. Adding 1.5 * 2^23 rounds to even
    /// and leaves the integer in the low bits; the bits of sums too large for that still lie past the limits.
    fn rounded(&self, steps: Expr) -> Expr {
        const ROUNDER: f32 = 12582912.0;
        let zero = f64::from(ROUNDER.to_bits()) - self.zero_point;
        (steps + ROUNDER).bitcast(Elem::I32).clamped(zero + self.low, zero + self.high) - zero
    }
}

impl Pass {
    pub(super) fn requantized(&mut self, axes: &[Var], result: &Expr) -> Option<Expr> {
        let elem = Some(result.elem()).filter(|&elem| self.is_narrow(elem))?;
        let expanded = self.expanded(result)?;
        let quantized = Quantized::of(&expanded)?;
        // Padding, or a choice: each arm is quantised by itself.
        if let ExprKind::Select(condition, then, otherwise) = quantized.real.kind()
            && condition.all().iter().all(|part| !part.elem().is_float())
        {
            let [then, otherwise] = [then, otherwise].map(|arm| replaced(&expanded, &quantized.real, arm));
            let mut arm =
                |arm: Expr| if arm.as_const().is_some() { Some(arm) } else { self.requantized(axes, &arm) };
            return Some(condition.select(arm(then)?, arm(otherwise)?));
        }
        self.by_linear_function(axes, &quantized, elem).or_else(|| by_table(&expanded)).or_else(|| {
            (self.fixed_point && is_byte(elem)).then(|| self.integer_softmax(&quantized, elem))?
        })
    }

    /// Where a whole concatenation is quantised, the concatenation of its quantised parts.
    pub(super) fn requantized_by_parts(&mut self, compute: &Compute) -> Option<Update> {
        let result = Some(&compute.results[0]).filter(|result| self.is_narrow(result.elem()))?;
        let expanded = self.expanded(result)?;
        let whole = Quantized::of(&expanded)?.real;
        let (value, _) = whole.as_load()?;
        let is_as_it_lies =
            value.shape() == Var::extents(&compute.axes) && whole == value.at(&Var::indices(&compute.axes));
        let update =
            self.assemblies.get(value).filter(|update| update.base.is_none() && is_as_it_lies)?.clone();
        let quantized = |write: Write| {
            let part = Some(replaced(&expanded, &whole, &write.value)).filter(|_| !write.is_combining())?;
            Some(Write {
                value: self.requantized(&write.axes, &part)?,
                current: Local::new(part.elem()),
                ..write
            })
        };
        Some(Update { base: None, writes: update.writes.into_iter().map(quantized).collect::<Option<_>>()? })
    }

    fn by_linear_function(&self, axes: &[Var], quantized: &Quantized, elem: Elem) -> Option<Expr> {
        let linear = self.linear(&quantized.real)?.times(&Expr::float(Elem::F64, quantized.factor));
        let offset = Pass::constant_table(axes, &linear.offset)?;
        let term = |(integer, coefficient): &(Expr, Expr)| {
            Some((integer.clone(), Pass::constant_table(axes, coefficient)?))
        };
        let terms: Vec<(Expr, Table)> = linear.terms.iter().map(term).collect::<Option<_>>()?;
        // Quantising with the scale and zero point that dequantised changes nothing.
        let is_near =
            |table: &Table, wanted: f64| table.values.iter().all(|value| (value - wanted).abs() < 1e-5);
        match &terms[..] {
            [] => return None,
            [(integer, scale)] if is_near(scale, 1.0) && is_near(&offset, -quantized.zero_point) => {
                let (least, most) = integer.int_range()?;
                if self.magnitude(integer) <= 256.0
                    || (self.magnitude(integer) <= 65536.0
                        && scale.values.iter().all(|value| (value - 1.0).abs() < 1e-9))
                {
                    let is_clamped = quantized.low > least as f64 || quantized.high < most as f64;
                    return Some(if is_clamped {
                        quantized.saturated(integer.clone(), elem)
                    } else {
                        integer.cast(elem)
                    });
                }
            }
            _ => {}
        }
        if self.fixed_point {
            let terms: Vec<_> =
                terms.iter().map(|(integer, scale)| (integer, self.magnitude(integer), scale)).collect();
            if let Some(steps) = fixed_point::rounded(&terms, &offset, quantized.zero_point) {
                return Some(quantized.saturated(steps, elem));
            }
        }
        // Single precision must hold the largest part to a fraction of a step, as the parts may cancel.
        let reach = |(integer, scale): &(Expr, Table)| self.magnitude(integer) * scale.largest();
        if offset.largest() > 65536.0 || terms.iter().map(reach).sum::<f64>() > 1e30 {
            return None;
        }
        let products = terms
            .iter()
            .map(|(integer, scale)| integer.cast(Elem::F32) * scale.read(Elem::F32, |scale| scale));
        let (real, offset) =
            (products.reduce(|sum, product| sum + product)?, offset.read(Elem::F32, |offset| offset));
        let real = if offset.is(0.0) { real } else { real + offset };
        Some(quantized.rounded(real).cast(elem))
    }

    fn linear(&self, expr: &Expr) -> Option<Linear> {
        let number = |value: f64| Expr::float(Elem::F64, value);
        let single = |integer: &Expr| {
            Some(Linear { terms: vec![(integer.cast(Elem::I32), number(1.0))], offset: number(0.0) })
        };
        if reads_only_constants(expr) {
            return Some(Linear { terms: Vec::new(), offset: expr.cast(Elem::F64) });
        }
        let linear = match expr.kind() {
            ExprKind::Cast(inner)
                if matches!(expr.elem(), Elem::F32 | Elem::I32) && inner.elem().is_int() =>
            {
                self.linear(inner)?
            }
            ExprKind::Load(..) if self.is_narrow(expr.elem()) => single(expr)?,
            ExprKind::Load(..) if expr.elem() == Elem::I32 => {
                // One step back reaches the sums behind a quantised operator's own bias and zero points.
                let is_made_of_sums = |body: &Expr| {
                    let is_known =
                        |value: &Value| value.data().is_some() || self.magnitudes.contains_key(value);
                    body.all().iter().filter_map(Expr::as_load).all(|(value, _)| is_known(value))
                        && !super::has_reduction(body)
                };
                match self.definition(expr).filter(is_made_of_sums) {
                    Some(body) => self.linear(&body)?,
                    None => single(expr)?,
                }
            }
            // Integers that may wrap are not linear.
            ExprKind::Binary(..) if expr.elem() == Elem::I32 && self.magnitude(expr) >= i32::MAX.into() => {
                single(expr)?
            }
            ExprKind::Binary(..) if !matches!(expr.elem(), Elem::F32 | Elem::I32) => return None,
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                let (a, b) = (
                    self.linear(a)?,
                    self.linear(b)?.times(&number(if *op == BinaryOp::Add { 1.0 } else { -1.0 })),
                );
                Linear { terms: [a.terms, b.terms].concat(), offset: a.offset + b.offset }
            }
            ExprKind::Binary(BinaryOp::Div, a, b) if expr.elem() == Elem::F32 && reads_only_constants(b) => {
                self.linear(a)?.times(&(1.0 / b.cast(Elem::F64)))
            }
            ExprKind::Binary(BinaryOp::Mul, a, b) => match (self.linear(a)?, self.linear(b)?) {
                (constant, other) | (other, constant) if constant.terms.is_empty() => {
                    other.times(&constant.offset)
                }
                (a, b) => {
                    let (a, b) = (a.as_centred()?, b.as_centred()?);
                    Linear { terms: vec![(a.0 * b.0, a.1 * b.1)], offset: number(0.0) }
                }
            },
            _ => return None,
        };
        (linear.terms.len() <= MOST_TERMS).then_some(linear)
    }
}

/// The expression at each value of the one byte that it reads.
fn by_table(expr: &Expr) -> Option<Expr> {
    let parts = expr.all();
    let [byte] = parts.iter().filter(|part| part.as_load().is_some()).collect::<Vec<_>>()[..] else {
        return None;
    };
    // A load under a condition may be out of bounds without it.
    if !is_byte(byte.elem()) || byte.as_load().is_some_and(|(value, at)| !value.holds(at).is(1.0)) {
        return None;
    }
    let entry = |bits: u64| replaced(expr, byte, &Scalar::from_bits(byte.elem(), bits).into()).as_const();
    let table = Tensor::vector(expr.elem(), (0..256).map(entry).collect::<Option<Vec<_>>>()?);
    Some(Value::constant(table).at(&[byte.cast(Elem::U8).to_index()]))
}

//! Rewrites the quantisation of floats that were made from integers: as a linear function of those integers,
//! or as a table where they are one byte.

use super::{IntegerPass, Table, fixed_point, is_byte};
use crate::uses::replaced;
use kilnc_ir::{
    BinaryOp, Compute, Elem, Expr, ExprKind, Local, Numbers, Scalar, Tensor, UnaryOp, Update, Var,
};

/// `clamp(round(real * factor) + zero_point, low, high)`.
pub(super) struct Quantized {
    pub real: Expr,
    pub factor: f64,
    pub zero_point: f64,
    pub low: f64,
    pub high: f64,
    /// Whether a clamp of the real value has been taken into `low`, or into `high`.
    has_floor: bool,
    has_ceiling: bool,
    numbers: Numbers,
}

/// The two sides of `operand op constant`, unless the constant is NaN.
fn constant_operand(expr: &Expr, op: BinaryOp) -> Option<(&Expr, f64)> {
    let (operand, constant) = expr.as_binary(op)?;
    let constant = constant.as_const()?.to_f64();
    if constant.is_nan() { None } else { Some((operand, constant)) }
}

impl Quantized {
    /// Matches a quantisation, and also takes in the clamps of what is quantised, such as a Relu's.
    fn of(expr: &Expr, numbers: Numbers) -> Option<Quantized> {
        let ExprKind::Cast(clamped) = expr.kind() else { return None };
        if clamped.elem() != Elem::F32 {
            return None;
        }
        let (raised, high) = constant_operand(clamped, BinaryOp::Min)?;
        let (shifted, low) = constant_operand(raised, BinaryOp::Max)?;
        let (rounded, zero_point) = constant_operand(shifted, BinaryOp::Add).unwrap_or((shifted, 0.0));
        let ExprKind::Unary(UnaryOp::RoundEven, real) = rounded.kind() else { return None };
        let (least, most) = expr.elem().int_range()?;
        let is_byte_value =
            |value: f64| value.fract() == 0.0 && (least as f64..=most as f64).contains(&value);
        if ![low, high, zero_point].into_iter().all(is_byte_value) || low > high {
            return None;
        }
        let mut quantized = Quantized {
            real: real.clone(),
            factor: 1.0,
            zero_point,
            low,
            high,
            has_floor: false,
            has_ceiling: false,
            numbers,
        };
        while let Some(inner) = quantized.absorb_last_step() {
            quantized.real = inner;
        }
        Some(quantized)
    }

    /// Takes a division by a scale, or a clamp, into the numbers. Gives what is left of `real`.
    fn absorb_last_step(&mut self) -> Option<Expr> {
        if let Some((inner, scale)) = constant_operand(&self.real, BinaryOp::Div)
            && scale.is_normal()
            && scale > 0.0
        {
            self.factor /= scale;
            return Some(inner.clone());
        }
        if let Some((inner, bound)) = constant_operand(&self.real, BinaryOp::Max) {
            self.low = self.of_number(bound);
            self.has_floor = true;
            return Some(inner.clone());
        }
        let (inner, bound) = constant_operand(&self.real, BinaryOp::Min)?;
        self.high = self.of_number(bound);
        self.has_ceiling = true;
        Some(inner.clone())
    }

    fn of_number(&self, real: f64) -> f64 {
        ((real * self.factor).round_ties_even() + self.zero_point).clamp(self.low, self.high)
    }

    /// Limits an integer, and converts it.
    pub fn saturated(&self, steps: Expr, elem: Elem) -> Expr {
        // The limits of the type are no numbers that training changes.
        let limit = |value: f64, is_own: bool| {
            let numbers = if is_own { self.numbers } else { Numbers::InCode };
            numbers.int(steps.elem(), value as i64)
        };
        let low = limit(self.low, self.has_floor);
        let high = limit(self.high, self.has_ceiling);
        if let (None, Some(_), Some((least, _))) = (low.as_const(), high.as_const(), elem.int_range()) {
            // A Cortex-M saturates in one instruction, but only between limits that are in the code.
            return steps.clamped(limit(least as f64, false), high).binary(BinaryOp::Max, &low).cast(elem);
        }
        steps.clamped(low, high).cast(elem)
    }

    /// The quantised value of a float number of steps that is not NaN, as an `I32`. Adding 1.5 * 2^23 rounds to even
    /// and leaves the integer in the low bits; the bits of sums too large for that still lie past the limits.
    fn rounded(&self, steps: Expr) -> Expr {
        const ROUNDER: f32 = 12582912.0;
        let zero = f64::from(ROUNDER.to_bits()) - self.zero_point;
        let [low, high, zero] =
            [zero + self.low, zero + self.high, zero].map(|bits| self.numbers.int(Elem::I32, bits as i64));
        (steps + ROUNDER).bitcast(Elem::I32).clamped(low, high) - zero
    }
}

impl IntegerPass {
    pub(super) fn requantized(&mut self, axes: &[Var], result: &Expr) -> Option<Expr> {
        let elem = result.elem();
        if !self.is_narrow(elem) {
            return None;
        }
        let expanded = self.expanded(result)?;
        let quantized = Quantized::of(&expanded, self.numbers)?;
        // Under padding or any other choice that reads no float, each arm is quantised by itself.
        if let ExprKind::Select(condition, then, otherwise) = quantized.real.kind()
            && condition.all().iter().all(|part| !part.elem().is_float())
        {
            let [then, otherwise] = [then, otherwise].map(|arm| replaced(&expanded, &quantized.real, arm));
            let mut arm = |arm: Expr| match arm.as_const() {
                Some(number) => Some(self.numbers.scalar(number)),
                None => self.requantized(axes, &arm),
            };
            return Some(condition.select(arm(then)?, arm(otherwise)?));
        }
        if let Some(integer) = self.by_linear_function(axes, &quantized, elem) {
            return Some(integer);
        }
        if let Some(lookup) = by_table(&expanded.revealed(), self.numbers) {
            return Some(lookup);
        }
        if self.fixed_point && is_byte(elem) {
            return self.integer_softmax(&quantized, elem);
        }
        None
    }

    /// Where a whole concatenation is quantised, the concatenation of its quantised parts.
    pub(super) fn requantized_by_parts(&mut self, compute: &Compute) -> Option<Update> {
        let result = &compute.results[0];
        if !self.is_narrow(result.elem()) {
            return None;
        }
        let expanded = self.expanded(result)?;
        let whole = Quantized::of(&expanded, self.numbers)?.real;
        let (value, _) = whole.as_load()?;
        let is_as_it_lies =
            value.shape() == Var::extents(&compute.axes) && whole == value.at(&Var::indices(&compute.axes));
        let update = self.assemblies.get(value)?;
        if !is_as_it_lies || update.base.is_some() {
            return None;
        }
        let mut writes = update.writes.clone();
        for write in &mut writes {
            if write.is_combining() {
                return None;
            }
            let part = replaced(&expanded, &whole, &write.value);
            write.value = self.requantized(&write.axes, &part)?;
            write.current = Local::new(part.elem());
        }
        Some(Update { base: None, writes })
    }

    fn by_linear_function(&self, axes: &[Var], quantized: &Quantized, elem: Elem) -> Option<Expr> {
        let linear = self.linear(&quantized.real)?.times(&Expr::float(Elem::F64, quantized.factor));
        let offset = IntegerPass::constant_table(axes, &linear.offset)?;
        let term = |(integer, coefficient): &(Expr, Expr)| {
            Some((integer.clone(), IntegerPass::constant_table(axes, coefficient)?))
        };
        let terms: Vec<(Expr, Table)> = linear.terms.iter().map(term).collect::<Option<_>>()?;
        if let [(integer, scale)] = &terms[..]
            && self.is_round_trip(integer, scale, &offset, quantized.zero_point)
        {
            let (least, most) = integer.int_range()?;
            let may_be_clamped =
                self.numbers.are_replaceable() && (quantized.has_floor || quantized.has_ceiling);
            let is_clamped = may_be_clamped || quantized.low > least as f64 || quantized.high < most as f64;
            return Some(if is_clamped {
                quantized.saturated(integer.clone(), elem)
            } else {
                integer.cast(elem)
            });
        }
        if terms.is_empty() {
            return None;
        }
        if self.fixed_point {
            let terms: Vec<_> = terms
                .iter()
                .map(|(integer, scale)| fixed_point::Term {
                    integer,
                    magnitude: self.magnitude(integer),
                    scale,
                })
                .collect();
            if let Some(steps) = fixed_point::rounded(&terms, &offset, quantized.zero_point, self.numbers) {
                return Some(quantized.saturated(steps, elem));
            }
        }
        // Single precision must hold the largest part to a fraction of a step, as the parts may cancel.
        let largest = |(integer, scale): &(Expr, Table)| self.magnitude(integer) * scale.largest();
        if offset.largest() > 65536.0 || terms.iter().map(largest).sum::<f64>() > 1e30 {
            return None;
        }
        let products = terms.iter().map(|(integer, scale)| {
            integer.cast(Elem::F32) * scale.read(self.numbers, Elem::F32, |scale| scale)
        });
        let real = products.reduce(|sum, product| sum + product)?;
        let offset = offset.read(self.numbers, Elem::F32, |offset| offset);
        let real = if offset.is(0.0) { real } else { real + offset };
        Some(quantized.rounded(real).cast(elem))
    }

    /// Whether an integer is quantised with the scale and zero point that dequantised it, which changes nothing.
    fn is_round_trip(&self, integer: &Expr, scale: &Table, offset: &Table, zero_point: f64) -> bool {
        let is_near = |table: &Table, wanted: f64, tolerance: f64| {
            table.values.iter().all(|value| (value - wanted).abs() < tolerance)
        };
        let magnitude = self.magnitude(integer);
        // A larger integer multiplies the error of its scale by more.
        let scale_tolerance = if magnitude <= 256.0 { 1e-5 } else { 1e-9 };
        magnitude <= 65536.0 && is_near(scale, 1.0, scale_tolerance) && is_near(offset, -zero_point, 1e-5)
    }
}

/// The expression at each value of the one byte that it reads.
fn by_table(expr: &Expr, numbers: Numbers) -> Option<Expr> {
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
    Some(numbers.table(table).at(&[byte.cast(Elem::U8).to_index()]))
}

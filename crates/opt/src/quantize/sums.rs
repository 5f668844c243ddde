//! Takes scales and zero points out of reductions.
//!
//! `sum((a - p) * (b - q))` is `sum(a * b) - q * sum(a) - p * sum(b) + n * p * q`. With constant weights `b`,
//! the third term is a constant and `q` is nearly always 0. Padding reads as the zero point.

use super::IntegerPass;
use super::factors::{Centred, Scaled, weights_in};
use crate::magnitudes::magnitudes;
use crate::uses::{point_count, reads_only_constants};
use kilnc_ir::{
    BinaryOp, Contraction, Elem, Expr, ExprKind, Index, Numbers, Reduction, Rewriter, Scalar, Tensor, Value,
    Var,
};

/// With fewer rows, reading weights of twice the size costs more than the sums of the rows that it saves.
const FEWEST_ROWS_FOR_WORDS: i64 = 16;

impl IntegerPass {
    pub(super) fn with_integer_sums(&mut self, axes: &[Var], result: &Expr) -> Expr {
        let mut rewriter = Rewriter::default();
        let mut pending = vec![result.clone()];
        let mut seen = std::collections::HashSet::new();
        // A reduction under a condition may not be evaluated without it, and stays.
        while let Some(part) = pending.pop() {
            if !seen.insert(part.clone()) {
                continue;
            }
            match part.kind() {
                ExprKind::Reduce(reduction, _) => {
                    let integer =
                        self.integer_reduction(axes, reduction).or_else(|| self.block_product(axes, &part));
                    if let Some(integer) = integer {
                        rewriter.set_expr(&part, integer);
                    }
                }
                ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Cast(_) => {
                    pending.extend(part.children())
                }
                _ => {}
            }
        }
        rewriter.expr(result)
    }

    fn integer_reduction(&mut self, axes: &[Var], reduction: &Reduction) -> Option<Expr> {
        let (op, term) = reduction.as_simple()?;
        let elem = term.elem();
        let initial = &reduction.accumulators[0].initial;
        let is_box = reduction.axes.iter().all(|axis| axis.extent().is_size());
        if !is_box || !matches!(elem, Elem::F32 | Elem::I32) || initial.as_const() != op.identity(elem) {
            return None;
        }
        let Scaled { factors, scale } = self.scaled(term, initial.as_const()?, 0)?;
        let is_invariant = |expr: &Expr| !reduction.axes.iter().any(|axis| expr.uses(axis));
        // What is moved out of a guard must be in bounds without it.
        let is_safe = |expr: &Expr| {
            expr.all().iter().filter_map(Expr::as_load).all(|(value, at)| value.holds(at).is(1.0))
        };
        let moved_out: Vec<&Expr> = factors.iter().map(|factor| &factor.zero_point).chain([&scale]).collect();
        if !moved_out.into_iter().all(|moved| is_invariant(moved) && is_safe(moved)) {
            return None;
        }
        // A product of scales may overflow where no term of the sum does.
        let largest_scale = match self.numbers {
            Numbers::InCode => magnitudes(&scale).map(|(_, most)| most),
            Numbers::Replaceable => IntegerPass::constant_table(axes, &scale).map(|table| table.largest()),
        };
        if largest_scale.is_some_and(|most| most > f32::MAX.into()) {
            return None;
        }
        let count = point_count(&reduction.axes);
        let integer = match (op, &factors[..]) {
            (BinaryOp::Max, [only])
                if count.range().min > 0 && scale.revealed().as_const()?.to_f64() > 0.0 =>
            {
                // A window with nothing but padding gives the least byte, where floats give minus infinity.
                let term = only.guard.select(&only.bytes, Scalar::lowest(only.bytes.elem()));
                let most = self.stored(axes, term.reduced_over(op, reduction.axes.clone()));
                if let Some((maxima, _)) = most.as_load()
                    && let Some((source, _)) = only.bytes.as_load()
                {
                    self.maxima.insert(maxima.clone(), source.clone());
                }
                most.cast(Elem::I32) - only.zero()
            }
            // Integer sums wrap, so only one that replaces floats must be known to fit.
            (BinaryOp::Add, _) if elem == Elem::I32 || largest_sum(axes, &reduction.axes, &factors) < 2e9 => {
                self.integer_sum(axes, &reduction.axes, factors)
            }
            _ => return None,
        };
        Some(if elem == Elem::I32 { integer } else { integer.cast(elem) * scale })
    }

    fn integer_sum(&mut self, axes: &[Var], reduced: &[Var], mut factors: Vec<Centred>) -> Expr {
        let count = point_count(reduced);
        let is_weight = |factor: &Centred| weights_in(&factor.bytes).is_some();
        factors.sort_by_key(|factor| (is_weight(factor), reads_only_constants(&factor.bytes)));
        let has_columns =
            |a: &Centred, b: &Centred| axes.iter().any(|axis| b.bytes.uses(axis) && !a.bytes.uses(axis));
        if let [a, b] = &mut factors[..]
            && let Some(nibbles) = b.as_signed_nibbles()
        {
            // Only a product's inner loop unpacks them at little cost.
            let stays_packed = !self.spends_memory && has_columns(a, b) && a.bytes.elem().bytes() == 1;
            *b = if stays_packed { nibbles } else { nibbles.in_bytes() };
        }
        let (a, mut b) = match &factors[..] {
            [only] => return self.total(axes, reduced, only.guarded()),
            [a, b] => (a.clone(), b.as_signed_bytes().unwrap_or(b.clone())),
            _ => unreachable!("a term has one or two factors"),
        };
        let rows = Index::product(axes.iter().filter(|axis| !b.bytes.uses(axis)).map(Var::extent));
        let is_worth_words = self.multiplies_words && rows.nominal() >= FEWEST_ROWS_FOR_WORDS;
        if is_worth_words && let Some(words) = b.as_centred_words() {
            b = words;
        }
        if !has_columns(&a, &b) && !a.guard.is(1.0) {
            return self.total(axes, reduced, a.guarded() * b.guarded());
        }
        let mut sum = self.total(axes, reduced, a.padded() * b.padded());
        if !b.zero().is(0.0) {
            let term = self.summed_by_pixel(&a, reduced);
            let (reduced, term) = term.unwrap_or_else(|| (reduced.to_vec(), a.padded()));
            sum = sum - b.zero() * self.total(axes, &reduced, term);
        }
        if !a.zero().is(0.0) {
            sum = sum - a.zero() * (self.total(axes, reduced, b.padded()) - b.zero() * count);
        }
        sum
    }

    /// Windows overlap, so it saves work to sum each pixel's channels once. Gives the axes and the term that are left.
    fn summed_by_pixel(&mut self, data: &Centred, reduced: &[Var]) -> Option<(Vec<Var>, Expr)> {
        if !self.spends_memory || reduced.len() <= 1 {
            return None;
        }
        let (source, at) = data.bytes.as_load()?;
        let is_channels = |&axis: &usize| {
            at[axis].as_var().is_some_and(|var| {
                let is_alone = at.iter().filter(|at| at.uses(var)).count() == 1 && !data.guard.uses(var);
                reduced.contains(var) && is_alone && *var.extent() == source.shape()[axis]
            })
        };
        let axis = (0..at.len()).find(is_channels)?;
        let pixel = Var::over(source.shape());
        let channels = at[axis].as_var()?;
        let mut others = pixel.clone();
        let channel = others.remove(axis);
        let sums = self.total(&others, &[channel], source.at(&Var::indices(&pixel)).cast(Elem::I32));
        let term =
            data.guard.select(Rewriter::binding(&pixel, at).expr(&sums), data.zero() * channels.extent());
        Some((reduced.iter().filter(|var| *var != channels).cloned().collect(), term))
    }

    /// A load of the sum, which is a constant or a node of its own.
    fn total(&mut self, axes: &[Var], reduced: &[Var], term: Expr) -> Expr {
        let fresh = Var::over(&Var::extents(reduced));
        let sum =
            Rewriter::binding(reduced, &Var::indices(&fresh)).expr(&term).reduced_over(BinaryOp::Add, fresh);
        if reads_only_constants(&term)
            && let Some(table) =
                constant_sums(axes, reduced, &term).or_else(|| IntegerPass::tabulate(axes, &sum))
        {
            return table.read(self.numbers, Elem::I32, |total| total);
        }
        let load = self.stored(axes, sum);
        if let Some((sums, _)) = load.as_load() {
            self.magnitudes.insert(sums.clone(), self.magnitude_of_sum(axes, reduced, &term));
        }
        load
    }

    fn magnitude_of_sum(&self, axes: &[Var], reduced: &[Var], term: &Expr) -> f64 {
        // With an operand wider than a byte, the types alone give too loose a bound.
        if let Ok(product) = Contraction::of_term(BinaryOp::Add, reduced, term)
            && self.magnitude(product.left) > 512.0
            && let Some(filter) = largest_filter(axes, reduced, product.right)
        {
            return self.magnitude(product.left) * filter;
        }
        point_count(reduced).range().max as f64 * self.magnitude(term)
    }

    /// A bound on the magnitude of an integer expression.
    pub(super) fn magnitude(&self, expr: &Expr) -> f64 {
        let by_type = expr.int_range().map_or(f64::MAX, |(low, high)| high.max(-low) as f64);
        let by_parts = match expr.kind() {
            ExprKind::Load(value, _) => match value.data() {
                Some(data) if data.elem().bytes() > 1 => data.present_magnitudes().1,
                _ => self.magnitudes.get(value).copied().unwrap_or(f64::MAX),
            },
            ExprKind::Cast(inner) if inner.elem() == Elem::I16 => self.magnitude(inner),
            ExprKind::Select(_, a, b) => self.magnitude(a).max(self.magnitude(b)),
            ExprKind::Binary(BinaryOp::Mul, a, b) => self.magnitude(a) * self.magnitude(b),
            ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => self.magnitude(a) + self.magnitude(b),
            _ => f64::MAX,
        };
        by_type.min(by_parts)
    }
}

/// The greatest sum of the magnitudes of the weights that one sum reads.
fn largest_filter(axes: &[Var], reduced: &[Var], weights: &Expr) -> Option<f64> {
    let (data, at) = weights_in(weights)?;
    if data.elem().bits() > 8 {
        return None;
    }
    let sizes = Tensor::new(Elem::I32, data.shape(), (0..data.len()).map(|n| data.integer(n).abs()));
    let sums = constant_sums(axes, reduced, &Value::constant(sizes).at(at))?;
    Some(sums.largest())
}

/// A bound on the magnitude of a sum. With 16 bits, only the weights themselves can show that it fits.
fn largest_sum(axes: &[Var], reduced: &[Var], factors: &[Centred]) -> f64 {
    let span = |factor: &Centred| 2f64.powi(factor.bytes.elem().bits() as i32) - 1.0;
    let by_type = point_count(reduced).range().max as f64 * factors.iter().map(span).product::<f64>();
    let by_weights = |data: &Centred, weights: &Centred| {
        let is_symmetric = weights.zero_point.is(0.0) && weights.bytes.elem().is_signed_int();
        if data.bytes.elem().bytes() != 2 || !is_symmetric {
            return None;
        }
        Some(span(data) * largest_filter(axes, reduced, &weights.bytes)?)
    };
    if let [a, b] = factors {
        by_weights(a, b).or_else(|| by_weights(b, a)).unwrap_or(by_type)
    } else {
        by_type
    }
}

/// Sums weights at affine subscripts directly, as large models have too many for the interpreter.
fn constant_sums(axes: &[Var], reduced: &[Var], term: &Expr) -> Option<super::Table> {
    let (data, at) = weights_in(term)?;
    let value = Value::constant(data.clone());
    if !value.holds(at).is(1.0) {
        return None;
    }
    let position = Index::flatten(at, value.shape());
    let axes: Vec<Var> = axes.iter().filter(|axis| position.uses(axis)).cloned().collect();
    let is_modest = |axes: &[Var]| {
        point_count(axes).as_usize().is_some_and(|count| (1..=super::LARGEST_TABLE).contains(&count))
    };
    if !is_modest(&axes) || !is_modest(reduced) {
        return None;
    }
    let (starts, steps) = position.starts_and_steps(&axes, reduced)?;
    let total =
        |start: &i64| steps.iter().map(|step| data.integer((start + step) as usize)).sum::<i64>() as i32;
    Some(super::Table { values: starts.iter().map(|start| total(start).into()).collect(), axes })
}

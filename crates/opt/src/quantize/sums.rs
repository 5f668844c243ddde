//! Takes scales and zero points out of reductions.
//!
//! `sum((a - p) * (b - q))` is `sum(a * b) - q * sum(a) - p * sum(b) + n * p * q`. With constant weights `b`,
//! the third term is a constant and `q` is nearly always 0. Padding reads as the zero point.

use super::Pass;
use crate::magnitudes::magnitudes;
use crate::uses::reads_only_constants;
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Reduction, Rewriter, Scalar, Tensor, Value, Var};

/// With fewer rows, reading weights of twice the size costs more than the sums of the rows that it saves.
const FEWEST_ROWS_FOR_WORDS: i64 = 16;

/// `bytes - zero_point` where the guard holds, and 0 elsewhere.
#[derive(Clone)]
struct Centred {
    guard: Expr,
    bytes: Expr,
    /// Of the bytes' type.
    zero_point: Expr,
}

impl Centred {
    fn padded(&self) -> Expr {
        self.guard.select(&self.bytes, &self.zero_point).cast(Elem::I32)
    }

    fn zero(&self) -> Expr {
        self.zero_point.cast(Elem::I32)
    }

    /// The form in which a schedule can skip the padding.
    fn guarded(&self) -> Expr {
        self.guard.select(self.bytes.cast(Elem::I32) - self.zero(), 0)
    }
}

/// The product of one or two factors, times a float.
struct Scaled {
    factors: Vec<Centred>,
    scale: Expr,
}

impl Pass {
    pub(super) fn with_integer_sums(&mut self, axes: &[Var], result: &Expr) -> Expr {
        let (mut rewriter, mut pending) = (Rewriter::default(), vec![result.clone()]);
        let mut seen = std::collections::HashSet::new();
        // A reduction under a condition may not be evaluated without it, and stays.
        while let Some(part) = pending.pop() {
            match part.kind() {
                _ if !seen.insert(part.clone()) => {}
                ExprKind::Reduce(reduction, _) => {
                    if let Some(integer) = self
                        .integer_reduction(axes, reduction)
                        .or_else(|| self.block_product(axes, reduction))
                    {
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
        let (elem, initial) = (term.elem(), &reduction.accumulators[0].initial);
        let is_box = reduction.axes.iter().all(|axis| axis.extent().is_size());
        if !is_box || !matches!(elem, Elem::F32 | Elem::I32) || initial.as_const() != op.identity(elem) {
            return None;
        }
        let Scaled { factors, scale } = self.scaled(term, initial.as_const()?, 0)?;
        let is_steady = |expr: &Expr| !reduction.axes.iter().any(|axis| expr.uses(axis));
        // What is moved out of a guard must be in bounds without it.
        let is_safe = |expr: &Expr| {
            expr.all().iter().filter_map(Expr::as_load).all(|(value, at)| value.holds(at).is(1.0))
        };
        if !factors
            .iter()
            .map(|factor| &factor.zero_point)
            .chain([&scale])
            .all(|moved| is_steady(moved) && is_safe(moved))
        {
            return None;
        }
        // A product of scales may overflow where no term of the sum does.
        if magnitudes(&scale).is_some_and(|(_, most)| most > f32::MAX.into()) {
            return None;
        }
        let count = Index::product(&Var::extents(&reduction.axes));
        let integer = match (op, &factors[..]) {
            (BinaryOp::Max, [only]) if count.range().min > 0 && scale.as_const()?.to_f64() > 0.0 => {
                // A window with nothing but padding gives the least byte, where floats give minus infinity.
                let term = only.guard.select(&only.bytes, Scalar::lowest(only.bytes.elem()));
                let most = self.stored(axes, term.reduced_over(op, reduction.axes.clone()));
                let pair = most.as_load().zip(only.bytes.as_load());
                self.maxima.extend(pair.map(|((maxima, _), (source, _))| (maxima.clone(), source.clone())));
                most.cast(Elem::I32) - only.zero()
            }
            // Integer sums wrap, so only one that replaces floats must be known to fit.
            (BinaryOp::Add, _) if elem == Elem::I32 || reach(axes, &reduction.axes, &factors) < 2e9 => {
                self.integer_sum(axes, &reduction.axes, factors)
            }
            _ => return None,
        };
        Some(if elem == Elem::I32 { integer } else { integer.cast(elem) * scale })
    }

    fn integer_sum(&mut self, axes: &[Var], reduced: &[Var], mut factors: Vec<Centred>) -> Expr {
        let count = Index::product(&Var::extents(reduced));
        let is_weight = |factor: &Centred| weights_in(&factor.bytes).is_some();
        factors.sort_by_key(|factor| (is_weight(factor), reads_only_constants(&factor.bytes)));
        let has_columns =
            |a: &Centred, b: &Centred| axes.iter().any(|axis| b.bytes.uses(axis) && !a.bytes.uses(axis));
        if let [a, b] = &mut factors[..]
            && let Some(nibbles) = as_nibbles(b)
        {
            // Only a product's inner loop unpacks them at little cost.
            let stays_packed = !self.spends_memory && has_columns(a, b) && a.bytes.elem().bytes() == 1;
            *b = if stays_packed { nibbles } else { widened(&nibbles) };
        }
        let (a, b) = match &factors[..] {
            [only] => return self.total(axes, reduced, only.guarded()),
            [a, b] => (a.clone(), symmetric(b).unwrap_or(b.clone())),
            _ => unreachable!("a term has one or two factors"),
        };
        let rows = Index::product(axes.iter().filter(|axis| !b.bytes.uses(axis)).map(Var::extent));
        let is_worth_words = self.multiplies_words && rows.nominal() >= FEWEST_ROWS_FOR_WORDS;
        let b = is_worth_words.then(|| in_words(&b)).flatten().unwrap_or(b);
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
        let (source, at) = data.bytes.as_load().filter(|_| self.spends_memory && reduced.len() > 1)?;
        let is_channels = |&axis: &usize| {
            at[axis].as_var().is_some_and(|var| {
                let is_alone = at.iter().filter(|at| at.uses(var)).count() == 1 && !data.guard.uses(var);
                reduced.contains(var) && is_alone && *var.extent() == source.shape()[axis]
            })
        };
        let axis = (0..at.len()).find(is_channels)?;
        let (pixel, channels) = (Var::over(source.shape()), at[axis].as_var()?);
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
        if let Some(table) = reads_only_constants(&term)
            .then(|| constant_sums(axes, reduced, &term).or_else(|| Pass::tabulate(axes, &sum)))
            .flatten()
        {
            return table.read(Elem::I32, |total| total);
        }
        let load = self.stored(axes, sum);
        let by_weights = |(data, weights): (&Expr, &Expr)| {
            let largest = Some(self.magnitude(data)).filter(|&largest| largest > 512.0)?;
            Some(largest * largest_filter(axes, reduced, weights)?)
        };
        let by_count = || Index::product(&Var::extents(reduced)).range().max as f64 * self.magnitude(&term);
        let bound = term.as_binary(BinaryOp::Mul).and_then(by_weights).unwrap_or_else(by_count);
        self.magnitudes.extend(load.as_load().map(|(value, _)| (value.clone(), bound)));
        load
    }

    /// A bound on the magnitude of an integer expression.
    pub(super) fn magnitude(&self, expr: &Expr) -> f64 {
        let by_type = expr.int_range().map_or(f64::MAX, |(low, high)| high.max(-low) as f64);
        by_type.min(match expr.kind() {
            ExprKind::Load(value, _) => match value.data().filter(|data| data.elem().bytes() > 1) {
                Some(data) => data.magnitudes().1,
                None => self.magnitudes.get(value).copied().unwrap_or(f64::MAX),
            },
            ExprKind::Cast(inner) if inner.elem() == Elem::I16 => self.magnitude(inner),
            ExprKind::Select(_, a, b) => self.magnitude(a).max(self.magnitude(b)),
            ExprKind::Binary(BinaryOp::Mul, a, b) => self.magnitude(a) * self.magnitude(b),
            ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => self.magnitude(a) + self.magnitude(b),
            _ => f64::MAX,
        })
    }

    /// `padding` is what a guard may give where it does not hold.
    fn scaled(&self, expr: &Expr, padding: Scalar, depth: usize) -> Option<Scaled> {
        let inner = |expr: &Expr| self.scaled(expr, padding, depth + 1);
        let byte = |expr: &Expr| match expr.kind() {
            ExprKind::Cast(bytes) if self.is_narrow(bytes.elem()) => Some(bytes.clone()),
            _ => None,
        };
        let centred = |bytes: Expr, zero_point| {
            Some(Scaled {
                factors: vec![Centred { guard: true.into(), bytes, zero_point }],
                scale: Expr::float(Elem::F32, 1.0),
            })
        };
        match expr.kind() {
            _ if depth > super::DEEPEST => None,
            ExprKind::Load(..) => inner(&self.definition(expr)?),
            ExprKind::Cast(_) => {
                byte(expr).and_then(|bytes| centred(bytes.clone(), Expr::zero(bytes.elem())))
            }
            ExprKind::Binary(BinaryOp::Sub, minuend, zero) => {
                let bytes = byte(minuend)?;
                let fitting = |zero: Scalar| {
                    Some(zero.cast(bytes.elem())).filter(|byte| byte.to_f64() == zero.to_f64())
                };
                let zero = zero.as_const().and_then(fitting).map(Expr::from).or(byte(zero))?;
                let zero = Some(zero).filter(|zero| zero.elem() == bytes.elem())?;
                centred(bytes, uniform(&zero).unwrap_or(zero))
            }
            ExprKind::Select(guard, value, border) if border.as_const() == Some(padding) => {
                let mut scaled = inner(value).filter(|scaled| scaled.factors.len() == 1)?;
                let has_load = |guard: &Expr| guard.all().iter().any(|part| part.as_load().is_some());
                let factor = &mut scaled.factors[0];
                factor.guard = Some(guard.and(&factor.guard)).filter(|guard| !has_load(guard))?;
                Some(scaled)
            }
            ExprKind::Binary(BinaryOp::Mul, a, b) => match (inner(a), inner(b)) {
                (Some(a), Some(b)) if a.factors.len() + b.factors.len() == 2 => {
                    Some(Scaled { factors: [a.factors, b.factors].concat(), scale: a.scale * b.scale })
                }
                (Some(scaled), None) if expr.elem() == Elem::F32 && !super::has_reduction(b) => {
                    Some(Scaled { scale: scaled.scale * b, ..scaled })
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// The constant and the subscripts that an expression reads and widens.
fn weights_in(expr: &Expr) -> Option<(&Tensor, &[Index])> {
    match expr.kind() {
        ExprKind::Load(value, at) => Some((value.data()?, at)),
        ExprKind::Cast(inner)
            if inner.elem().is_int()
                && inner.elem().bits() < expr.elem().bits()
                && (expr.elem().is_signed_int() || inner.elem().is_unsigned_int()) =>
        {
            weights_in(inner)
        }
        _ => None,
    }
}

/// The greatest sum of the magnitudes of the weights that one sum reads.
fn largest_filter(axes: &[Var], reduced: &[Var], weights: &Expr) -> Option<f64> {
    let (data, at) = weights_in(weights)?;
    let sizes = Tensor::new(Elem::I32, data.shape(), (0..data.len()).map(|n| data.integer(n).abs()));
    (data.elem().bits() <= 8)
        .then(|| constant_sums(axes, reduced, &Value::constant(sizes).at(at)))?
        .map(|sums| sums.largest())
}

/// A bound on the magnitude of a sum. With 16 bits, only the weights themselves can show that it fits.
fn reach(axes: &[Var], reduced: &[Var], factors: &[Centred]) -> f64 {
    let span = |factor: &Centred| 2f64.powi(factor.bytes.elem().bits() as i32) - 1.0;
    let by_type =
        Index::product(&Var::extents(reduced)).range().max as f64 * factors.iter().map(span).product::<f64>();
    let by_weights = |data: &Centred, weights: &Centred| {
        (data.bytes.elem().bytes() == 2 && weights.zero_point.is(0.0) && weights.bytes.elem().is_signed_int())
            .then(|| Some(span(data) * largest_filter(axes, reduced, &weights.bytes)?))?
    };
    if let [a, b] = factors {
        by_weights(a, b).or_else(|| by_weights(b, a)).unwrap_or(by_type)
    } else {
        by_type
    }
}

/// Constant weights of four bits as signed ones. A zero point of 8 becomes 0.
fn as_nibbles(weights: &Centred) -> Option<Centred> {
    let (data, at) = weights_in(&weights.bytes).filter(|(data, _)| data.elem().bits() == 4)?;
    let offset = if data.elem() == Elem::U4 { 8 } else { 0 };
    let signed = Tensor::new(Elem::I4, data.shape(), data.iter().map(|weight| weight.to_i64() - offset));
    let zero_point = Some((weights.zero() - offset).cast(Elem::I8))
        .filter(|_| offset == 0 || weights.zero().int_range().is_some_and(|range| range.1 < 128))?;
    Some(Centred {
        guard: weights.guard.clone(),
        bytes: Value::constant(signed).at(at).cast(Elem::I8),
        zero_point,
    })
}

fn widened(nibbles: &Centred) -> Centred {
    let (data, at) = weights_in(&nibbles.bytes).expect("nibbles are constant");
    Centred {
        bytes: Value::constant(Tensor::new(Elem::I8, data.shape(), data.iter())).at(at),
        ..nibbles.clone()
    }
}

/// The one value of a load from a constant whose elements are all equal.
fn uniform(load: &Expr) -> Option<Expr> {
    let (data, _) = weights_in(load).filter(|(data, _)| !data.is_empty())?;
    data.iter().all(|element| element == data.get(0)).then(|| data.get(0).cast(load.elem()).into())
}

/// Unsigned constant weights as signed ones, which the kernels take. A zero point of 128 becomes 0.
fn symmetric(weights: &Centred) -> Option<Centred> {
    let (value, at) = weights.bytes.as_load()?;
    let data = value.data().filter(|data| data.elem() == Elem::U8)?;
    let flipped: Vec<u8> = data.bytes().iter().map(|byte| byte ^ 0x80).collect();
    Some(Centred {
        guard: weights.guard.clone(),
        bytes: Value::constant(Tensor::from_bytes(Elem::I8, data.shape().to_vec(), flipped)?).at(at),
        zero_point: (weights.zero() - 128).cast(Elem::I8),
    })
}

/// Constant weights less their zero point, if that is not 0 already.
fn in_words(weights: &Centred) -> Option<Centred> {
    let ((value, at), zero) =
        (weights.bytes.as_load()?, weights.zero_point.as_const().filter(|zero| zero.is_true())?);
    let centred = value.data()?.iter().map(|byte| byte.to_i64() - zero.to_i64());
    let bytes = Value::constant(Tensor::new(Elem::I16, value.data()?.shape(), centred)).at(at);
    Some(Centred { guard: weights.guard.clone(), bytes, zero_point: Expr::zero(Elem::I16) })
}

/// Sums weights at affine subscripts directly, as large models have too many for the interpreter.
fn constant_sums(axes: &[Var], reduced: &[Var], term: &Expr) -> Option<super::Table> {
    let (data, at) = weights_in(term)?;
    let value = Some(Value::constant(data.clone())).filter(|value| value.holds(at).is(1.0))?;
    let position = Index::flatten(at, value.shape());
    let axes: Vec<Var> = axes.iter().filter(|axis| position.uses(axis)).cloned().collect();
    let is_modest = |axes: &[Var]| {
        Index::product(&Var::extents(axes))
            .as_usize()
            .is_some_and(|count| (1..=super::LARGEST_TABLE).contains(&count))
    };
    let (starts, steps) =
        (is_modest(&axes) && is_modest(reduced)).then(|| position.starts_and_steps(&axes, reduced))??;
    let total =
        |start: &i64| steps.iter().map(|step| data.integer((start + step) as usize)).sum::<i64>() as i32;
    Some(super::Table { values: starts.iter().map(|start| total(start).into()).collect(), axes })
}

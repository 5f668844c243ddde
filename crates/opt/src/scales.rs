//! Moves a constant scale after a contraction into its weights, which is how BatchNormalization disappears.

use crate::magnitudes::magnitudes;
use crate::uses::{Uses, as_contraction, reads_only_constants, replace_nodes};
use kilnc_ir::{BinaryOp, Builder, Compute, Expr, ExprKind, Index, NodeKind, Program, Rewriter, Var};
use std::collections::HashMap;

/// `sum(data * weight) + bias`, where the weight and the bias read only constants.
#[derive(Clone)]
struct Affine {
    axes: Vec<Var>,
    data: Expr,
    weight: Expr,
    bias: Option<Expr>,
    /// Whether a step was absorbed that the plain form would not have had.
    is_improved: bool,
}

/// The new weights are left as nodes for `fold_constants`.
pub fn fold_scales_into_weights(program: &mut Program) {
    let uses = Uses::of(program);
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut builder = Builder::default();
        if let NodeKind::Compute(Compute { results, .. }) = &mut node.kind
            && let [result] = &mut results[..]
            && let Some((whole, affine)) =
                longest_affine(result, &uses).filter(|(_, affine)| affine.is_improved)
        {
            let term = &affine.data * tabulated(&mut builder, &affine.weight);
            let sum = term.reduced_over(BinaryOp::Add, affine.axes);
            let mut rewriter = Rewriter::default();
            rewriter.set_expr(
                &whole,
                affine.bias.map_or(sum.clone(), |bias| sum + tabulated(&mut builder, &bias)),
            );
            *result = rewriter.expr(result);
        }
        builder.into_nodes().into_iter().chain([node]).collect()
    });
}

/// Climbs from a contraction through the constant steps that are each the only user of the one before.
fn longest_affine(result: &Expr, uses: &Uses) -> Option<(Expr, Affine)> {
    let parts = result.all();
    let mut parents: HashMap<Expr, Vec<&Expr>> = HashMap::new();
    for part in &parts {
        part.children().into_iter().for_each(|child| parents.entry(child).or_default().push(part));
    }
    let (mut whole, mut affine) = parts.iter().find_map(|part| Some((part, contraction(part, uses)?)))?;
    while let Some(&[parent]) = parents.get(whole).map(Vec::as_slice)
        && let Some(absorbed) = affine.absorbing(parent, whole)
    {
        (whole, affine) = (parent, absorbed);
    }
    Some((whole.clone(), affine))
}

fn contraction(expr: &Expr, uses: &Uses) -> Option<Affine> {
    let ExprKind::Reduce(reduction, _) = expr.kind() else { return None };
    let (a, b) = as_contraction(reduction)
        .filter(|_| expr.elem().is_float() && reduction.accumulators[0].initial.is(0.0))?;
    let is_weight = |factor: &Expr| {
        factor.as_load().is_some_and(|(value, _)| {
            let points = Index::product(factor.free_vars().iter().map(Var::extent));
            uses.is_loaded_once(value) && points.is_at_most(&value.count()) && is_tabulable(factor)
        })
    };
    let (data, weight) = [(a, b), (b, a)].into_iter().find(|(_, weight)| is_weight(weight))?;
    Some(Affine {
        axes: reduction.axes.clone(),
        data: data.clone(),
        weight: weight.clone(),
        bias: None,
        is_improved: false,
    })
}

/// Whether the expression can be computed ahead at every value of its variables.
pub fn is_tabulable(expr: &Expr) -> bool {
    let is_safe = |part: &Expr| part.as_load().is_none_or(|(value, at)| value.holds(at).is(1.0));
    reads_only_constants(expr)
        && expr.all().iter().all(is_safe)
        && expr.free_vars().iter().all(|v| v.extent().as_const().is_some())
}

/// A sum with weights, scales and biases up to this overflows only on inputs within this factor of overflowing.
const LARGEST_ORDINARY: f64 = 1e9;

/// Whether a factor can move across the sum. It changes what the terms may reach, and so where they overflow or
/// lose bits to underflow.
fn is_ordinary_scale(scale: &Expr, weight: &Expr) -> bool {
    let Some(((least_scale, most_scale), (least, most))) = magnitudes(scale).zip(magnitudes(weight)) else {
        return false;
    };
    least * least_scale >= f32::MIN_POSITIVE.into() && most_scale.max(most * most_scale) <= LARGEST_ORDINARY
}

impl Affine {
    fn absorbing(&self, step: &Expr, inner: &Expr) -> Option<Affine> {
        let ExprKind::Binary(op, a, b) = step.kind() else { return None };
        let other = if a == inner { b } else { a };
        let per_channel = other.free_vars().iter().all(|var| self.weight.uses(var));
        if !is_tabulable(other) || !per_channel {
            return None;
        }
        let mut next = Affine { is_improved: true, ..self.clone() };
        match (op, &self.bias) {
            (BinaryOp::Add, None) => (next.bias, next.is_improved) = (Some(other.clone()), self.is_improved),
            (BinaryOp::Add, Some(bias)) => next.bias = Some(bias + other),
            (BinaryOp::Sub, Some(bias)) if a == inner => next.bias = Some(bias - other),
            (BinaryOp::Sub, None) if a == inner => next.bias = Some(-other),
            (BinaryOp::Mul, _) if is_ordinary_scale(other, &self.weight) => {
                (next.weight, next.bias) =
                    (&self.weight * other, self.bias.as_ref().map(|bias| bias * other));
            }
            _ => return None,
        }
        let is_ordinary = |bias: &Expr| magnitudes(bias).is_some_and(|(_, most)| most <= LARGEST_ORDINARY);
        (!next.is_improved || next.bias.as_ref().is_none_or(is_ordinary)).then_some(next)
    }
}

/// A load from a new tensor that holds the expression at every value of its variables.
fn tabulated(builder: &mut Builder, expr: &Expr) -> Expr {
    if expr.as_load().is_some() || expr.as_const().is_some() {
        return expr.clone();
    }
    let axes = expr.free_vars();
    let at = Var::indices(&axes);
    builder.add_compute(Compute { axes, results: vec![expr.clone()] })[0].at(&at)
}

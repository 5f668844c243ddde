//! Moves a constant scale after a contraction into its weights, which is how BatchNormalization disappears.

use crate::magnitudes::magnitudes;
use crate::uses::{Uses, point_count, reads_only_constants, replace_nodes, replaced};
use kilnc_ir::{BinaryOp, Builder, Compute, Contraction, Expr, ExprKind, NodeKind, Program, Var};
use std::collections::HashMap;

/// `sum(data * weight) + bias`, where the weight and the bias read only constants.
#[derive(Clone)]
struct Affine {
    axes: Vec<Var>,
    data: Expr,
    weight: Expr,
    bias: Option<Expr>,
    /// Whether a scale or a second bias was absorbed, so that the rewrite saves work.
    is_improved: bool,
}

/// The new weights are left as nodes for `fold_constants`.
pub fn fold_scales_into_weights(program: &mut Program) {
    let uses = Uses::of(program);
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut builder = Builder::default();
        if let NodeKind::Compute(Compute { results, .. }) = &mut node.kind
            && let [result] = &mut results[..]
            && let Some((whole, affine)) = longest_affine(result, &uses)
            && affine.is_improved
        {
            let term = &affine.data * tabulated(&mut builder, &affine.weight);
            let mut sum = term.reduced_over(BinaryOp::Add, affine.axes);
            if let Some(bias) = &affine.bias {
                sum = sum + tabulated(&mut builder, bias);
            }
            *result = replaced(result, &whole, &sum);
        }
        builder.into_nodes().into_iter().chain([node]).collect()
    });
}

/// Climbs from a contraction through the constant steps that are each the only user of the one before.
fn longest_affine(result: &Expr, uses: &Uses) -> Option<(Expr, Affine)> {
    let parts = result.all();
    let mut parents: HashMap<Expr, Vec<&Expr>> = HashMap::new();
    for part in &parts {
        for child in part.children() {
            parents.entry(child).or_default().push(part);
        }
    }
    let (mut whole, mut affine) = parts.iter().find_map(|part| Some((part, bare_affine(part, uses)?)))?;
    while let Some(&[parent]) = parents.get(whole).map(Vec::as_slice)
        && let Some(absorbed) = affine.absorbing(parent, whole)
    {
        whole = parent;
        affine = absorbed;
    }
    Some((whole.clone(), affine))
}

/// A float contraction whose weights nothing else reads, with no step absorbed yet.
fn bare_affine(expr: &Expr, uses: &Uses) -> Option<Affine> {
    let contraction = Contraction::of_sum(expr).ok()?;
    if !contraction.elem().is_float() {
        return None;
    }
    let can_be_scaled = |factor: &Expr| {
        let Some((value, _)) = factor.as_load() else { return false };
        let would_not_grow = point_count(&factor.free_vars()).is_at_most(&value.count());
        uses.is_loaded_once(value) && would_not_grow && is_tabulable(factor)
    };
    let (data, weight) = contraction.readings().into_iter().find(|(_, weight)| can_be_scaled(weight))?;
    let axes = contraction.axes.to_vec();
    Some(Affine { axes, data: data.clone(), weight: weight.clone(), bias: None, is_improved: false })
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
    let Some((least_scale, most_scale)) = magnitudes(scale) else { return false };
    let Some((least, most)) = magnitudes(weight) else { return false };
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
            (BinaryOp::Add, None) => {
                // The plain form has one bias too.
                next.bias = Some(other.clone());
                next.is_improved = self.is_improved;
            }
            (BinaryOp::Add, Some(bias)) => next.bias = Some(bias + other),
            (BinaryOp::Sub, Some(bias)) if a == inner => next.bias = Some(bias - other),
            (BinaryOp::Sub, None) if a == inner => next.bias = Some(-other),
            (BinaryOp::Mul, _) if is_ordinary_scale(other, &self.weight) => {
                next.weight = &self.weight * other;
                next.bias = self.bias.as_ref().map(|bias| bias * other);
            }
            _ => return None,
        }
        let is_ordinary = |bias: &Expr| magnitudes(bias).is_some_and(|(_, most)| most <= LARGEST_ORDINARY);
        if next.is_improved && !next.bias.as_ref().is_none_or(is_ordinary) {
            return None;
        }
        Some(next)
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

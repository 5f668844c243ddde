//! The pass `guard-padding`. A window over a narrowly padded copy reads the original under a guard, so that the copy
//! takes no memory.
//!
//! `fuse` does that for a border of zeros. This takes any other, such as the zero point of a quantised tensor.

use crate::fuse::narrow_padding;
use crate::uses::{Uses, has_reduction, replace_nodes, replaced};
use kilnc_ir::{BinaryOp, Builder, Contraction, Elem, Expr, ExprKind, Node, Program, Rewriter, Value, Var};
use std::collections::HashMap;

pub fn read_padding_under_guards(program: &mut Program) {
    let uses = Uses::of(program);
    let mut paddings: HashMap<Value, Node> = HashMap::new();
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let (Some(compute), [output]) = (node.as_compute(), &node.outputs[..]) else {
            return vec![node];
        };
        let result = compute.results[0].clone();
        if narrow_padding(&result).is_some() && uses.is_loaded_once(output) {
            paddings.insert(output.clone(), node.clone());
        }
        if !has_reduction(&result) {
            return vec![node];
        }
        let mut builder = Builder::default();
        builder.set_origins(node.origins.clone());
        let mut rewriter = Rewriter::default();
        let parts = result.all();
        for load in &parts {
            let Some((value, at)) = load.as_load() else { continue };
            let Some(padding) = paddings.get(value) else { continue };
            let padded = padding.as_compute().expect("a padding is a Compute").result_at(0, at);
            let mut sums = parts.iter().filter(|part| part.contains(load));
            match sums.find_map(|sum| Some((sum, without_border(&mut builder, sum, load, &padded)?))) {
                Some((sum, shorter)) => rewriter.set_expr(sum, shorter),
                None => rewriter.set_expr(load, padded),
            }
            node.add_origins(&padding.origins);
        }
        rewriter.own_parts(&mut node);
        builder.into_nodes().into_iter().chain([node]).collect()
    });
}

/// A sum of integer products that skips the border, which is the form that schedules are quick on.
///
/// With `b` for the operand in the border, `sum(x * w)` is `sum((x - b) * w) + b * sum(w)`. The first has no terms in the
/// border, and the second is a constant.
fn without_border(builder: &mut Builder, sum: &Expr, load: &Expr, padded: &Expr) -> Option<Expr> {
    let ExprKind::Select(is_inside, element, border) = padded.kind() else { return None };
    let product = Contraction::of_sum(sum).ok()?;
    let weighted = product.weighted().ok()?;
    if product.elem() != Elem::I32 || !product.axes.iter().all(|axis| axis.extent().as_const().is_some()) {
        return None;
    }
    // The layer may have padding of its own, around the copy's.
    let (own_guard, operand) = match weighted.operand.kind() {
        ExprKind::Select(guard, operand, zero) if zero.is(0.0) && !guard.contains(load) => {
            (guard.clone(), operand)
        }
        _ => (true.into(), weighted.operand),
    };
    let in_border = replaced(operand, load, border);
    let is_zero_in_border = in_border.is(0.0);
    if in_border.as_const().is_none() || !(is_zero_in_border || own_guard.is(1.0)) {
        return None;
    }
    let weight = weighted.weights.cast(Elem::I32);
    let shifted = replaced(operand, load, element) - &in_border;
    let term = own_guard.select(is_inside.select(shifted, 0), 0) * &weight;
    let inner = term.reduced_over(BinaryOp::Add, product.axes.to_vec());
    if is_zero_in_border {
        return Some(inner);
    }

    let total = (weight * in_border).reduced_over(BinaryOp::Add, product.axes.to_vec());
    let channels = total.free_vars();
    // The totals are computed outside any guard that stands around the sum.
    let (weights, at) = weighted.weights.as_load()?;
    if !weights.holds(at).is(1.0) || !channels.iter().all(|axis| axis.extent().as_const().is_some()) {
        return None;
    }
    let totals = builder
        .compute(Elem::I32, &Var::extents(&channels), |at| Rewriter::binding(&channels, at).expr(&total));
    Some(inner + totals.at(&Var::indices(&channels)))
}

//! Moves a constant scale from a cache to the other factor of its product. Exporters scale the keys before attention,
//! which would copy them all for each token.

use crate::uses::{as_contraction, reductions_in, replace_nodes};
use kilnc_ir::{BinaryOp, Compute, Expr, Program, Rewriter, Value};
use std::collections::{HashMap, HashSet};

/// A scale from this up to 1 cannot make the other factor overflow, nor lose more than the last bits of subnormals.
const LEAST_SCALE: f64 = 1.0 / 64.0;

pub fn unscale_caches(program: &mut Program) {
    let caches: HashSet<Value> = program
        .states
        .iter()
        .filter(|state| state.initial.is_none())
        .map(|state| state.after.clone())
        .collect();
    let parts = |scaled: &Expr| {
        let (view, scale) = scaled.as_binary(BinaryOp::Mul)?;
        let is_modest = (LEAST_SCALE..=1.0).contains(&scale.as_const()?.to_f64().abs());
        (is_modest && caches.contains(view.as_load()?.0)).then(|| (view.clone(), scale.clone()))
    };
    let mut scaled = HashMap::<Value, Compute>::new();
    replace_nodes(&mut program.nodes, &mut |mut node| {
        for sum in node.own_exprs().iter().filter(|_| !scaled.is_empty()).flat_map(reductions_in) {
            let Some((other, keys)) = as_contraction(&sum) else { continue };
            let definition = keys.as_load().and_then(|(value, at)| Some(scaled.get(value)?.result_at(0, at)));
            if let Some((view, scale)) = definition.as_ref().and_then(parts) {
                let mut rewriter = Rewriter::default();
                rewriter.set_expr(&(other * keys), other * scale * view);
                rewriter.own_parts(&mut node);
            }
        }
        let compute = node
            .as_compute()
            .filter(|compute| compute.results.len() == 1 && parts(&compute.results[0]).is_some());
        scaled.extend(compute.map(|compute| (node.outputs[0].clone(), compute.clone())));
        vec![node]
    });
}

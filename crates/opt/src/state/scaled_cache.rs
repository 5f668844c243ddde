//! Moves a constant scale from a cache to the other factor of its product. Exporters scale the keys before attention,
//! which would copy them all for each token.

use crate::uses::{reductions_in, replace_nodes};
use kilnc_ir::{BinaryOp, Compute, Contraction, Expr, Program, Rewriter, Value};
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
    let as_scaled_cache = |scaled: &Expr| {
        let (view, scale) = scaled.as_binary(BinaryOp::Mul)?;
        let is_modest = (LEAST_SCALE..=1.0).contains(&scale.as_const()?.to_f64().abs());
        let (tensor, _) = view.as_load()?;
        if !is_modest || !caches.contains(tensor) {
            return None;
        }
        Some((view.clone(), scale.clone()))
    };
    if caches.is_empty() {
        return;
    }
    let mut scaled = HashMap::<Value, Compute>::new();
    replace_nodes(&mut program.nodes, &mut |mut node| {
        for sum in node.own_exprs().iter().flat_map(reductions_in) {
            let Ok(Contraction { left: other, right: keys, .. }) = Contraction::of(&sum) else { continue };
            let definition = keys.as_load().and_then(|(value, at)| Some(scaled.get(value)?.result_at(0, at)));
            if let Some((view, scale)) = definition.as_ref().and_then(as_scaled_cache) {
                let mut rewriter = Rewriter::default();
                rewriter.set_expr(&(other * keys), other * scale * view);
                rewriter.own_parts(&mut node);
            }
        }
        if let Some(compute) = node.as_compute()
            && let [result] = &compute.results[..]
            && as_scaled_cache(result).is_some()
        {
            scaled.insert(node.outputs[0].clone(), compute.clone());
        }
        vec![node]
    });
}

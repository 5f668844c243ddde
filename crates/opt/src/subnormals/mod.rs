//! Flushes subnormal weights to zero. Training leaves them where it has switched a weight off, and some processors
//! take a hundred cycles for each product with one.

mod guarded;

pub use guarded::flush_under_guard;

use crate::uses::{reductions_in, replace_nodes};
use kilnc_ir::{Contraction, Elem, Program, Rewriter, Tensor, Value};
use std::collections::HashMap;

/// Flushes them all, which changes results that are tiny, and those of inputs that are huge or infinite.
///
/// Gives the number of weights. A constant that is also read in another way keeps its values there.
pub fn flush(program: &mut Program) -> usize {
    let mut flushed = HashMap::<Value, Option<Value>>::new();
    let mut count = 0;
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut rewriter = Rewriter::default();
        let mut is_changed = false;
        for reduction in node.own_exprs().iter().flat_map(reductions_in) {
            let Ok(contraction) = Contraction::of(&reduction) else { continue };
            for factor in contraction.factors() {
                let Some((weights, at)) = factor.as_load() else { continue };
                if let Some(new) =
                    flushed.entry(weights.clone()).or_insert_with(|| without_subnormals(weights, &mut count))
                {
                    rewriter.set_expr(factor, new.at(at));
                    is_changed = true;
                }
            }
        }
        if is_changed {
            rewriter.own_parts(&mut node);
        }
        vec![node]
    });
    count
}

/// The elements of an `F32` tensor.
fn floats(data: &Tensor) -> impl Iterator<Item = f32> {
    data.bytes().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

fn count_subnormals(data: &Tensor) -> usize {
    if data.elem() != Elem::F32 {
        return 0;
    }
    floats(data).filter(|weight| weight.is_subnormal()).count()
}

fn without_subnormals(weights: &Value, count: &mut usize) -> Option<Value> {
    let data = weights.data()?;
    let found = count_subnormals(data);
    if found == 0 {
        return None;
    }
    *count += found;
    let kept = floats(data).map(|weight| if weight.is_subnormal() { 0f32.copysign(weight) } else { weight });
    let bytes: Vec<u8> = kept.flat_map(f32::to_le_bytes).collect();
    Tensor::from_bytes(Elem::F32, data.shape().to_vec(), bytes).map(Value::constant)
}

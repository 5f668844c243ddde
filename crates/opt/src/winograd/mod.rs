//! Rewrites a convolution with three-tap windows as a transform of its input, one product per point of the
//! transform, and a transform back. Each transform gives a patch of outputs. The steps run a slab of patches at a
//! time, so that they meet in the cache.
//!
//! On integers it is exact, and is used where the products are of 16-bit words anyway. Where that depends on the
//! processor, the program keeps both forms.

mod budget;
mod pattern;
mod plan;
mod slab;
mod transform;
mod weights;

use crate::Options;
use crate::input_guard;
use crate::uses::replace_nodes;
use kilnc_ir::{Builder, Expr, Index, Node, Program, Value};
use plan::WinogradPlan;
use slab::Slab;

/// The transforms gain less than a factor of a million, so below this and the largest weight nothing overflows.
const LARGEST_INPUT_SUM: f64 = 1e22;

pub fn rewrite_convolutions(program: &mut Program, options: &Options) {
    let plans = budget::choose_plans(program, options);
    replace_nodes(&mut program.nodes, &mut |node| {
        if let [output] = &node.outputs[..]
            && let Some(plan) = plans.get(output)
            && let Some(nodes) = rewritten(&node, plan, options)
        {
            return nodes;
        }
        vec![node]
    });
}

fn rewritten(node: &Node, plan: &WinogradPlan, options: &Options) -> Option<Vec<Node>> {
    let conv = &plan.conv;
    let weights = weights::transformed(conv, plan.transform)?;
    let output = &node.outputs[0];
    let mut builder = Builder::default();
    builder.set_origins(node.origins.clone());
    let keeps_both_forms = conv.is_integer() && options.may_lack_byte_dot;
    let mut plain_arm = None;
    if keeps_both_forms {
        builder.begin_region();
        let results = builder.add_compute(plan.compute.clone());
        plain_arm = Some(builder.end_region(results));
        builder.begin_region();
    }
    let mut is_ordinary = None;
    if !conv.is_integer() {
        let outer_rank = conv.windows[0].subscript + 1;
        is_ordinary = Some(input_guard::is_ordinary(&mut builder, &conv.data, outer_rank, LARGEST_INPUT_SUM));
    }
    let rows = plan.slab_rows(options);
    let transformed = if rows == plan.patch_rows() {
        let writes = Slab { plan, first_row: 0.into(), rows }.build(&mut builder, &weights);
        builder.assemble(output.elem(), output.shape(), writes)
    } else {
        let unwritten = builder.assemble(output.elem(), output.shape(), Vec::new());
        let body = |builder: &mut Builder, step: &Index, carried: &[Value]| {
            let first_row = step * &rows;
            // The last slab of an open number of rows may be short.
            let is_whole = plan.patch_rows().is_multiple_of(&rows);
            let rows =
                if is_whole { rows.clone() } else { (plan.patch_rows() - &first_row).clamped(0, &rows) };
            let writes = Slab { plan, first_row, rows }.build(builder, &weights);
            vec![builder.update(&carried[0], writes)]
        };
        builder.repeat(plan.patch_rows().div_ceil(&rows), &[unwritten], body).ok()?.remove(0)
    };
    // The transforms would spread an infinity or a NaN over its whole patch, so then the plain form runs too.
    if let Some(is_ordinary) = is_ordinary {
        input_guard::recompute_unless(&mut builder, is_ordinary, &transformed, &plan.compute);
    }
    if let Some(plain_arm) = plain_arm {
        let transformed_arm = builder.end_region(vec![transformed]);
        builder.branch(Expr::has_byte_dot(), plain_arm, transformed_arm).ok()?;
    }
    let mut nodes = builder.into_nodes();
    nodes.last_mut()?.outputs = node.outputs.clone();
    Some(nodes)
}

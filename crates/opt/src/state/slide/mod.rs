//! The pass `slide`, which `--stream` asks for. From a model on whole windows, it derives
//! the one that computes only what a hop changes.
//!
//! A layer whose results only shift computes its new rows, and again those that padding touches. The rows between
//! come from a ring, which holds as many as its readers look back. Any other layer is computed whole.

mod layer;
mod plan;
mod rewrite;
mod ring;

use crate::uses::{is_always_evaluated, is_reduction};
use kilnc_ir::{
    Compute, Node, NodeKind, Origin, Port, Program, Rewriter, State, StateKind, Tensor, Value, Var,
};
use layer::{Sliding, SlidingLayer, Slidings};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Default)]
pub struct SlideReport {
    /// The number of layers that compute only what a hop changes.
    pub layers: usize,
    pub whole: Vec<WholeLayer>,
}

#[derive(Clone)]
pub struct WholeLayer {
    pub origins: Vec<Origin>,
    /// `None` if it reads no sliding tensor, only the results of other such layers.
    pub cause: Option<String>,
}

pub fn slide_windows(program: &mut Program) -> SlideReport {
    let mut slidings = Slidings::new();
    let mut windows = HashMap::new();
    for State { name, kind, after, initial, .. } in &program.states {
        let &StateKind::Window { axis, hop } = kind else { continue };
        let Some(zero) = initial else { continue };
        let Some(mut shape) = after.static_shape() else { continue };
        if shape.contains(&0) {
            continue;
        }
        let steady = 0..shape[axis] as i64;
        shape[axis] = 1;
        let at_rest =
            Value::constant(Tensor::new(after.elem(), &shape, vec![zero.get(0); shape.iter().product()]));
        slidings.insert(after.clone(), Sliding { axis, shift: hop as i64, steady, at_rest });
        if let Some(port) = program.inputs.iter().find(|port| port.name == *name) {
            windows.insert(after.clone(), port.clone());
        }
    }
    if windows.is_empty() {
        return SlideReport::default();
    }
    let (layers, report) = find_layers(&mut program.nodes, &mut slidings, &windows);

    // A window's own state gives way to a ring. It stays listed, with no elements.
    let is_replaced = |state: &&mut State| {
        matches!(state.kind, StateKind::Window { .. }) && windows.contains_key(&state.after)
    };
    for state in program.states.iter_mut().filter(is_replaced) {
        state.before = Value::new(state.before.elem(), &[0.into()]);
        state.after = state.before.clone();
    }
    rewrite::rewrite_layers(program, slidings, &layers, &windows);
    report
}

/// For each node, the layer that it is, if it slides. A node of which only the reduction slides is split in two.
fn find_layers(
    nodes: &mut Vec<Node>,
    slidings: &mut Slidings,
    windows: &HashMap<Value, Port>,
) -> (Vec<Option<SlidingLayer>>, SlideReport) {
    let mut layers = Vec::new();
    let mut report = SlideReport::default();
    let mut computed_whole = HashSet::new();
    let mut pending = Vec::from_iter(std::mem::take(nodes).into_iter().rev());
    while let Some(node) = pending.pop() {
        let reads = node.reads();
        let mut sliding_layer = None;
        let mut cause = None;
        if reads.iter().any(|read| slidings.contains_key(read)) {
            match as_sliding(&node, slidings) {
                Ok((layer, sliding)) => {
                    slidings.insert(layer.output.clone(), sliding);
                    sliding_layer = Some(layer);
                }
                Err(why) => cause = Some(why),
            }
        }
        if cause.is_some()
            && let Some([sum, rest]) = unfused(&node)
            && as_sliding(&sum, slidings).is_ok()
        {
            pending.extend([rest, sum]);
            continue;
        }
        let is_window = node.outputs.iter().any(|output| windows.contains_key(output));
        let follows_whole_layer = !is_window && reads.iter().any(|read| computed_whole.contains(read));
        if sliding_layer.is_some() {
            report.layers += 1;
        } else if cause.is_some() || follows_whole_layer {
            computed_whole.extend(node.outputs.iter().cloned());
            let origins = node.origins.iter().map(|origin| Origin::clone(origin)).collect();
            report.whole.push(WholeLayer { origins, cause });
        }
        layers.push(sliding_layer);
        nodes.push(node);
    }
    (layers, report)
}

fn as_sliding(node: &Node, slidings: &Slidings) -> Result<(SlidingLayer, Sliding), String> {
    let layer = SlidingLayer::of(node).ok_or("it has steps of its own, or a size that is open")?;
    let sliding = layer.sliding(slidings)?;
    Ok((layer, sliding))
}

/// A node's reduction, and what follows it. The first may slide where the second does not, as before a table of
/// positions.
fn unfused(node: &Node) -> Option<[Node; 2]> {
    let Compute { axes, results } = node.as_compute()?;
    let [result] = &results[..] else { return None };
    let sum = result.all().into_iter().find(is_reduction)?;
    if sum == *result || !is_always_evaluated(result, &sum) {
        return None;
    }
    let stored = Value::new(sum.elem(), node.outputs[0].shape());
    let mut rest = node.clone();
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(&sum, stored.at(&Var::indices(axes)));
    rewriter.own_parts(&mut rest);
    // Which of the model's nodes is which is no longer known, but the last is not the reduction's.
    let mut origins = node.origins.clone();
    rest.origins = origins.split_off(origins.len().saturating_sub(1));
    let kind = NodeKind::Compute(Compute { axes: axes.clone(), results: vec![sum.clone()] });
    Some([Node { kind, outputs: vec![stored], defines: Vec::new(), origins }, rest])
}

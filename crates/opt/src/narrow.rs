//! Computes only one position along an axis where nothing reads another.
//!
//! A classifier reads only the class token of its last layer, and a prompt needs only its last row of logits.

use crate::rows::with_row;
use kilnc_ir::{Compute, Expr, Index, Node, NodeKind, Program, Rewriter, Value, Var};
use std::collections::{HashMap, HashSet};

/// For each axis of a tensor, the subscript of all its loads so far, if they have one and it does not vary.
type Positions = Vec<Option<Index>>;

pub fn compute_only_what_is_read(program: &mut Program) {
    let mut whole: HashSet<Value> = program.output_values().into_iter().collect();
    let mut read_at: HashMap<Value, Positions> = HashMap::new();
    let mut narrowed: HashMap<Value, (Value, Positions)> = HashMap::new();
    // Going backwards, a node that has been narrowed lets its operands follow.
    for node in program.nodes.iter_mut().rev() {
        if let [output] = &node.outputs[..]
            && !whole.contains(output)
            && let Some(positions) = read_at.remove(output)
            && let Some(narrow) = narrow_node(node, &positions)
        {
            narrowed.insert(output.clone(), (narrow.outputs[0].clone(), positions));
            *node = narrow;
        }
        if node.regions().is_empty() {
            whole.extend(node.whole_operands());
            note_loads(node, &mut read_at);
        } else {
            whole.extend(node.reads());
        }
    }
    if narrowed.is_empty() {
        return;
    }
    let mut rewriter = Rewriter::default().on_load(|value, at| {
        let (narrow, positions) = narrowed.get(value)?;
        let subscript =
            |(at, position): (&Index, &Option<Index>)| if position.is_some() { 0.into() } else { at.clone() };
        Some(narrow.at(&Vec::from_iter(at.iter().zip(positions).map(subscript))))
    });
    for node in &mut program.nodes {
        rewriter.own_parts(node);
    }
}

fn note_loads(node: &Node, read_at: &mut HashMap<Value, Positions>) {
    for part in Expr::all_in(node.own_exprs()) {
        let Some((value, at)) = part.as_load() else { continue };
        let fixed = |(at, extent): (&Index, &Index)| {
            // The subscript must have its value before the tensor is computed.
            let is_known = at.symbols().iter().all(|size| extent.symbols().contains(size));
            if at.is_size() && is_known && extent.range().max > 1 { Some(at.clone()) } else { None }
        };
        let own = Vec::from_iter(at.iter().zip(value.shape()).map(fixed));
        let positions = read_at.entry(value.clone()).or_insert_with(|| own.clone());
        for (position, own) in positions.iter_mut().zip(own) {
            if *position != own {
                *position = None;
            }
        }
    }
}

fn narrow_node(node: &Node, positions: &Positions) -> Option<Node> {
    let compute = node.as_compute()?;
    if positions.iter().all(Option::is_none) {
        return None;
    }
    let mut shape = Var::extents(&compute.axes);
    for (axis, position) in positions.iter().enumerate() {
        if let Some(position) = position {
            shape = with_row(&shape, axis, rows_at(position, &shape[axis]));
        }
    }
    let axes = Var::over(&shape);
    let subscript =
        |(axis, position): (&Var, &Option<Index>)| position.clone().unwrap_or_else(|| axis.index());
    let results = vec![compute.result_at(0, &Vec::from_iter(axes.iter().zip(positions).map(subscript)))];
    let outputs = vec![Value::new(node.outputs[0].elem(), &shape)];
    Some(Node { kind: NodeKind::Compute(Compute { axes, results }), outputs, ..node.clone() })
}

/// One, or none where the position is out of bounds: it is then never loaded, and must not be computed either.
fn rows_at(position: &Index, extent: &Index) -> Index {
    let is_last = *position == (extent - 1).greatest(0) || *position == extent - 1;
    if is_last || position.is(0) {
        return extent.least(1);
    }
    (position + 1).least(extent - position).clamped(0, 1)
}

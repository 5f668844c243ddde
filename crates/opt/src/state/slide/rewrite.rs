//! Replaces each sliding layer by its slabs and its ring, and sends the loads of its readers there.

use super::layer::{Sliding, SlidingLayer, Slidings, rewritten};
use super::plan::{RowPlan, common, holds, hull};
use super::ring::Ring;
use crate::rows::{Rows, loads_in, with_row};
use crate::uses::{nominal, point_count, reductions_in};
use kilnc_ir::{
    Builder, Compute, Elem, Expr, Index, Node, NodeKind, Port, Program, Rewriter, State, StateKind, Value,
    Var, Write,
};
use std::collections::{BTreeMap, HashMap, HashSet};

/// A reader that uses each element this often, or whose rows are shorter than a vector or two, gets a copy of its
/// rows in order. Another reads them where they lie.
const FEWEST_USES_FOR_A_COPY: f64 = 3.0;
const SHORTEST_DIRECT_ROW: f64 = 16.0;

/// `layers` has an entry for each node, and `windows` gives the port that brings each window's new rows.
pub fn rewrite_layers(
    program: &mut Program,
    slidings: Slidings,
    layers: &[Option<SlidingLayer>],
    windows: &HashMap<Value, Port>,
) {
    let mut slider = Slider { slidings, ..Slider::default() };
    let (plans, whole) = slider.plan(program, layers, windows);
    for (node, layer) in program.nodes.iter().zip(layers) {
        slider.builder.set_origins(node.origins.clone());
        if let Some(output) = node.outputs.first()
            && let Some(plan) = plans.get(output)
        {
            slider.slide(node, plan, layer.as_ref(), windows.get(output));
            if whole.contains(output) {
                slider.restore(output);
            }
        } else {
            slider.compute_whole(node.clone());
        }
    }
    program.nodes = [slider.start.into_nodes(), slider.builder.into_nodes()].concat();
    program.states.extend(slider.states);
}

#[derive(Default)]
struct Slider {
    slidings: Slidings,
    /// The nodes that find the rings' positions, which run before all others.
    start: Builder,
    builder: Builder,
    states: Vec<State>,
    /// The position of each ring in this call. Rings of one length and shift share it.
    positions: HashMap<(i64, i64), Index>,
    /// The slabs of each sliding tensor that this call has made so far.
    slabs: HashMap<Value, Vec<(Rows, Value)>>,
    rings: HashMap<Value, Ring>,
}

/// Whether the node reads tensors only by loads, in loops that a schedule is free to arrange.
fn is_comprehension(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Compute(_) | NodeKind::Update(kilnc_ir::Update { base: None, .. }))
}

fn own_loads(node: &Node) -> Vec<(Value, Vec<Index>)> {
    let parts = Expr::all_in(node.own_exprs());
    parts.iter().filter_map(Expr::as_load).map(|(value, at)| (value.clone(), at.to_vec())).collect()
}

impl Slider {
    /// The rows of each sliding tensor that the loads may reach.
    fn needs(&self, loads: &[(Value, Vec<Index>)]) -> BTreeMap<Value, Rows> {
        let mut needs = BTreeMap::<Value, Rows>::new();
        for (value, at) in loads {
            let Some(Sliding { axis, .. }) = self.slidings.get(value) else { continue };
            let reach = at[*axis].range();
            let rows =
                common(&(reach.min..reach.max.saturating_add(1)), &(0..value.shape()[*axis].range().max));
            // A load that is out of bounds everywhere is never evaluated, but must still name a tensor.
            let rows = hull([rows].into_iter().chain(needs.get(value).cloned())).unwrap_or(0..1);
            needs.insert(value.clone(), rows);
        }
        needs
    }

    /// Plans each sliding tensor from what its readers need, last node first. Also gives the tensors that must exist
    /// whole.
    fn plan(
        &self,
        program: &Program,
        layers: &[Option<SlidingLayer>],
        windows: &HashMap<Value, Port>,
    ) -> (HashMap<Value, RowPlan>, HashSet<Value>) {
        let mut plans = HashMap::new();
        let mut needs = HashMap::<Value, Vec<Rows>>::new();
        let mut whole: HashSet<Value> = program.output_values().into_iter().collect();
        for (node, layer) in program.nodes.iter().zip(layers).rev() {
            let mut loads = Vec::new();
            if let Some((output, sliding)) =
                node.outputs.first().and_then(|output| self.slidings.get_key_value(output))
            {
                let mut own = needs.remove(output).unwrap_or_default();
                if whole.contains(output) {
                    own.push(0..output.shape()[sliding.axis].range().max);
                }
                let plan = if windows.contains_key(output) {
                    RowPlan::for_window(sliding, &own)
                } else {
                    RowPlan::for_layer(sliding, &own)
                };
                if let Some(layer) = layer {
                    for rows in &plan.slabs {
                        loads.push(loads_in(&layer.slab(sliding.axis, rows, &mut HashMap::new())));
                    }
                }
                plans.insert(output.clone(), plan);
            } else if is_comprehension(node) {
                loads.push(own_loads(node));
            } else {
                whole.extend(node.reads());
            }
            for (operand, rows) in loads.iter().flat_map(|loads| self.needs(loads)) {
                needs.entry(operand).or_default().push(rows);
            }
        }
        (plans, whole)
    }

    fn slide(&mut self, node: &Node, plan: &RowPlan, layer: Option<&SlidingLayer>, window: Option<&Port>) {
        let output = &node.outputs[0];
        let sliding = self.slidings[&node.outputs[0]].clone();
        let mut slabs = Vec::new();
        for rows in &plan.slabs {
            if let Some(port) = window {
                slabs.push((rows.clone(), port.buffers[0].value.clone()));
            }
            if let Some(layer) = layer {
                slabs.push((rows.clone(), self.compute_slab(layer, sliding.axis, rows)));
            }
        }
        if let Some(rows) = &plan.ring {
            let name = window
                .map(|port| &port.name)
                .or(node.origins.last().map(|origin| &origin.name))
                .cloned()
                .unwrap_or_default();
            let position = self.position(&name, rows.end - rows.start, sliding.shift);
            self.builder.set_origins(Vec::new());
            let (ring, state) = Ring::updated(&mut self.builder, &name, &sliding, rows, position, &slabs);
            self.rings.insert(output.clone(), ring);
            self.states.push(state);
        }
        self.slabs.insert(output.clone(), slabs);
    }

    /// The place of the first row in this call.
    fn position(&mut self, name: &str, length: i64, shift: i64) -> Index {
        let advance = || {
            let mut state = State::counter(name, StateKind::Position);
            let next = (state.before.at(&[]).to_index() + shift) % length;
            let position = self.start.kernel(|kernel| kernel.define(next, length - 1));
            state.after = self.start.compute(Elem::I32, &[], |_| (&position).into());
            self.states.push(state);
            position
        };
        self.positions.entry((length, shift)).or_insert_with(advance).clone()
    }

    fn compute_slab(&mut self, layer: &SlidingLayer, axis: usize, rows: &Rows) -> Value {
        let elem = layer.output.elem();
        let shape = with_row(layer.output.shape(), axis, rows.end - rows.start);
        let writes = layer.slab(axis, rows, &mut HashMap::new());
        let values = Vec::from_iter(writes.iter().map(|write| write.value.clone()));
        let mut relocated = self.relocator(&loads_in(&writes), &values, &Index::product(&shape));
        let writes = Vec::from_iter(writes.iter().map(|write| rewritten(write, &mut relocated)));
        drop(relocated);
        let slab = Value::new(elem, &shape);
        let kind = match &writes[..] {
            [Write { axes, guard, subscripts, value, .. }]
                if guard.is(1.0) && Var::extents(axes) == shape && *subscripts == Var::indices(axes) =>
            {
                NodeKind::Compute(Compute { axes: axes.clone(), results: vec![value.clone()] })
            }
            _ => NodeKind::Update(kilnc_ir::Update { base: None, writes }),
        };
        self.builder.push(kind, vec![slab.clone()], Vec::new());
        slab
    }

    fn compute_whole(&mut self, mut node: Node) {
        if is_comprehension(&node)
            && let Some(output) = node.outputs.first()
        {
            self.relocator(&own_loads(&node), &node.own_exprs(), &output.count()).own_parts(&mut node);
        }
        self.builder.push(node.kind, node.outputs, node.defines);
    }

    /// Defines the tensor itself, for readers that take it as it is.
    fn restore(&mut self, value: &Value) {
        let axes = Var::over(value.shape());
        let results = vec![value.at(&Var::indices(&axes))];
        let node = Node {
            kind: NodeKind::Compute(Compute { axes, results }),
            outputs: vec![value.clone()],
            defines: Vec::new(),
            origins: Vec::new(),
        };
        self.builder.set_origins(Vec::new());
        self.compute_whole(node);
    }

    /// Sends the loads of sliding tensors to where their rows are. The `roots` hold them, and are evaluated at
    /// `points`.
    fn relocator(&mut self, loads: &[(Value, Vec<Index>)], roots: &[Expr], points: &Index) -> Rewriter<'_> {
        let terms = roots.iter().flat_map(reductions_in).map(|sum| nominal(&point_count(&sum.axes)));
        let reads = nominal(points) * terms.fold(1.0, f64::max);
        let mut sources = HashMap::new();
        for (value, rows) in self.needs(loads) {
            let axis = self.slidings[&value].axis;
            let slabs = self.slabs.entry(value.clone()).or_default();
            let row = nominal(&value.count()) / nominal(&value.shape()[axis]);
            let wants_copy = row < SHORTEST_DIRECT_ROW
                || reads >= FEWEST_USES_FOR_A_COPY * row * (rows.end - rows.start) as f64;
            if wants_copy && !slabs.iter().any(|(made, _)| holds(made, &rows)) {
                let mut copier = Builder::default();
                slabs.push((rows.clone(), self.rings[&value].unrolled(&mut copier, &rows, value.shape())));
                self.builder.inline(kilnc_ir::Region { nodes: copier.into_nodes(), results: Vec::new() });
            }
            sources.insert(value, (axis, slabs.iter().find(|(made, _)| holds(made, &rows)).cloned()));
        }
        Rewriter::default().on_load(move |value, at| match sources.get(value)? {
            (axis, Some((made, slab))) => Some(slab.at(&with_row(at, *axis, &at[*axis] - made.start))),
            (_, None) => Some(self.rings[value].at(at)),
        })
    }
}

//! From a model on whole windows, derives the one that computes only what a hop changes.
//!
//! A layer whose results only shift computes its new rows, and again those that padding touches. The rows between
//! come from a ring, which holds as many as its readers look back. Any other layer is computed whole.

mod layer;
mod plan;
mod ring;

use crate::uses::{is_always_evaluated, nominal, reductions_in};
use kilnc_ir::{
    Builder, Compute, Elem, Expr, ExprKind, Index, Node, NodeKind, Origin, Port, Program, Rewriter, State,
    StateKind, Tensor, Value, Var, Write,
};
use layer::{Layer, Rows, Sliding, Slidings, loads_in, rewritten, with_row};
use plan::{Plan, common, holds, hull};
use ring::Ring;
use std::collections::{BTreeMap, HashMap, HashSet};

/// A reader that uses each element this often, or whose rows are shorter than a vector or two, gets a copy of its
/// rows in order. Another reads them where they lie.
const FEWEST_USES_FOR_A_COPY: f64 = 3.0;
const SHORTEST_DIRECT_ROW: f64 = 16.0;

#[derive(Clone, Default)]
pub struct Streaming {
    /// Those that compute only what a hop changes.
    pub layers: usize,
    pub whole: Vec<WholeLayer>,
}

#[derive(Clone)]
pub struct WholeLayer {
    pub origins: Vec<Origin>,
    /// `None` if it reads no sliding tensor, only the results of other such layers.
    pub cause: Option<String>,
}

pub fn slide_windows(program: &mut Program) -> Streaming {
    let (mut slidings, mut fresh) = (Slidings::new(), HashMap::new());
    for State { name, kind, after, initial, .. } in &program.states {
        let (&StateKind::Window { axis, hop }, Some(zero)) = (kind, initial) else { continue };
        let (Some(mut shape), false) = (after.static_shape(), after.count().is(0)) else { continue };
        let steady = 0..std::mem::replace(&mut shape[axis], 1) as i64;
        let at_rest =
            Value::constant(Tensor::new(after.elem(), &shape, vec![zero.get(0); shape.iter().product()]));
        slidings.insert(after.clone(), Sliding { axis, shift: hop as i64, steady, at_rest });
        let port = program.inputs.iter().filter(|port| port.name == *name);
        fresh.extend(port.map(|port| (after.clone(), port.clone())));
    }
    if fresh.is_empty() {
        return Streaming::default();
    }
    let (layers, streaming) = find_layers(&mut program.nodes, &mut slidings, &fresh);

    // A window's own state gives way to a ring. It stays listed, with no elements.
    let is_replaced = |state: &&mut State| {
        matches!(state.kind, StateKind::Window { .. }) && fresh.contains_key(&state.after)
    };
    for state in program.states.iter_mut().filter(is_replaced) {
        state.before = Value::new(state.before.elem(), &[0.into()]);
        state.after = state.before.clone();
    }
    let mut slider = Slider { slidings, ..Slider::default() };
    let (plans, whole) = slider.plan(program, &layers, &fresh);
    for (node, layer) in program.nodes.iter().zip(&layers) {
        slider.builder.set_origins(node.origins.clone());
        match node.outputs.first().and_then(|output| Some((output, plans.get(output)?))) {
            Some((output, plan)) => {
                slider.slide(node, plan, layer.as_ref(), fresh.get(output));
                whole.get(output).into_iter().for_each(|output| slider.restore(output));
            }
            None => slider.compute_whole(node.clone()),
        }
    }
    let Slider { start, builder, states, .. } = slider;
    program.nodes = [start.into_nodes(), builder.into_nodes()].concat();
    program.states.extend(states);
    streaming
}

/// For each node the layer that it is, if it slides.
fn find_layers(
    nodes: &mut Vec<Node>,
    slidings: &mut Slidings,
    windows: &HashMap<Value, Port>,
) -> (Vec<Option<Layer>>, Streaming) {
    let (mut layers, mut streaming, mut changing) = (Vec::new(), Streaming::default(), HashSet::new());
    let mut pending = Vec::from_iter(std::mem::take(nodes).into_iter().rev());
    while let Some(node) = pending.pop() {
        let (reads, mut slides) = (node.reads(), None);
        let as_layer = |node: &Node| {
            let layer = Layer::of(node).ok_or("it has steps of its own, or a size that is open")?;
            Ok::<_, String>((layer.sliding(slidings)?, layer))
        };
        let is_window = node.outputs.iter().any(|output| windows.contains_key(output));
        match reads.iter().any(|read| slidings.contains_key(read)).then(|| as_layer(&node)).transpose() {
            Ok(Some((sliding, layer))) => {
                streaming.layers += 1;
                slidings.insert(layer.output.clone(), sliding);
                slides = Some(layer);
            }
            Ok(None) if is_window || !reads.iter().any(|read| changing.contains(read)) => {}
            outcome => {
                if let Some([sum, rest]) =
                    unfused(&node).filter(|[sum, _]| outcome.is_err() && as_layer(sum).is_ok())
                {
                    pending.extend([rest, sum]);
                    continue;
                }
                changing.extend(node.outputs.iter().cloned());
                let origins = node.origins.iter().map(|origin| Origin::clone(origin)).collect();
                streaming.whole.push(WholeLayer { origins, cause: outcome.err() });
            }
        }
        layers.push(slides);
        nodes.push(node);
    }
    (layers, streaming)
}

/// A node's reduction, and what follows it. The first may slide where the second does not, as before a table of
/// positions.
fn unfused(node: &Node) -> Option<[Node; 2]> {
    let Compute { axes, results } = node.as_compute()?;
    let [result] = &results[..] else { return None };
    let sum = result.all().into_iter().find(|part| matches!(part.kind(), ExprKind::Reduce(..)))?;
    let (stored, mut rest) = (Value::new(sum.elem(), node.outputs[0].shape()), node.clone());
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(&sum, stored.at(&Var::indices(axes)));
    rewriter.own_parts(&mut rest);
    // Which of the model's nodes is which is no longer known, but the last is not the reduction's.
    let mut origins = node.origins.clone();
    rest.origins = origins.split_off(origins.len().saturating_sub(1));
    let kind = NodeKind::Compute(Compute { axes: axes.clone(), results: vec![sum.clone()] });
    (sum != *result && is_always_evaluated(result, &sum))
        .then(|| [Node { kind, outputs: vec![stored], defines: Vec::new(), origins }, rest])
}

#[derive(Default)]
struct Slider {
    slidings: Slidings,
    /// Finds the positions, ahead of all else.
    start: Builder,
    builder: Builder,
    states: Vec<State>,
    /// By the length of a ring and its shift.
    positions: HashMap<(i64, i64), Index>,
    /// The rows of each sliding tensor that lie side by side.
    bands: HashMap<Value, Vec<(Rows, Value)>>,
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

    /// Goes from the readers back. Also gives the sliding tensors that must exist as they are.
    fn plan(
        &self,
        program: &Program,
        layers: &[Option<Layer>],
        windows: &HashMap<Value, Port>,
    ) -> (HashMap<Value, Plan>, HashSet<Value>) {
        let (mut plans, mut needs) = (HashMap::new(), HashMap::<Value, Vec<Rows>>::new());
        let mut whole: HashSet<Value> = program.output_values().into_iter().collect();
        for (node, layer) in program.nodes.iter().zip(layers).rev() {
            let mut loads = Vec::new();
            if let Some((output, sliding)) =
                node.outputs.first().and_then(|output| self.slidings.get_key_value(output))
            {
                let mut own = needs.remove(output).unwrap_or_default();
                own.extend(whole.contains(output).then(|| 0..output.shape()[sliding.axis].range().max));
                let plan = if windows.contains_key(output) { Plan::for_window } else { Plan::for_layer }(
                    sliding, &own,
                );
                let bands = layer.iter().flat_map(|layer| {
                    plan.bands.iter().map(|rows| layer.band(sliding.axis, rows, &mut HashMap::new()))
                });
                loads.extend(bands.map(|writes| loads_in(&writes)));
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

    fn slide(&mut self, node: &Node, plan: &Plan, layer: Option<&Layer>, window: Option<&Port>) {
        let (output, sliding) = (&node.outputs[0], self.slidings[&node.outputs[0]].clone());
        let mut bands = Vec::new();
        for rows in &plan.bands {
            bands.extend(window.map(|port| (rows.clone(), port.buffers[0].value.clone())));
            bands.extend(layer.map(|layer| (rows.clone(), self.compute_band(layer, sliding.axis, rows))));
        }
        if let Some(rows) = &plan.ring {
            let name = window
                .map(|port| &port.name)
                .or(node.origins.last().map(|origin| &origin.name))
                .cloned()
                .unwrap_or_default();
            let position = self.position(&name, rows.end - rows.start, sliding.shift);
            self.builder.set_origins(Vec::new());
            let (ring, state) = Ring::updated(&mut self.builder, &name, &sliding, (rows, position), &bands);
            self.rings.insert(output.clone(), ring);
            self.states.push(state);
        }
        self.bands.insert(output.clone(), bands);
    }

    /// The slot of the first row in this call.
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

    fn compute_band(&mut self, layer: &Layer, axis: usize, rows: &Rows) -> Value {
        let (elem, shape) =
            (layer.output.elem(), with_row(layer.output.shape(), axis, rows.end - rows.start));
        let writes = layer.band(axis, rows, &mut HashMap::new());
        let values = Vec::from_iter(writes.iter().map(|write| write.value.clone()));
        let mut relocated = self.relocator(&loads_in(&writes), &values, &Index::product(&shape));
        let writes = Vec::from_iter(writes.iter().map(|write| rewritten(write, &mut relocated)));
        drop(relocated);
        let (band, kind) = (
            Value::new(elem, &shape),
            match &writes[..] {
                [Write { axes, guard, subscripts, value, .. }]
                    if guard.is(1.0) && Var::extents(axes) == shape && *subscripts == Var::indices(axes) =>
                {
                    NodeKind::Compute(Compute { axes: axes.clone(), results: vec![value.clone()] })
                }
                _ => NodeKind::Update(kilnc_ir::Update { base: None, writes }),
            },
        );
        self.builder.push(kind, vec![band.clone()], Vec::new());
        band
    }

    fn compute_whole(&mut self, mut node: Node) {
        if let Some(output) = node.outputs.first().filter(|_| is_comprehension(&node)) {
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
        let terms = roots
            .iter()
            .flat_map(reductions_in)
            .map(|sum| nominal(&Index::product(&Var::extents(&sum.axes))));
        let reads = nominal(points) * terms.fold(1.0, f64::max);
        let mut sources = HashMap::new();
        for (value, rows) in self.needs(loads) {
            let (axis, bands) = (self.slidings[&value].axis, self.bands.entry(value.clone()).or_default());
            let row = nominal(&value.count()) / nominal(&value.shape()[axis]);
            let wants_copy = row < SHORTEST_DIRECT_ROW
                || reads >= FEWEST_USES_FOR_A_COPY * row * (rows.end - rows.start) as f64;
            if wants_copy && !bands.iter().any(|(made, _)| holds(made, &rows)) {
                let mut copier = Builder::default();
                bands.push((rows.clone(), self.rings[&value].unrolled(&mut copier, &rows, value.shape())));
                self.builder.inline(kilnc_ir::Region { nodes: copier.into_nodes(), results: Vec::new() });
            }
            sources.insert(value, (axis, bands.iter().find(|(made, _)| holds(made, &rows)).cloned()));
        }
        Rewriter::default().on_load(move |value, at| match sources.get(value)? {
            (axis, Some((made, band))) => Some(band.at(&with_row(at, *axis, &at[*axis] - made.start))),
            (_, None) => Some(self.rings[value].at(at)),
        })
    }
}

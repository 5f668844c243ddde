//! Writes a planned chain as a Loop whose carried values are the rolling buffers.

use super::layer::RowLayer;
use super::timetable::{Buffering, Pace, Timetable};
use kilnc_ir::{Builder, Index, LoopStart, Node, NodeKind, Rewriter, Update, Value, Var, Write};
use std::collections::{BTreeMap, HashMap};

/// The rows that a layer makes in the present step. They are symbols, so that like layers share a kernel.
#[derive(Clone)]
struct Slab {
    first: Index,
    count: Index,
}

/// Where a layer's rows are in the present step.
#[derive(Clone)]
struct Buffer {
    value: Value,
    axis: usize,
    buffering: Buffering,
    first: Index,
}

impl Buffer {
    fn subscripts(&self, at: &[Index]) -> Vec<Index> {
        let mut at = at.to_vec();
        let axis = self.axis;
        match self.buffering {
            Buffering::Whole => {}
            Buffering::Ring(rows) => at[axis] = &at[axis] % rows,
            Buffering::Passing(1) => at[axis] = 0.into(),
            Buffering::Passing(_) => at[axis] = &at[axis] - &self.first,
        }
        at
    }
}

/// A tensor whose elements are yet to be written.
fn unwritten(builder: &mut Builder, layer: &RowLayer, buffering: Buffering) -> Value {
    let mut shape = layer.output.shape().to_vec();
    if let Buffering::Ring(rows) | Buffering::Passing(rows) = buffering {
        shape[layer.axis] = rows.into();
    }
    let value = Value::new(layer.output.elem(), &shape);
    let writes =
        layer.accumulation.iter().map(|sum| Write::new(&shape, |at| (at.to_vec(), sum.initial.clone())));
    builder.push(
        NodeKind::Update(Update { base: None, writes: writes.collect() }),
        vec![value.clone()],
        Vec::new(),
    );
    value
}

/// The slab of each layer in one step. Layers of one pace and extent share theirs.
fn slabs(builder: &mut Builder, layers: &[&RowLayer], timetable: &Timetable, step: &Index) -> Vec<Slab> {
    let mut shared: BTreeMap<(Pace, &Index), Slab> = BTreeMap::new();
    let mut slabs = Vec::new();
    for (layer, pace) in layers.iter().zip(&timetable.paces) {
        let made = |step: Index| {
            ((step * timetable.ticks_per_step - pace.delay) / pace.period).clamped(0, &layer.extent)
        };
        let most = (timetable.ticks_per_step + pace.period - 1) / pace.period;
        let last_row = (&layer.extent - 1).greatest(0);
        let slab = shared.entry((*pace, &layer.extent)).or_insert_with(|| {
            builder.kernel(|kernel| Slab {
                first: kernel.define(made(step.clone()).least(&last_row), &last_row),
                count: kernel.define(made(step + 1) - made(step.clone()), most),
            })
        });
        slabs.push(slab.clone());
    }
    slabs
}

pub fn as_loop(layers: &[&RowLayer], timetable: &Timetable) -> Vec<Node> {
    let mut builder = Builder::default();
    let carried: Vec<usize> =
        (0..layers.len()).filter(|&n| !matches!(timetable.buffering[n], Buffering::Passing(_))).collect();
    let initial: Vec<Value> =
        carried.iter().map(|&n| unwritten(&mut builder, layers[n], timetable.buffering[n])).collect();
    let start = LoopStart::new(&timetable.steps, &initial);

    builder.begin_region();
    let slabs = slabs(&mut builder, layers, timetable, &start.counter.index());
    let mut buffers: HashMap<Value, Buffer> = HashMap::new();
    let mut origins = Vec::new();
    for (n, layer) in layers.iter().enumerate() {
        let slab = &slabs[n];
        let buffering = timetable.buffering[n];
        let base = match carried.iter().position(|&other| other == n) {
            Some(parameter) => start.parameters[parameter].clone(),
            None => unwritten(&mut builder, layer, buffering),
        };
        let buffer = Buffer {
            value: Value::new(base.elem(), base.shape()),
            axis: layer.axis,
            buffering,
            first: slab.first.clone(),
        };
        let writes = layer.writes.iter().map(|(row, write)| for_slab(row, write, slab, &buffer, &buffers));
        let update = Update { base: Some(base), writes: writes.collect() };
        origins.push((builder.nodes().len(), layer.origins.clone()));
        builder.push(NodeKind::Update(update), vec![buffer.value.clone()], Vec::new());
        buffers.insert(layer.output.clone(), buffer);
    }
    let mut body =
        builder.end_region(carried.iter().map(|&n| buffers[&layers[n].output].value.clone()).collect());
    for (position, origins) in origins {
        body.nodes[position].origins = origins;
    }
    builder.add_loop(start, body).expect("the buffers keep their shapes");

    let mut nodes = builder.into_nodes();
    let outputs = &mut nodes.last_mut().expect("the loop was added").outputs;
    for (output, &n) in outputs.iter_mut().zip(&carried) {
        if timetable.buffering[n] == Buffering::Whole {
            *output = layers[n].output.clone();
        }
    }
    nodes.extend(layers.iter().filter_map(|layer| Some(layer.accumulation.as_ref()?.finish.clone())));
    nodes
}

/// The write, for the rows of one slab and between buffers.
fn for_slab(row: &Var, write: &Write, slab: &Slab, own: &Buffer, buffers: &HashMap<Value, Buffer>) -> Write {
    let within = Var::new(&slab.count);
    let mut rewriter = Rewriter::binding(std::slice::from_ref(row), &[&slab.first + &within])
        .on_load(|tensor, at| buffers.get(tensor).map(|buffer| buffer.value.at(&buffer.subscripts(at))));
    let mut axes: Vec<Var> = write.axes.iter().filter(|&axis| axis != row).cloned().collect();
    let mut guard = rewriter.expr(&write.guard);
    match slab.count.range().max {
        1 => guard = slab.count.above(0).select(guard, false),
        _ => axes.insert(0, within),
    }
    let subscripts = own.subscripts(&rewriter.indices(&write.subscripts));
    Write { axes, guard, subscripts, current: write.current.clone(), value: rewriter.expr(&write.value) }
}

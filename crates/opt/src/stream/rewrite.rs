//! Writes a planned chain as a Loop whose carried values are the rolling buffers.

use super::layer::Layer;
use super::plan::{Pace, Plan, Storage};
use kilnc_ir::{Builder, Index, LoopStart, Node, NodeKind, Rewriter, Update, Value, Var, Write};
use std::collections::{BTreeMap, HashMap};

/// The rows that a layer makes in the present step. They are symbols, so that like layers share a kernel.
#[derive(Clone)]
struct Band {
    first: Index,
    count: Index,
}

/// Where a layer's rows are in the present step.
#[derive(Clone)]
struct Buffer {
    value: Value,
    axis: usize,
    storage: Storage,
    first: Index,
}

impl Buffer {
    fn subscripts(&self, at: &[Index]) -> Vec<Index> {
        let (mut at, axis) = (at.to_vec(), self.axis);
        match self.storage {
            Storage::Whole => {}
            Storage::Ring(rows) => at[axis] = &at[axis] % rows,
            Storage::Passing(1) => at[axis] = 0.into(),
            Storage::Passing(_) => at[axis] = &at[axis] - &self.first,
        }
        at
    }
}

/// A tensor whose elements are yet to be written.
fn unwritten(builder: &mut Builder, layer: &Layer, storage: Storage) -> Value {
    let mut shape = layer.output.shape().to_vec();
    if let Storage::Ring(rows) | Storage::Passing(rows) = storage {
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

fn bands(builder: &mut Builder, plan: &Plan, step: &Index) -> BTreeMap<Pace, Band> {
    let mut bands = BTreeMap::new();
    for pace in &plan.paces {
        let made =
            |step: Index| ((step * plan.ticks_per_step - pace.delay) / pace.period).clamped(0, pace.rows);
        let most = (plan.ticks_per_step + pace.period - 1) / pace.period;
        bands.entry(*pace).or_insert_with(|| {
            builder.kernel(|kernel| Band {
                first: kernel.define(made(step.clone()).least(pace.rows - 1), pace.rows - 1),
                count: kernel.define(made(step + 1) - made(step.clone()), most),
            })
        });
    }
    bands
}

pub fn as_loop(layers: &[&Layer], plan: &Plan) -> Vec<Node> {
    let mut builder = Builder::default();
    let carried: Vec<usize> =
        (0..layers.len()).filter(|&n| !matches!(plan.storage[n], Storage::Passing(_))).collect();
    let initial: Vec<Value> =
        carried.iter().map(|&n| unwritten(&mut builder, layers[n], plan.storage[n])).collect();
    let start = LoopStart::new(plan.steps, &initial);

    builder.begin_region();
    let bands = bands(&mut builder, plan, &start.counter.index());
    let mut buffers: HashMap<Value, Buffer> = HashMap::new();
    let mut origins = Vec::new();
    for (n, layer) in layers.iter().enumerate() {
        let (band, storage) = (&bands[&plan.paces[n]], plan.storage[n]);
        let base = match carried.iter().position(|&other| other == n) {
            Some(parameter) => start.parameters[parameter].clone(),
            None => unwritten(&mut builder, layer, storage),
        };
        let buffer = Buffer {
            value: Value::new(base.elem(), base.shape()),
            axis: layer.axis,
            storage,
            first: band.first.clone(),
        };
        let writes = layer.writes.iter().map(|(row, write)| banded(row, write, band, &buffer, &buffers));
        let update = Update { base: Some(base), writes: writes.collect() };
        origins.push((builder.nodes().len(), layer.origins.clone()));
        builder.push(NodeKind::Update(update), vec![buffer.value.clone()], Vec::new());
        buffers.insert(layer.output.clone(), buffer);
    }
    let mut body =
        builder.end_region(carried.iter().map(|&n| buffers[&layers[n].output].value.clone()).collect());
    origins.into_iter().for_each(|(position, origins)| body.nodes[position].origins = origins);
    builder.add_loop(start, body).expect("the buffers keep their shapes");

    let mut nodes = builder.into_nodes();
    let outputs = &mut nodes.last_mut().expect("the loop was added").outputs;
    for (output, &n) in outputs.iter_mut().zip(&carried).filter(|(_, n)| plan.storage[**n] == Storage::Whole)
    {
        *output = layers[n].output.clone();
    }
    nodes.extend(layers.iter().filter_map(|layer| Some(layer.accumulation.as_ref()?.finish.clone())));
    nodes
}

/// The write, for the rows of one band and between buffers.
fn banded(row: &Var, write: &Write, band: &Band, own: &Buffer, buffers: &HashMap<Value, Buffer>) -> Write {
    let within = Var::new(&band.count);
    let mut rewriter = Rewriter::binding(std::slice::from_ref(row), &[&band.first + &within])
        .on_load(|tensor, at| buffers.get(tensor).map(|buffer| buffer.value.at(&buffer.subscripts(at))));
    let mut axes: Vec<Var> = write.axes.iter().filter(|&axis| axis != row).cloned().collect();
    let mut guard = rewriter.expr(&write.guard);
    match band.count.range().max {
        1 => guard = band.count.above(0).select(guard, false),
        _ => axes.insert(0, within),
    }
    let subscripts = own.subscripts(&rewriter.indices(&write.subscripts));
    Write { axes, guard, subscripts, current: write.current.clone(), value: rewriter.expr(&write.value) }
}

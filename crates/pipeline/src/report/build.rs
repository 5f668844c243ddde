//! Fills in the report from a program and its generated code.

use super::types::{
    self, Allocation, Buffer, Dim, Extent, Kernel, Labels, Miss, Node, Port, Quantization, Removed, Report,
    Role, State, StateKind, WholeLayer,
};
use super::{compile_flags, elem_text, extent_text, external_functions, link_flags};
use crate::entries::Entry;
use kilnc_codegen as codegen;
use kilnc_ir as ir;
use kilnc_opt::Optimized;
use std::collections::BTreeSet;

/// Rises when a field changes its meaning or goes away. New fields leave it as it is.
const VERSION: u32 = 1;

pub fn build(
    entries: &[Entry<Optimized>],
    frozen_inputs: Vec<String>,
    generated: &codegen::Generated,
    options: &codegen::Options,
) -> Report {
    let program = &entries[0].item.program;
    let code = &generated.report;
    let all = || entries.iter().map(|entry| &entry.item);
    let whole_layers = all()
        .flat_map(|optimized| &optimized.sliding.whole)
        .map(|layer| WholeLayer { nodes: nodes(&layer.origins), cause: layer.cause.clone() });
    let functions = BTreeSet::from_iter(all().flat_map(|optimized| external_functions(&optimized.program)));
    let named = entries.iter().zip(generated.reports()).filter_map(|(own, code)| entry(own, code, options));
    Report {
        version: VERSION,
        compiler: concat!("kilnc ", env!("CARGO_PKG_VERSION")).into(),
        model_name: options.model_name.clone(),
        target: options.target.name.into(),
        targets: Vec::new(),
        compile_flags: compile_flags(options).into_iter().map(String::from).collect(),
        link_flags: link_flags(options).into_iter().map(String::from).collect(),
        external_functions: functions.into_iter().map(String::from).collect(),
        dims: program.dims.iter().map(dim).collect(),
        inputs: program.inputs.iter().map(port).collect(),
        outputs: program.outputs.iter().map(port).collect(),
        entries: named.collect(),
        state: states(entries, generated),
        state_bytes: code.state_bytes,
        computed_whole: whole_layers.collect(),
        frozen_inputs,
        statuses: ir::Status::ALL.map(|status| (status as i32, status.to_string())).into(),
        arena_bytes: code.arena_bytes,
        arena_align: code.arena_align,
        stack_bytes: code.stack_bytes,
        buffer_offsets: code.buffer_offsets.clone(),
        embedded_weight_bytes: code.embedded_weight_bytes,
        external_weight_bytes: code.external_weight_bytes,
        macs: code.macs(),
        removed: Removed {
            channels: all().map(|optimized| optimized.removed.channels).sum(),
            subnormal_weights: all().map(|optimized| optimized.removed.subnormal_weights).sum(),
        },
        kernels: kernels(code),
        allocations: code.allocations.iter().map(allocation).collect(),
    }
}

/// `None` for the only program of a plain model.
fn entry(
    entry: &Entry<Optimized>,
    code: &codegen::Report,
    options: &codegen::Options,
) -> Option<types::Entry> {
    let program = &entry.item.program;
    Some(types::Entry {
        name: entry.name.entry.clone()?,
        function: format!("{}_run", entry.name.prefix(&options.model_name)?),
        dims: program.dims.iter().map(dim).collect(),
        inputs: program.inputs.iter().map(port).collect(),
        outputs: program.outputs.iter().map(port).collect(),
        buffer_offsets: code.buffer_offsets.clone(),
        macs: code.macs(),
        kernels: kernels(code),
        allocations: code.allocations.iter().map(allocation).collect(),
    })
}

/// A state that entries share is listed once.
fn states(entries: &[Entry<Optimized>], generated: &codegen::Generated) -> Vec<State> {
    let mut earlier = BTreeSet::new();
    let mut all = Vec::new();
    for (entry, code) in entries.iter().zip(generated.reports()) {
        let own = entry.item.program.states.iter().zip(code.state_offsets.iter().copied());
        for (kept, offset) in own.clone().filter(|(kept, offset)| !earlier.contains(&(&kept.name, *offset))) {
            all.push(state(kept, offset));
        }
        earlier.extend(own.map(|(kept, offset)| (&kept.name, offset)));
    }
    all
}

pub fn json(report: &Report) -> String {
    // By way of a value, a scale is written with the digits of a double, and so is exact in any reader.
    format!("{:#}\n", serde_json::json!(report))
}

pub fn shape(extents: &[ir::Index]) -> Vec<Extent> {
    let extent = |extent: &ir::Index| match extent.as_const() {
        Some(size) => Extent::Fixed(size),
        None => Extent::Varying(extent_text(extent)),
    };
    extents.iter().map(extent).collect()
}

fn dim(symbol: &ir::Symbol) -> Dim {
    let max = if symbol.is_unbounded() { None } else { Some(symbol.range().max) };
    Dim { name: symbol.name().into(), min: symbol.range().min, max }
}

fn port(port: &ir::Port) -> Port {
    let labels = port.labels.as_ref().map(|labels| match labels {
        ir::Labels::Ints(keys) => Labels::Ints(keys.clone()),
        ir::Labels::Strings(keys) => {
            Labels::Strings(keys.iter().map(|key| String::from_utf8_lossy(key).into()).collect())
        }
    });
    Port {
        name: port.name.clone(),
        element_type: elem_text(port.elem),
        shape: shape(&port.shape),
        sequence: port.is_sequence(),
        optional: port.is_optional(),
        quantization: port
            .quantization
            .map(|steps| Quantization { scale: steps.scale, zero_point: steps.zero_point }),
        labels,
        buffers: port.buffers.iter().map(buffer).collect(),
    }
}

fn buffer(buffer: &ir::Buffer) -> Buffer {
    let role = match buffer.role {
        ir::Role::Data => Role::Data,
        ir::Role::Lengths => Role::Lengths,
        ir::Role::Shape => Role::Shape,
        ir::Role::Count => Role::Count,
        ir::Role::Present => Role::Present,
    };
    Buffer { role, element_type: buffer.value.elem().to_string(), shape: shape(buffer.value.shape()) }
}

fn state(state: &ir::State, offset_bytes: u64) -> State {
    let of_kind = |kind| State {
        name: state.name.clone(),
        kind,
        output: None,
        axis: None,
        hop: None,
        element_type: state.before.elem().to_string(),
        shape: shape(state.before.shape()),
        offset_bytes,
    };
    match &state.kind {
        ir::StateKind::Carried { output, growing_axis } => {
            State { output: Some(output.clone()), axis: *growing_axis, ..of_kind(StateKind::Carried) }
        }
        ir::StateKind::Window { axis, hop } => {
            State { axis: Some(*axis), hop: Some(*hop), ..of_kind(StateKind::Window) }
        }
        ir::StateKind::Length { .. } | ir::StateKind::Count { .. } => of_kind(StateKind::Length),
        ir::StateKind::Variable | ir::StateKind::Resource => of_kind(StateKind::Variable),
        ir::StateKind::Ring => of_kind(StateKind::Ring),
        ir::StateKind::Position => of_kind(StateKind::Position),
    }
}

fn nodes(origins: &[ir::Origin]) -> Vec<Node> {
    origins
        .iter()
        .map(|origin| Node { operator: origin.operator.clone(), name: origin.name.clone() })
        .collect()
}

fn kernels(code: &codegen::Report) -> Vec<Kernel> {
    let mut kernels = Vec::from_iter(code.kernels.iter().map(kernel));
    for miss in code.misses() {
        kernels[miss.kernel].miss = Some(Miss { percent: miss.percent(), cause: miss.cause });
    }
    kernels
}

fn kernel(kernel: &codegen::KernelReport) -> Kernel {
    Kernel {
        function: kernel.function.clone(),
        schedule: kernel.schedule.clone(),
        nodes: nodes(&kernel.origins),
        macs: kernel.macs(),
        weight_bytes: kernel.weight_bytes,
        miss: None,
    }
}

fn allocation(part: &codegen::Allocation) -> Allocation {
    let codegen::Allocation { offset_bytes, bytes, first_kernel, last_kernel, .. } = *part;
    Allocation { offset_bytes, bytes, first_kernel, last_kernel }
}

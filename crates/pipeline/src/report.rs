//! Describes a compilation: as versioned JSON, and in the words that the commands print.

use kilnc_codegen::{KernelReport, Options, Report};
use kilnc_ir::{
    Expr, ExprKind, Index, Labels, Origin, OriginKind, Port, PortElem, Program, State, StateKind, Status,
};
use kilnc_opt::Optimized;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

/// Rises when a field changes its meaning or goes away. New fields leave it as it is.
const VERSION: u32 = 1;

pub fn json(optimized: &Optimized, frozen_inputs: &[&str], report: &Report, options: &Options) -> String {
    let Optimized { program, removed, streaming, .. } = optimized;
    let dims = program.dims.iter().map(|dim| {
        json!({ "name": dim.name(), "min": dim.range().min, "max": (!dim.is_unbounded()).then(|| dim.range().max) })
    });
    let allocations = report.allocations.iter().map(|part| {
        json!({
            "offset_bytes": part.offset_bytes,
            "bytes": part.bytes,
            "first_kernel": part.first_kernel,
            "last_kernel": part.last_kernel,
        })
    });
    let document = json!({
        "version": VERSION,
        "compiler": concat!("kilnc ", env!("CARGO_PKG_VERSION")),
        "model_name": options.model_name,
        "target": options.target.name,
        "compile_flags": compile_flags(options),
        "link_flags": link_flags(options),
        "external_functions": external_functions(program),
        "dims": Json::from_iter(dims),
        "inputs": Json::from_iter(program.inputs.iter().map(port_json)),
        "outputs": Json::from_iter(program.outputs.iter().map(port_json)),
        "state": Json::from_iter(program.states.iter().zip(&report.state_offsets).map(state_json)),
        "state_bytes": report.state_bytes,
        "computed_whole": Json::from_iter(streaming.whole.iter().map(|layer| json!({ "nodes": nodes_json(&layer.origins), "cause": layer.cause }))),
        "frozen_inputs": frozen_inputs,
        "statuses": Json::from_iter(Status::ALL.map(|status| ((status as i32).to_string(), status.to_string()))),
        "arena_bytes": report.arena_bytes,
        "arena_align": report.arena_align,
        "stack_bytes": report.stack_bytes,
        "buffer_offsets": report.buffer_offsets,
        "embedded_weight_bytes": report.embedded_weight_bytes,
        "external_weight_bytes": report.external_weight_bytes,
        "macs": report.macs(),
        "removed": { "channels": removed.channels, "subnormal_weights": removed.subnormal_weights },
        "kernels": Json::from_iter(report.kernels.iter().map(kernel_json)),
        "allocations": Json::from_iter(allocations),
    });
    format!("{document:#}\n")
}

/// What the C needs beyond `-O2`, when compiling and when linking. Bare metal has no OpenMP, and the C runs on one
/// thread without it.
pub fn compile_flags(options: &Options) -> Vec<&'static str> {
    Vec::from_iter((options.threads > 1 && options.target.has_threads).then_some("-fopenmp"))
}

pub fn link_flags(options: &Options) -> Vec<&'static str> {
    options.image_libraries.iter().flatten().map(|library| library.link_flag()).chain(["-lm"]).collect()
}

/// The user's own C functions that the program calls.
pub fn external_functions(program: &Program) -> BTreeSet<&str> {
    program.nodes.iter().flat_map(kilnc_ir::Node::external_calls).map(|call| call.function.as_str()).collect()
}

fn port_json(port: &Port) -> Json {
    let buffers = port.buffers.iter().map(|buffer| {
        json!({
            "role": format!("{:?}", buffer.role).to_lowercase(),
            "type": buffer.value.elem().to_string(),
            "shape": shape_json(buffer.value.shape()),
        })
    });
    let labels = port.labels.as_ref().map(|labels| match labels {
        Labels::Ints(keys) => json!(keys),
        Labels::Strings(keys) => keys.iter().map(|key| String::from_utf8_lossy(key)).collect(),
    });
    json!({
        "name": port.name,
        "type": elem_text(port.elem),
        "shape": shape_json(&port.shape),
        "sequence": port.is_sequence(),
        "optional": port.is_optional(),
        "quantization": port.quantization.map(|q| json!({ "scale": q.scale, "zero_point": q.zero_point })),
        "labels": labels,
        "buffers": Json::from_iter(buffers),
    })
}

pub fn shape_json(extents: &[Index]) -> Json {
    extents
        .iter()
        .map(|extent| extent.as_const().map_or_else(|| extent_text(extent).into(), Json::from))
        .collect()
}

fn state_json((state, offset): (&State, &u64)) -> Json {
    let (kind, output, axis, hop) = match &state.kind {
        StateKind::Carried { output, growing_axis } => ("carried", Some(output), *growing_axis, None),
        StateKind::Length { .. } => ("length", None, None, None),
        StateKind::Window { axis, hop } => ("window", None, Some(*axis), Some(hop)),
        StateKind::Variable => ("variable", None, None, None),
        StateKind::Ring => ("ring", None, None, None),
        StateKind::Position => ("position", None, None, None),
    };
    json!({
        "name": state.name,
        "kind": kind,
        "output": output,
        "axis": axis,
        "hop": hop,
        "type": state.before.elem().to_string(),
        "shape": shape_json(state.before.shape()),
        "offset_bytes": offset,
    })
}

fn nodes_json(origins: &[Origin]) -> Json {
    origins.iter().map(|node| json!({ "operator": node.operator, "name": node.name })).collect()
}

fn kernel_json(kernel: &KernelReport) -> Json {
    json!({
        "function": kernel.function,
        "schedule": kernel.schedule,
        "nodes": nodes_json(&kernel.origins),
        "macs": kernel.macs(),
        "weight_bytes": kernel.weight_bytes,
    })
}

/// The nodes of a quantised model that are still computed in floating point, leaving out the conversions.
pub fn float_leftovers(program: &Program) -> Vec<Origin> {
    let is_conversion = |origin: &Origin| origin.kind == OriginKind::Conversion;
    let (mut pending, mut leftovers, mut is_quantised) =
        (Vec::from_iter(&program.nodes), BTreeSet::new(), false);
    while let Some(node) = pending.pop() {
        pending.extend(node.regions().into_iter().flat_map(|region| &region.nodes));
        let origins = || node.origins.iter().map(|origin| &**origin);
        is_quantised |= origins().any(|origin| origin.kind != OriginKind::Plain);
        // Requantising an integer sum may use floats, but it reads none from memory and adds none up.
        let is_float_work = |expr: &Expr| match expr.kind() {
            ExprKind::Load(value, _) => value.elem().is_float() && value.data().is_none(),
            kind => matches!(kind, ExprKind::Reduce(..)) && expr.elem().is_float(),
        };
        if Expr::all_in(node.own_exprs()).iter().any(is_float_work) {
            leftovers.extend(origins().filter(|origin| !is_conversion(origin)));
        }
    }
    leftovers.into_iter().filter(|_| is_quantised).cloned().collect()
}

/// A port's type, as in `sequence of f32[batch, 3]`.
pub fn port_type(port: &Port) -> String {
    let optional = if port.is_optional() { "optional " } else { "" };
    let sequence = if port.is_sequence() { "sequence of " } else { "" };
    let extents: Vec<String> = port.shape.iter().map(extent_text).collect();
    format!("{optional}{sequence}{}[{}]", elem_text(port.elem), extents.join(", "))
}

fn elem_text(elem: PortElem) -> String {
    match elem {
        PortElem::Number(elem) => elem.to_string(),
        PortElem::String => "string".into(),
    }
}

/// A number, a formula in the open dimensions, or `<=` and a capacity for what depends on data.
fn extent_text(extent: &Index) -> String {
    match extent.as_symbol() {
        _ if !extent.is_known_at_entry() => format!("<={}", extent_text(&extent.capacity())),
        Some(dim) => dim.name().into(),
        None => extent.to_string(),
    }
}

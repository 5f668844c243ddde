//! Describes a compilation: as types, as versioned JSON, and in the words that the commands print.

mod build;
pub mod types;

pub use build::{build, json, shape};

use kilnc_codegen::Options;
use kilnc_ir::{Expr, ExprKind, Index, Origin, OriginKind, Port, PortElem, Program};
use std::collections::BTreeSet;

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

/// The nodes of a quantised model that are still computed in floating point, leaving out the conversions.
pub fn float_leftovers(program: &Program) -> Vec<Origin> {
    let is_conversion = |origin: &Origin| origin.kind == OriginKind::Conversion;
    let mut pending = Vec::from_iter(&program.nodes);
    let mut leftovers = BTreeSet::new();
    let mut is_quantised = false;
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
    if is_quantised { leftovers.into_iter().cloned().collect() } else { Vec::new() }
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

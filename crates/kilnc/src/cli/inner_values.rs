//! Looks inside a model by making every value of its main graph an output.

use crate::error::Result;
use crate::options::Options;
use crate::pipeline;
use kilnc_ir::{Elem, Port, PortElem};
use kilnc_onnx::Model;
use kilnc_onnx::model::ValueInfo;
use kilnc_onnx::types::{DataType, Dim, Type};
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeMap;
use std::path::Path;

/// Puts the nodes' results first among the outputs, in the order in which they are computed. Gives the node of
/// each, for messages.
pub fn expose(model: &mut Model) -> BTreeMap<String, String> {
    let graph = &mut model.graph;
    let declared: BTreeMap<&String, &Option<Type>> =
        graph.outputs.iter().map(|o| (&o.name, &o.declared)).collect();
    let (mut outputs, mut producers) = (Vec::new(), BTreeMap::new());
    for node in graph.nodes.iter().filter(|node| node.op_type != "Constant") {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            outputs.push(ValueInfo {
                name: name.clone(),
                declared: declared.get(name).and_then(|&d| d.clone()),
            });
            producers.insert(name.clone(), node.to_string());
        }
    }
    outputs.extend(graph.outputs.iter().filter(|output| !producers.contains_key(&output.name)).cloned());
    graph.outputs = outputs;
    producers
}

/// The declared and the inferred type of each value, in the format of emx-onnx-cgen.
pub fn shapes_json(path: &Path, options: &Options) -> Result<String> {
    let mut model = Model::load(path)?;
    let interface = model
        .inputs()
        .iter()
        .map(|info| ("input", info))
        .chain(model.outputs().iter().map(|info| ("output", info)));
    let interface: BTreeMap<String, _> =
        interface.map(|(kind, info)| (info.name.clone(), (kind, info.declared.clone()))).collect();
    expose(&mut model);
    let (program, _) = pipeline::lower(&model, &Options { state: Default::default(), ..options.clone() })?;
    let entry = |port: &Port| {
        let hint = || ("internal", model.graph.hints.get(&port.name).cloned());
        let (kind, declared) = interface.get(&port.name).cloned().unwrap_or_else(hint);
        let elem =
            if let PortElem::Number(elem) = port.elem { DataType::Elem(elem) } else { DataType::String };
        let inferred = json!({ "dtype": type_name(elem), "dims": crate::report::shape_json(&port.shape) });
        (
            port.name.clone(),
            json!({ "kind": kind, "model": declared.as_ref().map(declared_json), "inferred": inferred }),
        )
    };
    let tensors: Map<String, Json> = program.inputs.iter().chain(&program.outputs).map(entry).collect();
    Ok(format!(
        "{:#}\n",
        json!({ "format": "emx-onnx-cgen-shape-inference", "version": 1, "tensors": tensors })
    ))
}

fn declared_json(declared: &Type) -> Json {
    let (elem, dims) = declared.innermost();
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(extent) => json!(extent),
        Dim::Named(name) => json!(name),
        Dim::Unknown => Json::Null,
    };
    json!({ "dtype": type_name(elem), "dims": dims.map(|dims| Json::from_iter(dims.iter().map(dim))) })
}

/// ONNX's name, in lower case.
fn type_name(elem: DataType) -> String {
    match elem {
        DataType::Elem(Elem::F32) => "float".into(),
        DataType::Elem(Elem::F64) => "double".into(),
        DataType::Elem(elem) if elem.is_float() => elem.to_string().replacen('f', "float", 1),
        DataType::Elem(elem) if elem.is_int() => {
            format!("{}int{}", if elem.is_signed_int() { "" } else { "u" }, elem.bits())
        }
        other => other.to_string(),
    }
}

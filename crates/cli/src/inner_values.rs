//! The types of the values inside a model.

use kilnc_ir::Result;
use kilnc_ir::{Elem, Port, PortElem};
use kilnc_nn::types::{DataType, Dim, Type};
use kilnc_pipeline::Options;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::stages;
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeMap;
use std::path::Path;

/// The declared and the inferred type of each value, in the format of emx-onnx-cgen.
pub fn shapes_json(path: &Path, options: &Options) -> Result<String> {
    let mut model = Model::load(path, &options.part)?;
    let interface = model
        .inputs
        .iter()
        .map(|info| ("input", info))
        .chain(model.outputs.iter().map(|info| ("output", info)));
    let interface: BTreeMap<String, _> =
        interface.map(|(kind, info)| (info.name.clone(), (kind, info.declared.clone()))).collect();
    model.expose_inner_values();
    let (program, _) = stages::lower(&model, &Options { state: Default::default(), ..options.clone() })?;
    let entry = |port: &Port| {
        let hint = || ("internal", model.front_end.inner_type(&port.name));
        let (kind, declared) = interface.get(&port.name).cloned().unwrap_or_else(hint);
        let elem =
            if let PortElem::Number(elem) = port.elem { DataType::Elem(elem) } else { DataType::String };
        let inferred =
            json!({ "dtype": type_name(elem), "dims": kilnc_pipeline::report::shape(&port.shape) });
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

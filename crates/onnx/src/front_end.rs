//! ONNX behind the boundary that every format shares.

use crate::model::{Graph, ValueInfo};
use crate::proto::{GraphProto, Message, ModelProto, ValueInfoProto};
use crate::types::Type;
use crate::{Model, Result};
use kilnc_nn::{Contents, CustomOps, FrontEnd, Interface, Lowered, Options};
use std::collections::{BTreeMap, HashSet};

impl FrontEnd for Model {
    fn interface(&self) -> Interface {
        let graph = &self.graph;
        let frozen = HashSet::<&String>::from_iter(self.frozen_inputs());
        Interface {
            inputs: graph.inputs.clone(),
            outputs: graph.outputs.clone(),
            frozen_inputs: graph
                .initializers
                .iter()
                .filter(|(name, _)| frozen.contains(name))
                .cloned()
                .collect(),
            input_ranges: crate::input_ranges::ranges_from_use(graph),
            input_quantizations: Default::default(),
            has_variables: false,
            external_files: self.external_files.clone(),
            stored_sizes: Vec::new(),
            signature: None,
            other_signatures: Vec::new(),
        }
    }

    fn lower(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
        crate::lower::lower(self, options, custom)
    }

    fn contents(&self) -> Contents {
        let mut graphs: Vec<&Graph> =
            self.functions.values().map(|function| &function.body).chain([&self.graph]).collect();
        let mut operators = Vec::new();
        while let Some(graph) = graphs.pop() {
            operators.extend(graph.nodes.iter().map(|node| node.operator()));
            graphs.extend(graph.nodes.iter().flat_map(|node| node.subgraphs()));
        }
        let opset = |(domain, version): (&String, &i64)| {
            format!("{} {version}", if domain.is_empty() { "opset" } else { domain })
        };
        let producer = (!self.producer.is_empty()).then(|| format!("from {}", self.producer));
        Contents { about: self.opsets.iter().map(opset).chain(producer).collect(), operators }
    }

    fn expose_inner_values(&mut self) -> BTreeMap<String, String> {
        let graph = &mut self.graph;
        let declared: BTreeMap<&String, &Option<Type>> =
            graph.outputs.iter().map(|o| (&o.name, &o.declared)).collect();
        let mut outputs = Vec::new();
        let mut producers = BTreeMap::new();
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

    fn has_value(&self, name: &str) -> bool {
        self.graph.nodes.iter().any(|node| node.outputs.iter().any(|output| output == name))
    }

    fn inner_type(&self, name: &str) -> Option<Type> {
        self.graph.hints.get(name).cloned()
    }
}

/// The file of a model that also gives these values. Two protobuf messages, one after the other, are read as
/// their merger.
pub fn with_more_outputs(file: &[u8], names: &[&str]) -> Vec<u8> {
    let output =
        names.iter().map(|&name| ValueInfoProto { name: name.into(), ..Default::default() }).collect();
    let addition =
        ModelProto { graph: Some(GraphProto { output, ..Default::default() }), ..Default::default() };
    [file, &addition.encode_to_vec()].concat()
}

//! Graph, function and node messages to their checked forms.

use super::{Storage, damage, order};
use crate::model::{Attribute, Function, Graph, Node, ValueInfo};
use crate::proto::{
    AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto,
};
use crate::{Error, Result, bail, ensure, limits, schema};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub(super) fn domain(name: &str) -> String {
    if name == "ai.onnx" { String::new() } else { name.to_owned() }
}

pub(super) fn opsets(imports: &[OperatorSetIdProto], ir_version: i64) -> Result<BTreeMap<String, i64>> {
    if imports.is_empty() {
        // Imports came with version 3 of the format.
        return match ir_version {
            1 | 2 => Ok(BTreeMap::from([(String::new(), 1)])),
            _ => Err(Error::new("the model imports no opset: the file is incomplete")
                .remedy("download or export the model again")),
        };
    }
    Ok(imports.iter().map(|id| (domain(&id.domain), id.version)).collect())
}

pub(super) struct Reader<'a> {
    pub storage: &'a mut Storage,
    pub opsets: &'a BTreeMap<String, i64>,
    pub in_function: bool,
}

impl Reader<'_> {
    pub(super) fn main(&mut self, proto: GraphProto) -> Result<Graph> {
        let graph = self.graph(proto, 0)?;
        order::check_closed(&graph)?;
        ensure!(!graph.outputs.is_empty(), "the graph has no outputs");
        match graph.inputs.iter().find(|input| input.declared.is_none()) {
            Some(input) => bail!("input '{}' has no type that kilnc knows", input.name),
            None => Ok(graph),
        }
    }

    pub(super) fn function(&mut self, proto: FunctionProto) -> Result<Function> {
        let untyped =
            |names: Vec<String>| names.into_iter().map(|name| ValueInfoProto { name, value_type: None });
        let input = untyped(proto.input).collect();
        let output = untyped(proto.output).collect();
        let body = GraphProto { name: proto.name, node: proto.node, input, output, ..GraphProto::default() };
        let body = self.graph(body, 0)?;
        order::check_closed(&body)?;
        let mut outside = Reader { storage: self.storage, opsets: self.opsets, in_function: false };
        Ok(Function { body, defaults: outside.attributes(proto.attribute_proto, 0)? })
    }

    fn graph(&mut self, proto: GraphProto, depth: usize) -> Result<Graph> {
        if depth > limits::GRAPH_NESTING {
            return Err(damage::too_deep());
        }
        let mut graph = Graph { name: proto.name, ..Graph::default() };
        for tensor in proto.initializer {
            let data = self.storage.tensor(&tensor)?;
            graph.initializers.push((tensor.name, data));
        }
        for tensor in proto.sparse_initializer {
            let data = self.storage.sparse(&tensor)?;
            graph.initializers.push((tensor.values.unwrap_or_default().name, data));
        }
        let initialized: HashSet<&String> = graph.initializers.iter().map(|(name, _)| name).collect();
        let (frozen, inputs): (Vec<_>, Vec<_>) =
            proto.input.into_iter().partition(|input| initialized.contains(&input.name));
        graph.frozen_inputs = frozen.into_iter().map(|input| input.name).collect();
        graph.inputs = inputs.into_iter().map(|input| value_info(input, "input")).collect::<Result<_>>()?;
        graph.outputs =
            proto.output.into_iter().map(|output| value_info(output, "output")).collect::<Result<_>>()?;
        let hints = proto.value_info.into_iter().filter_map(|hint| value_info(hint, "value").ok());
        graph.hints = hints.filter_map(|hint| Some((hint.name, hint.declared?))).collect();
        graph.nodes = proto.node.into_iter().map(|node| self.node(node, depth)).collect::<Result<_>>()?;
        order::sort(&mut graph)?;
        Ok(graph)
    }

    fn node(&mut self, proto: NodeProto, depth: usize) -> Result<Node> {
        let mut node = Node {
            name: proto.name,
            domain: domain(&proto.domain),
            op_type: proto.op_type,
            overload: proto.overload,
            inputs: proto.input,
            outputs: proto.output,
            ..Node::default()
        };
        // Optimisers forget the import of a domain that they bring in, and ONNX Runtime then takes its newest.
        let implied = if node.domain.is_empty() { None } else { schema::newest_opset(&node.domain) };
        node.opset = self.opsets.get(&node.domain).copied().or(implied).unwrap_or(0);
        node.attributes = self.attributes(proto.attribute, depth).map_err(|error| error.within(&node))?;
        Ok(node)
    }

    fn attributes(
        &mut self,
        protos: Vec<AttributeProto>,
        depth: usize,
    ) -> Result<BTreeMap<String, Attribute>> {
        let mut attributes = BTreeMap::new();
        for proto in protos {
            let name = proto.name.clone();
            ensure!(!attributes.contains_key(&name), "attribute '{name}' is given twice");
            attributes.insert(name, self.attribute(proto, depth)?);
        }
        Ok(attributes)
    }

    fn attribute(&mut self, proto: AttributeProto, depth: usize) -> Result<Attribute> {
        let name = &proto.name;
        if !proto.ref_attr_name.is_empty() {
            ensure!(
                self.in_function,
                "attribute '{name}' refers to a function's attribute outside a function"
            );
            return Ok(Attribute::Reference(proto.ref_attr_name));
        }
        // `AttributeProto.AttributeType` from 1 on. The earliest models leave it out.
        let filled = [
            proto.f.is_some(),
            proto.i.is_some(),
            proto.s.is_some(),
            proto.t.is_some(),
            proto.g.is_some(),
            !proto.floats.is_empty(),
            !proto.ints.is_empty(),
            !proto.strings.is_empty(),
        ];
        let kind = match proto.kind {
            0 => filled.iter().position(|&filled| filled).map_or(0, |position| position as i32 + 1),
            kind => kind,
        };
        let missing = || Error::new(format!("attribute '{name}' has no value"));
        Ok(match kind {
            0 => return Err(missing()),
            1 => Attribute::Float(proto.f.unwrap_or(0.0)),
            2 => Attribute::Int(proto.i.unwrap_or(0)),
            3 => Attribute::String(proto.s.unwrap_or_default()),
            4 => Attribute::Tensor(self.storage.tensor(&*proto.t.ok_or_else(missing)?)?),
            5 => Attribute::Graph(Arc::new(self.graph(*proto.g.ok_or_else(missing)?, depth + 1)?)),
            6 => Attribute::Floats(proto.floats),
            7 => Attribute::Ints(proto.ints),
            8 => Attribute::Strings(proto.strings),
            9 => Attribute::Tensors(
                proto.tensors.iter().map(|t| self.storage.tensor(t)).collect::<Result<_>>()?,
            ),
            11 => Attribute::Tensor(self.storage.sparse(&*proto.sparse_tensor.ok_or_else(missing)?)?),
            13 => Attribute::Type(
                crate::types::declared_type(&*proto.tp.ok_or_else(missing)?)?.ok_or_else(missing)?,
            ),
            _ => bail!("attribute '{name}' is of kind {kind}, which no supported operator takes"),
        })
    }
}

fn value_info(proto: ValueInfoProto, role: &str) -> Result<ValueInfo> {
    ensure!(!proto.name.is_empty(), "a graph's {role} has no name");
    match proto.value_type.as_ref().map(crate::types::declared_type).transpose() {
        Ok(declared) => Ok(ValueInfo { name: proto.name, declared: declared.flatten() }),
        Err(error) => Err(error.within(format!("{role} '{}'", proto.name))),
    }
}

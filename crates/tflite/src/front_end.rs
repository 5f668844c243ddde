//! TFLite behind the boundary that every format shares.

use crate::context::Context;
use crate::model::{Declaration, Model, Node, Subgraph};
use crate::ops;
use kilnc_ir::{Error, Port, Result, Value, ensure};
use kilnc_nn::types::{DataType, Dim, Type, ValueInfo};
use kilnc_nn::{Contents, CustomOps, FrontEnd, Interface, Lowered, Options, fixed_input};
use std::collections::{BTreeMap, HashSet};

impl Declaration {
    pub fn info(&self) -> ValueInfo {
        let shape =
            self.has_rank.then(|| self.shape.iter().map(|&extent| Dim::Fixed(extent as i64)).collect());
        ValueInfo {
            name: self.name.clone(),
            declared: Some(Type::Tensor { elem: DataType::Elem(self.elem), shape }),
        }
    }
}

impl Subgraph {
    /// A node has no name but that of its first output.
    pub fn label(&self, node: &Node) -> &str {
        let first = node.outputs.first().or(node.inputs.iter().flatten().next());
        first.map_or("", |&tensor| &self.tensors[tensor].name)
    }

    pub fn describe(&self, node: &Node) -> String {
        let verb = if node.outputs.is_empty() { "takes" } else { "gives" };
        format!("the {} node that {verb} '{}'", node.operator, self.label(node))
    }

    pub fn blamed(&self, node: &Node, error: Error) -> Error {
        error.blaming(&node.operator, self.label(node)).within(self.describe(node))
    }
}

impl Model {
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.subgraphs.iter().flat_map(|graph| &graph.nodes)
    }

    /// Refuses flags that would change a shape.
    fn check_sizes(&self, options: &Options) -> Result<()> {
        let main = &self.subgraphs[0];
        for (key, &size) in options.input_dims.iter().chain(&options.max_dims) {
            let stored = key.rsplit_once(':').and_then(|(name, axis)| {
                let input = main.inputs.iter().map(|&n| &main.tensors[n]).find(|input| input.name == name)?;
                input.shape.get(axis.parse::<usize>().ok()?)
            });
            if stored.is_none_or(|&stored| stored as u64 != size) {
                return Err(Error::new(format!(
                    "'{key}' cannot be {size}: a .tflite file is compiled with its stored shapes"
                ))
                .remedy("leave the flag out, or convert the model with that size"));
            }
        }
        Ok(())
    }

    fn program(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
        self.check_sizes(options)?;
        ops::check_support(self, custom)?;
        let main = &self.subgraphs[0];
        let mut cx = Context::new(self, options, custom);
        for port in main.inputs.iter().chain(&main.outputs).map(|&n| &main.tensors[n]) {
            if port.is_complex {
                return Err(Error::new(format!(
                    "'{}' is complex, which no input or output can be",
                    port.name
                ))
                .remedy("give the model the real and the imaginary part as two tensors of floats"));
            }
            ensure!(
                port.elem.bits() >= 8 && !port.is_resource,
                "'{}' has a type that no input or output can have",
                port.name
            );
        }
        let port = |declared: &Declaration, value| Port {
            quantization: declared.quantization(),
            ..Port::tensor(&declared.name, value)
        };
        let mut inputs = Vec::new();
        let mut arguments = Vec::new();
        for declared in main.inputs.iter().map(|&n| &main.tensors[n]) {
            let fixed = fixed_input(&declared.info(), options)?.map(Value::constant);
            let value = fixed.unwrap_or_else(|| Value::new(declared.elem, &declared.extents()));
            inputs.extend(value.data().is_none().then(|| port(declared, value.clone())));
            arguments.push(value);
        }
        let mut outputs = Vec::new();
        for (value, &n) in cx.call(0, arguments)?.iter().zip(&main.outputs) {
            let stored = main.tensors[n].extents();
            let is_stale = !main.tensors[n].has_rank || kilnc_ir::Index::product(&stored) != value.count();
            outputs.push(port(
                &main.tensors[n],
                if is_stale { value.clone() } else { cx.reshape(value, &stored) },
            ));
        }
        let mut program = cx.builder.finish(Vec::new(), inputs, outputs);
        program.states = cx.variables.into_states();
        let warnings = [cx.warnings, cx.quantized.annotate(&mut program, options.quantized_io)?].concat();
        Ok(Lowered { program, warnings })
    }
}

impl FrontEnd for Model {
    fn interface(&self) -> Interface {
        let main = &self.subgraphs[0];
        let infos = |tensors: &[usize]| tensors.iter().map(|&n| main.tensors[n].info()).collect();
        let has_variable_tensor =
            self.subgraphs.iter().flat_map(|graph| &graph.tensors).any(|tensor| tensor.is_variable);
        Interface {
            inputs: infos(&main.inputs),
            outputs: infos(&main.outputs),
            has_variables: has_variable_tensor
                || self.nodes().filter_map(ops::find).any(|operator| operator.remembers),
            other_signatures: self.other_signatures.clone(),
            ..Interface::default()
        }
    }

    fn lower(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
        let remedy = "check that TFLite Micro or LiteRT runs the file, and convert the model again if not";
        self.program(options, custom).map_err(|error| error.remedy(remedy))
    }

    fn contents(&self) -> Contents {
        let about = ["TFLite", self.description.trim()].into_iter().filter(|text| !text.is_empty());
        Contents {
            about: about.map(String::from).collect(),
            operators: self.nodes().map(|node| node.operator.clone()).collect(),
        }
    }

    fn expose_inner_values(&mut self) -> BTreeMap<String, String> {
        let main = &mut self.subgraphs[0];
        let results = main.nodes.iter().flat_map(|node| node.outputs.iter().map(move |&n| (n, node)));
        let results = Vec::from_iter(
            results.filter(|&(n, _)| !main.tensors[n].is_resource && !main.tensors[n].is_complex),
        );
        let producers =
            results.iter().map(|&(n, node)| (main.tensors[n].name.clone(), main.describe(node))).collect();
        let all = results.iter().map(|result| result.0).chain(main.outputs.clone());
        let mut seen = HashSet::new();
        main.outputs = all.filter(|&n| seen.insert(n)).collect();
        producers
    }

    fn inner_type(&self, name: &str) -> Option<Type> {
        self.subgraphs[0].tensors.iter().find(|tensor| tensor.name == name)?.info().declared
    }
}

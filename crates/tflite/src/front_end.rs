//! TFLite behind the boundary that every format shares.

use crate::context::{Context, StoredShapes};
use crate::model::{Declaration, Model, Node, Subgraph};
use crate::{ops, ports};
use kilnc_ir::{Error, Result, ensure};
use kilnc_nn::sizes::Sizes;
use kilnc_nn::types::{DataType, Dim, Type, ValueInfo};
use kilnc_nn::{Contents, CustomOps, FrontEnd, Interface, Lowered, Options};
use std::collections::{BTreeMap, HashSet};
use std::mem::take;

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

    fn program(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
        self.check_size_flags(options)?;
        ops::check_support(self, custom)?;
        let main = &self.subgraphs[0];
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
        Sizes::with_formulas_if_short(|sizes| {
            let mut cx = Context::new(self, options, custom, sizes);
            let error = match lower_main_graph(&mut cx) {
                Ok(lowered) => return Ok(lowered),
                Err(error) => error,
            };
            if cx.stored_shapes == StoredShapes::Agree || options.gives_sizes() {
                return Err(error);
            }
            // LiteRT cannot run this file. TFLite Micro may, as it computes no shapes.
            let mut cx = Context::new(self, options, custom, Sizes::default());
            cx.stored_shapes = StoredShapes::Prevail;
            lower_main_graph(&mut cx).or(Err(error))
        })
    }
}

fn lower_main_graph(cx: &mut Context) -> Result<Lowered> {
    let main = cx.subgraph(0)?;
    let inputs = ports::inputs(cx)?;
    let mut outputs = Vec::new();
    for (value, &n) in cx.call(0, inputs.arguments)?.into_iter().zip(&main.outputs) {
        outputs.push(ports::output(cx, &main.tensors[n], value)?);
    }
    let mut program = take(&mut cx.builder).finish(inputs.dims, inputs.ports, outputs);
    program.states = take(&mut cx.variables).into_states();
    let mut warnings = take(&mut cx.warnings);
    warnings.extend(take(&mut cx.quantized).annotate(&mut program, cx.flags.quantized_io)?);
    Ok(Lowered { program, warnings })
}

impl FrontEnd for Model {
    fn interface(&self) -> Interface {
        let main = &self.subgraphs[0];
        let infos = |tensors: &[usize]| tensors.iter().map(|&n| main.tensors[n].info()).collect();
        let has_variable_tensor =
            self.subgraphs.iter().flat_map(|graph| &graph.tensors).any(|tensor| tensor.is_variable);
        let quantization = |&n: &usize| {
            let tensor = &main.tensors[n];
            Some((tensor.name.clone(), tensor.quantization()?))
        };
        Interface {
            input_quantizations: main.inputs.iter().filter_map(quantization).collect(),
            inputs: infos(&main.inputs),
            outputs: infos(&main.outputs),
            has_variables: has_variable_tensor
                || self.nodes().filter_map(ops::find).any(|operator| operator.remembers),
            stored_sizes: self.open_dimensions(),
            signature: self.signature.clone(),
            other_signatures: self.other_signatures.clone(),
            ..Interface::default()
        }
    }

    fn lower(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
        self.program(options, custom).map_err(|error| match error.fault() {
            Some(_) if options.gives_sizes() => error
                .remedy("check the sizes given with --input-dim and --max-dim, on every input that has them"),
            Some(_) if !self.open_dimensions().is_empty() => {
                let flags =
                    self.open_dimensions().into_iter().map(|(name, _)| format!("--input-dim {name}=N"));
                error.remedy(format!(
                    "the file's sizes may be placeholders; give {}",
                    Vec::from_iter(flags).join(" ")
                ))
            }
            _ => error.remedy(
                "check that TFLite Micro or LiteRT runs the file, and convert the model again if not",
            ),
        })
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

    fn has_value(&self, name: &str) -> bool {
        self.subgraphs[0].tensors.iter().any(|tensor| tensor.name == name)
    }

    fn inner_type(&self, name: &str) -> Option<Type> {
        self.subgraphs[0].tensors.iter().find(|tensor| tensor.name == name)?.info().declared
    }
}

//! A model as read: every name is defined once, nodes stand in an order in which they can run, no function
//! calls itself, and every tensor's bytes match its shape. It knows nothing of the IR's graph.

use crate::data::Data;
use crate::types::Type;
pub use crate::types::ValueInfo;
use crate::{Error, Result};
use bytes::Bytes;
use kilnc_nn::Part;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Model {
    /// Every file of external data that was read, as a path beside the model's, sorted.
    pub external_files: Vec<PathBuf>,
    /// The exporter's name and version.
    pub producer: String,
    pub ir_version: i64,
    /// The version of each imported domain; the default domain is `""`.
    pub opsets: BTreeMap<String, i64>,
    pub graph: Graph,
    pub functions: BTreeMap<FunctionName, Function>,
}

impl Model {
    /// Maps any external data, which lies beside the path; weights are not copied.
    pub fn read(bytes: impl Into<Bytes>, path: Option<&Path>) -> Result<Model> {
        Model::read_part(bytes.into(), path, &Part::default())
    }

    /// What lies outside the part is not checked.
    pub fn read_part(bytes: Bytes, path: Option<&Path>, part: &Part) -> Result<Model> {
        crate::read::decode(bytes, &mut path.map(crate::read::Storage::beside).unwrap_or_default(), part)
    }

    /// What a caller passes: the graph's inputs without its initializers. Each has a type.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.graph.inputs
    }

    /// The graph's inputs that have an initializer. They are compiled as constants, and cannot be fed.
    pub fn frozen_inputs(&self) -> &[String] {
        &self.graph.frozen_inputs
    }

    pub fn outputs(&self) -> &[ValueInfo] {
        &self.graph.outputs
    }

    /// The model-local function that a node calls.
    pub fn function(&self, node: &Node) -> Option<&Function> {
        if self.functions.is_empty() { None } else { self.functions.get(&node.callee()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub inputs: Vec<ValueInfo>,
    /// The inputs that `inputs` leaves out, because they have an initializer.
    pub frozen_inputs: Vec<String>,
    pub outputs: Vec<ValueInfo>,
    pub initializers: Vec<(String, Data)>,
    pub nodes: Vec<Node>,
    /// The declared types of inner values, which are often stale.
    pub hints: BTreeMap<String, Type>,
    /// The names that it takes from the graphs around it.
    pub captures: Vec<String>,
}

/// Domain, name and overload.
pub type FunctionName = (String, String, String);

#[derive(Clone, Debug)]
pub struct Function {
    pub body: Graph,
    pub defaults: BTreeMap<String, Attribute>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    pub overload: String,
    /// The version of `domain` that the model or function imports.
    pub opset: i64,
    /// An empty name is an optional operand left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
}

impl Node {
    /// The operator, with its domain unless that is the default one.
    pub fn operator(&self) -> String {
        if self.domain.is_empty() {
            self.op_type.clone()
        } else {
            format!("{}.{}", self.domain, self.op_type)
        }
    }

    /// Its name, else that of its first output.
    pub fn label(&self) -> &str {
        std::iter::once(&self.name).chain(&self.outputs).find(|name| !name.is_empty()).map_or("", |name| name)
    }

    /// Its attributes, without the private notes that tools keep under names with two leading underscores.
    pub fn stated_attributes(&self) -> impl Iterator<Item = (&String, &Attribute)> {
        self.attributes.iter().filter(|(name, _)| !name.starts_with("__"))
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.values().filter_map(Attribute::as_graph)
    }

    /// Every name that it reads, through its subgraphs too.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        let captures = self.subgraphs().flat_map(|graph| &graph.captures);
        self.inputs.iter().filter(|name| !name.is_empty()).chain(captures)
    }

    pub fn blamed(&self, error: Error) -> Error {
        error.blaming(&self.operator(), self.label()).within(self)
    }

    pub fn callee(&self) -> FunctionName {
        (self.domain.clone(), self.op_type.clone(), self.overload.clone())
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.is_empty() {
            true => write!(f, "the {} node that gives '{}'", self.operator(), self.label()),
            false => write!(f, "node '{}' ({})", self.name, self.operator()),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    String(Bytes),
    /// A tensor of numbers or strings; a sparse one is dense by now.
    Tensor(Data),
    Graph(Arc<Graph>),
    Type(Type),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<Bytes>),
    Tensors(Vec<Data>),
    /// Inside a function: the caller's attribute of this name.
    Reference(String),
}

impl Attribute {
    pub fn as_graph(&self) -> Option<&Graph> {
        if let Attribute::Graph(graph) = self { Some(graph) } else { None }
    }

    /// The word for its kind, in schemas and messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Attribute::Float(_) => "float",
            Attribute::Int(_) => "int",
            Attribute::String(_) => "string",
            Attribute::Tensor(_) => "tensor",
            Attribute::Graph(_) => "graph",
            Attribute::Type(_) => "type",
            Attribute::Floats(_) => "floats",
            Attribute::Ints(_) => "ints",
            Attribute::Strings(_) => "strings",
            Attribute::Tensors(_) => "tensors",
            Attribute::Reference(_) => "reference",
        }
    }
}
